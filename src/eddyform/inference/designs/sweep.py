"""Predicting many designs into one table and one plot."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from eddyform.core.errors import UserError
from eddyform.inference.answers import table_columns
from eddyform.inference.case_files import CaseFiles, file_stems
from eddyform.inference.designs.case_sweep import CaseSweep
from eddyform.inference.designs.table import DESIGN, Design, by_case
from eddyform.inference.frames import NOVELTY, Frame, Parameters
from eddyform.inference.job import Job
from eddyform.inference.quantity_table import CASE, TIME, QuantityTable, Row, warn_of_lacking
from eddyform.inference.trust.novelty import TRUSTED_NOVELTY
from eddyform.quantities.force import main_columns
from eddyform.sources.formats.arrays.archives import PARAMETER_PREFIX

logger = logging.getLogger(__name__)

PLOT = "sweep.png"
_MOST_PANELS = 12


@dataclass(frozen=True)
class _Outcome:
    """What one design of the case of ``sweep`` gives: a row and a frame for each time. ``stem`` names its files."""

    rows: Sequence[Row]
    frames: Sequence[tuple[float, Frame]]
    sweep: CaseSweep
    parameters: Parameters
    stem: str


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
            *table_columns(predictor),
        ]

    def run(self, folder: Path, formats: Sequence[str], overwrite: bool) -> Iterator[Path]:
        """The files, as they are written. Fields are written only in the ``formats`` that are asked for."""
        predictor = self.job.inputs.predictor
        if not (formats or predictor.quantities.columns):
            remedy = "Declare quantities in the run file, or add --format to get each design's fields."
            raise UserError(f"the model has no quantities, so a sweep would give an empty table. {remedy}")
        numbered = ((case, number) for case, own in self._by_case.items() for number in range(len(own)))
        stems = list(file_stems(_stem(*each) for each in numbered).values()) if formats else []
        files = CaseFiles(self.job.inputs, stems, folder, formats, overwrite, None)
        table, plot = (
            QuantityTable(self.header, files.destination, self.job.inputs.names, keeps_others=False),
            folder / PLOT,
        )
        files.destination.check_free(plot)
        rows: list[Row] = []
        for outcome in self._outcomes(with_fields=bool(formats)):
            rows += outcome.rows
            for row in outcome.rows:
                table.add(row)
            if formats:
                yield from files.write(outcome.sweep.start_of(outcome.parameters), outcome.stem, outcome.frames)
        yield table.write()
        if shown := [name for name in main_columns(list(predictor.quantities.columns)) if name in rows[0]]:
            from eddyform.plots.sweeps import plot_sweep  # takes a second to import

            files.destination.claim_file(plot)
            swept = [*self._parameter_columns.values(), *([TIME] if predictor.spec.history else [])]
            plot_sweep(as_columns(self.header, rows), swept, shown[:_MOST_PANELS], TRUSTED_NOVELTY, plot)
            yield plot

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
                named: Row = {CASE: case, DESIGN: design.name or str(number), **own}
                rows = [{**named, TIME: time, **answer.columns} for time, answer in zip(times, answers, strict=True)]
                frames = [(time, answer.fields) for time, answer in zip(times, answers, strict=True)]
                yield _Outcome(rows, frames, sweep, design.parameters, _stem(case, number))

    @cached_property
    def _by_case(self) -> dict[str, list[Design]]:
        return by_case(self.designs, self.job.inputs.names, self.job.inputs.path)

    @cached_property
    def _parameter_columns(self) -> dict[str, str]:
        taken = (CASE, DESIGN, TIME, NOVELTY, *table_columns(self.job.inputs.predictor))
        return {name: PARAMETER_PREFIX + name if name in taken else name for name in self.designs[0].parameters}


def _stem(case: str, number: int) -> str:
    return f"{case.replace('/', '_')}.{number}"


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
