"""Coarser graphs of a mesh. They follow its edges, so they keep its grading and never join two sides of a wall."""

import torch
from torch import Tensor

_ROUNDS = 2  # each leaves a half to a quarter of the nodes
_SCRAMBLER, _PRIME = 1_103_515_245, 2**31 - 1


def coarsened(edges: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Join small groups of neighbours, and return the groups' ``edges`` and ``numbers``, and [N] each node's group.

    ``edges`` [2, E] are receivers and senders, in both directions. ``numbers`` [N] are the rows of the nodes within
    their own samples, so that samples do not affect each other.
    """
    groups = torch.arange(len(numbers), device=numbers.device)
    for _ in range(_ROUNDS):
        leaders, group_of_node = _leaders(edges, numbers).unique(return_inverse=True)
        edges = _distinct(group_of_node[edges], len(leaders))
        numbers = _ranks(numbers[leaders])  # leaders all have high ranks, so the next round needs another order
        groups = group_of_node[groups]
    return edges, numbers, groups


def _distinct(edges: Tensor, count: int) -> Tensor:
    """Return each of the ``edges`` [2, E] between two different nodes once, in ascending order."""
    receivers, senders = edges
    keys = (receivers * count + senders)[receivers != senders].unique()
    return torch.stack([keys // count, keys % count])


def _leaders(edges: Tensor, numbers: Tensor) -> Tensor:
    """Return [N] the node with the highest rank among each one and its neighbours."""
    count, (receivers, senders) = len(numbers), edges
    keys = _ranks(numbers) * count + torch.arange(count, device=receivers.device)
    return keys.scatter_reduce(0, receivers, keys[senders], "amax") % count


def _ranks(numbers: Tensor) -> Tensor:
    """Return ranks [N] in a scrambled order. A mesher's numbering would string the groups out along itself."""
    return ((numbers + 1) * _SCRAMBLER % _PRIME).square() % _PRIME
