"""The preparation that a run file asks for: the steps of each dataset, and those that are saved with the weights."""

import logging
from collections.abc import Mapping

from eddyform.batch.augmentation import Augment, Augmentation
from eddyform.batch.preparation import AddNoise, HoldTimestep, Preparation, Step, UserTransform, node_of
from eddyform.batch.spec import DataSpec
from eddyform.batch.supernodes import PickSupernodes
from eddyform.core.errors import SettingError
from eddyform.datasets.pipeline import DatasetSettings
from eddyform.quantities.declared import Quantities
from eddyform.runfile.parts import borrowed_supernodes
from eddyform.schema.recipe import Recipe
from eddyform.upt.translation import search_of, transforms_of

logger = logging.getLogger(__name__)


class Preparing:
    """Works out the steps that prepare samples, from these nodes. The first of its ``datasets`` is ``training``."""

    def __init__(self, datasets: Mapping[str, Recipe | None], model: Recipe, trainer: Recipe) -> None:
        train_first = sorted(datasets.items(), key=lambda pair: pair[0] != "train")
        self.datasets = {key: recipe for key, recipe in train_first if recipe is not None}
        self.training = next(iter(self.datasets.values()))
        self.model, self.trainer = model, trainer

    def steps(self, key: str, settings: DatasetSettings, spec: DataSpec) -> list[Step]:
        """Return the steps of one dataset. Raises SettingError for one of its keys."""
        if settings.supernode_selection != "uniform" and settings.num_supernodes is None and not self._borrowed(key):
            raise SettingError("supernode_selection", "has no effect without num_supernodes. Set that, or remove this.")
        if settings.max_neighbors is not None and not (settings.neighbor_radius or spec.radius):
            raise SettingError("max_neighbors", "has no effect without neighbor_radius. Set that too, or remove this.")
        if settings.input_noise and (not spec.history or spec.motion):
            raise SettingError("input_noise", "is for fields that change in time. Particles have noise_std.")
        self._check_unsaved(key)
        if settings.augmentation and (settings.augmentation.reflect or settings.augmentation.rotate):
            _check_results_are_invariant(settings.augmentation, spec)
        steps: list[Step] = [] if settings.augmentation is None else [Augment(settings.augmentation, spec)]
        for step in self._choices(key, spec):
            if isinstance(step, Recipe):
                step = UserTransform(step, is_saved=self._as_scored(step, "sample_transforms") is not None)
            steps.append(step)
        return [*steps, AddNoise(settings.input_noise)] if settings.input_noise else steps

    def saved(self, spec: DataSpec) -> Preparation:
        """Return the preparation that is saved with the weights: the training set's, without what only it gets."""
        key, train = next(iter(self.datasets.items()))
        choices = self._choices(key, spec)
        steps = [self._as_scored(step, "sample_transforms") if isinstance(step, Recipe) else step for step in choices]
        wrappers = [self._as_scored(node, "sample_wrappers") for node in train.common_setting("sample_wrappers") or ()]
        return Preparation(
            sample_wrappers=[node_of(wrapper) for wrapper in wrappers if wrapper is not None],
            steps=[node_of(step) for step in steps if step is not None],
        )

    def _choices(self, key: str, spec: DataSpec) -> list[Step | Recipe]:
        dataset = self.datasets[key]
        search = search_of(dataset, self.trainer, spec.radius)
        steps: list[Step | Recipe] = [] if search is None else [search]
        if count := self._borrowed(key):
            steps.append(PickSupernodes(num_supernodes=count, selection=dataset.common_setting("supernode_selection")))
        steps += transforms_of(dataset)
        terms = self.trainer.setting("particle_terms") if self.trainer.entry else None
        return [*steps, HoldTimestep()] if terms and terms.setting("constant_timestep") else steps

    def _check_unsaved(self, key: str) -> None:
        """A transform that the model is both trained and scored with must be saved, or predictions would differ."""
        (train_key, train), *_ = self.datasets.items()
        if key == train_key or key in (train.common_setting("mixed_with") or ()):
            return
        for setting in ("sample_transforms", "sample_wrappers"):
            in_training = {recipe.kind for recipe in train.common_setting(setting) or ()}
            for recipe in self.datasets[key].common_setting(setting) or ():
                is_built_in = setting == "sample_transforms" and recipe.entry is not None
                if is_built_in or self._as_scored(recipe, setting) is not None:
                    continue
                if recipe.kind in in_training:
                    raise SettingError(
                        setting,
                        f"the model is trained and scored with {recipe.kind}, but predictions would not run it, since "
                        f"some dataset lacks it. Give it to every dataset, or to '{train_key}' alone.",
                    )
                logger.warning(f"predictions will not run {recipe.kind} of '{key}', since '{train_key}' lacks it")

    def _borrowed(self, key: str) -> int | None:
        return borrowed_supernodes(self.datasets[key], self.datasets.values(), self.model)

    def _as_scored(self, recipe: Recipe, setting: str) -> Recipe | None:
        """Return a user's transform as the held-out datasets have it, or None if some dataset lacks it."""
        for dataset in self.datasets.values():
            same_kind = [node for node in dataset.common_setting(setting) or () if node.kind == recipe.kind]
            if not same_kind:
                return None
        scored = list(self.datasets.values())[-1].common_setting(setting)
        return recipe if any(node.written == recipe.written for node in scored) else same_kind[0]


def _check_results_are_invariant(augmentation: Augmentation, spec: DataSpec) -> None:
    """A result is a number that the solver wrote, so it cannot be turned with its case."""
    if unstated := [name for name in Quantities(spec).results if name not in augmentation.invariant]:
        raise SettingError(
            "augmentation",
            f"would leave the result {unstated[0]} as it is in a turned case, which is wrong for one like a lift. If "
            f"it does not change, add invariant: [{', '.join([*augmentation.invariant, *unstated])}]. Otherwise "
            "compute it from the fields, or do not reflect or rotate.",
        )
