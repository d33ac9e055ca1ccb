"""What follows from the cells of a volume: their sizes, and the boundary where the files name none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.geometry.mesh import Mesh, carried_between, cell_sizes, corners_of_cells, shared_out
from eddyform.geometry.search.point_tree import PointTree
from eddyform.geometry.surfaces.surface import Surface, sums_by, surface_of

_CANDIDATES = 8
_SAME_POINT = 1e-7  # of the largest coordinate

_BULGE = 0.15


@dataclass(frozen=True, kw_only=True)
class Boundary:
    """The ``walls`` are the holes of a volume, and ``outline`` is the rest. Without holes the outline is the wall."""

    walls: Surface
    outline: Surface | None


def cell_centres(mesh: Mesh) -> Doubles:
    """Return the centres [C, D] of the cells."""
    return np.asarray(mesh.dataset.cell_centers().points, dtype=np.float64)[:, mesh.axes]


def is_off(mesh: Mesh | None, position: Sequence[float]) -> bool:
    """Return whether ``position`` [D] is farther from the nearest cell than that cell is wide."""
    if mesh is None or not mesh.dataset.GetMaxSpatialDimension():
        return False
    gaps, widths = _gaps_to_cells(mesh, _in_space(mesh, np.array([position])))
    return bool(gaps[0] > widths[0])


def are_in_no_cell(mesh: Mesh, positions: Doubles) -> np.ndarray:
    """Mark the ``positions`` [Q, D] that lie in a hole or beside the mesh.

    A curve may bulge beyond its cell by a share of that cell's width. Beyond the mesh's box a whole cell is allowed,
    since a grid may have its points at the centres.
    """
    places = _in_space(mesh, positions)
    within = places.clip(*np.reshape(mesh.dataset.bounds, (3, 2)).T)
    gaps, widths = _gaps_to_cells(mesh, within)
    return np.asarray((gaps > _BULGE * widths) | (np.linalg.norm(places - within, axis=1) > widths))


def _in_space(mesh: Mesh, positions: Doubles) -> Doubles:
    """Return the ``positions`` [Q, D] with three coordinates, in the middle of a plane mesh's depth."""
    places = np.tile(mesh.dataset.center, (len(positions), 1))
    places[:, list(mesh.axes)] = positions
    return places


def _gaps_to_cells(mesh: Mesh, places: Doubles) -> tuple[Doubles, Doubles]:
    """Return [Q] how far each of the ``places`` [Q, 3] is from the nearest cell, and [Q] that cell's width."""
    cells, closest = mesh.dataset.find_closest_cell(places, return_closest_point=True)
    corners = (mesh.dataset.get_cell(int(cell)).points[:, mesh.axes] for cell in np.ravel(cells))
    widths = np.array([np.ptp(points, axis=0).max() for points in corners])
    return np.linalg.norm((closest - places)[:, mesh.axes], axis=1), widths


def sizes_at_values(mesh: Mesh) -> Doubles:
    """Return [N] the volume that each value stands for, or the area or the length if the cells have no more."""
    return shared_out(cell_sizes(mesh)[:, None], mesh)[:, 0]


def boundary_of(mesh: Mesh) -> Boundary:
    """Return the faces that belong to one cell alone, of a mesh that fills its space."""
    grid = mesh.dataset.cast_to_unstructured_grid()
    is_solid = cell_sizes(mesh) > 0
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


def areas_beside(surface: Surface, positions: Doubles, mesh: Mesh) -> tuple[Doubles, Doubles]:
    """Return the area [N] and area vector [N, D] of ``surface`` that falls to each of a volume's ``positions``.

    A facet goes to the nearest centre of a cell in front of it, or in equal shares to the points at its corners.
    Behind a thin wall there are points too, which may be as near.
    """
    places = surface.centres[:, None] if mesh.on_cells else surface.corners
    flat = places.reshape(-1, places.shape[2])
    normals = np.repeat(surface.vectors, places.shape[1], axis=0)
    distances, near = PointTree(positions, min(_CANDIDATES, len(positions))).closest(flat)
    is_as_near = distances <= distances[:, :1] + _SAME_POINT * np.abs(flat).max(initial=0)
    if mesh.on_cells:
        is_in_front = ((positions[near] - flat[:, None]) * normals[:, None]).sum(axis=2) > 0
        choice = is_in_front.argmax(axis=1)
    elif is_as_near[:, 1:].any():
        middles = carried_between(mesh.dataset, cell_centres(mesh), to_cells=False)  # of the cells at each node
        towards_cells = mesh.in_case_order(middles) - positions
        heights = (towards_cells[near] * normals[:, None]).sum(axis=2)
        choice = np.where(is_as_near, heights, -np.inf).argmax(axis=1)
    else:
        choice = np.zeros(len(near), dtype=np.int64)
    shares = np.repeat(np.column_stack([surface.areas, surface.vectors]) / places.shape[1], places.shape[1], axis=0)
    both = sums_by(near[np.arange(len(near)), choice], shares, len(positions))
    return both[:, 0], both[:, 1:]


def has_loose_shells(mesh: Mesh) -> bool:
    """Return whether some cells of a lower dimension stand away from the others, as a rib of shells on a solid does."""
    is_solid = cell_sizes(mesh) > 0
    if is_solid.all() or not is_solid.any():
        return False
    corners = corners_of_cells(mesh.dataset.cast_to_unstructured_grid())
    of_solids, of_others = (corners.T @ kind.astype(np.int32) > 0 for kind in (is_solid, ~is_solid))
    points = np.asarray(mesh.dataset.points, dtype=np.float64)
    loose = of_others & ~of_solids
    tolerance = 1e-6 * np.abs(points).max()
    return bool(loose.any() and PointTree(points[of_solids]).closest(points[loose])[0].max() > tolerance)
