"""Keeping other processes out of a folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock


@contextmanager
def exclusively(file: Path) -> Iterator[bool]:
    """Lock ``file`` without waiting, and yield whether that succeeded. The lock ends with the process at the latest.

    It is a POSIX lock where those exist, because the flock that filelock takes holds only within one node on GPFS.
    Raises OSError on a file system without locks.
    """
    if not filelock.has_fcntl:
        lock = filelock.FileLock(file)
        with suppress(filelock.Timeout):
            lock.acquire(blocking=False)
        try:
            yield lock.is_locked
        finally:
            lock.release()
        return
    import fcntl  # which Windows lacks

    with file.open("ab") as stream:
        try:
            fcntl.lockf(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        except (BlockingIOError, PermissionError):
            is_locked = False
        yield is_locked
