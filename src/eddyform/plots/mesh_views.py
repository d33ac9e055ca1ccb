"""The view that suits a geometry: its true cells where it has them, and otherwise what its points suggest."""

from dataclasses import replace
from typing import Any

import numpy as np

from eddyform.core.optional import import_pyvista
from eddyform.geometry.mesh import Mesh
from eddyform.plots.dots import CAMERAS, camera_for, dots_view
from eddyform.plots.facets import CELL, POINT, Facets, flattened, free_edges, numbered, rows_of, simplices_of, skin_of
from eddyform.plots.scanlines import cover
from eddyform.plots.triangulation import Triangulation
from eddyform.plots.view import Array, Indices, Size, View, Window, is_small, with_close_up
from eddyform.plots.walls import find_walls, named_points

SIDE = 400  # pixels
_NEAR = 2e-3  # of the mesh's size: a solver's cell centres are not quite VTK's
_LAMP = np.array([-0.28, 0.48, 0.83])  # over the viewer's left shoulder
_DARKEST = 0.6
_TALLEST = 0.75  # of a view's width
_OFF_FACES = 1e-4  # of the subject's size: a plane that lies in a layer of faces may cut neither side
_TETRAHEDRON = 10  # VTK's number
# VTK 9.7 gives the cut through these the data of other cells: a hexahedron of 24 nodes and a pyramid of 19.
_CUT_WRONGLY = (33, 37)


def view_of(
    positions: Array,
    mesh: Mesh | None = None,
    size: Size = SIDE,
    *,
    walls: Array | None = None,
    displacement: Array | None = None,
) -> View | None:
    """Return the view of values at ``positions`` [N, D], or None for a line or for positions that are not finite.

    The ``mesh`` is used only if it has these positions, so not for a sample that was thinned out or turned.
    ``walls`` [W, D] are the corners of the regions that are known to be walls. ``displacement`` [N, D] moves the
    positions, and the mesh with them.
    """
    positions = np.asarray(positions, dtype=np.float64)
    if positions.shape[1] not in (2, 3) or not np.isfinite(positions).all():
        return None
    width = size if isinstance(size, int) else size[1]
    if mesh is not None and _fits(mesh, positions):
        at_rest = np.asarray(mesh.dataset.points, dtype=np.float64)[:, list(mesh.axes)]
        # VTK warns on the terminal of each polyhedron that it finds hard to cut, which is no news about the data.
        with import_pyvista("Drawing the cells of a mesh").vtk_verbosity("off"):
            mesh = mesh if displacement is None else _displaced(mesh, displacement)
            if positions.shape[1] == 2:
                view = _plane_view(flattened(mesh), at_rest, walls, size)
            else:
                view = _solid_view(mesh, at_rest, walls, width)
        if view is not None and not view.is_empty.all():
            return view
    positions = positions if displacement is None else positions + displacement
    if positions.shape[1] == 3:
        return dots_view(positions, width)
    triangulation = Triangulation(positions)
    whole = Window.around(triangulation.points, size)
    subject = walls if walls is not None and is_small(walls, whole) else triangulation.densest()
    return with_close_up(triangulation.view, whole, subject)


def _fits(mesh: Mesh, positions: Array) -> bool:
    dataset = mesh.dataset
    count = len(rows_of(mesh) if mesh.order is None else mesh.order)
    if positions.shape != (count, len(mesh.axes)) or not dataset.n_cells or not np.isfinite(dataset.points).all():
        return False
    places = np.asarray((dataset.cell_centers(vertex=False) if mesh.on_cells else dataset).points)
    if len(places) != len(rows_of(mesh)):  # an empty cell has no centre
        return False
    places = (places if mesh.order is None else places[mesh.order])[:, list(mesh.axes)]
    return bool(np.quantile(np.abs(places - positions).max(axis=1), 0.9) <= _NEAR * dataset.length)


