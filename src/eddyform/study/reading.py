"""Opening, splitting and checking the cases of a ``Study``."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from eddyform.batch.spec import CaseDigests
from eddyform.core.errors import DataError
from eddyform.core.large import is_large
from eddyform.datasets.checks.study import Doubts, check_study
from eddyform.datasets.fitting.misstated_shapes import check_shape_parameters
from eddyform.datasets.fitting.spec import fit_spec
from eddyform.datasets.splits import SPLITS, Past, split_cases
from eddyform.datasets.training_cases import names_parameters
from eddyform.fields.types import FieldType
from eddyform.sources.layout import GridAxis, Layout
from eddyform.sources.opening import Periodic, open_source
from eddyform.sources.parameters.result_names import NAMED_LIKE_A_RESULT, how_to_keep
from eddyform.sources.source import Source, SourceView
from eddyform.sources.survey.cases import CaseSummary, sound_cases
from eddyform.study.grid_evidence import periodic_axes
from eddyform.study.study import SHEAR, Study, varying_fields

logger = logging.getLogger(__name__)


def read_study(
    path: Path,
    layout: Layout | None,
    fields: Sequence[str] | None,
    inputs: Sequence[str] | None,
    cache: Path,
    trained_on: Sequence[CaseDigests],
) -> Study:
    """Read all cases at ``path``, and raise at a problem. Cases that a model was ``trained_on`` are not held out."""
    source = open_source(path, layout)
    drawn = split_cases(source, None, None if source.splits else 0, past=Past(trained_on=trained_on), cache=cache)
    splits = {split: names for split, names in drawn.items() if names and split in SPLITS}
    if len(splits) == 1 and len(source.cases) > 1 and not source.splits:
        reason = "its cases are copies of each other, or have trained the earlier model"
        logger.warning(f"{source.origin}: nothing will be scored, because {reason}")
    in_a_split = {name for names in splits.values() for name in names}
    summaries = sound_cases(source, [name for name in source.cases if name in in_a_split], cache)
    by_name = {case.name: case for case in summaries}
    training = [by_name[name] for name in splits["train"]]
    source, layout = _with_stated_flags(source, layout or Layout(), training, fields, inputs or ())
    if layout.periodic is None and not source.periodic(training[0].name) and (axes := _seamless(source, training)):
        layout, source = replace(layout, periodic=axes), Periodic(source, axes)
    spec = fit_spec(source, training, fields or _without_wall_shear(source, training, inputs or ()), inputs)
    doubts = check_study(source, summaries, splits if source.splits else {}, spec)
    results = _disguised_results(source, doubts, parameters_are_stated=names_parameters(path, layout))
    check_shape_parameters(spec, source, summaries)
    return Study(
        path=path,
        source=source,
        layout=layout,
        splits={split: [by_name[name] for name in names] for split, names in splits.items()},
        spec=spec,
        parameters=[name for name in spec.parameters if len(set(spec.ranges[name])) > 1 and name not in results],
        asked_fields=fields,
        cache=cache,
    )


def _seamless(source: Source, training: Sequence[CaseSummary]) -> list[GridAxis]:
    """Return the periodic axes of a bare grid. Files that have boundaries would have said so."""
    share_a_grid = len({(case.grid, case.lower, case.upper) for case in training}) == 1 and training[0].grid
    if not share_a_grid or source.regions or is_large(training[0].points):
        return []
    return periodic_axes(source, training)


def _with_stated_flags(
    source: Source, layout: Layout, training: Sequence[CaseSummary], fields: Sequence[str] | None, inputs: Sequence[str]
) -> tuple[Source, Layout]:
    """State the type of each flag that was recognised. A run file would read a field that it names as a number."""
    recognised = [field.name for field in source.fields if field.type == "category" and not field.is_type_stated]
    categories = fit_spec(source, training, fields, None).categories if recognised else {}
    # An on/off flag that is asked for as an input says as much as a number, and may then lie between 0 and 1.
    switches = [name for name in inputs if categories.get(name) == 2]
    types: dict[str, FieldType] = {name: "category" for name in recognised if name in categories.keys() - switches}
    if not types:
        return source, layout
    view = SourceView(source)
    view.fields = tuple(replace(field, is_type_stated=True) if field.name in types else field for field in view.fields)
    return view, replace(layout, types=(layout.types or {}) | types)


def _without_wall_shear(source: Source, training: Sequence[CaseSummary], inputs: Sequence[str]) -> list[str] | None:
    """Return the fields to predict if the volume has a wall shear that is filled only on the walls, and else None."""
    varying = [field.name for field in varying_fields(source, training) if not field.is_static]
    if not any(SHEAR.fullmatch(field.name) and field.name not in varying for field in source.fields):
        return None
    return [name for name in varying if name not in inputs] or None


def _disguised_results(source: Source, doubts: Doubts, *, parameters_are_stated: bool) -> list[str]:
    """Return the parameters that look like results, which the model must not read. Raise if the data cannot tell."""
    if doubts.problems:
        raise DataError(doubts.problems[0])
    reasons = dict.fromkeys(doubts.results, NAMED_LIKE_A_RESULT) | dict(doubts.suspects)
    findings = {name: f"{source.origin}: the parameter {name} {reason}." for name, reason in reasons.items()}
    suspects = [] if parameters_are_stated else list(doubts.suspects)
    if_an_input = "If it is set beforehand, name it with the other parameters in --layout '{parameters: [...]}'."
    if_a_result = "If it is a result, name only the others, or move it to results.csv."
    for name in suspects:
        if name not in doubts.needless:
            raise DataError(f"{findings[name]} {if_an_input} {if_a_result}")
        logger.warning(f"{findings[name]} It is left out of the model. {if_an_input}")
    for name in doubts.results:
        logger.warning(f"{findings[name]} It is left out of the model. {how_to_keep(name)}")
    for message in doubts.notes:
        logger.warning(message)
    return [*doubts.results, *suspects]
