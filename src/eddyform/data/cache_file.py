"""Derived values in JSON files. Losing one costs only time, so no failure here is an error."""

import hashlib
import json
import logging
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]


def read_cache(file: Path, version: int) -> dict[str, Any]:
    """Empty if the file is absent, damaged or of another version."""
    try:
        stored = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return {}
    return stored if isinstance(stored, dict) and stored.get("format_version") == version else {}


def write_cache(file: Path, version: int, contents: Mapping[str, Any]) -> None:
    # Jobs on several machines may share the folder, and their process ids can coincide.
    draft = file.with_suffix(f".{secrets.token_hex(4)}.tmp")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps({"format_version": version, **contents}))
        draft.replace(file)
    except OSError as error:
        logger.warning(f"cannot cache the statistics in {file.parent} ({error.strerror}); they will be computed again")
    finally:
        with suppress(OSError):
            draft.unlink()
