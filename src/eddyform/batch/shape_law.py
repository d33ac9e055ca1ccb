"""Which parameters describe the shape of a case, and how to read their values off a shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.shape_course import ShapeCourse
from eddyform.core.large import thinned_rows
from eddyform.fields.moments import Doubles
from eddyform.geometry.search.point_tree import PointTree
from eddyform.geometry.surfaces.facets import Facets, nonzero
from eddyform.geometry.surfaces.surface import Surface, unit_length

Outline = Facets | Tensor
"""The walls of a case, or its physical points [N, D] if the model is not shown its walls."""

NOISE_OF_MOMENTS = 1e-4
"""The difference that meshing the same shape again can make, as a share of the largest moment."""

_DEGREE = 3
_ROWS_AT_ONCE, _MOST_FACETS = 2**14, 4096
_NEAR_FACETS = {2: 3, 3: 7}  # a facet, and those that it touches
_SHARP = np.radians(40)  # between two facets at an edge of the shape, and not on a curve
_TOWARDS_A_CORNER = {2: 3**-0.5, 3: 0.5}  # from a facet's centre: the points of Gauss's rule


@dataclass(frozen=True, kw_only=True)
class ShapeLaw:
    """Each such parameter as a linear function of the shape's moments.

    Attributes:
        centre: [D] where the moments are taken, in units of ``size``.
        weights: By parameter, one for each of the first moments, and last the constant.
        tolerances: By parameter, how far the function may be off for a shape that agrees with it.
        legible: The parameters whose function is so good that a case need not state them.
        family: The mean [K] of the training walls' moments, and then the orthonormal directions in which they vary.
        leeway: How far a moment of a member of that family may be from where those directions reach.
        course: The walls that the parameters stand for, if there were enough shapes to tell.
    """

    centre: tuple[float, ...]
    size: float
    weights: dict[str, tuple[float, ...]]
    tolerances: dict[str, float]
    legible: tuple[str, ...] = ()
    family: tuple[tuple[float, ...], ...] = ()
    leeway: float = 0.0
    course: ShapeCourse | None = None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "course": ShapeCourse(**stored["course"]) if stored.get("course") else None})

    def is_of_another_family(self, walls: Facets) -> bool:
        """Return whether ``walls`` differ in a way in which the training shapes did not, as an oval among circles."""
        if not self.family:
            return False
        moments = shape_moments(walls, self.centre, self.size)
        return bool(departure(moments, moments.new_tensor(self.family)) > self.leeway)

    def read_off(self, outline: Outline) -> dict[str, Tensor]:
        """Return the value [] of each parameter that a shape has."""
        moments = shape_moments(outline, self.centre, self.size)
        return {
            name: moments[: len(row) - 1] @ moments.new_tensor(row[:-1]) + row[-1] for name, row in self.weights.items()
        }


def departure(moments: Tensor, family: Tensor) -> Tensor:
    """Return [] the largest part of one of the ``moments`` [K] that a ``family`` [1 + k, K] does not account for."""
    offsets, axes = moments - family[0], family[1:]
    return (offsets - axes.T @ (axes @ offsets)).abs().max()


def shape_moments(outline: Outline, centre: Sequence[float], size: float) -> Tensor:
    """Return [K] the integrals of powers of the coordinates over a surface, or their means over points.

    Those of a surface do not depend on its mesh. They are taken for each axis that it faces, first without the sign
    of the normal and then with it. Only the second kind shows the gap between two walls that are close together.
    """
    if isinstance(outline, Facets):
        centres = outline.centres[:, None]
        places = centres + _TOWARDS_A_CORNER[len(centre)] * (outline.corners - centres)
        unsigned = outline.vectors.square() / nonzero(outline.areas)[:, None]
        weights = torch.cat([unsigned, outline.vectors], dim=1) / size ** (len(centre) - 1)
    else:
        places, weights = outline[:, None], outline.new_full((len(outline), 1), 1 / len(outline))
    places = (places - places.new_tensor(centre)) / size
    if torch.compiler.is_exporting():  # A graph has no loop.
        return (weights.T @ _monomials(places)).flatten()
    blocks = zip(weights.split(_ROWS_AT_ONCE), places.split(_ROWS_AT_ONCE), strict=True)
    return torch.stack([shares.T @ _monomials(block) for shares, block in blocks]).sum(dim=0).flatten()


def noise_of_facets(walls: Surface, centre: Sequence[float], size: float) -> Doubles:
    """Return [K] how far each moment may be from that of the curves which the facets stand for. Flat walls have 0.

    A chord that turns by an angle is shorter than its arc, and faces another way, by shares of the angle's square.
    """
    centres, normals, ndim = walls.centres, unit_length(walls.vectors), len(centre)
    rows = thinned_rows(len(centres), _MOST_FACETS)
    near = PointTree(centres, min(_NEAR_FACETS[ndim], len(centres))).closest(centres[rows])[1]
    angles = np.arccos((normals[near] * normals[rows, None]).sum(axis=2).clip(-1, 1))
    shares = np.where(angles < _SHARP, angles, 0).max(axis=1) ** 2 / 24
    areas = walls.areas[rows] * walls.areas.sum() / walls.areas[rows].sum() / walls.depth / size ** (ndim - 1)
    reaches = (np.abs(centres[rows] - centre) / size).clip(min=1)
    return np.tile((shares * areas) @ _monomials(torch.from_numpy(reaches)[:, None]).numpy(), 2 * ndim)


def _monomials(places: Tensor) -> Tensor:
    """Return [N, k] the products of powers of the coordinates of ``places`` [N, n, D], as the means over n."""
    raised = [torch.ones_like(places)]
    for _ in range(_DEGREE):
        raised.append(raised[-1] * places)
    columns = []
    for powers in product(range(_DEGREE + 1), repeat=places.shape[2]):
        if sum(powers) <= _DEGREE:
            column = raised[powers[0]][..., 0]
            for axis, power in enumerate(powers[1:], start=1):
                column = column * raised[power][..., axis]
            columns.append(column)
    return torch.stack(columns, dim=2).mean(dim=1)
