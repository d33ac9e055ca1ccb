"""U-Nets. Unlike an FNO, one that is trained at one resolution does not carry over to another."""

from itertools import pairwise
from typing import Annotated

import torch
from kappamodules.unet import UnetGino, UnetPdearena
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError
from eddyform.core.limits import MOST_DEPTH
from eddyform.core.schema import Bounds, Width
from eddyform.layers.convolutions import ResidualBlock, convolution, shifted, trustworthy_precision
from eddyform.layers.warp import WarpBlock
from eddyform.models.contract import Offers, grid_of

Levels = Annotated[int, Bounds(at_least=2, at_most=MOST_DEPTH)]
_WARPED_LEVELS = 2


class Unet(nn.Module):
    """A residual U-Net of ``depth`` levels for any grid of 1 to 3 axes. Each level is twice as wide as the last.

    With ``warp``, the points of the two finest levels also read places that they choose, such as the one upstream.
    """

    needs = Needs(state="grid", training_resolution=True, parameters=())
    offers = Offers(state="grid")

    def __init__(
        self, *, spec: DataSpec, input_dim: int, cond_dim: int | None, dim: Width, depth: Levels = 3, warp: bool = False
    ) -> None:
        super().__init__()
        grid_of(spec)
        self.output_dim, ndim = dim, spec.ndim
        widths = [dim * 2**level for level in range(depth)]
        self.stem = convolution(ndim, input_dim, dim)
        self.down = nn.ModuleList(ResidualBlock(ndim, a, b, cond_dim) for a, b in pairwise([dim, *widths]))
        self.up = nn.ModuleList(ResidualBlock(ndim, a + b, b, cond_dim) for a, b in pairwise(reversed(widths)))
        self.warps = nn.ModuleList(WarpBlock(ndim, width, cond_dim) for width in widths[:_WARPED_LEVELS] if warp)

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


class PdearenaUnet(nn.Module):
    """PDEArena's conditioned 2D U-Net of four levels."""

    needs = Needs(state="grid", training_resolution=True, parameters=())
    offers = Offers(state="grid")

    def __init__(self, *, spec: DataSpec, input_dim: int, cond_dim: int | None, dim: Width) -> None:
        super().__init__()
        grid_of(spec, ndim=2, multiple=8)
        if cond_dim is None:
            raise SettingError("kind", "needs a conditioner. Give the model one, or use latent.unet.")
        self.output_dim = dim
        self.model = UnetPdearena(hidden_channels=dim, input_dim=input_dim, output_dim=dim, cond_dim=cond_dim)

    def forward(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, H, W, input_dim] -> [B, H, W, dim]"""
        return self.model(state.movedim(-1, 1), emb=condition).movedim(1, -1)


class GinoUnet(nn.Module):
    """The 3D U-Net that the GINO paper compares with. A condition is added to its input."""

    needs = Needs(state="grid", training_resolution=True, parameters=())
    offers = Offers(state="grid")

    def __init__(self, *, spec: DataSpec, input_dim: int, cond_dim: int | None, dim: Width, depth: Levels = 4) -> None:
        super().__init__()
        grid_of(spec, ndim=3, multiple=2 ** (depth - 1))
        if dim % 16:
            raise SettingError("dim", f"its norms have 8 groups of half this width, so {dim} must divide by 16.")
        self.output_dim = dim
        self.cond_proj = None if cond_dim is None else nn.Linear(cond_dim, input_dim)
        self.unet = UnetGino(input_dim=input_dim, hidden_dim=dim, depth=depth)

    def forward(self, state: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, X, Y, Z, input_dim] -> [B, X, Y, Z, dim]"""
        grid = shifted(state.movedim(-1, 1), self.cond_proj, condition)
        with trustworthy_precision(grid):
            return self.unet(grid.float()).movedim(1, -1)
