"""What a point can know of the walls: how far the nearest is, in which direction, and how it is curved.

All of it converges as the walls are cut finer, so that a model sees a shape and not a mesh. No tensor here has a
size that depends on values, which an exported graph could not follow. So F facets form F patches, most of them empty.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from eddyform.core.large import announced
from eddyform.geometry.search.nearest import nearest_rows
from eddyform.geometry.search.point_tree import PointTree
from eddyform.geometry.surfaces.facets import Facets, area_vectors, directions_of, nonzero, sums_over

_CANDIDATES = 12  # the facets, by their centres, among which those are looked for that are as near as the nearest
_NEIGHBOURS = {2: 12, 3: 48}  # enough patches of half a spacing to reach about two spacings
_POINTS_AT_ONCE = 4096
_FAR_AWAY = 1e9  # spacings: where empty patches are put, so that they are nobody's neighbours
EXPORTED_FACET_SEARCH = "eddyform::NearestFacet"
"""The operator that stands for the search while a model is exported. The exporter then fills it in."""

_NEVER_NEAREST = 1e100


@dataclass(frozen=True, kw_only=True)
class NearestWall:
    """What N points know of the wall that is nearest to each.

    Attributes:
        distances: [N]
        directions: [N, D] from the wall to the point, of length 1. On the wall it is the normal.
        curvatures: [N] the wall's mean curvature there: 1 / radius on a ball or a round hole.
    """

    distances: Tensor
    directions: Tensor
    curvatures: Tensor


class Walls:
    """Measures points against walls. Curvature is taken over the length ``spacing``, so it is finite at an edge."""

    def __init__(self, facets: Facets, spacing: float) -> None:
        self.facets, self._spacing = facets, spacing
        # The halves of a warped cell take the normal of the whole, as its solver does.
        self._normals = directions_of(sums_over(facets.cells, facets.vectors))[facets.cells]
        self.curvatures = self._measure_curvatures()

    def nearest(self, positions: Tensor) -> NearestWall:
        """Return the nearest wall of each of ``positions`` [N, D]."""
        if torch.compiler.is_exporting():
            nearest = exported_nearest_facets(self.facets.corners, positions)
            centres = self.facets.centres
            around = nearest_rows(centres, positions, min(_CANDIDATES, centres.shape[0]))
            return self._nearest(positions, torch.cat([around, nearest[:, None]], dim=1))
        parts = [self._nearest(block, near) for block, near in self._with_candidates(positions)]
        return NearestWall(**{name: torch.cat([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def closest_places(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the facet [N] that is nearest to each of ``positions`` [N, D], and the nearest place [N, D] on it."""
        facets, places = [], []
        for block, near in self._with_candidates(positions):
            offsets = offsets_from(self.facets.corners[near], block[:, None])
            rows, best = torch.arange(len(near)), offsets.norm(dim=2).argmin(dim=1)
            facets.append(near[rows, best])
            places.append(block - offsets[rows, best])
        return torch.cat(facets), torch.cat(places)

    def patches(self, side: float) -> tuple[Tensor, Tensor, NearestWall]:
        """Group the walls into patches about ``side`` wide, and return their centres [F, D], areas [F] and features."""
        facets, groups = self.facets, self._grouped(side)
        areas = sums_over(groups, facets.areas[:, None])[:, 0]
        features = NearestWall(
            distances=torch.zeros_like(areas),
            directions=directions_of(facets.means(groups, self._normals)),
            curvatures=facets.means(groups, self.curvatures[:, None])[:, 0],
        )
        return facets.means(groups, facets.centres), areas, features

    def _grouped(self, side: float) -> Tensor:
        """Return each facet's patch [F]: its box in a lattice, and the axis that it faces, which parts a thin body."""
        axes = self._normals.abs().argmax(dim=1, keepdim=True)
        faces = 2 * axes + (self._normals.gather(1, axes) > 0).long()
        digits = torch.cat([(self.facets.cell_centres / side).floor().long(), faces], dim=1)
        keys = torch.zeros_like(digits[:, 0])
        for digit in (digits - digits.amin(dim=0)).unbind(dim=1):
            keys = keys * (digit.amax(dim=0) + 1) + digit
        ordered, order = keys.sort()
        is_first = ordered != torch.cat([ordered[:1], ordered])[:-1]
        return torch.zeros_like(keys).scatter(0, order, is_first.long().cumsum(dim=0))

    def _measure_curvatures(self) -> Tensor:
        """Return [F] by a fit to the patches around. On a ball, two normals differ by curvature times offset."""
        facets, groups = self.facets, self._grouped(self._spacing / 2)
        areas, normals = sums_over(groups, facets.areas[:, None]), directions_of(facets.means(groups, self._normals))
        far_away = _FAR_AWAY * self._spacing * torch.ones_like(areas).cumsum(dim=0)
        centres = torch.where(areas > 0, facets.means(groups, facets.centres), far_away)
        count = min(_NEIGHBOURS[centres.shape[1]], centres.shape[0])
        near = nearest_rows(centres, centres, count)[:, 1:]  # the first is the patch itself
        offsets = centres[near] - centres[:, None]
        squares = offsets.square().sum(dim=2)
        # From the nearest one on, so that walls which are coarser than the spacing keep their neighbours.
        weights = areas[near, 0] * ((squares[:, :1] - squares).clamp(max=0) / (2 * self._spacing**2)).exp()
        turning = ((normals[near] - normals[:, None]) * offsets).sum(dim=2)
        return ((weights * turning).sum(dim=1) / nonzero((weights * squares).sum(dim=1)))[groups]

    def _with_candidates(self, positions: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the ``positions`` in blocks [n, D], each with the facets [n, k] around it and, last, the nearest."""
        facet_tree = FacetTree(self.facets.corners)
        centres = self.facets.centres.detach().numpy()
        centre_tree = PointTree(centres, min(_CANDIDATES, len(centres)), coarse=True)
        for block in announced(positions.split(_POINTS_AT_ONCE), "finding the nearest walls", "pieces"):
            around = torch.from_numpy(centre_tree.closest(block.detach().nan_to_num(0, 0, 0).numpy())[1])
            yield block, torch.cat([around, facet_tree.nearest(block)[:, None]], dim=1)

    def _nearest(self, positions: Tensor, near: Tensor) -> NearestWall:
        offsets = offsets_from(self.facets.corners[near], positions[:, None])
        distances = offsets.norm(dim=2)
        is_repeated = (near[:, :-1] == near[:, -1:]).long().sum(dim=1, keepdim=True) > 0
        distances = torch.cat([distances[:, :-1], torch.where(is_repeated, torch.inf, distances[:, -1:])], dim=1)
        least = distances.amin(dim=1)
        # A corner is as near to all the facets that meet in it.
        shares = (distances <= least[:, None] + 1e-4 * self._spacing).double()
        shares = shares / shares.sum(dim=1, keepdim=True)
        offset = (shares[..., None] * offsets).sum(dim=1)
        normal = (shares[..., None] * self._normals[near]).sum(dim=1)
        # On the wall the offset is only rounding, and the normal takes over.
        directions = directions_of(offset + 0.1 * self._spacing * directions_of(normal))
        curvatures = (shares * self.curvatures[near]).sum(dim=1)
        return NearestWall(distances=least, directions=directions, curvatures=curvatures)


def offsets_from(corners: Tensor, points: Tensor) -> Tensor:
    """Return the offsets [..., D] of ``points`` from the nearest place on the facets ``corners`` [..., D, D]."""
    if corners.shape[-1] == 2:
        return _offsets_from_lines(corners[..., 0, :], corners[..., 1, :], points)
    following, points = corners.roll(-1, dims=-2), points[..., None, :]
    from_sides = _offsets_from_lines(corners, following, points)
    nearest_side = from_sides.square().sum(dim=-1, keepdim=True).argmin(dim=-2, keepdim=True)
    from_rim = from_sides.gather(-2, nearest_side.expand_as(from_sides[..., :1, :]))[..., 0, :]
    sides, spokes = following - corners, points - corners
    normals = torch.linalg.cross(sides[..., 0, :], sides[..., 1, :])
    is_above = (torch.linalg.cross(sides, spokes) * normals[..., None, :]).sum(dim=-1).amin(dim=-1) > 0
    heights = (spokes[..., 0, :] * normals).sum(dim=-1) / nonzero(normals.square().sum(dim=-1))
    return torch.where(is_above[..., None], heights[..., None] * normals, from_rim)


def _offsets_from_lines(starts: Tensor, ends: Tensor, points: Tensor) -> Tensor:
    along, spokes = ends - starts, points - starts
    shares = (spokes * along).sum(dim=-1) / nonzero(along.square().sum(dim=-1))
    return spokes - shares.clamp(0, 1)[..., None] * along


class FacetTree:
    """Searches the lines or triangles ``corners`` [F, D, D] with libigl's tree of boxes."""

    def __init__(self, corners: Tensor) -> None:
        import igl  # imports SciPy, which takes a quarter of a second

        self._vertices = _in_space(corners.flatten(0, 1))
        self._facets = np.arange(len(self._vertices), dtype=np.int64).reshape(corners.shape[:2])
        self._tree = igl.AABB()
        self._tree.init(self._vertices, self._facets)

    def nearest(self, positions: Tensor) -> Tensor:
        """Return the number [N] of the facet that is nearest to each of ``positions`` [N, D]."""
        return torch.from_numpy(self._tree.squared_distance(self._vertices, self._facets, _in_space(positions))[1])


def _in_space(points: Tensor) -> np.ndarray:
    """Give ``points`` [N, D] three finite coordinates, which is all that the tree takes."""
    return np.pad(points.detach().double().nan_to_num(0, 0, 0).numpy(), ((0, 0), (0, 3 - points.shape[1])))


def exported_nearest_facets(corners: Tensor, positions: Tensor) -> Tensor:
    """Return the nearest facet [N] to each of ``positions`` in an exported graph, which measures every pair.

    The operator is given a point's coordinates in the frame of each facet, as affine functions of its position: the
    height over the facet, and for each side the place along it from its middle and the distance beyond it.
    """
    normals = directions_of(area_vectors(corners))
    if corners.shape[1] == 2:
        starts, ends = corners[:, :1], corners[:, 1:]
        outwards = torch.zeros_like(starts)
    else:
        starts, ends = corners, corners.roll(-1, dims=1)
        outwards = torch.linalg.cross(directions_of(ends - starts), normals[:, None].expand_as(starts))
    heights = _affine(normals[:, None], corners[:, :1])
    has_area = normals.square().sum(dim=1) > 0
    arguments = (
        torch.cat([positions, torch.ones_like(positions[:, :1])], dim=1),
        heights[0],
        _affine(directions_of(ends - starts), (starts + ends) / 2),
        _affine(outwards, starts),
        ((ends - starts).norm(dim=2) / 2).T[:, None],
        (~has_area).double() * normals.new_tensor([_NEVER_NEAREST]),
    )
    shape = (positions.shape[0], 1)
    return torch.onnx.ops.symbolic(EXPORTED_FACET_SEARCH, arguments, dtype=torch.long, shape=shape, version=1)[:, 0]


def _affine(directions: Tensor, origins: Tensor) -> Tensor:
    """Return the coefficients [S, D + 1, F] of the distance along ``directions`` from ``origins``, both [F, S, D]."""
    return torch.cat([directions, -(directions * origins).sum(dim=2, keepdim=True)], dim=2).permute(1, 2, 0)
