"""Supernode pooling (Alkin et al. 2024, Universal Physics Transformers)."""

import math

import torch
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.graphs import edges_of
from eddyform.layers.blocks import InitScheme, mlp
from eddyform.layers.messages import Messages
from eddyform.layers.positions import PositionEmbedding


class SupernodePooling(nn.Module):
    """Each supernode becomes the mean of an MLP over [a neighbour's features, the supernode's features].

    With ``relative_positions`` a message also sees where its sender lies, in radii, which is what lets the mean
    represent a gradient. With ``random_std``, random Fourier features take the place of ``pos_embed``.
    """

    b: Tensor

    def __init__(
        self,
        *,
        input_dim: int,
        dim: int,
        pos_embed: PositionEmbedding,
        random_std: float | None,
        relative_positions: bool,
        init: InitScheme,
    ) -> None:
        super().__init__()
        self._dim = dim
        self.input_proj = mlp([input_dim, dim, dim, dim], init) if input_dim else None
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
