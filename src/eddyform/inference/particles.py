"""Predictions of particles: the case that they start from, their sample, and their physical values."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec
from eddyform.cases.case import MAIN, Case, Region
from eddyform.cases.frames import POSITION, VELOCITY, Frames
from eddyform.cases.particles import particle_points
from eddyform.cases.shapes import CaseShape
from eddyform.cases.start import Start
from eddyform.core.errors import DataError
from eddyform.core.seeding import PREDICTION_DRAW, Draw
from eddyform.fields.particles import NUM_TYPES, TYPES
from eddyform.inference.inputs.arrays import CASE, Arrays, GivenArrays, check_names
from eddyform.inference.inputs.starts import as_numbers
from eddyform.inference.samples import Samples


def particle_start(spec: DataSpec, positions: ArrayLike, fields: Arrays) -> Start:
    """Return the case whose frames are the latest ``positions`` [T, N, D], with the particles' types beside them."""
    check_names("field", fields, [TYPES])
    path, needed = as_numbers("positions", positions), spec.history + 1
    if path.ndim != 3 or len(path) < needed or path.shape[2] != spec.ndim:
        wanted = f"({needed} or more frames, particles, {spec.ndim})"
        raise DataError(f"positions has shape {tuple(path.shape)}. The model needs {wanted}.")
    types = as_numbers(TYPES, fields.get(TYPES, np.zeros(path.shape[1]))).trunc()
    if types.shape != path.shape[1:2] or not 0 <= types.min() <= types.max() < NUM_TYPES:
        raise DataError(f"{TYPES} must be {path.shape[1]} numbers from 0 to {NUM_TYPES - 1}.")
    region = Region(
        channels=(*_coordinates(spec), TYPES),
        num_frames=len(path),
        positions=lambda: path[-1],
        frame=lambda step: torch.column_stack([path[step], types]),
    )
    source, now = GivenArrays(path[-1]), len(path) - 1
    case = Case(name=CASE, origin=source.origin, regions={MAIN: region}, parameters=lambda step: {})
    return Start(case=case, shape=CaseShape(source, CASE), frame=now, timestep=now)


def particle_types(start: Start) -> Tensor:
    return start.values([TYPES])[:, 0].long()


class ParticleSamples(Samples):
    """The one sample of a case of particles. It has no later frames, so the walls rest."""

    def sample(self, index: int, draw: Draw) -> Batch:
        spec, start = self.spec, self._start
        path = torch.stack([start.values(_coordinates(spec), steps=step) for step in range(-spec.history, 1)])
        points = particle_points(spec, path, particle_types(start))
        clock = {"timestep": torch.tensor([start.timestep]), "num_timesteps": torch.tensor([spec.num_timesteps])}
        return Batch(points, points, torch.zeros(len(points.pos), 2 * spec.ndim, 0), conditions=clock)

    def present(self, index: int) -> Frames:
        points = self.sample(index, PREDICTION_DRAW).queries
        assert points.values is not None
        return self.to_physical(torch.cat([points.values[:, -self.spec.ndim :], points.pos], dim=1).double()[None], {})

    def to_physical(self, rows: Tensor, parameters: Mapping[str, Tensor]) -> Frames:
        assert self.spec.motion is not None
        velocities, pos = rows.chunk(2, dim=2)
        velocities = self.spec.normalizer.decode(velocities) / self.spec.motion.frame_time
        return {POSITION: self.spec.locate(pos).numpy(), VELOCITY: velocities.numpy()}


def _coordinates(spec: DataSpec) -> list[str]:
    return [f"{POSITION} {axis}" for axis in range(spec.ndim)]
