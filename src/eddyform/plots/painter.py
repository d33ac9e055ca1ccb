"""Truth against prediction on one mesh, whatever its dimension.

A film of a plane needs none of matplotlib's figures, which are slow to import, so those are imported on first use.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL.Image import Image

from eddyform.geometry.mesh import Mesh
from eddyform.plots.comparison import Comparison
from eddyform.plots.mesh_views import view_of
from eddyform.plots.view import Array, Size


class Painter:
    """``positions`` are [N, D]. Their view is worked out once, because a film draws it many times."""

    def __init__(self, positions: Array, resolution: Size, mesh: Mesh | None = None) -> None:
        self._positions = positions
        self._view = view_of(positions, mesh, resolution)
        self._plane = self._view if positions.shape[1] == 2 else None

    def comparison(self, quantity: str, limits: tuple[float, float]) -> Callable[[Array, Array, str], Image]:
        """What draws (truth [N], prediction [N], caption) on the scale ``limits``."""
        if self._plane is not None:
            return Comparison(self._plane, quantity, limits).draw
        from eddyform.plots.fields import draw_fields

        titles = (f"true {quantity}", f"predicted {quantity}", "absolute error")
        scales = dict(zip(titles, (limits, limits, (0.0, (limits[1] - limits[0]) / 2)), strict=True))

        def draw(truth: Array, prediction: Array, caption: str) -> Image:
            panels = dict(zip(titles, (truth, prediction, np.abs(prediction - truth)), strict=True))
            return draw_fields(self._positions, panels, scales, caption, self._view)

        return draw

    def error_map(self, errors: Array, fields: Sequence[str], file: Path) -> None:
        """[N, C] the mean over time."""
        from eddyform.plots.errors import plot_error_by_place
        from eddyform.plots.fields import draw_fields

        if self._plane is not None:
            plot_error_by_place(errors, self._plane, fields, file)
        else:
            panels = {f"error of {name}": column for name, column in zip(fields, errors.T, strict=True)}
            draw_fields(self._positions, panels, {}, "normalised MAE", self._view).save(file)
