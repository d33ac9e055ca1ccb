"""What follows from the cells of a volume: their sizes, and the boundary where the files name none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.geometry.mesh import Mesh
from eddyform.geometry.point_tree import PointTree
from eddyform.geometry.surface import Surface, shared_out, sums_by, surface_of


@dataclass(frozen=True, kw_only=True)
class Boundary:
    """The ``walls`` are the holes of a volume, and ``outline`` is the rest. Without holes the outline is the wall."""

    walls: Surface
    outline: Surface | None


def cell_centres(mesh: Mesh) -> Doubles:
    """[C, D]"""
    return np.asarray(mesh.dataset.cell_centers().points, dtype=np.float64)[:, mesh.axes]


def is_off(mesh: Mesh | None, position: Sequence[float]) -> bool:
    """Whether ``position`` [D] is farther from the nearest cell than that is wide. Without cells nobody can tell."""
    if mesh is None or not mesh.dataset.GetMaxSpatialDimension():
        return False
    place = np.array(mesh.dataset.center)
    place[list(mesh.axes)] = position
    cell, closest = mesh.dataset.find_closest_cell(place, return_closest_point=True)
    width = np.ptp(mesh.dataset.get_cell(int(cell)).points[:, mesh.axes], axis=0).max()
    return bool(np.linalg.norm((closest - place)[list(mesh.axes)]) > width)


def sizes_at_values(mesh: Mesh) -> Doubles:
    """[N] the volume that each value stands for, or the area or the length if the cells have no more."""
    return shared_out(_cell_sizes(mesh)[:, None], mesh)[:, 0]


def _cell_sizes(mesh: Mesh) -> Doubles:
    """[C] in the highest dimension. Faces and edges that are stored beside the cells have none."""
    name = ("Length", "Length", "Area", "Volume")[mesh.dataset.GetMaxSpatialDimension()]
    return np.abs(np.asarray(mesh.dataset.compute_cell_sizes().cell_data[name], dtype=np.float64))


def boundary_of(mesh: Mesh) -> Boundary:
    """The faces that belong to one cell alone, of a mesh that fills its space."""
    grid, is_solid = mesh.dataset.cast_to_unstructured_grid(), _cell_sizes(mesh) > 0
    # Cells that have copies of their corners would otherwise each have a boundary of their own.
    grid = (grid if is_solid.all() else grid.extract_cells(is_solid)).clean(tolerance=1e-9, produce_merge_map=False)
    skin = grid.extract_surface(algorithm="dataset_surface", nonlinear_subdivision=0)
    if grid.GetMaxSpatialDimension() == 2:
        others = {"non_manifold_edges": False, "feature_edges": False, "manifold_edges": False}
        skin = skin.extract_feature_edges(boundary_edges=True, **others)
    elif len(mesh.axes) == 2:  # a plane that is one cell thick, whose two lids would join its holes to its outline
        heights = np.delete(skin.cell_centers().points, mesh.axes, axis=1)[:, 0]
        skin = skin.extract_cells(np.abs(heights - (heights.min() + heights.max()) / 2) < np.ptp(heights) / 4)
    surface = surface_of(Mesh(dataset=skin, axes=mesh.axes), cell_centres(mesh)[is_solid])
    # The normals point into the volume, so away from what a hole encloses.
    is_hole = (surface.enclosed() > 0)[surface.pieces]
    if is_hole.all() or not is_hole.any():
        return Boundary(walls=surface, outline=None)
    return Boundary(walls=surface.only(is_hole), outline=surface.only(~is_hole))


def areas_beside(surface: Surface, positions: Doubles, *, on_cells: bool) -> tuple[Doubles, Doubles]:
    """The area [N] and the area vector [N, D] of ``surface`` that falls to each of a volume's ``positions``.

    A facet goes to the nearest centre of a cell, or in equal shares to the points that are nearest to its corners.
    """
    places = surface.centres[:, None] if on_cells else surface.corners
    owners = PointTree(positions).closest(places.reshape(-1, places.shape[2]))[1][:, 0]
    shares = np.repeat(np.column_stack([surface.areas, surface.vectors]) / places.shape[1], places.shape[1], axis=0)
    both = sums_by(owners, shares, len(positions))
    return both[:, 0], both[:, 1:]
