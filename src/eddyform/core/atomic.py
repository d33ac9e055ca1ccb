"""Writing files so that a crash or a full disk leaves the old contents or the new, never a mixture."""

import csv
import io
import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

DRAFT_SUFFIX = ".partial"


def write_files(writers: Mapping[Path, Callable[[BinaryIO], object]], *, shared: bool = False) -> None:
    """Write drafts of all files to the disk, and only then let each take its place, in the order given.

    Files that are ``shared`` may be written by several jobs at once, so each of those gets drafts of its own.
    """
    mark = f".{secrets.token_hex(4)}" if shared else ""
    drafts = {path: path.with_name(f"{path.name}{mark}{DRAFT_SUFFIX}") for path in writers}
    try:
        for path, write in writers.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafts[path].open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, shared: bool = False) -> None:
    write_files({path: lambda file: file.write(text.encode(errors="backslashreplace"))}, shared=shared)


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """As CSV."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    write_text(path, text.getvalue())
