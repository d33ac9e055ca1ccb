"""One step in time, taken on the latent tokens."""

import torch
from kappamodules.layers import LinearProjection
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.needs import Needs
from eddyform.core.schema import OptionalDepth, Rate, Width, divides
from eddyform.layers.blocks import InitScheme, SelfAttentionStack
from eddyform.models.contract import Offers


class LatentTransformer(nn.Module):
    """A projection and ``depth`` transformer blocks. With ``drop_path_decay`` the rate rises from 0 with depth."""

    needs = Needs(state="tokens", parameters=())
    offers = Offers(state="tokens")
    rules = (divides("attention_heads", "dim"),)

    def __init__(
        self,
        *,
        input_dim: int,
        cond_dim: int | None,
        dim: Width,
        depth: OptionalDepth,
        attention_heads: Width,
        drop_path_rate: Rate = 0.0,
        drop_path_decay: bool = True,
        init_weights: InitScheme = "xavier_uniform",
        init_last_proj_zero: bool = False,
    ) -> None:
        super().__init__()
        self.output_dim = dim
        self.input_proj = LinearProjection(input_dim, dim, init_weights=init_weights)
        rising = torch.linspace(0, drop_path_rate, depth, device="cpu").tolist()
        self.blocks = SelfAttentionStack(
            dim=dim,
            heads=attention_heads,
            cond_dim=cond_dim,
            drop_paths=rising if drop_path_decay else [drop_path_rate] * depth,
            init_weights=init_weights,
            init_last_proj_zero=init_last_proj_zero,
        )

    def forward(self, tokens: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, T, input_dim] -> [B, T, dim]"""
        return self.blocks(self.input_proj(tokens), condition)
