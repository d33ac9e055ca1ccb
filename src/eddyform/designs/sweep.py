"""Predicting many designs into one table and one plot."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from eddyform.cases.frames import DOUBTFUL, NOVELTY
from eddyform.cases.start import Start
from eddyform.core.errors import UserError
from eddyform.core.names import as_file_name
from eddyform.designs.table import Design, by_case
from eddyform.inference.answers import CaseSweep
from eddyform.inference.job import Job
from eddyform.inference.outputs.destination import Destination
from eddyform.inference.outputs.files import CaseFiles, Timed, file_stems
from eddyform.inference.outputs.quantity_table import CASE, DESIGN, TABLE, TIME, Columns, Row
from eddyform.inference.without_mesh import ProcessSweep
from eddyform.sources.formats.arrays.archives import PARAMETER_PREFIX
from eddyform.trust.novelty import TRUSTED_NOVELTY

PLOT = "sweep.png"
_MOST_PANELS = 12


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """Runs ``job`` for each of the ``designs``. Its inputs have the parameters of the first."""

    job: Job
    designs: Sequence[Design]

    @property
    def header(self) -> list[str]:
        return [CASE, DESIGN, *self._swept_columns, *(self.job.inputs.predictor.columns or [DOUBTFUL])]

    def run(self, destination: Destination, formats: Sequence[str]) -> Iterator[Path]:
        """Yield the files, which appear together at the end. Fields are written only in the ``formats`` given."""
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
            self.job.inputs.warn_of_flags()
            for case, draft in drafts.items():
                draft.rows.extend(self._rows_of(case, partial(files.write, draft.folder) if formats else None))
            plot = destination.new_draft(None)
            self._plot([row for draft in drafts.values() for row in draft.rows], plot.folder / PLOT)
            written = destination.finish(*drafts.values(), plot)
        yield from (*written, destination.folder / TABLE)

    def _plot(self, rows: Sequence[Row], file: Path) -> None:
        predictor = self.job.inputs.predictor
        if shown := [name for name in predictor.quantities.main_columns if name in rows[0]]:
            from eddyform.plots.charts import plot_sweep  # takes a second to import

            plot_sweep(as_columns(self.header, rows), self._swept_columns, shown[:_MOST_PANELS], TRUSTED_NOVELTY, file)

    def rows(self) -> Iterator[Row]:
        self.job.inputs.warn_of_flags()
        for case in self._by_case:
            yield from self._rows_of(case, None)

    def _rows_of(self, case: str, write: Callable[[Start, str, Sequence[Timed]], None] | None) -> Iterator[Row]:
        """Yield a row for each design and time. ``write`` gets each design's start, file stem and fields."""
        inputs, designs = self.job.inputs, self._by_case[case]
        question = replace(self.job.question, with_fields=write is not None)
        start = inputs.start(case, question.steps)
        changes = [design.parameters for design in designs]
        on_its_mesh = CaseSweep(inputs.predictor, start.under(changes[0]), question, may_move=True)
        sweep: CaseSweep | ProcessSweep = on_its_mesh
        if write is None and on_its_mesh.lacks_the_mesh_of(changes):
            sweep = ProcessSweep(inputs.predictor, start.parameters, case, on_its_mesh.doubts_of_its_mesh())
        by_design = sweep.answers(changes)
        sweep.warn_of_lacking()
        for number, (design, answers) in enumerate(zip(designs, by_design, strict=True)):
            parameters = {self._parameter_columns[name]: value for name, value in design.parameters.items()}
            frames = []
            for step, answer in enumerate(answers):
                time = start.time + step * start.time_step
                frames.append((time, answer.fields))
                label: Row = {CASE: case, DESIGN: design.name or str(number), **parameters, DOUBTFUL: 0.0, TIME: time}
                yield {**label, **answer.columns}
            if write is not None:
                write(on_its_mesh.start_of(design.parameters), f"{as_file_name(case)}.{number}", frames)

    @property
    def _swept_columns(self) -> list[str]:
        return [*self._parameter_columns.values(), *([TIME] if self.job.inputs.predictor.spec.history else [])]

    @cached_property
    def _by_case(self) -> dict[str, list[Design]]:
        return by_case(self.designs, self.job.inputs.names, self.job.inputs.path)

    @cached_property
    def _parameter_columns(self) -> dict[str, str]:
        taken = (CASE, DESIGN, TIME, NOVELTY, DOUBTFUL, *self.job.inputs.predictor.columns)
        return {name: PARAMETER_PREFIX + name if name in taken else name for name in self.designs[0].parameters}


def as_columns(header: Sequence[str], rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """Return [rows] for each column, with NaN where a row lacks it."""
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in header}
