"""Cells of any kind as the triangles and lines that can be drawn."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from eddyform.geometry.mesh import Mesh, cell_sizes
from eddyform.plots.view import Array, Indices, Mask

POINT, CELL = "point", "cell"
_FACE = "face"


@dataclass(frozen=True)
class Facets:
    """Triangles (K = 3) or lines (K = 2).

    Attributes:
        points: [P, D] all points of the mesh's dataset, in its order.
        corners: [T, K] indices of the points.
        rows: [T, K] which of the case's N values each corner shows. With values on cells, all K are the same.
        faces: [T] which facets are parts of the same face.
    """

    points: Array
    corners: Indices
    rows: Indices
    faces: Indices

    def __len__(self) -> int:
        return len(self.corners)

    def where(self, kept: Mask | Indices) -> Self:
        return replace(self, corners=self.corners[kept], rows=self.rows[kept], faces=self.faces[kept])

    def used(self) -> Indices:
        """Return the indices of the points that are corners."""
        return np.flatnonzero(np.bincount(self.corners.ravel(), minlength=1))

    def used_points(self) -> Array:
        return self.points[self.used()]

    def normals(self) -> Array:
        """Return normals [T, D] whose lengths go with the facets' sizes. A line's normal points to its right."""
        first = self.points[self.corners[:, 0]]
        side = self.points[self.corners[:, 1]] - first
        if self.corners.shape[1] == 2:
            return side[:, ::-1] * [1, -1]
        return np.cross(side, self.points[self.corners[:, 2]] - first)


def numbered(mesh: Mesh) -> Any:
    """Return the mesh's dataset with the numbers of its points and cells as data, which VTK's filters hand on.

    Faces and edges that are stored beside the cells are left out, since they would double the boundary.
    """
    dataset = mesh.dataset.copy(deep=False)
    dataset.clear_data()
    dataset.point_data[POINT], dataset.cell_data[CELL] = np.arange(dataset.n_points), np.arange(dataset.n_cells)
    if dataset.GetMinSpatialDimension() == dataset.GetMaxSpatialDimension():
        return dataset
    return dataset.extract_cells(cell_sizes(mesh) != 0)


def simplices_of(surface: Any, corners: int) -> tuple[Any, Indices, Indices]:
    """Cut up a PolyData. Return it, the points [T, ``corners``] of its lines or triangles, and their numbers [T]."""
    # Leaving the other cells out here would upset the cell data, in VTK 9.7.
    cut = surface.triangulate(pass_verts=True, pass_lines=True) if surface.n_cells else surface
    cells, first = (cut.lines, cut.n_verts) if corners == 2 else (cut.faces, cut.n_verts + cut.n_lines)
    simplices = cells.reshape(-1, corners + 1)[:, 1:]
    return cut, simplices, first + np.arange(len(simplices))


def rows_of(mesh: Mesh) -> Indices:
    """Return the row among the values of each cell or point, whichever has the values, or -1 where it has none."""
    count = mesh.dataset.n_cells if mesh.on_cells else mesh.dataset.n_points
    if mesh.order is None:
        return np.arange(count)
    rows = np.full(count, -1)
    rows[mesh.order] = np.arange(len(mesh.order))
    return rows


def skin_of(mesh: Mesh) -> Facets:
    """Return the outer faces of solid cells, and flat cells whole. Lines count only where there is nothing else."""
    surface = numbered(mesh).extract_surface(pass_pointid=False, pass_cellid=False, algorithm="dataset_surface")
    surface.cell_data[_FACE] = np.arange(surface.n_cells)
    surface, simplices, kept = simplices_of(surface, 2 if mesh.dataset.GetMaxSpatialDimension() == 1 else 3)
    points = np.asarray(mesh.dataset.points, dtype=np.float64)
    if not len(simplices):
        return Facets(points, simplices, simplices, kept)
    corners, cells = np.asarray(surface.point_data[POINT])[simplices], np.asarray(surface.cell_data[CELL])[kept]
    rows = rows_of(mesh)[np.broadcast_to(cells[:, None], corners.shape) if mesh.on_cells else corners]
    facets = Facets(points, corners, rows, np.asarray(surface.cell_data[_FACE])[kept])
    return facets if mesh.order is None else facets.where((rows >= 0).all(axis=1))


def flattened(mesh: Mesh) -> Facets:
    """Return the facets of a 2D mesh in its two axes. A slab gives its front, and a patch at its rim gives lines."""
    facets, axes = skin_of(mesh), list(mesh.axes)
    if facets.corners.shape[1] == 3 and len(facets):
        (depth,) = {0, 1, 2} - set(axes)
        normals = facets.normals()
        lies_flat = 2 * normals[:, depth] ** 2 > np.einsum("td,td->t", normals, normals)
        facets = facets.where(lies_flat) if lies_flat.any() else _longest_sides(facets, axes)
        if mesh.dataset.GetMaxSpatialDimension() == 3:
            heights = facets.points[:, depth][facets.corners].sum(axis=1)
            # Half the thickness tells front from back also for a wedge, whose two sides meet at its axis.
            if np.ptp(heights) > 0.5 * np.ptp(facets.points[:, depth]):
                facets = facets.where(heights > (heights.min() + heights.max()) / 2)
    return replace(facets, points=facets.points[:, axes])


def free_edges(facets: Facets) -> Facets:
    """Return the sides that belong to only one of the triangles in a plane, each with that triangle to its left."""
    starts, ends = facets.corners.ravel(), np.roll(facets.corners, -1, axis=1).ravel()
    keys = np.minimum(starts, ends).astype(np.int64) * len(facets.points) + np.maximum(starts, ends)
    order = np.argsort(keys)
    differs = np.diff(keys[order], prepend=-1, append=-1) != 0
    free = order[differs[:-1] & differs[1:]]
    corners = np.column_stack([starts[free], ends[free]])
    edges = Facets(facets.points, corners, np.zeros_like(corners), np.arange(len(free)))
    inwards = facets.points[facets.corners[free // 3, (free + 2) % 3]] - facets.points[starts[free]]
    is_reversed = (edges.normals() * inwards).sum(axis=1) > 0
    return replace(edges, corners=np.where(is_reversed[:, None], corners[:, ::-1], corners))


def _longest_sides(facets: Facets, axes: list[int]) -> Facets:
    """Return triangles that stand on the plane of ``axes`` as the lines that they are from above."""
    places = facets.points[:, axes][facets.corners]
    longest = np.linalg.norm(np.roll(places, -1, axis=1) - places, axis=2).argmax(axis=1)
    ends = (longest[:, None] + np.arange(2)) % 3
    corners, rows = (np.take_along_axis(indices, ends, axis=1) for indices in (facets.corners, facets.rows))
    return replace(facets, corners=corners, rows=rows)
