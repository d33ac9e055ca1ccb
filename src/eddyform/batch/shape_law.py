"""Which parameters describe the shape of a case, and how to read their values off a shape."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.geometry.surfaces.surface import Surface

Outline = Surface | Doubles
"""The walls of a case, or its points [N, D] if the model is not shown its walls."""

_DEGREE = 3
_ROWS_AT_ONCE = 2**14
_TOWARDS_A_CORNER = {2: 3**-0.5, 3: 0.5}  # from a facet's centre: the points of Gauss's rule


@dataclass(frozen=True, kw_only=True)
class ShapeLaw:
    """Each such parameter as a linear function of the shape's moments.

    Attributes:
        centre: [D] where the moments are taken, in units of ``size``.
        weights: By parameter, one for each moment, and last the constant.
        tolerances: By parameter, how far the function may be off for a shape that agrees with it.
    """

    centre: tuple[float, ...]
    size: float
    weights: dict[str, tuple[float, ...]]
    tolerances: dict[str, float]

    def read_off(self, outline: Outline) -> dict[str, float]:
        """Return the value of each parameter that a shape has."""
        moments = np.append(shape_moments(outline, np.array(self.centre), self.size), 1)
        return {name: float(moments @ weights) for name, weights in self.weights.items()}


def shape_moments(outline: Outline, centre: Doubles, size: float) -> Doubles:
    """Return the integrals of powers of the coordinates over a surface, or their means over points.

    Those of a surface are taken apart for each axis that it faces. They depend neither on its mesh nor on its winding.
    """
    if isinstance(outline, Surface):
        ndim, centres = len(centre), outline.centres[:, None]
        places = centres + _TOWARDS_A_CORNER[ndim] * (outline.corners - centres)
        weights = np.square(outline.vectors) / outline.areas[:, None] / (outline.depth * size ** (ndim - 1))
    else:
        places, weights = outline[:, None], np.full((len(outline), 1), 1 / len(outline))
    powers = np.array([powers for powers in product(range(_DEGREE + 1), repeat=len(centre)) if sum(powers) <= _DEGREE])
    moments = np.zeros((weights.shape[1], len(powers)))
    for first in range(0, len(places), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        moments += weights[rows].T @ _monomials((places[rows] - centre) / size, powers).mean(axis=1)
    return moments.ravel()


def _monomials(places: Doubles, powers: np.ndarray) -> Doubles:
    """Return [..., K] the products of the coordinates [..., D], each to its power among ``powers`` [K, D]."""
    raised = np.polynomial.polynomial.polyvander(places, _DEGREE)
    return np.asarray(np.prod([raised[..., axis, column] for axis, column in enumerate(powers.T)], axis=0))
