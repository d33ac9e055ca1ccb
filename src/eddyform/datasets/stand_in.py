"""Made-up particles, for smoke tests on a machine that does not have the data."""

import math

import torch
from torch import Tensor

from eddyform.core.seeding import derive_generator
from eddyform.sources.formats.lagrangebench import Metadata, Trajectories

_PARTICLES = 400


class StandInParticles(Trajectories):
    """Particles that drift along wavy lanes through a periodic unit box."""

    origin = "stand-in data"

    def __init__(self, ndim: int) -> None:
        self.frames = {f"{number:05d}": 40 for number in range(4)}
        self.cases = list(self.frames)
        self.metadata = Metadata(
            bounds=((0.0, 1.0),) * ndim,
            periodic=(True,) * ndim,
            spacing=_PARTICLES ** (-1 / ndim),
            frame_time=0.04,
            longest=40,
            radius=1.5 * _PARTICLES ** (-1 / ndim),
            velocity=((0.0,) * ndim, (0.007,) * ndim),
            acceleration=((0.0,) * ndim, (3e-4,) * ndim),
        )

    def read(self, name: str, first: int, end: int) -> tuple[Tensor, Tensor]:
        start = torch.rand(_PARTICLES, len(self.metadata.bounds), generator=derive_generator("stand-in", name))
        travelled = 0.2 * (1 - (-0.05 * torch.arange(first, end)).exp())
        path = start + travelled[:, None, None] * (2 * math.pi * start.roll(1, dims=1)).sin()
        return path % 1, torch.zeros(_PARTICLES, dtype=torch.long)
