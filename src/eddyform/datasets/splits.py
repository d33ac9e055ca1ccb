"""Which cases are for training. Frames of one case resemble each other, so a case is never divided."""

import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from eddyform.batch.spec import CaseDigests
from eddyform.core.errors import SettingError, listed
from eddyform.core.schema import NonNegativeFloat
from eddyform.datasets.checks.repeats import with_their_copies
from eddyform.datasets.digests import cases_among
from eddyform.sources.cases import ManifestSplits
from eddyform.sources.deck_settings import STEP, job_of
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, survey
from eddyform.sources.survey.odd_cases import diverged_cases

logger = logging.getLogger(__name__)

SplitSizes = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]
Splits = dict[str, Sequence[str]]

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True, kw_only=True)
class Past:
    """What a split must respect of the weights that a run starts from.

    Attributes:
        trained_on: The cases that have trained them, which are never held out.
        splits: The split of each case in the run that this one continues.
    """

    trained_on: Sequence[CaseDigests] = ()
    splits: Mapping[str, str] = field(default_factory=dict)


NO_PAST = Past()


def split_cases(
    source: Source,
    sizes: SplitSizes | None,
    seed: int | None,
    *,
    past: Past = NO_PAST,
    reads_cases: bool = True,
    cache: Path | None = None,
    notify: bool = True,
) -> Splits:
    """Return the cases of ``train``, ``valid`` and ``test``.

    Neither a case that has diverged nor a copy or another load step of a training case is held out.

    Args:
        reads_cases: Finding those takes a survey, which the folder ``cache`` may hold already.
        notify: Says what is left out or missing.
    """
    stated = _stated_splits(source, sizes, seed, past, notify=notify)
    if stated is None:
        names = _candidates(source, sizes, seed, past)
    else:
        names = list(dict.fromkeys(name for cases in stated.values() for name in cases))
    summaries = survey(source, names, cache) if reads_cases else []
    diverged = {name: message for name, message in diverged_cases(source, summaries).items() if name not in past.splits}
    for message in diverged.values():
        logger.warning(message)
    usable = [name for name in names if name not in diverged]
    summaries = [case for case in summaries if case.name not in diverged and not case.problems]
    copies = _with_steps_together(with_their_copies(summaries), summaries)
    seen = cases_among(source, summaries, past.trained_on)

    if stated is None:
        counts = _counts(sizes, source, len(source.cases) - len(diverged))
        splits = _draw(usable, counts, past.splits, seen, copies)
        if lacking := _with_unseen_categories(source, summaries, splits["train"]):
            splits = _draw(usable, counts, {**dict.fromkeys(lacking, "train"), **past.splits}, seen, copies)
    else:
        splits = {split: [name for name in cases if name not in diverged] for split, cases in stated.items()}
    if notify and len(source.cases) == 1:
        logger.warning(
            f"{source.origin} has one case, so it is for training only, and no score says how far it carries"
        )
    if notify and (unused := len(source.cases) - len(diverged) - sum(map(len, splits.values()))):
        logger.warning(f"{unused} of the {len(source.cases)} cases in {source.origin} are in no split")

    trained = {copy for name in (*splits.get("train", ()), *seen) for copy in copies.get(name, [name])}
    for split in splits.keys() - {"train"}:
        splits[split] = without_trained(source, splits[split], trained)
    return splits


def folds_of(
    source: Source, cases: Sequence[str], count: int, trained_on: Sequence[CaseDigests], cache: Path | None
) -> list[list[str]]:
    """Deal the ``cases`` at random into ``count`` folds to hold out, by the rules of ``split_cases``."""
    summaries = survey(source, cases, cache)
    copies = _with_steps_together(with_their_copies(summaries), summaries)
    seen = cases_among(source, summaries, trained_on)
    groups = sorted({tuple(sorted(copies[name])) for name in cases if seen.isdisjoint(copies[name])})
    random.Random(0).shuffle(groups)
    folds = [[name for group in groups[first::count] for name in group] for first in range(count)]
    return [fold for fold in folds if 0 < len(fold) < len(cases)]


def without_trained(source: Source, cases: Sequence[str], trained: set[str]) -> list[str]:
    """Return the ``cases`` that can be scored, and say which cannot."""
    if left_out := [name for name in cases if name in trained]:
        reason = "the model is trained on the same data"
        logger.warning(f"{source.origin}: not scoring {listed(left_out, 4)}, because {reason}")
    return [name for name in cases if name not in trained]


