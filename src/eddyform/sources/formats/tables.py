"""Text tables as solvers and spreadsheets write them."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.text import decode_text
from eddyform.sources.reading import reading

_SEPARATORS = ("\t", ";", ",", "|", " ")
_HEADER_WITHIN = 200
_UNIT = re.compile(r"\s*\[[^\]]*\]$|\s+\([^)]*\)$")
_NUMBER = re.compile(r"[-+\u2212]?([.,]?\d[\d.,'\u2019\s]*([ed][-+\u2212]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_PLAIN = str.maketrans({"\u2212": "-", "d": "e", "D": "e"})
# With the other mark as the decimal one, these are numbers with groups of thousands.
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?") for mark, other in (".,", ",.")}
_SPACED = re.compile(r"(?<=\d)['\u2019\s](?=\d{3}(\D|$))")


@dataclass(frozen=True)
class Table:
    """``columns`` holds the cells as text, under headers without their units. ``lines`` numbers the rows."""

    file: Path
    columns: dict[str, tuple[str, ...]]
    lines: list[int]

    def numbers(self, decimal: str | None, without: str | None = None) -> dict[str, np.ndarray]:
        """Each column as [rows] float64, except ``without`` and those that hold no number at all."""
        columns = {name: cells for name, cells in self.columns.items() if name != without}
        columns = {name: cells for name, cells in columns.items() if any(map(_NUMBER.fullmatch, cells))}
        mark = {"point": ".", "comma": ","}[decimal] if decimal else self._decimal_mark(columns)
        return {name: self._parsed(name, cells, mark) for name, cells in columns.items()}

    def _decimal_mark(self, columns: dict[str, tuple[str, ...]]) -> str:
        if not any("," in "".join(cells) for cells in columns.values()):
            return "."
        doubtful = None
        for name, cells in columns.items():
            for line, cell in zip(self.lines, cells, strict=True):
                marks = re.findall(r"[.,]", cell) if _NUMBER.fullmatch(cell) else []
                if len(marks) == 1 and _GROUPED[marks[0]].fullmatch(cell.translate(_PLAIN)):
                    doubtful = doubtful or f"line {line}: {name} is '{cell}'"
                elif marks:
                    return marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")
        if doubtful:
            remedy = "Write layout: {decimal: comma} or {decimal: point}."
            raise DataError(f"{self.file}, {doubtful}, where the mark may set off decimals or thousands. {remedy}")
        return "."

    def _parsed(self, name: str, cells: tuple[str, ...], mark: str) -> np.ndarray:
        other = ".,".replace(mark, "")
        if other not in "".join(cells):
            try:
                return np.array(cells if mark == "." else [cell.replace(",", ".") for cell in cells], dtype=np.float64)
            except ValueError:
                pass  # The slow way below knows more spellings, and names the line.
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            text = _SPACED.sub("", cell.translate(_PLAIN))
            text = text.replace(other, "") if _GROUPED[other].fullmatch(text) else text.replace(other, "?")
            try:
                values[row] = float(text.replace(mark, "."))
            except ValueError:
                found = f"'{cell}', not a number like 1{mark}5" if cell else "empty"
                remedy = "Correct or remove the line."
                raise DataError(f"{self.file}, line {self.lines[row]}: {name} is {found}. {remedy}") from None
        return values


def read_table(file: Path, is_key: Callable[[str], bool], wanted: str) -> Table:
    """The table under the first line that has a column ``is_key`` and numbers below it. ``wanted`` describes that."""
    with reading(file, "a readable text table"):
        lines = decode_text(file.read_bytes()).splitlines()
        for separator in _SEPARATORS:
            if found := _header(list(_rows(lines[:_HEADER_WITHIN], separator, 0)), is_key):
                names, start = found
                return _table(file, names, list(_rows(lines[start - 1 :], separator, start - 1)))
    raise DataError(f"{file} has no header line with numbers below it that names {wanted}")


def header_of(file: Path, is_key: Callable[[str], bool]) -> list[str]:
    """The names of the columns that ``read_table`` would find, or none. It reads only the start of the file."""
    with reading(file, "a readable text table"), file.open("rb") as stream:
        lines = decode_text(stream.read(2**16)).splitlines()[:_HEADER_WITHIN]
        headers = (_header(list(_rows(lines, separator, 0)), is_key) for separator in _SEPARATORS)
        return next((header[0] for header in headers if header), [])


def _rows(lines: list[str], separator: str, offset: int) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that is not blank."""
    for number, line in enumerate(lines, offset + 1):
        line = " ".join(line.split()) if separator == " " else line
        # Line by line, so that a stray quote in a title cannot swallow the table.
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if '"' in line else None
        if any(cells := [cell.strip() for cell in cells or line.split(separator)]):
            yield number, cells


def _header(rows: list[tuple[int, list[str]]], is_key: Callable[[str], bool]) -> tuple[list[str], int] | None:
    """The names of the columns, and the number of the first line of values."""
    for index, (_, cells) in enumerate(rows):
        cells = cells[1:] if cells[0] in ("#", "%") else [cells[0].lstrip("#% "), *cells[1:]]
        bare = [_UNIT.sub("", cell) or cell for cell in cells]
        names = [name if bare.count(name) == 1 else cell for name, cell in zip(bare, cells, strict=True)]
        if not any(map(is_key, names)) or any(map(_NUMBER.fullmatch, names)):
            continue
        for number, below in rows[index + 1 : index + 3]:  # a line of units may come first
            if any(map(_NUMBER.fullmatch, below)):
                if any(below[len(names) :]) and len(names) == 1:
                    break  # one column name, as a wrong separator gives
                return names, number
            if any(map(is_key, below)):
                break
    return None


def _table(file: Path, names: list[str], rows: list[tuple[int, list[str]]]) -> Table:
    while not names[-1]:
        names = names[:-1]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise DataError(f"{file} has two columns called {twice[0]}. Rename or remove one.")
    rows = [(number, cells) for number, cells in rows if not cells[0].startswith("#") or len(cells) == len(names)]
    for number, cells in rows:
        if len(cells) < len(names) or any(cells[len(names) :]):
            counts = f"has {len(cells)} values, but the header has {len(names)} columns"
            raise DataError(
                f"{file}, line {number} {counts}. Correct the line; if the file was cut short, copy it again."
            )
    columns = dict(zip(names, zip(*(cells for _, cells in rows), strict=False), strict=False))
    # Spreadsheets pad with empty columns, and pandas writes its row index under no name.
    for position, name in enumerate(names[1:], 1):
        if not name and any(cells[position] for _, cells in rows):
            raise DataError(f"{file}: column {position + 1} has values but no name. Name it in the header.")
    columns.pop("", None)
    return Table(file, columns, [number for number, _ in rows])
