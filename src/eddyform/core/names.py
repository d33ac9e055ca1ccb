"""Names of runs and of files."""

import os
import re
import secrets
import string
from pathlib import Path

from eddyform.core.errors import UserError

_RESERVED = ':*?"<>|' if os.name == "nt" else ""
_NOT_IN_A_FILE_NAME = re.compile(rf"^\.|^$|[/\\\x00-\x1f{_RESERVED}]")


def new_stage_id() -> str:
    """Return a random id. It starts with a letter, so that no YAML reader takes it for a number."""
    tail = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(7))
    return secrets.choice(string.ascii_lowercase) + tail


def user_path(text: object) -> Path:
    """Expand ``~`` as a shell does. ``Path.expanduser`` would raise for a ``~name`` that is nobody's."""
    return Path(os.path.expanduser(str(text)))


def as_file_name(name: str) -> str:
    """Turn a name from a file or a model into that of one visible entry of a folder."""
    return _NOT_IN_A_FILE_NAME.sub("_", name)


def inside(folder: Path, *parts: str | Path) -> Path:
    """Join the ``parts`` to ``folder``. Raises if they, or a link on the way, lead out of it."""
    path = folder.joinpath(*parts)
    if path.name == ".." or not Path(os.path.realpath(path.parent)).is_relative_to(os.path.realpath(folder)):
        raise UserError(f"{path} would lie outside {folder}. Change the name or the link that leads there.")
    return path
