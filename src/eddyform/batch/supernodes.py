"""Choosing the points that pool their surroundings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from eddyform.batch.batch import Batch
from eddyform.batch.collating import join_indices
from eddyform.core.draws import draw_rows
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

    def __call__(self, batch: Batch, draws: Sequence[Draw]) -> Batch:
        sizes = batch.inputs.sizes
        counts = [self.num_supernodes or size for size in sizes]
        for sample, (size, count) in enumerate(zip(sizes, counts, strict=True)):
            if not self.allows_fewer and size < count:
                raise DataError(
                    f"sample {int(batch.index[sample])} has {size} input points, too few for {count} "
                    "supernodes. Lower num_supernodes, or raise num_input_points."
                )
        if self.seed is None:
            draws = [draw.for_preparation() for draw in draws]
        else:
            draws = [Draw.fixed(self.seed, index) for index in batch.index.tolist()]
        if self.selection == "uniform":
            chosen = draw_rows(sizes, counts, draws, "supernodes")
        else:
            candidates = draw_rows(sizes, [CANDIDATES_EACH * count for count in counts], draws, "supernodes")
            chosen = []
            for pos, rows, count in zip(batch.inputs.pos.split(list(sizes)), candidates, counts, strict=True):
                chosen.append(rows[_spread(pos[rows].double().numpy(), min(count, len(rows)))])
        return replace(batch, supernodes=join_indices(chosen, sizes).sort().values)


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
