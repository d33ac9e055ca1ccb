"""Where the classes that users name as kinds are imported from."""

import sys
from pathlib import Path


def find_own_kinds(*folders: Path) -> None:
    """In these folders, and before them in the working directory, which only `python -m` puts on the path."""
    for folder in map(str, (Path.cwd(), *folders)):
        if folder not in sys.path:
            sys.path.append(folder)
