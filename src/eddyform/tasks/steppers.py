"""Advancing fields in time, one frame after the other, so that nothing grows with the length of a rollout."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor, nn

from eddyform.batch.batch import LATER_FEATURES, QUERIES, Batch
from eddyform.batch.boundaries import BOUNDARY, GIVEN
from eddyform.core.cuda_graphs import Replayed
from eddyform.models.contract import LatentModel, decoded, predict

Answer = tuple[Tensor, Tensor | None]
"""The next frame [Q, C], and the latent state if the rollout stays in that."""


@dataclass(frozen=True)
class FieldState:
    """A rollout after ``steps`` steps. The last step was given ``batch``, and predicted ``frame`` [Q, C]."""

    batch: Batch
    steps: int
    frame: Tensor
    latent: Tensor | None

    def detached(self) -> "FieldState":
        return replace(self, frame=self.frame.detach(), latent=None if self.latent is None else self.latent.detach())


class FieldStepper:
    """Gives each prediction to the model as its next input, or with ``in_latent`` encodes only once.

    From the second step on, predictions are cut off at ``clip``. ``teacher_forcing`` feeds true frames back.
    """

    def __init__(
        self, model: nn.Module, in_latent: bool, clip: float | None = None, teacher_forcing: bool = False
    ) -> None:
        self._model, self._in_latent, self._clip, self._teacher_forcing = model, in_latent, clip, teacher_forcing
        self._answer: Callable[[Batch, Tensor | None], Answer] = partial(_run_model, model, in_latent)

    def replay_from(self, first: Batch) -> None:
        """Replay the model's work as a CUDA graph. The stepper then serves only rollouts from the batch ``first``."""
        answer, device = self._answer, first.target.device
        replayed = Replayed(lambda batch, latent: answer(replace(batch, memo=first.memo), latent), self._model, device)
        self._answer = lambda batch, latent: replayed(_of_one_step(batch), latent)

    def frames(self, batch: Batch, steps: int) -> Iterator[Tensor]:
        """Yield the predictions [Q, C]. The queries begin with the inputs."""
        state = None
        for _ in range(steps):
            state = self._first_step(batch) if state is None else self.step(state)
            yield state.frame

    def _first_step(self, batch: Batch) -> FieldState:
        frame, latent = self._answer(batch, None)
        return FieldState(batch, 1, frame.float(), latent)

    def step(self, state: FieldState) -> FieldState:
        batch = self._next_batch(state)
        frame, latent = self._answer(batch, state.latent)
        frame = frame.float() if self._clip is None else frame.float().clamp(-self._clip, self._clip)
        return FieldState(batch, state.steps + 1, frame, latent)

    def _next_batch(self, state: FieldState) -> Batch:
        """Return the batch that has the last frame as its newest. In a latent rollout only the queries get it."""
        batch, last = state.batch, state.steps - 1
        queries = batch.queries.advanced(batch.target[..., last] if self._teacher_forcing else state.frame)
        if LATER_FEATURES in queries.fields:
            queries = replace(queries, features=queries.fields[LATER_FEATURES][..., last])
        batch = replace(batch, queries=queries).later(1)
        if self._in_latent:
            return batch
        fed_back = replace(batch.queries, fields={}).leading(batch.inputs.sizes)
        return replace(batch, inputs=replace(batch.inputs, values=fed_back.values, features=fed_back.features))


def _run_model(model: nn.Module, in_latent: bool, batch: Batch, latent: Tensor | None) -> Answer:
    if not in_latent:
        return predict(model, batch)[QUERIES], None
    assert isinstance(model, LatentModel)
    condition = model.condition(batch)
    latent = model.process(model.encode(batch, condition) if latent is None else latent, batch, condition)
    return decoded(model, latent, batch, condition), latent


def _of_one_step(batch: Batch) -> Batch:
    """Drop the frames beyond the next. Each step has one fewer of them, and a replay needs fixed shapes."""
    regions = dict(batch.regions)
    schedules = {name: values[:, :2] for name, values in batch.schedules.items()}
    if (boundary := regions.get(BOUNDARY)) is not None:
        regions[BOUNDARY] = replace(boundary, fields={**boundary.fields, GIVEN: boundary.fields[GIVEN][..., :2]})
    target = batch.target[..., :1] if batch.target.ndim == 3 else batch.target
    return replace(batch, target=target, regions=regions, schedules=schedules, memo=None)
