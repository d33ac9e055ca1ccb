"""Where the classes that users name as kinds are imported from."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eddyform.core.registry import TRUSTS_CODE


def find_own_kinds(*folders: Path) -> None:
    """In these folders, and before them in the working directory, which only `python -m` puts on the path."""
    if not TRUSTS_CODE.get():
        return  # a library that tries to import an optional package would find a file of that name there
    for folder in map(str, (Path.cwd(), *folders)):
        if folder not in sys.path:
            sys.path.append(folder)


@contextmanager
def own_kinds(*, trusted: bool) -> Iterator[None]:
    """Find the classes that a model or a run folder names if they are ``trusted``, and else refuse all of them."""
    token = TRUSTS_CODE.set(trusted)
    try:
        find_own_kinds()
        yield
    finally:
        TRUSTS_CODE.reset(token)
