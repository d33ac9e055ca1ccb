"""Joining samples to batches, and batches to micro-batches of another size."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import torch
from torch import Tensor

from eddyform.batch.batch import INPUTS, Batch, Edges
from eddyform.geometry.points import concatenate, joined_rows


def collate(samples: Sequence[Batch]) -> Batch:
    """Concatenate samples of one dataset, shifting every index past the points of the samples before it."""
    first = samples[0]

    def shifted(indices: Sequence[Tensor], point_set: str) -> Tensor:
        starts = accumulate((sample.count(point_set) for sample in samples), initial=0)
        return torch.cat([part + start for part, start in zip(indices, starts, strict=False)])

    def joined(edges: Sequence[Edges]) -> Edges:
        receivers = shifted([each.receivers for each in edges], edges[0].joins[0])
        return replace(
            edges[0], receivers=receivers, senders=shifted([each.senders for each in edges], edges[0].joins[1])
        )

    sets, loose = [sample.point_sets for sample in samples], [sample.loose_tensors for sample in samples]
    supernodes = [sample.supernodes for sample in samples if sample.supernodes is not None]
    on_grid = [sample.grid.values for sample in samples if sample.grid and sample.grid.values is not None]
    grid = replace(first.grid, values=torch.cat(on_grid)) if first.grid and on_grid else first.grid
    if len({(sample.grid.shape, sample.grid.bounds) for sample in samples if sample.grid}) > 1:
        grid = None  # a model that needs one then asks for grid_resolution
    return first.rebuilt(
        {name: concatenate([each[name] for each in sets]) for name in sets[0]},
        {name: joined_rows([each[name] for each in loose]) for name in loose[0]},
        rows_per_sample={name: sum((sample.loose_sizes(name) for sample in samples), ()) for name in loose[0]},
        supernodes=shifted(supernodes, INPUTS) if supernodes else None,
        edges={name: joined([sample.edges[name] for sample in samples]) for name in first.edges},
        conditions={name: torch.cat([sample.conditions[name] for sample in samples]) for name in first.conditions},
        schedules={name: torch.cat([sample.schedules[name] for sample in samples]) for name in first.schedules},
        grid=grid,
        index=torch.cat([sample.index for sample in samples]),
        seeds=torch.cat([sample.seeds for sample in samples]),
    )


def regrouped(batches: Sequence[Batch], size: int) -> list[list[Batch]]:
    """The samples of ``batches`` in their order, in groups of ``size``. Each group is parts of one or more batches."""
    groups: list[list[Batch]] = []
    room = 0
    for batch in batches:
        first = 0
        while first < len(batch):
            if room == 0:
                groups.append([])
                room = size
            taken = min(room, len(batch) - first)
            groups[-1].append(batch.samples(first, first + taken))
            first, room = first + taken, room - taken
    return groups


def joined_on(device: torch.device, parts: Sequence[Batch]) -> Batch:
    """Move ``parts`` and collate them there, which spares the host a copy into memory that is not pinned."""
    moved = [part.to(device) for part in parts]
    return moved[0] if len(moved) == 1 else collate(moved)
