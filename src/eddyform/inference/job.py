"""Predicting for the cases in a file or folder."""

import logging
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from pathlib import Path

from torch import Tensor

from eddyform.batch.boundaries import FROM_FILES
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, UserError, suggest
from eddyform.core.limits import MOST_FRAMES
from eddyform.datasets.bounded_shape import BoundedShape
from eddyform.datasets.conforming import warn_of_another_step
from eddyform.datasets.shapes import CaseShape
from eddyform.fields.types import CELLS, POINTS
from eddyform.inference.destination import Destination
from eddyform.inference.inputs import (
    field_state,
    fitting_layout,
    needed_channels,
    open_inputs,
    open_points,
    particle_state,
    schedules_of,
)
from eddyform.inference.outputs import Prediction, Timed
from eddyform.inference.predictor import Frame, Predictor
from eddyform.inference.quantity_table import CaseQuantities, QuantityTable
from eddyform.inference.spread import with_spread_checked
from eddyform.inference.state import State, as_positions
from eddyform.inference.surfaces import BareSurfaces, open_surfaces
from eddyform.sources.formats.lagrangebench import LagrangeBench
from eddyform.sources.layout import Layout
from eddyform.sources.source import Source

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    """The flags of ``eddyform predict``. Without a ``layout``, that of the training set is tried first."""

    predictor: Predictor
    path: Path
    layout: Layout | None
    training_layout: Layout | None
    cases: Sequence[str] | None
    frame: int | None
    steps: int | None
    parameters: Mapping[str, float]
    queries: Path | None
    latent: bool | None
    members: int | None = None

    def run(self, folder: Path, formats: Sequence[str], overwrite: bool) -> Iterator[Path]:
        """The files, as they are written. A transient series begins with the state that it starts from."""
        spec, (data, cut) = self.predictor.spec, self._open()
        cases = self._chosen(data.cases)
        names = _file_names(cases)
        if spec.history and self.layout is None and _look_like_frames(data):
            logger.warning(f"each file in {self.path} is a case. If they are frames, add --layout '{{series: true}}'")
        regions = [region for region, own in spec.regions.items() if own.fields and region in data.regions]
        stems = [*names.values(), *(f"{name}.{region}" for name in names.values() for region in regions)]
        destination = Destination(folder, stems, formats, overwrite, [self.path, self.queries or self.path])
        table = QuantityTable(spec, destination, cases) if spec.quantities else None
        elsewhere, queries = None, None
        if self.queries is not None:
            mesh = data.mesh(cases[0])
            points = open_points(self.queries, mesh.axes if mesh else tuple(range(spec.ndim)))
            elsewhere = points, points.cases[0]
            queries = as_positions(spec, str(self.queries), points.positions(points.cases[0]))
        for name in self.parameters.keys() & set(spec.parameters) - set(self.predictor.parameters):
            logger.warning(f"--set {name} has no effect: the model is not conditioned on it")
        steps = (spec.num_timesteps if spec.history else 1) if self.steps is None else self.steps
        for case in cases:
            state, start, step = (
                self._particles(data, case) if isinstance(data, LagrangeBench) else self._mesh(data, case, steps, cut)
            )
            timed = partial(self._timed_frames, state, steps, case, start, step)
            frames = timed(queries)
            if self.members and queries is None:
                frames = with_spread_checked(frames, spec, data, case, state.frame, self.members)
            if table is not None:
                frames = self._tabulated(table, data, case, state, frames, partial(timed, None))
            geometry = elsewhere or (None if data.moves else (data, case))
            prediction = Prediction(name=names[case], spec=spec, state=state, geometry=geometry)
            if spec.history:
                yield from prediction.write(destination, formats, frames)
            else:
                yield from self._write_steady(
                    prediction,
                    data,
                    case,
                    list(frames),
                    partial(Prediction.write, destination=destination, formats=formats),
                )
        if table is not None:
            yield table.write()

    def _timed_frames(
        self, state: State, steps: int, case: str, start: float, step: float, queries: Tensor | None
    ) -> Iterator[Timed]:
        frames = self.predictor.frames(state, steps, queries, self.latent, case, self.members)
        if self.predictor.spec.history:
            frames = chain([self.predictor.present(state, queries, self.members)], frames)
        return zip((start + number * step for number in count()), frames, strict=False)

    def _tabulated(
        self,
        table: QuantityTable,
        data: Source,
        case: str,
        state: State,
        frames: Iterator[Timed],
        on_own_points: Callable[[], Iterator[Timed]],
    ) -> Iterator[Timed]:
        """``frames``, each once its quantities are in the ``table``. These are never taken from other queries."""
        assert state.shape is not None
        quantities = CaseQuantities(self.predictor.spec, state.shape, is_bare=self._is_bare(data))
        table.warn_of(case, quantities.lacking)
        again = on_own_points() if self.queries is not None and quantities.reads_main_region else None
        for number, (time, frame) in enumerate(frames):
            table.add(case, time, quantities(frame if again is None else next(again)[1], state.parameters_at(number)))
            yield time, frame

    def _write_steady(
        self, main: Prediction, data: Source, case: str, frames: list[Timed], write: Callable[..., list[Path]]
    ) -> Iterator[Path]:
        """Each predicted region, and then the ``main`` one."""
        spec, (time, frame) = main.spec, frames[0]
        exact: Frame = {}
        for region, own in ((region, own) for region, own in spec.regions.items() if region in main.state.regions):
            if fields := {name: frame[f"{region}/{name}"] for name in own.grouped(own.fields)}:
                there = Prediction(
                    name=f"{main.name}.{region}", spec=own, state=main.state, geometry=(data.regions[region], case)
                )
                yield from write(there, frames=[(time, fields)])
            if region in (CELLS, POINTS) and self.queries is None:
                exact |= fields
        # A model of the centres of cells has nothing to say of the volume on the wall itself.
        if self.queries is not None or not (self._is_bare(data) and spec.walls and spec.walls.regions):
            fields = {name: frame[name] for name in spec.grouped(spec.fields)}
            yield from write(replace(main, exact=exact), frames=[(time, fields)])

    def _is_bare(self, data: Source) -> bool:
        """Whether the input is a surface that stands for a volume."""
        walls = self.predictor.spec.walls
        return isinstance(data, BareSurfaces) and walls is not None and not walls.is_surface

    def _open(self) -> tuple[Source, int | None]:
        """The data, and the first frame of each case that training would have used."""
        spec = self.predictor.spec
        if (surfaces := open_surfaces(self.path, spec, self.layout)) is not None:
            return surfaces, None
        if spec.motion is None:
            optional = self.predictor.optional_regions
            learnt = (
                None if self.layout else fitting_layout(self.path, self.training_layout, spec, needed_channels(spec))
            )
            layout = replace(learnt, first_frame=None) if learnt else self.layout
            return open_inputs(self.path, spec, layout, optional), learnt.first_frame if learnt else None
        if self.layout or self.parameters:
            raise UserError("a model of particles takes no layout and no parameters. Leave them out.")
        is_file = self.path.suffix == ".h5"
        data = LagrangeBench(self.path.parent, self.path.stem) if is_file else LagrangeBench(self.path, "test")
        warn_of_another_step(spec, data.origin, data.metadata.frame_time)
        return data, None

    def _chosen(self, cases: Sequence[str]) -> Sequence[str]:
        if unknown := [name for name in self.cases or () if name not in cases]:
            raise DataError(f"{self.path} has no case '{unknown[0]}'. {suggest(unknown[0], cases)}")
        return self.cases or cases

    def _now(self, case: str, frames: int, default: int) -> int:
        if self.frame is not None and not -frames <= self.frame < frames:
            raise DataError(f"{case} has {frames} frames, counted from 0. Choose another --frame.")
        return default if self.frame is None else self.frame % frames

    def _particles(self, data: LagrangeBench, case: str) -> tuple[State, float, float]:
        spec = self.predictor.spec
        now = self._now(case, data.frames[case], spec.history)
        return particle_state(spec, data, case, now), now * data.metadata.frame_time, spec.time_step or 1

    def _mesh(self, source: Source, case: str, steps: int, cut: int | None) -> tuple[State, float, float]:
        """The state, its time and the time of a step. The frames before ``cut`` are left out, if there are others."""
        spec, frames = self.predictor.spec, range(source.num_frames(case))
        first = (frames[cut:] or frames[-1:])[0]
        now = self._now(case, len(frames), first)
        own = {name: value for name, value in source.parameters_at(case, now).items() if name in spec.parameters}
        if unknown := [name for name in self.parameters if name not in spec.parameters]:
            raise DataError(f"the model has no parameter '{unknown[0]}'. {suggest(unknown[0], spec.parameters)}")
        if missing := [name for name in self.predictor.parameters if name not in (*own, *self.parameters)]:
            flags = " ".join(f"--set {shlex.quote(f'{name}=VALUE')}" for name in missing)
            raise DataError(f"{source.origin}: {case} lacks the parameter '{missing[0]}'. Add {flags}.")
        parameters = self.predictor.completed(own | dict(self.parameters))
        state = field_state(spec, source, case, range(min(first, now), now + 1), steps, parameters)
        if "mesh" in self.predictor.needs.edges:
            state = replace(state, mesh=source.mesh(case))
        if spec.boundaries:
            state = replace(state, shape=BoundedShape(spec, source, case))
            _warn_of_stored_values(spec, case, len(frames) - 1 - now, steps, is_set=bool(self.parameters))
        elif spec.walls or spec.quantities:
            state = replace(state, shape=CaseShape(source, case, spec.walls.regions if spec.walls else ()))
        times = source.times(case) if spec.history else None
        own_step = times[-1] - times[-2] if times and len(times) > 1 else None
        if now > first or spec.input_fields:  # only then is more than one of its frames used
            warn_of_another_step(spec, source.origin, own_step)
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
                logger.warning(
                    f"{case}: {name} changes in time, but never did in training. It stays at {present[name]:g}"
                )
        if not (changing := [name for name in own if name in spec.changing_parameters]):
            return {}
        times = [start + number * step for number in range(1, min(steps, MOST_FRAMES) + 1)]
        return schedules_of(source, case, changing, now, times)


def _warn_of_stored_values(spec: DataSpec, case: str, later_frames: int, steps: int, *, is_set: bool) -> None:
    for name, patch in spec.boundaries.items():
        if is_set and FROM_FILES in patch.given.values():
            logger.warning(f"the values on {name} are read from {case}, and --set does not change them")
        if patch.changes and FROM_FILES in patch.given.values() and later_frames < steps:
            logger.warning(
                f"{case} has the values on {name} for {later_frames} steps. After those they stay as they are"
            )


def _look_like_frames(data: Source) -> bool:
    """Whether the cases have one frame each, and names that differ in nothing but a number."""
    is_numbered = len(data.cases) > 1 and len({re.sub(r"\d+", "", case) for case in data.cases}) == 1
    return is_numbered and data.num_frames(data.cases[0]) == 1


def _file_names(cases: Sequence[str]) -> dict[str, str]:
    names, owners = {case: case.replace("/", "_") for case in cases}, dict[str, str]()
    for case, name in names.items():
        if (other := owners.setdefault(name, case)) != case:
            raise DataError(f"the cases {other} and {case} would both be written as {name}. Rename one of them.")
    return names
