"""Fitting the moments of the training cases' walls to the parameters that describe their shape."""

import math
from collections.abc import Mapping
from itertools import combinations_with_replacement

import numpy as np

from eddyform.batch.shape_course import ShapeCourse, terms_of
from eddyform.batch.spec import with_tuples
from eddyform.fields.least_squares import fit_leaving_out
from eddyform.fields.moments import Doubles

_FEWEST_SHAPES, _SHAPES_PER_TERM, _HIGHEST_DEGREE = 8, 1.5, 5
_ERRORS_TOLERATED = 5  # times the largest on a shape that is left out. A polynomial misses a corner by more
_ROUNDING = 2e-5  # of the largest moment: files in text keep six digits
_NEGLIGIBLE = 3e-3  # of a moment's range, which allows for parameters with three digits


def fit_shape_course(parameters: Mapping[str, Doubles], moments: Doubles, noise: Doubles) -> ShapeCourse | None:
    """Fit the ``moments`` [M, K] of walls whose facets add ``noise`` [K], with the degree that foretells them best."""
    values, largest = np.column_stack(list(parameters.values())), np.abs(moments).max()
    lows, highs = values.min(axis=0), values.max(axis=0)
    # A shape that was solved under several loads would always be foretold by its own twin.
    are_twins = (values[:, None] == values).all(axis=2)
    are_twins &= (np.abs(moments[:, None] - moments) <= _ROUNDING * largest + noise).all(axis=2)
    rows = np.unique(are_twins.argmax(axis=1))
    if len(rows) < _FEWEST_SHAPES:
        return None
    places, moments, count = 2 * (values[rows] - lows) / (highs - lows) - 1, moments[rows], len(parameters)

    fits = []
    for degree in range(1, _HIGHEST_DEGREE + 1):
        if _SHAPES_PER_TERM * math.comb(count + degree, degree) > len(rows):
            break
        factors = combinations_with_replacement(range(count + 1), degree)  # the last stands for 1
        powers = np.array([np.bincount(term, minlength=count + 1)[:count] for term in factors])
        terms = terms_of(places, powers)
        weights, errors = fit_leaving_out(terms, moments, 1e-6)
        # Parameters that take few values, or follow each other, leave a polynomial open between them.
        if np.isinf(errors).any() or np.linalg.matrix_rank(terms) < len(powers):
            break
        fits.append((np.abs(errors).max(axis=0), powers, weights))
    if not fits:
        return None
    errors, powers, weights = min(fits, key=lambda fit: fit[0].sum())
    margins = _ERRORS_TOLERATED * errors + _NEGLIGIBLE * np.ptp(moments, axis=0) + _ROUNDING * largest + noise
    return ShapeCourse(
        ranges=dict(zip(parameters, zip(lows.tolist(), highs.tolist(), strict=True), strict=True)),
        powers=with_tuples(powers.tolist()),
        weights=with_tuples(weights.tolist()),
        margins=tuple(margins.tolist()),
    )
