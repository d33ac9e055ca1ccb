"""Which cases are for training. Frames of one case resemble each other, so a case is never divided."""

import logging
import random
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from eddyform.core.errors import SettingError
from eddyform.core.schema import NonNegativeFloat
from eddyform.datasets.interior import spare_first
from eddyform.sources.cases import ManifestSplits
from eddyform.sources.source import Source
from eddyform.sources.survey import CaseSummary, survey

logger = logging.getLogger(__name__)

SplitSizes = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]


def split_cases(
    source: Source,
    sizes: SplitSizes | None,
    seed: int | None,
    *,
    interior: bool = False,
    cache: Path | None = None,
    notify: bool = True,
) -> dict[str, Sequence[str]]:
    """By ``train``, ``valid`` and ``test``.

    Args:
        interior: Holds out cases that are not needed to span the range of the parameters, and keeps duplicates
            together. That takes a survey of all cases, which the folder ``cache`` may hold already.
        notify: Says what is left out or missing.
    """
    splits: dict[str, Sequence[str]]
    asks_for_a_draw = seed is not None or interior
    if sizes is None and source.splits and not asks_for_a_draw:
        splits = dict(source.splits)
    elif sizes is None and source.splits and not isinstance(source.splits, ManifestSplits):
        key = "hold_out" if seed is None else "split_seed"
        raise SettingError(key, f"{source.origin} has splits of its own. Remove this, or set split_sizes.")
    else:
        if notify and sizes is None and source.splits:
            remedy = "To use them, remove split_seed and hold_out"
            logger.warning(f"{source.origin}: passing over the splits that its manifest lists. {remedy}")
        cases = list(source.cases)
        if asks_for_a_draw:
            random.Random(seed or 0).shuffle(cases)
        train, valid, test = _counts(sizes, source)
        if interior:
            splits = _split_inside(source, survey(source, cases, cache), (train, valid, test), sizes is None)
        else:
            splits = {"train": cases[:train], "valid": cases[train:][:valid], "test": cases[train + valid :][:test]}
    if notify and len(source.cases) == 1:
        logger.warning(
            f"{source.origin} has one case, so it is for training only, and no score says how far it carries"
        )
    if notify and (unused := len(source.cases) - sum(map(len, splits.values()))):
        logger.warning(f"{unused} of the {len(source.cases)} cases in {source.origin} are in no split")
    return splits


def _split_inside(
    source: Source, shuffled: Sequence[CaseSummary], counts: tuple[int, int, int], may_hold_out_fewer: bool
) -> dict[str, Sequence[str]]:
    """The test set chooses first. Where too few cases can be spared, an edge is held out only if it must be."""
    categories = [source.channels.index(each.channels[0]) for each in source.fields if each.type == "category"]
    # From the end, so that cases without parameters are split as by the shuffle alone.
    spare, needed = spare_first(shuffled[::-1], categories)
    left = deque([*spare, *needed])
    members: dict[str, set[str]] = {"train": set(), "valid": set(), "test": set()}
    for split, count in (("test", counts[2]), ("valid", counts[1])):
        while len(members[split]) < count and len(left) > min(counts[0], 1):
            if may_hold_out_fewer and members["test"] and len(left) <= len(needed):
                break
            members[split].update(case.name for case in left.popleft())
    room = sum(counts) - len(members["valid"]) - len(members["test"])
    while left and len(members["train"]) < max(room, min(counts[0], 1)):
        members["train"].update(case.name for case in left.pop())
    return {split: [case.name for case in shuffled if case.name in own] for split, own in members.items()}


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
