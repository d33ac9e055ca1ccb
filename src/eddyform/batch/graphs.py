"""The sets of edges that a batch lacks at first: those from a search for neighbours, and a mesh's coarser graphs.

The coarser graphs are carried among the edges, so that a dataset can work them out once. The n nodes of one are named
after the first n input points of their sample, so samples join and part as they do for any other edges.
"""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from eddyform.batch.batch import GRID, INPUTS, QUERIES, SUPERNODES, Batch, Edges
from eddyform.batch.needs import EdgeSet
from eddyform.core.errors import DataError
from eddyform.geometry.coarsening import coarsened
from eddyform.geometry.search.nearest import NearestSearch
from eddyform.geometry.search.neighbours import RadiusSearch
from eddyform.geometry.search.table import TableSearch

_JOINS: dict[EdgeSet, tuple[str, str]] = {
    "supernodes": (SUPERNODES, INPUTS),
    "to_grid": (GRID, INPUTS),
    "from_grid": (QUERIES, GRID),
    "among_inputs": (INPUTS, INPUTS),
}
_LEVELS_CARRIED = 4

Level = tuple[Tensor, Tensor, int]
"""The edges [2, E] of one graph, [N] its node for each node of the graph before it, and its number of nodes."""


def edges_of(batch: Batch, name: EdgeSet) -> Edges:
    """The edges of this name that the batch has, or else new ones."""
    if name in batch.edges:
        return batch.edges[name]
    return batch.remembered(name, lambda: _search(batch, name))


def connect(batch: Batch, names: Iterable[EdgeSet]) -> Batch:
    """``batch`` with these edges. Building them first lets one search serve many passes."""
    missing: dict[str, Edges] = {name: edges_of(batch, name) for name in names if name not in batch.edges}
    return replace(batch, edges=batch.edges | missing) if missing else batch


def with_table_search(batch: Batch, num_candidates: int) -> Batch:
    """Return ``batch`` with a ``TableSearch`` in the place of its own, and without its supernodes' edges."""
    assert isinstance(batch.search, RadiusSearch) and batch.search.max_neighbours is not None
    search = TableSearch(batch.search.radius, batch.search.max_neighbours, num_candidates)
    edges = {name: pairs for name, pairs in batch.edges.items() if name != SUPERNODES}
    return replace(batch, search=search, edges=edges)


def search_of(batch: Batch) -> RadiusSearch | NearestSearch | TableSearch:
    if batch.search is None:
        raise DataError("the model needs a neighbour graph. Set neighbor_radius on the dataset.")
    return batch.search


def _search(batch: Batch, name: EdgeSet) -> Edges:
    if name not in _JOINS:
        raise DataError("the model needs the mesh's edges, which only a simulation_dataset of files with cells has.")
    search = search_of(batch)
    if name == "from_grid":  # the grid's spacing already limits these
        search = RadiusSearch(search.radius)
    centres, points = map(batch.points, _JOINS[name])
    centre_rows = batch.supernodes if name == "supernodes" else None
    if name == "among_inputs":
        centre_rows = torch.arange(len(points.pos), device=points.pos.device)
    if isinstance(search, TableSearch):
        assert centre_rows is not None
        receivers, senders, present = search(
            points, centres, centre_rows=centre_rows, seeds=batch.seeds, space=batch.space
        )
        return Edges(receivers, senders, search.radius, _JOINS[name], present)
    receivers, senders = search(points, centres, centre_rows=centre_rows, seeds=batch.seeds, space=batch.space)
    return Edges(receivers, senders, search.radius, _JOINS[name])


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
    levels = [(edges, torch.arange(len(numbers), device=edges.device), len(numbers))]
    while len(levels) < count:
        edges, numbers, groups = coarsened(edges, numbers)
        levels.append((edges, groups, len(numbers)))
    return levels


def _groups(number: int) -> str:
    return f"(coarse groups {number})"


def _edges(number: int) -> str:
    return f"(coarse edges {number})"
