"""Which parts a model has, which settings each gets, and whether the datasets give what they need."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from eddyform.batch.needs import Needs, needs_of, states_needs
from eddyform.config.kinds import REGISTRY
from eddyform.core.errors import Problem
from eddyform.models.contract import FittedModel
from eddyform.schema.recipe import Recipe
from eddyform.upt.translation import supernodes_of, transforms_of

_CHOOSE_THEIR_RADIUS = ("simulation_dataset", "particle_dataset")


def _snake(kind: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.rpartition(".")[2]).lower()


def model_name(model: Recipe) -> str:
    return model.common_setting("name") or _snake(model.stored_kind)


def part_name(model_kind: str, path: str) -> str:
    kind = REGISTRY.roles["model"].kinds.get(model_kind)
    return kind.part_names.get(path, path) if kind else path


class PartPlan:
    """A part as the YAML describes it, with the model's settings filled in where it has none. See ``Part``."""

    def __init__(self, model: Recipe, path: str, recipe: Recipe) -> None:
        self.path, self.recipe = path, recipe
        name = recipe.common_setting("name") or part_name(model.kind, path)
        self.owner = f"{model_name(model)}.{name}" if path else model_name(model)
        self.label = f"{name}.{_snake(recipe.stored_kind)}" if path else model_name(model)
        optim, frozen = recipe.setting("optim"), recipe.setting("is_frozen")
        if frozen is None:
            frozen = optim is None and bool(model.setting("is_frozen"))
        self.is_frozen: bool = frozen
        self.optim: Recipe | None = None if frozen else optim or model.setting("optim")
        inherited_freezers = () if frozen else model.setting("freezers")
        self.freezers: Sequence[Recipe] = recipe.setting("freezers") or inherited_freezers or ()


def plan_parts(model: Recipe) -> list[PartPlan]:
    nested = {key: value for key, value in model.arguments.items() if isinstance(value, Recipe) and value.deferred}
    return [PartPlan(model, path, recipe) for path, recipe in (nested or {"": model}).items()]


def is_fitted_directly(model: Recipe) -> bool:
    """Return whether the model is fitted before the run. With initializers it takes an earlier fit instead."""
    can_be_fitted = isinstance(model.target, type) and issubclass(model.target, FittedModel)
    return can_be_fitted and not model.setting("initializers")


def part_problems(model: Recipe, *, trains: bool) -> Iterator[Problem]:
    if trains and is_fitted_directly(model):
        yield Problem(model.path, f"{model.kind} is fitted in one go, not trained. Give the trainer max_updates: 0.")
        return
    plans = plan_parts(model)
    recipes = [model, *(plan.recipe for plan in plans)]
    if not all(recipe.common and recipe.common.sound and recipe.target for recipe in recipes):
        return
    if len({plan.owner for plan in plans}) < len(plans):
        yield Problem(model.path, "two parts have the same name, so one's checkpoints would overwrite the other's.")
    if trains and all(plan.is_frozen for plan in plans):
        yield Problem(model.path, "is frozen throughout, so there is nothing to train. To evaluate, set max_epochs: 0.")
    for plan in plans:
        if plan.is_frozen and plan.freezers:
            yield Problem(plan.recipe.path_of("freezers"), "has no effect on a part with is_frozen. Remove one.")
        if trains and not plan.is_frozen and plan.optim is None:
            yield Problem(plan.recipe.path, "needs an optim, here or on the model, or is_frozen: true.")


def needs_of_model(model: Recipe) -> Needs:
    """Return the needs that the classes of its parts state."""
    return needs_of(plan.recipe.target for plan in plan_parts(model))


def borrowed_supernodes(dataset: Recipe, others: Iterable[Recipe], model: Recipe) -> int | None:
    """Return another dataset's number of supernodes, if the model pools and this ``dataset`` states none."""
    if not needs_of_model(model).supernodes or not _lacks_supernodes(dataset):
        return None
    return next(filter(None, map(supernodes_of, others)), None)


def unmet_needs(model: Recipe, datasets: Mapping[str, Any], trainer: Recipe) -> tuple[list[Problem], list[Problem]]:
    """Return problems and warnings. Users' datasets, and parts that state no needs, may provide or read anything."""
    problems, warnings = [], []
    needs = needs_of_model(model)
    recipes = [node for node in datasets.values() if isinstance(node, Recipe) and _is_builtin(node)]
    trainer_lacks_radius = trainer.sound and not trainer.arguments.get("neighbor_radius", True)
    for recipe in recipes:
        if lent := borrowed_supernodes(recipe, recipes, model):
            warnings.append(Problem(recipe.path, f"has no num_supernodes, so it takes {lent} like another dataset."))
        elif needs.supernodes and _lacks_supernodes(recipe):
            message = "the encoder pools into supernodes. Set num_supernodes on this dataset."
            problems.append(Problem(recipe.path, message))
        has_radius = recipe.setting("neighbor_radius") or recipe.plain_kind in _CHOOSE_THEIR_RADIUS
        if needs.searched_edges and trainer_lacks_radius and not has_radius:
            problems.append(Problem(trainer.path, "needs neighbor_radius, within which the model finds neighbours."))
        if recipe.setting("max_neighbors") and not has_radius:
            message = "has no effect without neighbor_radius. Set that too, or remove this."
            problems.append(Problem(recipe.path_of("max_neighbors"), message))
        if recipe.sound and recipe.plain_kind != "simulation_dataset":  # which finds a grid and cells in its files
            if needs.grid and not recipe.setting("grid_resolution"):
                problems.append(Problem(recipe.path, "the model works on a grid. Set grid_resolution on this dataset."))
            if "mesh" in needs.edges:
                message = "has no cells, and the model needs the mesh's edges. Use a simulation_dataset."
                problems.append(Problem(recipe.path, message))
    used = {"neighbor_radius": needs.edges, "grid_resolution": needs.grid, "num_supernodes": needs.supernodes}
    if all(states_needs(plan.recipe.target) for plan in plan_parts(model)):
        for key, is_used in used.items():
            setters = [recipe for recipe in (trainer, *recipes) if recipe.setting(key)]
            if setters and not is_used:
                warnings.append(Problem(setters[0].path_of(key), "has no effect: no part of this model uses it."))
    return list(dict.fromkeys(problems)), warnings


def _is_builtin(dataset: Recipe) -> bool:
    return dataset.entry is not None and dataset.common is not None and dataset.common.sound


def _lacks_supernodes(dataset: Recipe) -> bool:
    return _is_builtin(dataset) and not transforms_of(dataset)
