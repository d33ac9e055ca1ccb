"""The positions of particles as a model sees them: where each one is, and the velocities that took it there."""

from einops import rearrange
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.fields.meaning import LABELS
from eddyform.fields.particles import TYPES
from eddyform.geometry.points import Points
from eddyform.geometry.space import Space


def particle_moves(spec: DataSpec, path: Tensor) -> Tensor:
    """Return [T - 1, N, D] the shortest way from each frame of the physical ``path`` [T, N, D] to the next."""
    assert spec.space.period and spec.space.scale
    box = Space(period=tuple(period * unit for period, unit in zip(spec.space.period, spec.space.scale, strict=True)))
    return box.offset(path[:-1], path[1:])


def particle_points(spec: DataSpec, path: Tensor, types: Tensor) -> Points:
    """Return the particles at the last frame of ``path`` [history + 1, N, D], with their velocities as values."""
    velocities = rearrange(spec.normalizer.encode(particle_moves(spec, path)), "k n d -> n (k d)")
    return Points(spec.space.wrap(spec.place(path[-1])), velocities, (len(types),)).with_field(TYPES, types, LABELS)
