"""Whether a rollout starts as the training cases did: at their time, and from a frame that fits its parameters."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.batch.start_law import MEASURES, measures_of
from eddyform.cases.case import MAIN
from eddyform.cases.frames import Parameters
from eddyform.cases.start import Start
from eddyform.core.large import thinned_rows

_SAME_TIME = 0.1  # of a step


def is_restart(spec: DataSpec, start: Start) -> bool:
    """Return whether a case's first frame is later than those in training, or than 0 where they had no common time."""
    began = start.time - start.timestep * start.time_step
    return began > (spec.start_time or 0) + start.time_step / 2


class StartCheck:
    """Checks one ``start``, under any number of designs."""

    def __init__(self, spec: DataSpec, start: Start) -> None:
        self._spec, self._start = spec, start

    def too_early(self) -> Iterator[str]:
        spec, start = self._spec, self._start
        times = start.source.times(start.name)
        if not times or spec.start_time is None:
            return
        oldest = times[max(start.frame - min(spec.history - 1, start.timestep), 0)]
        if oldest < spec.start_time - _SAME_TIME * start.time_step:
            yield f"it starts at the time {oldest:.6g}, and no training case has a frame before {spec.start_time:.6g}"

    def misfit(self, parameters: Parameters) -> str | None:
        """Say how the start differs from one that was solved with these ``parameters``, if it does."""
        law, given = self._spec.start_law, {**self._start.stated_parameters, **parameters}
        if law is None or not law.parameters.keys() <= given.keys() or (found := self._measures) is None:
            return None
        expected = law.expected(given)
        worst = ((found - expected).abs() / found.new_tensor(law.tolerances)).max(dim=0)
        if worst.values <= 1:
            return None
        channel, measure = law.measures[worst.indices]
        return (
            f"its start was not solved with these parameters: the {measure} of {channel} in the first frame is "
            f"{found[worst.indices]:.4g}, and would be {expected[worst.indices]:.4g}. Solve up to that frame with them"
        )

    @cached_property
    def _measures(self) -> Tensor | None:
        """Those of the first frame. Where that is not at hand, the parameters of the case's own files stand for it."""
        law, start = self._spec.start_law, self._start
        assert law is not None
        is_later = self._spec.start_time is not None and is_restart(self._spec, start)
        is_at_hand = start.timestep < self._spec.history and not is_later
        if not is_at_hand or not set(self._spec.fields) <= set(start.case.regions[MAIN].channels):
            is_stated = law.parameters.keys() <= start.stated_parameters.keys()
            return law.expected(start.stated_parameters) if is_stated else None
        rows = torch.from_numpy(thinned_rows(len(start.positions())))
        values = start.values([channel for channel, _ in law.measures], rows, -start.timestep)
        return measures_of(values)[range(len(law.measures)), [MEASURES.index(name) for _, name in law.measures]]
