"""The objective for particles, and its loss terms."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from eddyform.batch.batch import SUPERNODES, Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError
from eddyform.datasets.particles import INPUT_POSITIONS, SUPERNODE_PRIORITY
from eddyform.fields.particles import TYPES, is_wall
from eddyform.tasks.losses import ElementLoss, LossNode, MeshLoss
from eddyform.tasks.objective import PARTICLE_ERROR
from eddyform.tasks.terms import ForwardPass, LossTerm, PredictionError, Reconstruction, TermNodes, TermObjective


@dataclass(frozen=True, kw_only=True)
class ParticleTerms:
    reconstruct_input: bool = False
    reconstruct_state: bool = False
    constant_timestep: bool = False


class ParticleObjective(TermObjective):
    """The dataset's velocities or acceleration (``target``), for all particles but walls, and any further ``terms``.

    In ``particle_terms``, ``reconstruct_input`` adds ``prev_target_loss``, which decodes the encoder's tokens
    back to the input velocities. ``reconstruct_state`` adds ``dynamics_loss``, which encodes the prediction again and
    compares that with the processed tokens. Latent rollouts need both. ``constant_timestep`` holds the timestep at 0.
    """

    baseline_names = ("constant_velocity",)

    def __init__(
        self,
        *,
        spec: DataSpec | None = None,
        loss_function: LossNode | None = None,
        terms: TermNodes | None = None,
        particle_terms: ParticleTerms | None = None,
    ) -> None:
        if isinstance(loss_function, MeshLoss):
            raise SettingError("loss_function", "is for fields on a mesh. Particles take mse_loss or l1_loss.")
        loss = ElementLoss(loss_function)
        wanted = particle_terms or ParticleTerms()
        others: dict[str, tuple[LossTerm, float]] = {
            "prev_target_loss": (_InputReconstruction(loss), float(wanted.reconstruct_input)),
            "dynamics_loss": (_StateReconstruction(loss), float(wanted.reconstruct_state)),
        }
        super().__init__(PARTICLE_ERROR, _MotionError(loss), others, terms or {}, loss, spec)

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        if spec.motion is None:
            raise SettingError("kind", "this trainer is for particles. Use objective: fields.")
        super().check(model, spec)


class _MotionError(PredictionError):
    def sums(self, errors: Tensor, forward: ForwardPass) -> Tensor:
        return super().sums(errors * _moves(forward.batch), forward)

    def counts(self, batch: Batch) -> Tensor:
        return _num_moving(batch) * batch.target.shape[1]

    def mean(self, prediction: Tensor, batch: Batch) -> Tensor:
        errors = (self.errors(prediction, batch) * _moves(batch)).mean(dim=1)
        return batch.queries.sum_per_sample(errors) / _num_moving(batch).clamp(min=1)


class _Reconstruction(Reconstruction):
    key = "particle_terms"

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        assert spec.motion is not None
        if spec.motion.predicts != "velocities" or spec.history != 2:
            message = "reconstructing needs target: velocities and position_frames: 3 on the dataset."
            raise SettingError(self.key, message)
        super().check(model, spec)


class _InputReconstruction(_Reconstruction):
    decodes_input = True

    def __call__(self, forward: ForwardPass) -> Tensor:
        batch, queries, step = forward.batch, forward.batch.queries, forward.latent
        assert step is not None and queries.values is not None
        where_they_were = batch.with_queries(replace(queries, pos=queries.fields[INPUT_POSITIONS]))
        decoded = step.model.decode(step.before, where_they_were, step.condition)
        return queries.sum_per_sample(self._loss.on_points(decoded, queries.values, batch) * _moves(batch))

    def counts(self, batch: Batch) -> Tensor:
        return _num_moving(batch) * batch.target.shape[1]


class _StateReconstruction(_Reconstruction):
    def __call__(self, forward: ForwardPass) -> Tensor:
        step = forward.latent
        assert step is not None
        encoded = step.model.encode(_moved(forward.batch, forward.prediction), step.condition_at_target)
        return self._loss.on_states(encoded, step.after)

    def counts(self, batch: Batch) -> Tensor:
        return torch.ones(len(batch), dtype=torch.long)


def _moves(batch: Batch) -> Tensor:
    """Mark [Q, 1] the particles that are predicted. Walls follow a given path."""
    return ~is_wall(batch.queries.fields[TYPES])[:, None]


def _num_moving(batch: Batch) -> Tensor:
    return batch.queries.sum_per_sample(_moves(batch)[:, 0])


def _moved(batch: Batch, prediction: Tensor) -> Batch:
    """Return the input particles at the target's frame, with the predicted velocities and new supernodes."""
    queries, sizes = batch.queries, batch.inputs.sizes
    supernodes = None
    assert batch.target_stride is not None
    if batch.supernodes is not None:
        priorities = queries.fields[SUPERNODE_PRIORITY].split(list(queries.sizes))
        count = batch.sizes(SUPERNODES)[0]
        chosen = [rows[:size].topk(count).indices.sort().values for rows, size in zip(priorities, sizes, strict=True)]
        supernodes = (torch.stack(chosen) + batch.inputs.starts()[:, None]).flatten()
    inputs = replace(queries, values=torch.where(_moves(batch), prediction, batch.target)).leading(sizes)
    return replace(batch, inputs=inputs, supernodes=supernodes, edges={}).later(batch.target_stride)
