"""Fields on a line, in a plane or in space, side by side."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from eddyform.geometry.search.point_tree import PointTree
from eddyform.plots.dots import CAMERAS, camera_for, draw_dots, frame_around
from eddyform.plots.mesh_views import SIDE, view_of
from eddyform.plots.sheet import Scale, Sheet
from eddyform.plots.view import Array, View, Window

_MOST_DOTS = 40_000  # more would be smaller than a pixel
_OUTLIERS = 0.005  # the share of the values at each end that may lie beyond a colour scale

_Panels = Mapping[str, tuple[Array, Scale]]


def draw_fields(
    positions: Array,
    panels: Mapping[str, Array],
    scales: Mapping[str, tuple[float, float]],
    caption: str,
    view: View | None = None,
) -> Image.Image:
    """Draw a panel for each title in ``panels``, whose values [N] lie at ``positions`` [N, D], with D from 1 to 3.

    ``scales`` has the limits for each title; without an entry the values set them, less outliers. Values
    that are not finite show at the top of the scale. ``view`` is what ``view_of`` gives for these positions and their
    mesh. The picture's size depends only on the geometry and the number of panels.
    """
    positions = np.asarray(positions, dtype=np.float64)
    if positions.ndim != 2 or not 1 <= positions.shape[1] <= 3:
        raise ValueError(f"positions must be [N, D] with D from 1 to 3, not {positions.shape}")
    placed = np.isfinite(positions).all(axis=1)
    if not placed.any() or not panels:
        raise ValueError("there must be a panel and a finite position to draw")
    scaled = {}
    for title, given in panels.items():
        values = np.asarray(given, dtype=np.float64)[placed]
        scale = Scale(title, scales[title]) if title in scales else _scale_for(title, values, positions.shape[1] > 1)
        scaled[title] = (scale.clip(values), scale)
    if view := view or view_of(positions[placed]):
        return _pixels(view, scaled, caption).picture()
    draw = _curves if positions.shape[1] == 1 else _dots
    return draw(positions[placed], scaled, caption).picture()


def _scale_for(title: str, values: Array, may_clip: bool) -> Scale:
    """Return a scale from the least to the largest value, unless a few would take up most of the colours."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return Scale(title, (0.0, 1.0))
    least, low, high, most = np.quantile(finite, [0, _OUTLIERS, 1 - _OUTLIERS, 1], method="nearest")
    # Where nearly all values are the same, as in a mask or at the start of a wave, the few others are the picture.
    may_clip = may_clip and bool(np.ptp(np.quantile(finite, [0.1, 0.9])) > 0)
    clips_low, clips_high = (may_clip and bool(tail > high - low) for tail in (low - least, most - high))
    return Scale(title, (low if clips_low else least, high if clips_high else most), (clips_low, clips_high))


def _curves(positions: Array, panels: _Panels, caption: str) -> Sheet:
    sheet, order = Sheet(len(panels), (SIDE - 60, 220), caption, indent=48), np.argsort(positions[:, 0])
    for index, (title, (values, scale)) in enumerate(panels.items()):
        axes, margin = sheet.panel(index, title, None), 0.04 * (scale.high - scale.low)
        colour = scale.mappable.cmap(0.45)
        axes.plot(positions[order, 0], values[order], color=colour, marker="." if len(order) <= 64 else "")
        axes.set_ylim(scale.low - margin, scale.high + margin)
        axes.yaxis.set_major_formatter("{x:.8g}")
        axes.grid(color="0.9")
    return sheet


def _pixels(view: View, panels: _Panels, caption: str) -> Sheet:
    sheet = Sheet(len(panels), (view.shape[1], view.shape[0]), caption)
    for index, (title, (values, scale)) in enumerate(panels.items()):
        colours = np.where(view.is_empty[..., None], 1.0, scale.colours(view(values))[..., :3])
        colours *= (view.light * (1 - view.ink))[..., None]
        sheet.panel(index, title, scale).imshow(colours, aspect="auto", interpolation="nearest")
    return sheet


def _dots(positions: Array, panels: _Panels, caption: str) -> Sheet:
    kept = np.random.default_rng(0).permutation(len(positions))[:_MOST_DOTS]
    points = positions[kept]
    diameters = _covering_diameters(points)
    seen, diameters = _two_views(points, float(diameters.max())), np.tile(diameters, 2)
    lower, upper = frame_around(seen, float(diameters.max()) / 2)
    height, width = Window.around(np.stack([lower, upper]), 4 * SIDE).shape
    shrink = min(SIDE / width, 1.5 * SIDE / height)
    sheet = Sheet(len(panels), (max(round(width * shrink), 2), max(round(height * shrink), 2)), caption)
    for index, (title, (values, scale)) in enumerate(panels.items()):
        axes = sheet.panel(index, title, scale)
        draw_dots(axes, seen, diameters, np.tile(scale.colours(values[kept]), (2, 1)))
        axes.set(xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]))
    return sheet


def _covering_diameters(points: Array) -> Array:
    """Return diameters [N] just large enough that the far side does not show through, on a graded mesh too."""
    size = float(np.ptp(points, axis=0).max()) or 1.0
    reach = PointTree(points, min(5, len(points))).closest(points)[0][:, -1]
    return (1.5 * reach).clip(1.5 * size / SIDE, size / 8)


def _two_views(points: Array, gap: float) -> Array:
    """Return the points as both cameras see them, [2N, 3], with the second view below the first."""
    centred = points - (points.min(axis=0) + points.max(axis=0)) / 2
    first, second = (centred @ camera_for(points, angles) for angles in CAMERAS)
    second[:, 1] += first[:, 1].min() - second[:, 1].max() - 1.5 * gap
    return np.concatenate([first, second])
