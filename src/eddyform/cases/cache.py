"""Keeping what is slow to read or to derive: in memory while there is room, and then in a temporary folder."""

import os
import secrets
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import torch

from eddyform.core.trees import flattened
from eddyform.files.cache_file import digest
from eddyform.sources.rows import RowReader

Value = TypeVar("Value")

_MOST_BYTES = 2**30
_SLOW_SECONDS = 0.005  # What is made sooner than this gains too little from a file.
_SHARE_OF_FREE_DISK = 0.25


class SpillCache:
    """Holds values by key: in each process the first ``most_bytes`` in memory, or all of them for None.

    Later values go to files if they were slow to make. A loader's workers share those files, and map them instead of
    reading them. The files go when the cache does. Nothing is ever dropped: samples come in random order, so the newest
    are no more likely to be asked for again.

    Attributes:
        num_tensors: How many tensors it holds in memory.
    """

    def __init__(self, most_bytes: int | None = _MOST_BYTES) -> None:
        self._values: dict[Hashable, Any] = {}
        self._most_bytes = most_bytes
        self._used_bytes = self.num_tensors = 0
        if most_bytes is None:
            return
        self._folder = Path(tempfile.gettempdir(), f"eddyform-{secrets.token_hex(8)}")
        self._least_free = (1 - _SHARE_OF_FREE_DISK) * shutil.disk_usage(self._folder.parent).free
        weakref.finalize(self, _remove, self._folder, os.getpid())
        _CACHES.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_values": {}, "_used_bytes": 0, "num_tensors": 0}

    def get(self, key: Hashable, make: Callable[..., Value], *arguments: object) -> Value:
        """Return the value of ``key``, which is ``make(*arguments)``. It is shared, and must not be written to."""
        if key in self._values:
            return cast(Value, self._values[key])
        if self._most_bytes is None:
            return cast(Value, self._values.setdefault(key, make(*arguments)))
        file = os.path.join(self._folder, digest(repr(key)))  # pathlib would take longer than a small frame does
        if os.path.exists(file):
            # Only this cache writes to the folder, so its files may hold any class.
            return cast(Value, torch.load(file, mmap=True, weights_only=False))
        started = time.perf_counter()
        value = make(*arguments)
        if isinstance(value, RowReader):  # It may hold a file open, and reads faster than any cache.
            return value
        tensors, _ = flattened(value)
        size = sum(tensor.nbytes for tensor in tensors)
        if self._used_bytes + size <= self._most_bytes:
            self._values[key] = value
            self._used_bytes += size
            self.num_tensors += len(tensors)
        elif time.perf_counter() - started > _SLOW_SECONDS:
            with suppress(OSError, RuntimeError):  # torch's word for a full disk. The value is then made again.
                self._write(Path(file), value, size)
        return value

    def _write(self, file: Path, value: object, size: int) -> None:
        if shutil.disk_usage(self._folder.parent).free - size > self._least_free:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            unfinished = file.with_suffix(f".{os.getpid()}")
            torch.save(value, unfinished)
            unfinished.replace(file)


_CACHES: "weakref.WeakSet[SpillCache]" = weakref.WeakSet()


def count_cached_tensors() -> int:
    """Return how many tensors all caches of this process hold, which are no leak."""
    return sum(cache.num_tensors for cache in _CACHES)


def remove_spilled_files() -> None:
    """Remove the files of all caches now. Whatever is asked for afterwards is made again."""
    for cache in list(_CACHES):
        shutil.rmtree(cache._folder, ignore_errors=True)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a worker that was forked from it
        shutil.rmtree(folder, ignore_errors=True)
