"""Names of runs and of files."""

import os
import secrets
import string
from pathlib import Path


def new_stage_id() -> str:
    """It starts with a letter, so that no YAML reader takes it for a number."""
    tail = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(7))
    return secrets.choice(string.ascii_lowercase) + tail


def user_path(text: object) -> Path:
    """``Path.expanduser`` would raise for a ``~name`` that is nobody's, which a shell leaves as it is."""
    return Path(os.path.expanduser(str(text)))