def _displaced(mesh: Mesh, displacement: Array) -> Mesh:
    """Move the mesh. With values on cells, each point moves by the mean of its cells."""
    dataset, rows = mesh.dataset.cast_to_unstructured_grid(), rows_of(mesh)
    moves = np.zeros((len(rows), 3))
    moves[:, list(mesh.axes)] = np.where(rows[:, None] >= 0, displacement[rows], 0.0)
    if mesh.on_cells:
        dataset.cell_data["moves"] = moves
        moves = dataset.cell_data_to_point_data().point_data["moves"]
    dataset.points = np.asarray(dataset.points, dtype=np.float64) + moves
    return replace(mesh, dataset=dataset)


def _plane_view(facets: Facets, at_rest: Array, wall_points: Array | None, size: Size) -> View | None:
    def look(window: Window) -> View:
        pixels, drawn, weights = cover(window, facets.points, facets.corners)
        return View(window.shape).show(pixels, facets.rows[drawn], weights)

    if not facets:
        return None
    if facets.corners.shape[1] == 2:  # a curve, whose thickness needs room
        return look(Window.around(facets.used_points(), size, margin=0.03))
    whole, boundary = Window.around(facets.used_points(), size), free_edges(facets)
    walls = find_walls(boundary, named_points(boundary, at_rest, wall_points))
    if walls is None:
        return look(whole)
    # Bodies that are far apart do not fit into one close-up.
    bodies, largest = map(Facets.used_points, walls)
    return with_close_up(look, whole, bodies if is_small(bodies, whole) else largest)


def _solid_view(mesh: Mesh, at_rest: Array, wall_points: Array | None, width: int) -> View | None:
    """Show a volume's skin or walls above a slice, or a surface from two sides. ``at_rest`` [P, 3] are its points."""
    if not (skin := skin_of(mesh)):
        return None
    if mesh.dataset.GetMaxSpatialDimension() < 3:
        return _seen(skin, CAMERAS[0], width).above(_seen(skin, CAMERAS[1], width), "from the opposite side")
    is_named = named_points(skin, at_rest, wall_points)
    walls = find_walls(skin, is_named)
    shown, largest = walls or (skin, skin)
    surface = _seen(shown, CAMERAS[0], width)
    if walls is not None and (is_named is None or not is_named.any()):
        # These walls may be a body in a flow, or only a bore in a solid part, whose outside matters more.
        surface = _seen(skin, CAMERAS[0], round(0.6 * width)).above(surface, "the boundary inside")
    body = largest.used_points()
    axis, level = _plane_through(body, skin.used_points())
    right, up = sorted({0, 1, 2} - {axis})
    cut = _Slice(mesh, axis, level + _OFF_FACES * float(np.ptp(body[:, axis])), (right, up))
    if not len(cut.outline):  # the middle lies between two parts, so cut through a face instead
        level = float(skin.points[skin.corners[np.abs(skin.normals()[:, axis]).argmin()], axis].mean())
        cut = _Slice(mesh, axis, level, (right, up))
    if not len(cut.outline):
        return surface
    subject = None if walls is None else body[:, [right, up]]
    label = f"slice at {'xyz'[axis]} = {level:.10g}, {'xyz'[right]} to the right"
    return surface.above(with_close_up(cut.view, Window.fitting(cut.outline, width, _TALLEST), subject), label)


def _plane_through(body: Array, domain: Array) -> tuple[int, float]:
    """Return the axis and level of the cut along the ``body`` [N, 3] that shows the most of it and of its wake."""
    lower, upper, sides = body.min(axis=0), body.max(axis=0), np.ptp(domain, axis=0)
    touches_lower, touches_upper = lower - domain.min(axis=0) < 1e-5 * sides, domain.max(axis=0) - upper < 1e-5 * sides
    spans = touches_lower & touches_upper
    if spans.sum() == 1:  # a cylinder or a wing from wall to wall
        axis = int(spans.argmax())
    elif spans.all() and sides.min() < 0.5 * np.median(sides):  # a plate
        axis = int(sides.argmin())
    else:  # the first camera looks along y, unless the domain is clearly longest in y
        axis = 0 if sides[1] > 1.2 * sides[[0, 2]].max() else 1
    level = (lower[axis] + upper[axis]) / 2
    if touches_lower[axis] != touches_upper[axis]:  # a half model, whose middle is at the plane of symmetry
        side = lower[axis] if touches_lower[axis] else upper[axis]
        level = side + 0.02 * (level - side)
    # Rounded, so that the label says 0 and not 1e-17.
    digits = 3 - int(np.floor(np.log10(upper[axis] - lower[axis] or 1)))
    return axis, round(float(level), digits) + 0.0


