"""Sinusoidal features of positions."""

import math

import torch
from kappamodules.layers import ContinuousSincosEmbed
from torch import Tensor

_SLOWEST_CYCLES = 1 / 3  # across the domain: slow enough to be monotonic over most of it


class PositionEmbedding(ContinuousSincosEmbed):
    """[..., ndim] -> [..., dim]: sines and cosines of each axis, at frequencies in geometric steps.

    The usual band runs from 1 down to 1e-4 radians per unit, whatever the domain. With ``cycles`` it is fitted
    instead: the fastest wave has that many periods across ``extent``, and no frequency is wasted on waves that
    are constant over the domain. The frequencies are a buffer, so a checkpoint carries its own.
    """

    def __init__(self, dim: int, ndim: int, extent: float = 1.0, cycles: float | None = None) -> None:
        super().__init__(dim=dim, ndim=ndim)
        if cycles is not None:
            periods = torch.logspace(math.log10(cycles), math.log10(_SLOWEST_CYCLES), len(self.omega))
            self.omega.copy_(2 * math.pi * periods / extent)

    def forward(self, coords: Tensor) -> Tensor:
        # Phases reach hundreds of radians, of which 16 bits would keep nothing.
        with torch.autocast(coords.device.type, enabled=False):
            return super().forward(coords.float())
