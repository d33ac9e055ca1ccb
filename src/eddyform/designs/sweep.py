"""Predicting many designs into one table and one plot."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from eddyform.core.errors import UserError
from eddyform.designs.case_sweep import CaseSweep
from eddyform.designs.table import DESIGN, Design, by_case
from eddyform.inference.answers import table_columns
from eddyform.inference.frames import DOUBTFUL, NOVELTY, Frame, Parameters
from eddyform.inference.job import Job
from eddyform.inference.outputs.case_files import CaseFiles, file_stems
from eddyform.inference.outputs.destination import Destination
from eddyform.inference.outputs.quantity_table import CASE, TABLE, TIME, Columns, Row, warn_of_lacking
from eddyform.sources.formats.arrays.archives import PARAMETER_PREFIX
from eddyform.trust.novelty import TRUSTED_NOVELTY

logger = logging.getLogger(__name__)

PLOT = "sweep.png"
_MOST_PANELS = 12


@dataclass(frozen=True)
class _Outcome:
    """What the design with this ``number`` gives on one ``case``: a row and a frame for each time."""

    rows: Sequence[Row]
    frames: Sequence[tuple[float, Frame]]
    sweep: CaseSweep
    parameters: Parameters
    case: str
    number: int


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """``job`` for each of the ``designs``. Its inputs have the parameters of the first."""

    job: Job
    designs: Sequence[Design]

    @property
    def header(self) -> list[str]:
        predictor = self.job.inputs.predictor
        return [
            CASE,
            DESIGN,
            *self._parameter_columns.values(),
            *([TIME] if predictor.spec.history else []),
            *(table_columns(predictor) or [DOUBTFUL]),
        ]

    def run(self, destination: Destination, formats: Sequence[str]) -> Iterator[Path]:
        """The files, which appear together at the end. Fields are written only in the ``formats`` given."""
        predictor = self.job.inputs.predictor
        if not (formats or predictor.quantities.columns):
            remedy = "Declare quantities in the run file, or add --format to get each design's fields."
            raise UserError(f"the model has no quantities, so a sweep would give an empty table. {remedy}")
        files, stems = CaseFiles(self.job.inputs, formats, None), file_stems(self._by_case)
        numbered = ((case, number) for case, designs in self._by_case.items() for number in range(len(designs)))
        names = [name for case, number in numbered for name in files.names(f"{stems[case]}.{number}")]
        stated = predictor.spec.stated_units.parameters
        units = {column: stated[name] for name, column in self._parameter_columns.items() if name in stated}
        with destination.claimed([*names, PLOT], Columns(self.header, units | self.job.units, is_sweep=True)):
            drafts = {case: destination.new_draft(case) for case in self._by_case}
            for outcome in self._outcomes(with_fields=bool(formats)):
                draft = drafts[outcome.case]
                draft.rows.extend(outcome.rows)
                if formats:
                    stem = f"{stems[outcome.case]}.{outcome.number}"
                    files.write(draft.folder, outcome.sweep.start_of(outcome.parameters), stem, outcome.frames)
            plot = destination.new_draft(None)
            self._plot([row for draft in drafts.values() for row in draft.rows], plot.folder / PLOT)
            written = destination.finish(*drafts.values(), plot)
        yield from (*written, destination.folder / TABLE)

    def _plot(self, rows: Sequence[Row], file: Path) -> None:
        predictor = self.job.inputs.predictor
        if shown := [name for name in predictor.quantities.main_columns if name in rows[0]]:
            from eddyform.plots.charts import plot_sweep  # takes a second to import

            swept = [*self._parameter_columns.values(), *([TIME] if predictor.spec.history else [])]
            plot_sweep(as_columns(self.header, rows), swept, shown[:_MOST_PANELS], TRUSTED_NOVELTY, file)

    def rows(self) -> Iterator[Row]:
        """Those of the table."""
        return (row for outcome in self._outcomes(with_fields=False) for row in outcome.rows)

    def _outcomes(self, *, with_fields: bool) -> Iterator[_Outcome]:
        job, predictor, steps = self.job, self.job.inputs.predictor, self.job.rollout_steps
        stepper, first_step = predictor.rollout_settings(job.latent, job.members), 0 if predictor.spec.history else 1
        job.warn_of_flags()
        for case, designs in self._by_case.items():
            start, parameters = job.inputs.start(case, steps), [design.parameters for design in designs]
            sweep = CaseSweep(predictor, start, steps, stepper, with_fields=with_fields)
            novelties, intervals = sweep.novelties(parameters), sweep.answers.intervals_for(steps, stepper)
            _warn(sweep, case, parameters, novelties)
            for number, (design, estimates) in enumerate(zip(designs, sweep.estimates(parameters), strict=True)):
                answers = [
                    sweep.answers.answer(estimate, step, intervals, novelties[number], with_fields=with_fields)
                    for step, estimate in enumerate(estimates, start=first_step)
                ]
                times = [start.time + step * start.time_step for step in range(len(answers))]
                own = {self._parameter_columns[name]: value for name, value in design.parameters.items()}
                named: Row = {CASE: case, DESIGN: design.name or str(number), **own, DOUBTFUL: 0.0}
                rows = [{**named, TIME: time, **answer.columns} for time, answer in zip(times, answers, strict=True)]
                frames = [(time, answer.fields) for time, answer in zip(times, answers, strict=True)]
                yield _Outcome(rows, frames, sweep, design.parameters, case, number)

    @cached_property
    def _by_case(self) -> dict[str, list[Design]]:
        return by_case(self.designs, self.job.inputs.names, self.job.inputs.path)

    @cached_property
    def _parameter_columns(self) -> dict[str, str]:
        taken = (CASE, DESIGN, TIME, NOVELTY, DOUBTFUL, *table_columns(self.job.inputs.predictor))
        return {name: PARAMETER_PREFIX + name if name in taken else name for name in self.designs[0].parameters}


def as_columns(header: Sequence[str], rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """[rows] for each column, with NaN where a row lacks it."""
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in header}


def _warn(sweep: CaseSweep, case: str, designs: Sequence[Parameters], novelties: Sequence[float | None]) -> None:
    sweep.warn_of(designs)
    if sweep.answers.quantities is not None:
        warn_of_lacking(case, sweep.answers.quantities.lacking)
    if beyond := [each for each in novelties if each is not None and each > TRUSTED_NOVELTY]:
        logger.warning(
            f"{case}: {len(beyond)} of {len(designs)} designs have a novelty of up to {max(beyond):.3g}, and the model "
            f"can be trusted up to {TRUSTED_NOVELTY:g}. Their intervals may not hold"
        )
