"""Truth, prediction and error side by side, as pictures and as an animation."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image

from eddyform.files.atomic import write_files
from eddyform.geometry.mesh import Mesh
from eddyform.plots.fields import draw_fields
from eddyform.plots.mesh_views import view_of
from eddyform.plots.view import Array, Size

_LEVELS, _GREYS = 120, 16  # in the palette of a film: of each colour map, and from black to white
_HOLE = 11 / 15  # one of the greys


class Painter:
    """Draws values at ``positions`` [N, D]. Their view is worked out once, because a film draws it many times."""

    def __init__(self, positions: Array, resolution: Size, mesh: Mesh | None = None) -> None:
        self._positions = positions
        self._view = view_of(positions, mesh, resolution)
        self._is_plane = positions.shape[1] == 2
        if self._view is not None and self._is_plane:
            self._view.light[self._view.is_empty & ~self._view.is_paper] = _HOLE

    def comparison(self, quantity: str, limits: tuple[float, float]) -> Callable[[Array, Array, str], Image.Image]:
        """Return a function that draws (truth [N], prediction [N], caption) on the scale ``limits``.

        The scale of the error runs from 0 to half that range.
        """
        titles = (f"true {quantity}", f"predicted {quantity}", "absolute error")
        scales = dict(zip(titles, (limits, limits, (0.0, (limits[1] - limits[0]) / 2)), strict=True))

        def draw(truth: Array, prediction: Array, caption: str) -> Image.Image:
            with np.errstate(all="ignore"):
                panels = dict(zip(titles, (truth, prediction, np.abs(prediction - truth)), strict=True))
            picture = draw_fields(self._positions, panels, scales, caption, self._view)
            # A plane has no shading, so one palette serves. A long film then takes a quarter of the memory.
            return picture.quantize(palette=_palette(), dither=Image.Dither.NONE) if self._is_plane else picture

        return draw

    def error_map(self, errors: Array, fields: Sequence[str], file: Path) -> None:
        """Write a picture of the ``errors`` [N, C], which are means over time."""
        panels = {f"error of {name}": column for name, column in zip(fields, errors.T, strict=True)}
        picture = draw_fields(self._positions, panels, {}, "normalised MAE", self._view)
        write_files({file: lambda stream: picture.save(stream, "PNG")})


@cache
def _palette() -> Image.Image:
    """Return an image whose palette has both colour maps, and greys from black to white."""
    maps = [colormaps[name](np.linspace(0, 1, _LEVELS))[:, :3] for name in ("viridis", "magma")]
    greys = np.linspace(0, 1, _GREYS)[:, None].repeat(3, axis=1)
    image = Image.new("P", (1, 1))
    image.putpalette((np.concatenate([*maps, greys]) * 255).round().astype(np.uint8).tobytes())
    return image


def save_animation(frames: Sequence[Image.Image], file: Path, milliseconds: int) -> None:
    options = {"save_all": True, "append_images": frames[1:], "duration": milliseconds, "loop": 0}
    write_files({file: lambda stream: frames[0].save(stream, "GIF", **options)})
