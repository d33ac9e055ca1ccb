"""Points as discs, and 3D points as a camera sees them. There is no OpenGL here: the nearest is drawn last."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from eddyform.geometry.search.point_tree import PointTree
from eddyform.plots.view import Array, View, Window

_MOST_DOTS = 40_000  # more would be smaller than a pixel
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


def draw_dots(pen: ImageDraw.ImageDraw, window: Window, seen: Array, diameters: Array, fills: Sequence[Any]) -> None:
    """Draw discs at ``seen`` [N, 2], or [N, 3] from a camera. The ``diameters`` [N] are in the same units."""
    order = np.argsort(seen[:, 2], kind="stable") if seen.shape[1] == 3 else np.arange(len(seen))
    centres = window.pixels(seen[:, :2])
    # Pillow's box includes its last pixels, so it is one pixel smaller than the disc.
    radii = (diameters[:, None] * window.shape[1] / (window.upper[0] - window.lower[0]) - 1).clip(min=0) / 2
    boxes = np.hstack([centres - radii, centres + radii]).round().tolist()
    for dot in order:
        pen.ellipse(boxes[dot], fills[dot])


def dots_view(positions: Array, width: int) -> View:
    """Show bare ``positions`` [N, 3] as the two ``CAMERAS`` see them, the second view below the first."""
    kept = np.random.default_rng(0).permutation(len(positions))[:_MOST_DOTS]
    points = positions[kept] - positions.min(axis=0)
    size = float(points.max()) or 1.0
    # The dots are just large enough that the far side does not show through, on a graded mesh too.
    reach = PointTree(points, min(5, len(points))).closest(points)[0][:, -1]
    diameters = (1.5 * reach).clip(2 * size / width, size / 8)
    first, second = (points @ camera_for(points, angles) for angles in CAMERAS)
    second[:, 0] += first[:, 0].min() - second[:, 0].min()
    second[:, 1] += first[:, 1].min() - second[:, 1].max() - 1.5 * diameters.max()
    seen = np.concatenate([first, second])
    corners = np.stack([seen[:, :2].min(axis=0) - diameters.max() / 2, seen[:, :2].max(axis=0) + diameters.max() / 2])
    window = Window.fitting(corners, width, tallest=1.5)
    canvas = Image.new("I", window.shape[::-1], -1)
    draw_dots(ImageDraw.Draw(canvas), window, seen, np.tile(diameters, 2), np.tile(kept, 2).tolist())
    rows = np.asarray(canvas).ravel()
    pixels = np.flatnonzero(rows >= 0)
    return View(window.shape).show(pixels, rows[pixels, None], np.ones((len(pixels), 1)))
