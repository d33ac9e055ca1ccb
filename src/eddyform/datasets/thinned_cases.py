"""Whole cases at a size that can be held and compared."""

import logging
from dataclasses import replace

import torch

from eddyform.batch.batch import Batch
from eddyform.core.large import is_large, thinned_rows
from eddyform.core.seeding import Draw
from eddyform.datasets.dataset import Dataset
from eddyform.datasets.steady_cases import some_of
from eddyform.quantities.declared import Quantities
from eddyform.sources.rows import take

logger = logging.getLogger(__name__)


class ThinnedCases(Dataset):
    """The whole samples of a steady ``dataset``, with the main region of a large case thinned out, for the baselines.

    Cases that share a mesh keep the same points. Nothing is thinned if a quantity, such as a peak, is taken from them.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.spec, self._dataset = dataset.spec, dataset
        self._needs_all, self._has_said = Quantities(dataset.spec).read_main_region, False

    def __len__(self) -> int:
        return len(self._dataset)

    def sample(self, index: int, draw: Draw) -> Batch:
        whole = self._dataset.sample(index, draw)
        if self._needs_all or not is_large(size := len(whole.queries.pos)):
            return whole
        rows = torch.from_numpy(thinned_rows(size))
        if not self._has_said:
            logger.info(f"the baselines take {len(rows):,} of the {size:,} points of a training case")
            self._has_said = True
        points = some_of(whole.queries, rows)
        return replace(whole, inputs=points, queries=points, target=take(whole.target, rows), edges={})
