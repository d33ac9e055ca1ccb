"""Printing one JSON object, with nothing else on standard output."""

import ctypes
import json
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
    finite = json.loads(json.dumps(contents), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2), flush=True)
