"""From latent tokens to the fields at any set of positions."""

from collections.abc import Mapping
from typing import Any, Literal

from kappamodules.layers import LinearProjection
from kappamodules.transformer import Mlp
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import Problem
from eddyform.core.schema import NonNegativeFloat, OptionalDepth, Rate, Width, divides
from eddyform.layers.blocks import InitScheme, SelfAttentionStack, Stack, call_block, cross_attention, mlp
from eddyform.layers.channel_names import writing
from eddyform.models.contract import Cycles, position_embedding
from eddyform.models.shortcuts import Shortcuts


def _cross_attention_heads_divide(arguments: Mapping[str, Any]) -> Problem | None:
    heads = "cross_attention_heads" if arguments["cross_attention_heads"] else "attention_heads"
    width = "cross_attention_dim" if arguments["cross_attention_dim"] else "dim"
    return None if (heads, width) == ("attention_heads", "dim") else divides(heads, width)(arguments)


class PerceiverDecoder(nn.Module):
    """Runs a transformer over the tokens, then lets each query position attend to them.

    ``point_skip`` adds the input frames at a query to its features, and ``residual_output`` predicts the change
    from the newest of them. Both keep detail that the tokens cannot hold, but need the inputs at the queries.
    """

    needs = Needs(state="tokens", parameters=())
    rules = (divides("attention_heads", "dim"), _cross_attention_heads_divide)

    def __init__(
        self,
        *,
        spec: DataSpec,
        input_dim: int,
        cond_dim: int | None,
        dim: Width,
        depth: OptionalDepth,
        attention_heads: Width,
        cross_attention_dim: Width | None = None,
        cross_attention_heads: Width | None = None,
        use_last_norm: bool = False,
        drop_path_rate: Rate = 0.0,
        clamp: NonNegativeFloat | None = None,
        clamp_mode: Literal["log"] = "log",
        init_weights: InitScheme = "xavier_uniform",
        position_cycles: Cycles | None = None,
        point_skip: bool = False,
        residual_output: bool = False,
    ) -> None:
        super().__init__()
        width = cross_attention_dim or dim
        self.shortcuts = Shortcuts(spec, point_skip, residual_output, clamp)
        self.needs = self.shortcuts.added_to(self.needs)

        def projection(before: int, after: int) -> nn.Module:
            return LinearProjection(before, after, init_weights=init_weights)

        self.input_proj = projection(input_dim, dim)
        self.blocks = SelfAttentionStack(
            dim=dim,
            heads=attention_heads,
            cond_dim=cond_dim,
            drop_paths=[drop_path_rate] * depth,
            init_weights=init_weights,
        )
        width_key = "cross_attention_dim" if cross_attention_dim else "dim"
        self.pos_embed = position_embedding(width, spec, position_cycles, width_key)
        self.query_mlp = Stack(
            projection(width, 4 * width),
            nn.GELU(),
            projection(4 * width, 4 * width),
            nn.GELU(),
            projection(4 * width, width),
        )
        self.skip_proj = self.shortcuts.skip_projection(width, init_weights)
        self.perc_proj = projection(dim, width)
        heads = cross_attention_heads or attention_heads
        self.perceiver = cross_attention(dim=width, heads=heads, cond_dim=cond_dim, init_weights=init_weights)
        self.norm = nn.LayerNorm(width, eps=1e-6) if use_last_norm else nn.Identity()
        self.pred = writing(LinearProjection(width, spec.output_dim, init_weights=init_weights), spec.output_names)
        self.shortcuts.shrink_initial_output(self.pred.proj)

    def forward(self, tokens: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, T, input_dim] -> [Q, C]"""
        tokens = self.perc_proj(self.blocks(self.input_proj(tokens), condition))
        return _attend(self, tokens, batch, condition)


class CrossAttentionDecoder(nn.Module):
    """Lets each query position attend to the tokens, once. ``query_layers`` is the depth of the MLP on its features."""

    needs = Needs(state="tokens", parameters=())
    rules = (divides("attention_heads", "dim"),)

    def __init__(
        self,
        *,
        spec: DataSpec,
        input_dim: int,
        cond_dim: int | None,
        query_layers: Literal[2, 3],
        dim: Width,
        attention_heads: Width,
        use_last_norm: bool = False,
        init_weights: InitScheme = "xavier_uniform",
        init_last_proj_zero: bool = False,
        position_cycles: Cycles | None = None,
        point_skip: bool = False,
        residual_output: bool = False,
    ) -> None:
        super().__init__()
        self.shortcuts = Shortcuts(spec, point_skip, residual_output)
        self.needs = self.shortcuts.added_to(self.needs)
        self.proj = LinearProjection(input_dim, dim, init_weights=init_weights)
        self.pos_embed = position_embedding(dim, spec, position_cycles)
        self.query_mlp: nn.Module
        if query_layers == 2:
            self.query_mlp = Mlp(in_dim=dim, hidden_dim=dim, init_weights=init_weights)
        else:
            self.query_mlp = mlp([dim, 4 * dim, 4 * dim, dim], init_weights)
        self.skip_proj = self.shortcuts.skip_projection(dim, init_weights)
        self.perceiver = cross_attention(
            dim=dim,
            heads=attention_heads,
            cond_dim=cond_dim,
            init_weights=init_weights,
            init_last_proj_zero=init_last_proj_zero,
        )
        self.norm = nn.LayerNorm(dim, eps=1e-6) if use_last_norm else nn.Identity()
        self.pred = writing(LinearProjection(dim, spec.output_dim, init_weights=init_weights), spec.output_names)
        self.shortcuts.shrink_initial_output(self.pred.proj)

    def forward(self, tokens: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, T, input_dim] -> [Q, C]"""
        return _attend(self, self.proj(tokens), batch, condition)


def _attend(
    decoder: PerceiverDecoder | CrossAttentionDecoder, tokens: Tensor, batch: Batch, condition: Tensor | None
) -> Tensor:
    queries, shortcuts = batch.queries, decoder.shortcuts
    features = batch.remembered(decoder, lambda: decoder.query_mlp(decoder.pos_embed(queries.pos)))
    features = shortcuts.add_skip(features, decoder.skip_proj, queries)
    features = queries.unpad(call_block(decoder.perceiver, [queries.pad(features), tokens], condition))
    return shortcuts.finish(decoder.pred(decoder.norm(features)), queries)
