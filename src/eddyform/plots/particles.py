"""True and predicted particles side by side, as the frames of an animation."""

from collections.abc import Mapping, Sequence
from itertools import combinations, product

import numpy as np
from matplotlib.collections import LineCollection
from PIL import Image

from eddyform.plots.dots import camera, draw_dots, frame_around
from eddyform.plots.sheet import Scale, Sheet
from eddyform.plots.view import Array, Mask, Window

_WALL = (0.65, 0.65, 0.65, 1.0)
_TOP_ERROR = 0.1  # of the box's longest side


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
        self._edges = [(edge @ self._camera)[:, :2] for edge in edges]
        self._lower, self._upper = frame_around(corners @ self._camera, 0.02 * self._longest)
        self._size = Window.around(np.stack([self._lower, self._upper]), resolution).shape[::-1]
        self._speed, self._error = Scale("speed", (0, top_speed)), Scale("error", (0, _TOP_ERROR * self._longest))

    def draw(
        self,
        truth_pos: Array,
        truth_speed: Array,
        predicted_pos: Array,
        predicted_speed: Array,
        error: Array,
        is_wall: Mask,
        caption: str,
    ) -> Image.Image:
        """Draw one frame. Positions are [N, D] and the rest [N]. The error is drawn at the true positions.

        Predicted particles that are far outside the box or not finite are left out, and counted in the title.
        """
        lost = int((~self._is_near(predicted_pos)).sum())
        panels = (
            ("true speed", truth_pos, truth_speed, self._speed),
            (f"predicted speed{f' ({lost} lost)' if lost else ''}", predicted_pos, predicted_speed, self._speed),
            ("position error", truth_pos, error, self._error),
        )
        return self._draw(panels, np.asarray(is_wall, dtype=bool), caption)

    def draw_states(self, states: Mapping[str, tuple[Array, Array]], is_wall: Mask, caption: str) -> Image.Image:
        """Draw a panel for each title in ``states``, which has positions [N, D] and speeds [N]."""
        return self._draw([(title, *state, self._speed) for title, state in states.items()], is_wall, caption)

    def _draw(self, panels: Sequence[tuple[str, Array, Array, Scale]], is_wall: Mask, caption: str) -> Image.Image:
        sheet, diameter = Sheet(len(panels), self._size, caption), self._diameter(len(is_wall))
        for index, (title, positions, values, scale) in enumerate(panels):
            axes, shown = sheet.panel(index, title, scale), self._is_near(positions)
            colours = np.where(is_wall[:, None], _WALL, scale.colours(scale.clip(values)))
            if len(self._box) == 3:
                colours[is_wall, 3] = 0.12  # the walls would hide the fluid
            axes.add_collection(LineCollection(self._edges, colors="0.8", linewidths=0.8, zorder=0))
            draw_dots(axes, positions[shown] @ self._camera, np.full(shown.sum(), diameter), colours[shown])
            axes.set(xlim=(self._lower[0], self._upper[0]), ylim=(self._lower[1], self._upper[1]))
        return sheet.picture()

    def _is_near(self, positions: Array) -> Mask:
        margin = 0.02 * self._longest
        return np.asarray(((positions >= self._box[:, 0] - margin) & (positions <= self._box[:, 1] + margin)).all(1))

    def _diameter(self, particles: int) -> float:
        """Return somewhat less than the spacing of that many ``particles`` in a full box, but enough to be seen."""
        spacing = float(np.ptp(self._box, axis=1).prod() / max(particles, 1)) ** (1 / len(self._box))
        pixel = float((self._upper - self._lower).max()) / max(self._size)
        return max(min(0.75 * spacing, self._longest / 20), 2 * pixel)
