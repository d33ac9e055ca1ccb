"""From a mesh of any size to a fixed number of latent tokens."""

from einops import rearrange
from kappamodules.layers import LinearProjection
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.schema import OptionalDepth, PositiveFloat, Rate, Tokens, Width, at_most_one, divides, only_with
from eddyform.layers.blocks import InitScheme, SelfAttentionStack, call_block, token_pooling
from eddyform.layers.channel_names import reading
from eddyform.layers.pooling import SupernodePooling
from eddyform.models.contract import Cycles, Offers, position_embedding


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
        self.mesh_embed = SupernodePooling(
            input_dim=spec.input_dim,
            dim=pooling_dim,
            pos_embed=position_embedding(pooling_dim, spec, position_cycles, "pooling_dim"),
            random_std=positional_std,
            relative_positions=relative_positions,
            init=pooling_init_weights or init_weights,
        )
        if self.mesh_embed.input_proj is not None:
            reading(self.mesh_embed.input_proj, spec.input_names)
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
