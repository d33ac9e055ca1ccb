"""Choosing the points that pool their surroundings, and connecting them."""

from dataclasses import dataclass, replace

import torch

from eddyform.core.errors import DataError
from eddyform.core.schema import PositiveInt
from eddyform.core.seeding import Draw
from eddyform.data.batch import SUPERNODE_EDGES, Batch, Edges, Points
from eddyform.data.neighbours import RadiusSearch


@dataclass(frozen=True, kw_only=True)
class PickSupernodes:
    """Draws ``num_supernodes`` of each sample's input points, uniformly."""

    num_supernodes: PositiveInt | None = None

    def __call__(self, sample: Batch, draw: Draw) -> Batch:
        if self.num_supernodes is None:
            return sample
        available = sample.count("inputs")
        if available < self.num_supernodes:
            raise DataError(
                f"sample {int(sample.index)} has {available} input points, too few for {self.num_supernodes} "
                "supernodes. Lower num_supernodes, or raise num_input_points."
            )
        chosen = torch.randperm(available, generator=draw.generator("supernodes"))[: self.num_supernodes]
        return replace(sample, supernodes=chosen.sort().values)


def connect_supernodes(batch: Batch, search: RadiusSearch) -> Batch:
    """``batch`` with an edge from each supernode to the input points around it, itself included."""
    if batch.supernodes is None:
        raise DataError(
            "a radius is set, but the dataset has no supernodes to search from. "
            "Give it collators: [{kind: cfd_simformer_collator, num_supernodes: N}]."
        )
    centres = Points(batch.inputs.pos[batch.supernodes], None, (len(batch.supernodes) // len(batch),) * len(batch))
    receivers, senders = search(batch.inputs, centres, own=batch.supernodes, seeds=batch.seeds)
    return replace(batch, edges=batch.edges | {SUPERNODE_EDGES: Edges(receivers, senders, search.radius)})
