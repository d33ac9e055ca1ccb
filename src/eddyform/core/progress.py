"""Telling the user how far a long piece of work has come."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")
_SECONDS_PER_LINE = 5.0


def announced(items: Sequence[T], work: str, unit: str) -> Iterator[T]:
    """Yield the ``items``, and log a line such as ``packing wing: 3 of 8 frames`` every few seconds."""
    last_line = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if (now := time.monotonic()) - last_line > _SECONDS_PER_LINE:
            logger.info(f"{work}: {done} of {len(items)} {unit}")
            last_line = now
