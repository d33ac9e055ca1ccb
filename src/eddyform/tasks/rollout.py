"""The settings of a rollout, which choose its stepper."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.cuda_graphs import Recorder
from eddyform.core.errors import SettingError
from eddyform.core.schema import PositiveFloat
from eddyform.geometry.points import Points
from eddyform.models.contract import as_member, check_members, rolls_out_in_latent
from eddyform.tasks.losses import Members
from eddyform.tasks.steppers import FieldStepper, ParticleStepper

RolloutMode = Literal["autoregressive", "latent"]


@dataclass(frozen=True, kw_only=True)
class RolloutSettings:
    """How to roll out.

    Attributes:
        mode: ``autoregressive`` encodes each prediction as the next input, and ``latent`` encodes only once.
        clip: From the second step on, predictions are cut off at this size.
        teacher_forcing: Feed the true frame back instead of the prediction. Particles are put where they truly are,
            and keep their predicted velocities.
        members: Roll out this many members of an ensemble, and take their mean.
        cuda_graphs: On a GPU, replay the steps of fields as a CUDA graph.
    """

    mode: RolloutMode = "autoregressive"
    clip: PositiveFloat | None = None
    teacher_forcing: bool = False
    members: Members | None = None
    cuda_graphs: bool = False

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        """Raise unless these settings suit the ``model``, whose training data ``spec`` describes."""
        if not spec.history:
            raise SettingError("dataset_key", "the model is for steady data, so it has nothing to roll out.")
        if spec.motion is None:
            if self.mode == "latent" and self.teacher_forcing:
                raise SettingError("rollout", "a latent rollout has no frame to replace. Use mode: autoregressive.")
        elif self.clip is not None:
            raise SettingError("rollout", "clip is for fields on a mesh. Remove it.")
        elif self.cuda_graphs:
            raise SettingError("rollout", "cuda_graphs is for fields: particles change their edges. Remove it.")
        if self.mode == "latent" and not rolls_out_in_latent(model):
            message = "a latent rollout needs a model whose encoder and latent give tokens of the same width."
            raise SettingError("rollout", message)
        if self.members is not None:
            check_members(model, "rollout")

    def ensemble(self, model: nn.Module, spec: DataSpec, batch: Batch, steps: int) -> Iterator[Tensor]:
        """Yield [members, Q, C] at each step. Without ``members`` there is one."""
        if self.members is None:
            return (frame[None] for frame in self.frames(model, spec, batch, steps))
        batch = replace(batch, memo={})
        stepper = self._stepper_from(batch, model)
        members = [stepper.frames(as_member(batch, member), steps) for member in range(self.members)]
        return map(torch.stack, zip(*members, strict=True))

    def frames(self, model: nn.Module, spec: DataSpec, batch: Batch, steps: int) -> Iterator[Tensor]:
        """Yield ``steps`` predictions at the batch's queries, laid out like its target, from one set of supernodes.

        ``spec`` describes the model's training data. The queries begin with the inputs.
        """
        if self.members is not None:
            return (members.mean(dim=0) for members in self.ensemble(model, spec, batch, steps))
        if spec.motion is not None:
            stepper = ParticleStepper(model, spec, latent=self.mode == "latent", guided=self.teacher_forcing)
            return stepper.frames(batch, steps)
        # What is remembered takes memory for every query, which a single step would never get back in time.
        batch = replace(batch, memo={} if steps > 1 else None)
        return self._stepper_from(batch, model).frames(batch, steps)

    def _stepper_from(self, batch: Batch, model: nn.Module) -> FieldStepper:
        stepper = FieldStepper(model, self.mode == "latent", self.clip, self.teacher_forcing)
        if self.cuda_graphs and Recorder.works_on(batch.target.device):
            stepper.replay_from(batch)
        return stepper


def asked_at_inputs(batch: Batch) -> Batch:
    """Make the inputs the queries. Fields that a transform has put only on the queries are kept."""
    inputs, queries = batch.inputs, batch.queries
    if inputs.sizes != queries.sizes:
        return batch.with_queries(inputs)
    fields, meanings = {**queries.fields, **inputs.fields}, {**queries.meanings, **inputs.meanings}
    return batch.with_queries(replace(inputs, fields=fields, meanings=meanings))


def with_history(batch: Batch, spec: DataSpec) -> Batch:
    """Repeat the oldest frame that a trajectory starts with, to fill the input of a model built for ``spec``."""

    def filled(points: Points) -> Points:
        assert points.values is not None
        frames = points.values.split(len(spec.fields), dim=1)
        return replace(points, values=torch.cat([*frames[:1] * spec.history, *frames][-spec.history :], dim=1))

    return replace(batch, inputs=filled(batch.inputs), queries=filled(batch.queries))
