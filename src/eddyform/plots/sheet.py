"""Panels side by side, each with a title and a colour bar, at places that stay fixed from frame to frame."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib import colormaps, get_data_path
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from eddyform.plots.view import Array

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
        self.colour_map = colormaps["magma" if "error" in title.lower() else "viridis"]

    def clip(self, values: Array) -> Array:
        """Clip to the limits. What is not finite goes to the top, where a blown-up prediction would be."""
        return np.where(np.isfinite(values), values, self.high).astype(np.float64).clip(self.low, self.high)

    def colours(self, values: Array) -> NDArray[np.uint8]:
        """Return the RGBA colours [..., 4] of the ``values``."""
        return np.asarray(self.colour_map((values - self.low) / (self.high - self.low), bytes=True))

    def labels(self) -> list[str]:
        """Return the text at the low end, the middle and the high end of the colour bar."""
        marks = [self.low, (self.low + self.high) / 2, self.high]
        # Enough digits to tell the marks apart, also for a small range around a large value.
        digits = 3 + max(0, math.floor(math.log10(max(map(abs, marks)) / (self.high - self.low))))
        signs = ("≤ " if self.is_open[0] else "", "", "≥ " if self.is_open[1] else "")
        return [f"{sign}{mark:.{digits}g}" for sign, mark in zip(signs, marks, strict=True)]


Panel = tuple[str, Image.Image, Scale | None]
"""A title, a picture, and the scale of its colour bar if it has one."""


def draw_sheet(panels: Sequence[Panel], caption: str) -> Image.Image:
    """Lay out ``panels`` of one size in rows of at most four."""
    rows = math.ceil(len(panels) / _MOST_COLUMNS)
    columns = math.ceil(len(panels) / rows)
    width, height = max(panels[0][1].width, _NARROWEST), panels[0][1].height
    across, down = width + 2 * _MARGIN, _TITLE + height + _GAP + _BAR + _FOOT
    sheet = Image.new("RGB", (columns * across, _CAPTION + rows * down), "white")
    pen = ImageDraw.Draw(sheet)
    pen.text((_MARGIN, 6), caption, "black", _font("DejaVuSans-Bold", 14))
    for index, (title, picture, scale) in enumerate(panels):
        left = index % columns * across + _MARGIN
        top = _CAPTION + index // columns * down + _TITLE
        pen.text((left, top - _TITLE + 2), title, "black", _font("DejaVuSans", 14))
        sheet.paste(picture, (left, top))
        if scale is not None:
            bar = scale.colours(np.linspace(scale.low, scale.high, width))
            sheet.paste(Image.fromarray(np.tile(bar, (_BAR, 1, 1))), (left, top + height + _GAP))
            for label, share, anchor in zip(scale.labels(), (0, 0.5, 1), ("la", "ma", "ra"), strict=True):
                place = (left + share * width, top + height + _GAP + _BAR + 3)
                pen.text(place, label, "black", _font("DejaVuSans", 11), anchor=anchor)
    return sheet


@cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    """Load one of matplotlib's fonts, which have the Greek letters that Pillow's font lacks."""
    return ImageFont.truetype(str(Path(get_data_path(), "fonts", "ttf", f"{name}.ttf")), size)
