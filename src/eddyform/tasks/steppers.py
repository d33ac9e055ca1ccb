"""Advancing fields and particles in time, frame by frame, so that nothing grows with the length of a rollout."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from eddyform.batch.batch import LATER_FEATURES, QUERIES, Batch
from eddyform.batch.boundaries import BOUNDARY, GIVEN
from eddyform.batch.graphs import connect
from eddyform.batch.needs import stated_needs
from eddyform.batch.spec import DataSpec
from eddyform.core.cuda_graphs import Replayed
from eddyform.core.transfer import on_device_of
from eddyform.fields.particles import TYPES, is_wall
from eddyform.models.contract import LatentModel, condition_at_target, decoded, predict

Answer = tuple[Tensor, Tensor | None]
"""The next frame [Q, C], and the latent state if the rollout stays in that."""
_CORRECTIONS = 2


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


@dataclass(frozen=True)
class ParticleStepper:
    """Every step searches the neighbours again. Walls follow the batch's target, and rest once that ends.

    A model of velocities gives them ``stride`` frames on, at a place where the particle is not yet known to be. So
    the velocity is taken to change linearly until then, and the place is found by fixed-point iteration.

    Attributes:
        latent: Encode once, and stay in the tokens.
        guided: Take all positions from the target, so that only the velocities are the model's.
    """

    model: nn.Module
    spec: DataSpec
    latent: bool = False
    guided: bool = False

    def frames(self, batch: Batch, steps: int) -> Iterator[Tensor]:
        """Yield the normalised velocity and the position, [N, 2 D]. One call of the model may give several frames."""
        spec, motion = self.spec, self.spec.motion
        assert motion is not None
        batch = replace(batch, target_stride=motion.stride if motion.predicts == "velocities" else None)
        done, state = 0, None
        while done < steps:
            if motion.predicts == "acceleration":
                change = motion.acceleration.decode(predict(self.model, batch)[QUERIES].float())
                velocity = spec.normalizer.encode(spec.normalizer.decode(_velocity(batch, spec.ndim)) + change)
                frames = self._travel(batch, [velocity], done)
            else:
                velocities_at, state = self._velocity_field(batch, state)
                frames = self._jump(batch, velocities_at, done, motion.stride)
            yield from frames[: steps - done]
            done += len(frames)
            if done < steps:
                batch = self._moved(batch, frames)

    def _moved(self, batch: Batch, frames: list[Tensor]) -> Batch:
        points, ndim = batch.queries, self.spec.ndim
        for frame in frames:
            points = replace(points.advanced(frame[:, :ndim]), pos=frame[:, ndim:])
        # A search cannot take positions that have diverged. The velocities still show that they have.
        points = replace(points, pos=points.pos.nan_to_num(0, 0, 0).clamp(-1e6, 1e6))
        if self.latent:
            return replace(batch, inputs=replace(batch.inputs, values=points.values), queries=points).later(len(frames))
        moved = replace(batch, inputs=points, queries=points, edges={}).later(len(frames))
        return connect(moved, stated_needs(self.model).edges)

    def _velocity_field(self, batch: Batch, state: Tensor | None) -> tuple[Callable[[Batch], Tensor], Tensor | None]:
        """Return a function that predicts at a batch's queries, and the latent state behind it."""
        model = self.model
        if not isinstance(model, LatentModel):
            return model, None
        condition = model.condition(batch)
        now = state if self.latent and state is not None else model.encode(batch, condition)
        later = model.process(now, batch, condition)
        at_target = condition_at_target(model, batch, condition)
        return lambda asked: model.decode(later, asked, at_target), later

    def _jump(self, batch: Batch, velocities_at: Callable[[Batch], Tensor], first: int, stride: int) -> list[Tensor]:
        ndim = self.spec.ndim
        now = _velocity(batch, ndim)
        frames = self._travel(batch, [now] * stride, first)
        for _ in range(1 if self.guided else _CORRECTIONS):
            there = replace(batch.queries, pos=frames[-1][:, ndim:])
            before, last = velocities_at(batch.with_queries(there)).float().chunk(2, dim=1)
            between = [torch.lerp(now, before, step / (stride - 1)) for step in range(1, stride)]
            frames = self._travel(batch, [*between, last], first)
        return frames

    def _travel(self, batch: Batch, velocities: list[Tensor], first: int) -> list[Tensor]:
        """Return the frames from ``first`` on, for particles that move with ``velocities``."""
        spec, pos, frames = self.spec, batch.queries.pos, []
        walls = is_wall(batch.queries.fields[TYPES])[:, None]
        units = on_device_of(pos, spec.position_normalizer.std)
        for step, velocity in enumerate(velocities, start=first):
            truth = torch.cat([spec.normalizer.encode(torch.zeros_like(pos)), pos], dim=1)
            moved = spec.space.wrap(pos + spec.normalizer.decode(velocity) / units)
            if step < batch.target.shape[2]:
                truth = batch.target[..., step]
                moved = truth[:, spec.ndim :] if self.guided else moved
            frames.append(torch.where(walls, truth, torch.cat([velocity, moved], dim=1)))
            pos = frames[-1][:, spec.ndim :]
        return frames


def _velocity(batch: Batch, ndim: int) -> Tensor:
    assert batch.queries.values is not None
    return batch.queries.values[:, -ndim:]
