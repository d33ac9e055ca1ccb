"""U-Nets. Unlike an FNO, one that is trained at one resolution does not carry over to another."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Annotated

import torch
from einops import rearrange
from kappamodules.unet import UnetGino, UnetPdearena
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError
from eddyform.core.limits import MOST_DEPTH
from eddyform.core.schema import Bounds, Width
from eddyform.core.transfer import on_device_of
from eddyform.layers.blocks import Block
from eddyform.layers.convolutions import (
    ResidualBlock,
    convolution,
    sampled,
    shifted,
    trustworthy_precision,
    wrap_around,
)
from eddyform.models.contract import Offers, grid_of

Levels = Annotated[int, Bounds(at_least=2, at_most=MOST_DEPTH)]
_WARPED_LEVELS = 2
_HEADS, _ROUND_WIDTH = 4, 8
_REACH = 1 / 6  # of the grid's longest side


class _OnTrainingGrid(nn.Module):
    needs = Needs(state="grid", training_resolution=True, parameters=())
    offers = Offers(state="grid")


class Unet(_OnTrainingGrid):
    """A residual U-Net of ``depth`` levels for a grid of 1 to 3 axes. Each is ``growth`` times as wide as the last.

    With ``warp``, the points of the two finest levels also read places that they choose, such as the one upstream.
    With ``means``, each block also reads its mean over the grid, as a constraint on the whole domain needs.
    """

    def __init__(
        self,
        *,
        spec: DataSpec,
        input_dim: int,
        cond_dim: int | None,
        dim: Width,
        depth: Levels = 3,
        growth: Annotated[float, Bounds(at_least=1, at_most=2)] = 2.0,
        warp: bool = False,
        means: bool = False,
    ) -> None:
        super().__init__()
        grid_of(spec)
        self.output_dim, ndim, periodic = dim, spec.ndim, spec.space.periodic_axes
        step = math.gcd(dim, _ROUND_WIDTH)
        widths = [step * round(dim * growth**level / step) for level in range(depth)]
        block = partial(ResidualBlock, ndim, cond_dim=cond_dim, with_means=means)
        self.stem = convolution(ndim, input_dim, dim)
        self.down = nn.ModuleList(block(a, b) for a, b in pairwise([dim, *widths]))
        self.up = nn.ModuleList(block(a + b, b) for a, b in pairwise(reversed(widths)))
        warped = widths[:_WARPED_LEVELS] if warp else []
        self.warps = nn.ModuleList(WarpBlock(ndim, width, cond_dim, periodic) for width in warped)
        wrap_around(self, periodic)

    def forward(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, *shape, input_dim] -> [B, *shape, dim]"""
        with trustworthy_precision(state):
            grid = self._run(state.float().movedim(-1, 1), None if condition is None else condition.float())
        return grid.movedim(1, -1)

    def _run(self, grid: Tensor, condition: Tensor | None) -> Tensor:
        grid, finer = self.stem(grid), []
        for level, block in enumerate(self.down):
            if level:
                finer.append(grid)
                halved = [(size + 1) // 2 for size in grid.shape[2:]]
                grid = nn.functional.interpolate(grid.float(), size=halved, mode="area")
            grid = block(grid, condition)
            if level < len(self.warps):
                grid = self.warps[level](grid, condition)
        for block, skip in zip(self.up, reversed(finer), strict=True):
            grid = block(torch.cat([nn.functional.interpolate(grid, size=skip.shape[2:]), skip], dim=1), condition)
        return grid


class PdearenaUnet(_OnTrainingGrid):
    """PDEArena's conditioned 2D U-Net of four levels."""

    def __init__(self, *, spec: DataSpec, input_dim: int, cond_dim: int | None, dim: Width) -> None:
        super().__init__()
        grid_of(spec, ndim=2, multiple=8)
        if cond_dim is None:
            raise SettingError("kind", "needs a conditioner. Give the model one, or use latent.unet.")
        self.output_dim = dim
        self.model = UnetPdearena(hidden_channels=dim, input_dim=input_dim, output_dim=dim, cond_dim=cond_dim)
        wrap_around(self, spec.space.periodic_axes)

    def forward(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, H, W, input_dim] -> [B, H, W, dim]"""
        return self.model(state.movedim(-1, 1), emb=condition).movedim(1, -1)


class GinoUnet(_OnTrainingGrid):
    """The 3D U-Net that the GINO paper compares with. A condition is added to its input."""

    def __init__(self, *, spec: DataSpec, input_dim: int, cond_dim: int | None, dim: Width, depth: Levels = 4) -> None:
        super().__init__()
        grid_of(spec, ndim=3, multiple=2 ** (depth - 1))
        if dim % 16:
            raise SettingError("dim", f"its norms have 8 groups of half this width, so {dim} must divide by 16.")
        self.output_dim = dim
        self.cond_proj = None if cond_dim is None else nn.Linear(cond_dim, input_dim)
        self.unet = UnetGino(input_dim=input_dim, hidden_dim=dim, depth=depth)
        wrap_around(self, spec.space.periodic_axes)

    def forward(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, X, Y, Z, input_dim] -> [B, X, Y, Z, dim]"""
        grid = shifted(state.movedim(-1, 1), self.cond_proj, condition)
        with trustworthy_precision(grid):
            # With the channels last in memory, the first norm's backward pass crashes torch 2.11 on the CPU.
            return self.unet(grid.float().contiguous()).movedim(1, -1)


class WarpBlock(Block):
    """Each head of a point picks an offset, and reads the grid there (arXiv:2603.04430).

    A convolution would need a layer for every cell that the flow crosses in a step. The condition scales the offsets,
    since fields in natural units no longer show the speed.
    """

    has_fixed_shapes = True

    def __init__(self, ndim: int, dim: int, cond_dim: int | None, periodic: Sequence[int] = ()) -> None:
        super().__init__()
        self._heads, self._periodic = math.gcd(_HEADS, dim), periodic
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
        seen = read_at(values, _REACH * offsets, self._periodic)
        seen = rearrange(seen, "(b h) c ... -> b ... (h c)", h=self._heads)
        return (rows + self.proj(seen)).movedim(-1, 1)


def read_at(grid: Tensor, offsets: Tensor, periodic: Sequence[int] = ()) -> Tensor:
    """Read ``grid`` at each point's place plus its ``offsets`` [B, *shape, D], in units of the longest side.

    The offsets are along the grid's axes from the last to the first.
    """
    sizes = grid.shape[2:]
    axes = [torch.linspace(-1, 1, size, device=grid.device) for size in sizes]
    units = [2 * (max(sizes) - 1) / max(size - 1, 1) for size in reversed(sizes)]
    places = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], dim=-1)
    return sampled(grid, torch.addcmul(places, offsets, on_device_of(offsets, units)), periodic, "border")
