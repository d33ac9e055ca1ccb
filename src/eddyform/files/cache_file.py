"""Derived values in JSON files. Losing one costs only time, so no failure here is an error."""

import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eddyform.files.atomic import write_text

logger = logging.getLogger(__name__)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]


def read_cache(file: Path, version: int) -> dict[str, Any]:
    """Return the cached values, which are empty if the file is absent, damaged or of another version."""
    try:
        stored = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return {}
    return stored if isinstance(stored, dict) and stored.get("format_version") == version else {}


def write_cache(file: Path, version: int, contents: Mapping[str, Any]) -> None:
    try:
        write_text(file, json.dumps({"format_version": version, **contents}))
    except OSError as error:
        logger.warning(f"cannot cache the statistics in {file.parent} ({error.strerror}); they will be computed again")
