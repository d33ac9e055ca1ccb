"""Taking some rows of an array, which may still be in its file."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class RowReader:
    """An array of ``size`` rows that stays in its file. ``read`` gives the rows [n] of it, or all for None."""

    size: int
    read: Callable[[Tensor | None], Tensor]

    def __len__(self) -> int:
        return self.size


Rows = Tensor | RowReader


def take(values: Rows, rows: Tensor | None) -> Tensor:
    """``values[rows]``, or all for None. NumPy copies short rows several times faster than torch does."""
    if isinstance(values, RowReader):
        return values.read(rows)
    if rows is None or values.dtype == torch.bfloat16:
        return values if rows is None else values[rows]
    return torch.from_numpy(values.numpy().take(rows.numpy(), axis=0))
