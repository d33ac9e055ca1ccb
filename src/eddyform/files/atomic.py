"""Writing files so that a crash or a full disk leaves the old contents or the new, never a mixture."""

import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

from eddyform.files.csv_text import guarded_cell, joined_rows

OWN_PREFIX = ".eddyform_"
DRAFT_SUFFIX = ".partial"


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
