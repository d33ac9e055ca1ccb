"""Predicting for the cases in a file or folder."""

import logging
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from eddyform.inference.answers import Answer, CaseAnswers, table_columns
from eddyform.inference.case_files import CaseFiles, file_stems
from eddyform.inference.cases import InputCases, Start
from eddyform.inference.outputs import Timed
from eddyform.inference.quantity_table import CASE, TIME, QuantityTable
from eddyform.inference.sensitivity import check_sensitivities, wall_sensitivities
from eddyform.inference.sensitivity_files import SensitivityFiles
from eddyform.inference.solver_start import OPENFOAM, SolverStarts
from eddyform.inference.spread import with_spread_checked
from eddyform.sources.source import Source

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    """The flags of ``eddyform predict``."""

    inputs: InputCases
    steps: int | None
    queries: Path | None
    latent: bool | None
    members: int | None = None
    sensitivities: Sequence[str] = ()

    def run(self, folder: Path, formats: Sequence[str], overwrite: bool) -> Iterator[Path]:
        """The files, as they are written. A transient series begins with the state that it starts from."""
        inputs, predictor, spec = self.inputs, self.inputs.predictor, self.inputs.predictor.spec
        check_sensitivities(predictor, self.sensitivities)
        stems, own_formats = file_stems(inputs.names), [each for each in formats if each != OPENFOAM]
        self.warn_of_flags()
        files = CaseFiles(inputs, list(stems.values()), folder, own_formats, overwrite, self.queries)
        starts = SolverStarts(inputs, stems, files.destination, self.queries) if OPENFOAM in formats else None
        walls = SensitivityFiles(files.destination, stems.values(), formats) if self.sensitivities else None
        header = [CASE, *([TIME] if spec.history else []), *table_columns(predictor)]
        table = QuantityTable(header, files.destination, inputs.names) if table_columns(predictor) else None
        stepper = predictor.rollout_settings(self.latent, self.members)
        for case, stem in stems.items():
            start = inputs.start(case, self.rollout_steps)
            own = CaseAnswers(predictor, start.state, case, is_bare=start.is_bare)
            answers = own.answers(self.rollout_steps, files.queries, stepper, with_present=bool(spec.history))
            if table is not None and own.quantities is not None:
                table.warn_of(case, own.quantities.lacking)
            last: deque[Timed] = deque(maxlen=1)
            frames = _timed(start, answers, table, last)
            if stepper.members and files.queries is None:
                count = stepper.members * len(predictor.models)
                frames = with_spread_checked(frames, spec, start.source, case, start.state.frame, count)
            yield from files.write(start, stem, frames)
            if starts is not None:
                yield starts.write(start, *last[0])
            if walls is not None:
                found = wall_sensitivities(predictor, start.state, self.sensitivities, is_bare=start.is_bare)
                yield from walls.write(stem, spec, found)
        if table is not None:
            yield table.write()

    @property
    def rollout_steps(self) -> int:
        spec = self.inputs.predictor.spec
        return (spec.num_timesteps if spec.history else 1) if self.steps is None else self.steps

    def warn_of_flags(self) -> None:
        inputs, predictor = self.inputs, self.inputs.predictor
        if predictor.spec.history and inputs.layout is None and _look_like_frames(inputs.source):
            logger.warning(f"each file in {inputs.path} is a case. If they are frames, add --layout '{{series: true}}'")
        inputs.warn_of_idle_parameters()


def _timed(start: Start, answers: Iterator[Answer], table: QuantityTable | None, last: deque[Timed]) -> Iterator[Timed]:
    """The fields of each answer, once its columns are in the ``table``. ``last`` keeps the newest."""
    for number, answer in enumerate(answers):
        time = start.time + number * start.time_step
        if table is not None:
            table.add({CASE: start.case, TIME: time, **answer.columns})
        last.append((time, answer.fields))
        yield last[0]


def _look_like_frames(data: Source) -> bool:
    """Whether the cases have one frame each, and names that differ in nothing but a number."""
    is_numbered = len(data.cases) > 1 and len({re.sub(r"\d+", "", case) for case in data.cases}) == 1
    return is_numbered and data.num_frames(data.cases[0]) == 1
