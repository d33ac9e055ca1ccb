"""Where a command may write: never onto what it reads, and never together with another command."""

import errno
import os
import shutil
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from eddyform.core.errors import UserError
from eddyform.files.atomic import DRAFTS, OWN_PREFIX
from eddyform.files.cache_file import digest

_LOCK = f"{OWN_PREFIX}lock"


class Inputs:
    """The files and folders that a command reads. A ``flag`` is how the user names the command's destination."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._paths = list(paths)

    def holding(self, target: Path) -> Path | None:
        """Return the input that is or contains ``target``, if there is one."""
        places = _places(target)
        return next((path for path in self._paths if _identity(path) in places), None)

    def check_outside(self, target: Path, flag: str) -> None:
        """Raise if ``target`` is an input, or lies in one."""
        if (holder := self.holding(target)) is not None:
            raise _overlap(target, holder, flag)

    def check_apart(self, target: Path, flag: str) -> None:
        """Raise also if ``target`` contains an input, or if a link in an input leads to it."""
        self.check_outside(target, flag)
        if not os.path.lexists(target):
            return
        holders = (self._linked[place] for place in _places(target) if place in self._linked)
        if path := next(holders, None) or self._reached_through.get(_identity(target)):
            raise _overlap(target, path, flag)

    @cached_property
    def _linked(self) -> dict[Hashable, Path]:
        """The links at any depth in the inputs and in the folders that they lead to, by the identity of their ends."""
        links, seen = {}, set()
        waiting = [path for path in self._paths if os.path.isdir(path)]
        while waiting:
            folder = waiting.pop()
            if (identity := _identity(folder)) in seen:
                continue
            seen.add(identity)
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_symlink():
                        links[_identity(Path(entry))] = Path(entry)
                    if entry.is_dir():
                        waiting.append(Path(entry))
        return links

    @cached_property
    def _reached_through(self) -> dict[Hashable, Path]:
        """Each input and each link in one, by the identities of the folders that contain what it leads to."""
        return {place: path for path in (*self._linked.values(), *self._paths) for place in _places(path)}


@contextmanager
def claimed_file(file: Path, inputs: Inputs, flag: str, *, overwrite: bool) -> Iterator[None]:
    """Keep ``file`` for this command, which writes it with ``files.atomic``. Raises at once if it may not."""
    inputs.check_apart(file, flag)
    _check_free(file, flag, overwrite)
    with _locked(file.parent / f"{_LOCK}_{digest(file.name)}", file, flag):
        _check_free(file, flag, overwrite)  # another command may have finished meanwhile
        yield


@contextmanager
def claimed_folder(folder: Path, inputs: Inputs, flag: str) -> Iterator[None]:
    """Keep ``folder`` for this command, which fills it with ``files.atomic``. Raises at once if it may not."""
    inputs.check_outside(folder, flag)
    with _locked(folder / _LOCK, folder, flag):
        shutil.rmtree(folder / DRAFTS, ignore_errors=True)  # of a command that was killed
        try:
            yield
        finally:
            shutil.rmtree(folder / DRAFTS, ignore_errors=True)


def exists_already(path: Path, flag: str) -> UserError:
    return UserError(f"{path} exists already. Choose another {flag}, or add --overwrite.")


def _check_free(file: Path, flag: str, overwrite: bool) -> None:
    if os.path.exists(file) and not os.path.isfile(file):
        raise UserError(f"{file} is not a file, so it cannot be replaced. Choose another {flag}.")
    if os.path.lexists(file) and not overwrite:
        raise exists_already(file, flag)


@contextmanager
def _locked(lock_file: Path, target: Path, flag: str) -> Iterator[None]:
    """Hold a lock, and explain any failure to write. Nothing of it is left, nor are folders that stayed empty."""
    from filelock import FileLock, Timeout  # takes a tenth of a second to import

    try:
        with ExitStack() as stack:
            for folder in reversed([folder for folder in lock_file.parents if not os.path.lexists(folder)]):
                folder.mkdir(exist_ok=True)
                stack.callback(_remove_if_possible, folder)
            try:
                stack.enter_context(FileLock(lock_file, timeout=0))
            except OSError as error:
                if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):  # some network file systems have no locks
                    raise
            stack.callback(_remove_if_possible, lock_file)
            yield
    except Timeout as error:
        raise UserError(f"another eddyform command is writing to {target}. Wait for it, or end it.") from error
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"cannot write to {target}: {error}. Free some space, or choose another {flag}.") from error


def _remove_if_possible(path: Path) -> None:
    with suppress(OSError):
        (os.rmdir if path.is_dir() else os.unlink)(path)


def _identity(path: Path) -> Hashable:
    """Return what is equal for all names of one file, on a file system that ignores their case too."""
    with suppress(OSError):
        if (status := path.stat()).st_ino:
            return status.st_dev, status.st_ino
    return os.path.realpath(path)


def _places(path: Path) -> set[Hashable]:
    """Return the identities of what ``path`` leads to, and of the folders above that."""
    real = Path(os.path.realpath(path))
    return {_identity(place) for place in (real, *real.parents)}


def _overlap(target: Path, path: Path, flag: str) -> UserError:
    what = target if target == path else f"{target} overlaps with {path}, and that"
    return UserError(f"{what} is data that this command reads, which is never written to. Choose another {flag}.")
