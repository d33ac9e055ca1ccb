"""Whether the datasets give what the parts of a model need, as far as the run file alone shows it."""

from collections.abc import Iterable, Mapping
from typing import Any

from eddyform.batch.needs import Needs, needs_of, states_needs
from eddyform.core.errors import Problem
from eddyform.runfile.parts import plan_parts
from eddyform.schema.recipe import Recipe
from eddyform.upt.translation import supernodes_of, transforms_of

_CHOOSE_THEIR_RADIUS = ("simulation_dataset", "particle_dataset")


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
