"""Carrying features across a grid, as a flow does. Grids are [B, channels, *shape] here."""

import math

import torch
from einops import rearrange
from torch import Tensor, nn

from eddyform.core.transfer import on_device_of
from eddyform.layers.blocks import Block

_HEADS = 4
_REACH = 1 / 6  # of the grid's longest side


class WarpBlock(Block):
    """Each head of a point picks an offset, and reads the grid there (arXiv:2603.04430).

    A convolution would need a layer for every cell that the flow crosses in a step. The condition scales the offsets,
    since fields in natural units no longer show the speed.
    """

    has_fixed_shapes = True

    def __init__(self, ndim: int, dim: int, cond_dim: int | None) -> None:
        super().__init__()
        self._heads = math.gcd(_HEADS, dim)
        self.aim = nn.Linear(dim, self._heads * ndim)
        self.cond_emb = None if cond_dim is None else nn.Linear(cond_dim, 2 * self._heads * ndim)
        self.values, self.proj = nn.Linear(dim, dim), nn.Linear(dim, dim)
        for name, parameter in self.named_parameters():
            if name.startswith(("aim.", "cond_emb.")):  # each point begins by reading itself
                nn.init.zeros_(parameter)

    def forward(self, grid: Tensor, condition: Tensor | None) -> Tensor:
        rows = grid.movedim(1, -1)
        aim = self.aim(rows)
        if self.cond_emb is not None and condition is not None:
            scale, shift = self.cond_emb(condition).reshape(len(grid), *(1,) * (grid.ndim - 2), -1).chunk(2, dim=-1)
            aim = torch.addcmul(shift, aim, 1 + scale)
        offsets = rearrange(aim.float().tanh(), "b ... (h d) -> (b h) ... d", h=self._heads)
        values = rearrange(self.values(rows).float(), "b ... (h c) -> (b h) c ...", h=self._heads)
        seen = rearrange(read_at(values, _REACH * offsets), "(b h) c ... -> b ... (h c)", h=self._heads)
        return (rows + self.proj(seen)).movedim(-1, 1)


def read_at(grid: Tensor, offsets: Tensor) -> Tensor:
    """Read ``grid`` at each point's place plus its ``offsets`` [B, *shape, D], in units of the longest side.

    The offsets are along the grid's axes from the last to the first. Beyond a side its values go on.
    """
    if grid.ndim == 3:
        return read_at(grid[:, :, None], nn.functional.pad(offsets[:, None], (0, 1)))[:, :, 0]
    sizes = grid.shape[2:]
    axes = [torch.linspace(-1, 1, size, device=grid.device) for size in sizes]
    units = [2 * (max(sizes) - 1) / max(size - 1, 1) for size in reversed(sizes)]
    places = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], dim=-1)
    where = torch.addcmul(places, offsets, on_device_of(offsets, units))
    return nn.functional.grid_sample(grid, where, padding_mode="border", align_corners=True)
