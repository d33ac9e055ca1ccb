"""Numbers as programs and countries write them into the cells of a table."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError

_NUMBER = re.compile(r"[-+\u2212]?([.,]?\d[\d.,'\u2019\s]*([ed][-+\u2212]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_PLAIN = str.maketrans({"\u2212": "-", "d": "e", "D": "e"})
_OTHER_MARK = {".": ",", ",": "."}
# Numbers whose thousands are set off by this mark.
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{_OTHER_MARK[mark]}\d*)?") for mark in ".,"}
_SPACED = re.compile(r"(?<=\d)['\u2019\s](?=\d{3}(\D|$))")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two columns hold the same values, but for the rounding of single precision."""
    finite = first[np.isfinite(first)]
    tolerance = 1e-6 * np.ptp(finite) if len(finite) else 0.0
    return bool(np.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True))


def decimal_mark(file: Path, columns: Mapping[str, Sequence[str]], lines: Sequence[int]) -> str:
    """Return the decimal mark of the first cell that can be read in only one way."""
    if not any("," in "".join(cells) for cells in columns.values()):
        return "."
    doubtful = None
    for name, cells in columns.items():
        for line, cell in zip(lines, cells, strict=True):
            marks = re.findall(r"[.,]", cell) if is_number(cell) else []
            if len(marks) == 1 and _GROUPED[marks[0]].fullmatch(cell.translate(_PLAIN)):
                doubtful = doubtful or f"line {line}: {name} is '{cell}'"
            elif marks:
                return marks[-1] if marks.count(marks[-1]) == 1 else _OTHER_MARK[marks[-1]]
    if doubtful:
        remedy = "Write layout: {decimal: comma} or {decimal: point}."
        raise DataError(f"{file}, {doubtful}, where the mark may set off decimals or thousands. {remedy}")
    return "."


def parsed_column(file: Path, name: str, cells: Sequence[str], lines: Sequence[int], mark: str) -> np.ndarray:
    """Return the cells as float64 [rows]. ``lines`` are their line numbers, for messages."""
    thousands = _OTHER_MARK[mark]
    if thousands not in "".join(cells):
        try:
            return np.array(cells if mark == "." else [cell.replace(",", ".") for cell in cells], dtype=np.float64)
        except ValueError:
            pass  # The slow way below knows more spellings, and names the line.
    values = np.empty(len(cells))
    for row, cell in enumerate(cells):
        text = _SPACED.sub("", cell.translate(_PLAIN))
        text = text.replace(thousands, "") if _GROUPED[thousands].fullmatch(text) else text.replace(thousands, "?")
        try:
            values[row] = float(text.replace(mark, "."))
        except ValueError:
            content = f"'{cell}', not a number like 1{mark}5" if cell else "empty"
            raise DataError(f"{file}, line {lines[row]}: {name} is {content}. Correct or remove the line.") from None
    return values
