"""Samples cut from the trajectories of particles."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from einops import rearrange
from torch import Tensor

from eddyform.batch.batch import TARGET, Batch
from eddyform.batch.spec import DataSpec
from eddyform.cases.particles import particle_moves, particle_points
from eddyform.core.errors import DataError
from eddyform.core.seeding import Draw
from eddyform.datasets.dataset import Dataset
from eddyform.fields.meaning import LABELS, PLACES
from eddyform.fields.particles import is_wall
from eddyform.sources.formats.lagrangebench import Trajectories

INPUT_POSITIONS = "input_positions"
"""Among the fields of queries that have moved on: [Q, D] where they are in the input."""
CONSTANT_VELOCITY = "constant_velocity"
"""Among the fields of the queries: what their target would be if they kept their velocity."""
SUPERNODE_PRIORITY = "supernode_priority"
"""Among the fields of queries that have moved on: [Q] random numbers, by which supernodes are drawn a second time."""


@dataclass(frozen=True, kw_only=True)
class Cut:
    """Which frames and particles make a sample.

    Attributes:
        length: The frames in a sample; None for all of a trajectory.
        every: The frames from the start of one sample to the next.
        inputs: The range of the number of particles that the model is given.
        noise: How far a random walk takes the newest input velocity, in physical units.
    """

    length: int | None
    every: int = 1
    inputs: tuple[int, int] | None = None
    noise: float = 0.0


class ParticleWindows(Dataset):
    """The inputs are the leading part of the queries, which are all particles.

    The target of a trajectory is [N, 2 D, T]: the normalised velocity and the position in each later frame.
    """

    def __init__(self, data: Trajectories, spec: DataSpec, cut: Cut) -> None:
        self.spec, self._data, self._cut = spec, data, cut
        self._names, self._length = list(data.frames), cut.length or spec.history + 1 + spec.num_timesteps
        needed = max(self._length, spec.history + 2)
        if short := [name for name, frames in data.frames.items() if frames < needed]:
            raise DataError(
                f"{data.origin}: {short[0]} has {data.frames[short[0]]} frames, but a sample takes {needed}. "
                "Lower position_frames or extra_frames."
            )
        counts = ((frames - self._length) // cut.every + 1 if cut.length else 1 for frames in data.frames.values())
        self._starts = list(accumulate(counts, initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def sample(self, index: int, draw: Draw) -> Batch:
        spec, cut, now = self.spec, self._cut, self.spec.history
        assert spec.motion is not None
        number = bisect_right(self._starts, index) - 1
        first = (index - self._starts[number]) * cut.every
        path, types = self._data.read(self._names[number], first, first + self._length)
        path, given = path.double(), len(types)
        if cut.inputs is not None:
            generator = draw.generator("points")
            low, high = cut.inputs
            given = min(int(torch.randint(low, max(high, low + 1), (), generator=generator)), given)
            order = torch.randperm(len(types), generator=generator)
            path, types = path[:, order], types[order]
        if cut.noise:
            path = path + _random_walk(path.shape, now, cut.noise, draw) * ~is_wall(types)[:, None]
        present = particle_points(spec, path[: now + 1], types)
        moves, like_target = particle_moves(spec, path[now - 1 :]), spec.meanings()[TARGET]
        velocities, queries, stride = spec.normalizer.encode(moves), present, None
        if spec.trajectories:
            positions = spec.space.wrap(spec.place(path[now + 1 :]))
            target = rearrange(torch.cat([velocities[1:], positions], dim=2), "t n c -> n c t")
        elif spec.motion.predicts == "acceleration":
            target = spec.motion.acceleration.encode(moves[1] - moves[0])
            unaccelerated = spec.motion.acceleration.encode(torch.zeros_like(target))
            queries = present.with_field(CONSTANT_VELOCITY, unaccelerated, like_target)
        else:
            target, stride = rearrange(velocities[-2:], "k n d -> n (k d)"), spec.motion.stride
            queries = (
                replace(present, pos=spec.space.wrap(spec.place(path[-1])))
                .with_field(INPUT_POSITIONS, present.pos, PLACES)
                .with_field(CONSTANT_VELOCITY, velocities[0].repeat(1, 2), like_target)
                .with_field(SUPERNODE_PRIORITY, torch.rand(len(types), generator=draw.generator("lots")), LABELS)
            )
        conditions = {"timestep": torch.tensor([first + now])}
        return Batch(present.leading((given,)), queries, target, conditions, target_stride=stride)


def _random_walk(shape: torch.Size, now: int, size: float, draw: Draw) -> Tensor:
    """[T, N, D] to add to positions, so that the velocities drift as they do in a rollout (Sanchez-Gonzalez et al.).

    Later frames move with frame ``now``. Their velocities stay true, so the target corrects the drift.
    """
    kicks = torch.randn(now, *shape[1:], generator=draw.generator("noise")) * size / now**0.5
    drift = torch.cat([torch.zeros_like(kicks[:1]), kicks.cumsum(dim=0).cumsum(dim=0)])
    return drift[torch.arange(shape[0]).clamp(max=now)]
