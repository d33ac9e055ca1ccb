"""Particles as a model sees them: where each one is, and the velocities that took it there."""

from dataclasses import replace

import torch
from einops import rearrange
from torch import Tensor

from eddyform.batch.batch import TARGET, Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.seeding import Draw
from eddyform.fields.meaning import LABELS, PLACES
from eddyform.fields.particles import TYPES
from eddyform.geometry.points import Points
from eddyform.geometry.space import Space

INPUT_POSITIONS = "input_positions"
"""Among the fields of queries that have moved on: [Q, D] where they are in the input."""
CONSTANT_VELOCITY = "constant_velocity"
"""Among the fields of the queries: what their target would be if they kept their velocity."""
SUPERNODE_PRIORITY = "supernode_priority"
"""Among the fields of queries that have moved on: [Q] random numbers, by which supernodes are drawn a second time."""


def particle_moves(spec: DataSpec, path: Tensor) -> Tensor:
    """Return [T - 1, N, D] the shortest way from each frame of the physical ``path`` [T, N, D] to the next."""
    assert spec.space.period and spec.space.scale
    box = Space(period=tuple(period * unit for period, unit in zip(spec.space.period, spec.space.scale, strict=True)))
    return box.offset(path[:-1], path[1:])


def particle_points(spec: DataSpec, path: Tensor, types: Tensor) -> Points:
    """Return the particles at the last frame of ``path`` [history + 1, N, D], with their velocities as values."""
    velocities = rearrange(spec.normalizer.encode(particle_moves(spec, path)), "k n d -> n (k d)")
    return Points(spec.space.wrap(spec.place(path[-1])), velocities, (len(types),)).with_field(TYPES, types, LABELS)


def particle_sample(spec: DataSpec, path: Tensor, types: Tensor, num_inputs: int, draw: Draw) -> Batch:
    """Return the sample of the physical ``path`` [T, N, D]. Its queries are all particles, and its inputs the first.

    The target of a trajectory is [N, 2 D, T]: the normalised velocity and the position in each later frame.
    """
    assert spec.motion is not None
    now = spec.history
    present = particle_points(spec, path[: now + 1], types)
    moves, like_target = particle_moves(spec, path[now - 1 :]), spec.meanings[TARGET]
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
    return Batch(present.leading((num_inputs,)), queries, target, target_stride=stride)


def random_walk(shape: torch.Size, now: int, size: float, draw: Draw) -> Tensor:
    """Return [T, N, D] to add to positions, so that the velocities drift as in a rollout (Sanchez-Gonzalez et al.).

    Later frames move with frame ``now``. Their velocities stay true, so the target corrects the drift.
    """
    kicks = torch.randn(now, *shape[1:], generator=draw.generator("noise")) * size / now**0.5
    drift = torch.cat([torch.zeros_like(kicks[:1]), kicks.cumsum(dim=0).cumsum(dim=0)])
    return drift[torch.arange(shape[0]).clamp(max=now)]
