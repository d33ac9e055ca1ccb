"""Choosing the points that pool their surroundings."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from eddyform.core.errors import DataError
from eddyform.core.schema import PositiveInt
from eddyform.core.seeding import Draw
from eddyform.data.batch import Batch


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
        return replace(sample, supernodes=torch.from_numpy(np.sort(chosen.numpy())))  # NumPy sorts faster
