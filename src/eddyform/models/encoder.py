"""From a mesh of any size to a fixed number of latent tokens (Alkin et al. 2024, Universal Physics Transformers)."""

import math

import torch
from einops import rearrange
from kappamodules.layers import LinearProjection
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.graphs import edges_of
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.schema import OptionalDepth, PositiveFloat, Rate, Tokens, Width, at_most_one, divides, only_with
from eddyform.layers.blocks import InitScheme, SelfAttentionStack, call_block, mlp, token_pooling
from eddyform.layers.channel_names import reading
from eddyform.layers.messages import Messages
from eddyform.models.contract import Cycles, Offers, position_embedding


class SupernodePooling(nn.Module):
    """Each supernode becomes the mean of an MLP over [a neighbour's features, the supernode's features].

    With ``relative_positions`` a message also sees where its sender lies, in radii, which is what lets the mean
    represent a gradient. With ``random_std``, random Fourier features take the place of ``pos_embed``.
    """

    b: Tensor

    def __init__(
        self,
        spec: DataSpec,
        dim: int,
        cycles: float | None,
        random_std: float | None,
        relative_positions: bool,
        init: InitScheme,
    ) -> None:
        super().__init__()
        self._dim, pos_embed = dim, position_embedding(dim, spec, cycles, "pooling_dim")
        self.input_proj = None
        if spec.input_dim:
            self.input_proj = reading(mlp([spec.input_dim, dim, dim, dim], init), spec.input_names)
        self.pos_embed = None if random_std else pos_embed
        if random_std:
            frequencies = torch.randn(dim // 2, pos_embed.ndim, generator=torch.Generator().manual_seed(42))
            self.register_buffer("b", frequencies * random_std)
        self.message = Messages(dim, init)
        self.relative_proj = nn.Linear(pos_embed.ndim, 2 * dim, bias=False) if relative_positions else None

    def forward(self, batch: Batch) -> Tensor:
        """Return the features [B * S, dim] of the batch's supernodes."""
        edges = edges_of(batch, "supernodes")
        receivers, senders = edges.receivers, edges.senders
        values, pos, supernodes = batch.inputs.channels, batch.inputs.pos, batch.supernodes
        assert supernodes is not None
        bias = None if self.relative_proj is None else self.relative_proj(batch.offsets(edges))
        if torch.compiler.is_exporting() or len(senders) + len(supernodes) >= len(pos):
            features = self._features(values, pos)
            return self.message(features, features.index_select(0, supernodes), receivers, senders, bias)
        # Most points are in no edge. Finding the distinct ones among the others would have to wait for the GPU.
        used = torch.cat([senders, supernodes])
        features = self._features(None if values is None else values.index_select(0, used), pos.index_select(0, used))
        sent, receiving = features.split([len(senders), len(supernodes)])
        return self.message(sent, receiving, receivers, None, bias)

    def _features(self, values: Tensor | None, pos: Tensor) -> Tensor:
        features = self._embed(pos)
        return features if self.input_proj is None else features + self.input_proj(values)

    def _embed(self, pos: Tensor) -> Tensor:
        if self.pos_embed is not None:
            return self.pos_embed(pos)
        phases = 2 * math.pi * (pos[:, None] * self.b).sum(dim=2)  # not a matmul, which autocast would round
        return nn.functional.pad(torch.cat([phases.cos(), phases.sin()], dim=1), (0, self._dim % 2))


class SupernodeEncoder(nn.Module):
    """Pools points into supernodes, runs a transformer over them, and pools those into ``num_latent_tokens``.

    Without ``num_latent_tokens`` the supernodes themselves are the tokens. ``position_cycles`` fits the positional
    frequencies to the domain: it is the number of periods of the fastest wave across the longest side.
    ``positional_std`` draws them at random instead.
    """

    needs = Needs(edges=("supernodes",), parameters=())
    rules = (
        at_most_one("position_cycles", "positional_std"),
        divides("transformer_heads", "transformer_dim"),
        divides("cross_attention_heads", "cross_attention_dim"),
        only_with("num_latent_tokens", "cross_attention_dim"),
        only_with("cross_attention_dim", "num_latent_tokens"),
        only_with("cross_attention_dim", "cross_attention_heads"),
        only_with("cross_attention_heads", "cross_attention_dim"),
    )

    def __init__(
        self,
        *,
        spec: DataSpec,
        cond_dim: int | None,
        pooling_dim: Width,
        transformer_dim: Width,
        transformer_depth: OptionalDepth,
        transformer_heads: Width,
        num_latent_tokens: Tokens | None = None,
        cross_attention_dim: Width | None = None,
        cross_attention_heads: Width | None = None,
        norm_after_pooling: bool = False,
        drop_path_rate: Rate = 0.0,
        init_weights: InitScheme = "xavier_uniform",
        pooling_init_weights: InitScheme | None = None,
        relative_positions: bool = False,
        position_cycles: Cycles | None = None,
        positional_std: PositiveFloat | None = None,
    ) -> None:
        super().__init__()
        self.output_dim = cross_attention_dim or transformer_dim
        self.offers = Offers(state="supernode_tokens" if num_latent_tokens is None else "tokens")
        pooling_init = pooling_init_weights or init_weights
        self.mesh_embed = SupernodePooling(
            spec, pooling_dim, position_cycles, positional_std, relative_positions, pooling_init
        )
        self.enc_norm = nn.LayerNorm(pooling_dim, eps=1e-6) if norm_after_pooling else nn.Identity()
        self.enc_proj = LinearProjection(pooling_dim, transformer_dim)
        self.blocks = SelfAttentionStack(
            dim=transformer_dim,
            heads=transformer_heads,
            cond_dim=cond_dim,
            drop_paths=[drop_path_rate] * transformer_depth,
            init_weights=init_weights,
        )
        self.perceiver = None
        if num_latent_tokens and cross_attention_dim and cross_attention_heads:
            self.perc_proj = LinearProjection(transformer_dim, cross_attention_dim)
            self.perceiver = token_pooling(
                dim=cross_attention_dim,
                heads=cross_attention_heads,
                tokens=num_latent_tokens,
                cond_dim=cond_dim,
                init_weights=init_weights,
            )

    def no_weight_decay(self) -> set[str]:
        return {"perceiver.query"}

    def pool(self, batch: Batch) -> Tensor:
        """Return the features [B, supernodes, pooling_dim]."""
        return rearrange(self.mesh_embed(batch), "(b s) d -> b s d", b=len(batch))

    def forward(self, batch: Batch, condition: Tensor | None) -> Tensor:
        """Return the features [B, tokens, output_dim]."""
        tokens = self.blocks(self.enc_proj(self.enc_norm(self.pool(batch))), condition)
        return tokens if self.perceiver is None else call_block(self.perceiver, [self.perc_proj(tokens)], condition)
