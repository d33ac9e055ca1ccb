"""Cutting a surface finer. A CAD program gives a flat face two triangles, however the pressure on it varies."""

from dataclasses import replace

import numpy as np

from eddyform.core.optional import import_pyvista
from eddyform.fields.moments import Doubles
from eddyform.geometry.mesh import Mesh
from eddyform.geometry.surfaces.sides import facing_as
from eddyform.geometry.surfaces.surface import Surface, has_strips, in_axes, simplices_of, surface_of


def mended(mesh: Mesh) -> Mesh:
    """Return the surface ``mesh`` with its strips cut into triangles, and with each facet once."""
    points, nodes, _ = simplices_of(mesh)
    places = np.unique(points, axis=0, return_inverse=True)[1].ravel()
    kept = np.sort(np.unique(np.sort(places[nodes], axis=1), axis=0, return_index=True)[1])
    if len(kept) == len(nodes) and not has_strips(mesh):
        return mesh
    return _with_simplices(mesh, points, nodes[kept])


def _with_simplices(mesh: Mesh, points: Doubles, nodes: np.ndarray) -> Mesh:
    pyvista = import_pyvista("Mending a surface")
    cells = {"lines" if nodes.shape[1] == 2 else "faces": pyvista.CellArray.from_regular_cells(nodes, deep=True)}
    return replace(mesh, dataset=pyvista.PolyData(points, **cells), order=None)


def refined(mesh: Mesh, longest: float, whole: Surface | None = None) -> Mesh:
    """Return the surface ``mesh`` with no side longer than ``longest``, and without the lids of an extruded shape.

    One that needs neither is returned as it is. If it is a part of ``whole``, it faces as that does.
    """
    points, nodes, _ = simplices_of(mesh)
    _, vectors, has_area = in_axes(points[nodes], mesh.axes)
    surface = surface_of(mesh) if whole is None else facing_as(whole, mesh)
    if surface.lengths.max() <= longest and (has_area.all() or len(mesh.axes) == 3):
        return mesh
    # Halved facets no longer share whole sides with their neighbours, so their side is settled before.
    corners = points[nodes][has_area]
    points_inwards = (vectors[has_area] * surface.vectors).sum(axis=1) > 0
    corners = np.where(points_inwards[:, None, None], corners[:, ::-1], corners)
    done = []
    while len(corners):
        sides = np.linalg.norm((np.roll(corners, -1, axis=1) - corners)[:, :, mesh.axes], axis=2)
        is_short = sides.max(axis=1) <= longest
        done.append(corners[is_short])
        corners = _halved(corners[~is_short], sides[~is_short].argmax(axis=1))
    corners = np.concatenate(done)
    points, nodes = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
    return replace(_with_simplices(mesh, points, nodes.reshape(len(corners), -1)), faces_point_outwards=True)


def _halved(corners: Doubles, sides: np.ndarray) -> Doubles:
    """Return [2 F, k, 3] the facets ``corners`` [F, k, 3], each halved through the side numbered in ``sides``."""
    rows, following = np.arange(len(corners)), (sides + 1) % corners.shape[1]
    first, second = corners.copy(), corners.copy()
    first[rows, following] = second[rows, sides] = (corners[rows, sides] + corners[rows, following]) / 2
    return np.concatenate([first, second])


def is_extruded(mesh: Mesh) -> bool:
    """Return whether each facet stands upright on the plane of the mesh's two axes, or lies flat as a lid does."""
    points, nodes, _ = simplices_of(replace(mesh, axes=(0, 1, 2)))
    corners = points[nodes]
    whole = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    within, across = np.linalg.norm(whole[:, mesh.axes], axis=1), np.abs(np.delete(whole, mesh.axes, axis=1)[:, 0])
    return bool(np.minimum(within, across).sum() <= 0.01 * within.sum())
