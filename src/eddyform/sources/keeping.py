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
from torch import Tensor

from eddyform.core.trees import flattened
from eddyform.files.cache_file import digest

Value = TypeVar("Value")

_SLOW_SECONDS = 0.005  # What is made sooner than this gains too little from a file.
_SHARE_OF_FREE_DISK = 0.25


class Keep:
    """Values by key, of which each process holds the first ``most_bytes`` in memory.

    Later ones go to files if they were slow to make. A loader's workers share those, and map them instead of reading
    them. The files go when the keep does. Nothing is ever dropped: samples come in random order, so the newest are no
    more likely to be asked for again.
    """

    def __init__(self, most_bytes: int) -> None:
        self._values: dict[Hashable, Callable[[], Any]] = {}
        self._most_bytes = self._room = most_bytes
        self._folder = Path(tempfile.gettempdir(), f"eddyform-{secrets.token_hex(8)}")
        self._least_free = (1 - _SHARE_OF_FREE_DISK) * shutil.disk_usage(self._folder.parent).free
        weakref.finalize(self, _remove, self._folder, os.getpid())
        _KEEPS.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_values": {}, "_room": self._most_bytes}

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The kept value itself, which must not be written to. One without tensors is not kept."""
        if key in self._values:
            return cast(Value, self._values[key]())
        if (file := self._folder / digest(repr(key))).exists():
            # Only this keep writes to the folder, so its files may hold any class.
            return cast(Value, torch.load(file, mmap=True, weights_only=False))
        started = time.perf_counter()
        value = make()
        if not (size := sum(each.nbytes for each in flattened(value)[0])):
            return value
        if size <= self._room:
            self._values[key], self._room = _holder_of(value), self._room - size
        elif time.perf_counter() - started > _SLOW_SECONDS:
            with suppress(OSError, RuntimeError):  # torch's word for a full disk. The value is then made again
                self._write(file, value, size)
        return value

    def _write(self, file: Path, value: object, size: int) -> None:
        if shutil.disk_usage(self._folder.parent).free - size > self._least_free:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            torch.save(value, unfinished := file.with_suffix(f".{os.getpid()}"))
            unfinished.replace(file)


_KEEPS: "weakref.WeakSet[Keep]" = weakref.WeakSet()


def remove_kept_files() -> None:
    """Remove the files of all keeps now. Whatever is asked for afterwards is made again."""
    for keep in list(_KEEPS):
        shutil.rmtree(keep._folder, ignore_errors=True)


def _holder_of(value: object) -> Callable[[], Any]:
    """What gives ``value`` again. Of a bare tensor it holds the memory alone, or kept frames would count as a leak."""
    if not isinstance(value, Tensor):
        return lambda: value
    dtype, place = value.dtype, (value.untyped_storage(), value.storage_offset(), value.shape, value.stride())
    return lambda: torch.empty(0, dtype=dtype).set_(*place)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a worker that was forked from it
        shutil.rmtree(folder, ignore_errors=True)
