"""Finding the parameters that describe the shape, from how the shapes of the training cases go with them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.shape_law import NOISE_OF_MOMENTS, ShapeLaw, departure, noise_of_facets, shape_moments
from eddyform.batch.spec import DataSpec, with_tuples
from eddyform.cases.reading import shape_of
from eddyform.core.errors import DataError
from eddyform.core.large import spaced_indices
from eddyform.datasets.fitting.shape_course import fit_shape_course
from eddyform.fields.moments import Doubles
from eddyform.geometry.search.point_tree import PointTree
from eddyform.geometry.surfaces.facets import Facets
from eddyform.geometry.surfaces.surface import Surface
from eddyform.geometry.surfaces.walls import FacetTree, offsets_from
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary
from eddyform.sources.survey.odd_cases import varying_values

Outline = Surface | Doubles
"""The walls of a case, or its points [N, D] if the model is not shown its walls."""

FEWEST_CASES, _MOST_CASES, _PROBES = 4, 64, 512
_BY_CHANCE = 1e-4  # how often a parameter that has nothing to do with the shape may seem to describe it
_EXPLAINED = 0.6  # of a variance
_CERTAINTY = 5.0  # standard errors
_RIDGES = (1e-1, 1e-3, 1e-5)
_ERRORS_TOLERATED, _LEAST_TOLERANCE = 2.5, 0.05  # of the largest error in training, and of a parameter's range
_MOST_DIRECTIONS, _LEAST_LEEWAY = 16, 5.0  # the latter in units of what meshing again can change
_FEWEST_FOR_A_MISTAKE, _MOST_MISTAKES, _FAR_OFF = 15, 3, 8.0  # the last in errors of the other cases
_MOST_CHECKED = 300  # Among more cases, a wrong one hardly counts.
_LEGIBLE = 0.03  # of a parameter's range: the mean error up to which it can be read off a shape

# The differences that meshing the same shape again can make: in a facet's width, and of the largest moment.
_NOISE_OF_DISTANCES, _LEAST_CHANGE = 0.1, 2e-3


def drawn_cases(training: Sequence[CaseSummary], most: int = _MOST_CASES) -> list[CaseSummary]:
    return [training[row] for row in np.random.default_rng(0).permutation(len(training))[:most]]


def with_shape_law(spec: DataSpec, source: Source, training: Sequence[CaseSummary]) -> DataSpec:
    """Return ``spec`` with the law of those parameters that describe the shapes of the ``training`` cases, if any."""
    cases = drawn_cases(training)
    columns = {name: np.array([case.parameters[name] for case in cases]) for name in spec.parameters}
    parameters = {name: values for name, values in columns.items() if np.ptp(values) > 0}
    outline_of = partial(_outline, spec, source, cases)
    if not parameters or len(cases) < FEWEST_CASES or _have_one_shape(outline_of, cases):
        return spec
    return replace(spec, shape_law=fit_shape_law(outline_of, parameters))


def _have_one_shape(outline_of: Callable[[int], Outline], cases: Sequence[CaseSummary]) -> bool:
    if len({(case.points, case.lower, case.upper, case.spacing) for case in cases}) > 1:
        return False
    first, *others = (_places(outline_of(number)) for number in range(FEWEST_CASES))
    return all(np.array_equal(first, other) for other in others)


def misstated_shapes(source: Source, solved: Sequence[CaseSummary], spec: DataSpec | None = None) -> list[str]:
    """Tell of each case that states another value of a parameter than its shape has, by what the other cases show.

    A shape is that of its points, or of its walls if a ``spec`` has those.
    """
    cases = drawn_cases([case for case in solved if not case.problems], _MOST_CHECKED)
    if len(cases) < _FEWEST_FOR_A_MISTAKE or len({len(case.lower) for case in cases}) > 1:
        return []
    outline_of, parameters = partial(_outline, spec, source, cases), varying_values(cases)
    if not parameters or _have_one_shape(outline_of, cases):
        return []
    centre, size = _centre_and_size(outline_of(0))
    moments, places = [], []
    for outline in map(outline_of, range(len(cases))):
        moments.append(_moments(outline, centre, size))
        rows = _places(outline)
        places.append((rows[spaced_indices(len(rows), _PROBES)] - centre).ravel() / size)
    mistaken = _mistaken(np.stack(moments), parameters)
    # The points of a mesh that only moves follow a thickness or a small radius, which its moments hardly show.
    if len({case.points for case in cases}) == len(set(map(len, places))) == 1:
        mistaken |= _mistaken(np.stack(places), parameters)
    remedy = "Correct that, or move the case away. If it is sound, give each dataset a list of its cases."
    return [
        f"{source.origin}: {cases[row].name} states {name} = {parameters[name][row]:g}, but its shape is like one with "
        f"{shown:.3g}. {remedy}"
        for row, (name, shown) in mistaken.items()
    ]


def check_shape_parameters(spec: DataSpec, source: Source, solved: Sequence[CaseSummary]) -> None:
    if faults := misstated_shapes(source, solved, spec):
        raise DataError("\n".join(faults))


def _centre_and_size(outline: Outline) -> tuple[tuple[float, ...], float]:
    places = _places(outline).reshape(-1, _places(outline).shape[-1])
    centre = (places.min(axis=0) + places.max(axis=0)) / 2
    return tuple(centre.tolist()), float(np.ptp(places, axis=0).max()) / 2 or 1.0


def _outline(spec: DataSpec | None, source: Source, cases: Sequence[CaseSummary], number: int) -> Outline:
    case = cases[number].name
    return shape_of(spec, source, case).walls if spec and spec.walls else source.positions(case).double().numpy()


def _moments(outline: Outline, centre: Sequence[float], size: float) -> Doubles:
    as_tensors = Facets.of(outline) if isinstance(outline, Surface) else torch.from_numpy(outline)
    return shape_moments(as_tensors, centre, size).numpy()


def _means_and_units(moments: Doubles) -> tuple[Doubles, Doubles]:
    return moments.mean(axis=0), np.hypot(moments.std(axis=0), NOISE_OF_MOMENTS * np.abs(moments).max())


def fit_shape_law(outline_of: Callable[[int], Outline], parameters: Mapping[str, Doubles]) -> ShapeLaw | None:
    """Fit the ``parameters`` [M] to the outlines of the M cases, which ``outline_of`` gives by their number.

    A parameter describes the shape if the shape's moments foretell it in a case that is left out. So does one that
    moves the outline somewhere, by more than chance and the other parameters explain. A case that seems mistaken is
    left out, since it would blunt every check.
    """
    first_outline = outline_of(0)
    centre, size = _centre_and_size(first_outline)
    probes, noise = _probes(_places(first_outline))
    outlines = map(outline_of, range(len(next(iter(parameters.values())))))
    described = [(_moments(own, centre, size), _distances(_places(own), probes)) for own in outlines]
    moments, distances = map(np.stack, zip(*described, strict=True))
    mistaken = list(_mistaken(moments, parameters))
    moments, distances = (np.delete(table, mistaken, axis=0) for table in (moments, distances))
    parameters = {name: np.delete(values, mistaken) for name, values in parameters.items()}
    parameters = {name: values for name, values in parameters.items() if np.ptp(values) > 0}

    case_count, largest = len(moments), np.abs(moments).max()
    means, units = _means_and_units(moments)
    fits = {name: _ridge_fit((moments - means) / units, values - values.mean()) for name, values in parameters.items()}
    unexplained = 1 - max(_EXPLAINED, _share_by_chance(case_count - 2, 1))
    foretold = [
        name for name, (_, errors) in fits.items() if np.square(errors).mean() < unexplained * parameters[name].var()
    ]
    weights, tolerances, legible = {}, {}, []
    for name, values in parameters.items():
        slopes, errors = fits[name]
        others = [column for second, column in parameters.items() if second != name]
        # The large effects of the shape's other parameters are curved, and would hide a small one.
        curved = _products([parameters[second] for second in foretold if second != name], case_count // 2 - len(others))
        change = max(effects(values, terms, moments)[0].max() for terms in (others, [*others, *curved]))
        moves, is_significant = effects(values, others, distances)
        if (name in foretold and change > _LEAST_CHANGE * largest) or (is_significant & (moves > noise)).any():
            weights[name] = (*(slopes / units).tolist(), float(values.mean() - (slopes / units) @ means))
            tolerances[name] = float(max(_ERRORS_TOLERATED * np.abs(errors).max(), _LEAST_TOLERANCE * np.ptp(values)))
            if np.abs(errors).mean() < _LEGIBLE * np.ptp(values):
                legible.append(name)
    if not weights:
        return None
    law = ShapeLaw(centre=centre, size=size, weights=weights, tolerances=tolerances, legible=tuple(legible))
    if not isinstance(first_outline, Surface):  # The moments of bare points show their meshing as much as their shape.
        return law
    of_facets = noise_of_facets(first_outline, law.centre, size)
    course = fit_shape_course({name: parameters[name] for name in weights}, moments, of_facets)
    return _with_family(replace(law, course=course), torch.from_numpy(moments))


def _mistaken(moments: Doubles, parameters: Mapping[str, Doubles]) -> dict[int, tuple[str, float]]:
    """Return the rows of ``moments`` [M, K] that contradict one of the ``parameters``, with the value they show."""
    if len(moments) < _FEWEST_FOR_A_MISTAKE:
        return {}
    features = moments / _means_and_units(moments)[1]
    mistaken: dict[int, tuple[str, float]] = {}
    for parameter, values in parameters.items():
        rows, dropped = np.arange(len(values)), list[int]()
        for _ in range(_MOST_MISTAKES + 1):
            means = features[rows].mean(axis=0)
            slopes, errors = _ridge_fit(features[rows] - means, values[rows] - values[rows].mean())
            shown = (features[dropped] - means) @ slopes + values[rows].mean()
            least = max(_FAR_OFF * np.abs(errors).max(), _LEAST_TOLERANCE * np.ptp(values))
            # Beyond the other cases, a shape may just not go on as a straight line does.
            both = np.stack([shown, values[dropped]])
            is_inside = ((values[rows].min() < both) & (both < values[rows].max())).any(axis=0)
            if dropped and (is_inside & (np.abs(shown - values[dropped]) > least)).all():
                mistaken |= {row: (parameter, value) for row, value in zip(dropped, shown.tolist(), strict=True)}
                break
            dropped.append(int(rows[np.abs(errors).argmax()]))
            rows = rows[rows != dropped[-1]]
    return mistaken


def _with_family(law: ShapeLaw, moments: Tensor) -> ShapeLaw:
    """Return ``law`` with the family of the ``moments`` [M, K], which is wide enough for each if that is left out."""
    noise = NOISE_OF_MOMENTS * float(moments.abs().max())

    def family_of(rows: Tensor) -> Tensor:
        _, spreads, axes = torch.linalg.svd(rows - rows.mean(dim=0), full_matrices=False)
        return torch.cat([rows.mean(dim=0, keepdim=True), axes[spreads > noise * len(rows) ** 0.5][:_MOST_DIRECTIONS]])

    # A shape that was solved under several loads would always be in the family of its own twin.
    are_others = torch.cdist(moments, moments, p=torch.inf) > noise
    if not are_others.any(dim=1).all():
        return law
    widest = max(float(departure(own, family_of(moments[rows]))) for own, rows in zip(moments, are_others, strict=True))
    leeway = max(_ERRORS_TOLERATED * widest, _LEAST_LEEWAY * noise)
    return replace(law, family=with_tuples(family_of(moments).tolist()), leeway=leeway)


def _places(outline: Outline) -> Doubles:
    """Return the corners [F, D, D] of a surface, or the points [N, D]."""
    return outline.corners if isinstance(outline, Surface) else outline


def _probes(outline: Doubles) -> tuple[Doubles, Doubles]:
    """Return places [P, D] around an outline, and by how much [P] another mesh could change their distance from it."""
    generator, ndim = np.random.default_rng(0), outline.shape[-1]
    chosen = outline[generator.integers(len(outline), size=_PROBES)]
    if outline.ndim == 2:
        return chosen, PointTree(outline, min(2 * ndim + 1, len(outline))).closest(chosen)[0][:, -1]
    # On the outline itself, a move to either side would look the same.
    widths = np.linalg.norm(chosen - np.roll(chosen, 1, axis=1), axis=2).max(axis=1)
    reach = 0.05 * np.ptp(outline.reshape(-1, ndim), axis=0).max()
    return chosen.mean(axis=1) + reach * generator.normal(size=(_PROBES, ndim)), _NOISE_OF_DISTANCES * widths


def _distances(outline: Doubles, probes: Doubles) -> Doubles:
    if outline.ndim == 2:
        return PointTree(outline, coarse=True).closest(probes)[0][:, 0]
    corners, places = torch.from_numpy(outline), torch.from_numpy(probes)
    return offsets_from(corners[FacetTree(corners).nearest(places)], places).norm(dim=1).numpy()


def _ridge_fit(features: Doubles, values: Doubles) -> tuple[Doubles, Doubles]:
    """Return the slopes [K] for centred ``features`` [M, K] and ``values`` [M], and each case's error if left out."""
    fits = []
    for ridge in _RIDGES:
        regression = np.linalg.solve(features @ features.T + ridge * features.shape[1] * np.eye(len(values)), features)
        leverages = 1 / len(values) + (regression * features).sum(axis=1)
        slopes = values @ regression
        fits.append((slopes, (values - features @ slopes) / (1 - leverages)))
    return min(fits, key=lambda fit: float(fit[1] @ fit[1]))


