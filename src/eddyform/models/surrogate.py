"""The encode, process, decode model that all families share."""

from typing import Annotated

import torch
from torch import Tensor, nn

from eddyform.core.errors import SettingError
from eddyform.core.recipe import Recipe
from eddyform.core.schema import OfRole
from eddyform.data.batch import Batch, Points
from eddyform.data.dataset import DataSpec


class Surrogate(nn.Module):
    """Four parts, each with an optimizer and a checkpoint file of its own. ``condition`` is [B, c] or None."""

    def __init__(
        self,
        *,
        conditioner: nn.Module | None,
        encoder: nn.Module,
        latent: nn.Module,
        decoder: nn.Module,
        decode_in_fp32: bool = True,
    ) -> None:
        super().__init__()
        self.conditioner = conditioner
        self.encoder = encoder
        self.latent = latent
        self.decoder = decoder
        self._decode_in_fp32 = decode_in_fp32

    @property
    def has_closed_latent_space(self) -> bool:
        """Whether ``process`` returns tokens as wide as it takes, so that it can be applied again."""
        return self.encoder.output_dim == self.latent.output_dim

    def condition(self, batch: Batch) -> Tensor | None:
        return None if self.conditioner is None else self.conditioner(batch.conditions)

    def encode(self, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, T, d] tokens for the state at the inputs."""
        return self.encoder(batch, condition)

    def process(self, tokens: Tensor, condition: Tensor | None) -> Tensor:
        """The tokens one step later."""
        return self.latent(tokens, condition)

    def decode(self, tokens: Tensor, queries: Points, condition: Tensor | None) -> Tensor:
        """[Q, C] fields at the queries."""
        if not self._decode_in_fp32:
            return self.decoder(tokens, queries, condition)
        with torch.autocast(tokens.device.type, enabled=False):
            return self.decoder(tokens.float(), queries, None if condition is None else condition.float())

    def forward(self, batch: Batch) -> Tensor:
        """[Q, C] the next frame at the queries."""
        condition = self.condition(batch)
        return self.decode(self.process(self.encode(batch, condition), condition), batch.queries, condition)


def assemble_surrogate(
    *,
    spec: DataSpec,
    encoder: Annotated[Recipe, OfRole("encoder")],
    latent: Annotated[Recipe, OfRole("latent")],
    decoder: Annotated[Recipe, OfRole("decoder")],
    conditioner: Annotated[Recipe, OfRole("conditioner")] | None = None,
    decode_in_fp32: bool = True,
) -> Surrogate:
    """A Universal Physics Transformer. Widths flow from the data through the encoder and the latent to the decoder."""

    def width(part: nn.Module, key: str) -> int:
        output_dim: object = getattr(part, "output_dim", None)
        if not isinstance(output_dim, int):
            raise SettingError(key, f"{type(part).__name__} must set self.output_dim, for the part that follows it.")
        return output_dim

    built_conditioner = None if conditioner is None else conditioner.build({"spec": spec})
    shared = {"spec": spec, "cond_dim": None if built_conditioner is None else width(built_conditioner, "conditioner")}
    built_encoder = encoder.build(shared | {"input_dim": spec.input_dim})
    built_latent = latent.build(shared | {"input_dim": width(built_encoder, "encoder")})
    return Surrogate(
        conditioner=built_conditioner,
        encoder=built_encoder,
        latent=built_latent,
        decoder=decoder.build(shared | {"input_dim": width(built_latent, "latent")}),
        decode_in_fp32=decode_in_fp32,
    )
