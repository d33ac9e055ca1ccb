"""Layers in which some points form slices, and any point reads from those (after Transolver-3, arXiv 2602.04940)."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from eddyform.layers.blocks import Block, mlp


class SliceState(NamedTuple):
    """All that a point needs of the rest of its sample, in one layer.

    Attributes:
        keys: [B, dim, heads * T] for T slices, with the projection of the queries folded in.
        values: [B, heads * T, dim] with the projection of the output folded in.
        scale: [B, 1, dim] multiplies a point's features before their MLP, and then ``shift`` is added.
    """

    keys: Tensor
    values: Tensor
    scale: Tensor
    shift: Tensor


class SlicePooling(Block):
    """Sorts points softly into slices. Each slice is the mean of its points, and knows how much they weigh."""

    def __init__(self, dim: int, slices: int) -> None:
        super().__init__()
        self.to_slices = nn.Linear(dim, slices)
        nn.init.orthogonal_(self.to_slices.weight)  # so that the slices begin distinct
        self.identity = nn.Parameter(0.5 * torch.randn(slices, dim))
        self.of_mass = nn.Parameter(0.5 * torch.randn(slices, dim))

    def forward(self, points: Tensor, weights: Tensor) -> Tensor:
        """[B, N, dim] and their ``weights`` [B, N], which sum to about 1, -> [B, slices, dim]."""
        normed = functional.layer_norm(points, points.shape[-1:])
        shares = self.to_slices(normed).softmax(dim=-1) * (weights[..., None] * len(self.identity))
        masses = shares.sum(dim=1)[..., None]
        # The constant keeps an empty slice from depending on the few points that graze it.
        return shares.mT @ normed / (masses + 0.1) + self.identity + self.of_mass * (masses + 0.1).log()


class SliceMixing(Block):
    """Lets the slices attend to each other, and folds them into what points read."""

    has_fixed_shapes = True

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.among_slices, self.mlp = nn.Linear(dim, 3 * dim), mlp([dim, dim, dim])
        self.to_case, self.modulation = nn.Linear(dim, dim), nn.Linear(dim, 2 * dim)
        self.for_points = nn.Linear(dim, 2 * dim)
        self.query, self.output = nn.Linear(dim, dim, bias=False), nn.Linear(dim, dim, bias=False)
        nn.init.zeros_(self.modulation.weight)

    def forward(self, slices: Tensor, case: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """``slices`` [B, T, dim] and ``case`` [B, dim] -> the new ``case``, and the parts of a ``SliceState``."""
        heads, width = self._heads, slices.shape[-1:]
        slices = slices + case[:, None]
        normed = functional.layer_norm(slices, width)
        parts = rearrange(self.among_slices(normed), "b t (p h d) -> p b h t d", p=3, h=heads)
        slices = slices + self.mlp(rearrange(functional.scaled_dot_product_attention(*parts), "b h t d -> b t (h d)"))
        slices = functional.layer_norm(slices, width)
        case = case + self.to_case(slices.mean(dim=1))
        keys, values = rearrange(self.for_points(slices), "b t (p h d) -> p b h t d", p=2, h=heads)
        query = rearrange(self.query.weight, "(h d) c -> h d c", h=heads) * keys.shape[-1] ** -0.5
        output = rearrange(self.output.weight, "c (h d) -> h d c", h=heads)
        scale, shift = self.modulation(functional.silu(case))[:, None].chunk(2, dim=2)
        return case, (keys @ query).flatten(1, 2).mT, (values @ output).flatten(1, 2), 1 + scale, shift


class SliceReading(Block):
    """Each point attends to the slices, and then passes an MLP. No point depends on another."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.mlp = mlp([dim, 2 * dim, dim])

    def forward(self, points: Tensor, keys: Tensor, values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        """[B, N, dim] -> [B, N, dim], given the parts of a ``SliceState``."""
        scores = functional.layer_norm(points, points.shape[-1:]) @ keys
        points = points.baddbmm(scores.unflatten(2, (self._heads, -1)).softmax(dim=3).flatten(2), values)
        return points + self.mlp(shift.addcmul(functional.layer_norm(points, points.shape[-1:]), scale))
