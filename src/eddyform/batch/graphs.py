"""The sets of edges that come from a search for neighbours."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from eddyform.batch.batch import GRID, INPUTS, QUERIES, SUPERNODES, Batch, Edges
from eddyform.batch.needs import EdgeSet
from eddyform.core.errors import DataError
from eddyform.geometry.search.nearest import NearestSearch
from eddyform.geometry.search.neighbours import RadiusSearch

_JOINS: dict[EdgeSet, tuple[str, str]] = {
    "supernodes": (SUPERNODES, INPUTS),
    "to_grid": (GRID, INPUTS),
    "from_grid": (QUERIES, GRID),
    "among_inputs": (INPUTS, INPUTS),
}


def edges_of(batch: Batch, name: EdgeSet) -> Edges:
    """The edges of this name that the batch has, or else new ones."""
    if name in batch.edges:
        return batch.edges[name]
    return batch.remembered(name, lambda: _search(batch, name))


def connect(batch: Batch, names: Iterable[EdgeSet]) -> Batch:
    """``batch`` with these edges. Building them first lets one search serve many passes."""
    missing: dict[str, Edges] = {name: edges_of(batch, name) for name in names if name not in batch.edges}
    return replace(batch, edges=batch.edges | missing) if missing else batch


def search_of(batch: Batch) -> RadiusSearch | NearestSearch:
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
    own = batch.supernodes if name == "supernodes" else None
    if name == "among_inputs":
        own = torch.arange(len(points.pos), device=points.pos.device)
    receivers, senders = search(points, centres, own=own, seeds=batch.seeds, space=batch.space)
    return Edges(receivers, senders, search.radius, _JOINS[name])
