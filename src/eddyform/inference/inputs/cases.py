"""The cases in a file or folder, as the states that a model starts from."""

import logging
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from eddyform.batch.boundaries import FROM_FILES
from eddyform.batch.spec import DataSpec
from eddyform.cases.bounded_shape import BoundedShape
from eddyform.cases.shapes import CaseShape
from eddyform.core.errors import DataError, UserError, suggest
from eddyform.core.limits import MOST_FRAMES
from eddyform.datasets.fitting.constants import other_constants, unusual_constants
from eddyform.inference.inputs.reading import (
    field_state,
    fitting_layout,
    needed_channels,
    open_inputs,
    particle_state,
    schedules_of,
)
from eddyform.inference.inputs.state import State
from eddyform.inference.inputs.surfaces import BareSurfaces, open_surfaces
from eddyform.inference.predictor import Predictor
from eddyform.sources.formats.lagrangebench import LagrangeBench
from eddyform.sources.layout import Layout
from eddyform.sources.source import Source

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Start:
    """The ``state`` of one ``case`` of ``source`` at ``time``. ``is_bare`` says that a surface stands for a volume."""

    source: Source
    case: str
    state: State
    time: float
    time_step: float
    is_bare: bool


@dataclass(frozen=True, kw_only=True)
class InputCases:
    """Without a ``layout``, that of the training set is tried first.

    Attributes:
        chosen: The names of the cases, by default all.
        frame: The one to start from.
        parameters: They take the place of the cases' own.
    """

    predictor: Predictor
    path: Path
    layout: Layout | None = None
    chosen: Sequence[str] | None = None
    frame: int | None = None
    parameters: Mapping[str, float] = field(default_factory=dict)

    @property
    def source(self) -> Source:
        return self._opened[0]

    @cached_property
    def names(self) -> Sequence[str]:
        cases = self.source.cases
        if unknown := sorted(set(self.chosen or ()) - set(cases)):
            raise DataError(f"{self.path} has no case '{unknown[0]}'. {suggest(unknown[0], cases)}")
        return self.chosen or cases

    def start(self, case: str, steps: int = 1) -> Start:
        """What a rollout of ``steps`` steps needs."""
        source, walls = self.source, self.predictor.spec.walls
        state, time, step = (
            self._particles(source, case) if isinstance(source, LagrangeBench) else self._mesh(case, steps)
        )
        is_bare = isinstance(source, BareSurfaces) and walls is not None and not walls.is_surface
        return Start(source=source, case=case, state=state, time=time, time_step=step, is_bare=is_bare)

    def warn_of_idle_parameters(self) -> None:
        for name in self.parameters.keys() & set(self.predictor.spec.parameters) - set(self.predictor.parameters):
            logger.warning(f"--set {name} has no effect: the model is not conditioned on it")

    def present_frame(self, case: str) -> int:
        return self._now(case, self.source.num_frames(case), self._first_frame(case))

    def _first_frame(self, case: str) -> int:
        """The frames that training left out are left out too, if there are others."""
        frames = range(self.source.num_frames(case))
        return (frames[self._opened[1] :] or frames[-1:])[0]

    @cached_property
    def _opened(self) -> tuple[Source, int | None]:
        """The data, and the first frame of each case that training would have used."""
        spec = self.predictor.spec
        if (surfaces := open_surfaces(self.path, spec, self.layout)) is not None:
            return surfaces, None
        if spec.motion is None:
            optional = self.predictor.optional_regions
            learnt = (
                None if self.layout else fitting_layout(self.path, self.predictor.layout, spec, needed_channels(spec))
            )
            layout = replace(learnt, first_frame=None) if learnt else self.layout
            return open_inputs(self.path, spec, layout, optional), learnt.first_frame if learnt else None
        if self.layout or self.parameters:
            raise UserError("a model of particles takes no layout and no parameters. Leave them out.")
        is_file = self.path.suffix == ".h5"
        data = LagrangeBench(self.path.parent, self.path.stem) if is_file else LagrangeBench(self.path, "test")
        return data, None

    def _now(self, case: str, frames: int, default: int) -> int:
        if self.frame is not None and not -frames <= self.frame < frames:
            raise DataError(f"{case} has {frames} frames, counted from 0. Choose another --frame.")
        return default if self.frame is None else self.frame % frames

    def _particles(self, data: LagrangeBench, case: str) -> tuple[State, float, float]:
        spec = self.predictor.spec
        now = self._now(case, data.frames[case], spec.history)
        state = replace(particle_state(spec, data, case, now), doubts=_doubts_of_step(spec, data.metadata.frame_time))
        return state, now * data.metadata.frame_time, spec.time_step or 1

    def _mesh(self, case: str, steps: int) -> tuple[State, float, float]:
        """The state, its time and the time of a step."""
        spec, source = self.predictor.spec, self.source
        first, now = self._first_frame(case), self.present_frame(case)
        own = {name: value for name, value in source.parameters_at(case, now).items() if name in spec.parameters}
        if unknown := [name for name in self.parameters if name not in spec.parameters]:
            raise DataError(f"the model has no parameter '{unknown[0]}'. {suggest(unknown[0], spec.parameters)}")
        if missing := [name for name in self.predictor.parameters if name not in (*own, *self.parameters)]:
            flags = " ".join(f"--set {shlex.quote(f'{name}=VALUE')}" for name in missing)
            remedy = f"Give it in a parameters.json, or as a flag of predict. Add {flags}."
            raise DataError(f"{source.origin}: {case} lacks the parameter '{missing[0]}'. {remedy}")
        parameters = self.predictor.completed(own | dict(self.parameters))
        state = field_state(spec, source, case, range(min(first, now), now + 1), steps, parameters)
        stated = source.constants(case) if spec.constants or spec.tied_constants or spec.constant_ranges else {}
        unlike = [*other_constants(spec, stated, own), *unusual_constants(spec, stated, own)]
        state = replace(state, stated_parameters=own, doubts=(*state.doubts, *unlike))
        if "mesh" in self.predictor.needs.edges:
            state = replace(state, mesh=source.mesh(case))
        if spec.boundaries:
            state = replace(state, shape=BoundedShape(spec, source, case))
            changed = [name for name, value in self.parameters.items() if not math.isclose(own.get(name, value), value)]
            doubts = _doubts_of_stored_values(spec, source.num_frames(case) - 1 - now, steps, changed)
            state = replace(state, doubts=(*state.doubts, *doubts))
        elif spec.uses_geometry or spec.quantities:
            state = replace(state, shape=CaseShape(source, case, spec.walls.regions if spec.walls else ()))
        times = source.times(case) if spec.history else None
        own_step = times[-1] - times[-2] if times and len(times) > 1 else None
        if (now > first and spec.history > 1) or spec.input_fields:  # only then is more than one of its frames used
            state = replace(state, doubts=(*state.doubts, *_doubts_of_step(spec, own_step)))
        step = spec.time_step or own_step or 1
        start = times[now] if times else now * step
        return replace(state, frame=now, schedules=self._schedules(source, case, now, start, step, steps)), start, step

    def _schedules(
        self, source: Source, case: str, now: int, start: float, step: float, steps: int
    ) -> dict[str, tuple[float, ...]]:
        """The parameters that drive a rollout of ``steps`` steps from the frame ``now``, which is at ``start``."""
        spec = self.predictor.spec
        if not (spec.history and self.predictor.parameters):
            return {}
        present, last = (source.parameters_at(case, each) for each in (now, source.num_frames(case) - 1))
        own = [name for name in self.predictor.parameters if name in present and name not in self.parameters]
        for name in own:
            if name not in spec.changing_parameters and present[name] != last[name]:
                raise DataError(
                    f"{case}: {name} changes in time, but never did in training. Train on such cases, or hold it with "
                    f"--set {shlex.quote(f'{name}={present[name]:g}')}."
                )
        if not (changing := [name for name in own if name in spec.changing_parameters]):
            return {}
        times = [start + number * step for number in range(1, min(steps, MOST_FRAMES) + 1)]
        return schedules_of(source, case, changing, now, times)


def _doubts_of_step(spec: DataSpec, step: float | None) -> tuple[str, ...]:
    """Tell of frames that are another time apart than those of the training cases."""
    if spec.time_step and step and not math.isclose(spec.time_step, step, rel_tol=0.01):
        return (f"it has a frame every {step:g}, but the model's step is {spec.time_step:g}",)
    return ()


def _doubts_of_stored_values(spec: DataSpec, later_frames: int, steps: int, changed: Sequence[str]) -> Iterator[str]:
    """Tell of each boundary whose values in the files end too soon, or were made for other parameters."""
    for name, patch in spec.boundaries.items():
        if FROM_FILES not in patch.given.values():
            continue
        if changed:
            yield f"the values on {name} are read from its files, and --set does not change them"
        if patch.changes and later_frames < steps:
            yield f"it has the values on {name} for {later_frames} steps. After those they stay as they are"
