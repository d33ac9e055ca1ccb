"""Deciding how a run uses wandb, and finding out beforehand what wandb would refuse."""

import os
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from eddyform.config.flags import WANDB_MODES, TrainFlags
from eddyform.config.machine import StaticConfig, WandbConfig, read_wandb_config
from eddyform.core.errors import ConfigError, KeyPath, Problem, suggest
from eddyform.schema.recipe import Recipe
from eddyform.store.wandb_sink import refusal_of, sweep_run_id


def choose_wandb(
    flags: TrainFlags, run: Recipe, static: StaticConfig, problems: list[Problem], warnings: list[Problem]
) -> WandbConfig:
    """Return the wandb settings, with the mode decided. What is wrong is added to ``problems`` and ``warnings``."""
    given = flags.wandb_config or run.setting("wandb")
    config = WandbConfig()
    if isinstance(given, Recipe):
        config = given.build() if given.sound else config
    elif given in WANDB_MODES:
        config = WandbConfig(mode=given)  # type: ignore[arg-type]
    elif given is not None:
        config = _stored_config(given, flags, problems, warnings)

    usual = "online" if given is not None or sweep_run_id() else "disabled"
    mode: str = config.mode or static.default_wandb_mode or usual
    if mode == "online" and os.environ.get("WANDB_MODE") in WANDB_MODES:
        mode = os.environ["WANDB_MODE"]
    mode = flags.wandb_mode or mode
    if mode != "disabled" and find_spec("wandb"):
        problems += _refusals(run, config)
    if flags.is_smoke_test and flags.wandb_mode != "offline":
        if flags.wandb_mode == "online":
            warnings.append(Problem((), "a smoke test logs to no remote tracker.", "--wandb_mode"))
        mode = "disabled"
    return replace(config, mode=mode)  # type: ignore[arg-type]


def _stored_config(name: str, flags: TrainFlags, problems: list[Problem], warnings: list[Problem]) -> WandbConfig:
    try:
        stored = read_wandb_config(name)
    except ConfigError as error:
        problems += error.problems
        return WandbConfig()
    if stored is None and flags.wandb_config:
        known = [path.stem for path in Path("wandb_configs").glob("*.y*ml")]
        problems.append(Problem((), f"wandb_configs/ has no '{name}'. {suggest(name, known)}", "--wandb_config"))
    elif stored is None:
        message = f"there is no wandb_configs/{name}.yaml, so wandb would use your default entity."
        warnings.append(Problem(("wandb",), message))
    return stored or WandbConfig()


def _refusals(run: Recipe, config: WandbConfig) -> Iterator[Problem]:
    tags: dict[KeyPath, object] = {("tags", number): tag for number, tag in enumerate(run.setting("tags") or ())}
    tags |= {("group_tags", key): tag for key, tag in (run.setting("group_tags") or {}).items()}
    settings: dict[KeyPath, dict[str, object]] = {path: {"run_tags": [tag]} for path, tag in tags.items()}
    if config.project is not None:
        settings["wandb", "project"] = {"project": config.project}
    if config.host is not None:
        settings["wandb", "host"] = {"base_url": config.host}
    for path, setting in settings.items():
        if reason := refusal_of(**setting):
            yield Problem(path, f"wandb refuses this: {reason.rstrip('.')}. Change it, or add --wandb_mode disabled.")
