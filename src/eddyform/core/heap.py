"""Keeping large blocks of memory for reuse."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # from malloc.h
_MIB = 2**20


@contextmanager
def heap_kept(wanted: bool) -> Iterator[None]:
    """Keep freed memory for reuse. glibc would return each large tensor, and the next would fault in page by page.

    glibc's own adjustment of its limits cannot be switched on again, so they end at its highest values.
    """
    if not wanted or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2047 * _MIB)
    try:
        yield
    finally:
        for option, value in ((_MMAP_MAX, 65536), (_MMAP_THRESHOLD, 32 * _MIB), (_TRIM_THRESHOLD, 64 * _MIB)):
            libc.mallopt(option, value)
        libc.malloc_trim(0)


def release_heap() -> None:
    """Give the memory that has been freed back to the system, also while the heap is kept."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
