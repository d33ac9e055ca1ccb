"""From latent tokens to the fields at any set of positions."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from einops import rearrange
from kappamodules.layers import LinearProjection
from kappamodules.transformer import Mlp
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.graphs import search_of
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import GEOMETRY
from eddyform.core.errors import Problem
from eddyform.core.schema import NonNegativeFloat, OptionalDepth, Rate, Width, divides
from eddyform.geometry.search.nearest import nearest
from eddyform.layers.blocks import Attention, InitScheme, Stack, call_block, mlp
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
        projection = partial(LinearProjection, init_weights=init_weights)
        self.input_proj = projection(input_dim, dim)
        attention = Attention(cond_dim, init_weights)
        self.blocks = attention.stack(dim, attention_heads, [drop_path_rate] * depth)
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
        self.perceiver = attention.cross(width, cross_attention_heads or attention_heads)
        self.norm = nn.LayerNorm(width, eps=1e-6) if use_last_norm else nn.Identity()
        self.pred = self.shortcuts.as_output(projection(width, spec.output_dim))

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
        self.perceiver = Attention(cond_dim, init_weights, init_last_proj_zero).cross(dim, attention_heads)
        self.norm = nn.LayerNorm(dim, eps=1e-6) if use_last_norm else nn.Identity()
        self.pred = self.shortcuts.as_output(LinearProjection(dim, spec.output_dim, init_weights=init_weights))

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


class LocalDecoder(nn.Module):
    """Each query attends to its ``num_neighbors`` nearest supernodes, and sees where they lie.

    A decoder that attends to all tokens has to learn which of them are close, which takes much more data. This one
    needs an encoder without ``num_latent_tokens``. A query sees its absolute position only with
    ``position_cycles``.
    """

    needs = Needs(state="supernode_tokens", parameters=())
    rules = (divides("attention_heads", "dim"),)

    def __init__(
        self,
        *,
        spec: DataSpec,
        input_dim: int,
        cond_dim: int | None,
        dim: Width,
        attention_heads: Width = 4,
        num_neighbors: Width = 4,
        position_cycles: Cycles | None = None,
        point_skip: bool = False,
        residual_output: bool = False,
    ) -> None:
        super().__init__()
        self._neighbours, self._dim = num_neighbors, dim
        self.shortcuts = Shortcuts(spec, point_skip, residual_output)
        self.needs = self.shortcuts.added_to(self.needs)
        self.proj = nn.Linear(input_dim, dim)
        self.cond_proj = None if cond_dim is None else nn.Linear(cond_dim, dim)
        self.pos_embed = None if position_cycles is None else position_embedding(dim, spec, position_cycles)
        self.pos_proj = None if position_cycles is None else nn.Linear(dim, dim)
        self.skip_proj = self.shortcuts.skip_projection(dim)
        self.wall_proj = self.shortcuts.wall_projection(dim)
        self.relative_proj = nn.Linear(spec.ndim, dim, bias=False)
        self.score = nn.Linear(dim, attention_heads, bias=False)
        self.mlp = mlp([dim, 2 * dim, dim])
        self.pred = self.shortcuts.as_output(mlp([dim, dim, spec.output_dim]))

    def forward(self, tokens: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, supernodes, input_dim] -> [Q, C]"""
        queries = batch.queries
        near, offsets, features = batch.remembered(self, lambda: self._geometry(batch))
        tokens = self.proj(tokens)
        if self.cond_proj is not None:
            tokens = tokens + self.cond_proj(condition)[:, None]
        features = self.shortcuts.add_skip(features, self.skip_proj, queries)

        sent = tokens.flatten(0, 1).index_select(0, near.flatten()).unflatten(0, near.shape)
        messages = nn.functional.gelu(sent + self.relative_proj(offsets) + features[:, None])
        # Far supernodes start with little weight, so that the field hardly jumps where the nearest ones change.
        weights = (self.score(messages) - 2 * offsets.square().sum(dim=2, keepdim=True)).softmax(dim=1)
        heads = rearrange(messages, "q k (h d) -> q k h d", h=weights.shape[2])
        features = features + (heads * weights[..., None]).sum(dim=1).flatten(1)
        return self.shortcuts.finish(self.pred(features + self.mlp(features)), queries)

    def _geometry(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return each query's nearest supernodes [Q, k], their offsets [Q, k, D] in radii, and features [Q, dim]."""
        queries, supernodes = batch.queries, batch.points("supernodes")
        near = nearest(supernodes, queries, self._neighbours, batch.space)
        offsets = batch.space.offset(queries.pos[:, None], supernodes.pos[near]) / search_of(batch).radius
        features = offsets.new_zeros(near.shape[0], self._dim)
        if self.pos_embed is not None and self.pos_proj is not None:
            features = self.pos_proj(self.pos_embed(queries.pos))
        if self.wall_proj is not None:
            features = features + self.wall_proj(queries.fields[GEOMETRY])
        return near, offsets, features
