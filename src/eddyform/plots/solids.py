"""Meshes in 3D: a surface as a camera sees it, and a slice through a volume."""

import numpy as np

from eddyform.geometry.mesh import Mesh
from eddyform.plots.close_up import with_close_up
from eddyform.plots.dots import camera
from eddyform.plots.facets import Facets, skin_of
from eddyform.plots.scanlines import cover
from eddyform.plots.slices import Slice
from eddyform.plots.view import Array, View, Window
from eddyform.plots.walls import find_walls, named_points

CAMERAS = ((-35.0, 22.0), (145.0, -18.0))  # from above, and from below at the opposite corner
_LAMP = np.array([-0.28, 0.48, 0.83])  # over the viewer's left shoulder
_DARKEST = 0.6
_TALLEST = 0.75  # of a view's width
_OFF_FACES = 1e-4  # of the subject's size: a plane that lies in a layer of faces may cut neither side


def solid_view(mesh: Mesh, at_rest: Array, walls: Array | None, width: int) -> View | None:
    """A volume's skin or walls above a slice, or a surface from two sides. ``at_rest`` [P, 3] are its points."""
    if not (skin := skin_of(mesh)):
        return None
    if mesh.dataset.GetMaxSpatialDimension() < 3:
        return _seen(skin, CAMERAS[0], width).above(_seen(skin, CAMERAS[1], width), "from the opposite side")
    is_named = named_points(skin, at_rest, walls)
    found = find_walls(skin, is_named)
    surface = _seen(skin if found is None else found.facets, CAMERAS[0], width)
    if found is not None and (is_named is None or not is_named.any()):
        # What was found may be a body in a flow, or only a bore in a solid part, whose outside matters more.
        surface = _seen(skin, CAMERAS[0], round(0.6 * width)).above(surface, "the boundary inside")
    body = (skin if found is None else found.largest()).used_points()
    axis, level = _plane_through(body, skin.used_points())
    right, up = sorted({0, 1, 2} - {axis})
    cut = Slice(mesh, axis, level + _OFF_FACES * float(np.ptp(body[:, axis])), (right, up))
    if not len(cut.outline):  # the middle lies between two parts, so cut through a face instead
        level = float(skin.points[skin.corners[np.abs(skin.normals()[:, axis]).argmin()], axis].mean())
        cut = Slice(mesh, axis, level, (right, up))
    if not len(cut.outline):
        return surface
    subject = None if found is None else body[:, [right, up]]
    label = f"slice at {'xyz'[axis]} = {level:.10g}, {'xyz'[right]} to the right"
    return surface.above(with_close_up(cut.view, _window(cut.outline, width), subject), label)


def _plane_through(body: Array, domain: Array) -> tuple[int, float]:
    """The axis and level of a cut along the ``body`` [N, 3], which leaves the most of it and of its wake in view."""
    lower, upper, sides = body.min(axis=0), body.max(axis=0), np.ptp(domain, axis=0)
    touches_lower, touches_upper = lower - domain.min(axis=0) < 1e-5 * sides, domain.max(axis=0) - upper < 1e-5 * sides
    spans = touches_lower & touches_upper
    if spans.sum() == 1:  # a cylinder or a wing from wall to wall
        axis = int(spans.argmax())
    elif spans.all():
        axis = int(sides.argmin()) if sides.min() < 0.5 * np.median(sides) else _beside_longest(sides)
    else:
        axis = _beside_longest(sides)
    level = (lower[axis] + upper[axis]) / 2
    if touches_lower[axis] != touches_upper[axis]:  # a half model, whose middle is at the plane of symmetry
        side = lower[axis] if touches_lower[axis] else upper[axis]
        level = side + 0.02 * (level - side)
    # Rounded, so that the label says 0 and not 1e-17.
    digits = 3 - int(np.floor(np.log10(upper[axis] - lower[axis] or 1)))
    return axis, round(float(level), digits) + 0.0


def _beside_longest(sides: Array) -> int:
    """The axis that the first camera looks along: y, unless the domain is clearly longest in y."""
    return 0 if sides[1] > 1.2 * sides[[0, 2]].max() else 1


def _seen(facets: Facets, angles: tuple[float, float], width: int) -> View:
    """The longest axis is horizontal, and z is up unless it is that one."""
    used = facets.used()
    along = int(np.ptp(facets.points[used], axis=0).argmax())
    rotation = camera(along, 1 if along == 2 else 2, *angles)
    seen = (facets.points - facets.points[used].mean(axis=0)) @ rotation
    window = _window(seen[used, :2], width, margin=0.01)
    found, view = cover(window, seen[:, :2], facets.corners, seen[:, 2]), View(window.shape)
    view.show(found.pixels, facets.rows[found.facets], found.weights)
    if facets.corners.shape[1] == 3:
        normals = facets.where(found.facets).normals() @ rotation
        facing = np.abs(normals @ _LAMP) / np.maximum(np.linalg.norm(normals, axis=1), 1e-300)
        view.light.ravel()[found.pixels] = _DARKEST + (1 - _DARKEST) * facing.clip(max=1)
    return view


def _window(points: Array, width: int, margin: float = 0.0) -> Window:
    window = Window.around(points, width, margin)
    if window.shape[0] <= _TALLEST * width:
        return window
    return Window.around(points, round(max(window.shape) * _TALLEST * width / window.shape[0]), margin)