def _products(columns: Sequence[Doubles], most: int) -> list[Doubles]:
    """Return the products of two and of three of the ``columns``, for each degree that stays within ``most``."""
    centred, products = [column - column.mean() for column in columns], list[Doubles]()
    for degree in (2, 3):
        if len(products) + math.comb(len(columns) + degree - 1, degree) <= most:
            products += [np.prod(factors, axis=0) for factors in combinations_with_replacement(centred, degree)]
    return [product for product in products if np.ptp(product) > 0]


def effects(values: Doubles, others: Sequence[Doubles], measures: Doubles) -> tuple[Doubles, np.ndarray]:
    """Return the least change [K] of the ``measures`` [M, K] over the ``values`` [M], and whether they follow those.

    The ``others`` are allowed for, unless they determine the values, as a radius does a diameter.
    """
    terms = np.column_stack([np.ones(len(values)), *((column - column.mean()) / column.std() for column in others)])
    unexplained = np.eye(len(values)) - terms @ np.linalg.pinv(terms)
    cause, changes = unexplained @ values, unexplained @ measures
    freedom = len(values) - terms.shape[1] - 1
    if others and (freedom < 1 or cause.std() < 1e-3 * values.std()):
        return effects(values, [], measures)
    slopes = cause @ changes / (cause @ cause)
    squares = np.square(changes).sum(axis=0).clip(min=np.finfo(float).tiny)
    shares = (slopes**2 * (cause @ cause) / squares).clip(max=1)
    errors = np.sqrt((1 - shares) * squares / (freedom * (cause @ cause)))
    least = (np.abs(slopes) - _CERTAINTY * errors) * np.ptp(values)
    return least, shares > max(_EXPLAINED, _share_by_chance(freedom, measures.shape[1]))


def _share_by_chance(freedom: int, trials: int) -> float:
    """Return the squared correlation that chance hardly reaches in any of so many ``trials``."""
    from scipy.special import betaincinv  # takes a while to import

    return 1 - float(betaincinv(freedom / 2, 0.5, _BY_CHANCE / trials))
