"""Text tables as solvers and spreadsheets write them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.limits import MOST_FRAMES
from eddyform.files.text import decode_text
from eddyform.sources.formats.tables.table_headers import (
    HEADER_WITHIN,
    Column,
    Header,
    IsKey,
    Row,
    find_header,
    is_number,
    split_rows,
)
from eddyform.sources.reading import reading

_HAS_VALUE = re.compile(r"[^#]*\d")  # a spreadsheet's errors, such as #DIV/0!, have none
_HEAD_BYTES = 2**16
_MOST_COLUMNS = MOST_FRAMES  # a table may have a column for each time
_PLAIN = str.maketrans({"\u2212": "-", "d": "e", "D": "e"})
_OTHER_MARK = {".": ",", ",": "."}
# Numbers whose thousands are set off by this mark.
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{_OTHER_MARK[mark]}\d*)?") for mark in ".,"}
_SPACED = re.compile(r"(?<=\d)['\u2019\s](?=\d{3}(\D|$))")


@dataclass(frozen=True)
class Table:
    """The cells of a table, as text.

    Attributes:
        columns: The cells under each name.
        described: What the header says of each column.
        lines: The line number of each row in the file.
        repeats: The name and the cells of each column whose name has come before.
        titles: The lines above the header.
        restart: The line at which the header first comes again, as where tables are appended to each other.
    """

    file: Path
    columns: dict[str, tuple[str, ...]]
    described: dict[str, Column]
    lines: list[int]
    repeats: Sequence[tuple[str, tuple[str, ...]]] = ()
    titles: Sequence[str] = ()
    restart: int | None = None

    def numbers(self, decimal: str | None, without: str | None = None, gaps: bool = False) -> dict[str, np.ndarray]:
        """Return each column as float64 [rows], except ``without`` and the columns that hold no number at all.

        With ``gaps``, a cell that is empty or holds a word such as n/a is NaN instead of an error.
        """
        columns = {name: cells for name, cells in self.columns.items() if name != without}
        columns = {name: cells for name, cells in columns.items() if any(map(is_number, cells))}
        mark = {"point": ".", "comma": ","}[decimal] if decimal else self._decimal_mark(columns)
        numbers = {name: self.parsed(name, cells, mark, gaps) for name, cells in columns.items()}
        for name, cells in self.repeats:
            if cells == self.columns[name]:
                continue
            if name not in numbers or not agree(numbers[name], self.parsed(name, cells, mark, gaps)):
                raise DataError(f"{self.file} has two columns called {name} that differ. Rename or remove one.")
        return numbers

    def _decimal_mark(self, columns: Mapping[str, Sequence[str]]) -> str:
        """Return the decimal mark of the first cell that can be read in only one way."""
        if not any("," in "".join(cells) for cells in columns.values()):
            return "."
        doubtful = None
        for name, cells in columns.items():
            for line, cell in zip(self.lines, cells, strict=True):
                marks = re.findall(r"[.,]", cell) if is_number(cell) else []
                if len(marks) == 1 and _GROUPED[marks[0]].fullmatch(cell.translate(_PLAIN)):
                    doubtful = doubtful or f"line {line}: {name} is '{cell}'"
                elif marks:
                    return marks[-1] if marks.count(marks[-1]) == 1 else _OTHER_MARK[marks[-1]]
        if doubtful:
            remedy = "Write layout: {decimal: comma} or {decimal: point}."
            raise DataError(f"{self.file}, {doubtful}, where the mark may set off decimals or thousands. {remedy}")
        return "."

    def parsed(self, name: str, cells: Sequence[str], mark: str, gaps: bool = False) -> np.ndarray:
        """Return the cells of the column ``name`` as float64 [rows], with the decimal ``mark``."""
        if gaps:
            cells = [cell if _HAS_VALUE.match(cell) else "nan" for cell in cells]
        thousands = _OTHER_MARK[mark]
        if thousands not in "".join(cells):
            try:
                return np.array(cells if mark == "." else [cell.replace(",", ".") for cell in cells], dtype=np.float64)
            except ValueError:
                pass  # The slow way below knows more spellings, and names the line.
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            text = _SPACED.sub("", cell.translate(_PLAIN))
            text = text.replace(thousands, "" if _GROUPED[thousands].fullmatch(text) else "?")
            try:
                values[row] = float(text.replace(mark, "."))
            except ValueError:
                content = f"'{cell}', not a number like 1{mark}5" if cell else "empty"
                problem = f"line {self.lines[row]}: {name} is {content}"
                raise DataError(f"{self.file}, {problem}. Correct or remove the line.") from None
        return values


def text_lines(file: Path, only_head: bool = False) -> list[str]:
    """Return the lines of a file. The last is empty if the file ends with a line break."""
    with reading(file, "a readable text table"), file.open("rb") as stream:
        raw = stream.read(_HEAD_BYTES if only_head else -1)
        # A DOS end-of-file mark is the one control character that editors add unasked.
        lines = decode_text(raw).rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    lines[-1] = "" if only_head and len(raw) == _HEAD_BYTES else lines[-1].rstrip(" ")
    if not only_head:
        return lines
    head = lines[:HEADER_WITHIN]
    if len(lines) > HEADER_WITHIN or len(raw) == _HEAD_BYTES:  # the cut must not lie within a quoted cell
        quotes = accumulate(line.count('"') for line in head)
        ends = [end for end, count in enumerate(quotes, 1) if count % 2 == 0]
        head = head[: ends[-1]] if ends and ends[-1] > len(head) // 2 else head
    return [*head, ""]


def read_table(file: Path, is_key: IsKey, wanted: str) -> Table:
    """Read the table under the first line with numbers below it and a column ``is_key``, which ``wanted`` names."""
    return table_in(file, text_lines(file), 0, is_key, wanted)


def peek_table(file: Path, is_key: IsKey) -> Table | None:
    """Read only the first rows of a table, or return None and leave it to ``read_table`` to say what is wrong."""
    try:
        return table_in(file, text_lines(file, only_head=True), 0, is_key, "")
    except DataError:
        return None


def table_in(file: Path, lines: Sequence[str], offset: int, is_key: IsKey, wanted: str) -> Table:
    """Find a table as ``read_table`` does, in the ``lines`` that follow the first ``offset`` lines of a file."""
    with reading(file, "a readable text table"):
        if not (header := find_header(lines, offset, is_key)):
            if not offset and not any(lines):
                raise DataError(f"{file} is empty, and so has no header line. Write or copy it again.")
            raise DataError(f"{file} has no header line with numbers below it that names {wanted}")
        return replace(table_under(file, header, lines, offset), titles=lines[: header.line - offset - 1])


def table_under(file: Path, header: Header, lines: Sequence[str], offset: int) -> Table:
    described = list(header.columns)
    while not described[-1].name:
        described.pop()
    if len(described) > _MOST_COLUMNS:
        raise DataError(f"{file} has {len(described):,} columns, and the limit is {_MOST_COLUMNS:,}. Export fewer.")
    body = lines[header.start - offset - 1 :]
    header_text = lines[header.line - offset - 1]
    restart = header.start + body.index(header_text) if header_text in body else None
    rows = list(split_rows(["" if line == header_text else line for line in body], header.separator, header.start - 1))
    rows = [row for row in rows if not row[1][0].startswith(("#", "%", "```")) or len(row[1]) == len(described)]
    _check_lengths(file, rows, len(described), unfinished_line=offset + len(lines))
    columns: dict[str, tuple[str, ...]] = {}
    repeats = []
    all_cells = zip(*(cells for _, cells in rows), strict=False)
    for position, (column, cells) in enumerate(zip(described, all_cells, strict=False)):
        if column.name in columns:
            repeats.append((column.name, cells))
        elif column.name:
            columns[column.name] = cells
        elif position and any(cells):  # spreadsheets pad with empty columns, and pandas does not name its row index
            raise DataError(f"{file}: column {position + 1} has values but no name. Name it in the header.")
    by_name = {column.name: column for column in reversed(described) if column.name}
    return Table(file, columns, by_name, [number for number, _ in rows], repeats, restart=restart)


def _check_lengths(file: Path, rows: Sequence[Row], count: int, unfinished_line: int) -> None:
    for number, cells in rows:
        if len(cells) < count or any(cells[count:]):
            is_cut = len(cells) < count and number == unfinished_line and any(map(is_number, cells))
            remedy = "The file seems to be cut short. Copy it again." if is_cut else "Correct or remove the line."
            problem = f"has {len(cells)} values, but the header has {count} columns"
            raise DataError(f"{file}, line {number} {problem}. {remedy}")


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two columns hold the same values, but for the rounding of single precision."""
    finite = first[np.isfinite(first)]
    tolerance = 1e-6 * np.ptp(finite) if len(finite) else 0.0
    return bool(np.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True))
