"""Drafts in a claimed folder, so that each piece of the output is either whole or absent, whenever work ends."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from eddyform.core.names import inside
from eddyform.files.atomic import OWN_PREFIX

DRAFTS = f"{OWN_PREFIX}drafts"


def new_draft(root: Path) -> Path:
    """Create an empty folder, which is removed at the latest when the claim on ``root`` ends."""
    draft = root / DRAFTS / secrets.token_hex(8)
    draft.mkdir(parents=True)
    return draft


@contextmanager
def drafting(root: Path, target: Path) -> Iterator[Path]:
    """Give an empty folder, which replaces ``target`` if the block succeeds. ``root`` holds ``target``."""
    inside(root, target.relative_to(root))
    draft = new_draft(root)
    try:
        yield draft
        target.parent.mkdir(parents=True, exist_ok=True)
        publish(root, [(draft, target)], [target])
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def publish(root: Path, drafts: Sequence[tuple[Path, Path]], replaced: Iterable[Path]) -> None:
    """Take away what is ``replaced``, and then move each draft to its place. If a step fails, all are undone."""
    for draft, _ in drafts:
        for file in files_in(draft):
            _flush(file)
    discarded = new_draft(root)
    moves = [(path, discarded / str(number)) for number, path in enumerate(replaced) if os.path.lexists(path)]
    moves += drafts
    done = []
    try:
        for source, target in moves:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise
    shutil.rmtree(discarded, ignore_errors=True)


def discard(root: Path, folder: Path) -> None:
    """Remove ``folder``, if it exists, without ever leaving a part of it in its place."""
    publish(root, [], [inside(root, folder.relative_to(root))])


def files_in(path: Path) -> list[Path]:
    """List the files at any depth in a folder, or the file itself."""
    return [file for file in sorted((path, *path.rglob("*"))) if file.is_file()]


def _flush(file: Path) -> None:
    """Put a file on the disk. Otherwise a power cut could leave its new name with empty contents."""
    # Windows flushes only what is open for writing.
    if os.access(file, os.W_OK):
        with file.open("ab") as stream:
            os.fsync(stream.fileno())
