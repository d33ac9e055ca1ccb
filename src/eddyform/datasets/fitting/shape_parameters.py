"""Finding the parameters that describe the shape, from how the shapes of the training cases go with them."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.shape_law import NOISE_OF_MOMENTS, ShapeLaw, departure, noise_of_facets, shape_moments
from eddyform.batch.spec import DataSpec, with_tuples
from eddyform.cases.reading import shape_of
from eddyform.datasets.fitting.shape_course import fit_shape_course
from eddyform.fields.moments import Doubles
from eddyform.geometry.search.point_tree import PointTree
from eddyform.geometry.surfaces.facets import Facets
from eddyform.geometry.surfaces.surface import Surface
from eddyform.geometry.surfaces.walls import FacetTree, offsets_from
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary

logger = logging.getLogger(__name__)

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
_LEGIBLE = 0.03  # of a parameter's range: the mean error up to which it can be read off a shape

# The differences that meshing the same shape again can make: in a facet's width, and of the largest moment.
_NOISE_OF_DISTANCES, _LEAST_CHANGE = 0.1, 2e-3


def drawn_cases(training: Sequence[CaseSummary]) -> list[CaseSummary]:
    return [training[row] for row in np.random.default_rng(0).permutation(len(training))[:_MOST_CASES]]


def with_shape_law(spec: DataSpec, source: Source, training: Sequence[CaseSummary]) -> DataSpec:
    """Return ``spec`` with the law of those parameters that describe the shapes of the ``training`` cases, if any."""
    cases = drawn_cases(training)
    columns = {name: np.array([case.parameters[name] for case in cases]) for name in spec.parameters}
    parameters = {name: values for name, values in columns.items() if np.ptp(values) > 0}
    if not parameters or len(cases) < FEWEST_CASES:
        return spec

    def outline_of(number: int) -> Outline:
        case = cases[number].name
        if spec.walls is None:
            return source.positions(case).double().numpy()
        return shape_of(spec, source, case).walls

    if len({(case.points, case.lower, case.upper, case.spacing) for case in cases}) == 1:
        first = _places(outline_of(0))
        if all(np.array_equal(first, _places(outline_of(number))) for number in range(1, FEWEST_CASES)):
            return spec
    return replace(spec, shape_law=fit_shape_law(outline_of, parameters, [case.name for case in cases]))


def fit_shape_law(
    outline_of: Callable[[int], Outline], parameters: Mapping[str, Doubles], names: Sequence[str] = ()
) -> ShapeLaw | None:
    """Fit the ``parameters`` [M] to the outlines of the M cases, which ``outline_of`` gives by their number.

    A parameter describes the shape if the shape's moments foretell it in a case that is left out. So does one that
    moves the outline somewhere, by more than chance and the other parameters explain. Cases with ``names`` may be
    mistaken, and are then left out.
    """
    first_outline = outline_of(0)
    first = _places(first_outline)
    places = first.reshape(-1, first.shape[-1])
    centre = (places.min(axis=0) + places.max(axis=0)) / 2
    size = float(np.ptp(places, axis=0).max()) / 2 or 1.0
    probes, noise = _probes(first)
    described = []
    case_count = len(next(iter(parameters.values())))
    for outline in map(outline_of, range(case_count)):
        as_tensors = Facets.of(outline) if isinstance(outline, Surface) else torch.from_numpy(outline)
        described.append(
            (shape_moments(as_tensors, centre.tolist(), size).numpy(), _distances(_places(outline), probes))
        )
    moments, distances = map(np.stack, zip(*described, strict=True))

    largest = np.abs(moments).max()
    means, units = moments.mean(axis=0), np.hypot(moments.std(axis=0), NOISE_OF_MOMENTS * largest)
    if mistaken := _mistaken(names, (moments - means) / units, parameters):
        rows = [row for row in range(case_count) if row not in mistaken]
        return fit_shape_law(lambda row: outline_of(rows[row]), {key: own[rows] for key, own in parameters.items()})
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
    law = ShapeLaw(
        centre=tuple(centre.tolist()), size=size, weights=weights, tolerances=tolerances, legible=tuple(legible)
    )
    if not isinstance(first_outline, Surface):  # The moments of bare points show their meshing as much as their shape.
        return law
    of_facets = noise_of_facets(first_outline, law.centre, size)
    course = fit_shape_course({name: parameters[name] for name in weights}, moments, of_facets)
    return _with_family(replace(law, course=course), torch.from_numpy(moments))


def _mistaken(names: Sequence[str], features: Doubles, parameters: Mapping[str, Doubles]) -> set[int]:
    """Return the cases that state another value than their shape has. One of them would blunt every later check."""
    mistaken: set[int] = set()
    for parameter, values in parameters.items() if len(names) >= _FEWEST_FOR_A_MISTAKE else ():
        rows, dropped = np.arange(len(values)), list[int]()
        for _ in range(_MOST_MISTAKES + 1):
            means = features[rows].mean(axis=0)
            slopes, errors = _ridge_fit(features[rows] - means, values[rows] - values[rows].mean())
            shown = (features[dropped] - means) @ slopes + values[rows].mean()
            least = max(_FAR_OFF * np.abs(errors).max(), _LEAST_TOLERANCE * np.ptp(values))
            # Beyond the other cases, a shape may just not go on as a straight line does.
            is_inside = (values[rows].min() < shown) & (shown < values[rows].max())
            if dropped and (is_inside & (np.abs(shown - values[dropped]) > least)).all():
                for row, value in zip(dropped, shown, strict=True):
                    logger.warning(
                        f"{names[row]} states {parameter} = {values[row]:g}, but its shape is like one with "
                        f"{value:.3g}. Correct it and train again, since the model learns from what it states"
                    )
                mistaken.update(dropped)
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
