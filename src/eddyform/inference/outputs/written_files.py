"""The list of what ``predict`` has written to a folder, which tells its files from someone's data."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from eddyform.files.atomic import OWN_PREFIX
from eddyform.files.cache_file import digest, read_cache

LIST = f"{OWN_PREFIX}predictions"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Written:
    """One file or folder of a ``case``, or with None one that is about all cases."""

    case: str | None
    stamp: str

    def is_at(self, path: Path) -> bool:
        """Return whether ``path`` is still as it was written."""
        return os.path.lexists(path) and stamp_of(path) == self.stamp


def stamp_of(path: Path) -> str:
    """Return text that changes when a file is edited, replaced or added, but not when ``path`` is moved."""
    states = []
    for entry in sorted((path, *path.rglob("*"))):
        status = entry.lstat()
        state = (entry.is_symlink(),) if entry.is_dir() else (status.st_size, status.st_mtime_ns)
        states.append((entry.relative_to(path).as_posix(), *state))
    return digest(repr(states))


def read_list(folder: Path) -> dict[str, Written]:
    """Return the entries of ``folder`` by name. A damaged list has none, so that nothing is replaced on its word."""
    present = set(os.listdir(folder)) if os.path.isdir(folder) else set()
    try:
        listed = read_cache(folder / LIST, FORMAT_VERSION)["files"]
        return {name: Written(**entry) for name, entry in listed.items() if name in present}
    except (KeyError, TypeError, AttributeError):
        return {}


def write_list(folder: Path, entries: Mapping[str, Written]) -> Path:
    files = {name: asdict(entry) for name, entry in entries.items()}
    (folder / LIST).write_text(json.dumps({"format_version": FORMAT_VERSION, "files": files}))
    return folder / LIST
