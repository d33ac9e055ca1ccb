"""The mean of an MLP over each point's neighbours."""

from torch import Tensor, nn

from eddyform.geometry.groups import sums_of_groups
from eddyform.layers.blocks import Block, InitScheme, mlp


class Messages(nn.Sequential, Block):
    """The mean of an MLP over [sender's features, receiver's features]; zero where there is no edge."""

    def __init__(self, dim: int, init_weights: InitScheme = "xavier_uniform") -> None:
        super().__init__(*mlp([2 * dim, 2 * dim, dim, dim], init_weights))

    def forward(  # type: ignore[override]
        self,
        sent: Tensor,
        receiving: Tensor,
        receivers: Tensor,
        senders: Tensor | None,
        bias: Tensor | None,
        present: Tensor | None = None,
    ) -> Tensor:
        """Return [R, dim] from the features ``sent`` [N, dim] and those of the ``receiving`` points [R, dim].

        ``receivers`` and ``senders`` [E] are rows of these. Without ``senders``, ``sent`` has a row for each edge.
        ``bias`` [E, 2 * dim] is added before the first activation. Only the edges that are ``present`` [E] count.
        """
        first, first_activation, second, second_activation, last = self
        assert isinstance(first, nn.Linear)
        # The first layer is linear in both halves of its input and the last commutes with the mean, so neither has to
        # run once per edge.
        from_sender, from_receiver = first.weight.chunk(2, dim=1)
        hidden = nn.functional.linear(sent, from_sender, None)
        hidden = hidden if senders is None else hidden.index_select(0, senders)
        hidden = hidden + nn.functional.linear(receiving, from_receiver, first.bias).index_select(0, receivers)
        hidden = second_activation(second(first_activation(hidden if bias is None else hidden + bias))).float()
        size = receiving.shape[0]
        counted = hidden.new_ones(receivers.shape[0], 1)
        if present is not None:
            counted, hidden = counted * present[:, None], hidden * present[:, None]
        degree = sums_of_groups(counted, receivers, size)
        return last(sums_of_groups(hidden, receivers, size) / degree.clamp(min=1)) * (degree > 0)
