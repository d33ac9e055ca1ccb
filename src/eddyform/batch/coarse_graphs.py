"""The coarser graphs of a mesh, carried among the edges of a batch so that a dataset can work them out once.

The n nodes of a coarser graph are named after the first n input points of their sample. So samples join and part as
they do for any other edges.
"""

import torch
from torch import Tensor

from eddyform.batch.batch import INPUTS, Batch, Edges
from eddyform.batch.graphs import edges_of

_LEVELS_CARRIED = 4

Level = tuple[Tensor, Tensor, int]
"""The edges [2, E] of one graph, [N] its node for each node of the graph before it, and its number of nodes."""


def coarse_edges(mesh: Edges, size: int) -> dict[str, Edges]:
    """Return the coarser graphs that a sample of ``size`` points carries besides its ``mesh``."""
    levels = _worked_out(torch.stack([mesh.receivers, mesh.senders]), torch.arange(size), _LEVELS_CARRIED + 1)
    carried = {}
    for number, (edges, groups, _) in enumerate(levels[1:], start=1):
        carried[_groups(number)] = Edges(groups, torch.arange(len(groups)), mesh.radius, (INPUTS, INPUTS))
        if number < _LEVELS_CARRIED:  # the last only lists the nodes of the one before
            carried[_edges(number)] = Edges(edges[0], edges[1], mesh.radius, (INPUTS, INPUTS))
    return carried


def without_coarse_edges(edges: dict[str, Edges]) -> dict[str, Edges]:
    return {name: pairs for name, pairs in edges.items() if not name.startswith("(coarse ")}


def levels_of(batch: Batch, count: int) -> list[Level]:
    """Return the mesh's graph and the next ``count - 1``. A graph that is not carried makes a GPU wait."""
    mesh, points = edges_of(batch, "mesh"), batch.inputs
    edges, rows = torch.stack([mesh.receivers, mesh.senders]), torch.arange(len(points.pos), device=points.pos.device)
    if _groups(count) not in batch.edges:
        return _worked_out(edges, rows - points.starts()[points.batch_index], count)
    levels = [(edges, rows, len(rows))]
    for number in range(1, count):
        names, carried = batch.edges[_groups(number + 1)].senders, batch.edges[_edges(number)]
        groups = torch.searchsorted(names, batch.edges[_groups(number)].receivers)
        levels.append(
            (torch.searchsorted(names, torch.stack([carried.receivers, carried.senders])), groups, len(names))
        )
    return levels


def _worked_out(edges: Tensor, numbers: Tensor, count: int) -> list[Level]:
    """``numbers`` [N] are the rows of the points within their own sample."""
    from eddyform.geometry.coarsening import coarsened  # torch_geometric takes seconds to import

    levels = [(edges, torch.arange(len(numbers), device=edges.device), len(numbers))]
    while len(levels) < count:
        edges, numbers, groups = coarsened(edges, numbers)
        levels.append((edges, groups, len(numbers)))
    return levels


def _groups(number: int) -> str:
    return f"(coarse groups {number})"


def _edges(number: int) -> str:
    return f"(coarse edges {number})"
