"""Output folders that are filled piece by piece, so that a piece is either whole or absent, whenever work ends."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eddyform.core.errors import UserError

DRAFTS = ".eddyform_drafts"


@contextmanager
def claimed(root: Path) -> Iterator[None]:
    """Create ``root``, keep other commands out of it, and clear away the drafts of any that was killed."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(root, os.O_RDONLY)
    except OSError as error:
        raise _unwritable(root, error) from error
    try:
        _lock(descriptor, root)
        shutil.rmtree(root / DRAFTS, ignore_errors=True)
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise _unwritable(root, error) from error
        finally:
            shutil.rmtree(root / DRAFTS, ignore_errors=True)
    finally:
        os.close(descriptor)


@contextmanager
def drafting(root: Path, target: Path) -> Iterator[Path]:
    """An empty folder, which replaces ``target`` if the block succeeds. ``root`` is claimed and holds ``target``."""
    draft = _new_draft(root)
    draft.mkdir()
    try:
        yield draft
        for file in draft.rglob("*"):
            _flush(file)
        target.parent.mkdir(parents=True, exist_ok=True)
        discard(root, target)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def discard(root: Path, folder: Path) -> None:
    """Remove ``folder``, if it exists, without ever leaving a part of it in its place."""
    if folder.exists():
        shutil.rmtree(folder.rename(_new_draft(root)), ignore_errors=True)


def _new_draft(root: Path) -> Path:
    (root / DRAFTS).mkdir(exist_ok=True)
    return root / DRAFTS / secrets.token_hex(8)


def _flush(path: Path) -> None:
    """Otherwise a power cut could leave the new name with empty contents."""
    if path.is_file():
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _lock(descriptor: int, root: Path) -> None:
    with suppress(OSError):  # some network file systems have no locks
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another eddyform command is writing to {root}. Wait for it, or end it.") from None


def _unwritable(root: Path, error: OSError) -> UserError:
    return UserError(f"cannot write to {root}: {error}. Put that right, or choose another folder.")
