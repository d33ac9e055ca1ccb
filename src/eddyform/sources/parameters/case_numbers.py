"""Reading the numbers in a table of parameters or results, and in ``parameters.json`` or ``parameters.yaml``."""

import math
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import ConfigError, DataError, Problem
from eddyform.fields.units import converted
from eddyform.files.yaml_reading import YamlNode, parse_nodes, read_text
from eddyform.sources.formats.tables.column_names import are_whole, is_time
from eddyform.sources.formats.tables.table import Table, read_table
from eddyform.sources.formats.tables.table_headers import COMMON_UNIT, Column
from eddyform.sources.layout import Layout, keys_of
from eddyform.sources.memory import WarnOnce
from eddyform.sources.parameters.case_tables import is_name_column, listed_name, name_column, whole_number

_MOST_BYTES = 2**27
_RUNNING_NUMBER = re.compile(
    r"id|index|idx|nr\.?|no\.|unnamed: \d+|run"
    r"|(case|run|sim|simulation|sample|design)[-_ ]?(id|index|number|no\.?|nr\.?)",
    re.IGNORECASE,
)
_WITH_UNIT = re.compile(rf"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)? ?\[?{COMMON_UNIT}\]?")


@dataclass(frozen=True)
class CaseRows:
    """The numbers of a table of cases.

    Attributes:
        values: [rows] for each column.
        rows: The rows of each case, in the order of their times. A table that names no cases has all under None.
        times: [rows], if a case has several rows.
    """

    file: Path
    values: dict[str, np.ndarray]
    columns: dict[str, Column]
    rows: dict[str | None, np.ndarray]
    times: np.ndarray | None = None
    time_unit: str | None = None

    @cached_property
    def names_by_number(self) -> dict[int | None, str | None]:
        """Return the name of each row by its number, if the table calls all of its cases by numbers."""
        names = {whole_number(name or ""): name for name in self.rows}
        return {} if None in names else names

    def first(self, name: str | None) -> dict[str, float]:
        return {column: float(values[self.rows[name][0]]) for column, values in self.values.items()}

    def at(self, name: str | None, time: float, unit: str | None) -> dict[str, float]:
        """Interpolate linearly between the rows of a case, at a time in ``unit``."""
        assert self.times is not None
        rows = self.rows[name]
        try:
            times = converted(self.times[rows], self.time_unit, unit)
        except ValueError:
            problem = f"its time is in {self.time_unit}, which cannot be converted to the {unit} of the frames"
            raise DataError(f"{self.file}: {problem}. Correct its header.") from None
        rounding = 1e-6 * (times[-1] - times[0]) + np.spacing(abs(time))
        if not times[0] - rounding <= time <= times[-1] + rounding:
            span = f"covers the times {times[0]:g} to {times[-1]:g}{f' for {name}' if name else ''}"
            raise DataError(f"{self.file} {span}, but a frame has the time {time:g}. Add rows that cover it.")
        return {column: float(np.interp(time, times, values[rows])) for column, values in self.values.items()}


def is_running_number(name: str, values: np.ndarray) -> bool:
    return bool(_RUNNING_NUMBER.fullmatch(name)) and are_whole(values)


def _refuse_a_number_with_unit(file: Path, name: str, text: object, layout: Layout) -> None:
    """Refuse a parameter such as ``5 m/s``. Were it skipped as text, the model would lack an input."""
    match = _WITH_UNIT.fullmatch(text) if isinstance(text, str) else None
    if match and (layout.parameters is None or name in keys_of(layout.parameters)):
        remedy = "Write the number alone, with the unit in a table's header, or list the others in layout.parameters."
        raise DataError(f"{file}: {name} is '{text}', and not a plain number. {remedy}")


def _skip_texts(table: Table, names: list[str], layout: Layout, warn: WarnOnce, are_results: bool) -> None:
    if not are_results:
        for name in names:
            _refuse_a_number_with_unit(table.file, name, table.columns[name][0], layout)
    warn.skipped(table.file, [name for name in names if name.lower() != "split"], "not numbers")


def read_one_case(table: Table, layout: Layout, warn: WarnOnce, *, are_results: bool) -> CaseRows:
    """Take the numbers of a table with one row, which holds for the case in whose folder it is."""
    values = table.numbers(layout.decimal, gaps=are_results)
    _skip_texts(table, [name for name in table.columns if name not in values], layout, warn, are_results)
    _drop_running_numbers(table.file, values, keys_of(layout.parameters), warn)
    return CaseRows(table.file, values, table.described, {None: np.array([0])})


