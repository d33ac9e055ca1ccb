"""Fields on a line, in a plane or in space, side by side."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from eddyform.plots.mesh_views import SIDE, view_of
from eddyform.plots.sheet import Panel, Scale, draw_sheet
from eddyform.plots.view import Array, View

_OUTLIERS = 0.005  # the share of the values at each end that may lie beyond a colour scale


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
    view = view or view_of(positions[placed])
    drawn: list[Panel] = []
    for title, given in panels.items():
        values = np.asarray(given, dtype=np.float64)[placed]
        scale = Scale(title, scales[title]) if title in scales else _scale_for(title, values, view is not None)
        if view is None:
            drawn.append((title, _curve(positions[placed, 0], scale.clip(values), scale), None))
        else:
            drawn.append((title, _pixels(view, scale.clip(values), scale), scale))
    return draw_sheet(drawn, caption)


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


def _curve(places: Array, values: Array, scale: Scale) -> Image.Image:
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # figures are slow to import, and only curves need one
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(Figure(figsize=(SIDE / 100, 2.5), dpi=100, facecolor="white"))
    axes, order = canvas.figure.add_axes((0.14, 0.1, 0.83, 0.88)), np.argsort(places)
    axes.plot(places[order], values[order], color=scale.colour_map(0.45), marker="." if len(order) <= 64 else "")
    margin = 0.04 * (scale.high - scale.low)
    axes.set_ylim(scale.low - margin, scale.high + margin)
    axes.yaxis.set_major_formatter("{x:.8g}")
    axes.tick_params(labelsize=8)
    axes.grid(color="0.9")
    canvas.draw()
    return Image.fromarray(np.array(canvas.buffer_rgba()))


def _pixels(view: View, values: Array, scale: Scale) -> Image.Image:
    colours = np.where(view.is_empty[..., None], np.uint8(255), scale.colours(view(values))[..., :3])
    return Image.fromarray((colours * (view.light * (1 - view.ink))[..., None]).round().astype(np.uint8))
