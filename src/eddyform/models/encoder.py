"""From a mesh of any size to a fixed number of latent tokens."""

from einops import rearrange
from kappamodules.layers import LinearProjection
from torch import Tensor, nn

from eddyform.core.schema import (
    OptionalDepth,
    PositiveFloat,
    Rate,
    Tokens,
    Width,
    at_most_one,
    divides,
    needs,
)
from eddyform.data.batch import Batch
from eddyform.data.graphs import SUPERNODES, edges_of, offsets_of
from eddyform.data.spec import DataSpec
from eddyform.layers.blocks import InitScheme, SelfAttentionStack, call_block, token_pooling
from eddyform.layers.pooling import SupernodePooling
from eddyform.models.contract import TOKENS, Cycles, position_embedding


class SupernodeEncoder(nn.Module):
    """Pools points into supernodes, runs a transformer over them, and pools those into ``num_latent_tokens``.

    Without ``num_latent_tokens`` the supernodes themselves are the tokens. ``pos_cycles`` fits the positional
    frequencies to the domain: it is the number of periods of the fastest wave across the longest side.
    ``positional_std`` draws them at random instead.
    """

    gives, graphs = TOKENS, (SUPERNODES,)
    rules = (
        at_most_one("pos_cycles", "positional_std"),
        divides("enc_num_attn_heads", "enc_dim"),
        divides("perc_num_attn_heads", "perc_dim"),
        needs("num_latent_tokens", "perc_dim"),
        needs("perc_dim", "num_latent_tokens"),
        needs("perc_dim", "perc_num_attn_heads"),
        needs("perc_num_attn_heads", "perc_dim"),
    )

    def __init__(
        self,
        *,
        spec: DataSpec,
        cond_dim: int | None,
        gnn_dim: Width,
        enc_dim: Width,
        enc_depth: OptionalDepth,
        enc_num_attn_heads: Width,
        num_latent_tokens: Tokens | None = None,
        perc_dim: Width | None = None,
        perc_num_attn_heads: Width | None = None,
        use_enc_norm: bool = False,
        drop_path_rate: Rate = 0.0,
        init_weights: InitScheme = "xavier_uniform",
        gnn_init_weights: InitScheme | None = None,
        relative_positions: bool = False,
        pos_cycles: Cycles | None = None,
        positional_std: PositiveFloat | None = None,
    ) -> None:
        super().__init__()
        self.output_dim = perc_dim or enc_dim
        self.tokens_are_supernodes = num_latent_tokens is None
        self.mesh_embed = SupernodePooling(
            input_dim=spec.input_dim,
            dim=gnn_dim,
            pos_embed=position_embedding(gnn_dim, spec, pos_cycles, "gnn_dim"),
            random_std=positional_std,
            relative_positions=relative_positions,
            init=gnn_init_weights or init_weights,
        )
        self.enc_norm = nn.LayerNorm(gnn_dim, eps=1e-6) if use_enc_norm else nn.Identity()
        self.enc_proj = LinearProjection(gnn_dim, enc_dim)
        self.blocks = SelfAttentionStack(
            dim=enc_dim,
            heads=enc_num_attn_heads,
            cond_dim=cond_dim,
            drop_paths=[drop_path_rate] * enc_depth,
            init_weights=init_weights,
        )
        self.perceiver = None
        if num_latent_tokens and perc_dim and perc_num_attn_heads:
            self.perc_proj = LinearProjection(enc_dim, perc_dim)
            self.perceiver = token_pooling(
                dim=perc_dim,
                heads=perc_num_attn_heads,
                tokens=num_latent_tokens,
                cond_dim=cond_dim,
                init_weights=init_weights,
            )

    def no_weight_decay(self) -> set[str]:
        return {"perceiver.query"}

    def pool(self, batch: Batch) -> Tensor:
        """[B, supernodes, gnn_dim]"""
        edges, points = edges_of(batch, SUPERNODES), batch.inputs
        offsets = None if self.mesh_embed.relative_proj is None else offsets_of(batch, edges)
        pooled = self.mesh_embed(points.channels, points.pos, batch.supernodes, edges.receivers, edges.senders, offsets)
        return rearrange(pooled, "(b s) d -> b s d", b=len(batch))

    def forward(self, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, tokens, output_dim]"""
        tokens = self.blocks(self.enc_proj(self.enc_norm(self.pool(batch))), condition)
        return tokens if self.perceiver is None else call_block(self.perceiver, [self.perc_proj(tokens)], condition)
