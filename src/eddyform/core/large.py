"""Data too large to take whole: when a case counts as large, its blocks, progress, and picking a few of many."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_MOST_POINTS_OF_A_SMALL_CASE = 1_000_000
_ROWS_AT_ONCE = 2**18
logger = logging.getLogger(__name__)

T = TypeVar("T")
_SECONDS_PER_LINE = 5.0


def is_large(points: int) -> bool:
    """Whether copies of a case with so many points, in double precision, would set a command's memory."""
    return points > _MOST_POINTS_OF_A_SMALL_CASE


def blocks(rows: int) -> list[slice]:
    """Consecutive slices that cover so many ``rows``, each a few megabytes of a table."""
    return [slice(first, min(first + _ROWS_AT_ONCE, rows)) for first in range(0, rows, _ROWS_AT_ONCE)]


def in_blocks(change: Callable[[Tensor], Tensor], table: Tensor) -> Tensor:
    """Return ``change(table)``, where ``change`` treats each row on its own. Its temporary copies stay small."""
    if torch.compiler.is_exporting() or len(table) <= _ROWS_AT_ONCE:
        return change(table)
    first = change(table[:_ROWS_AT_ONCE])
    result = first.new_empty(len(table), *first.shape[1:])
    result[:_ROWS_AT_ONCE] = first
    for rows in blocks(len(table))[1:]:
        result[rows] = change(table[rows])
    return result


def thinned_rows(rows: int, most: int | None = None) -> NDArray[np.int64]:
    """At most ``most`` of the ``rows``, by default as many as a small case has. They ascend, and are always the same.

    One is drawn from each run of equal length, because a plain stride could fall in step with the rows of a grid.
    """
    run = max(-(-rows // (most or _MOST_POINTS_OF_A_SMALL_CASE)), 1)
    return np.arange(rows // run) * run + np.random.default_rng(0).integers(run, size=rows // run)


def spaced_indices(count: int, most: int) -> list[int]:
    """Return at most ``most`` of the numbers below ``count``, spread evenly from the first to the last."""
    return sorted(set(np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()))


def announced(items: Sequence[T], work: str, unit: str) -> Iterator[T]:
    """Yield the ``items``, and log a line such as ``packing wing: 3 of 8 frames`` every few seconds."""
    last_line = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if (now := time.monotonic()) - last_line > _SECONDS_PER_LINE:
            logger.info(f"{work}: {done} of {len(items)} {unit}")
            last_line = now
