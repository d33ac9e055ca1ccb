"""Finding the header of a text table, and the names and units in it."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise

from eddyform.files.text import plain_cell

SEPARATORS = ("\t", ";", ",", "|", " ")
HEADER_WITHIN = 200
Row = tuple[int, list[str]]
"""The number of a line, and its cells."""
IsKey = Callable[[str], bool]

_NUMBER = re.compile(r"[-+\u2212]?([.,]?\d[\d.,'\u2019\s]*([ed][-+\u2212]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_UNIT = re.compile(r"\s*\[([^\]]*)\]$|\s+\(([^)]*)\)$")
_NESTED_UNIT = re.compile(r"\s+\(((?:[^()]|\([^()]*\))*)\)$")  # k (W/(m*K))
# Without a space, brackets more often hold an argument, as in grad(T), so only well-known units count.
_SYMBOL = r"(?:[kMGcmuµμn]?(?:m|s|g|Pa|N|J|W|V|Hz|bar|mol|rad)|K|°?[CF]|deg[CF]?|°|psi|atm|in|ft|h|min|rpm|%|-)"
_POWER = rf"{_SYMBOL}(?:\^?-?\d|[²³])?"
COMMON_UNIT = rf"(?:1/)?{_POWER}(?:[ */.·]{_POWER})*"
_TIGHT_UNIT = re.compile(rf"(?<=\w)\(({COMMON_UNIT})\)$")
_FUNCTION = re.compile(r"(grad|div|curl|mag|abs|log\d*|ln|exp|sqrt|real|imag|mean|avg|min|max|rms)\(", re.IGNORECASE)
_WIDE_BRACKETS = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")
_COMPONENT_INDEX = re.compile(r"\[[ijkxyzXYZ]\]$")


@dataclass(frozen=True)
class Column:
    """What a header says of a column.

    Attributes:
        name: It has no unit in it, unless only the unit tells it from another column.
        earlier_name: The name with only a simple unit taken off, by which stored run files may call the column.
    """

    name: str
    unit: str | None
    earlier_name: str

    def is_called(self, key: str) -> bool:
        return key == self.earlier_name or unicodedata.normalize("NFC", key) == self.name


@dataclass(frozen=True)
class Header:
    """``line`` is the line number of the header, and ``start`` the number of the first line of values."""

    columns: list[Column]
    separator: str
    line: int
    start: int


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def split_rows(lines: Sequence[str], separator: str, offset: int) -> Iterator[Row]:
    """Yield the rows that are not blank. ``offset`` lines of the file come before the ``lines``."""
    index = 0
    while index < len(lines):
        line = " ".join(lines[index].split()) if separator == " " else lines[index]
        cells, count = _quoted_row(line, lines, index, separator) if '"' in line else (line.split(separator), 1)
        if any(cells := [cell.strip() for cell in cells]):
            yield offset + index + 1, list(map(plain_cell, cells)) if "'" in line or count > 1 else cells
        index += count


def _quoted_row(line: str, lines: Sequence[str], index: int, separator: str) -> tuple[list[str], int]:
    """Return the cells of the row that begins with ``line`` at ``index``, and how many lines it takes."""
    following = (lines[later] for later in range(index + 1, len(lines)))
    texts = (text + "\n" for text in chain([line], following))
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:  # a stray quote, as in a title, must not swallow the table
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True)), 1


def find_header(lines: Sequence[str], offset: int, is_key: IsKey) -> Header | None:
    """Return the first line that has a column ``is_key`` and numbers below it."""

    @cache
    def rows_with(separator: str) -> tuple[list[Row], list[int]]:
        rows = list(split_rows(lines[:HEADER_WITHIN], separator, offset))
        return rows, [index for index, (_, cells) in enumerate(rows) if any(map(is_number, cells))]

    # Numbers usually start at once, or after a line of units. A table of results may start with empty cells.
    for reach in (2, HEADER_WITHIN):
        for separator in SEPARATORS:
            rows, with_numbers = rows_with(separator)
            for earlier, first in pairwise([0, *with_numbers]):
                for index in range(max(earlier, first - reach), first):
                    text, below = lines[rows[index][0] - offset - 1], rows[index + 1 : first + 1]
                    if header := _as_header(rows[index], text, below, separator, is_key):
                        return header
    return None


def _as_header(row: Row, text: str, below: list[Row], separator: str, is_key: IsKey) -> Header | None:
    """Read a row as the header of the rows ``below``, of which the last is the first with numbers."""
    number, cells = row
    if is_number(cells[0]):
        return None
    between, values = [row_cells for _, row_cells in below[:-1]], below[-1][1]
    cells = cells[1:] if cells[0] in ("#", "%") and len(cells) != len(values) else cells
    # The mark of a comment moves with the first column when a spreadsheet reorders them.
    bare = [cell.lstrip("#% ") for cell in cells]
    cells = [name if not index or is_key(name) else cells[index] for index, name in enumerate(bare)]
    if len(cells) > len(values):
        spaced = re.split(r"\s{2,}", text.lstrip("#% ").rstrip()) if separator == " " else []
        cells = spaced if len(spaced) == len(values) else rejoined(cells, separator)
    has_units = len(between) == 1 and len(between[0]) == len(values) and not _is_remark(between[0])
    columns = columns_of(cells, between[0] if has_units else [])
    names = [column.name for column in columns]
    if not any(is_key(column.name) or is_key(column.earlier_name) for column in columns) or any(map(is_number, names)):
        return None
    if len(names) == 1 and any(values[1:]):
        return None  # one column name, as a wrong separator gives
    if any(map(is_key, chain(*between))):
        return None  # a title, since the true header follows
    if len(between) <= 1:
        return Header(columns, separator, number, start=below[-1][0])
    is_regular = all(len(row_cells) == len(values) for row_cells in (cells, *between))
    return Header(columns, separator, number, start=below[0][0]) if is_regular else None


def _is_remark(cells: list[str]) -> bool:
    return bool(re.fullmatch(r"[-=_+: ]{4,}", "".join(cells))) or cells[0].lower().startswith("zone")


def rejoined(cells: list[str], separator: str) -> list[str]:
    """Rejoin what a separator has cut apart in a name such as ``d(T,x) (K/m) @ t=0, p=1``."""
    names: list[str] = []
    for cell in cells:
        last = names[-1] if names else ""
        is_open = last.count("(") + last.count("[") > last.count(")") + last.count("]")
        is_setting = "@" in last and (last.endswith("@") or "=" in cell) and "@" not in cell
        is_suffix = separator == " " and cell.startswith(("(", "[", "@"))
        if names and (is_open or is_setting or is_suffix):
            names[-1] += separator + cell
        else:
            names.append(cell)
    return names


def columns_of(cells: Sequence[str], units: Sequence[str] = ()) -> list[Column]:
    """Describe the columns of a header. ``units`` is the row of units under it, if there is one."""
    cells = [cell.replace("\n", " ") for cell in cells]  # a spreadsheet's header may have its unit on a second line
    parts = {cell: name_and_unit(cell) for cell in cells}
    earlier = {cell: _UNIT.sub("", cell) or cell for cell in cells}
    counts, earlier_counts = Counter(name for name, _ in parts.values()), Counter(earlier.values())
    columns = []
    for position, cell in enumerate(cells):
        name, unit = parts[cell]
        name = unicodedata.normalize("NFC", name if counts[name] == 1 else cell)
        if not unit and position < len(units):
            unit = _plain_unit(units[position])
        columns.append(Column(name, unit, earlier[cell] if earlier_counts[earlier[cell]] == 1 else cell))
    return columns


def name_and_unit(cell: str) -> tuple[str, str | None]:
    """Split ``p [Pa]``, ``p (Pa)`` or ``p(Pa)`` into ``p`` and ``Pa``."""
    if "@" in cell or _COMPONENT_INDEX.search(cell):
        return cell, None
    plain = cell.translate(_WIDE_BRACKETS)
    match = _UNIT.search(plain) or _NESTED_UNIT.search(plain)
    if not match and not _FUNCTION.match(cell):
        match = _TIGHT_UNIT.search(plain)
    if not match or not match.start():
        return cell, None
    return cell[: match.start()], _plain_unit(match[match.lastindex or 0])


def _plain_unit(text: str) -> str | None:
    text = text.lstrip("#% ") or text.strip()
    if enclosed := re.fullmatch(r"\[(.*)\]|\(([^()]*)\)", text):
        text = enclosed[1] or enclosed[2] or ""
    unit = " ".join(text.split())
    return None if unit in ("", "-") else unit
