"""Reading parts of arrays from files that someone may cut short or replace while a run is using them.

Touching a memory map beyond the end of its file kills the process with SIGBUS, where a plain read only comes up short.
"""

import math
import os
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

import numpy as np

_ALL = slice(None)


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read the shape, whether the order is Fortran's, and the type of the .npy array that ``stream`` is at."""
    major, _ = np.lib.format.read_magic(stream)
    return (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(stream)


class StoredArray:
    """An array in NumPy's format, which begins at the byte ``offset`` of ``file``. Indexing it gives a copy."""

    def __init__(self, file: Path, offset: int = 0) -> None:
        with file.open("rb") as stream:
            stream.seek(offset)
            self.shape, self._fortran, self.dtype = read_header(stream)
            self._start, self._file_size = stream.tell(), os.fstat(stream.fileno()).st_size
        self._file = file
        if not self.dtype.hasobject and self._start + math.prod(self.shape) * self.dtype.itemsize > self._file_size:
            raise EOFError(f"{file.name} is too short for its shape {self.shape}")

    def __getitem__(self, index: Any) -> np.ndarray:
        _check_size(self._file, self._file_size)
        index = index if isinstance(index, tuple) else (index,)
        leading = list(takewhile(lambda pick: isinstance(pick, int), index))
        if self._fortran or any(not isinstance(pick, slice) or pick != _ALL for pick in index[len(leading) :]):
            # These values are scattered over the file, and a map reads only the pages that hold them.
            mapped = np.memmap(self._file, self.dtype, "r", self._start, self.shape, "F" if self._fortran else "C")
            return np.array(mapped[index])
        shape, block = self.shape[len(leading) :], 0
        for pick, length in zip(leading, self.shape, strict=False):
            block = block * length + range(length)[pick]
        count = math.prod(shape)
        values = np.fromfile(self._file, self.dtype, count, offset=self._start + block * count * self.dtype.itemsize)
        if len(values) < count:
            raise EOFError(f"{self._file.name} ends before its values do")
        return values.reshape(shape)


class MappedArray:
    """An array that a library has mapped from ``file``. Indexing it gives a copy."""

    def __init__(self, file: Path, values: Any) -> None:
        self.shape, self.dtype = values.shape, values.dtype
        self._file, self._file_size, self._values = file, file.stat().st_size, values

    def __getitem__(self, index: Any) -> np.ndarray:
        _check_size(self._file, self._file_size)
        return np.array(self._values[index])


def _check_size(file: Path, expected: int) -> None:
    if (size := os.stat(file).st_size) != expected:
        raise EOFError(f"{file.name} had {expected} bytes when it was opened, and now has {size}")
