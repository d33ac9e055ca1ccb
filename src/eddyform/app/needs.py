"""What the parts of a model need from the datasets, as far as the run file alone shows it."""

from collections.abc import Iterable, Mapping
from typing import Any

from eddyform.app.layout import plan_parts
from eddyform.config.kinds import REGISTRY
from eddyform.core.errors import Problem
from eddyform.core.recipe import Recipe
from eddyform.data.graphs import SUPERNODES
from eddyform.models.contract import GRID

_CHOOSE_THEIR_RADIUS = ("simulation_dataset", "lagrangian_dataset")


def supernodes_of(dataset: Recipe) -> int | None:
    """There are three places to say it."""
    counts = [each.setting("num_supernodes") for each in (dataset, *(dataset.setting("collators") or ()))]
    return next(filter(None, (*counts, dataset.setting("n_supernodes"))), None)


def borrowed_supernodes(dataset: Recipe, others: Iterable[Recipe], model: Recipe) -> int | None:
    """Another dataset's number, for one that has none although the model pools."""
    if SUPERNODES not in graphs_needed(model) or not _lacks_supernodes(dataset):
        return None
    return next(filter(None, map(supernodes_of, others)), None)


def unmet_needs(model: Recipe, datasets: Mapping[str, Any], trainer: Recipe) -> tuple[list[Problem], list[Problem]]:
    """(problems, warnings). Users' own kinds may provide or read anything, so they are not judged."""
    problems, warnings, graphs = [], [], graphs_needed(model)
    targets = [plan.recipe.target for plan in plan_parts(model)]
    on_grid = any(GRID in (getattr(target, "takes", None), getattr(target, "gives", None)) for target in targets)
    all_known = all(getattr(target, "__module__", "").startswith("eddyform.") for target in targets)
    recipes = [each for each in datasets.values() if isinstance(each, Recipe) and _is_builtin(each)]
    for recipe in recipes:
        if lent := borrowed_supernodes(recipe, recipes, model):
            warnings.append(Problem(recipe.path, f"has no num_supernodes, so it takes {lent} like another dataset."))
        elif SUPERNODES in graphs and _lacks_supernodes(recipe):
            problems.append(
                Problem(recipe.path, "the encoder pools into supernodes. Set num_supernodes on this dataset.")
            )
        has_radius = recipe.setting("radius_graph_r") or recipe.kind in _CHOOSE_THEIR_RADIUS
        if graphs and trainer.sound and not (has_radius or trainer.arguments.get("radius_graph_r", True)):
            problems.append(Problem(trainer.path, "needs radius_graph_r, within which the model finds neighbours."))
        if recipe.setting("radius_graph_max_num_neighbors") and not has_radius:
            message = "has no effect without radius_graph_r. Set that too, or remove this."
            problems.append(Problem(recipe.path_of("radius_graph_max_num_neighbors"), message))
        if on_grid and recipe.sound and recipe.kind != "simulation_dataset" and not recipe.setting("grid_resolution"):
            problems.append(Problem(recipe.path, "the model works on a grid. Set grid_resolution on this dataset."))
    unused = {"radius_graph_r": not graphs, "grid_resolution": not on_grid, "num_supernodes": SUPERNODES not in graphs}
    for key in (key for key, is_unused in unused.items() if is_unused and all_known):
        for recipe in [each for each in (trainer, *recipes) if each.setting(key)][:1]:
            warnings.append(Problem(recipe.path_of(key), "has no effect: no part of this model uses it."))
    return list(dict.fromkeys(problems)), warnings


def graphs_needed(model: Recipe) -> set[str]:
    return {graph for plan in plan_parts(model) for graph in getattr(plan.recipe.target, "graphs", ())}


def _is_builtin(dataset: Recipe) -> bool:
    return dataset.kind in REGISTRY.roles["dataset"].kinds and dataset.common is not None and dataset.common.sound


def _lacks_supernodes(dataset: Recipe) -> bool:
    own_collator = any("." in each.kind for each in dataset.setting("collators") or ())
    all_pool = dataset.setting("graph_mode") == "radius_graph_with_supernodes"
    return _is_builtin(dataset) and not (supernodes_of(dataset) or own_collator or all_pool)
