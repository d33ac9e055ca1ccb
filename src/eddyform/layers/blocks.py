"""What a block is, and kappamodules' layers: attention, conditioned (DiT) or plain, and the embedding of positions."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import ClassVar, Literal

import torch
from kappamodules import convolution, transformer, unet
from kappamodules.init import init_with_scheme
from kappamodules.layers import ContinuousSincosEmbed
from torch import Tensor, nn

InitScheme = Literal["xavier_uniform", "truncnormal"]
_SLOWEST_CYCLES = 1 / 3  # across the domain: slow enough to be monotonic over most of it


class Block(nn.Module):
    """A piece of a model that is nothing but tensor arithmetic. Each is compiled and checkpointed on its own.

    Attributes:
        has_fixed_shapes: Its shapes follow from the configuration and the batch size, not from the number of points.
        compiles: The compiler can take it.
    """

    has_fixed_shapes: ClassVar[bool] = False
    compiles: ClassVar[bool] = True


# kappamodules' classes cannot derive from Block, so here they are with their ``has_fixed_shapes``.
LIBRARY_BLOCKS: Mapping[type[nn.Module], bool] = {
    **dict.fromkeys((transformer.DitBlock, transformer.PrenormBlock), True),
    **dict.fromkeys((convolution.ConvNext, unet.UnetGino, unet.UnetPdearena), True),
    **dict.fromkeys((transformer.DitPerceiverBlock, transformer.PerceiverBlock, transformer.Mlp), False),
}


class Stack(nn.Sequential, Block):
    """Layers that act on each row alone."""

    def forward(self, rows: Tensor) -> Tensor:
        for layer in self:
            rows = layer(rows)
        return rows


def mlp(widths: Sequence[int], init_weights: InitScheme = "xavier_uniform") -> Stack:
    """Return linear layers at the indices 0, 2, 4, ... with GELU between them."""
    layers = [layer for before, after in pairwise(widths) for layer in (nn.Linear(before, after), nn.GELU())]
    stack = Stack(*layers[:-1])
    init_with_scheme(stack, init_weights)
    return stack


def call_block(
    block: nn.Module, inputs: Sequence[Tensor], condition: Tensor | None, mask: Tensor | None = None
) -> Tensor:
    """Call a plain or a conditioned block. ``mask`` [B, 1, 1, T] is true for the keys that may be attended to."""
    options = {"cond": condition, "attn_mask": mask}
    return block(*inputs, **{name: value for name, value in options.items() if value is not None})


class SelfAttentionStack(nn.ModuleList):
    """[B, T, dim] -> [B, T, dim] through each of its blocks."""

    def forward(self, tokens: Tensor, condition: Tensor | None) -> Tensor:
        for block in self:
            tokens = call_block(block, [tokens], condition)
        return tokens


class Attention:
    """Builds the attention blocks of one part. They are conditioned if there is a ``cond_dim``."""

    def __init__(self, cond_dim: int | None, init_weights: InitScheme, init_last_proj_zero: bool = False) -> None:
        self._is_plain = cond_dim is None
        self._options: dict[str, object] = {"init_weights": init_weights, "init_last_proj_zero": init_last_proj_zero}
        if cond_dim is not None:
            self._options["cond_dim"] = cond_dim

    def stack(self, dim: int, heads: int, drop_paths: Sequence[float]) -> SelfAttentionStack:
        """Return one pre-norm block for each entry of ``drop_paths``."""
        block = transformer.PrenormBlock if self._is_plain else transformer.DitBlock
        blocks = [block(dim=dim, num_heads=heads, drop_path=rate, **self._options) for rate in drop_paths]
        return SelfAttentionStack(blocks)

    def cross(self, dim: int, heads: int) -> nn.Module:
        """Return a block from queries [B, Q, dim] and tokens [B, T, dim] to [B, Q, dim]."""
        block = transformer.PerceiverBlock if self._is_plain else transformer.DitPerceiverBlock
        return block(dim=dim, num_heads=heads, **self._options)

    def pooling(self, dim: int, heads: int, tokens: int) -> nn.Module:
        """Return a block from [B, T, dim] to [B, tokens, dim], by cross-attention from learned queries."""
        block = transformer.PerceiverPoolingBlock if self._is_plain else transformer.DitPerceiverPoolingBlock
        return block(dim=dim, num_heads=heads, num_query_tokens=tokens, perceiver_kwargs=self._options)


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
