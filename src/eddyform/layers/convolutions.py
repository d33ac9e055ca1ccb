"""Convolutions on 1 to 3 axes. Grids are [B, channels, *shape] here."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from eddyform.layers.blocks import Block


def convolution(ndim: int, before: int, after: int, size: int = 1) -> nn.Module:
    """Return a convolution that keeps the shape of the grid."""
    return (nn.Conv1d, nn.Conv2d, nn.Conv3d)[ndim - 1](before, after, size, padding=size // 2)


def trustworthy_precision(grid: Tensor) -> AbstractContextManager[Any]:
    """Keep 3D convolutions on the CPU in fp32. In bf16, torch gets the weight gradient on a 2 x 2 x 2 grid wrong."""
    return torch.autocast("cpu", enabled=False) if grid.is_cpu and grid.ndim == 5 else nullcontext()


def shifted(grid: Tensor, projection: nn.Module | None, condition: Tensor | None) -> Tensor:
    """Return ``grid`` plus the projected condition at every point, if there is one."""
    if projection is None or condition is None:
        return grid
    shift = projection(condition)
    return grid + shift.reshape(*shift.shape, *(1,) * (grid.ndim - 2))


class ResidualBlock(Block):
    """Two 3-wide convolutions beside a shortcut, with the condition added between them."""

    has_fixed_shapes = True

    def __init__(self, ndim: int, before: int, after: int, cond_dim: int | None) -> None:
        super().__init__()
        self.first = convolution(ndim, before, after, 3)
        self.second = convolution(ndim, after, after, 3)
        self.shortcut = nn.Identity() if before == after else convolution(ndim, before, after)
        self.cond_emb = None if cond_dim is None else nn.Linear(cond_dim, after)

    def forward(self, grid: Tensor, condition: Tensor | None) -> Tensor:
        hidden = shifted(self.first(nn.functional.gelu(grid)), self.cond_emb, condition)
        return self.shortcut(grid) + self.second(nn.functional.gelu(hidden))
