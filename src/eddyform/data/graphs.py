"""The neighbour graphs that models ask for. A module lists the ones it reads in its attribute ``graphs``."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from eddyform.core.errors import DataError
from eddyform.data.batch import Batch, Edges
from eddyform.data.nearest import NearestSearch
from eddyform.data.neighbours import RadiusSearch

SUPERNODES, TO_GRID, FROM_GRID, AMONG_INPUTS = "supernodes", "to_grid", "from_grid", "among_inputs"
_JOINS = {
    SUPERNODES: ("supernodes", "inputs"),
    TO_GRID: ("grid", "inputs"),
    FROM_GRID: ("queries", "grid"),
    AMONG_INPUTS: ("inputs", "inputs"),
}


def edges_of(batch: Batch, graph: str) -> Edges:
    """Those that the batch has, or else new ones."""
    if graph in batch.edges:
        return batch.edges[graph]
    return batch.remembered(graph, lambda: _search(batch, graph))


def search_of(batch: Batch) -> RadiusSearch | NearestSearch:
    if batch.search is None:
        raise DataError("the model needs a neighbour graph. Set radius_graph_r on the trainer or on the dataset.")
    return batch.search


def _search(batch: Batch, graph: str) -> Edges:
    search = search_of(batch)
    if graph == FROM_GRID:  # the grid's spacing already limits these
        search = RadiusSearch(search.radius)
    centres, points = map(batch.points, _JOINS[graph])
    own = batch.supernodes if graph == SUPERNODES else None
    if graph == AMONG_INPUTS:
        own = torch.arange(len(points.pos), device=points.pos.device)
    receivers, senders = search(points, centres, own=own, seeds=batch.seeds, space=batch.space)
    return Edges(receivers, senders, search.radius, _JOINS[graph])


def offsets_of(batch: Batch, edges: Edges) -> Tensor:
    """[E, D] from each receiver to its sender, in radii."""
    receivers, senders = (batch.points(name).pos for name in edges.joins)
    return batch.space.offset(receivers[edges.receivers], senders[edges.senders]) / edges.radius


def connect(batch: Batch, graphs: Iterable[str]) -> Batch:
    missing = {graph: edges_of(batch, graph) for graph in graphs if graph not in batch.edges}
    return replace(batch, edges=batch.edges | missing) if missing else batch


def graphs_of(model: nn.Module) -> list[str]:
    """What ``model`` and its parts read. Building these first lets one search serve many passes."""
    return [graph for module in (model, *model.children()) for graph in getattr(module, "graphs", ())]