def _seen(facets: Facets, angles: tuple[float, float], width: int) -> View:
    used = facets.used()
    rotation = camera_for(facets.points[used], angles)
    seen = (facets.points - facets.points[used].mean(axis=0)) @ rotation
    window = Window.fitting(seen[used, :2], width, _TALLEST, margin=0.01)
    pixels, drawn, weights = cover(window, seen[:, :2], facets.corners, seen[:, 2])
    view = View(window.shape).show(pixels, facets.rows[drawn], weights)
    if facets.corners.shape[1] == 3:
        normals = facets.where(drawn).normals() @ rotation
        facing = np.abs(normals @ _LAMP) / np.maximum(np.linalg.norm(normals, axis=1), 1e-300)
        view.light.ravel()[pixels] = _DARKEST + (1 - _DARKEST) * facing.clip(max=1)
    return view


class _Slice:
    """The cut through ``mesh`` where the coordinate ``axis`` is ``level``. ``axes`` point to the right and up.

    Attributes:
        outline: [N, 2] the corners of what was cut. There are none if the plane misses the cells.
    """

    def __init__(self, mesh: Mesh, axis: int, level: float, axes: tuple[int, int]) -> None:
        self._mesh, self._axis, self._level = mesh, axis, level
        dataset = numbered(mesh)
        if dataset.IsA("vtkUnstructuredGrid") and np.isin(dataset.celltypes, _CUT_WRONGLY).any():
            dataset = dataset.triangulate()
        cut = self._cut(dataset)
        if cut.n_cells and not mesh.on_cells:
            # Within a tetrahedron, the weights of the corners follow from the place alone.
            solids = dataset.extract_cells(np.isin(dataset.cell_data[CELL], cut.cell_data[CELL])).triangulate()
            solids = solids.extract_cells(solids.celltypes == _TETRAHEDRON)
            self._tetrahedra = np.asarray(solids.point_data[POINT])[solids.cell_connectivity.reshape(-1, 4)]
            solids.cell_data[CELL] = np.arange(solids.n_cells)
            cut = self._cut(solids)
        cut, self._triangles, kept = simplices_of(cut, 3)
        self._cells = np.asarray(cut.cell_data[CELL])[kept] if len(kept) else kept
        self._points = np.asarray(cut.points, dtype=np.float64)
        self.outline = self._points[:, list(axes)]

    def view(self, window: Window) -> View:
        pixels, drawn, weights = cover(window, self.outline, self._triangles)
        cells = self._cells[drawn]
        if self._mesh.on_cells:
            rows, weights = rows_of(self._mesh)[cells, None], np.ones((len(cells), 1))
        else:
            places = np.einsum("pk,pkd->pd", weights, self._points[self._triangles[drawn]])
            rows, weights = rows_of(self._mesh)[self._tetrahedra[cells]], self._weights(self._tetrahedra[cells], places)
        has_values = (rows >= 0).all(axis=1)
        return View(window.shape).show(pixels[has_values], rows[has_values], weights[has_values])

    def _cut(self, dataset: Any) -> Any:
        origin = np.array(dataset.center)
        origin[self._axis] = self._level
        return dataset.slice(normal=np.eye(3)[self._axis], origin=origin, generate_triangles=True)

    def _weights(self, corners: Indices, places: Array) -> Array:
        """Return the weights [P, 4] of the corners, by the volume between the place and the opposite face."""
        arms = np.asarray(self._mesh.dataset.points, dtype=np.float64)[corners] - places[:, None]
        a, b, c = (np.roll(arms, -shift, axis=1) for shift in (1, 2, 3))
        volumes = np.abs((np.cross(a, b) * c).sum(axis=2)) + 1e-300
        return np.asarray(volumes / volumes.sum(axis=1, keepdims=True))
