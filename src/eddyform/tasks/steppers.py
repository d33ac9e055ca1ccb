"""Advancing in time, one frame after the other, so that nothing grows with the length of a rollout."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from torch import Tensor, nn

from eddyform.batch.batch import LATER_FEATURES, QUERIES, Batch
from eddyform.batch.boundaries import BOUNDARY, GIVEN
from eddyform.core.cuda_graphs import Replayed
from eddyform.models.contract import LatentModel, decoded, predict

State = TypeVar("State")
Answer = tuple[Tensor, Tensor | None]
"""The next frame [Q, C], and the latent state if the rollout stays in that."""


class Stepper(Protocol[State]):
    """One way of rolling out. Only the stepper looks inside its state."""

    def start(self, batch: Batch) -> State:
        """Return the state at the batch's input. The queries begin with the inputs."""

    def step(self, state: State) -> State:
        """Return the state one frame later."""

    def read(self, state: State) -> Tensor:
        """Return the frame of a state that has taken a step, laid out like one frame of the batch's target."""


def rollout(stepper: Stepper[State], batch: Batch, steps: int) -> Iterator[Tensor]:
    state = stepper.start(batch)
    for _ in range(steps):
        state = stepper.step(state)
        yield stepper.read(state)


@dataclass(frozen=True)
class FieldState:
    """A rollout after ``steps`` steps. The last step was given ``batch``, and predicted ``frame`` [Q, C]."""

    batch: Batch
    steps: int = 0
    frame: Tensor | None = None
    latent: Tensor | None = None

    def detached(self) -> "FieldState":
        frame, latent = (None if tensor is None else tensor.detach() for tensor in (self.frame, self.latent))
        return replace(self, frame=frame, latent=latent)


@dataclass(frozen=True, kw_only=True)
class _FieldStepper(ABC):
    """From the second step on, predictions are cut off at ``clip``. ``teacher_forcing`` feeds true frames back."""

    clip: float | None = None
    teacher_forcing: bool = False

    def start(self, batch: Batch) -> FieldState:
        return FieldState(batch)

    def read(self, state: FieldState) -> Tensor:
        assert state.frame is not None
        return state.frame

    def step(self, state: FieldState) -> FieldState:
        batch = self.next_batch(state)
        return self.after(state, batch, self.answer(batch, state.latent))

    @abstractmethod
    def answer(self, batch: Batch, latent: Tensor | None) -> Answer:
        """Run the model for one step."""

    def next_batch(self, state: FieldState) -> Batch:
        """Return the batch of the next step, whose queries have the last frame as their newest."""
        batch, last = state.batch, state.steps - 1
        if state.frame is None:
            return batch
        queries = batch.queries.advanced(batch.target[..., last] if self.teacher_forcing else state.frame)
        if LATER_FEATURES in queries.fields:
            queries = replace(queries, features=queries.fields[LATER_FEATURES][..., last])
        return replace(batch, queries=queries).later(1)

    def after(self, state: FieldState, batch: Batch, answer: Answer) -> FieldState:
        frame, latent = answer[0].float(), answer[1]
        if self.clip is not None and state.steps > 0:
            frame = frame.clamp(-self.clip, self.clip)
        return FieldState(batch, state.steps + 1, frame, latent)


@dataclass(frozen=True)
class AutoregressiveStepper(_FieldStepper):
    """Gives each prediction to the model as its next input."""

    model: nn.Module

    def next_batch(self, state: FieldState) -> Batch:
        batch = super().next_batch(state)
        if state.steps == 0:
            return batch
        fed_back = replace(batch.queries, fields={}).leading(batch.inputs.sizes)
        return replace(batch, inputs=replace(batch.inputs, values=fed_back.values, features=fed_back.features))

    def answer(self, batch: Batch, latent: Tensor | None) -> Answer:
        return predict(self.model, batch)[QUERIES], None


@dataclass(frozen=True)
class LatentStepper(_FieldStepper):
    """Encodes once, and stays in the model's state. Only the decoder may read the frames, at its queries."""

    model: LatentModel

    def answer(self, batch: Batch, latent: Tensor | None) -> Answer:
        model = self.model
        condition = model.condition(batch)
        latent = model.process(model.encode(batch, condition) if latent is None else latent, batch, condition)
        return decoded(model, latent, batch, condition), latent


class ReplayedStepper:
    """``stepper`` with the model's work as a CUDA graph. It serves only rollouts from ``batch``."""

    def __init__(self, stepper: AutoregressiveStepper | LatentStepper, model: nn.Module, batch: Batch) -> None:
        def answer(given: Batch, latent: Tensor | None) -> Answer:
            return stepper.answer(replace(given, memo=batch.memo), latent)

        self.start, self.read = stepper.start, stepper.read
        self._stepper, self._answer = stepper, Replayed(answer, model, batch.target.device)

    def step(self, state: FieldState) -> FieldState:
        batch = self._stepper.next_batch(state)
        return self._stepper.after(state, batch, self._answer(_of_one_step(batch), state.latent))


def _of_one_step(batch: Batch) -> Batch:
    """Drop the frames beyond the next. Each step has one fewer of them, and a replay needs fixed shapes."""
    regions = dict(batch.regions)
    schedules = {name: values[:, :2] for name, values in batch.schedules.items()}
    if (boundary := regions.get(BOUNDARY)) is not None:
        regions[BOUNDARY] = replace(boundary, fields={**boundary.fields, GIVEN: boundary.fields[GIVEN][..., :2]})
    target = batch.target[..., :1] if batch.target.ndim == 3 else batch.target
    return replace(batch, target=target, regions=regions, schedules=schedules, memo=None)
