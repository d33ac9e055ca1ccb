"""Printing one JSON object, with nothing else on standard output."""

import ctypes
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

_STANDARD_OUTPUT, _STANDARD_ERROR = 1, 2


@contextmanager
def output_diverted() -> Iterator[None]:
    """Send all that is printed to standard error, also by the compiled code of a file's reader."""
    sys.stdout.flush()
    original = os.dup(_STANDARD_OUTPUT)
    os.dup2(_STANDARD_ERROR, _STANDARD_OUTPUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        # C keeps what it prints to a pipe until the process ends.
        ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
        os.dup2(original, _STANDARD_OUTPUT)
        os.close(original)


def print_json(contents: Mapping[str, Any]) -> None:
    """Print ``contents`` with null for NaN and infinity, which JSON lacks."""
    print(json.dumps(_finite(contents), indent=2, allow_nan=False), flush=True)


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
