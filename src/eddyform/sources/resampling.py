"""Frames at equal steps in time, from cases that were written at other times."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.sources.source import Source, SourceView

_SAME_TIME = 1e-3  # of a step; times are often written with few digits
_FINEST = 0.75  # of the usual stored step. Frames in between would only be blends, and flatter a model


class Resampled(SourceView):
    """A source with a frame every ``time_step``, interpolated linearly between the stored frames."""

    def __init__(self, source: Source, time_step: float) -> None:
        super().__init__(source)
        self._time_step = time_step
        self._places: dict[str, np.ndarray] = {}
        self._is_label = [field.type in ("category", "mask") for field in self.fields for _ in field.channels]

    def num_frames(self, case: str) -> int:
        return len(self._places_of(case))

    def times(self, case: str) -> Sequence[float] | None:
        stored = self._source.times(case)
        return None if stored is None else [stored[0] + step * self._time_step for step in range(self.num_frames(case))]

    def frame(self, case: str, step: int) -> Tensor:
        earlier, share = self._between(case, step)
        before = self._source.frame(case, earlier)
        if not share:
            return before
        after = self._source.frame(case, earlier + 1)
        nearest = before if share < 0.5 else after
        return torch.where(torch.tensor(self._is_label, dtype=torch.bool), nearest, before.lerp(after, share))

    def parameters_at(self, case: str, step: int) -> dict[str, float]:
        earlier, share = self._between(case, step)
        before = self._source.parameters_at(case, earlier)
        after = self._source.parameters_at(case, earlier + 1) if share else before
        return {name: value + share * (after[name] - value) for name, value in before.items()}

    def fingerprint(self, case: str) -> str | None:
        stored = self._source.fingerprint(case)
        return None if stored is None else f"{stored} every {self._time_step}"

    def _between(self, case: str, step: int) -> tuple[int, float]:
        """Return the stored frame before a step, and how far the step lies from that towards the next."""
        earlier, share = divmod(float(self._places_of(case)[step]), 1)
        return int(earlier), share

    def _places_of(self, case: str) -> np.ndarray:
        if case not in self._places:
            self._places[case] = np.zeros(1) if self._source.num_frames(case) == 1 else self._find_places(case)
        return self._places[case]

    def _find_places(self, case: str) -> np.ndarray:
        """Return the place of each new frame among the stored ones: 2.5 lies halfway between frames 2 and 3."""
        times = self._source.times(case)
        if times is None or not (np.diff(times) > 0).all():
            raise DataError(f"{self.origin}: layout.time_step needs times that rise, and {case} has none. Remove it.")
        usual_step, duration = float(np.median(np.diff(times))), times[-1] - times[0]
        if self._time_step < _FINEST * usual_step:
            problem = (
                f"has a frame only every {usual_step:g}, so layout.time_step {self._time_step:g} would invent some"
            )
            raise DataError(f"{self.origin}: {case} {problem}. Make it at least {usual_step:g}, or move the case away.")
        if not (steps := math.floor(duration / self._time_step + _SAME_TIME)):
            problem = f"{case} lasts {duration:g}, less than layout.time_step"
            raise DataError(f"{self.origin}: {problem}. Lower that, or move the case away.")
        places = np.interp(times[0] + self._time_step * np.arange(steps + 1), times, np.arange(len(times)))
        return np.where(np.abs(places - places.round()) < _SAME_TIME, places.round(), places)
