"""Which tables hold numbers of whole cases, as opposed to a row for each point, and what they call the cases.

Public data sets have such tables as ``geo_parameters_all.csv``, ``run_1/force_mom_1.csv`` and ``scalars.csv``.
"""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from eddyform.core.errors import DataError
from eddyform.files.text import decode_text
from eddyform.sources.formats.tables.column_names import axis_of, coordinate_test
from eddyform.sources.formats.tables.table import Table, peek_table, table_in, text_lines
from eddyform.sources.formats.tables.table_headers import SEPARATORS, columns_of, is_number, split_rows
from eddyform.sources.layout import Layout
from eddyform.sources.registry import SUFFIXES

# In the order in which they are taken for the names of the cases.
_NAME_COLUMNS = ["case", "name", "file", "folder", "id", "casename", "caseid", "filename", "run", "simulation"]
_NAME_COLUMNS += ["runid", "runnumber", "simid", "sampleid", "designid", "sample", "design", "experiment"]
SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_WORDS |= {"val": "valid", "valid": "valid", "validation": "valid"}
Kind = Literal["parameters", "results", "mixed"]

_PARAMETER_WORDS = {"parameter", "parameters", "params", "input", "inputs", "geo", "settings", "conditions"}
_RESULT_WORDS = {"result", "results", "output", "outputs", "force", "forces", "coeffs", "coefficients", "cd", "drag"}
_MIXED_WORDS = {"scalars", "globals"}
_MOST_BYTES_FOR_ONE_CASE = 2**14


def is_name_column(name: str) -> bool:
    return _letters(name) in _NAME_COLUMNS


def name_column(table: Table) -> str | None:
    return next((name for wanted in _NAME_COLUMNS for name in table.columns if _letters(name) == wanted), None)


def normal_name(name: str) -> str:
    """Return the name of a case in a form that is the same however a system stores its accents and spaces."""
    # Python keeps the bytes of a file's name that are not UTF-8 as surrogates.
    text = decode_text(os.fsencode(name)) if re.search("[\udc80-\udcff]", name) else name
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def without_ending(name: str) -> str:
    """Return a file's name without the ending of its format, which may have two parts as ``.cas.h5`` has."""
    endings = [ending for suffixes in SUFFIXES.values() for ending in suffixes if name.lower().endswith(ending)]
    return name[: -max(map(len, endings))] if endings else name


def listed_name(entry: str) -> str:
    """Return the case that an entry of a table or a manifest means. The entry may be the path of its file."""
    plain = without_ending(entry)
    return normal_name(entry if plain == entry else re.split(r"[/\\]", plain)[-1])


def number_in(name: str) -> int | None:
    """Return the last number in the name of a case, by which a table may call it: 7 for ``run_007``."""
    numbers = re.findall(r"[0-9]+", name)
    return int(numbers[-1]) if numbers else None


def whole_number(entry: str) -> int | None:
    """Return the number that an entry of a table or a list is, if it is one that can count cases."""
    match = re.fullmatch(r"([0-9]{1,18})(\.0+)?", entry)
    return int(match[1]) if match else None


def is_case_table(file: Path, neighbours: Iterable[str], layout: Layout) -> bool:
    """Tell whether a table lists cases, and not points. ``neighbours`` are the names in its folder."""
    if not (table := peek_table(file, is_name_column)) or not (key := name_column(table)):
        return False
    names = [listed_name(cell) for cell in table.columns[key]]
    has_coordinates = any(map(coordinate_test(layout), table.columns))
    if not has_coordinates and _letters(key) in ("case", "casename", "caseid", "run", "simulation"):
        return True
    if len(set(names)) < len(names) or (has_coordinates and all(map(is_number, names))):
        return False
    case_names = {listed_name(name) for name in neighbours if name != file.name}
    numbers = set(map(whole_number, names))
    return not case_names.isdisjoint(names) or (
        None not in numbers and not numbers.isdisjoint(map(number_in, case_names))
    )


def _letters(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def family_of(file: Path) -> str:
    """Return the name that the table of all cases shares with those of single cases and of splits."""
    return "_".join(word for word in _words(file) if word != "all" and word not in SPLIT_WORDS)


def kind_by_name(file: Path) -> Kind | None:
    """Return what the name of a CSV file says that it holds."""
    if file.suffix.lower() != ".csv":
        return None
    words = set(_words(file))
    has_parameters, has_results = words & _PARAMETER_WORDS, words & _RESULT_WORDS
    if words & _MIXED_WORDS or (has_parameters and has_results):
        return "mixed"
    if has_parameters:
        return "parameters"
    return "results" if has_results else None


def is_named_table(file: Path, neighbours: Iterable[str]) -> bool:
    """Tell whether a file is named like such a table, and has a row for each case or the numbers of one case."""
    if kind_by_name(file) is None or not file.is_file():
        return False
    if re.search(r"\d$", file.stem) and file.stat().st_size > _MOST_BYTES_FOR_ONE_CASE:
        return False  # this spares a look into each of thousands of point tables
    if not is_case_table(file, neighbours, Layout()):
        return table_of_one_case(file) is not None
    table = peek_table(file, is_name_column)
    names = list(filter(None, table.columns[str(name_column(table))])) if table else []
    return kind_by_name(file) == "parameters" or len(set(names)) == len(names)  # else it is a history


def table_of_one_case(file: Path) -> Table | None:
    """Read a header with one row of numbers, or a name and a number on each line. Any other file gives None."""
    if file.stat().st_size > _MOST_BYTES_FOR_ONE_CASE:
        return None
    try:
        lines = text_lines(file)
        table = _names_and_values(file, lines) or table_in(file, lines, 0, _is_one_name, "")
    except DataError:
        return None
    is_a_point = kind_by_name(file) != "parameters" and {0, 1} <= set(map(axis_of, table.columns))
    return table if len(table.lines) == 1 and not is_a_point else None


def _names_and_values(file: Path, lines: list[str]) -> Table | None:
    for separator in SEPARATORS:
        rows = [cells for _, cells in split_rows(lines, separator, 0)]
        if not rows or len(rows[0]) < 2 or not (is_number(rows[0][1]) or rows[0][1].lower() == "value"):
            continue
        has_units = [cell.lower() for cell in rows[0][2:]] in (["unit"], ["units"])
        rows = rows if is_number(rows[0][1]) else rows[1:]
        if rows and all(len(row) == 2 + has_units and _is_one_name(row[0]) for row in rows):
            columns = columns_of([row[0] for row in rows], [row[2] for row in rows] if has_units else [])
            cells: list[tuple[str, tuple[str, ...]]]
            cells = [(column.name, (row[1],)) for column, row in zip(columns, rows, strict=True)]
            return Table(file, dict(cells), {column.name: column for column in columns}, [1], cells)
    return None


def _is_one_name(cell: str) -> bool:
    return bool(re.match(r"[^\W\d]", cell)) and not re.search(r"[,;|\t]", re.sub(r"[\[(].*[\])]", "", cell))


def _words(file: Path) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", file.stem).lower())
