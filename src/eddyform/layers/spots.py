"""Attention to a spot in space that each token chooses."""

import torch
from einops import rearrange
from torch import Tensor, nn

from eddyform.layers.blocks import Block

_SHARPNESS = (-4.0, 2.0)  # logarithms: from a spot of about five radii down to a fifth of one


class SpotBlock(Block):
    """Each head of a token picks an offset and a width, and averages the tokens there under a Gaussian.

    That is how a flow carries things: a token learns to look upstream, as far as its speed says. A gated MLP then
    mixes what it saw with what it had.
    """

    has_fixed_shapes = True

    def __init__(self, dim: int, heads: int, ndim: int) -> None:
        super().__init__()
        self._heads = heads
        self.norm = nn.LayerNorm(dim)
        self.aim = nn.Linear(dim, heads * (ndim + 1))
        self.values, self.proj = nn.Linear(dim, dim), nn.Linear(dim, dim)
        self.up, self.down = nn.Linear(2 * dim, 4 * dim), nn.Linear(2 * dim, dim)
        with torch.no_grad():  # the heads begin with different spots, which are alike for all tokens
            self.aim.weight.mul_(0.1)
            self.aim.bias.normal_(std=0.5).view(heads, -1)[:, -1] = torch.linspace(0.7, -0.7, heads)

    def look(self, tokens: Tensor, pos: Tensor) -> Tensor:
        """Return [B, T, dim] what the tokens at ``pos`` [B, T, D] see.

        -s |p - spot|^2 is s (2 spot . p - |p|^2) up to a constant. That is a dot product, which fused attention
        takes without a [T, T] bias. Its two terms nearly cancel, so it needs fp32.
        """
        aim = rearrange(self.aim(tokens).float(), "b t (h d) -> b h t d", h=self._heads)
        values = rearrange(self.values(tokens).float(), "b t (h d) -> b h t d", h=self._heads)
        with torch.autocast(tokens.device.type, enabled=False):
            pos, sharpness = pos[:, None], 2 * aim[..., -1:].clamp(*_SHARPNESS).exp()
            queries = sharpness * nn.functional.pad(2 * (pos + aim[..., :-1]), (0, 1), value=-1.0)
            keys = torch.cat([pos, pos.square().sum(dim=3, keepdim=True)], dim=3).expand_as(queries)
            # The fused kernels want all three equally wide.
            spare = max(values.shape[3] - queries.shape[3], 0)
            queries, keys = nn.functional.pad(queries, (0, spare)), nn.functional.pad(keys, (0, spare))
            seen = nn.functional.scaled_dot_product_attention(queries, keys, values, scale=1.0)
        return rearrange(seen, "b h t d -> b t (h d)")

    def forward(self, tokens: Tensor, pos: Tensor) -> Tensor:
        """[B, T, dim] at [B, T, D] -> [B, T, dim]"""
        normed = self.norm(tokens)
        seen = self.look(normed, pos)
        gate, value = self.up(torch.cat([normed, seen], dim=2)).chunk(2, dim=2)
        return tokens + self.proj(seen) + self.down(nn.functional.silu(gate) * value)
