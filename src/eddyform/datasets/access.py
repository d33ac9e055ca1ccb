"""Where datasets are on this machine, how they are copied to a node's own disk, and how strict to be with them."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from filelock import FileLock

from eddyform.batch.spec import DataSpec
from eddyform.cases.cache import SpillCache
from eddyform.core.errors import DataError
from eddyform.core.world import World
from eddyform.datasets.splits import NO_PAST, Past
from eddyform.datasets.statistics import MeanAndStd, cached_moments, compute_moments
from eddyform.datasets.watch import DataWatch
from eddyform.files.cache_file import digest
from eddyform.sources.cases import side_files_in
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, sound_cases

logger = logging.getLogger(__name__)

_SMOKE_TEST_CASES = 4
CACHE = ".cache"  # below the output path, where every command finds it
_SIMULATIONS = "simulation_dataset"

# Such a file stands for the files around it.
_ENDINGS_OF_INDICES = (
    *(".foam", ".openfoam", ".pvd", ".series", ".vtm", ".vtmb", ".pvtu", ".pvtp", ".pvti", ".pvtr", ".pvts"),
    *(".case", ".encas", ".cas.h5", ".xdmf", ".xmf", ".nek5000"),
)


@dataclass(frozen=True, kw_only=True)
class DataAccess:
    """What a dataset's constructor is told about the machine and the run.

    Attributes:
        cache: A folder for derived values. The data itself is never written to.
        roots: The folder of each kind of data, by its key in ``static_config.yaml``.
        local_root: A node-local disk to copy data to, except for the keys in ``never_staged``.
        preloaded: The copy was made beforehand.
        smoke_test: Accept fewer cases and frames than asked for, and do no long preparation.
        stand_in: Use made-up data where the real data is absent.
        resumed: The description of the data in the checkpoint that the run goes on from.
        inherited: The description in a model which the run fine-tunes, whose units the training set keeps.
        past: What the split must respect of the weights that the run starts from.
        purpose: The run trains on this dataset, or scores it as held out, or only watches it.
        watch: Datasets add their cases to it, so that the run can tell when their files change.
        case_cache: Keeps the prepared cases of all datasets.
    """

    cache: Path
    world: World = field(default_factory=World)
    roots: Mapping[str, Path] = field(default_factory=dict)
    local_root: Path | None = None
    local_group: str | int | None = None
    never_staged: frozenset[str] = frozenset()
    preloaded: bool = False
    smoke_test: bool = False
    stand_in: bool = False
    resumed: DataSpec | None = None
    inherited: DataSpec | None = None
    past: Past = NO_PAST
    purpose: Literal["training", "held_out", "watched"] = "watched"
    watch: DataWatch = field(default_factory=DataWatch)
    case_cache: SpillCache = field(default_factory=SpillCache)
    _moments: dict[tuple[str, tuple[str, ...], bool], MeanAndStd] = field(default_factory=dict)

    def locate(
        self, key: str, name: str, global_root: Path | None, local_root: Path | None, source: str = ""
    ) -> Path | None:
        """Return the folder ``name`` under the root for ``key``, staged if asked. None calls for stand-in data.

        ``source`` tells someone who does not have the data how to get it.
        """
        root = global_root or self.roots.get(key)
        staged = local_root or (self.local_root / key if self.local_root and key not in self.never_staged else None)
        if staged is not None and self.preloaded:
            if not (staged / name).is_dir():
                raise DataError(f"--datasets_were_preloaded was given, but {staged / name} does not exist.")
            return staged / name
        if root is not None and (root / name).is_dir():
            return root / name if staged is None or self.smoke_test else self._stage(root / name, staged / name)
        absence = f"{root / name} does not exist" if root else f"no folder is set for the data '{name}'"
        if self.stand_in:
            logger.warning(f"USING STAND-IN DATA, because {absence}. The numbers of this run mean nothing.")
            return None
        raise DataError(
            f"{f'{absence}. {source}'.rstrip()} Set global_root on the dataset, or global_dataset_paths.{key} in "
            f"static_config.yaml, to the folder that holds '{name}'. --testrun works without the data."
        )

    def sound_cases(self, source: Source, cases: Sequence[str]) -> list[CaseSummary]:
        """Survey ``cases`` on one rank, and refuse any that has a problem."""
        return self.world.on_main(lambda: sound_cases(source, cases, self.cache))

    def moments(self, source: Source, cases: Sequence[str], *, central: bool) -> MeanAndStd:
        """Return the statistics of ``cases``, computed by one rank and shared by all datasets of the run."""
        key = (source.origin, tuple(cases), central)
        if key not in self._moments:
            self._moments[key] = self.world.on_main(
                lambda: (
                    compute_moments(source, cases[:_SMOKE_TEST_CASES], central=central)
                    if self.smoke_test
                    else cached_moments(source, cases, self.cache, central=central)
                )
            )
        return self._moments[key]

    def _stage(self, source: Path, copy: Path) -> Path:
        from kappadata.copying.folder import copy_folder_from_global_to_local  # takes seconds to import

        # Logged outside the lock, because any rank may make the copy, but only the main rank's log is shown.
        logger.info(f"staging {source} at {copy}")
        with _copying(source, copy, "Check local_dataset_path."):
            if copy_folder_from_global_to_local(source, copy, log_fn=logger.info).was_copied:
                _give_to_group(copy, self.local_group)
        return copy


@contextmanager
def _copying(source: Path, copy: Path, remedy: str) -> Iterator[None]:
    """The ranks and the jobs of one node queue here. The first copies, and the others find the copy."""
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(copy.with_name(f"{copy.name}.lock")):
            yield
    except (OSError, LookupError) as error:
        raise DataError(f"cannot copy {source} to {copy}: {str(error)[:300]}. {remedy}") from error


def _give_to_group(folder: Path, group: str | int | None) -> None:
    if group is not None:
        for path in (folder, *folder.rglob("*")):
            shutil.chown(path, group=group)


def staged(path: Path, access: DataAccess, fingerprint: Callable[[Path], str]) -> Path:
    """Return where a ``simulation_dataset`` reads ``path``. A place's ``fingerprint`` changes with any of its files.

    A copy is named by the fingerprint, so data that has changed is copied again, and never under a running job.
    """
    if access.local_root is None or _SIMULATIONS in access.never_staged or access.smoke_test:
        return path
    path, expected = Path(os.path.abspath(path)), access.world.on_main(lambda: fingerprint(path))
    root = access.local_root / _SIMULATIONS / digest(f"{path} {expected}")
    if not access.preloaded:
        # Any rank may make the copy, but only the main rank's log is shown. The others wait here until it has looked.
        access.world.on_main(lambda: _announce_copy_if_missing(path, root))
        remedy = (
            f"Check local_dataset_path, or set data_source_modes: {{{_SIMULATIONS}: global}} in static_config.yaml."
        )
        with _copying(path, root, remedy):
            if not root.exists():
                _copy(path, root, access.local_group)
    with suppress(DataError):  # no copy was made beforehand, or an index file points out of the folder
        if fingerprint(_inside(root, path)) == expected:
            return _inside(root, path)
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
        _give_to_group(draft, group)
        draft.rename(root)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
