"""Physics attention (Wu et al. 2024, Transolver)."""

import torch
from einops import rearrange
from torch import Tensor, nn

from eddyform.layers.blocks import Block, mlp


class SliceBlock(Block):
    """Each head sorts the points softly into slices. Their means attend to each other, and are handed back."""

    def __init__(self, dim: int, heads: int, slices: int) -> None:
        super().__init__()
        self._heads, width = heads, dim // heads
        self.norm1, self.norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.proj = nn.Linear(dim, 2 * dim)
        self.to_slices = nn.Linear(width, slices)
        nn.init.orthogonal_(self.to_slices.weight)  # so that the slices begin distinct
        self.log_sharpness = nn.Parameter(torch.full((heads,), 0.7))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(dim, dim)
        self.mlp = mlp([dim, dim, dim])

    def forward(self, points: Tensor, counts: Tensor) -> Tensor:
        """[B, N, dim] -> [B, N, dim]. The first n points form the slices, where ``counts`` [B, n] is 1."""
        keys, values = rearrange(self.proj(self.norm1(points)), "b n (two h d) -> two b h n d", two=2, h=self._heads)
        weights = self.to_slices(keys * self.log_sharpness.exp()[:, None, None]).softmax(dim=-1)
        given, counts = counts.shape[1], counts[:, None, :, None]
        # The last column sums the weights themselves.
        counted = nn.functional.pad(values[:, :, :given], (0, 1), value=1.0) * counts
        sums = weights[:, :, :given].mT @ counted
        slices = sums[..., :-1] / (sums[..., -1:] + 1e-5)
        slices = nn.functional.scaled_dot_product_attention(*self.qkv(slices).chunk(3, dim=-1))
        points = points + self.out(rearrange(weights @ slices, "b h n d -> b n (h d)"))
        return points + self.mlp(self.norm2(points))
