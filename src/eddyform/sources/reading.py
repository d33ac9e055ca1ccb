"""Messages for files that a library cannot read."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eddyform.core.errors import DataError, UserError

# How the libraries say that a file ends before its contents do.
_ENDS_EARLY = re.compile(
    r"EOFError|\bEOF\b|truncated|premature|unexpected end|end of file|too short|no element found|unclosed token"
    r"|ended before|central directory|not enough|could not read bytes",
    re.IGNORECASE,
)


def remedy_for(path: Path, cause: str) -> str:
    """Return the remedy for an unreadable file. It speaks of a truncated file only where there is a sign of one."""
    if path.is_file() and path.stat().st_size == 0:
        return "The file is empty. Write or copy it again."
    if _ENDS_EARLY.search(cause) or _is_zip_without_its_end(path):
        return "It seems to be cut short. Write or copy it again."
    return "Check that its own program opens it, and write it again."


def _is_zip_without_its_end(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"PK" and not zipfile.is_zipfile(file)


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into a message that names the file."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except FileNotFoundError:
        raise DataError(f"{path} is missing. Restore it, or move the case away.") from None
    except PermissionError:
        raise DataError(f"{path} may not be read by you. Change its permissions.") from None
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"
        raise DataError(f"{path} is not {what} ({cause}). {remedy_for(path, cause)}") from error
