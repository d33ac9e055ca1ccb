"""Points as discs, and 3D points as a camera sees them. There is no OpenGL here: the nearest is drawn last."""

from typing import TYPE_CHECKING

import numpy as np

from eddyform.plots.view import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# The turn and the tilt of two views: from above, and from below at the opposite corner.
CAMERAS = ((-35.0, 22.0), (145.0, -18.0))


def camera(along: int, up: int, turn: float, tilt: float) -> Array:
    """Return a rotation [3, 3] for which ``points @ rotation`` is (right, up, towards the viewer).

    It starts with the axis ``along`` to the right, walks ``turn`` degrees around ``up`` and rises by ``tilt``.
    """
    right, upward = np.eye(3)[along], np.eye(3)[up]
    a, b = np.radians([turn, tilt])
    towards = np.cos(a) * np.cross(right, upward) + np.sin(a) * right
    towards, upward = np.cos(b) * towards + np.sin(b) * upward, np.cos(b) * upward - np.sin(b) * towards
    return np.column_stack([np.cross(upward, towards), upward, towards])


def camera_for(points: Array, angles: tuple[float, float]) -> Array:
    """Return the ``camera`` that starts with the longest axis of ``points`` [N, 3] to the right, and z or else y up."""
    along = int(np.ptp(points, axis=0).argmax())
    return camera(along, 1 if along == 2 else 2, *angles)


def draw_dots(axes: "Axes", seen: Array, diameters: Array, colours: Array) -> None:
    """Draw discs at ``seen`` [N, 2], or [N, 3] from a camera, with ``diameters`` [N] and ``colours`` [N, 4]."""
    from matplotlib.collections import EllipseCollection  # slow to import, and a camera is also used without it

    order = np.argsort(seen[:, 2], kind="stable") if seen.shape[1] == 3 else np.arange(len(seen))
    sizes = diameters[order]
    discs = EllipseCollection(sizes, sizes, 0, units="xy", offsets=seen[order, :2], offset_transform=axes.transData)
    discs.set(facecolor=colours[order], linewidth=0)
    axes.add_collection(discs, autolim=False)


def frame_around(seen: Array, margin: float) -> tuple[Array, Array]:
    """Return the lower and upper corner, [2] each, of a picture of ``seen`` [N, 2 or 3]."""
    return seen[:, :2].min(axis=0) - margin, seen[:, :2].max(axis=0) + margin
