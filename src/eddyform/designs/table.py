"""The designs that a model is asked about: every combination of some values, and the rows of a table."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

import numpy as np

from eddyform.cases.frames import DOUBTFUL, ENDINGS, NOVELTY
from eddyform.core.errors import DataError, UserError, listed, suggest
from eddyform.core.limits import MOST_DESIGNS
from eddyform.fields.units import UNKNOWN_UNIT, converted
from eddyform.inference.outputs.quantity_table import DESIGN
from eddyform.inference.predictor import Predictor
from eddyform.sources.formats.tables.column_names import coordinate_test
from eddyform.sources.formats.tables.table import Table, peek_table, read_table
from eddyform.sources.layout import Layout
from eddyform.sources.parameters.case_numbers import is_running_number
from eddyform.sources.parameters.case_tables import is_name_column, listed_name
from eddyform.sources.reading import reading

logger = logging.getLogger(__name__)

RANK, OBJECTIVE = "rank", "objective"

_MOST_BYTES = 2**27
_CASE_COLUMN = re.compile("case|file|folder", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Design:
    """Values for some parameters. ``name`` is what a table calls them, and ``case`` what they are for, if not all."""

    parameters: Mapping[str, float] = field(default_factory=dict)
    name: str | None = None
    case: str | None = None


def combined(rows: Sequence[Design], values: Mapping[str, Sequence[float]]) -> list[Design]:
    """Return each of the ``rows`` with every combination of the ``values``, of which the last changes fastest."""
    if twice := [name for name in values if name in rows[0].parameters]:
        raise UserError(f"{twice[0]} is both a column of the designs and set beside them. Leave out one.")
    count = len(rows) * math.prod(map(len, values.values()))
    if count > MOST_DESIGNS:
        raise UserError(f"that makes {count:,} designs, and the limit is {MOST_DESIGNS:,}. Take larger steps.")
    combinations = [dict(zip(values, numbers, strict=True)) for numbers in product(*values.values())]
    return [replace(row, parameters={**row.parameters, **added}) for row in rows for added in combinations]


def by_case(designs: Sequence[Design], cases: Sequence[str], origin: Path) -> dict[str, list[Design]]:
    """Return the designs of each case. Designs that name no case are for all."""
    others = [design.case for design in designs if design.case and listed_name(design.case) != listed_name(cases[0])]
    if len(cases) == 1 and others:
        logger.warning(f"the designs name other cases, such as {others[0]}, but all are predicted on {cases[0]}")
        designs = [replace(design, name=design.name or design.case) for design in designs]
    if len(cases) == 1 or designs[0].case is None:
        if len(cases) * len(designs) > MOST_DESIGNS:
            count = f"{len(designs):,} designs for each of {len(cases):,} cases"
            raise UserError(f"that makes {count}, and the limit is {MOST_DESIGNS:,} in all. Choose some with --case.")
        return {case: list(designs) for case in cases}
    known = {listed_name(case): case for case in cases}
    grouped: dict[str, list[Design]] = {}
    for design in designs:
        if (case := known.get(listed_name(design.case or ""))) is None:
            remedy = f"{suggest(design.case, cases)} Without that column, each design is for all cases."
            raise DataError(f"the designs name the case '{design.case}', which {origin} lacks. {remedy}")
        grouped.setdefault(case, []).append(design)
    return grouped


def is_design_table(path: Path, predictor: Predictor) -> bool:
    """Return whether ``path`` has a row for each design, and not for each point of a case."""
    parameters = predictor.spec.parameters
    if not path.is_file() or path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return False
    table = peek_table(path, lambda name: True)
    return table is None or not any(map(coordinate_test(Layout()), set(table.columns) - set(parameters)))


def read_designs(file: Path, predictor: Predictor) -> list[Design]:
    """Read a column for each parameter. Others name the rows or their cases, or were added by a command."""
    spec = predictor.spec
    with reading(file, "a readable table"):
        if (size := file.stat().st_size) > _MOST_BYTES:
            raise DataError(f"{file} has {size // 2**20:,} MiB, and the limit is {_MOST_BYTES // 2**20} MiB. Split it.")
    wanted = f"a parameter of the model. It has {listed(spec.parameters) or 'none'}."
    table = read_table(file, lambda name: name in spec.parameters or is_name_column(name), wanted)
    naming = [name for name in table.columns if is_name_column(name) or name.lower() == DESIGN]
    naming = [name for name in naming if name not in spec.parameters]
    of_cases = next((name for name in naming if _CASE_COLUMN.match(name)), None)
    of_designs = next((name for name in naming if name != of_cases), None)
    answered = {name + ending for name in predictor.columns for ending in ENDINGS}
    passed_over = {*naming, NOVELTY, DOUBTFUL, RANK, OBJECTIVE, DESIGN, *answered} - set(spec.parameters)
    kept = {name: cells for name, cells in table.columns.items() if name not in passed_over}
    numbers = Table(file, kept, table.described, table.lines, table.repeats).numbers(None)
    columns = {}
    for name in kept:
        parameter = next(filter(table.described[name].is_called, spec.parameters), None)
        if parameter is not None:
            columns[parameter] = _values(table, name, numbers.get(name), spec.stated_units.parameters.get(parameter))
        elif name in numbers and not is_running_number(name, numbers[name]):
            raise DataError(f"{file}: the model has no parameter '{name}'. {suggest(name, spec.parameters)}")
    if not columns:
        raise DataError(f"{file} has no column for {wanted}")
    designs = []
    for row in range(len(table.lines)):
        label, case = (table.columns[key][row] if key else None for key in (of_designs, of_cases))
        parameters = {name: float(values[row]) for name, values in columns.items()}
        designs.append(Design(parameters=parameters, name=label, case=case))
    return designs


def _values(table: Table, name: str, values: np.ndarray | None, unit: str | None) -> np.ndarray:
    if values is None or not np.isfinite(values).all():
        line = table.lines[0 if values is None else int(np.argmin(np.isfinite(values)))]
        raise DataError(f"{table.file}, line {line}: {name} is no finite number. Correct or remove the line.")
    if unit is None and (stated := table.described[name].unit):
        raise DataError(f"{table.file}: {UNKNOWN_UNIT.format(name, stated)}")
    try:
        return converted(values, table.described[name].unit, unit)
    except ValueError:
        problem = f"{name} is in {table.described[name].unit}, which cannot be converted to the model's {unit}"
        raise DataError(f"{table.file}: {problem}. Correct its header.") from None
