"""Whole frames of a large case, joined from pieces in a temporary file."""

import mmap
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import IO

import numpy as np

from eddyform.core.errors import UserError
from eddyform.core.heap import release_heap
from eddyform.core.large import blocks
from eddyform.core.progress import announced
from eddyform.inference.frames import Frame

Steps = Iterator[list[Frame]]
"""At each step the frame of each member."""
_Key = tuple[int, int, str]  # the step, the member and the field


def joined_pieces(predict: Callable[[slice], Steps], points: int, fields: Collection[str], name: str) -> Steps:
    """The frames at all ``points``, of which ``predict`` gives some rows. Only ``fields`` are on those points.

    Each piece is rolled out to its end, so that what a model keeps for its queries is held for one piece only. The
    values wait in a file, because the frames of a rollout would not fit into memory together.
    """
    others: list[list[Frame]] = []
    with _temporary_file() as stream:
        file = _FrameFile(stream, points)
        for rows in announced(blocks(points), f"predicting {name}", "pieces"):
            for step, members in enumerate(predict(rows)):
                file.write(rows, {(step, at, key): own[key] for at, own in enumerate(members) for key in fields})
                if rows.start == 0:
                    others.append([{key: own[key] for key in own if key not in fields} for own in members])
        release_heap()
        mapped, arrays = file.mapped()
    for step in announced(range(len(others)), f"writing {name}", "steps"):
        yield [{key: arrays[step, at, key] for key in fields} | own for at, own in enumerate(others[step])]
        if hasattr(mmap, "MADV_DONTNEED"):  # which Windows lacks
            mapped.madvise(mmap.MADV_DONTNEED)  # Whoever still holds this frame has it read from the file again.


class _FrameFile:
    """Arrays [points, ...] of doubles, one after the other in ``stream``."""

    def __init__(self, stream: IO[bytes], points: int) -> None:
        self._stream, self._points, self._end = stream, points, 0
        self._places: dict[_Key, tuple[int, tuple[int, ...]]] = {}

    def write(self, rows: slice, arrays: Mapping[_Key, np.ndarray]) -> None:
        # Plain writes, because a full disk would crash a process that writes to a memory map.
        for key, given in arrays.items():
            values = np.ascontiguousarray(given, dtype=np.float64)
            if key not in self._places:
                self._places[key] = self._end, (self._points, *values.shape[1:])
                self._end += self._points * values[:1].nbytes
            self._stream.seek(self._places[key][0] + rows.start * values[:1].nbytes)
            self._stream.write(values.data)

    def mapped(self) -> tuple[mmap.mmap, dict[_Key, np.ndarray]]:
        """The file in memory, and each array in it. They stay valid when the stream is closed."""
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
