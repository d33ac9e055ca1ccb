"""Numbers as programs and countries write them into the cells of a table."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError

_NUMBER = re.compile(r"[-+\u2212]?([.,]?\d[\d.,'\u2019\s]*([ed][-+\u2212]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_PLAIN = str.maketrans({"\u2212": "-", "d": "e", "D": "e"})
# With the other mark as the decimal one, these are numbers with groups of thousands.
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?") for mark, other in (".,", ",.")}
_SPACED = re.compile(r"(?<=\d)['\u2019\s](?=\d{3}(\D|$))")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two columns hold the same values, but for the rounding of single precision."""
    finite = first[np.isfinite(first)]
    tolerance = 1e-6 * np.ptp(finite) if len(finite) else 0.0
    return bool(np.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True))


def decimal_mark(file: Path, columns: Mapping[str, Sequence[str]], lines: Sequence[int]) -> str:
    """The mark that the first cell without a second meaning uses."""
    if not any("," in "".join(cells) for cells in columns.values()):
        return "."
    doubtful = None
    for name, cells in columns.items():
        for line, cell in zip(lines, cells, strict=True):
            marks = re.findall(r"[.,]", cell) if is_number(cell) else []
            if len(marks) == 1 and _GROUPED[marks[0]].fullmatch(cell.translate(_PLAIN)):
                doubtful = doubtful or f"line {line}: {name} is '{cell}'"
            elif marks:
                return marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")
    if doubtful:
        remedy = "Write layout: {decimal: comma} or {decimal: point}."
        raise DataError(f"{file}, {doubtful}, where the mark may set off decimals or thousands. {remedy}")
    return "."


def parsed_column(file: Path, name: str, cells: Sequence[str], lines: Sequence[int], mark: str) -> np.ndarray:
    """[rows] float64. ``lines`` numbers the cells, for messages."""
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
            raise DataError(f"{file}, line {lines[row]}: {name} is {found}. {remedy}") from None
    return values
