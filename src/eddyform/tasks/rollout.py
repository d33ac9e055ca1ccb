"""Advancing in time. A stepper is a generator of frames, so nothing grows with the length of a rollout."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Literal

import torch
from torch import Tensor, nn

from eddyform.core.errors import SettingError
from eddyform.core.schema import PositiveFloat
from eddyform.data.batch import Batch
from eddyform.data.points import Points
from eddyform.data.spec import DataSpec
from eddyform.data.windows import FUTURE_FEATURES
from eddyform.models.surrogate import Surrogate
from eddyform.tasks.advection import Advection


@dataclass(frozen=True, kw_only=True)
class Stepper:
    """How to roll out.

    Attributes:
        mode: ``image`` encodes each prediction as the next input. ``latent`` encodes once and stays in the tokens.
        clip: From the second step on, predictions are cut off at this size.
        teacher_forcing: Feed the true frame back instead of the prediction. Particles are put where they truly are,
            and keep their predicted velocities.
    """

    mode: Literal["image", "latent"] = "image"
    clip: PositiveFloat | None = None
    teacher_forcing: bool = False

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        """``spec`` is that of the model's training data."""
        if not spec.history:
            raise SettingError("dataset_key", "the model is for steady data, so it has nothing to roll out.")
        if self.mode == "latent" and self.teacher_forcing and spec.motion is None:
            raise SettingError("rollout_kwargs", "a latent rollout has no frame to replace. Use mode: image.")
        if self.mode == "latent" and not (isinstance(model, Surrogate) and model.has_closed_latent_space):
            message = "a latent rollout needs a model whose encoder and latent give tokens of the same width."
            raise SettingError("rollout_kwargs", message)
        if self.clip is not None and spec.motion is not None:
            raise SettingError("rollout_kwargs", "clip is for fields on a mesh. Remove it.")

    def frames(self, model: nn.Module, spec: DataSpec, batch: Batch, steps: int) -> Iterator[Tensor]:
        """``steps`` predictions at the batch's queries, laid out like its target, from one set of supernodes.

        ``spec`` is that of the model's training data. The queries begin with the inputs.
        """
        if spec.motion is not None:
            advection = Advection(model, spec, latent=self.mode == "latent", guided=self.teacher_forcing)
            return islice(advection.frames(batch), steps)
        return islice(self._fields(model, replace(batch, memo={})), steps)

    def step(self, model: nn.Module, batch: Batch, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The next frame of a field, and the latent state to give to the step after it."""
        if self.mode == "image":
            return model(batch).float(), None
        assert isinstance(model, Surrogate)
        condition = model.condition(batch)
        state = model.process(model.encode(batch, condition) if state is None else state, batch, condition)
        return model.decode(state, batch, condition).float(), state

    def advanced(self, batch: Batch, frame: Tensor, step: int) -> Batch:
        """``batch`` after ``step``, counted from 0, has given ``frame``."""
        queries = batch.queries.advanced(frame)
        if FUTURE_FEATURES in batch.extras:
            queries = replace(queries, features=batch.extras[FUTURE_FEATURES][..., step])
        # A latent rollout reads the inputs' values no more, but its decoder may read those at the queries.
        inputs = batch.inputs if self.mode == "latent" else queries.leading(batch.inputs.sizes)
        return replace(batch, inputs=inputs, queries=queries).later(1)

    def _fields(self, model: nn.Module, batch: Batch) -> Iterator[Tensor]:
        state = None
        for step in count():
            frame, state = self.step(model, batch, state)
            if self.clip is not None and step > 0:
                frame = frame.clamp(-self.clip, self.clip)
            yield frame
            batch = self.advanced(batch, batch.target[..., step] if self.teacher_forcing else frame, step)


def with_history(batch: Batch, spec: DataSpec) -> Batch:
    """Repeat the oldest frame that a trajectory starts with, to fill the input of a model built for ``spec``."""

    def filled(points: Points) -> Points:
        assert points.values is not None
        frames = points.values.split(len(spec.fields), dim=1)
        return replace(points, values=torch.cat([*frames[:1] * spec.history, *frames][-spec.history :], dim=1))

    return replace(batch, inputs=filled(batch.inputs), queries=filled(batch.queries))
