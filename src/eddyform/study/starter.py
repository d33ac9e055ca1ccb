"""The text of a first run file. The sizes suit a laptop; ``starter.yaml.j2`` has the wording."""

import json
import logging
import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from eddyform.batch.spec import CaseDigests, DataSpec
from eddyform.config.yaml_file import dump_yaml
from eddyform.core.errors import DataError
from eddyform.core.large import is_large
from eddyform.datasets.checks.study import Doubts, check_study
from eddyform.datasets.fitting.spec import fit_spec, grid_for
from eddyform.datasets.splits import SPLITS, Past, split_cases
from eddyform.datasets.training_cases import names_parameters
from eddyform.fields.types import FieldType
from eddyform.sources.formats.lagrangebench import LagrangeBench
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from eddyform.sources.parameters.result_names import how_to_keep
from eddyform.sources.source import Source, SourceView
from eddyform.sources.survey.cases import CaseSummary, sound_cases
from eddyform.study.crowding import neighbour_limit
from eddyform.study.fine_tune_starter import EarlierModel
from eddyform.study.force_study import transient_forces
from eddyform.study.steady_starter import steady_values
from eddyform.study.steady_study import SteadyStudy, is_wall_shear, varying_fields
from eddyform.study.transient_study import TransientStudy

logger = logging.getLogger(__name__)

_MOST_INPUTS, _QUERIES, _MOST_SUPERNODES = 4096, 512, 256
_MOST_INPUTS_FOR_CELLS = 32_768  # eight for each cell of the finest grid, which takes the three nearest
_SCORED_OF_A_LARGE_CASE = 200_000
_POINTS_PER_UPDATE, _MOST_SAMPLES, _MOST_SCORED = 4096, 16, 16
_MOST_MODES = {1: 16, 2: 12, 3: 6}
_MOST_CELLS, _ROLLOUT_STEPS, _UNROLLED_STEPS = 64 * 64, 20, 16


