"""Where datasets are on this machine, and how strict to be with them."""

import logging
import shutil
from collections.abc import Mapping, Sequence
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
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, sound_cases

logger = logging.getLogger(__name__)

_SMOKE_TEST_CASES = 4


CACHE = ".cache"  # below the output path, where every command finds it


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
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            # The ranks and the jobs of one node queue here; the first copies and the others find the copy.
            with FileLock(copy.with_name(f"{copy.name}.lock")):
                result = copy_folder_from_global_to_local(source, copy, log_fn=logger.info)
                if result.was_copied and self.local_group is not None:
                    for path in (copy, *copy.rglob("*")):
                        shutil.chown(path, group=self.local_group)
        except (OSError, LookupError) as error:
            raise DataError(f"cannot copy {source} to {copy}: {error}. Check local_dataset_path.") from error
        return copy
