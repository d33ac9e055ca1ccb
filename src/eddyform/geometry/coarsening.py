"""Coarser graphs of a mesh. They follow its edges, so they keep its grading and never join two sides of a wall."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.utils import coalesce, remove_self_loops, scatter

_ROUNDS = 2  # each leaves a half to a quarter of the nodes
_SCRAMBLER, _PRIME = 1_103_515_245, 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Graph:
    """N nodes of any number of samples.

    Attributes:
        edges: [2, E] the receiver and the sender of each, in both directions.
        numbers: [N] the row of each node among the points of its own sample, so that samples do not affect each other.
    """

    edges: Tensor
    numbers: Tensor


def coarsened(graph: Graph) -> tuple[Graph, Tensor]:
    """Return the graph of small groups of neighbours, and [N] the group of each node."""
    groups = torch.arange(len(graph.numbers), device=graph.numbers.device)
    for _ in range(_ROUNDS):
        leaders, group_of_node = _leaders(graph).unique(return_inverse=True)
        edges = coalesce(remove_self_loops(group_of_node[graph.edges])[0], num_nodes=len(leaders))
        # Leaders all have high ranks, so new numbers give the next round another order.
        graph = Graph(edges=edges, numbers=_ranks(graph.numbers[leaders]))
        groups = group_of_node[groups]
    return graph, groups


def _leaders(graph: Graph) -> Tensor:
    """Return [N] the node with the highest rank among each one and its neighbours."""
    count, (receivers, senders) = len(graph.numbers), graph.edges
    keys = _ranks(graph.numbers) * count + torch.arange(count, device=receivers.device)
    return torch.maximum(keys, scatter(keys[senders], receivers, dim_size=count, reduce="max")) % count


def _ranks(numbers: Tensor) -> Tensor:
    """Return ranks [N] in a scrambled order. A mesher's numbering would string the groups out along itself."""
    return ((numbers + 1) * _SCRAMBLER % _PRIME).square() % _PRIME
