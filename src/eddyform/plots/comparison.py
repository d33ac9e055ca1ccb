"""Truth, prediction and error side by side, as pictures and as an animation.

A film of a plane is drawn without matplotlib's figures, which are slow to import and to draw.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont

from eddyform.files.atomic import write_files
from eddyform.geometry.mesh import Mesh
from eddyform.plots.mesh_views import view_of
from eddyform.plots.view import Array, Size, View

# One palette serves every frame: two colour maps of this many levels, then greys from black to white.
_LEVELS, _GREYS = 120, 16
_BLACK = 2 * _LEVELS
_HOLE, _WHITE = _BLACK + 11, 255
_MARGIN, _HEAD, _BAR, _FOOT = 8, 24, 8, 20
_NARROWEST = 200


class Painter:
    """Draws values at ``positions`` [N, D]. Their view is worked out once, because a film draws it many times."""

    def __init__(self, positions: Array, resolution: Size, mesh: Mesh | None = None) -> None:
        self._positions = positions
        self._view = view_of(positions, mesh, resolution)

    def comparison(self, quantity: str, limits: tuple[float, float]) -> Callable[[Array, Array, str], Image.Image]:
        """Return a function that draws (truth [N], prediction [N], caption) on the scale ``limits``.

        The scale of the error runs from 0 to half that range.
        """
        if self._view is not None and self._positions.shape[1] == 2:
            return _PlaneComparison(self._view, quantity, limits).draw
        from eddyform.plots.fields import draw_fields

        titles = (f"true {quantity}", f"predicted {quantity}", "absolute error")
        scales = dict(zip(titles, (limits, limits, (0.0, (limits[1] - limits[0]) / 2)), strict=True))

        def draw(truth: Array, prediction: Array, caption: str) -> Image.Image:
            panels = dict(zip(titles, (truth, prediction, np.abs(prediction - truth)), strict=True))
            return draw_fields(self._positions, panels, scales, caption, self._view)

        return draw

    def error_map(self, errors: Array, fields: Sequence[str], file: Path) -> None:
        """Write a picture of the ``errors`` [N, C], which are means over time."""
        from eddyform.plots.fields import draw_fields

        panels = {f"error of {name}": column for name, column in zip(fields, errors.T, strict=True)}
        picture = draw_fields(self._positions, panels, {}, "normalised MAE", self._view)
        write_files({file: lambda stream: picture.save(stream, "PNG")})


def _palette() -> list[int]:
    maps = [colormaps[name](np.linspace(0, 1, _LEVELS))[:, :3] for name in ("viridis", "magma")]
    greys = np.linspace(0, 1, _GREYS)[:, None].repeat(3, axis=1)
    return (np.concatenate([*maps, greys]) * 255).round().astype(int).flatten().tolist()


class _PlaneComparison:
    def __init__(self, view: View, quantity: str, limits: tuple[float, float]) -> None:
        self._view, self._quantity = view, quantity
        low = limits[0]
        high = max(limits[1], low + 1e-12 * max(abs(low), 1))
        self._scales = [(low, high, 0), (low, high, 0), (0.0, (high - low) / 2, _LEVELS)]
        self._is_empty, self._ground = view.is_empty, np.where(view.is_paper, _WHITE, _HOLE)
        self._font, self._palette = ImageFont.load_default(13), _palette()

    def draw(self, truth: Array, prediction: Array, caption: str) -> Image.Image:
        """Draw the values [N]. Where the prediction is not finite, it shows at the top of both scales."""
        height, width = self._view.shape
        pitch = max(width, _NARROWEST) + _MARGIN
        canvas = np.full((_HEAD + height + _MARGIN + _BAR + _FOOT, 3 * pitch + _MARGIN), _WHITE, dtype=np.uint8)
        titles = (f"true {self._quantity}", caption, "absolute error")
        text = Image.new("L", canvas.shape[::-1], 0)
        pen = ImageDraw.Draw(text)
        written = (self._view.ink * (_GREYS - 1)).round()
        bar = _HEAD + height + _MARGIN
        with np.errstate(all="ignore"):
            for column, values in enumerate((truth, prediction, np.abs(prediction - truth))):
                low, high, first_level = self._scales[column]
                left = _MARGIN + column * pitch
                share = np.nan_to_num((self._view(values) - low) / (high - low), nan=1.0).clip(0, 1)
                panel = np.where(self._is_empty, self._ground, first_level + (share * (_LEVELS - 1)).round())
                canvas[_HEAD : _HEAD + height, left : left + width] = np.where(written > 0, _WHITE - written, panel)
                canvas[bar : bar + _BAR, left : left + width] = first_level + np.linspace(0, _LEVELS - 1, width).round()
                pen.text((left, 4), titles[column], 255, self._font)
                pen.text((left, bar + _BAR + 2), f"{low:.3g}", 255, self._font)
                pen.text((left + max(width, 110), bar + _BAR + 2), f"{high:.3g}", 255, self._font, anchor="ra")
        ink = np.asarray(text) // _GREYS
        picture = Image.fromarray(np.where(ink > 0, _WHITE - ink, canvas).astype(np.uint8))
        picture.putpalette(self._palette)
        return picture


def save_animation(frames: Sequence[Image.Image], file: Path, milliseconds: int) -> None:
    options = {"save_all": True, "append_images": frames[1:], "duration": milliseconds, "loop": 0}
    write_files({file: lambda stream: frames[0].save(stream, "GIF", **options)})
