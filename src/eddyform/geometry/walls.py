"""What a point can know of the walls: how far the nearest is, in which direction, and how it is curved.

All of it converges as the walls are cut finer, so that a model sees a shape and not a mesh.
"""

from dataclasses import dataclass

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.geometry.surface import Surface, sums_by, unit_length

_CANDIDATES = 12  # the facets, by their centres, among which the nearest is looked for
_NEIGHBOURS = {2: 12, 3: 48}  # enough patches of half a spacing to reach about two spacings
_POINTS_AT_ONCE = 20_000


@dataclass(frozen=True, kw_only=True)
class NearestWall:
    """For each of N points.

    Attributes:
        distances: [N]
        directions: [N, D] from the wall to the point, of length 1. On the wall it is the normal.
        curvatures: [N] the wall's mean curvature there: 1 / radius on a ball or a round hole.
    """

    distances: Doubles
    directions: Doubles
    curvatures: Doubles


class Walls:
    """``spacing`` is the length over which curvature is measured, which keeps it finite at an edge."""

    def __init__(self, surface: Surface, spacing: float) -> None:
        from scipy.spatial import KDTree  # takes half a second to import

        self._surface, self._spacing = surface, spacing
        self._centres, self._areas = surface.centres, surface.areas / surface.depth
        self._tree = KDTree(self._centres)
        # The halves of a warped cell take the normal of the whole, as its solver does.
        self._normals = unit_length(sums_by(surface.cells, surface.vectors))[surface.cells]
        self._curvatures = self._measure_curvatures()

    def nearest(self, positions: Doubles) -> NearestWall:
        """For ``positions`` [N, D]."""
        starts = range(0, len(positions), _POINTS_AT_ONCE)
        parts = [self._nearest(positions[start : start + _POINTS_AT_ONCE]) for start in starts]
        distances, directions, curvatures = map(np.concatenate, zip(*parts, strict=True))
        return NearestWall(distances=distances, directions=directions, curvatures=curvatures)

    def patches(self, side: float) -> tuple[Doubles, Doubles, NearestWall]:
        """The walls in patches about ``side`` wide: the centre [P, D] and the area [P] of each, and what it is like."""
        groups = self._grouped(side)
        normals, curvatures = unit_length(self._means(groups, self._normals)), self._means(groups, self._curvatures)
        like = NearestWall(distances=np.zeros(len(normals)), directions=normals, curvatures=curvatures[:, 0])
        return self._means(groups, self._centres), sums_by(groups, self._areas), like

    def _grouped(self, side: float) -> np.ndarray:
        """[F] the patch of each facet: its box in a lattice, and the axis that it faces, which parts a thin body."""
        axes = np.abs(self._normals).argmax(axis=1)
        faces = 2 * axes + (np.take_along_axis(self._normals, axes[:, None], axis=1)[:, 0] > 0)
        keys = np.column_stack([np.floor(self._cell_centres() / side), faces]).astype(np.int64)
        return np.unique(keys, axis=0, return_inverse=True)[1].ravel()

    def _cell_centres(self) -> Doubles:
        """[F, D] the centre of each facet's cell."""
        cells = np.unique(self._surface.cells, return_inverse=True)[1]
        return np.asarray(self._means(cells, self._centres)[cells])

    def _means(self, groups: np.ndarray, rows: Doubles) -> Doubles:
        """[P, k] over each group, by area."""
        weighted = rows.reshape(len(rows), -1) * self._areas[:, None]
        return np.asarray(sums_by(groups, weighted) / sums_by(groups, self._areas)[:, None])

    def _measure_curvatures(self) -> Doubles:
        """[F] On a ball, two normals differ by the curvature times the offset. This fits that to the patches around."""
        from scipy.spatial import KDTree

        groups = self._grouped(self._spacing / 2)
        centres, areas = self._means(groups, self._centres), sums_by(groups, self._areas)
        normals = unit_length(self._means(groups, self._normals))
        if len(centres) == 1:
            return np.zeros(len(groups))
        ranks = range(2, min(_NEIGHBOURS[centres.shape[1]], len(centres)) + 1)  # the first is the patch itself
        distances, near = KDTree(centres).query(centres, k=list(ranks))
        # From the nearest one on, so that walls which are coarser than the spacing keep their neighbours.
        weights = areas[near] * np.exp((distances[:, :1] ** 2 - distances**2) / (2 * self._spacing**2))
        turning = ((normals[near] - normals[:, None]) * (centres[near] - centres[:, None])).sum(axis=2)
        spread = (weights * distances**2).sum(axis=1).clip(min=np.finfo(float).tiny)
        return np.asarray(((weights * turning).sum(axis=1) / spread)[groups])

    def _nearest(self, positions: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        ranks = range(1, min(_CANDIDATES, len(self._centres)) + 1)
        near = self._tree.query(positions, k=list(ranks))[1]
        offsets = offsets_from(self._surface.corners[near], positions[:, None])
        distances = np.linalg.norm(offsets, axis=2)
        least = distances.min(axis=1)
        # A corner is as near to all the facets that meet in it.
        shares = distances <= least[:, None] + 1e-4 * self._spacing
        shares = shares / shares.sum(axis=1, keepdims=True)
        offset, normal = ((shares[..., None] * each).sum(axis=1) for each in (offsets, self._normals[near]))
        # On the wall the offset is only rounding, and the normal takes over.
        directions = unit_length(offset + 0.1 * self._spacing * unit_length(normal))
        return least, directions, (shares * self._curvatures[near]).sum(axis=1)


def offsets_from(corners: Doubles, points: Doubles) -> Doubles:
    """[..., D] to ``points`` [..., D] from the nearest place on the lines or triangles ``corners`` [..., D, D]."""
    if corners.shape[-1] == 2:
        return _offsets_from_lines(corners[..., 0, :], corners[..., 1, :], points)
    following, points = np.roll(corners, -1, axis=-2), points[..., None, :]
    from_sides = _offsets_from_lines(corners, following, points)
    nearest_side = np.square(from_sides).sum(axis=-1).argmin(axis=-1)
    from_rim = np.take_along_axis(from_sides, nearest_side[..., None, None], axis=-2)[..., 0, :]
    sides, spokes = following - corners, points - corners
    normals = np.cross(sides[..., 0, :], sides[..., 1, :])
    is_above = ((np.cross(sides, spokes) * normals[..., None, :]).sum(axis=-1) > 0).all(axis=-1)
    heights = (spokes[..., 0, :] * normals).sum(axis=-1) / np.square(normals).sum(axis=-1).clip(min=1e-300)
    return np.where(is_above[..., None], heights[..., None] * normals, from_rim)


def _offsets_from_lines(starts: Doubles, ends: Doubles, points: Doubles) -> Doubles:
    along, spokes = ends - starts, points - starts
    shares = (spokes * along).sum(axis=-1) / np.square(along).sum(axis=-1).clip(min=1e-300)
    return np.asarray(spokes - shares.clip(0, 1)[..., None] * along)