def _stated_splits(
    source: Source, sizes: SplitSizes | None, seed: int | None, past: Past, *, notify: bool
) -> Splits | None:
    """Return the files' own splits, if they are the ones to use."""
    if sizes is not None or not source.splits:
        return None
    stated: Splits = dict(source.splits)
    members = {split: set(cases) for split, cases in stated.items()}
    present = set(source.cases)
    if any(name in present and name not in members.get(split, ()) for name, split in past.splits.items()):
        return None  # a resumed run keeps the splits that it recorded
    if seed is None:
        return stated
    if not isinstance(source.splits, ManifestSplits):
        raise SettingError("split_seed", f"{source.origin} has splits of its own. Remove this, or set split_sizes.")
    if notify:
        remedy = "To use them, remove split_seed and hold_out"
        logger.warning(f"{source.origin}: passing over the splits that its manifest lists. {remedy}")
    return None


def _candidates(source: Source, sizes: SplitSizes | None, seed: int | None, past: Past) -> list[str]:
    """Return the cases that may get into a split, in the order of the draw. The others need not be read."""
    names = list(source.cases)
    if seed is not None:
        random.Random(seed).shuffle(names)
    wanted = sum(_counts(sizes, source, len(names)).values())
    if past.trained_on and not past.splits:
        return names
    return [name for place, name in enumerate(names) if place < wanted or name in past.splits]


def _draw(
    names: Sequence[str],
    counts: Mapping[str, int],
    fixed: Mapping[str, str],
    seen: set[str],
    copies: Mapping[str, Sequence[str]],
) -> Splits:
    """Fill the test and the valid set from the end of ``names``, and train on the rest.

    A case that is ``fixed`` to a split gets into no other, and one that the weights have ``seen`` is not drawn.
    Copies of a case go with it.
    """
    members = {split: [name for name in names if fixed.get(name) == split] for split in SPLITS}
    taken = {copy for name in (*fixed, *seen) for copy in copies.get(name, [name])}
    free = []
    for name in names:
        if name not in taken:
            free.append(copies.get(name, [name]))
            taken.update(free[-1])

    wanted = {split: counts[split] for split in ("test", "valid")}
    open_places = sum(max(count - len(members[split]), 0) for split, count in wanted.items())
    if 1 < (free_cases := sum(map(len, free))) < open_places:
        # Few cases are new to the weights, and training must get its share of those.
        wanted = {split: max(count * free_cases // (2 * open_places), 1) for split, count in wanted.items() if count}
    kept_for_training = int(counts["train"] > 0 and not members["train"] and not seen)
    for split, count in wanted.items():
        while len(members[split]) < count and len(free) > kept_for_training:
            members[split] += free.pop()

    held_out = {*members["valid"], *members["test"]}
    training = dict.fromkeys([*members["train"], *names])
    members["train"] = [name for name in training if name not in held_out][: sum(counts.values()) - len(held_out)]
    places = {name: place for place, name in enumerate(names)}
    return {split: sorted(cases, key=places.__getitem__) for split, cases in members.items()}


def _with_steps_together(copies: Mapping[str, list[str]], summaries: Sequence[CaseSummary]) -> dict[str, list[str]]:
    """Join the load steps of one job, such as ``job_step1`` and ``job_step2``, which share its shape."""
    jobs: dict[str, list[str]] = {}
    for case in summaries:
        if STEP in case.parameters:
            jobs.setdefault(job_of(case.name), []).append(case.name)
    groups = dict(copies)
    for steps in jobs.values():
        together = list(dict.fromkeys(name for step in steps for name in groups[step]))
        groups |= dict.fromkeys(together, together)
    return groups


def _with_unseen_categories(source: Source, summaries: Sequence[CaseSummary], training: Sequence[str]) -> list[str]:
    """Return a case for each category whose highest value no training case has. A model could not read it."""
    trained_on = set(training)
    lacking = []
    for category in source.fields:
        if category.type == "category" and summaries and training:
            column = source.channels.index(category.channels[0])
            highest = max(case.maximum[column] for case in summaries)
            holders = [case.name for case in summaries if case.maximum[column] == highest]
            if trained_on.isdisjoint(holders):
                lacking.append(holders[0])
    return lacking


def _counts(sizes: SplitSizes | None, source: Source, count: int) -> dict[str, int]:
    """Return the size of each split, where ``count`` of the source's cases can be used."""
    if sizes is None:
        tenth = max(count // 10, 1)
        valid = tenth if count > 2 else 0
        test = tenth if count > 1 else 0
    elif all(float(size).is_integer() for size in sizes) and sum(sizes) > 1:
        if sum(sizes) > len(source.cases):
            problem = f"asks for {sum(sizes):g} cases, but {source.origin} has {len(source.cases)}."
            raise SettingError("split_sizes", problem)
        return dict(zip(SPLITS, map(int, sizes), strict=True))
    elif abs(sum(sizes) - 1) > 1e-6:
        raise SettingError("split_sizes", "must be three numbers of cases, or three fractions that add up to 1.")
    else:
        valid, test = (max(round(count * share), 1) if share > 0 else 0 for share in sizes[1:])
    return {"train": max(count - valid - test, 0), "valid": valid, "test": test}
