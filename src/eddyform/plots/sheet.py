"""Panels side by side, each with a title and a colour bar, at places that stay fixed from frame to frame."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from eddyform.plots.view import Array

DPI = 100
_CAPTION, _TITLE, _GAP, _BAR, _FOOT, _MARGIN = 30, 24, 8, 8, 26, 16  # pixels
_NARROWEST, _MOST_COLUMNS = 200, 4


class Scale:
    """From values to colours: magma for a title that speaks of an error, and viridis for any other.

    ``is_open`` says whether there are values below and above the ``limits``, which the colour bar then tells.
    """

    def __init__(self, title: str, limits: tuple[float, float], is_open: tuple[bool, bool] = (False, False)) -> None:
        self.is_open = is_open
        low, high = map(float, limits if np.isfinite(limits).all() else (0, 1))
        self.low, self.high = low, high if high > low else low + (abs(low) or 1) * 1e-2
        colour_map = "magma" if "error" in title.lower() else "viridis"
        self.mappable = ScalarMappable(Normalize(self.low, self.high), colour_map)

    def clip(self, values: Array) -> Array:
        """Clip to the limits. What is not finite goes to the top, where a blown-up prediction would be."""
        return np.where(np.isfinite(values), values, self.high).astype(np.float64).clip(self.low, self.high)

    def colours(self, values: Array) -> NDArray[np.float64]:
        """[...] -> [..., 4] RGBA, transparent for NaN."""
        return np.asarray(self.mappable.cmap(np.ma.masked_invalid((values - self.low) / (self.high - self.low))))


class Sheet:
    """``count`` panels of ``size`` (width, height) pixels, in rows of at most four. ``indent`` is room for ticks."""

    def __init__(self, count: int, size: tuple[int, int], caption: str, indent: int = 0) -> None:
        rows = math.ceil(count / _MOST_COLUMNS)
        self._columns, self._size, self._indent = math.ceil(count / rows), size, indent
        self._width = max(size[0], _NARROWEST)
        self._pitch = (indent + self._width + 2 * _MARGIN, _TITLE + size[1] + _GAP + _BAR + _FOOT)
        self._pixels = (self._columns * self._pitch[0], _CAPTION + rows * self._pitch[1])
        self._figure = Figure(figsize=(self._pixels[0] / DPI, self._pixels[1] / DPI), dpi=DPI, facecolor="white")
        self._write(_MARGIN, 8, caption, "bold")

    def panel(self, index: int, title: str, scale: Scale | None) -> Axes:
        """Add a panel. With a ``scale`` it has a colour bar, and no ticks or frame."""
        row, column = divmod(index, self._columns)
        left = column * self._pitch[0] + _MARGIN + self._indent
        top = _CAPTION + row * self._pitch[1] + _TITLE
        self._write(left, top - _TITLE + 4, title, "normal")
        axes = self._axes(left, top, *self._size)
        if scale is not None:
            axes.set_axis_off()
            bar = self._axes(left, top + self._size[1] + _GAP, self._width, _BAR)
            self._figure.colorbar(scale.mappable, cax=bar, orientation="horizontal")
            marks = [scale.low, (scale.low + scale.high) / 2, scale.high]
            # Enough digits to tell the marks apart, also for a small range around a large value.
            digits = 3 + max(0, math.floor(math.log10(max(map(abs, marks)) / (scale.high - scale.low))))
            signs = ("≤ " if scale.is_open[0] else "", "", "≥ " if scale.is_open[1] else "")
            bar.set_xticks(marks, [f"{sign}{mark:.{digits}g}" for sign, mark in zip(signs, marks, strict=True)])
            for label, side in zip(bar.get_xticklabels(), ("left", "center", "right"), strict=True):
                label.set(horizontalalignment=side)
        return axes

    def picture(self) -> Image.Image:
        canvas = FigureCanvasAgg(self._figure)
        canvas.draw()
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")

    def _axes(self, left: int, top: int, width: int, height: int) -> Axes:
        across, down = self._pixels
        axes = self._figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))
        axes.tick_params(labelsize=8)
        return axes

    def _write(self, left: int, top: int, text: str, weight: str) -> None:
        x, y = left / self._pixels[0], 1 - top / self._pixels[1]
        self._figure.text(x, y, text, va="top", size=10, weight=weight, parse_math=False)