def read_case_rows(file: Path, layout: Layout, warn: WarnOnce, *, are_results: bool = False) -> CaseRows:
    """Read a table of cases. Empty results become NaN. Parameters may have a row for each time."""
    if (size := file.stat().st_size) > _MOST_BYTES:
        problem = f"has {size // 2**20:,} MiB, and the limit for a table of cases is {_MOST_BYTES // 2**20} MiB"
        raise DataError(f"{file} {problem}. Remove rows or columns.")
    wanted = "the cases. Call their column 'case'."
    table = read_table(file, lambda name: is_name_column(name) or is_time(name), wanted)
    key = name_column(table)
    values = table.numbers(layout.decimal, without=key, gaps=are_results)
    _skip_texts(table, [name for name in table.columns if name not in (key, *values)], layout, warn, are_results)
    if are_results:
        for name, numbers in values.items():
            cells = zip(table.columns[name], numbers, strict=True)
            words = [f"'{cell.strip()}'" for cell, value in cells if np.isnan(value) and cell.strip()]
            warn.skipped(file, words, "no number, so those cases lack the result")
        if key and (first := table.described[key].unit):
            warn.once(file, f"the row '{first}' has no number, so it is read as the units, and not as a case")
    time = None if are_results else next(filter(is_time, values), None)
    if key is None and time is None:
        raise DataError(f"{file} has no column that names {wanted}")
    _drop_running_numbers(file, values, keys_of(layout.parameters), warn)

    names: list[str | None] = [listed_name(cell) for cell in table.columns[key]] if key else [None] * len(table.lines)
    rows = _rows_by_name(table, names, values[time] if time else None)
    if time is None or (key and all(len(case_rows) == 1 for case_rows in rows.values())):
        return CaseRows(file, values, table.described, rows)
    times = values.pop(time)
    return CaseRows(file, values, table.described, rows, times, table.described[time].unit)


def _drop_running_numbers(file: Path, values: dict[str, np.ndarray], named: set[str], warn: WarnOnce) -> None:
    for name in list(values):
        if name not in named and is_running_number(name, values[name]):
            # ID may also be an inner diameter, which would not count up in steps of one.
            if (np.diff(np.unique(values[name])) != 1).any():
                warn.skipped(file, [name], "taken for a running number; layout.parameters can name it")
            del values[name]


def _rows_by_name(table: Table, names: list[str | None], times: np.ndarray | None) -> dict[str | None, np.ndarray]:
    rows: dict[str | None, dict[float, int]] = {}
    for row, name in enumerate(names):
        if name == "":
            continue  # a row of sums, or a case that is only planned
        time = 0.0 if times is None else float(times[row])
        if not np.isfinite(time):
            raise DataError(f"{table.file}, line {table.lines[row]}: the time is {time}. Correct or remove the line.")
        if rows.setdefault(name, {}).setdefault(time, row) != row:
            problem = f"{name or 'the table'} has a row{'' if times is None else f' for the time {time:g}'} already"
            raise DataError(f"{table.file}, line {table.lines[row]}: {problem}. Remove one of the two.")
    return {name: np.array([by_time[time] for time in sorted(by_time)]) for name, by_time in rows.items()}


def read_mapping(file: Path, layout: Layout, warn: WarnOnce) -> dict[str, np.ndarray]:
    """Read the numbers and lists of numbers in a file. A running number is left out unless the layout names it."""
    numbers, named = {}, keys_of(layout.parameters)
    for key, node in _entries(file).items():
        name, value = unicodedata.normalize("NFC", str(key)), node.plain()
        if value is None and name[:1].isdigit():
            raise DataError(f"{node.location}: {name} stands alone, as after a decimal comma. Write a decimal point.")
        try:
            values = np.array([_number(file, name, item) for item in (value if isinstance(value, list) else [value])])
        except (TypeError, ValueError):
            _refuse_a_number_with_unit(file, name, value, layout)
            warn.skipped(file, [name], f"'{value[:40]}' is not a number" if _has_digit(value) else "not a number")
            continue
        if name not in named and is_running_number(name, values):
            warn.skipped(file, [name], "taken for a running number; layout.parameters can name it")
        else:
            numbers[name] = values
    return numbers


def _entries(file: Path) -> dict[Any, YamlNode]:
    """Parse a mapping by the rules of a run file."""
    problems: list[Problem] = []
    try:
        # JSON is YAML, but for the tabs that may indent it.
        root = parse_nodes(read_text(file).expandtabs(2), str(file), problems, YamlNode, numbered=True)
    except ConfigError as error:
        problems += error.problems
    if problems:
        raise DataError(str(problems[0]).replace("the configuration file", "it").replace("the configuration", "it"))
    if not isinstance(root.value, dict):
        raise DataError(f'{file} must map names to numbers, as in {{"velocity": 0.5}}.')
    return root.value


def _number(file: Path, name: str, value: Any) -> float:
    """Convert a value. What YAML leaves as text is decimal here, so that 010 is 10."""
    number = float(value.lower().replace(".nan", "nan").replace("\u2212", "-") if isinstance(value, str) else value)
    if math.isinf(number) and _has_digit(value):
        raise DataError(f"{file}: {name} is beyond 1.8e308, the largest number. Correct it.")
    return number


def _has_digit(value: Any) -> bool:
    return isinstance(value, str) and any(map(str.isdigit, value))
