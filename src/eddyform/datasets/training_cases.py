"""What a run takes from the cases of a source: its splits, its fields, and its doubts about them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from eddyform.batch.spec import DataSpec
from eddyform.core.errors import listed
from eddyform.datasets.access import DataAccess
from eddyform.datasets.checks.study import check_study
from eddyform.datasets.conforming import with_names_of
from eddyform.datasets.fitting import fit_spec
from eddyform.datasets.splits import SplitSizes, split_cases
from eddyform.sources.cases import ManifestSplits
from eddyform.sources.source import Source, SourceView
from eddyform.sources.survey import CaseSummary, survey

logger = logging.getLogger(__name__)

Splits = Mapping[str, Sequence[str]]


def splits_of_run(
    access: DataAccess,
    source: Source,
    reference: DataSpec | None,
    sizes: SplitSizes | None,
    seed: int | None,
    *,
    interior: bool,
) -> Splits:
    """The cases of each split, and ``all``. ``reference`` is the training set's description, if this is another."""
    earlier = reference or access.resumed
    if earlier and not earlier.heeds_manifests and isinstance(source.splits, ManifestSplits):
        source = SourceView(source)  # or cases that the weights were trained on would be held out
        source.splits = None
    draw = partial(split_cases, source, sizes, seed, interior=interior, cache=access.cache, notify=reference is None)
    # Finding the interior takes a survey, which is left to one rank.
    return {**(access.world.on_main(draw) if interior else draw()), "all": source.cases}


def fit_for_run(
    source: Source,
    training: Sequence[CaseSummary],
    fields: Sequence[str] | None,
    input_fields: Sequence[str] | None,
    resumed: DataSpec | None,
) -> DataSpec:
    """A run that goes on keeps the fields and parameters that it began with, though more may be read now."""
    spec = replace(fit_spec(source, training, fields, input_fields), heeds_manifests=True)
    if resumed is None:
        return spec
    is_still_there = {*resumed.fields, *resumed.given_channels} <= set(with_names_of(source, resumed).channels)
    if is_still_there and (spec.fields, spec.given_channels) != (resumed.fields, resumed.given_channels):
        fields = resumed.fields if fields is None else fields
        spec = fit_spec(source, training, fields, resumed.given_channels if input_fields is None else input_fields)
    new = {*spec.parameters} - {*resumed.parameters} | {*spec.changing_parameters} - {*resumed.changing_parameters}
    if new and {*resumed.parameters} <= {*spec.parameters}:
        logger.warning(f"this run began before {listed(sorted(new))} was read in full, and goes on as it began")
        spec = replace(
            spec,
            parameters=resumed.parameters,
            changing_parameters=resumed.changing_parameters,
            parameter_normalizer=resumed.parameter_normalizer,
            ranges=resumed.ranges,
        )
    return replace(spec, heeds_manifests=resumed.heeds_manifests)


def warn_of_doubts(access: DataAccess, source: Source, splits: Splits, spec: DataSpec) -> None:
    """Of whatever makes the scores of these splits doubtful. The held-out datasets find their survey in the cache."""
    cases = [case for name in ("train", "valid", "test") for case in splits.get(name, ())]
    regions = {name: survey(source.regions[name], cases, access.cache) for name in spec.regions}
    doubts = check_study(source, survey(source, cases, access.cache), splits, spec, regions)
    for message in doubts.leaks:
        logger.warning(message)
    for message in doubts.warnings:  # a run file may mean these, as when it tests extrapolation
        logger.info(f"note: {message}")
