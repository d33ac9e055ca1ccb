"""Taking some rows of an array, which may still be in its file."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from eddyform.core.large import in_blocks


@dataclass(frozen=True)
class RowReader:
    """An array of ``size`` rows that stays in its file. ``read`` gives the rows [n] of it, or all for None."""

    size: int
    read: Callable[[Tensor | None], Tensor]

    def __len__(self) -> int:
        return self.size


Rows = Tensor | RowReader


def count_rows(values: Rows) -> int:
    """Return the number of rows. Unlike ``len``, this leaves it free in an exported graph."""
    return values.size if isinstance(values, RowReader) else values.shape[0]


def take(values: Rows, rows: Tensor | None) -> Tensor:
    """Return ``values[rows]``, or all rows for None."""
    if isinstance(values, RowReader):
        return values.read(rows)
    return values if rows is None else values.index_select(0, rows)


def map_rows(values: Rows, change: Callable[[Tensor], Tensor]) -> Rows:
    """Apply ``change``, which treats each row on its own. Rows that are in a file are changed when they are read."""
    if isinstance(values, RowReader):
        return RowReader(values.size, lambda rows: in_blocks(change, values.read(rows)))
    return in_blocks(change, values)
