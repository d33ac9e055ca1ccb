"""Tuning this process for torch: a quicker import, threads that share a busy machine, and memory kept for reuse."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Every operation waits for its slowest thread. By default the others spin for milliseconds meanwhile, on the very
# cores that the slow one needs. Waiting less changes no result, whereas using fewer threads would change the rounding.
_SPINS_BEFORE_SLEEPING = "1000"
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # from malloc.h
_MIB = 2**20


@contextmanager
def importing_torch() -> Iterator[None]:
    """Keep the cycle collector away from what is imported inside, which it would search again and again in vain.

    What is alive at the end is never searched again, so a process that may already hold tensors is left as it is.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS_BEFORE_SLEEPING)  # OpenMP reads it when torch is imported
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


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
