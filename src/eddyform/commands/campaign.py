"""Sweeps and chains: the runs they consist of, each checked and frozen before any of them starts."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from eddyform.config.flags import TrainFlags
from eddyform.config.templates import find_run_file
from eddyform.config.yaml_file import read_yaml
from eddyform.core.errors import ConfigError, Problem
from eddyform.core.names import new_stage_id
from eddyform.engine.initializers import existing_run
from eddyform.runfile.checking import check_run
from eddyform.store.run_store import RunStore

_FROZEN = ("hp", "overrides", "name", "stage_id", "template_path", "resume", "arguments", "problems")
_MOST_RUNS = 1000


@dataclass(frozen=True)
class Step:
    """One stage of a chain.

    Attributes:
        configs: A resolved run file for each point of the sweep, with its name and stage id.
        arguments: For ``eddyform train``, besides ``--hp``.
        folders: The run folder of each.
    """

    name: str
    configs: list[dict[str, Any]]
    arguments: list[str]
    folders: list[Path]


def _sweep_points(sweeps: Sequence[str]) -> list[tuple[str, ...]]:
    """Every combination, as overrides. Commas inside brackets or quotes belong to a value."""
    axes: list[list[str]] = []
    for sweep in sweeps:
        key, separator, text = sweep.partition("=")
        values, depth = [""], 0
        for token in re.findall(r""""[^"]*"|'[^']*'|.""", text):
            depth += (token in "[{") - (token in "]}")
            values = [*values, ""] if token == "," and depth == 0 else [*values[:-1], values[-1] + token]
        if not separator or not all(value.strip() for value in values):
            raise ConfigError([Problem((), f"write '{sweep}' as key=value,value,...", "--sweep")])
        if any(axis[0].startswith(f"{key}=") for axis in axes):
            raise ConfigError([Problem((), f"{key} is swept twice. List all its values in one.", "--sweep")])
        axes.append([f"{key}={value.strip()}" for value in values])
    points = list(itertools.islice(itertools.product(*axes), _MOST_RUNS + 1))
    if len(points) > _MOST_RUNS:
        raise ConfigError([Problem((), f"makes more than {_MOST_RUNS} runs, which is the limit.", "--sweep")])
    return points


def _as_arguments(flags: TrainFlags) -> list[str]:
    arguments = ["--resume", "auto"]
    for name in (field.name for field in fields(flags) if field.name not in _FROZEN):
        value = getattr(flags, name)
        if value is True or (value is False and TrainFlags.__annotations__[name] is not bool):
            arguments.append(f"--{name}" if value else f"--no_{name}")
        elif isinstance(value, Path):
            arguments += [f"--{name}", str(value.resolve())]
        elif value is not None and value is not False:
            arguments += [f"--{name}", ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]
    return arguments


def _follower(first: TrainFlags, words: Sequence[str], earlier_id: str) -> TrainFlags:
    """``words`` is a file and its overrides. The earlier stage's id is ``vars.stage_id`` and ``{{stage_id}}``."""
    variables = read_yaml(find_run_file(words[0]), []).child("vars")
    overrides = [f"vars.stage_id='{earlier_id}'"] if variables and variables.child("stage_id") else []
    overrides += [word.replace("{{stage_id}}", earlier_id) for word in words[1:]]
    fresh = dict.fromkeys(("name", "stage_id", "resume_stage_id", "resume_checkpoint"))
    return replace(first, hp=words[0], overrides=overrides, **fresh)  # type: ignore[arg-type]


def plan_campaign(
    first: TrainFlags, sweeps: Sequence[str], then: Sequence[Sequence[str]], world_size: int
) -> list[Step]:
    """Raises one ConfigError with the problems of all runs."""
    points, campaign_id = _sweep_points(sweeps), new_stage_id()
    steps: list[Step] = []
    problems: dict[Problem, None] = {}
    ids: list[str] = []
    for number, words in enumerate([(), *then]):
        stage_flags = (
            [_follower(first, words, earlier) for earlier in ids]
            if words
            else [replace(first, overrides=[*first.overrides, *point]) for point in points]
        )
        base, ids, configs, folders = new_stage_id(), [], [], []
        name, arguments = "", []
        for place, (flags, point) in enumerate(zip(stage_flags, points, strict=True)):
            try:
                run = check_run(replace(flags, resume=None), world_size, earlier_runs_exist=number == 0)
            except ConfigError as error:
                problems |= dict.fromkeys(error.problems)
                ids.append(base)
                continue
            stage_id = flags.stage_id or run.file.stage_id or base
            ids.append(f"{stage_id}-{place}" if sweeps else stage_id)
            if flags.resume_stage_id is not None:
                existing_run(RunStore(run.output_path, run.file.stage_name, ""), flags.resume_stage_id, None)
            name = run.name
            group = run.file.group or (f"sweep-{campaign_id}" if sweeps else None)
            named = {"name": " ".join([name, *point]), "stage_id": ids[-1]} | ({"group": group} if group else {})
            configs.append(run.as_written | named)
            folders.append(run.output_path / run.file.stage_name / ids[-1])
            module_path = flags.module_path or run.document.file.resolve().parent
            arguments = _as_arguments(replace(flags, output_path=run.output_path, module_path=module_path))
        steps.append(Step(name, configs, arguments, folders))
    if problems:
        raise ConfigError(problems)
    return steps
