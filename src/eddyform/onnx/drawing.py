"""The points, the supernodes and the neighbours that a prediction chooses, as operations that a graph can hold."""

from itertools import pairwise

import torch
from torch import Tensor

from eddyform.batch.batch import INPUTS, SUPERNODES, Batch, Edges
from eddyform.batch.supernodes import CANDIDATES_EACH, PickSupernodes
from eddyform.core.draws import draw_rows
from eddyform.core.seeding import PREDICTION_DRAW
from eddyform.geometry.points import Points


def drawn_inputs(points: Points, count: int) -> Points:
    """As ``scored_inputs`` chooses them: ``count``, or all if there are no more."""
    rows = _shuffled(points.pos, count, "inputs")
    return points.map(lambda values: values[rows], (rows.shape[0],))


def drawn_supernodes(pos: Tensor, step: PickSupernodes) -> Tensor:
    """[S] as ``step`` chooses them among at least as many inputs at ``pos`` [N, D]."""
    count = step.num_supernodes
    assert count is not None
    if step.selection == "uniform":
        return _shuffled(pos, count, "supernodes").sort().values
    candidates = _shuffled(pos, CANDIDATES_EACH * count, "supernodes")
    return candidates[_spread(pos[candidates].double(), count)].sort().values


def edges_within(batch: Batch, radius: float, most: int | None) -> Edges:
    """To each supernode from all inputs within ``radius``, or from the ``most`` nearest of those."""
    offsets = batch.space.offset(batch.points(SUPERNODES).pos[:, None], batch.inputs.pos)
    squares = offsets.square().sum(dim=2)
    is_edge = squares < radius * radius
    if most is not None:
        assert batch.supernodes is not None
        is_own = batch.supernodes[:, None] == torch.arange(squares.shape[1])
        is_edge = is_edge & (squares.where(~is_own, -1.0).argsort(dim=1).argsort(dim=1) < most)
    receivers, senders = is_edge.nonzero().unbind(dim=1)
    return Edges(receivers, senders, radius, (SUPERNODES, INPUTS))


def _size_of(rows: Tensor) -> Tensor:
    """[] their number, as a value of the graph."""
    return torch.ones_like(rows[:, 0], dtype=torch.long).sum()


def _shuffled(rows: Tensor, most: int, purpose: str) -> Tensor:
    return draw_rows([rows.shape[0]], [most], [PREDICTION_DRAW], purpose)[0]


def _spread(pos: Tensor, count: int) -> Tensor:
    """[N, D] -> [count] as ``PickSupernodes`` does it: the middle points of boxes that are halved in turn."""
    order, places, cuts = torch.arange(pos.shape[0]), torch.arange(pos.shape[0]), [0, count]
    while True:
        edges, own = torch.tensor(cuts)[:, None] * _size_of(pos) // count, pos[order]
        is_inside = (edges[:-1] <= places) & (places < edges[1:])  # [boxes, N]
        box = is_inside.long().argmax(dim=0)
        if len(cuts) > count:
            middles = is_inside.double() @ own / edges.diff(dim=0)
            return order[(own - middles[box]).square().sum(dim=1).where(is_inside, torch.inf).argmin(dim=1)]
        highest, lowest = ((sign * own).where(is_inside[..., None], -torch.inf).amax(dim=1) for sign in (1, -1))
        along = own.gather(1, (highest + lowest).argmax(dim=1)[box, None])[:, 0]
        order = order[(along + box * (2 * (along.amax(dim=0) - along.amin(dim=0)) + 1)).argsort()]
        cuts = sorted({*cuts, *((low + high) // 2 for low, high in pairwise(cuts))})
