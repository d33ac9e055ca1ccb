"""Whole frames of a case, joined from its blocks in a temporary file."""

import mmap
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import product
from typing import IO

import numpy as np

from eddyform.cases.frames import Frames
from eddyform.core.errors import UserError
from eddyform.core.heap import release_heap
from eddyform.core.progress import announced

Steps = Iterator[list[Frames]]
"""At each step the frames of each member."""
_Places = dict[tuple[int, int, str], tuple[int, tuple[int, ...]]]
"""The first byte and the shape of each array, by its step, member and field."""


def joined_blocks(
    predict: Callable[[int], Steps], blocks: Sequence[slice], fields: Collection[str], name: str
) -> Steps:
    """Yield the frames of one design at all points, of which ``predict`` gives a block. Only ``fields`` lie on those.

    Each block is rolled out to its end, so that what a model keeps for its queries is held for one block only. The
    values wait in a file, because the frames of a rollout would not fit into memory together.
    """
    if len(blocks) == 1:  # There is nothing to join, so no step has to wait.
        yield from predict(0)
        return
    try:
        with tempfile.TemporaryFile(prefix="eddyform_") as stream:
            places, elsewhere = _write_blocks(stream, predict, blocks, fields, name)
            memory = mmap.mmap(stream.fileno(), 0)  # It stays valid when the stream is closed.
    except OSError as error:
        problem = f"cannot keep the pieces of a large prediction in {tempfile.gettempdir()}: {error.strerror or error}"
        raise UserError(f"{problem}. Free some space, or set TMPDIR to another folder.") from error
    release_heap()
    arrays = {key: np.ndarray((1, *shape), float, memory, start) for key, (start, shape) in places.items()}
    for step in announced(range(len(elsewhere)), f"writing {name}", "steps"):
        yield [
            {field: arrays[step, member, field] for field in fields} | frames
            for member, frames in enumerate(elsewhere[step])
        ]
        if hasattr(mmap, "MADV_DONTNEED"):  # Windows lacks it.
            memory.madvise(mmap.MADV_DONTNEED)  # Whoever still holds this frame has it read from the file again.


def _write_blocks(
    stream: IO[bytes], predict: Callable[[int], Steps], blocks: Sequence[slice], fields: Collection[str], name: str
) -> tuple[_Places, list[list[Frames]]]:
    """Write the ``fields`` as doubles. Return their places, and each member's other values at each step."""
    places: _Places = {}
    elsewhere, points, end = [], blocks[-1].stop, 0
    for block in announced(range(len(blocks)), f"predicting {name}", "pieces"):
        for step, members in enumerate(predict(block)):
            for (member, frames), field in product(enumerate(members), fields):
                rows = np.ascontiguousarray(frames.pop(field)[0], dtype=np.float64)
                if block == 0:
                    places[step, member, field] = end, (points, *rows.shape[1:])
                    end += points * rows[:1].nbytes
                # These are plain writes, because a full disk would crash a process that writes to a memory map.
                stream.seek(places[step, member, field][0] + blocks[block].start * rows[:1].nbytes)
                stream.write(rows.data)
            if block == 0:
                elsewhere.append(members)
    stream.flush()
    return places, elsewhere
