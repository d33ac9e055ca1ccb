"""Building the datasets and the model of a checked run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from torch import nn

from eddyform.batch.needs import NO_DEMAND, needs_of, stated_needs
from eddyform.batch.spec import CaseDigests, DataSpec
from eddyform.config import shrink
from eddyform.core.clock import Clock
from eddyform.core.errors import CheckpointError, ConfigError, Problem, SettingError
from eddyform.core.seeding import derive_seed, seeded
from eddyform.core.world import World
from eddyform.datasets.access import CACHE, DataAccess
from eddyform.datasets.checks.disguised_results import clear_results
from eddyform.datasets.dataset import Dataset
from eddyform.datasets.digests import joined
from eddyform.datasets.mixture import Mixture, refuse_leaks
from eddyform.datasets.pipeline import DatasetSettings, Pipeline
from eddyform.datasets.splits import SPLITS, Past
from eddyform.datasets.thinned_cases import ThinnedCases
from eddyform.datasets.training_cases import is_held_out
from eddyform.datasets.watch import DataWatch
from eddyform.engine.acceleration import checkpoint_part, compile_part
from eddyform.engine.initializers import PreviousRun
from eddyform.engine.parts import Part
from eddyform.engine.pretrained import Pretrained
from eddyform.engine.weight_budget import within_memory
from eddyform.models.contract import FittedModel, provide_position_gradients
from eddyform.models.pod import varying_parameters
from eddyform.optim.optimizer import PartOptimizer
from eddyform.run.fine_tuning import FineTune, inherited_spec
from eddyform.run.units import TrainingSet, differences_between, stored_spec, takes_units
from eddyform.runfile.checking import CheckedRun
from eddyform.runfile.parts import PartPlan, is_fitted_directly, plan_parts
from eddyform.schema.recipe import Recipe
from eddyform.sources.parameters.result_names import NAMED_LIKE_A_RESULT, how_to_keep
from eddyform.store.run_store import RunStore
from eddyform.tasks.baselines import SteadyBaselines, whole_cases
from eddyform.upt.kd_adapter import KdAdapter
from eddyform.upt.translation import supernodes_of

logger = logging.getLogger(__name__)

_WHAT_SPLITS = ("path", "cases", "split_sizes", "split_seed", "hold_out")


def build_datasets(
    run: CheckedRun,
    world: World,
    reference: DataSpec | None,
    watch: DataWatch,
    *,
    resumed: DataSpec | None = None,
    trained_on: Sequence[CaseDigests] = (),
    earlier_records: Mapping[str, Mapping[str, Any]] | None = None,
) -> dict[str, Dataset]:
    """The training set comes first. Datasets that take their units from data use ``reference``'s, or else its.

    Args:
        trained_on: The cases that have trained the weights which the run starts from.
        earlier_records: Those of the datasets in the run that this one continues.
    """
    static, flags = run.static, run.flags
    access = DataAccess(
        cache=run.output_path / CACHE,
        world=world,
        roots={key: path for key, path in static.global_dataset_paths.items() if path is not None},
        local_root=static.local_dataset_path,
        local_group=static.local_dataset_path_group,
        never_staged=frozenset(key for key, mode in static.data_source_modes.items() if mode == "global"),
        preloaded=flags.datasets_were_preloaded,
        smoke_test=flags.small_data,
        stand_in=flags.testrun,
        resumed=resumed,
        inherited=inherited_spec(run.file.model, resumed),
        watch=watch,
    )
    preparing, datasets = run.preparing, dict[str, Dataset]()
    recipes = preparing.datasets
    needs = needs_of(
        [*(plan.recipe.target for plan in plan_parts(run.file.model)), run.objective or run.file.trainer.target]
    )
    demand = run.objective.demand if run.objective else NO_DEMAND
    demand = replace(demand, mesh_edges="mesh" in needs.edges, coarse_graphs=needs.coarse_graphs)
    # The loader's workers search for neighbours, unless that is left to the device.
    edges = [name for name in needs.edges if name == "mesh" or not run.file.trainer.common_setting("search_on_device")]
    specs = {} if reference is None else {"the training set": reference}
    # An evaluation, which comes with a reference, may have left out the training set and those mixed with it.
    train_key, is_training = next(iter(recipes)), reference is None
    shares = (recipes[train_key].common_setting("mixed_with") if is_training else None) or {}
    trained = [train_key, *shares] if is_training else []
    held_out = held_out_keys(run, is_training=is_training)
    # What is trained on is built first, so that the other datasets can leave out its cases.
    for key in sorted(recipes, key=lambda key: key not in trained):
        purpose: Literal["training", "held_out", "watched"] = "watched"
        if key in trained:
            purpose = "training"
        elif key in held_out:
            purpose = "held_out"
        past = Past(trained_on=trained_on, splits=_earlier_splits(recipes, key, earlier_records or {}))
        settings: DatasetSettings = recipes[key].build_common()
        unrolls = reference is None or key == "train" or key in shares
        asked = demand if unrolls else replace(demand, lookahead=1, from_start=0.0)
        provided = {
            "access": replace(access, purpose=purpose, past=past),
            "reference": reference or _borrowed_units(recipes[key], settings),
            "supernodes": supernodes_of(recipes[key]),
            "demand": asked,
        }
        with seeded(derive_seed("dataset", key)):
            dataset = _adapted(recipes[key].build(provided), settings)
        if not isinstance(getattr(dataset, "spec", None), DataSpec) or len(dataset) == 0:
            raise ConfigError(
                [Problem(recipes[key].path, f"{recipes[key].kind} needs samples and a DataSpec in self.spec.")]
            )
        size_range = None
        if flags.small_data:
            fewest = 1 if datasets else run.file.trainer.setting("effective_batch_size")
            size_range = (
                fewest,
                max(shrink.MAX_TRAJECTORIES if dataset.spec.trajectories else shrink.MAX_SAMPLES, fewest),
            )
        try:
            datasets[key] = Pipeline(
                dataset,
                preparing.steps(key, settings, dataset.spec),
                edges=edges,
                wrappers=settings.dataset_wrappers,
                size_range=size_range,
            )
        except SettingError as error:
            raise ConfigError([Problem(recipes[key].path_of(error.key), error.message)]) from error
        reference = reference or dataset.spec
        if key in trained:
            reference = replace(reference, trained_on=joined(reference.trained_on, dataset.spec.trained_on))
    datasets = {key: datasets[key] for key in recipes}
    specs |= {key: dataset.spec for key, dataset in datasets.items()}
    _compare(specs)
    # Stand-ins for missing data each have their own statistics.
    if not flags.testrun and (problems := differences_between(specs, recipes)):
        raise ConfigError(problems)
    if shares:
        try:
            datasets[train_key] = Mixture(datasets[train_key], datasets, shares)
            if resumed is None:
                refuse_leaks({key: datasets[key] for key in shares}, {key: datasets[key] for key in held_out})
        except SettingError as error:
            raise ConfigError([Problem(recipes[train_key].path_of(error.key), error.message)]) from error
    return datasets


def held_out_keys(run: CheckedRun, *, is_training: bool) -> list[str]:
    """Return the datasets whose scores are to say how the model does on new cases."""
    recipes = run.preparing.datasets
    if not is_training:
        return [key for key, recipe in recipes.items() if key != "train" and recipe.written.get("split") != "train"]
    (_, train), *others = recipes.items()
    mixed = train.common_setting("mixed_with") or {}
    return [key for key, recipe in others if key not in mixed and is_held_out(recipe.written, train.written)]


def _earlier_splits(
    recipes: Mapping[str, Recipe], key: str, records: Mapping[str, Mapping[str, Any]]
) -> dict[str, str]:
    """Return the split that each case had according to the ``records``, for the folder of the dataset ``key``."""
    splits: dict[str, str] = {}
    for other, recipe in recipes.items():
        is_split_alike = all(recipe.setting(name) == recipes[key].setting(name) for name in _WHAT_SPLITS)
        if is_split_alike and recipe.setting("split") in SPLITS:
            splits = dict.fromkeys(records.get(other, {}).get("cases", ()), recipe.setting("split")) | splits
    return splits


def _borrowed_units(recipe: Recipe, settings: DatasetSettings) -> DataSpec | None:
    if settings.units_from is None:
        return None
    if not takes_units(recipe):
        message = f"{recipe.kind} does not take its units from data, so it cannot take others. Remove this."
        raise ConfigError([Problem(recipe.path_of("units_from"), message)])
    try:
        return stored_spec(settings.units_from)
    except CheckpointError as error:
        raise ConfigError([Problem(recipe.path_of("units_from"), str(error))]) from error


def _adapted(built: object, settings: DatasetSettings) -> Dataset:
    if settings.sample_wrappers:
        from eddyform.upt.sample_wrappers import with_sample_wrappers  # kappadata takes seconds to import

        return with_sample_wrappers(built, settings.sample_wrappers)
    return built if isinstance(built, Dataset) else KdAdapter(built)


def _compare(specs: Mapping[str, DataSpec]) -> None:
    (first_key, first), *others = specs.items()
    problems = []
    for key, spec in others:
        shapes: dict[str, tuple[object, object]] = {
            "fields": (len(spec.fields), len(first.fields)),
            "input fields": (len(spec.input_fields), len(first.input_fields)),
            "categories": (len(spec.categories), len(first.categories)),
            "further regions": (len(spec.regions), len(first.regions)),
            "dimensions": (spec.ndim, first.ndim),
            "channels on the grid": (spec.grid_channels, first.grid_channels),
        }
        if spec.motion or not spec.trajectories:
            shapes["input frames"] = (spec.history, first.history)
        if spec.motion and first.motion and not spec.trajectories:
            shapes["as its target"] = (spec.motion.predicts, first.motion.predicts)
        problems += [
            Problem(("datasets", key), f"has {own} {what}, but the model is built for the {expected} of '{first_key}'.")
            for what, (own, expected) in shapes.items()
            if own != expected
        ]
    if problems:
        raise ConfigError(problems)


def refuse_results_as_inputs(model: nn.Module, key: str, training: Dataset) -> None:
    """A model that reads a result scores well, and is of no use for a case that has not been solved."""
    spec, read = training.spec, stated_needs(model).parameters
    stating = "If it is set beforehand, name it with the other parameters under layout.parameters."
    doubts = {name: (reason, stating) for name, reason in training.record.get("doubtful_parameters", {}).items()}
    doubts |= {name: (NAMED_LIKE_A_RESULT, how_to_keep(name)) for name in clear_results(varying_parameters(spec))}
    for name, (reason, remedy) in doubts.items():
        if read is None or name in read:
            problem = f"the model reads the parameter {name}, which {reason}. If it is one, move it to results.csv."
            raise ConfigError([Problem(("datasets", key), f"{problem} {remedy}")])


def build_model(run: CheckedRun, spec: DataSpec, world: World, end: Clock) -> tuple[nn.Module, list[Part]]:
    """Every rank starts from the same weights, whatever their number."""
    recipe, flags = run.file.model, run.flags
    with seeded(derive_seed(run.file.seed, "weights")), within_memory(recipe.path):
        model = recipe.build({"spec": spec})
    if not isinstance(model, nn.Module):
        raise ConfigError([Problem(recipe.path_of("kind"), f"{recipe.kind} must give a torch.nn.Module.")])
    if any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in model.modules()):
        share = run.static.default_sync_batchnorm if flags.sync_batchnorm is None else flags.sync_batchnorm
        if share and world.size > 1 and world.device.type == "cuda":
            model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
        elif world.size > 1:
            reason = ": torch shares them on GPUs only" if share else ""
            logger.warning(f"BatchNorm sees only its own rank's samples{reason}")
        if run.file.trainer.setting("max_batch_size") not in (None, end.batch_size):
            logger.warning("BatchNorm sees one micro-batch at a time, so max_batch_size changes the result")
    _refuse_shrinking_with_shared_norms(model, run.file.trainer, world)
    model.to(world.device)
    provide_position_gradients(model)
    parts = [_part(plan, model.get_submodule(plan.path), end, run) for plan in plan_parts(recipe)]
    if run.file.trainer.setting("activation_checkpointing") and not sum(checkpoint_part(p.module) for p in parts):
        logger.warning("activation_checkpointing has no effect: the model has no eddyform.Block")
    if run.file.trainer.setting("use_torch_compile") and not sum(compile_part(part.module) for part in parts):
        logger.warning("use_torch_compile has no effect: the model has no eddyform.Block")
    return model, parts


def fit_directly(model: nn.Module, run: CheckedRun, training: Dataset) -> bool:
    """Fits a model that is not trained, and returns whether it is one. Each rank comes to the same."""
    if not (is_fitted_directly(run.file.model) and isinstance(model, FittedModel)):
        return False
    device = next(model.buffers()).device
    model.cpu()
    model.fit(whole_cases(training))
    model.to(device)
    logger.info(f"fitted, with an error of {model.cross_validation_error():.2%} of the deviation in cross-validation")
    return True


def baselines_of(run: CheckedRun, key: str, training: Dataset, *, is_evaluation: bool) -> SteadyBaselines | None:
    """For the built-in steady datasets, unless a user's transform may change what the samples mean.

    An evaluation has them only with a dataset called ``train``, or they would be fitted to what they are scored on.
    """
    spec, recipe = training.spec, run.preparing.datasets[key]
    has_cases = recipe.entry is not None and recipe.plain_kind != "formula_dataset"
    if spec.history or spec.motion or not has_cases or (is_evaluation and key != "train"):
        return None
    transforms = [
        each for own in run.preparing.datasets.values() for each in own.common_setting("sample_transforms") or ()
    ]
    return None if any(each.entry is None for each in transforms) else SteadyBaselines(ThinnedCases(training))


def _refuse_shrinking_with_shared_norms(model: nn.Module, trainer: Recipe, world: World) -> None:
    """Each rank would find its own number of micro-batches, and each of those is a collective of the norms."""
    shares_norms = world.size > 1 and any(isinstance(module, nn.SyncBatchNorm) for module in model.modules())
    if shares_norms and trainer.setting("max_batch_size") == "auto":
        message = "auto can hang with synchronised BatchNorm. Give a number, or add --no_sync_batchnorm."
        raise ConfigError([Problem(trainer.path_of("max_batch_size"), message)])


def _part(plan: PartPlan, module: nn.Module, end: Clock, run: CheckedRun) -> Part:
    optimizer = None
    if plan.is_frozen:
        module.requires_grad_(False)
    elif plan.optim is not None and end.update > 0 and any(each.requires_grad for each in module.parameters()):
        optimizer = PartOptimizer(plan.optim, module, end)
        if optimizer.lr_schedule.is_cut_short and not run.flags.is_smoke_test:
            logger.warning(f"the learning-rate schedule of {plan.owner} is longer than the run, which cuts it short")
    names = [f"{recipe.kind}_{number}" if number else recipe.kind for number, recipe in enumerate(plan.freezers)]
    return Part(
        path=plan.path,
        owner=plan.owner,
        label=plan.label,
        module=module,
        ctor_kwargs=plan.recipe.as_node(),
        optimizer=optimizer,
        freezers={name: recipe.build({"end": end}) for name, recipe in zip(names, plan.freezers, strict=True)},
    )


def initialize(
    model: Recipe,
    built: nn.Module,
    parts: Sequence[Part],
    store: RunStore,
    restored: set[str],
    data: TrainingSet,
    model_path: Path | None,
) -> list[RunStore]:
    """Apply the initializers, the model's first, except to the ``restored`` owners. Returns the runs they name."""
    plans = plan_parts(model)
    scopes = [(model, parts)] + [(plan.recipe, [part]) for plan, part in zip(plans, parts, strict=True) if plan.path]
    runs: dict[object, RunStore] = {}
    for recipe, scope in scopes:
        for node in recipe.setting("initializers"):
            initializer: PreviousRun | Pretrained | FineTune = node.build({"model_path": model_path})
            open_parts = [part for part in scope if part.owner not in restored]
            if isinstance(initializer, FineTune):
                if recipe is not model:
                    raise ConfigError(
                        [Problem(node.path, "starts the whole model. Move it to the model's initializers.")]
                    )
                if open_parts:
                    initializer.apply(built, open_parts, data.spec)
                continue
            if isinstance(initializer, Pretrained):
                if open_parts:
                    skipped = [part for part in scope if part.owner in restored]
                    initializer.apply(open_parts, whole_model=recipe is model, skipped=skipped)
                continue
            if open_parts:
                if len(open_parts) < len(scope):
                    initializer = replace(initializer, load_optim=False)
                initializer.apply(store, open_parts, data.spec, whole_model=recipe is model)
            earlier = store.sibling(initializer.stage_id, initializer.stage_name)
            is_new = open_parts and earlier.root not in runs
            if is_new and (difference := data.difference_from(earlier.checkpoints.any_weights(), earlier.root)):
                if all(part.optimizer is None for part in parts):  # so the weights cannot adapt
                    raise CheckpointError(f"the run {earlier.stage_id} {difference}")
                logger.warning(f"the run {earlier.stage_id} {difference}")
            runs[earlier.root] = earlier
    return list(runs.values())
