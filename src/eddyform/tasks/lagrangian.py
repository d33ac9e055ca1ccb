"""Predict how particles move."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from eddyform.core.clock import Clock
from eddyform.core.errors import SettingError
from eddyform.data.batch import Batch
from eddyform.data.formats.lagrangebench import is_wall
from eddyform.data.particles import COASTING, JUMP, LOTS, PRESENT, TYPES
from eddyform.data.points import Points
from eddyform.data.spec import DataSpec
from eddyform.models.surrogate import Surrogate
from eddyform.tasks.fields import FieldObjective, check_reconstruction
from eddyform.tasks.losses import LossNode, MeshLoss

PREDICTION, DECODING, ENCODING = "target", "prev_target_loss", "dynamics_loss"


@dataclass(frozen=True, kw_only=True)
class Terms:
    reconstruct_prev_target: bool = False
    encode_target: bool = False
    const_timestep: bool = False


class LagrangianObjective(FieldObjective):
    """The dataset's velocities or acceleration (``target``), for all particles but walls.

    In ``forward_kwargs``, ``reconstruct_prev_target`` adds ``prev_target_loss``, which decodes the encoder's tokens
    back to the input velocities. ``encode_target`` adds ``dynamics_loss``, which encodes the prediction again and
    compares that with the processed tokens. Latent rollouts need both. ``const_timestep`` holds the timestep at 0.
    """

    by_field = ()
    baseline_names = ("constant_velocity",)
    rules = ()
    main_term = PREDICTION

    def __init__(self, *, loss_function: LossNode | None = None, forward_kwargs: Terms | None = None) -> None:
        super().__init__(loss_function=loss_function)
        if isinstance(loss_function, MeshLoss):
            raise SettingError("loss_function", "is for fields on a mesh. Particles take mse_loss or l1_loss.")
        self._terms = terms = forward_kwargs or Terms()
        wanted = {PREDICTION: True, DECODING: terms.reconstruct_prev_target, ENCODING: terms.encode_target}
        self.weights = {term: 1.0 for term, on in wanted.items() if on}

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        if spec.motion is None:
            raise SettingError("kind", "this trainer is for particles. Use field_trainer.")
        if len(self.weights) > 1:
            if spec.motion.predicts != "velocities" or spec.history != 2:
                message = "reconstructing needs target: velocities and n_input_timesteps: 3 on the dataset."
                raise SettingError("forward_kwargs", message)
            check_reconstruction(model, "forward_kwargs", decodes_input=DECODING in self.weights)

    def prepare(self, batch: Batch) -> Batch:
        if self._terms.const_timestep:
            zero = torch.zeros_like(batch.conditions["timestep"])
            batch = replace(batch, conditions=batch.conditions | {"timestep": zero, "tick": zero})
        return super().prepare(batch)

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        elements = batch.queries.sum_per_sample(_moves(batch)[:, 0]).cpu() * batch.target.shape[1]
        return {term: torch.ones_like(elements) if term == ENCODING else elements for term in self.weights}

    def baselines(self, batch: Batch) -> dict[str, Tensor]:
        errors = (self.field_loss(batch.extras[COASTING], batch.target, batch) * _moves(batch)).mean(dim=1)
        moving = batch.queries.sum_per_sample(_moves(batch)[:, 0]).clamp(min=1)
        return {"constant_velocity": batch.queries.sum_per_sample(errors) / moving}

    def _mask(self, errors: Tensor, batch: Batch, clock: Clock, *, training: bool) -> Tensor:
        return errors * _moves(batch)

    def _predict(self, model: nn.Module, batch: Batch, clock: Clock) -> tuple[Tensor, dict[str, Tensor]]:
        if len(self.weights) == 1:
            return model(batch), {}
        assert isinstance(model, Surrogate)
        condition, queries = model.condition(batch), batch.queries
        at_target = model.condition_at_target(batch, condition)
        now = model.encode(batch, condition)
        later = model.process(now, batch, condition)
        prediction = model.decode(later, batch, at_target)
        sums = {}
        if DECODING in self.weights:
            assert queries.values is not None
            decoded = model.decode(now, batch.with_queries(replace(queries, pos=batch.extras[PRESENT])), condition)
            sums[DECODING] = queries.sum_per_sample(self.field_loss(decoded, queries.values, batch) * _moves(batch))
        if ENCODING in self.weights:
            sums[ENCODING] = self._token_loss(model.encode(_moved(batch, prediction), at_target), later)
        return prediction, sums


def _moves(batch: Batch) -> Tensor:
    """[Q, 1] Walls follow a path that is given, so there is nothing to predict about them."""
    return ~is_wall(batch.extras[TYPES])[:, None]


def _moved(batch: Batch, prediction: Tensor) -> Batch:
    """The input particles at the target's frame, with the predicted velocities and supernodes drawn anew."""
    queries, sizes, supernodes = batch.queries, batch.inputs.sizes, None
    if batch.supernodes is not None:
        lots = batch.extras[LOTS].split(list(queries.sizes))
        count = batch.sizes("supernodes")[0]
        chosen = [own[:size].topk(count).indices.sort().values for own, size in zip(lots, sizes, strict=True)]
        supernodes = (torch.stack(chosen) + batch.inputs.starts()[:, None]).flatten()
    velocities = torch.where(_moves(batch), prediction, batch.target)
    inputs = Points(queries.pos, velocities, queries.sizes).leading(sizes)
    return replace(batch, inputs=inputs, supernodes=supernodes, edges={}).later(batch.conditions[JUMP])
