"""Whole cases at a size that can be held and compared."""

import logging
from dataclasses import replace

import torch

from eddyform.batch.batch import Batch
from eddyform.core.large import thinned_rows
from eddyform.core.seeding import Draw
from eddyform.datasets.dataset import Dataset
from eddyform.quantities.declared import Quantities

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
        size = len(whole.queries.pos)
        rows = torch.from_numpy(thinned_rows(size))
        if self._needs_all or len(rows) == size:
            return whole
        if not self._has_said:
            logger.info(f"the baselines take {len(rows):,} of the {size:,} points of a training case")
            self._has_said = True
        points = whole.queries.map(lambda values: values[rows], (len(rows),))
        return replace(whole, inputs=points, queries=points, target=whole.target[rows], edges={})
