"""The table that the quantities of predictions are written to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from eddyform.files.atomic import write_table
from eddyform.files.text import plain_cell, split_cells

TABLE = "quantities.csv"
CASE, DESIGN, TIME = "case", "design", "time"

Row = Mapping[str, str | float]
Cells = Mapping[str, str]

_UNITS = "units"
_ROUNDING = 1e-5  # between two runs of one prediction, as a share of a value


def as_cells(header: Sequence[str], row: Row) -> list[str]:
    """Return a row as text. A column that it lacks is empty."""
    cells = {name: value if isinstance(value, str) else f"{value:.12g}" for name, value in row.items()}
    if isinstance(time := row.get(TIME), float | int):
        cells[TIME] = repr(float(time))
    return [cells.get(name, "") for name in header]


@dataclass(frozen=True)
class Columns:
    """The columns of one command's rows, and the ``units`` that are known. The units fill one more column.

    Attributes:
        is_optional: Most cases will have no row, so that there may be no table.
    """

    names: Sequence[str]
    units: Mapping[str, str]
    is_sweep: bool = False
    is_optional: bool = False

    @property
    def header(self) -> list[str]:
        return list(self.cells({}))

    def cells(self, row: Row) -> Cells:
        cells = dict(zip(self.names, as_cells(self.names, row), strict=True))
        return cells | self._unit_cell

    @cached_property
    def _unit_cell(self) -> dict[str, str]:
        stated = [f"{name} [{self.units[name]}]" for name in self.names if self.units.get(name)]
        return {f"({_UNITS})" if _UNITS in self.names else _UNITS: "; ".join(stated)} if stated else {}


@dataclass(frozen=True)
class QuantityTable:
    """The contents of ``quantities.csv``, with the ``rows`` of each case."""

    header: Sequence[str] = ()
    rows: Mapping[str, Sequence[Cells]] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path) -> "QuantityTable":
        header, *lines = ([plain_cell(cell) for cell in line] for line in split_cells(file.read_bytes().decode()))
        rows: dict[str, list[Cells]] = {}
        for line in lines:
            rows.setdefault(line[0], []).append(dict(zip(header, line, strict=True)))
        return cls(header, rows)

    def agrees_with(self, case: str, rows: Sequence[Cells]) -> bool:
        """Return whether the new ``rows`` of a case say all that its present ones do."""
        earlier = self.rows.get(_as_written(case), ())
        if len(earlier) > len(rows) or (rows and not earlier):
            return False
        pairs = zip(earlier, rows, strict=False)
        return all(_are_alike(cell, new.get(name, "")) for old, new in pairs for name, cell in old.items() if cell)

    def updated(self, header: Sequence[str], rows: Mapping[str, Sequence[Cells]]) -> "QuantityTable":
        """Return this table with new ``rows`` for some cases. The others keep theirs, and the columns they need."""
        rows = {_as_written(case): cells for case, cells in rows.items()}
        kept = {case: cells for case, cells in self.rows.items() if case not in rows}
        missing = [name for name in self.header if name not in header]
        needed = [name for name in missing if any(row.get(name) for cells in kept.values() for row in cells)]
        return QuantityTable([*header, *needed], kept | {case: cells for case, cells in rows.items() if cells})

    def write(self, file: Path) -> None:
        lines = ([row.get(name, "") for name in self.header] for rows in self.rows.values() for row in rows)
        write_table(file, [self.header, *lines])


def _as_written(case: str) -> str:
    """Return the name as the table has it. A file's name may hold bytes that are not UTF-8."""
    return case.encode(errors="backslashreplace").decode()


def _are_alike(first: str, second: str) -> bool:
    try:
        return first == second or math.isclose(float(first), float(second), rel_tol=_ROUNDING)
    except ValueError:
        return False
