"""Choosing the points that pool their surroundings."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from eddyform.batch.batch import INPUTS, Batch
from eddyform.core.errors import DataError
from eddyform.core.seeding import Draw

Placement = Literal["uniform", "spread"]
CANDIDATES_EACH = 8


@dataclass(frozen=True, kw_only=True)
class PickSupernodes:
    """Draws ``num_supernodes`` of each sample's input points, or takes all. ``spread`` leaves no clumps or gaps.

    Attributes:
        seed: Makes the choice a fixed function of the sample's index.
        allows_fewer: A sample with too few points has them all as supernodes.
    """

    num_supernodes: int | None = None
    selection: Placement = "uniform"
    seed: int | None = None
    allows_fewer: bool = False

    def __call__(self, sample: Batch, draw: Draw) -> Batch:
        available = sample.count(INPUTS)
        count = self.num_supernodes or available
        if available < count and not self.allows_fewer:
            raise DataError(
                f"sample {int(sample.index)} has {available} input points, too few for {count} "
                "supernodes. Lower num_supernodes, or raise num_input_points."
            )
        count = min(count, available)
        draw = draw.for_preparation() if self.seed is None else Draw(self.seed, "fixed", 0, int(sample.index))
        chosen = torch.randperm(available, generator=draw.generator("supernodes")).numpy()
        if self.selection == "spread":
            chosen = chosen[: CANDIDATES_EACH * count]
            chosen = chosen[_spread(sample.inputs.pos.numpy()[chosen].astype(np.float64), count)]
        return replace(sample, supernodes=torch.from_numpy(np.sort(chosen[:count])))


def _spread(pos: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """[N, D] -> [count] the middle points of boxes that hold equally many, so a finer mesh still gets more."""
    edges = np.arange(count + 1) * len(pos) // count
    order, cuts = np.arange(len(pos)), np.array([0, count])
    while True:
        starts, sizes = edges[cuts[:-1]], np.diff(edges[cuts])
        box, own = np.repeat(np.arange(len(starts)), sizes), pos[order]
        if len(starts) == count:
            middles = np.add.reduceat(own, starts) / sizes[:, None]
            return order[np.lexsort((np.square(own - middles[box]).sum(axis=1), box))[starts]]
        longest = (np.maximum.reduceat(own, starts) - np.minimum.reduceat(own, starts)).argmax(axis=1)
        along = own[np.arange(len(own)), longest[box]]
        order = order[np.argsort(along + box * (2 * np.ptp(along) + 1))]  # by box, then along its longest side
        cuts = np.union1d(cuts, (cuts[:-1] + cuts[1:]) // 2)
