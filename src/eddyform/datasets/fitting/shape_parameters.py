"""Finding the parameters that describe the shape, from how the shapes of the training cases go with them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.shape_law import NOISE_OF_MOMENTS, ShapeLaw, departure, noise_of_facets
from eddyform.batch.spec import DataSpec, with_tuples
from eddyform.datasets.fitting.misstated_shapes import mistaken_rows
from eddyform.datasets.fitting.outlines import (
    FEWEST_CASES,
    Outline,
    centre_and_size,
    drawn_cases,
    have_one_shape,
    means_and_units,
    moments_of,
    outline_of_case,
    places_of,
    ridge_fit,
)
from eddyform.datasets.fitting.shape_course import fit_shape_course
from eddyform.fields.moments import Doubles
from eddyform.geometry.search.point_tree import PointTree
from eddyform.geometry.surfaces.surface import Surface
from eddyform.geometry.surfaces.walls import FacetTree, offsets_from
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary

_PROBES = 512
_BY_CHANCE = 1e-4  # how often a parameter that has nothing to do with the shape may seem to describe it
_EXPLAINED = 0.6  # of a variance
_CERTAINTY = 5.0  # standard errors
_ERRORS_TOLERATED, _LEAST_TOLERANCE = 2.5, 0.05  # of the largest error in training, and of a parameter's range
_MOST_DIRECTIONS, _LEAST_LEEWAY = 16, 5.0  # the latter in units of what meshing again can change
_LEGIBLE = 0.03  # of a parameter's range: the mean error up to which it can be read off a shape

# The differences that meshing the same shape again can make: in a facet's width, and of the largest moment.
_NOISE_OF_DISTANCES, _LEAST_CHANGE = 0.1, 2e-3


def with_shape_law(spec: DataSpec, source: Source, training: Sequence[CaseSummary]) -> DataSpec:
    """Return ``spec`` with the law of those parameters that describe the shapes of the ``training`` cases, if any."""
    cases = drawn_cases(training)
    columns = {name: np.array([case.parameters[name] for case in cases]) for name in spec.parameters}
    parameters = {name: values for name, values in columns.items() if np.ptp(values) > 0}
    outline_of = partial(outline_of_case, spec, source, cases)
    if not parameters or len(cases) < FEWEST_CASES or have_one_shape(outline_of, cases):
        return spec
    return replace(spec, shape_law=fit_shape_law(outline_of, parameters))


def fit_shape_law(outline_of: Callable[[int], Outline], parameters: Mapping[str, Doubles]) -> ShapeLaw | None:
    """Fit the ``parameters`` [M] to the outlines of the M cases, which ``outline_of`` gives by their number.

    A parameter describes the shape if the shape's moments foretell it in a case that is left out. So does one that
    moves the outline somewhere, by more than chance and the other parameters explain. A case that seems mistaken is
    left out, since it would blunt every check.
    """
    first_outline = outline_of(0)
    centre, size = centre_and_size(first_outline)
    probes, noise = _probes(places_of(first_outline))
    outlines = map(outline_of, range(len(next(iter(parameters.values())))))
    described = [(moments_of(own, centre, size), _distances(places_of(own), probes)) for own in outlines]
    moments, distances = map(np.stack, zip(*described, strict=True))
    mistaken = list(mistaken_rows(moments, parameters))
    moments, distances = (np.delete(table, mistaken, axis=0) for table in (moments, distances))
    parameters = {name: np.delete(values, mistaken) for name, values in parameters.items()}
    parameters = {name: values for name, values in parameters.items() if np.ptp(values) > 0}

    case_count, largest = len(moments), np.abs(moments).max()
    means, units = means_and_units(moments)
    fits = {name: ridge_fit((moments - means) / units, values - values.mean()) for name, values in parameters.items()}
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
