"""Which parts a model has, and which settings each of them gets."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from eddyform.config.kinds import REGISTRY
from eddyform.core.errors import Problem
from eddyform.models.contract import FittedModel
from eddyform.schema.recipe import Recipe


def _snake(kind: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.rpartition(".")[2]).lower()


def model_name(model: Recipe) -> str:
    return model.common_setting("name") or _snake(model.stored_kind)


def part_name(model_kind: str, path: str) -> str:
    kind = REGISTRY.roles["model"].kinds.get(model_kind)
    return kind.part_names.get(path, path) if kind else path


@dataclass(frozen=True)
class PartPlan:
    """A part as the YAML describes it, with the model's settings filled in where it has none."""

    path: str
    recipe: Recipe
    owner: str
    label: str
    is_frozen: bool
    optim: Recipe | None
    freezers: Sequence[Recipe]


def plan_parts(model: Recipe) -> list[PartPlan]:
    nested = {key: value for key, value in model.arguments.items() if isinstance(value, Recipe) and value.deferred}
    plans = []
    for path, recipe in (nested or {"": model}).items():
        optim, frozen = recipe.setting("optim"), recipe.setting("is_frozen")
        if frozen is None:
            frozen = optim is None and bool(model.setting("is_frozen"))
        name = recipe.common_setting("name") or part_name(model.kind, path)
        plan = PartPlan(
            path=path,
            recipe=recipe,
            owner=f"{model_name(model)}.{name}" if path else model_name(model),
            label=f"{name}.{_snake(recipe.stored_kind)}" if path else model_name(model),
            is_frozen=frozen,
            optim=None if frozen else optim or model.setting("optim"),
            freezers=recipe.setting("freezers") or (() if frozen else model.setting("freezers")) or (),
        )
        plans.append(plan)
    return plans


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
