"""A trained model, rebuilt from an export, that turns states into frames."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.graphs import connect
from eddyform.batch.natural_units import by_field, case_factors, of_one_case
from eddyform.batch.needs import stated_needs
from eddyform.batch.preparation import UserTransform
from eddyform.batch.spec import DataSpec
from eddyform.batch.supernodes import PickSupernodes
from eddyform.config.kinds import REGISTRY
from eddyform.core.errors import CheckpointError, DataError, SettingError, UserError
from eddyform.core.limits import MOST_FRAMES, MOST_MEMBERS
from eddyform.core.parser import Parser
from eddyform.core.recipe import Recipe
from eddyform.core.seeding import PREDICTION_DRAW
from eddyform.datasets.bounded_shape import BoundedShape
from eddyform.datasets.dataset import Dataset
from eddyform.datasets.pipeline import Pipeline
from eddyform.engine.parts import load_weights
from eddyform.geometry.points import Points
from eddyform.inference.ranges import unfamiliar
from eddyform.inference.samples import OneSample, carried_over, field_sample, keeping_rows, particle_sample
from eddyform.inference.state import State
from eddyform.layers.linear import use_fastest_linear
from eddyform.models.contract import offers_of, predict, provide_position_gradients
from eddyform.quantities.declared import Quantities
from eddyform.quantities.in_batches import RESULTS, results_in_physical_units
from eddyform.store.export_file import Export
from eddyform.tasks.members import has_members
from eddyform.tasks.rollout import RolloutSettings

logger = logging.getLogger(__name__)

POSITION, VELOCITY = "position", "velocity"
SPREAD = "_spread"
"""After the name of a field: its standard deviation among the members of an ensemble."""
Frame = dict[str, NDArray[np.float64]]
"""Physical values by field: [N], or [N, k] for a vector. Particles have a position and a velocity.

