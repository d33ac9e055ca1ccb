"""The mean of an MLP over each point's neighbours."""

from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.utils import scatter

from eddyform.layers.blocks import InitScheme, mlp


def message_mlp(dim: int, init_weights: InitScheme) -> nn.Sequential:
    return mlp([2 * dim, 2 * dim, dim, dim], init_weights)


def mean_message(
    message: nn.Sequential, sent: Tensor, own: Tensor, receivers: Tensor, senders: Tensor, bias: Tensor | None
) -> Tensor:
    """[R, dim] the mean of ``message`` over [sender's features, receiver's features]; zero where there is no edge.

    Args:
        sent: [N, dim]
        own: [R, dim]
        receivers: [E] rows of ``own``.
        senders: [E] rows of ``sent``.
        bias: [E, 2 * dim] added before the first activation.
    """
    first, first_activation, second, second_activation, last = message
    assert isinstance(first, nn.Linear)
    # The first layer is linear in both halves of its input and the last commutes with the mean, so neither has to
    # run once per edge.
    from_sender, from_receiver = first.weight.chunk(2, dim=1)
    hidden = functional.linear(sent, from_sender).index_select(0, senders)
    hidden = hidden + functional.linear(own, from_receiver, first.bias).index_select(0, receivers)
    hidden = second_activation(second(first_activation(hidden if bias is None else hidden + bias))).float()
    degree = scatter(hidden.new_ones(len(receivers), 1), receivers, dim=0, dim_size=len(own))
    return last(scatter(hidden, receivers, dim=0, dim_size=len(own)) / degree.clamp(min=1)) * (degree > 0)
