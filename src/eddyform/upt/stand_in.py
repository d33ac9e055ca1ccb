"""Made-up data, for smoke tests on a machine that does not have the data."""

import torch
from torch import Tensor

from eddyform.core.seeding import derive_generator
from eddyform.geometry.grid import Grid
from eddyform.sources.source import Source
from eddyform.upt.car_folder import Cars
from eddyform.upt.flow_folder import FLOW_FIELDS


class StandInFlows(Source):
    """Waves that travel down a 1.5 m by 1 m channel, about as strong as the wakes in real cases."""

    fields = FLOW_FIELDS
    origin = "stand-in data"

    def __init__(self, num_frames: int) -> None:
        self._num_frames = num_frames
        self.cases = [f"case_{number}" for number in range(20)]

    def num_frames(self, case: str) -> int:
        return self._num_frames

    def positions(self, case: str) -> Tensor:
        unit = torch.rand(1000 + 10 * self.cases.index(case), 2, generator=derive_generator("stand-in", case))
        return unit * torch.tensor([1.5, 1.0]) - 0.5

    def frame(self, case: str, step: int) -> Tensor:
        x, y = self.positions(case).unbind(dim=1)
        inflow = self.parameters(case)["velocity"]
        phase, across = 12 * (x - inflow * step), 6 * y
        ux, uy = inflow + 0.005 * phase.sin() * across.cos(), -0.004 * phase.cos() * across.sin()
        return torch.stack([ux, uy, 3e-4 * (2 * phase).cos()], dim=1)

    def parameters(self, case: str) -> dict[str, float]:
        return {"velocity": 0.03 + 0.0005 * self.cases.index(case)}


class StandInCars(Cars):
    """Spheres in the middle of ``domain``, with the pressure of a potential flow."""

    origin = "stand-in data"

    def __init__(self, domain: tuple[tuple[float, float], ...]) -> None:
        self._domain, self._centre = domain, torch.tensor(domain).mean(dim=1)
        self.cases = [f"param0/{number}" for number in range(10)]

    def positions(self, case: str) -> Tensor:
        return self._centre + self._radius(case) * self._normals(case)

    def frame(self, case: str, step: int) -> Tensor:
        return 60 * (1 - 2.25 * (1 - self._normals(case)[:, 2:].square()))

    def distances(self, case: str, resolution: int) -> Tensor:
        grid = Grid((resolution,) * 3, self._domain)
        return ((grid.positions() - self._centre).norm(dim=1) - self._radius(case)).reshape(grid.shape)

    def _radius(self, case: str) -> float:
        return 1 + 0.05 * self.cases.index(case)

    def _normals(self, case: str) -> Tensor:
        return torch.nn.functional.normalize(torch.randn(500, 3, generator=derive_generator("stand-in", case)), dim=1)
