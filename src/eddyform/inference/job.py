"""Predicting for the cases in a file or folder."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import DOUBTFUL, SPREAD
from eddyform.cases.start import Start
from eddyform.core.errors import DataError, UserError, listed
from eddyform.inference.answers import AS_IT_IS, CaseSweep
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.outputs.destination import Destination
from eddyform.inference.outputs.files import CaseFiles, Timed, file_stems, sensitivity_names, write_sensitivities
from eddyform.inference.outputs.quantity_table import CASE, TABLE, TIME, Columns, Row
from eddyform.inference.outputs.solver_start import OPENFOAM, SolverStarts
from eddyform.inference.samples import Question
from eddyform.inference.sensitivity import check_sensitivities, wall_sensitivities
from eddyform.metrics.fields import spread_over_error
from eddyform.trust.intervals import Estimate

logger = logging.getLogger(__name__)

_MOST_REFUSALS = 10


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
        """Yield the files as they are written. A transient series begins with the state that it starts from."""
        inputs, predictor, spec = self.inputs, self.inputs.predictor, self.inputs.predictor.spec
        check_sensitivities(predictor, self.sensitivities)
        stems = file_stems(inputs.names)
        inputs.warn_of_flags()
        files = CaseFiles(inputs, [name for name in formats if name != OPENFOAM], self.queries)
        solver_starts = SolverStarts(inputs, self.queries) if OPENFOAM in formats else None
        names = [f"{stem}.{OPENFOAM}" for stem in stems.values() if solver_starts is not None]
        for stem in stems.values():
            names += [*files.names(stem), *sensitivity_names(stem, formats if self.sensitivities else ())]
        header = [CASE, *([TIME] if spec.history else []), *(predictor.columns or [DOUBTFUL])]
        question = replace(self.question, queries=files.queries)
        explained: set[str] = set()
        refusals: dict[str, UserError] = {}
        with destination.claimed(names, Columns(header, self.units, is_optional=not predictor.columns)):
            for case, stem in stems.items():
                try:
                    start = inputs.start(case, question.steps)
                    sweep = CaseSweep(predictor, start, question)
                    (answers,) = sweep.answers(AS_IT_IS)
                except UserError as error:  # The other cases are worth having.
                    refusals[case] = error
                    if len(refusals) == _MOST_REFUSALS:
                        break
                    continue
                draft = destination.new_draft(case)
                sweep.warn_of_lacking(explained)
                explained |= sweep.quantities.lacking.keys()
                last: deque[Timed] = deque(maxlen=1)
                frames = _timed(start, answers, draft.rows, last)
                if question.stepper.members and question.queries is None:
                    frames = _with_spread_checked(frames, spec, start, question.stepper.members * len(predictor.models))
                files.write(draft.folder, start, stem, frames)
                if solver_starts is not None:
                    solver_starts.write(draft.folder / f"{stem}.{OPENFOAM}", start, *last[0])
                if self.sensitivities:
                    facets, by_cell = wall_sensitivities(
                        predictor, sweep.start_of({}), self.sensitivities, sweep.lacking
                    )
                    for name in sensitivity_names(stem, formats):
                        write_sensitivities(draft.folder / name, spec, facets, by_cell)
                if not predictor.columns and not any(row.get(DOUBTFUL) for row in draft.rows):
                    draft.rows.clear()  # The table of a model without quantities only marks the doubtful cases.
                yield from destination.finish(draft)
            yield from destination.publish()
        if destination.has_new_rows:
            yield destination.folder / TABLE
        if refusals:
            raise _summed_up(refusals, len(stems))

    @property
    def question(self) -> Question:
        """What each case is asked at its own points. A rollout is as long as in training, unless ``steps`` is given."""
        predictor, spec = self.inputs.predictor, self.inputs.predictor.spec
        usual_steps = spec.num_timesteps - spec.start_frame if spec.history else 1
        return Question(
            stepper=predictor.rollout_settings(self.latent, self.members),
            steps=usual_steps if self.steps is None else self.steps,
            with_present=bool(spec.history),
        )

    @property
    def units(self) -> dict[str, str]:
        """The units of the time and of the quantities, where they are known. An interval has that of its quantity."""
        predictor = self.inputs.predictor
        time_unit = predictor.spec.stated_units.time
        return predictor.quantities.units | ({TIME: time_unit} if time_unit else {})


def _summed_up(refusals: Mapping[str, UserError], count: int) -> UserError:
    if count == 1:
        return next(iter(refusals.values()))
    rest = "Any later cases were not tried" if len(refusals) == _MOST_REFUSALS else "Any others are predicted"
    summary = f"Of {count} cases, these are refused: {listed(refusals)}. {rest}."
    return DataError("\n  ".join([summary, *dict.fromkeys(map(str, refusals.values()))]))


def _timed(start: Start, answers: Iterator[Estimate], rows: list[Row], last: deque[Timed]) -> Iterator[Timed]:
    """Yield the fields of each answer, once its columns are among the ``rows``. ``last`` keeps the newest."""
    for step, answer in enumerate(answers):
        time = start.time + step * start.time_step
        rows.append({CASE: start.name, TIME: time, **answer.columns})
        last.append((time, answer.fields))
        yield last[0]


def _with_spread_checked(frames: Iterator[Timed], spec: DataSpec, start: Start, members: int) -> Iterator[Timed]:
    """Yield ``frames`` from the present one on. If the input has later ones, log each field's spread over its error."""
    source, case, now = start.source, start.name, start.frame
    fields, compared = spec.grouped(spec.fields), 0
    sums = {name: np.zeros(2) for name in fields}
    for step, (time, frame) in enumerate(frames, start=now):
        if now < step < source.num_frames(case):
            truth = source.frame(case, step).double().numpy()
            compared += 1
            for name, channels in fields.items():
                error = frame[name].reshape(len(truth), -1) - truth[:, list(map(source.channels.index, channels))]
                sums[name] += np.square(frame[name + SPREAD]).sum(), np.square(error).sum()
        yield time, frame
    if compared:
        ratios = ", ".join(f"{name} {spread_over_error(pair[0], pair[1], members):.2f}" for name, pair in sums.items())
        logger.info(f"{case}: spread over error, which should be 1, against its {compared} later frames: {ratios}")
