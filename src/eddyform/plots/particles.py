"""True and predicted particles side by side, as the frames of an animation."""

from collections.abc import Mapping, Sequence
from itertools import combinations, product

import numpy as np
from PIL import Image, ImageDraw

from eddyform.plots.dots import camera, draw_dots
from eddyform.plots.sheet import Scale, draw_sheet
from eddyform.plots.view import Array, Mask, Window

_WALL, _BOX = 166, "#cccccc"  # a grey level, and a colour
_FINER = 3  # a panel is drawn this many times as large and then reduced, which smooths the dots
_TOP_ERROR = 0.1  # of the box's longest side

State = tuple[Array, Array]
"""The positions [N, D] and the speeds [N] of particles."""


class ParticleComparison:
    """Truth, prediction and position error, on scales that are the same in every frame.

    ``bounds`` [D, 2] is the box, with D = 2 or 3 and y up. ``resolution`` is the longer side of a panel in pixels.
    Speeds run from 0 to ``top_speed``, and errors from 0 to a tenth of the box's longest side.
    """

    def __init__(self, bounds: Array | Sequence[Sequence[float]], resolution: int, top_speed: float) -> None:
        self._box = box = np.asarray(bounds, dtype=np.float64)
        if box.shape not in ((2, 2), (3, 2)) or not (box[:, 1] > box[:, 0]).all():
            raise ValueError(f"bounds must be (lower, upper) for each of 2 or 3 axes, not {box.tolist()}")
        self._longest = float(np.ptp(box, axis=1).max())
        self._camera = np.eye(2) if len(box) == 2 else camera(0, 1, 25, 20)
        corners = np.array(list(product(*box)))
        edges = [np.stack([start, end]) for start, end in combinations(corners, 2) if (start != end).sum() == 1]
        seen = (corners @ self._camera)[:, :2]
        panel = Window.around(seen, resolution, margin=0.02)
        self._window = Window(panel.lower, panel.upper, (_FINER * panel.shape[0], _FINER * panel.shape[1]))
        self._edges = [self._window.pixels((edge @ self._camera)[:, :2]).ravel().tolist() for edge in edges]
        self._speed, self._error = Scale("speed", (0, top_speed)), Scale("error", (0, _TOP_ERROR * self._longest))

    def draw(self, truth: State, predicted: State, error: Array, is_wall: Mask, caption: str) -> Image.Image:
        """Draw one frame. The ``error`` [N] is drawn at the true positions.

        Predicted particles that are far outside the box or not finite are left out, and counted in the title.
        """
        lost = int((~self._is_near(predicted[0])).sum())
        predicted_title = f"predicted speed ({lost} lost)" if lost else "predicted speed"
        panels = [
            ("true speed", self._panel(*truth, self._speed, is_wall), self._speed),
            (predicted_title, self._panel(*predicted, self._speed, is_wall), self._speed),
            ("position error", self._panel(truth[0], error, self._error, is_wall), self._error),
        ]
        return draw_sheet(panels, caption)

    def draw_states(self, states: Mapping[str, State], is_wall: Mask, caption: str) -> Image.Image:
        """Draw a panel for each title in ``states``."""
        panels = [(title, self._panel(*state, self._speed, is_wall), self._speed) for title, state in states.items()]
        return draw_sheet(panels, caption)

    def _panel(self, positions: Array, values: Array, scale: Scale, is_wall: Mask) -> Image.Image:
        panel = Image.new("RGB", self._window.shape[::-1], "white")
        pen = ImageDraw.Draw(panel, "RGBA")
        for edge in self._edges:
            pen.line(edge, _BOX, _FINER)
        wall = (_WALL, _WALL, _WALL, 255 if len(self._box) == 2 else 31)  # in 3D the walls would hide the fluid
        colours = np.where(is_wall[:, None], wall, scale.colours(scale.clip(values)))
        shown = self._is_near(positions)
        diameters = np.full(shown.sum(), self._diameter(len(positions)))
        draw_dots(pen, self._window, positions[shown] @ self._camera, diameters, [*map(tuple, colours[shown].tolist())])
        return panel.reduce(_FINER)

    def _is_near(self, positions: Array) -> Mask:
        margin = 0.02 * self._longest
        return np.asarray(((positions >= self._box[:, 0] - margin) & (positions <= self._box[:, 1] + margin)).all(1))

    def _diameter(self, particles: int) -> float:
        """Return somewhat less than the spacing of that many ``particles`` in a full box, but enough to be seen."""
        spacing = float(np.ptp(self._box, axis=1).prod() / max(particles, 1)) ** (1 / len(self._box))
        pixel = _FINER * float((self._window.upper - self._window.lower).max()) / max(self._window.shape)
        return max(min(0.75 * spacing, self._longest / 20), 2 * pixel)
