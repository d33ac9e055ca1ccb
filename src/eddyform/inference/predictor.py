"""A trained model, rebuilt from an export, with what is known of how it may be asked."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from eddyform.batch.needs import stated_needs
from eddyform.batch.preparation import UserTransform
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import DOUBTFUL, HIGH, LOW, NOVELTY, SPREAD
from eddyform.config.kinds import REGISTRY
from eddyform.core.errors import CheckpointError, SettingError, UserError
from eddyform.core.limits import MOST_FRAMES, MOST_MEMBERS
from eddyform.engine.parts import load_weights
from eddyform.engine.weight_budget import within_memory
from eddyform.models.contract import has_members, offers_of, provide_position_gradients
from eddyform.models.pod import PodModel
from eddyform.models.slice_model import SliceModel, voices_on_extremes
from eddyform.quantities.best_answers import BestAnswers
from eddyform.quantities.declared import Quantities
from eddyform.schema.parser import Parser
from eddyform.schema.recipe import Recipe
from eddyform.sources.layout import parse_layout
from eddyform.store.export_file import Export, explaining_damage
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.intervals import Intervals
from eddyform.trust.novelty import KnownCases

logger = logging.getLogger(__name__)


def rebuild_model(export: Export, trust_code: bool) -> nn.Module:
    recipe = _parsed(export, trust_code, "model", export.architecture)
    # Loading leaves the caller's random numbers as they are.
    with torch.random.fork_rng(devices=[]), within_memory(("model",)):
        model: nn.Module = recipe.build({"spec": DataSpec.from_dict(export.spec)})
    for path, weights in export.weights.items():
        load_weights(model.get_submodule(path), weights, f"the model of {export.origin['run']}")
    provide_position_gradients(model)
    return model.eval().requires_grad_(False)


def join_committee(model: nn.Module, export: Export, trust_code: bool) -> None:
    """Let the ``model`` of a cross-validated run answer together with its folds, or a POD as fitted to all cases."""
    if export.calibration is None or not export.calibration.committee:
        return
    members = [rebuild_model(replace(export, weights=own), trust_code) for own in export.calibration.committee]
    if isinstance(model, SliceModel):
        model.committee.extend(member.to(next(model.parameters()).device) for member in members)
    else:
        (fitted_to_all,) = members
        model.load_state_dict(fitted_to_all.state_dict())


def best_answers(export: Export) -> BestAnswers | None:
    stored = export.calibration and export.calibration.answers
    return BestAnswers.from_dict(stored) if stored else None


def _parsed(export: Export, trust_code: bool, role: str, node: Mapping[str, Any]) -> Recipe:
    parser = Parser(replace(REGISTRY, imports=trust_code))
    recipe = parser.parse_kind(node, role, (role,))
    if parser.problems:
        raise CheckpointError(f"cannot build the model of {export.origin['run']}: {parser.problems[0]}")
    return recipe


class Predictor:
    """The models of an export. A user's own model and transforms are code, which is imported only with ``trust_code``.

    Attributes:
        models: The ``model``, and then the models of the other runs that it was calibrated with.
        layout: How the training set's files were read.
        steps: What prepares a sample, after its ``wrappers``. It ``has_own_steps`` if some of that is a user's code.
        parameters: The parameters that the model has ``read``, or that its scales and quantities need.
        answers: How a Gaussian process takes part in the quantities.
        legible: The parameters that a case need not state, since its mesh shows them.
        optional_regions: The further regions that an input may lack.
        has_independent_queries: Whether the answer at one query is known to depend on no other query.
        doubts: What makes all its predictions doubtful. It shows when a sample is prepared.
        intervals: The intervals of a calibrated model.
        known: The cases against which novelty is measured.
    """

    def __init__(self, export: Export, device: str | None, trust_code: bool) -> None:
        with nullcontext() if trust_code else explaining_damage(f"the export of {export.origin['run']}"):
            self._build(export, device, trust_code)

    def _build(self, export: Export, device: str | None, trust_code: bool) -> None:
        calibration, preparation = export.calibration, export.preparation
        self.spec = DataSpec.from_dict(export.spec)
        self.device = _device(device)
        self._latent_by_default = export.unrolled_in_latent
        self.trained_in_latent = export.latent_rollouts or export.unrolled_in_latent
        exports = (export, *(calibration.peers if calibration else ()))
        self.models = [rebuild_model(member, trust_code).to(self.device) for member in exports]
        self.model = self.models[0]
        join_committee(self.model, export, trust_code)
        self.voices = voices_on_extremes(self.model)
        self.needs = stated_needs(self.model)
        self.quantities = Quantities(self.spec)
        self.layout = parse_layout(export.layout, f"the model of {export.origin['run']}") if export.layout else None
        self.wrappers = [_parsed(export, trust_code, "sample_wrapper", node) for node in preparation.sample_wrappers]
        self.steps = preparation.prediction_steps(partial(_parsed, export, trust_code, "collator"))
        has_transforms = any(isinstance(step, UserTransform) for step in self.steps)
        self.has_own_steps = has_transforms or bool(self.wrappers)
        self.read = self.spec.parameters if has_transforms or self.needs.parameters is None else self.needs.parameters
        self.parameters = tuple(dict.fromkeys((*self.read, *self.quantities.parameters)))
        self.answers = best_answers(export)
        law = self.spec.shape_law if self.spec.walls and not isinstance(self.model, PodModel) else None
        self.legible = tuple(name for name in self.parameters if law and name in law.legible)
        self.optional_regions = offers_of(self.model).optional_regions
        are_independent = all(offers_of(model).independent_queries for model in self.models)
        self.has_independent_queries = are_independent and not self.has_own_steps
        self.doubts: list[str] = []
        self.intervals: Intervals | None = None
        self.known: KnownCases | None = None
        if calibration is not None and calibration.intervals:
            self.intervals = Intervals(**calibration.intervals)
            self.known = KnownCases.from_tensors(self.spec, calibration.known_cases)

    @property
    def unread(self) -> list[str]:
        """The parameters of the training data that make no difference to a prediction."""
        return [name for name in self.spec.parameters if name not in self.parameters]

    @property
    def columns(self) -> list[str]:
        """All columns that an answer may have, in their order."""
        if self.intervals is None:
            return [*self.quantities.columns, DOUBTFUL] if self.quantities.columns else []
        return [*(name + ending for name in self.quantities.columns for ending in ("", LOW, HIGH)), NOVELTY, DOUBTFUL]

    def completed(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return the ``parameters`` with a value from the training range for each unread or legible one they lack."""
        needless = (*self.unread, *self.legible)
        return {name: self.spec.ranges.get(name, (0.0,))[0] for name in needless} | dict(parameters)

    def rollout_settings(self, latent: bool | None, members: int | None) -> RolloutSettings:
        """Return the settings. What is not given is as the model was calibrated, or else as it was trained."""
        if members is None and self.intervals is not None:
            members = self.intervals.members
        if latent is None:
            latent = self._latent_by_default
        return RolloutSettings(mode="latent" if latent else "autoregressive", members=members)

    def check(self, steps: int, queries: Tensor | None, stepper: RolloutSettings) -> None:
        """Raise if the model cannot be asked in this way."""
        spec, latent = self.spec, stepper.mode == "latent"
        if stepper.members is not None:
            self._check_members(stepper.members)
        if not spec.history and (steps != 1 or latent):
            raise UserError("the model is for steady data, so it has nothing to roll out. Leave out the steps.")
        if not isinstance(steps, Integral) or steps < 1:
            raise UserError(f"a rollout needs at least one step, and a whole number of them, not {steps}.")
        if steps > MOST_FRAMES:
            raise UserError(f"a rollout can have {MOST_FRAMES:,} steps, not {steps:,}. Ask for fewer.")
        if spec.motion and queries is not None:
            raise UserError("a model of particles predicts where they go. Leave out the queries.")
        if "mesh" in self.needs.edges and queries is not None:
            raise UserError("a model that follows the mesh's edges predicts at its points. Leave out the queries.")
        if latent:
            try:
                stepper.check(self.model, spec)
            except SettingError as error:
                raise UserError(error.message) from error

    def _check_members(self, members: int) -> None:
        if not (self.spec.history and has_members(self.model)):
            raise UserError("only a model of data in time that was trained with noise_dim has members. Leave them out.")
        if not isinstance(members, Integral) or not 2 <= members <= MOST_MEMBERS:
            raise UserError(f"an ensemble has 2 to {MOST_MEMBERS:,} members, not {members}.")
        fields = self.spec.grouped(self.spec.fields)
        if taken := [name + SPREAD for name in fields if name + SPREAD in fields]:
            raise UserError(
                f"the model predicts a field '{taken[0]}', which is the name of a spread. Leave out members."
            )

    def doubt(self, sentence: str) -> None:
        """Mark all answers as doubtful, and say once why."""
        if sentence not in self.doubts:
            self.doubts.append(sentence)
            logger.warning(f"{sentence}. Its answers are marked as {DOUBTFUL}")


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"the device '{name}' is not available. Use cpu, or a GPU such as cuda:0.") from error
    return device