def starter_for_fields(
    path: Path,
    layout: Layout | None,
    fields: Sequence[str] | None,
    inputs: Sequence[str] | None,
    cache: Path,
    earlier: EarlierModel | None = None,
) -> str:
    source = open_source(path, layout)
    splits = _splits(source, earlier.trained_on(cache) if earlier else (), cache)
    in_a_split = {name for cases in splits.values() for name in cases}
    usable = [name for name in source.cases if name in in_a_split]
    summaries = {case.name: case for case in sound_cases(source, usable, cache)}
    training = [summaries[name] for name in splits["train"]]
    source, layout = _with_stated_flags(source, layout or Layout(), training, fields, inputs or ())
    spec = fit_spec(source, training, fields or _without_wall_fields(source, training, inputs), inputs)
    if earlier is not None:
        earlier.check(spec)
    doubts = check_study(source, list(summaries.values()), splits if source.splits else {}, spec)
    results = _checked_for_results(source, doubts, parameters_are_stated=names_parameters(path, layout))
    fewest, most = min(case.points for case in summaries.values()), max(case.points for case in training)
    largest = max(case.points for case in summaries.values())
    grid = None if is_large(largest) else grid_for(spec, training, None, in_order=True)
    steps = [case.frames - 1 for case in training]
    samples = sum(max(count, 1) for count in steps)
    # Where a grid is affordable, convolutions learn transport far sooner than attention does.
    cells = _cells(spec, most) if spec.history and spec.ndim < 3 and not grid else None
    seen = most if grid else min(most, _MOST_INPUTS_FOR_CELLS if cells else _MOST_INPUTS)
    # A latent rollout would not see input fields that change.
    unrolls = not grid and max(steps) > 1 and set(spec.input_fields) <= set(source.static_channels)
    values: dict[str, Any] = {
        "cases": ", ".join(f"{len(cases)} {name}" for name, cases in splits.items()),
        "own_splits": bool(source.splits),
        "held_out": {name: len(cases) > _MOST_SCORED for name, cases in splits.items() if name != "train"},
        "layout": layout.as_node(),
        "fields": list(spec.grouped(spec.fields)),
        "input_fields": list(spec.grouped(spec.given_channels)),
        "parameters": [name for name in spec.parameters if len(set(spec.ranges[name])) > 1 and name not in results],
        "history": spec.history and (2 if min(steps) > 2 else 1),
        "modes": grid and max(min(min(grid.shape) // 2, _MOST_MODES[spec.ndim]), 1),
        "cells": cells,
        "unroll": unrolls and min(max(steps), _UNROLLED_STEPS),
        "inputs": seen if seen < most else None,
        "queries": _QUERIES if most > _QUERIES and not grid else None,
        "scored": _SCORED_OF_A_LARGE_CASE if is_large(largest) else None,
        "supernodes": max(min(_MOST_SUPERNODES, fewest // 4), min(fewest, 4)),
        "batch": min(max(_POINTS_PER_UPDATE // seen, 2), _MOST_SAMPLES, samples),
        "most_scored": _MOST_SCORED,
    }
    template = "starter"
    if spec.history:
        values["quantities"] = transient_forces(source, spec, training)
        if not grid:
            found = TransientStudy(source, spec, training, values["parameters"])
            values |= {"boundaries": found.boundaries, "scales": found.scales(), "mirrors": found.mirrors()}
            values["long_steps"] = bool(unrolls and cells and spec.velocity_fields) and found.has_long_steps()
        if not (grid or cells or earlier):
            values["neighbours"] = neighbour_limit(source, training, seen, values["supernodes"])
    elif earlier is None or earlier.predicts_regions:
        study = SteadyStudy(source, spec, training, values["parameters"], fields, cache)
        values |= steady_values(study, spec, values["parameters"], is_grid=bool(grid), is_fine_tuned=bool(earlier))
        template = "starter" if grid and not (values["is_pod"] or earlier) else "steady_starter"
    if earlier is not None:
        values |= earlier.values(values, spec)
    if unread := [
        name
        for name in layout.regions or ()
        if name not in (*values.get("regions", ()), *(values.get("boundaries") or ()))
    ]:
        logger.warning(f"this model will not read {', '.join(unread)}. See Regions in docs/datasets.md")
    return _render(template, path, values)


def _without_wall_fields(
    source: Source, training: Sequence[CaseSummary], inputs: Sequence[str] | None
) -> list[str] | None:
    """The fields to predict by default, if some are left out because a solver fills them only on its walls."""
    varying = [each.name for each in varying_fields(source, training) if not each.is_static]
    if not any(is_wall_shear(each.name) and each.name not in varying for each in source.fields):
        return None
    return [name for name in varying if name not in (inputs or ())] or None


def _with_stated_flags(
    source: Source, layout: Layout, training: Sequence[CaseSummary], fields: Sequence[str] | None, inputs: Sequence[str]
) -> tuple[Source, Layout]:
    """States the type of the flags that were recognised, since a run file reads what it names as numbers otherwise."""
    recognised = [each.name for each in source.fields if each.type == "category" and not each.is_type_stated]
    categories = fit_spec(source, training, fields, None).categories if recognised else {}
    # A switch that is asked for as an input says as much as a number, and may then take values between 0 and 1.
    switches = [name for name in inputs if categories.get(name) == 2]
    types: dict[str, FieldType] = {name: "category" for name in recognised if name in categories.keys() - switches}
    if not types:
        return source, layout
    stated = SourceView(source)
    stated.fields = tuple(replace(each, is_type_stated=True) if each.name in types else each for each in source.fields)
    return stated, replace(layout, types=(layout.types or {}) | types)


def _splits(source: Source, trained_on: Sequence[CaseDigests], cache: Path) -> dict[str, Sequence[str]]:
    """Return the splits that the run file will give, without the empty ones."""
    splits = split_cases(source, None, None if source.splits else 0, past=Past(trained_on=trained_on), cache=cache)
    filled = {name: cases for name, cases in splits.items() if cases and name in SPLITS}
    if len(filled) == 1 < len(source.cases) and not source.splits:
        reason = "its cases are copies of each other, or have trained the earlier model"
        logger.warning(f"{source.origin}: nothing will be scored, because {reason}")
    return filled


def _checked_for_results(source: Source, doubts: Doubts, *, parameters_are_stated: bool) -> Collection[str]:
    """Return the parameters that the model must not read. What the data cannot settle is refused."""
    if doubts.problems:
        raise DataError(doubts.problems[0])
    reasons = doubts.reasons()
    suspects = [] if parameters_are_stated else list(doubts.suspects)
    stating = "If it is set beforehand, name it with the other parameters in --layout '{parameters: [...]}'."
    for name in suspects:
        found = f"{source.origin}: the parameter {name} {reasons[name]}."
        if name not in doubts.needless():
            raise DataError(f"{found} {stating} If it is a result, name only the others, or move it to results.csv.")
        logger.warning(f"{found} It is left out of the model. {stating}")
    for name in doubts.results:
        found = f"{source.origin}: the parameter {name} {reasons[name]}."
        logger.warning(f"{found} It is left out of the model. {how_to_keep(name)}")
    for message in doubts.notes:
        logger.warning(message)
    return [*doubts.results, *suspects]


def _cells(spec: DataSpec, points: int) -> list[int]:
    """A grid of square cells, about half as many as there are points."""
    sides = [high - low for low, high in spec.bounds]
    sides = [max(side, max(sides) / 100) for side in sides]
    per_length = (min(points / 2, _MOST_CELLS) / math.prod(sides)) ** (1 / spec.ndim)
    return [max(4 * round(side * per_length / 4), 4) for side in sides]


def starter_for_particles(path: Path) -> str:
    splits = [name for name in ("train", "valid", "test") if (path / f"{name}.h5").exists()]
    data = {name: LagrangeBench(path, name) for name in splits}
    shortest = min(frames for split in data.values() for frames in split.frames.values())
    values = {
        "particles": True,
        "cases": ", ".join(f"{len(split.frames)} {name}" for name, split in data.items()),
        "held_out": dict.fromkeys(splits[1:], False),
        "noise": float(f"{0.1 * math.prod(scales := data['train'].metadata.acceleration[1]) ** (1 / len(scales)):.1e}"),
        "steps": min(_ROLLOUT_STEPS, shortest - 3),
        "batch": 1,
    }
    return _render("starter", path, values)


def _render(template_name: str, path: Path, values: dict[str, Any]) -> str:
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"yaml": _inline, "key": _key, "names": _names_in_a_comment}
    template = environment.from_string(files("eddyform.study").joinpath(f"{template_name}.yaml.j2").read_text("utf-8"))
    name = re.sub(r"[^\w.-]+", "_", path.resolve().stem).strip(".") or "simulations"
    return template.render(values, path=str(path), name=name)


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_key(key)}: {_inline(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if not isinstance(value, str):
        return _scalar(value)
    if value.lower() in ("none", "???"):
        raise _unusable_name(value)
    return _scalar(value.replace("${", "\\${"))


def _key(name: Any) -> str:
    """References are not resolved in a key, so it needs no escape for them."""
    if name in ("if", "vars", "<<") or str(name).partition(".")[0] == "template":
        raise _unusable_name(name)
    return _scalar(name)


def _scalar(value: Any) -> str:
    if isinstance(value, str) and not re.fullmatch(r"[\w./-]+", value):
        return _printable(json.dumps(value, ensure_ascii=False))
    return dump_yaml(value).removesuffix("...\n").strip()


def _unusable_name(name: str) -> DataError:
    return DataError(
        f"the name '{name}' has a meaning of its own in a run file. Rename it, in the files or by --layout."
    )


def _names_in_a_comment(names: Iterable[str]) -> str:
    return _printable(", ".join(names))


def _printable(text: str) -> str:
    """Spell out each character that would end a line or that YAML does not allow, as double quotes do."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode() for character in text
    )
