"""Supernode pooling (Alkin et al. 2024, Universal Physics Transformers)."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.utils import scatter

from eddyform.layers.blocks import InitScheme, mlp
from eddyform.layers.positions import PositionEmbedding


class SupernodePooling(nn.Module):
    """Each supernode becomes the mean of an MLP over [neighbour's features, own features].

    With ``relative_positions`` a message also sees where its sender lies, in radii, which is what lets the mean
    represent a gradient.
    """

    def __init__(
        self, *, input_dim: int, dim: int, pos_embed: PositionEmbedding, relative_positions: bool, init: InitScheme
    ) -> None:
        super().__init__()
        self.input_proj = mlp([input_dim, dim, dim, dim], init)
        self.pos_embed = pos_embed
        self.message = mlp([2 * dim, 2 * dim, dim, dim], init)
        self.relative_proj = nn.Linear(pos_embed.ndim, 2 * dim, bias=False) if relative_positions else None

    def forward(
        self, values: Tensor, pos: Tensor, supernodes: Tensor, receivers: Tensor, senders: Tensor, radius: float
    ) -> Tensor:
        """
        Args:
            values: [N, input_dim]
            pos: [N, D]
            supernodes: [S] indices of points.
            receivers: [E] indices of supernodes, each of which occurs at least once.
            senders: [E] indices of points.

        Returns:
            [S, dim]
        """
        first, first_activation, second, second_activation, last = self.message
        assert isinstance(first, nn.Linear)
        from_neighbour, from_supernode = first.weight.chunk(2, dim=1)
        # The first layer is linear in both halves of its input and the last commutes with the mean, so neither
        # has to run once per edge. Points that no edge touches need no features at all.
        used, places = torch.unique(torch.cat([senders, supernodes]), return_inverse=True)
        features = self.input_proj(values[used]) + self.pos_embed(pos[used])
        sent = functional.linear(features, from_neighbour).index_select(0, places[: len(senders)])
        own = functional.linear(features.index_select(0, places[len(senders) :]), from_supernode, first.bias)
        hidden = sent + own.index_select(0, receivers)
        if self.relative_proj is not None:
            hidden = hidden + self.relative_proj((pos[senders] - pos[supernodes][receivers]) / radius)
        hidden = second_activation(second(first_activation(hidden)))
        return last(scatter(hidden.float(), receivers, dim=0, dim_size=len(supernodes), reduce="mean"))
