"""Predicting for the cases in a file or folder."""

import logging
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from eddyform.inference.answers import Answer, CaseAnswers, table_columns
from eddyform.inference.frames import DOUBTFUL
from eddyform.inference.inputs.cases import InputCases, Start
from eddyform.inference.outputs.case_files import CaseFiles, file_stems
from eddyform.inference.outputs.destination import Destination
from eddyform.inference.outputs.files import Timed
from eddyform.inference.outputs.quantity_table import CASE, TABLE, TIME, Columns, Row, warn_of_lacking
from eddyform.inference.outputs.sensitivity_files import sensitivity_names, write_sensitivities
from eddyform.inference.outputs.solver_start import OPENFOAM, SolverStarts
from eddyform.inference.outputs.spread import with_spread_checked
from eddyform.inference.sensitivity import check_sensitivities, wall_sensitivities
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

    def run(self, destination: Destination, formats: Sequence[str]) -> Iterator[Path]:
        """The files, as they are written. A transient series begins with the state that it starts from."""
        inputs, predictor, spec = self.inputs, self.inputs.predictor, self.inputs.predictor.spec
        check_sensitivities(predictor, self.sensitivities)
        stems = file_stems(inputs.names)
        self.warn_of_flags()
        files = CaseFiles(inputs, [name for name in formats if name != OPENFOAM], self.queries)
        starts = SolverStarts(inputs, self.queries) if OPENFOAM in formats else None
        sensitivity_formats = formats if self.sensitivities else ()
        names = [f"{stem}.{OPENFOAM}" for stem in stems.values() if starts is not None]
        for stem in stems.values():
            names += [*files.names(stem), *sensitivity_names(stem, sensitivity_formats)]
        answered = table_columns(predictor)
        header = [CASE, *([TIME] if spec.history else []), *(answered or [DOUBTFUL])]
        stepper = predictor.rollout_settings(self.latent, self.members)
        explained: set[str] = set()
        with destination.claimed(names, Columns(header, self.units, is_optional=not answered)):
            for case, stem in stems.items():
                start, draft = inputs.start(case, self.rollout_steps), destination.new_draft(case)
                own = CaseAnswers(predictor, start.state, case, is_bare=start.is_bare)
                answers = own.answers(self.rollout_steps, files.queries, stepper, with_present=bool(spec.history))
                if own.quantities is not None:
                    lacking = own.quantities.lacking
                    warn_of_lacking(case, {name: lacking[name] for name in lacking if name not in explained})
                    explained |= lacking.keys()
                last: deque[Timed] = deque(maxlen=1)
                frames = _timed(start, answers, draft.rows, last)
                if stepper.members and files.queries is None:
                    count = stepper.members * len(predictor.models)
                    frames = with_spread_checked(frames, spec, start.source, case, start.state.frame, count)
                files.write(draft.folder, start, stem, frames)
                if starts is not None:
                    starts.write(draft.folder / f"{stem}.{OPENFOAM}", start, *last[0])
                if self.sensitivities:
                    found = wall_sensitivities(predictor, start.state, self.sensitivities, is_bare=start.is_bare)
                    for name in sensitivity_names(stem, formats):
                        write_sensitivities(draft.folder / name, spec, found)
                if not answered and not any(row.get(DOUBTFUL) for row in draft.rows):
                    draft.rows.clear()  # the table of a model without quantities only marks the doubtful cases
                yield from destination.finish(draft)
            yield from destination.publish()
        if destination.has_new_rows:
            yield destination.folder / TABLE

    @property
    def units(self) -> dict[str, str]:
        """The units of the time and of the quantities, where they are known. An interval has that of its quantity."""
        predictor = self.inputs.predictor
        time_unit = predictor.spec.stated_units.time
        return predictor.quantities.units | ({TIME: time_unit} if time_unit else {})

    @property
    def rollout_steps(self) -> int:
        spec = self.inputs.predictor.spec
        return (spec.num_timesteps if spec.history else 1) if self.steps is None else self.steps

    def warn_of_flags(self) -> None:
        inputs, predictor = self.inputs, self.inputs.predictor
        if predictor.spec.history and inputs.layout is None and _look_like_frames(inputs.source):
            logger.warning(f"each file in {inputs.path} is a case. If they are frames, add --layout '{{series: true}}'")
        inputs.warn_of_idle_parameters()


def _timed(start: Start, answers: Iterator[Answer], rows: list[Row], last: deque[Timed]) -> Iterator[Timed]:
    """The fields of each answer, once its columns are among the ``rows``. ``last`` keeps the newest."""
    for number, answer in enumerate(answers):
        time = start.time + number * start.time_step
        rows.append({CASE: start.case, TIME: time, **answer.columns})
        last.append((time, answer.fields))
        yield last[0]


def _look_like_frames(data: Source) -> bool:
    """Whether the cases have one frame each, and names that differ in nothing but a number."""
    is_numbered = len(data.cases) > 1 and len({re.sub(r"\d+", "", case) for case in data.cases}) == 1
    return is_numbered and data.num_frames(data.cases[0]) == 1
