"""From latent tokens to the fields at any set of positions."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from kappamodules.layers import LinearProjection
from torch import Tensor, nn

from eddyform.core.errors import DataError, Problem
from eddyform.core.schema import NonNegativeFloat, NonNegativeInt, PositiveInt, Rate, divides
from eddyform.data.batch import Points
from eddyform.data.dataset import DataSpec
from eddyform.data.normalizer import log_compress
from eddyform.layers.blocks import InitScheme, SelfAttentionStack, call_block, cross_attention, mlp
from eddyform.models.encoder import Cycles, position_embedding


def _cross_attention_heads_divide(arguments: Mapping[str, Any]) -> Problem | None:
    heads = "perc_num_attn_heads" if arguments["perc_num_attn_heads"] else "num_attn_heads"
    width = "perc_dim" if arguments["perc_dim"] else "dim"
    return None if (heads, width) == ("num_attn_heads", "dim") else divides(heads, width)(arguments)


class PerceiverDecoder(nn.Module):
    """Runs a transformer over the tokens, then lets each query position attend to them.

    ``point_skip`` adds the input frames at a query to its features, and ``residual_output`` predicts the change
    from the newest of them. Both keep detail that the tokens cannot hold, but need the inputs at the queries.
    """

    rules = (divides("num_attn_heads", "dim"), _cross_attention_heads_divide)

    def __init__(
        self,
        *,
        spec: DataSpec,
        input_dim: int,
        cond_dim: int | None,
        dim: PositiveInt,
        depth: NonNegativeInt,
        num_attn_heads: PositiveInt,
        perc_dim: PositiveInt | None = None,
        perc_num_attn_heads: PositiveInt | None = None,
        use_last_norm: bool = False,
        drop_path_rate: Rate = 0.0,
        clamp: NonNegativeFloat | None = None,
        clamp_mode: Literal["log"] = "log",
        init_weights: InitScheme = "xavier_uniform",
        pos_cycles: Cycles | None = None,
        point_skip: bool = False,
        residual_output: bool = False,
    ) -> None:
        super().__init__()
        width = perc_dim or dim
        self.reads_query_values = point_skip or residual_output
        self._clamp = clamp
        self._residual = residual_output

        def projection(before: int, after: int) -> nn.Module:
            return LinearProjection(before, after, init_weights=init_weights)

        self.input_proj = projection(input_dim, dim)
        self.blocks = SelfAttentionStack(
            dim=dim,
            heads=num_attn_heads,
            cond_dim=cond_dim,
            drop_paths=[drop_path_rate] * depth,
            init_weights=init_weights,
        )
        self.pos_embed = position_embedding(width, spec, pos_cycles, "perc_dim" if perc_dim else "dim")
        self.query_mlp = nn.Sequential(
            projection(width, 4 * width),
            nn.GELU(),
            projection(4 * width, 4 * width),
            nn.GELU(),
            projection(4 * width, width),
        )
        self.skip_proj = mlp([spec.input_dim, width, width], init_weights) if point_skip else None
        self.perc_proj = projection(dim, width)
        heads = perc_num_attn_heads or num_attn_heads
        self.perceiver = cross_attention(dim=width, heads=heads, cond_dim=cond_dim, init_weights=init_weights)
        self.norm = nn.LayerNorm(width, eps=1e-6) if use_last_norm else nn.Identity()
        self.pred = LinearProjection(width, spec.output_dim, init_weights=init_weights)
        if residual_output:
            # Start close to "nothing changes". Not at zero, where the output clamp has no gradient.
            with torch.no_grad():
                self.pred.proj.weight.mul_(0.05)

    def forward(self, tokens: Tensor, queries: Points, condition: Tensor | None) -> Tensor:
        """[B, T, input_dim] and Q queries -> [Q, C]"""
        if self.reads_query_values and queries.values is None:
            raise DataError("point_skip and residual_output need the input frames at the query points.")
        tokens = self.perc_proj(self.blocks(self.input_proj(tokens), condition))
        features = self.query_mlp(self.pos_embed(queries.pos))
        if self.skip_proj is not None:
            features = features + self.skip_proj(queries.values)
        features = queries.unpad(call_block(self.perceiver, [queries.pad(features), tokens], condition))
        fields = self.pred(self.norm(features)).float()
        if self._clamp is not None:
            fields = log_compress(fields, self._clamp)
        if self._residual and queries.values is not None:
            fields = fields + queries.values[:, -fields.shape[1] :]
        return fields
