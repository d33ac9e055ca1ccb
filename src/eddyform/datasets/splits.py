"""Which cases are for training. Frames of one case resemble each other, so a case is never divided."""

import logging
import random
from collections.abc import Sequence

from eddyform.core.errors import SettingError
from eddyform.core.schema import NonNegativeFloat
from eddyform.sources.source import Source

logger = logging.getLogger(__name__)

SplitSizes = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]


def split_cases(
    source: Source, sizes: SplitSizes | None, seed: int | None, *, interior: bool = False, notify: bool = True
) -> dict[str, Sequence[str]]:
    """By ``train``, ``valid`` and ``test``. ``notify`` says what is left out or missing."""
    if sizes is None and source.splits:
        if seed is not None:
            raise SettingError("split_seed", f"{source.origin} has splits of its own. Remove this, or set split_sizes.")
        splits = dict(source.splits)
    else:
        cases = list(source.cases)
        if seed is not None:
            random.Random(seed).shuffle(cases)
        train, valid, test = _counts(sizes, source)
        splits = {"train": cases[:train], "valid": cases[train:][:valid], "test": cases[train + valid :][:test]}
    if notify and len(source.cases) == 1:
        logger.warning(
            f"{source.origin} has one case, so it is for training only, and no score says how far it carries"
        )
    if notify and (unused := len(source.cases) - sum(map(len, splits.values()))):
        logger.warning(f"{unused} of the {len(source.cases)} cases in {source.origin} are in no split")
    return splits


def _counts(sizes: SplitSizes | None, source: Source) -> tuple[int, int, int]:
    count = len(source.cases)
    if sizes is None:
        tenth = max(count // 10, 1)
        valid = tenth if count > 2 else 0
        test = tenth if count > 1 else 0
        return count - valid - test, valid, test
    if all(float(size).is_integer() for size in sizes) and sum(sizes) > 1:
        if sum(sizes) > count:
            raise SettingError("split_sizes", f"asks for {sum(sizes):g} cases, but {source.origin} has {count}.")
        return int(sizes[0]), int(sizes[1]), int(sizes[2])
    if abs(sum(sizes) - 1) > 1e-6:
        raise SettingError("split_sizes", "must be three numbers of cases, or three fractions that add up to 1.")
    valid, test = (max(round(count * share), 1) if share > 0 else 0 for share in sizes[1:])
    return max(count - valid - test, 0), valid, test
