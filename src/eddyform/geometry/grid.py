"""The regular grid that grid models compute on."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eddyform.core.errors import SettingError
from eddyform.core.limits import MOST_GRID_POINTS
from eddyform.core.transfer import on_device_of
from eddyform.geometry.points import Points


@dataclass(frozen=True)
class Grid:
    """Evenly spaced points that include both ends of ``bounds``, with the last axis fastest.

    Attributes:
        values: [B, *shape, G] what is known on it, such as a signed distance.
        is_mesh: The input points are these points, in this order, so nothing has to be interpolated.
    """

    shape: tuple[int, ...]
    bounds: tuple[tuple[float, float], ...]
    values: Tensor | None = None
    is_mesh: bool = False

    @classmethod
    def asked_for(cls, shape: tuple[int, ...], bounds: tuple[tuple[float, float], ...]) -> "Grid":
        """Return the grid of a dataset's ``grid_resolution``."""
        if (size := math.prod(shape)) > MOST_GRID_POINTS:
            raise SettingError("grid_resolution", f"gives {size:,} points, and the limit is {MOST_GRID_POINTS:,}.")
        return cls(shape, bounds)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def positions(self, device: torch.device | None = None) -> Tensor:
        """Return the positions [size, D]."""
        spans = zip(self.bounds, self.shape, strict=True)
        axes = [torch.linspace(low, high, count, device=device) for (low, high), count in spans]
        return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1).flatten(0, -2)

    def points(self, samples: int, device: torch.device) -> Points:
        return Points(self.positions(device).repeat(samples, 1), None, (self.size,) * samples)

    def holding(self, distances: Tensor, *, with_positions: bool) -> "Grid":
        """Return the grid with one sample's signed ``distances`` [*shape] as values, and if asked its coordinates."""
        channels = [distances.float().reshape(-1, 1)]
        if with_positions:
            channels.append(self.standardise(self.positions()))
        return replace(self, values=torch.cat(channels, dim=1).reshape(1, *self.shape, -1))

    def standardise(self, pos: Tensor) -> Tensor:
        """Return ``pos`` [..., D] with the grid's first point at -1 and its last at 1."""
        low, high = on_device_of(pos, self.bounds).unbind(dim=1)
        return (pos - low) / (high - low) * 2 - 1
