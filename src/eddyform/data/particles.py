"""Samples cut from the trajectories of particles."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

import torch
from einops import rearrange
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.core.seeding import Draw
from eddyform.data.batch import Batch
from eddyform.data.dataset import Dataset
from eddyform.data.formats.lagrangebench import Trajectories, is_wall
from eddyform.data.points import Points
from eddyform.data.space import Space
from eddyform.data.spec import DataSpec

JUMP = "jump"
"""In ``Batch.conditions``: the number of frames from the input to a target of velocities."""
TYPES, PRESENT, COASTING, LOTS = "types", "present", "coasting", "lots"
"""In ``Batch.extras``: each particle's type; where it is in the input; its target if it kept its velocity; and a
random number, by which supernodes are drawn a second time."""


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
                "Lower n_input_timesteps or n_pushforward_timesteps."
            )
        counts = ((frames - self._length) // cut.every + 1 if cut.length else 1 for frames in data.frames.values())
        self._starts = list(accumulate(counts, initial=0))
        sides = zip(data.metadata.bounds, data.metadata.periodic, strict=True)
        self._physical = Space(period=tuple((high - low) * periodic for (low, high), periodic in sides))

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
        moves = self._physical.offset(path[:-1], path[1:])
        velocities, positions = spec.normalizer.encode(moves), spec.space.wrap(spec.place(path))

        present = Points(positions[now], rearrange(velocities[:now], "k n d -> n (k d)"), (len(types),))
        queries, extras = present, {TYPES: types}
        conditions = {"timestep": torch.tensor([first + now])}
        if spec.trajectories:
            target = rearrange(torch.cat([velocities[now:], positions[now + 1 :]], dim=2), "t n c -> n c t")
        elif spec.motion.predicts == "acceleration":
            target = spec.motion.acceleration.encode(moves[now] - moves[now - 1])
            extras[COASTING] = spec.motion.acceleration.encode(torch.zeros_like(target))
        else:
            queries = Points(positions[-1], present.values, present.sizes)
            target = rearrange(velocities[-2:], "k n d -> n (k d)")
            conditions[JUMP] = torch.tensor([spec.motion.stride])
            lots = torch.rand(len(types), generator=draw.generator("lots"))
            extras |= {PRESENT: present.pos, COASTING: velocities[now - 1].repeat(1, 2), LOTS: lots}
        return Batch(present.leading((given,)), queries, target, conditions, extras=extras)


def _random_walk(shape: torch.Size, now: int, size: float, draw: Draw) -> Tensor:
    """[T, N, D] to add to positions, so that the velocities drift as they do in a rollout (Sanchez-Gonzalez et al.).

    Later frames move with frame ``now``. Their velocities stay true, so the target corrects the drift.
    """
    kicks = torch.randn(now, *shape[1:], generator=draw.generator("noise")) * size / now**0.5
    drift = torch.cat([torch.zeros_like(kicks[:1]), kicks.cumsum(dim=0).cumsum(dim=0)])
    return drift[torch.arange(shape[0]).clamp(max=now)]
