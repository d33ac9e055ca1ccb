"""From the command line to a run that is known to be valid, without touching any data."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from eddyform.batch.spec import DataSpec
from eddyform.config import shrink
from eddyform.config.document import Document, load_document
from eddyform.config.flags import TrainFlags
from eddyform.config.kinds import REGISTRY
from eddyform.config.machine import StaticConfig, WandbConfig, read_static_config
from eddyform.config.templates import find_run_file
from eddyform.core.errors import ConfigError, Problem
from eddyform.engine.context import Outline
from eddyform.optim.optimizer import build_algorithm
from eddyform.runfile.callback_list import CallbackList
from eddyform.runfile.loss_weights import loss_weight_problems
from eddyform.runfile.needs import unmet_needs
from eddyform.runfile.own_kinds import find_own_kinds, only_kinds_of
from eddyform.runfile.parts import part_problems, plan_parts
from eddyform.runfile.preparing import Preparing
from eddyform.runfile.rewriting import adopt_checkpoint_arguments, run_processors
from eddyform.runfile.schema import RunFile
from eddyform.runfile.tracking import choose_wandb
from eddyform.schema.parser import Parser
from eddyform.schema.recipe import Recipe
from eddyform.store.migrations import upgrade_names
from eddyform.store.run_store import RunStore
from eddyform.tasks.objective import Objective


@dataclass(frozen=True, kw_only=True)
class CheckedRun:
    """A run file that is known to be valid, with the settings of the command line and the machine.

    Attributes:
        config: What will run: resolved, processed and, for a smoke test, shrunk.
        as_written: The config before shrinking, and before parts took their arguments from checkpoints.
        wandb: The wandb settings, with the mode decided.
        objective: None until ``knowing`` the data, if it cannot be built without that.
    """

    flags: TrainFlags
    document: Document
    config: dict[str, Any]
    as_written: dict[str, Any]
    file: RunFile
    static: StaticConfig
    wandb: WandbConfig
    output_path: Path
    objective: Objective | None
    callback_list: CallbackList
    warnings: list[Problem]

    @property
    def name(self) -> str:
        return self.flags.name or self.file.name or self.document.file.stem

    @property
    def preparing(self) -> Preparing:
        return Preparing.of(self.file.datasets, self.file.model, self.file.trainer)

    def knowing(self, spec: DataSpec, world_size: int) -> "CheckedRun":
        """Return this run with its objective built for the training set's ``spec``, after the checks that need it."""
        if self.objective is None:
            findings = _examine(self.config, world_size, spec)
            if findings.problems:
                raise ConfigError(findings.problems)
            assert findings.callback_list is not None
            return replace(self, objective=findings.objective, callback_list=findings.callback_list)
        if self.file.trainer.names("spec"):
            return replace(self, objective=self.file.trainer.build({"spec": spec}))
        return self


@dataclass
class _Findings:
    recipe: Recipe
    problems: list[Problem]
    warnings: list[Problem]
    objective: Objective | None = None
    callback_list: CallbackList | None = None


def outline_of(objective: Objective | None) -> Outline:
    if objective is None:
        return Outline()
    return Outline(terms=tuple(objective.weights), info_keys=objective.info_keys, baselines=objective.baseline_names)


def check_run(flags: TrainFlags, world_size: int, *, earlier_runs_exist: bool = True) -> CheckedRun:
    """Check a run, and raise one ConfigError with every problem. A later stage is checked before its input exists."""
    problems, static = list(flags.problems), StaticConfig()
    try:
        static = read_static_config(flags.static_config)
    except ConfigError as error:
        problems += error.problems
    try:
        document = load_document(find_run_file(flags.hp), flags.overrides, flags.template_path)
    except ConfigError as error:
        raise ConfigError([*problems, *error.problems]) from None
    find_own_kinds((flags.module_path or document.file.parent).resolve())
    output_path = flags.output_path or static.output_path
    config = document.plain()
    problems += document.problems or run_processors(config)
    trainer = config.get("trainer")
    if "max_batch_size" in config and isinstance(trainer, dict) and trainer.get("max_batch_size") is None:
        trainer["max_batch_size"] = config["max_batch_size"]
    stage = RunStore(output_path, str(config.get("stage_name") or RunFile.stage_name), "")
    renamed = upgrade_names(config)
    if not _is_of_a_stored_run(flags, config, stage):
        problems += [Problem(path, f"is now called {name}. Write that instead.") for path, name in renamed]
    as_written = deepcopy(config)
    missing = adopt_checkpoint_arguments(config, stage)
    if earlier_runs_exist:
        problems += missing

    with only_kinds_of(as_written):
        findings = _examine(config, 1 if flags.small_data else world_size)
    problems += [*findings.problems, *_flag_problems(flags, findings.recipe)]
    if flags.is_smoke_test and not problems and not missing:
        notes = _shrink(config, flags, world_size)
        findings = _examine(config, world_size)
        problems, findings.warnings = findings.problems, findings.warnings + notes
    wandb = choose_wandb(flags, findings.recipe, static, problems, findings.warnings)
    if problems:
        raise ConfigError(document.locate(problems))
    assert findings.callback_list is not None
    try:
        file = findings.recipe.build()
    except ConfigError as error:
        raise ConfigError(document.locate(error.problems)) from None
    return CheckedRun(
        flags=flags,
        document=document,
        config=config,
        as_written=as_written,
        file=file,
        static=static,
        wandb=wandb,
        output_path=output_path,
        objective=findings.objective,
        callback_list=findings.callback_list,
        warnings=document.locate(findings.warnings),
    )


