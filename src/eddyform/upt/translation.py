"""UPT has three places each for a number of supernodes and for a radius. Here they become the steps that own them."""

from collections.abc import Sequence
from dataclasses import dataclass

from eddyform.batch.preparation import SetSearch
from eddyform.batch.supernodes import PickSupernodes, Placement
from eddyform.core.schema import Tokens
from eddyform.schema.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class SupernodeCollator:
    """Draws supernodes at this place among the transforms. The dataset's own ``num_supernodes`` does so first."""

    num_supernodes: Tokens | None = None
    selection: Placement = "uniform"


def transforms_of(dataset: Recipe) -> list[PickSupernodes | Recipe]:
    """Return the steps that draw supernodes and the user's transforms, in their order."""
    transforms: list[PickSupernodes | Recipe] = []
    particles = dataset.arguments if dataset.plain_kind == "particle_dataset" else {}
    count = dataset.common_setting("num_supernodes")
    selection = dataset.common_setting("supernode_selection")
    all_particles_pool = particles.get("graph_mode") == "supernodes" and not particles.get("num_input_points")
    if count or all_particles_pool:
        transforms.append(PickSupernodes(num_supernodes=count, selection=selection, seed=particles.get("seed")))
    listed: Sequence[Recipe] = dataset.common_setting("sample_transforms") or ()
    for recipe in listed:
        if recipe.target is not SupernodeCollator:
            transforms.append(recipe)
        elif count := recipe.setting("num_supernodes"):
            transforms.append(PickSupernodes(num_supernodes=count, selection=recipe.setting("selection")))
    return transforms


def supernodes_of(dataset: Recipe) -> int | None:
    return next((step.num_supernodes for step in transforms_of(dataset) if isinstance(step, PickSupernodes)), None)


def search_of(dataset: Recipe, trainer: Recipe, default_radius: float | None) -> SetSearch | None:
    """Return the step that says how neighbours are found. A built-in trainer's radius overrides the dataset's."""
    if trainer.entry is not None and trainer.setting("neighbor_radius"):
        setting = trainer.setting
    elif dataset.plain_kind == "particle_dataset" and dataset.setting("graph_mode") == "nearest":
        return SetSearch(radius=default_radius or 1.0, num_nearest=dataset.setting("num_nearest"))
    else:
        setting = dataset.common_setting
    if (radius := setting("neighbor_radius") or default_radius) is None:
        return None
    return SetSearch(radius=radius, max_neighbors=setting("max_neighbors"), selection=setting("neighbor_selection"))
