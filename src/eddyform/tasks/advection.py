"""Moving particles by a model's own predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count

import torch
from torch import Tensor, nn

from eddyform.core.transfer import beside
from eddyform.data.batch import Batch
from eddyform.data.formats.lagrangebench import is_wall
from eddyform.data.particles import JUMP, TYPES
from eddyform.data.spec import DataSpec
from eddyform.models.surrogate import Surrogate

_CORRECTIONS = 2


@dataclass(frozen=True)
class Advection:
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

    def frames(self, batch: Batch) -> Iterator[Tensor]:
        """[N, 2 D] the normalised velocity and the position, for each frame after the input's."""
        motion, ndim, state = self.spec.motion, self.spec.ndim, None
        assert motion is not None
        if motion.predicts == "velocities":
            jump = torch.full_like(batch.conditions["timestep"], motion.stride)
            batch = replace(batch, conditions=batch.conditions | {JUMP: jump})
        for first in count(step=motion.stride):
            if motion.predicts == "acceleration":
                change = motion.acceleration.decode(self.model(batch).float())
                velocity = self.spec.normalizer.encode(self.spec.normalizer.decode(_velocity(batch, ndim)) + change)
                frames = self._travel(batch, [velocity], first)
            else:
                predict, state = self._velocity_field(batch, state)
                frames = self._jump(batch, predict, first, motion.stride)
            yield from frames
            points = batch.queries
            for frame in frames:
                points = replace(points.advanced(frame[:, :ndim]), pos=frame[:, ndim:])
            # A search cannot take positions that have diverged. The velocities still show that they have.
            points = replace(points, pos=points.pos.nan_to_num(0, 0, 0).clamp(-1e6, 1e6))
            inputs, edges = (batch.inputs, batch.edges) if self.latent else (points, {})
            batch = replace(batch, inputs=replace(inputs, values=points.values), queries=points, edges=edges)
            batch = batch.later(motion.stride)

    def _velocity_field(self, batch: Batch, state: Tensor | None) -> tuple[Callable[[Batch], Tensor], Tensor | None]:
        """What gives the prediction at a batch's queries, and the latent state behind it."""
        model = self.model
        if not isinstance(model, Surrogate):
            return model, None
        condition = model.condition(batch)
        now = state if self.latent and state is not None else model.encode(batch, condition)
        later = model.process(now, batch, condition)
        at_target = model.condition_at_target(batch, condition)
        return lambda asked: model.decode(later, asked, at_target), later

    def _jump(self, batch: Batch, predict: Callable[[Batch], Tensor], first: int, stride: int) -> list[Tensor]:
        ndim = self.spec.ndim
        now = _velocity(batch, ndim)
        frames = self._travel(batch, [now] * stride, first)
        for _ in range(1 if self.guided else _CORRECTIONS):
            there = replace(batch.queries, pos=frames[-1][:, ndim:])
            before, last = predict(batch.with_queries(there)).float().chunk(2, dim=1)
            between = [torch.lerp(now, before, step / (stride - 1)) for step in range(1, stride)]
            frames = self._travel(batch, [*between, last], first)
        return frames

    def _travel(self, batch: Batch, velocities: list[Tensor], first: int) -> list[Tensor]:
        """The frames from ``first`` on, for particles that move with ``velocities``."""
        spec, pos, frames = self.spec, batch.queries.pos, []
        walls, units = is_wall(batch.extras[TYPES])[:, None], beside(pos, spec.position_normalizer.std)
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
