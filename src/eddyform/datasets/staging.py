"""Copying the files of a ``simulation_dataset`` to a node's own disk."""

import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from eddyform.core.errors import DataError
from eddyform.datasets.access import DataAccess
from eddyform.files.cache_file import digest
from eddyform.sources.cases import side_files_in

logger = logging.getLogger(__name__)

_KEY = "simulation_dataset"

# Such a file stands for the files around it.
_ENDINGS_OF_INDICES = (
    *(".foam", ".openfoam", ".pvd", ".series", ".vtm", ".vtmb", ".pvtu", ".pvtp", ".pvti", ".pvtr", ".pvts"),
    *(".case", ".encas", ".cas.h5", ".xdmf", ".xmf", ".nek5000"),
)


def staged(path: Path, access: DataAccess, fingerprint: Callable[[Path], str]) -> Path:
    """Return where to read ``path`` from. ``fingerprint`` of a place changes with any file that is read there.

    A copy is named by the fingerprint, so data that has changed is copied again, and never under a running job.
    """
    if access.local_root is None or _KEY in access.never_staged or access.smoke_test:
        return path
    path, expected = Path(os.path.abspath(path)), access.world.on_main(lambda: fingerprint(path))
    root = access.local_root / _KEY / digest(f"{path} {expected}")
    if not access.preloaded:
        # Any rank may make the copy, but only the main rank's log is shown. The others wait here until it has looked.
        access.world.on_main(lambda: _announce_copy_if_missing(path, root))
        try:
            root.parent.mkdir(parents=True, exist_ok=True)
            # The ranks and the jobs of one node queue here; the first copies and the others find the copy.
            with FileLock(root.with_suffix(".lock")):
                if not root.exists():
                    _copy(path, root, access.local_group)
        except (OSError, LookupError) as error:
            remedy = f"Check local_dataset_path, or set data_source_modes: {{{_KEY}: global}} in static_config.yaml."
            raise DataError(f"cannot copy {path} to {root}: {str(error)[:300]}. {remedy}") from error
    try:
        if fingerprint(_inside(root, path)) == expected:
            return _inside(root, path)
    except DataError:
        pass  # no copy was made beforehand, or an index file points out of the folder
    logger.warning(f"{root} does not have all the files of {path}, so they are read where they are")
    return path


def _announce_copy_if_missing(path: Path, root: Path) -> None:
    if not os.path.exists(root):
        logger.info(f"copying {path} to {root}")


def _inside(root: Path, path: Path) -> Path:
    """The whole path is mirrored, because cases take their names and their parameters from the folders above them."""
    return root / path.relative_to(path.anchor)


def _copy(path: Path, root: Path, group: str | int | None) -> None:
    whole = path.parent if path.name.lower().endswith(_ENDINGS_OF_INDICES) and path.is_file() else path
    if root.resolve().is_relative_to(whole.resolve()):
        raise OSError("the copy would be inside the data")
    draft = root.with_suffix(".partial")
    shutil.rmtree(draft, ignore_errors=True)  # of a job that was killed
    try:
        _inside(draft, whole).parent.mkdir(parents=True)
        (shutil.copytree if whole.is_dir() else shutil.copy2)(whole, _inside(draft, whole))
        for folder in whole.parents[:2]:
            for file in side_files_in(folder):
                shutil.copy2(file, _inside(draft, file))
        if group is not None:
            for copied in (draft, *draft.rglob("*")):
                shutil.chown(copied, group=group)
        draft.rename(root)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
