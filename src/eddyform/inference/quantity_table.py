"""The table that the quantities of predictions are written to."""

import csv
import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from eddyform.core.atomic import write_table
from eddyform.core.errors import UserError
from eddyform.inference.destination import Destination

logger = logging.getLogger(__name__)

TABLE = "quantities.csv"
CASE, TIME = "case", "time"

Row = Mapping[str, str | float]


def as_cells(header: Sequence[str], row: Row) -> list[str]:
    """A column that the row lacks is empty."""
    cells = {name: value if isinstance(value, str) else f"{value:.9g}" for name, value in row.items()}
    if isinstance(time := row.get(TIME), float | int):
        cells[TIME] = repr(float(time))
    return [cells.get(name, "") for name in header]


def warn_of_lacking(case: str, lacking: Mapping[str, str]) -> None:
    """Say which quantities of a case are left empty. ``lacking`` has the reason for each."""
    for name, reason in lacking.items():
        logger.warning(f"{case}: the quantity {name} is left empty, since {reason.removesuffix('.')}")


class QuantityTable:
    """``quantities.csv``. It ``keeps_others``: the rows that an earlier prediction wrote there for other ``cases``."""

    def __init__(
        self, header: Sequence[str], destination: Destination, cases: Sequence[str], *, keeps_others: bool = True
    ) -> None:
        self._destination, self._file, self._header = destination, destination.folder / TABLE, list(header)
        self._rows: list[list[str]] = []
        self._told: set[str] = set()
        if destination.holds_earlier(self._file):
            rows = list(csv.reader(io.StringIO(self._file.read_text("utf-8", "replace"), newline="")))
            if keeps_others and rows[:1] == [self._header]:
                self._rows = [row for row in rows[1:] if row and row[0] not in cases]
            else:
                destination.check_replacing(self._file)

    def warn_of(self, case: str, lacking: Mapping[str, str]) -> None:
        warn_of_lacking(case, {name: reason for name, reason in lacking.items() if name not in self._told})
        self._told |= lacking.keys()

    def add(self, row: Row) -> None:
        self._rows.append(as_cells(self._header, row))

    def write(self) -> Path:
        try:
            self._destination.claim_file(self._file)
            write_table(self._file, [self._header, *self._rows])
        except OSError as error:
            raise UserError(
                f"cannot write {self._file}: {error.strerror}. Free some space, or choose another --out."
            ) from error
        return self._file
