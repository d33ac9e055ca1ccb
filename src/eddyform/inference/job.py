"""Predicting for the cases in a file or folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from eddyform.core.errors import DataError, UserError, suggest
from eddyform.data.formats.lagrangebench import LagrangeBench
from eddyform.data.formats.layout import Layout
from eddyform.data.source import Source
from eddyform.inference.inputs import field_state, open_inputs, open_points, particle_state, without_cuts
from eddyform.inference.outputs import Prediction
from eddyform.inference.predictor import Predictor
from eddyform.inference.state import State, as_positions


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
    latent: bool

    def run(self, folder: Path, formats: Sequence[str], overwrite: bool) -> Iterator[Path]:
        """The files, as they are written. A transient series begins with the state that it starts from."""
        spec, data = self.predictor.spec, self._open()
        cases = self._chosen(list(data.frames) if isinstance(data, LagrangeBench) else data.cases)
        names = {case: case.replace("/", "_") for case in cases}
        taken = [file for name in names.values() for s in formats if (file := folder / f"{name}.{s}").exists()]
        if taken and not overwrite:
            raise UserError(f"{taken[0]} exists already. Choose another --out, or add --overwrite.")
        elsewhere, queries = None, None
        if self.queries is not None:
            points = open_points(self.queries)
            elsewhere = points, points.cases[0]
            queries = as_positions(spec, str(self.queries), points.positions(points.cases[0]))
        steps = (spec.num_timesteps if spec.history else 1) if self.steps is None else self.steps
        for case in cases:
            state, start = (
                self._particles(data, case) if isinstance(data, LagrangeBench) else self._mesh(data, case, steps)
            )
            frames = self.predictor.frames(state, steps, queries, self.latent, case)
            if spec.history:
                frames = chain([self.predictor.present(state, queries)], frames)
            geometry = elsewhere or (None if isinstance(data, LagrangeBench) else (data, case))
            times = (start + step * (spec.time_step or 1) for step in count())
            prediction = Prediction(name=names[case], spec=spec, state=state, geometry=geometry)
            yield from prediction.write(folder, formats, zip(times, frames, strict=False))

    def _open(self) -> Source | LagrangeBench:
        spec = self.predictor.spec
        if spec.motion is None:
            learnt = [without_cuts(self.training_layout)] if self.training_layout else []
            return open_inputs(self.path, spec, [self.layout] if self.layout else [*learnt, None])
        if self.layout or self.parameters:
            raise UserError("a model of particles takes no layout and no parameters. Leave them out.")
        is_file = self.path.suffix == ".h5"
        return LagrangeBench(self.path.parent, self.path.stem) if is_file else LagrangeBench(self.path, "test")

    def _chosen(self, cases: Sequence[str]) -> Sequence[str]:
        if unknown := [name for name in self.cases or () if name not in cases]:
            raise DataError(f"{self.path} has no case '{unknown[0]}'. {suggest(unknown[0], cases)}")
        return self.cases or cases

    def _now(self, case: str, frames: int, default: int) -> int:
        if self.frame is not None and not -frames <= self.frame < frames:
            raise DataError(f"{case} has {frames} frames, counted from 0. Choose another --frame.")
        return default if self.frame is None else self.frame % frames

    def _particles(self, data: LagrangeBench, case: str) -> tuple[State, float]:
        spec = self.predictor.spec
        now = self._now(case, data.frames[case], spec.history)
        return particle_state(spec, data, case, now), now * (spec.time_step or 1)

    def _mesh(self, source: Source, case: str, steps: int) -> tuple[State, float]:
        """The frames that training left out at the start of each case are left out here too, if there are others."""
        spec, frames = self.predictor.spec, range(source.num_frames(case))
        cut = self.training_layout.first_frame if self.training_layout and not self.layout else None
        first = (frames[cut:] or frames[-1:])[0]
        now = self._now(case, len(frames), first)
        state = field_state(spec, source, case, range(min(first, now), now + 1), steps, self.parameters)
        times = source.times(case) if spec.time_step else None
        return state, times[now] if times else now * (spec.time_step or 1)
