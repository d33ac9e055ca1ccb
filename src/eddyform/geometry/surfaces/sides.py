"""Which side of a surface the medium is on, as the cells of a volume or a whole surface show it."""

from dataclasses import dataclass, replace

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.geometry.mesh import Mesh, corners_of_cells
from eddyform.geometry.search.point_tree import PointTree
from eddyform.geometry.surfaces.surface import Surface, sums_by, surface_of, unit_length, wound_surface

_SAME_POINT = 1e-6  # of the largest coordinate, which single precision keeps


@dataclass(frozen=True, kw_only=True)
class Sides:
    """A surface of F facets beside a volume.

    Attributes:
        surface: Its normals point into the cells. Those of two-sided facets are as the file winds them.
        is_two_sided: [F] whether there are cells on both sides, as on a wall without thickness.
        windings: [F] 1 where the file's winding points into the cells, -1 where it points away, and else 0.
    """

    surface: Surface
    is_two_sided: np.ndarray
    windings: Doubles


class Cells:
    """The cells of a ``volume``, whose ``centres`` are [C, D]."""

    def __init__(self, volume: Mesh, centres: Doubles) -> None:
        grid = volume.dataset.cast_to_unstructured_grid()
        self._points, self._corners, self._centres = np.asarray(grid.points), corners_of_cells(grid), centres

    def sides_of(self, mesh: Mesh) -> Sides:
        """Orient the surface ``mesh`` by the cells that have its facets as faces, or else by the nearest cells."""
        surface, agreeing, corners = wound_surface(mesh)
        facets, cells = self._owners(corners)
        # The halves of a warped face are judged as the whole face is, since its cell may be thinner than the warp.
        areas = sums_by(surface.cells, surface.areas).clip(min=np.finfo(float).tiny)
        centres = (sums_by(surface.cells, surface.centres * surface.areas[:, None]) / areas[:, None])[surface.cells]
        normals = sums_by(surface.cells, surface.vectors)[surface.cells]
        heights = ((self._centres[cells] - centres[facets]) * normals[facets]).sum(axis=1)
        in_front, behind = (np.isin(np.arange(len(normals)), facets[side]) for side in (heights > 0, heights < 0))
        windings, is_two_sided = in_front.astype(float) - behind, in_front & behind

        votes = sums_by(surface.pieces, windings * agreeing * surface.areas)[surface.pieces]
        if not ((votes != 0) | is_two_sided).all():  # a surface that was cut or thinned has no cell's faces
            nearest = surface_of(mesh, self._centres)
            votes = np.where(votes == 0, (nearest.vectors * surface.vectors).sum(axis=1) * agreeing, votes)
        signs = np.where(is_two_sided, 1, np.sign(votes) * agreeing)
        oriented = replace(surface, vectors=surface.vectors * signs[:, None])
        return Sides(surface=oriented, is_two_sided=is_two_sided, windings=windings)

    def _owners(self, corners: Doubles) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs of a facet among ``corners`` [F, k, 3] and a cell that has all of its corners."""
        from scipy.sparse import csr_array  # takes half a second to import
        from scipy.spatial import KDTree

        places, numbers = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
        reach = _SAME_POINT * np.abs(places).max()
        is_near = (self._points >= places.min(axis=0) - reach) & (self._points <= places.max(axis=0) + reach)
        points = np.flatnonzero(is_near.all(axis=1))
        distances, nearest = KDTree(places).query(self._points[points], distance_upper_bound=reach)
        points, nearest = points[np.isfinite(distances)], nearest[np.isfinite(distances)]
        at_place = csr_array((np.ones(len(points)), (points, nearest)), shape=(len(self._points), len(places)))
        facets = np.repeat(np.arange(len(corners)), corners.shape[1])
        of_facet = csr_array((np.ones(len(facets)), (numbers.ravel(), facets)), shape=(len(places), len(corners)))
        shared = ((self._corners @ at_place).sign() @ of_facet).tocoo()
        is_owner = shared.data == corners.shape[1]
        return shared.col[is_owner], shared.row[is_owner]


def facing_as(whole: Surface, mesh: Mesh) -> Surface:
    """Orient the surface ``mesh``, a part of ``whole``, as that is. Alone, a hollow would be taken for a bulge."""
    part = surface_of(mesh)
    if not (len(part.cells) and len(whole.cells)):
        return part
    distances, nearest = PointTree(whole.centres).closest(part.centres)
    lies_on_it = distances[:, 0] <= part.lengths
    agreement = (part.vectors * unit_length(whole.vectors[nearest[:, 0]])).sum(axis=1) * lies_on_it
    signs = np.where(sums_by(part.pieces, agreement) < 0, -1, 1)[part.pieces]
    return replace(part, vectors=part.vectors * signs[:, None])