The fields of a further region are called ``<region>/<field>``, and a result [1] is under the region ``RESULTS``.
"""


def rebuild_model(export: Export, trust_code: bool) -> nn.Module:
    """The model with its weights, on the CPU."""
    recipe = _parsed(export, trust_code, "model", export.architecture)
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers as they are
        model: nn.Module = recipe.build({"spec": DataSpec.from_dict(export.spec)})
    for path, weights in export.weights.items():
        load_weights(model.get_submodule(path), weights, f"the model of {export.origin['run']}")
    provide_position_gradients(model)
    return model.eval().requires_grad_(False)


def _parsed(export: Export, trust_code: bool, role: str, node: Mapping[str, Any]) -> Recipe:
    parser = Parser(replace(REGISTRY, imports=trust_code))
    recipe = parser.parse_kind(node, role, (role,))
    if parser.problems:
        raise CheckpointError(f"cannot build the model of {export.origin['run']}: {parser.problems[0]}")
    return recipe


class Predictor:
    """A user's own model and transforms are code, which is imported only with ``trust_code``.

    Attributes:
        needs: What the model states.
        parameters: Those of the training data that the model reads, or its scales and quantities do.
        optional_regions: The further regions that an input may lack.
    """

    def __init__(self, export: Export, device: str | None, trust_code: bool) -> None:
        self.spec, self._device = DataSpec.from_dict(export.spec), _device(device)
        self._latent_by_default = export.unrolled_in_latent
        self._trained_in_latent = export.latent_rollouts or export.unrolled_in_latent
        self._model = rebuild_model(export, trust_code).to(self._device)
        use_fastest_linear(self._model)
        self.needs, preparation = stated_needs(self._model), export.preparation
        self._wrappers = [_parsed(export, trust_code, "sample_wrapper", node) for node in preparation.sample_wrappers]
        self._steps = preparation.prediction_steps(partial(_parsed, export, trust_code, "collator"))
        has_own_steps = any(isinstance(step, UserTransform) for step in self._steps)
        read = self.spec.parameters if has_own_steps or self.needs.parameters is None else self.needs.parameters
        self.parameters = tuple(dict.fromkeys((*read, *Quantities(self.spec).parameters)))
        self.optional_regions = offers_of(self._model).optional_regions

    def completed(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """With a value from the training range for each that is missing and that the model does not read."""
        unread = (name for name in self.spec.parameters if name not in self.parameters)
        return {name: self.spec.ranges.get(name, (0.0,))[0] for name in unread} | dict(parameters)

    def frames(
        self,
        state: State,
        steps: int,
        queries: Tensor | None,
        latent: bool | None,
        name: str,
        members: int | None = None,
    ) -> Iterator[Frame]:
        """``name`` is what warnings call the input. Mistakes raise at once, not at the first frame."""
        latent = self._latent_by_default if latent is None else latent
        spec, model = self.spec, self._model
        stepper = RolloutSettings(mode="latent" if latent else "autoregressive", members=members)
        if members is not None:
            self._check_members(members)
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
                stepper.check(model, spec)
            except SettingError as error:
                raise UserError(error.message) from error
            if not self._trained_in_latent:
                logger.warning("the model was not trained for latent rollouts, so this one will drift")
        for scale in {scale for own in (spec, *spec.regions.values()) for scale in own.scales.values()}:
            unit = case_factors({"": scale}, [""], state.parameters)
            if spec.history and not unit.all():
                raise DataError(f"{name}: the scale {scale} is 0, and the frames are divided by it. Correct it.")
            if not unit.isfinite().all():
                raise DataError(f"{name}: the scale {scale} is not a finite number. Correct the parameters in it.")
        for sentence in unfamiliar(spec, state):
            logger.warning(f"{name}: {sentence}. Check the units; the prediction may be far off")
        for doubt in state.shape.doubts if isinstance(state.shape, BoundedShape) else ():
            logger.warning(f"{name}: {doubt}")
        return self._frames(state, steps, queries, stepper, name)

    def _check_members(self, members: int) -> None:
        if not (self.spec.history and has_members(self._model)):
            raise UserError("only a model of data in time that was trained with noise_dim has members. Leave them out.")
        if not isinstance(members, Integral) or not 2 <= members <= MOST_MEMBERS:
            raise UserError(f"an ensemble has 2 to {MOST_MEMBERS:,} members, not {members}.")
        fields = self.spec.grouped(self.spec.fields)
        if taken := [name + SPREAD for name in fields if name + SPREAD in fields]:
            raise UserError(
                f"the model predicts a field '{taken[0]}', which is the name of a spread. Leave out members."
            )

    def present(self, state: State, queries: Tensor | None, members: int | None = None) -> Frame:
        """The newest frame of a transient ``state``, laid out like those that follow it."""
        if self.spec.motion is not None:
            points = particle_sample(self.spec, state).queries
            assert points.values is not None
            return self._physical(torch.cat([points.values[:, -self.spec.ndim :], points.pos], dim=1), state)
        assert state.frames is not None
        mesh = Points(self.spec.place(state.positions), state.frames[:, -1], (len(state.positions),))
        values = (mesh if queries is None else carried_over(mesh, self.spec.place(queries))).values
        assert values is not None
        return _named(self.spec, values) | (_spreads(self.spec, 0 * values) if members else {})

    @torch.no_grad()  # models decode in chunks, and let go of what they have computed, only without gradients
    def _frames(
        self, state: State, steps: int, queries: Tensor | None, stepper: RolloutSettings, name: str
    ) -> Iterator[Frame]:
        spec, model = self.spec, self._model
        batch = self._prepared(state, steps, queries).to(self._device)
        on_regions = {} if spec.history else predict(model, batch)
        ensembles = stepper.ensemble(model, spec, batch, steps) if spec.history else [on_regions.pop(QUERIES)[None]]
        region_fields: Frame = {}
        if RESULTS in on_regions:
            results = results_in_physical_units(
                Quantities(spec), on_regions.pop(RESULTS).cpu().double(), of_one_case(state.parameters)
            )
            region_fields |= {f"{RESULTS}/{result}": values.numpy() for result, values in results.items()}
        for region, rows in on_regions.items():
            named = _physical_fields(spec.regions[region], rows.cpu(), state)
            region_fields |= {f"{region}/{field}": values for field, values in named.items()}
        wanted, finite = state.positions.shape[-2] if queries is None else len(queries), True
        for step, members in enumerate(ensembles, start=1):
            if len(frame := members[0]) < wanted:
                raise UserError(
                    f"the model gave {len(frame)} values for {wanted} points. It must answer at batch.queries."
                )
            if finite and not (finite := bool(members.isfinite().all())):
                logger.warning(f"{name}: the prediction has diverged, and is not finite from step {step} on")
            if len(members) == 1:
                yield self._physical(frame[-wanted:].cpu(), state) | region_fields
            else:
                spread, mean = torch.std_mean(_physical_values(spec, members[:, -wanted:].cpu(), state), dim=0)
                yield _named(spec, mean) | _spreads(spec, spread)

    def _prepared(self, state: State, steps: int, queries: Tensor | None) -> Batch:
        spec = self.spec
        sample = particle_sample(spec, state) if spec.motion else field_sample(spec, state, queries, steps, self.needs)
        dataset: Dataset = OneSample(spec, sample, state)
        if self._wrappers:
            from eddyform.datasets.sample_wrappers import with_sample_wrappers  # kappadata takes seconds to import

            dataset = with_sample_wrappers(dataset, self._wrappers)
        preparation = [keeping_rows(step, is_rollout=steps > 1) for step in self._steps]
        batch = Pipeline(dataset, preparation).sample(0, PREDICTION_DRAW)
        if not (batch.target == 1).all():
            logger.warning("a transform or wrapper of the run changes the target, and predictions are not changed back")
        if self.needs.supernodes and batch.supernodes is None:  # a user's dataset drew them, or version 1 lost how
            logger.warning("nothing says how this model's supernodes are drawn, so every point is one")
            batch = PickSupernodes()(batch, PREDICTION_DRAW)
        # Edges from the grid are left to the decoder, which takes the queries in chunks.
        return connect(batch, [name for name in self.needs.edges if name != "from_grid"])

    def _physical(self, frame: Tensor, state: State) -> Frame:
        spec = self.spec
        if spec.motion is None:
            return _physical_fields(spec, frame, state)
        velocity, pos = frame.double().chunk(2, dim=1)
        velocity = spec.normalizer.decode(velocity) / spec.motion.frame_time
        return {POSITION: spec.locate(pos).numpy(), VELOCITY: velocity.numpy()}


def _physical_fields(spec: DataSpec, rows: Tensor, state: State) -> Frame:
    """Of the normalised ``rows`` [N, C] on one region."""
    return _named(spec, _physical_values(spec, rows, state))


def _physical_values(spec: DataSpec, rows: Tensor, state: State) -> Tensor:
    values = spec.normalizer.decode(rows.double())
    return values * case_factors(spec.scales, spec.fields, state.parameters) if spec.scales else values


def _spreads(spec: DataSpec, deviations: Tensor) -> Frame:
    return {name + SPREAD: values for name, values in _named(spec, deviations).items()}


def _named(spec: DataSpec, values: Tensor) -> Frame:
    return {name: own.squeeze(1).numpy() for name, own in by_field(spec, values).items()}


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"the device '{name}' is not available. Use cpu, or a GPU such as cuda:0.") from error
    return device
