"""Walls in a plane, for data that has no cells: from closed lines, or from the gaps among its points."""

from collections.abc import Sequence

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.geometry.surfaces.surface import Surface, in_axes, sums_by, unit_length
from eddyform.geometry.surfaces.winding import connected_groups

# The radius of an empty circle, in spacings of the points on it: from which it is a hole, and is part of one beside it.
_HOLE, _PART_OF_HOLE = 2.0, 1.2
_FEWEST_SIDES, _NEIGHBOURS = 10, 4


def surface_along(lines: Sequence[Doubles]) -> Surface:
    """Return the facets between the points [n, 2] of each line. The medium is on their right."""
    corners = [np.stack([line[:-1], line[1:]], axis=1) for line in lines]
    pieces = np.repeat(np.arange(len(lines)), [len(facets) for facets in corners])
    return _between(np.concatenate([np.zeros((0, 2, 2)), *corners]), pieces)


def _between(corners: Doubles, pieces: np.ndarray) -> Surface:
    vectors = in_axes(corners, (0, 1))[1]
    return Surface(corners=corners, vectors=vectors, cells=np.arange(len(corners)), pieces=pieces)


def holes_among(points: Doubles, inset: float) -> Surface:
    """Return the rims of the holes among ``points`` [N, 2], moved inwards by the ``inset`` that those keep from a wall.

    It is an estimate, which misses a body that is under about four spacings thick.
    """
    from scipy.spatial import Delaunay, KDTree, QhullError  # takes half a second to import

    points = np.unique(points, axis=0)
    try:
        mesh = Delaunay(points)
    except QhullError:  # too few, or all on a line
        return surface_along([])
    spacings = KDTree(points).query(points, k=[_NEIGHBOURS])[0][:, 0]
    emptiness = circle_radii(points[mesh.simplices]) / spacings[mesh.simplices].mean(axis=1)
    is_gap = emptiness > _PART_OF_HOLE

    # Side k of a triangle lies opposite its corner k, and beyond the outline the neighbour is -1.
    triangles, sides = np.nonzero(np.repeat(is_gap[:, None], 3, axis=1))
    beyond = mesh.neighbors[triangles, sides]
    joins = (beyond >= 0) & is_gap[beyond]
    gaps = connected_groups(triangles[joins], beyond[joins], len(is_gap))
    is_hole = sums_by(gaps, (emptiness > _HOLE).astype(float)) > 0
    is_hole &= np.bincount(gaps[triangles[~joins]], minlength=len(is_hole)) >= _FEWEST_SIDES
    is_hole[gaps[triangles[beyond < 0]]] = False

    is_rim = ~joins & is_hole[gaps[triangles]]
    ends = mesh.simplices[triangles[is_rim, None], (sides[is_rim, None] + [1, 2]) % 3]  # anticlockwise
    pieces = np.unique(gaps[triangles[is_rim]], return_inverse=True)[1]
    vectors = _between(points[ends], pieces).vectors
    normals = unit_length(sums_by(ends.ravel(), np.repeat(vectors, 2, axis=0), len(points)))
    return _between((points - inset * normals)[ends], pieces)


def circle_radii(triangles: Doubles) -> Doubles:
    """Return the radius [T] of the circle through the corners of each of the ``triangles`` [T, 3, 2]."""
    sides = triangles - np.roll(triangles, 1, axis=1)
    twice_areas = np.abs(sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0])
    with np.errstate(over="ignore"):
        return np.asarray(np.linalg.norm(sides, axis=2).prod(axis=1) / (2 * twice_areas).clip(min=1e-300))
