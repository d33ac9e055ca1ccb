"""Building the datasets of a checked run, and their baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from eddyform.batch.needs import NO_DEMAND, needs_of
from eddyform.batch.spec import CaseDigests, DataSpec
from eddyform.config import shrink
from eddyform.core.errors import CheckpointError, ConfigError, Problem, SettingError
from eddyform.core.seeding import derive_seed, seeded
from eddyform.core.world import World
from eddyform.datasets.access import CACHE, DataAccess
from eddyform.datasets.dataset import Dataset
from eddyform.datasets.digests import joined
from eddyform.datasets.mixture import Mixture, refuse_leaks
from eddyform.datasets.pipeline import DatasetSettings, Pipeline
from eddyform.datasets.splits import SPLITS, Past
from eddyform.datasets.training_cases import is_held_out
from eddyform.datasets.watch import DataWatch
from eddyform.run.fine_tuning import inherited_spec
from eddyform.run.units import differences_between, stored_spec, takes_units
from eddyform.runfile.checking import CheckedRun
from eddyform.runfile.parts import plan_parts
from eddyform.schema.recipe import Recipe
from eddyform.tasks.baselines import SteadyBaselines
from eddyform.upt.kd_adapter import KdAdapter
from eddyform.upt.translation import supernodes_of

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
    """Build all datasets, with the training set first.

    Args:
        reference: The spec of a model that is evaluated. Without it, the training set gives the others their units.
        trained_on: The cases that have trained the weights which the run starts from.
        earlier_records: What the run that this one continues has recorded of each dataset.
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
    datasets: dict[str, Dataset] = {}
    preparing, recipes = run.preparing, run.preparing.datasets
    part_classes = [plan.recipe.target for plan in plan_parts(run.file.model)]
    needs = needs_of([*part_classes, run.objective or run.file.trainer.target])
    demand = run.objective.demand if run.objective else NO_DEMAND
    demand = replace(demand, mesh_edges="mesh" in needs.edges, coarse_graphs=needs.coarse_graphs)
    # The loader's workers search for neighbours, unless that is left to the device.
    edges = [name for name in needs.edges if name == "mesh" or not run.file.trainer.common_setting("search_on_device")]
    specs = {} if reference is None else {"the training set": reference}
    # An evaluation, which comes with a reference, may have left out the training set and those mixed with it.
    train_key, is_training = next(iter(recipes)), reference is None
    shares: Mapping[str, float] = {}
    trained = []
    if is_training:
        shares = recipes[train_key].common_setting("mixed_with") or {}
        trained = [train_key, *shares]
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
            message = f"{recipes[key].kind} needs samples and a DataSpec in self.spec."
            raise ConfigError([Problem(recipes[key].path, message)])
        size_range = None
        if flags.small_data:
            fewest = 1 if datasets else run.file.trainer.setting("effective_batch_size")
            most = shrink.MAX_TRAJECTORIES if dataset.spec.trajectories else shrink.MAX_SAMPLES
            size_range = (fewest, max(most, fewest))
        try:
            steps, wrappers = preparing.steps(key, settings, dataset.spec), settings.dataset_wrappers
            datasets[key] = Pipeline(dataset, steps, edges=edges, wrappers=wrappers, size_range=size_range)
        except SettingError as error:
            raise ConfigError([Problem(recipes[key].path_of(error.key), error.message)]) from error
        reference = reference or dataset.spec
        if key in trained:
            reference = replace(reference, trained_on=joined(reference.trained_on, dataset.spec.trained_on))
    datasets = {key: datasets[key] for key in recipes}
    specs |= {key: dataset.spec for key, dataset in datasets.items()}
    _require_same_shapes(specs)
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
    for sibling, recipe in recipes.items():
        is_split_alike = all(recipe.setting(name) == recipes[key].setting(name) for name in _WHAT_SPLITS)
        if is_split_alike and recipe.setting("split") in SPLITS:
            splits = dict.fromkeys(records.get(sibling, {}).get("cases", ()), recipe.setting("split")) | splits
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


def _require_same_shapes(specs: Mapping[str, DataSpec]) -> None:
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
            Problem(("datasets", key), f"has {has} {what}, but the model is built for the {expected} of '{first_key}'.")
            for what, (has, expected) in shapes.items()
            if has != expected
        ]
    if problems:
        raise ConfigError(problems)


def baselines_of(run: CheckedRun, key: str, training: Dataset, *, is_evaluation: bool) -> SteadyBaselines | None:
    """Return the baselines of a built-in steady dataset, unless a user's transform may change what samples mean.

    An evaluation has them only with a dataset called ``train``, or they would be fitted to what they are scored on.
    """
    spec, recipe = training.spec, run.preparing.datasets[key]
    has_cases = recipe.entry is not None and recipe.plain_kind != "formula_dataset"
    if spec.history or spec.motion or not has_cases or (is_evaluation and key != "train"):
        return None
    for dataset in run.preparing.datasets.values():
        if any(transform.entry is None for transform in dataset.common_setting("sample_transforms") or ()):
            return None
    return SteadyBaselines(training)
