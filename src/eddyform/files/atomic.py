"""Writing files and folders so that a crash or a full disk leaves the old contents or the new, never a mixture."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from eddyform.core.names import inside
from eddyform.files.text import guarded_cell, joined_rows

OWN_PREFIX = ".eddyform_"
DRAFT_SUFFIX = ".partial"
DRAFTS = f"{OWN_PREFIX}drafts"


def write_files(writers: Mapping[Path, Callable[[BinaryIO], object]]) -> None:
    """Write drafts of all files to the disk, and only then let each take its place, in the order given.

    Each draft is a new file, so nothing is written through a link, and several jobs may write one path at once.
    """
    drafts = {path: _draft_of(path) for path in writers}
    for path in writers:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        for path, write in writers.items():
            with drafts[path].open("xb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _draft_of(path: Path) -> Path:
    """Return a new name beside ``path``, with as much of its name as any file system has room for."""
    return path.with_name(f"{OWN_PREFIX}{secrets.token_hex(8)}_{path.name[-50:]}{DRAFT_SUFFIX}")


def write_text(path: Path, text: str) -> None:
    write_files({path: lambda file: file.write(text.encode(errors="backslashreplace"))})


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write the rows as CSV, in which text stays text and numbers stay numbers."""
    guarded = ([guarded_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    write_text(path, joined_rows(guarded))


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
