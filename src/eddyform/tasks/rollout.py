"""Advancing in time. A stepper is a generator of frames, so nothing grows with the length of a rollout."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Literal

from torch import Tensor, nn

from eddyform.core.errors import SettingError
from eddyform.core.schema import PositiveFloat
from eddyform.data.batch import Batch, Points
from eddyform.models.surrogate import Surrogate


@dataclass(frozen=True, kw_only=True)
class Stepper:
    """How to roll out.

    Attributes:
        mode: ``image`` encodes each prediction as the next input. ``latent`` encodes once and stays in the tokens.
        clip: From the second step on, predictions are cut off at this size.
        teacher_forcing: Feed the true frame back instead of the prediction.
    """

    mode: Literal["image", "latent"] = "image"
    clip: PositiveFloat | None = None
    teacher_forcing: bool = False

    def __post_init__(self) -> None:
        if self.mode == "latent" and self.teacher_forcing:
            raise SettingError("teacher_forcing", "a latent rollout has no frame to replace. Use mode: image.")

    def check(self, model: nn.Module) -> None:
        if self.mode == "latent" and not (isinstance(model, Surrogate) and model.has_closed_latent_space):
            message = "a latent rollout needs a model whose encoder and latent give tokens of the same width."
            raise SettingError("rollout_kwargs", message)

    def frames(self, model: nn.Module, batch: Batch, steps: int) -> Iterator[Tensor]:
        """``steps`` predictions [N, C] at the batch's input points, on one graph and one set of supernodes."""
        batch = replace(batch, queries=batch.inputs)
        if self.mode == "latent":
            assert isinstance(model, Surrogate)
            return islice(self._in_latent_space(model, batch), steps)
        return islice(self._autoregressive(model, batch), steps)

    def _autoregressive(self, model: nn.Module, batch: Batch) -> Iterator[Tensor]:
        for step in count():
            frame = self._clipped(model(batch).float(), step)
            yield frame
            points = batch.inputs.advanced(batch.target[..., step] if self.teacher_forcing else frame)
            batch = replace(batch, inputs=points, queries=points).at_timestep(batch.conditions["timestep"] + 1)

    def _in_latent_space(self, model: Surrogate, batch: Batch) -> Iterator[Tensor]:
        tokens, queries = model.encode(batch, model.condition(batch)), batch.queries
        for step in count():
            condition = model.condition(batch.at_timestep(batch.conditions["timestep"] + step))
            tokens = model.process(tokens, condition)
            frame = self._clipped(model.decode(tokens, queries, condition).float(), step)
            yield frame
            queries = queries.advanced(frame)  # for a decoder that reads the frames at its queries

    def _clipped(self, frame: Tensor, step: int) -> Tensor:
        return frame if self.clip is None or step == 0 else frame.clamp(-self.clip, self.clip)


def with_history(batch: Batch, history: int) -> Batch:
    """Repeat the one frame that a trajectory starts with, to fill a model's input."""
    assert batch.inputs.values is not None
    newest = batch.inputs.values[:, -batch.target.shape[1] :]
    points = Points(batch.inputs.pos, newest.repeat(1, history), batch.inputs.sizes)
    return replace(batch, inputs=points, queries=points)
