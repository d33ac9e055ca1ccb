"""Whole frames of a case, joined from its blocks in a temporary file."""

import mmap
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np

from eddyform.cases.frames import Frames
from eddyform.core.errors import UserError
from eddyform.core.heap import release_heap
from eddyform.core.progress import announced

Steps = Iterator[list[Frames]]
"""At each step the frames of each member."""
_Key = tuple[int, int, str]  # the step, the member and the field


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
    elsewhere: list[list[Frames]] = []
    with _temporary_file() as stream:
        file = _FrameFile(stream, blocks[-1].stop)
        for block in announced(range(len(blocks)), f"predicting {name}", "pieces"):
            for step, members in enumerate(predict(block)):
                for member, frames in enumerate(members):
                    for field in fields:
                        file.write((step, member, field), blocks[block].start, frames.pop(field)[0])
                if block == 0:
                    elsewhere.append(members)
        release_heap()
        mapped, arrays = file.mapped()
    for step in announced(range(len(elsewhere)), f"writing {name}", "steps"):
        yield [
            {field: arrays[step, member, field][None] for field in fields} | frames
            for member, frames in enumerate(elsewhere[step])
        ]
        if hasattr(mmap, "MADV_DONTNEED"):  # Windows lacks it.
            mapped.madvise(mmap.MADV_DONTNEED)  # Whoever still holds this frame has it read from the file again.


class _FrameFile:
    """Arrays [points, ...] of doubles, one after the other in ``stream``."""

    def __init__(self, stream: IO[bytes], points: int) -> None:
        self._stream, self._points, self._end = stream, points, 0
        self._places: dict[_Key, tuple[int, tuple[int, ...]]] = {}

    def write(self, key: _Key, first_row: int, rows: np.ndarray) -> None:
        rows = np.ascontiguousarray(rows, dtype=np.float64)
        if key not in self._places:
            self._places[key] = self._end, (self._points, *rows.shape[1:])
            self._end += self._points * rows[:1].nbytes
        # These are plain writes, because a full disk would crash a process that writes to a memory map.
        self._stream.seek(self._places[key][0] + first_row * rows[:1].nbytes)
        self._stream.write(rows.data)

    def mapped(self) -> tuple[mmap.mmap, dict[_Key, np.ndarray]]:
        """Return the file as memory, and each array in it. They stay valid when the stream is closed."""
        self._stream.flush()
        memory = mmap.mmap(self._stream.fileno(), self._end)
        return memory, {key: np.ndarray(shape, float, memory, start) for key, (start, shape) in self._places.items()}


@contextmanager
def _temporary_file() -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile(prefix="eddyform_") as file:
            yield file
    except OSError as error:
        problem = f"cannot keep the pieces of a large prediction in {tempfile.gettempdir()}: {error.strerror or error}"
        raise UserError(f"{problem}. Free some space, or set TMPDIR to another folder.") from error
