"""The parameters that change in time, as they drive the steps of a sample."""

from collections.abc import Mapping, Sequence

import torch

from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec


def driven_by(sample: Batch, spec: DataSpec, parameters: Sequence[Mapping[str, float]]) -> Batch:
    """``sample`` with its schedules. ``parameters`` are the physical ones at its input frame and at those after it."""
    if not spec.changing_parameters:
        return sample
    frames = [spec.conditions(each) for each in parameters]
    names = spec.changing_parameters
    return sample.with_schedules({name: torch.stack([frame[name] for frame in frames], dim=1) for name in names})
