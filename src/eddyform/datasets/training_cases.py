"""What a run takes from the cases of a source: its splits, and its doubts about them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from eddyform.batch.spec import DataSpec
from eddyform.cases.conforming import with_names_of
from eddyform.core.errors import DataError, SettingError, listed, suggest
from eddyform.datasets.access import DataAccess
from eddyform.datasets.checks.study import check_study
from eddyform.datasets.digests import case_digests, cases_among, joined
from eddyform.datasets.fitting.constants import other_constants
from eddyform.datasets.fitting.misstated_shapes import check_shape_parameters
from eddyform.datasets.splits import Splits, SplitSizes, split_cases, without_trained
from eddyform.sources.layout import Layout
from eddyform.sources.opening import how_read
from eddyform.sources.source import Source
from eddyform.sources.survey.case_summary import CaseSummary
from eddyform.sources.survey.cases import survey
from eddyform.sources.survey.odd_cases import diverged_cases

logger = logging.getLogger(__name__)


def choose_splits(
    access: DataAccess,
    source: Source,
    reference: DataSpec | None,
    split: str,
    sizes: SplitSizes | None,
    seed: int | None,
    cases: Sequence[str] | None,
) -> Splits:
    """Return the cases of ``split``, and those of the other splits if the statistics may come from there."""
    splits: Splits = {}
    if cases is not None:
        if unknown := sorted(set(cases) - set(source.cases)):
            hint = suggest(unknown[0], source.cases)
            raise SettingError("cases", f"{source.origin} has no case '{unknown[0]}'. {hint}")
        splits[split] = cases
    elif split != "all" or reference is None:
        options = {"reads_cases": not access.smoke_test, "notify": reference is None}
        splits = access.world.on_main(
            lambda: split_cases(source, sizes, seed, past=access.past, cache=access.cache, **options)
        )
    if split == "all" and cases is None:
        splits[split] = _all_usable_cases(access, source, reference)
    if splits.get(split):
        return splits
    if len(source.cases) == 1:
        raise SettingError("split", f"{source.origin} has no case for '{split}'. One case cannot be split.")
    raise SettingError(
        "split",
        f"{source.origin} has no case for '{split}'. Choose another, or set split_sizes. Cases that have trained the "
        "model, and their copies, are never held out.",
    )


def with_training_cases(access: DataAccess, spec: DataSpec, source: Source, cases: Sequence[CaseSummary]) -> DataSpec:
    """Add the digests of the ``cases`` to those of the weights that the run starts from."""
    if access.resumed is not None and not access.resumed.trained_on:
        return replace(spec, trained_on=())  # a list of only the later cases would pass for a whole one
    return replace(spec, trained_on=joined(access.past.trained_on, [case_digests(source, cases, spec)]))


def _all_usable_cases(access: DataAccess, source: Source, reference: DataSpec | None) -> list[str]:
    """Return the cases that have not diverged. A resumed run without digests goes on with all of them."""
    if access.smoke_test or (access.resumed is not None and not access.resumed.trained_on):
        return list(source.cases)
    summaries = access.world.on_main(lambda: survey(source, source.cases, access.cache))
    if reference is not None:  # A case with other settings than the model's stays, and is then refused.
        summaries = [case for case in summaries if not other_constants(reference, case.constants, case.parameters)]
    diverged = diverged_cases(source, summaries)
    for message in diverged.values():
        logger.warning(message)
    return [name for name in source.cases if name not in diverged]


def unseen_cases(access: DataAccess, source: Source, cases: Sequence[str], reference: DataSpec) -> list[str]:
    """Return the ``cases`` that the weights are not trained on, under any name."""
    if access.smoke_test or not reference.trained_on:
        return list(cases)
    seen = access.world.on_main(lambda: cases_among(source, survey(source, cases, access.cache), reference.trained_on))
    if len(seen) == len(set(cases)):
        problem = f"the model is trained on the same data as in {listed(cases, 4)} of {source.origin}"
        raise SettingError("split", f"{problem}. Give other cases, or choose the split train to score these anyway.")
    return without_trained(source, cases, seen)


def is_held_out(node: Mapping[str, Any], training: Mapping[str, Any]) -> bool:
    """Say whether a dataset's ``node`` asks for scores on new cases, and not plainly for those of ``training``."""
    if node.get("split") == "train":
        return False
    includes_training = node.get("split") in (None, "all") and node.get("cases") is None
    return not (includes_training and node.get("path") == training.get("path"))


def check_training_cases(
    access: DataAccess, source: Source, splits: Splits, spec: DataSpec, *, is_random: bool, are_named: bool
) -> dict[str, str]:
    """Refuse cases that were not solved again, and log what a run file may mean, as when it tests extrapolation.

    A case whose shape contradicts its parameters is refused too, unless the cases ``are_named`` one by one.
    Returns the parameters whose values may give a result away, each with its reason.
    """
    cases = list(dict.fromkeys(case for names in splits.values() for case in names))
    regions = {name: survey(source.regions[name], cases, access.cache) for name in spec.regions}
    summaries = survey(source, cases, access.cache)
    doubts = check_study(source, summaries, {} if is_random else splits, spec, regions)
    if doubts.problems:
        raise DataError(doubts.problems[0])
    if not are_named:
        check_shape_parameters(spec, with_names_of(source, spec), summaries)
    for message in doubts.notes:
        logger.info(f"note: {message}")
    return {name: reason for name, reason in doubts.suspects.items() if name not in doubts.needless}


def names_parameters(path: Path, layout: Layout | None) -> bool:
    """Say whether a layout, or that from which a pack was made, states which numbers are set before solving."""
    stated = (how_read(path, layout) or {}).get("parameters")
    return stated is not None or (layout is not None and layout.parameters is not None)
