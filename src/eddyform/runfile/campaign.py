"""Sweeps and chains: the runs they consist of, each checked and frozen before any of them starts."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from eddyform.cluster.submission import PlannedStage
from eddyform.config.flags import TrainFlags
from eddyform.config.templates import find_run_file
from eddyform.config.yaml_file import read_yaml
from eddyform.core.errors import ConfigError, Problem
from eddyform.core.names import new_stage_id
from eddyform.engine.initializers import existing_run
from eddyform.runfile.checking import CheckedRun
from eddyform.store.run_store import RunStore

_FROZEN = ("hp", "overrides", "name", "stage_id", "template_path", "resume", "arguments", "problems")
_MOST_RUNS = 1000


def _sweep_points(sweeps: Sequence[str]) -> list[tuple[str, ...]]:
    """Return every combination of the swept values, as overrides."""
    axes: list[list[str]] = []
    for sweep in sweeps:
        key, separator, text = sweep.partition("=")
        values = _split_values(text)
        if not separator or not all(value.strip() for value in values):
            raise ConfigError([Problem((), f"write '{sweep}' as key=value,value,...", "--sweep")])
        if any(axis[0].startswith(f"{key}=") for axis in axes):
            raise ConfigError([Problem((), f"{key} is swept twice. List all its values in one.", "--sweep")])
        axes.append([f"{key}={value.strip()}" for value in values])
    points = list(itertools.islice(itertools.product(*axes), _MOST_RUNS + 1))
    if len(points) > _MOST_RUNS:
        raise ConfigError([Problem((), f"makes more than {_MOST_RUNS} runs, which is the limit.", "--sweep")])
    return points


def _split_values(text: str) -> list[str]:
    """Split at the commas that are outside of brackets and quotes."""
    values, depth = [""], 0
    for token in re.findall(r""""[^"]*"|'[^']*'|.""", text):
        depth += (token in "[{") - (token in "]}")
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    return values


def _as_arguments(flags: TrainFlags) -> list[str]:
    """Return the command line of those ``flags`` that a frozen run file does not hold."""
    arguments = ["--resume", "auto"]
    for field in fields(flags):
        name, value = field.name, getattr(flags, field.name)
        # Only a switch, which may be None, has a --no_ form.
        if name in _FROZEN or value is None or (value is False and field.type is bool):
            continue
        if isinstance(value, bool):
            arguments.append(f"--{name}" if value else f"--no_{name}")
        elif isinstance(value, Path):
            arguments += [f"--{name}", str(value.resolve())]
        else:
            arguments += [f"--{name}", ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]
    return arguments


def _follower(first: TrainFlags, words: Sequence[str], earlier_id: str) -> TrainFlags:
    """Return the flags for a later stage's file and overrides. ``vars.stage_id`` and ``{{stage_id}}`` get the id."""
    variables = read_yaml(find_run_file(words[0]), []).child("vars")
    overrides = [f"vars.stage_id='{earlier_id}'"] if variables and variables.child("stage_id") else []
    overrides += [word.replace("{{stage_id}}", earlier_id) for word in words[1:]]
    fresh = dict.fromkeys(("name", "stage_id", "resume_stage_id", "resume_checkpoint"))
    return replace(first, hp=words[0], overrides=overrides, **fresh)  # type: ignore[arg-type]


def plan_campaign(
    first: TrainFlags, sweeps: Sequence[str], then: Sequence[Sequence[str]], world_size: int
) -> list[PlannedStage]:
    """Check every run, and return the stages. Raises one ConfigError with the problems of all runs."""
    points = _sweep_points(sweeps)
    campaign_id = new_stage_id()
    stages: list[PlannedStage] = []
    problems: dict[Problem, None] = {}
    ids: list[str] = []
    for number, words in enumerate([(), *then]):
        if words:
            stage_flags = [_follower(first, words, earlier) for earlier in ids]
        else:
            stage_flags = [replace(first, overrides=[*first.overrides, *point]) for point in points]
        base = new_stage_id()
        ids, configs, folders = [], [], []
        name, arguments = "", []
        for place, (flags, point) in enumerate(zip(stage_flags, points, strict=True)):
            try:
                run = CheckedRun(replace(flags, resume=None), world_size, earlier_runs_exist=number == 0)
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
        stages.append(PlannedStage(name, configs, arguments, folders))
    if problems:
        raise ConfigError(problems)
    return stages