def _is_of_a_stored_run(flags: TrainFlags, config: Mapping[str, Any], stage: RunStore) -> bool:
    """Say whether the run file is a run folder's own, or continues a run. Only then may it have earlier names."""
    stage_id = flags.stage_id or config.get("stage_id")
    resumes_in_place = flags.resume and stage_id and stage.sibling(str(stage_id)).root.is_dir()
    return bool(resumes_in_place or flags.resume_stage_id or flags.hp.endswith("hp_resolved.yaml"))


def _shrink(config: dict[str, Any], flags: TrainFlags, world_size: int) -> list[Problem]:
    if flags.small_data:
        shrink.shrink_data(config, world_size)
    if flags.testrun or flags.mindurationrun:
        shrink.shrink_duration(config)
    if not (flags.testrun or flags.minmodelrun):
        return []
    notes = []
    if shrink.drop_pretrained(config):
        notes.append("does without its pretrained_initializer in this smoke test.")
    if not shrink.shrink_model(config):
        notes.append("keeps its size in this smoke test, because it loads weights.")
    return [Problem(("model",), note) for note in notes]


def _examine(config: Mapping[str, Any], world_size: int, spec: DataSpec | None = None) -> _Findings:
    parser = Parser(REGISTRY)
    recipe = parser.parse_settings(config, RunFile)
    findings = _Findings(recipe, parser.problems, parser.warnings)
    trainer, model, datasets = (recipe.arguments.get(key) for key in ("trainer", "model", "datasets"))
    dataset_keys = None if datasets is None else [key for key, node in datasets.items() if node is not None]
    if dataset_keys == []:
        findings.problems.append(Problem(("datasets",), "needs at least one dataset, usually called train."))
    if trainer is None:
        return findings
    settings = trainer.common.arguments
    trains = 0 not in (settings.get(f"max_{unit}") for unit in ("epochs", "updates", "samples"))
    # Ours can do without the data for now, and so be checked at once.
    waits_for_data = spec is None and trainer.entry is None and trainer.names("spec")
    if trainer.sound and not waits_for_data and all(term.sound for term in _terms_of(trainer)):
        try:
            findings.objective = trainer.build({"spec": spec})
        except ConfigError as error:
            findings.problems += error.problems
    has_regions = any(isinstance(node, Recipe) and node.setting("regions") for node in (datasets or {}).values())
    outline = replace(outline_of(findings.objective), has_regions=has_regions)
    findings.callback_list = callback_list = CallbackList(settings, outline, trains=trains)
    findings.problems += [*callback_list.problems, *callback_list.check_references(outline, dataset_keys)]
    findings.problems += loss_weight_problems(trainer, findings.objective)
    findings.problems += _batch_problems(trainer, world_size)
    findings.problems += _summarizer_problems(recipe, callback_list, outline)
    findings.warnings += callback_list.warnings
    if trains and dataset_keys and "train" not in dataset_keys:
        message = f"none is called train, so the model trains on '{dataset_keys[0]}'."
        findings.warnings.append(Problem(("datasets",), message))
    if model is not None:
        findings.problems += [*part_problems(model, trains=trains), *_optimizer_problems(model)]
        problems, warnings = unmet_needs(model, datasets or {}, trainer)
        findings.problems += problems
        findings.warnings += warnings
    return findings


def _terms_of(trainer: Recipe) -> list[Recipe]:
    terms = trainer.setting("terms") if trainer.entry else None
    return [term for term in (terms or {}).values() if isinstance(term, Recipe)]


def _batch_problems(trainer: Recipe, world_size: int) -> Iterator[Problem]:
    batch, limit = trainer.setting("effective_batch_size"), trainer.setting("max_batch_size")
    for key, size in (("effective_batch_size", batch), ("max_batch_size", limit)):
        if isinstance(size, int) and size % world_size and (key == "effective_batch_size" or size < (batch or 0)):
            message = f"{size} counts the samples of all {world_size} processes, so it must be a multiple of that."
            yield Problem(trainer.path_of(key), message)


def _optimizer_problems(model: Recipe) -> Iterator[Problem]:
    """torch's optimizers check their own arguments, so each is tried on a dummy."""
    for plan in plan_parts(model):
        if plan.optim is not None and plan.optim.sound:
            try:
                build_algorithm(plan.optim, [torch.zeros(2, 2, requires_grad=True)], 1e-3)
            except ConfigError as error:
                yield from error.problems
            except (TypeError, RuntimeError) as error:
                yield Problem(plan.optim.path, f"{plan.optim.kind} refuses its arguments: {error}")


def _summarizer_problems(run: Recipe, callback_list: CallbackList, outline: Outline) -> Iterator[Problem]:
    declared = callback_list.declared(outline)
    for recipe in run.arguments.get("stage_summarizers", ()):
        named = [("source_key", recipe.setting("source_key"), recipe.setting("mode"))]
        named += [("target_key", recipe.setting("target_key"), "min")]
        named += [("target_keys", key, "min") for key in recipe.setting("target_keys") or ()]
        for setting, key, mode in named:
            if key is not None and (message := callback_list.metric_problem(key, mode, declared)):
                yield Problem(recipe.path_of(setting), message)


def _flag_problems(flags: TrainFlags, run: Recipe) -> Iterator[Problem]:
    if flags.resume and not (flags.stage_id or run.setting("stage_id")):
        yield Problem((), "--resume auto needs --stage_id, to know which folder is this run's.", "command line")
    if flags.resume_stage_id and (trainer := run.setting("trainer")) and trainer.setting("initializer"):
        yield Problem(trainer.path_of("initializer"), "cannot be combined with --resume_stage_id. Remove one.")
