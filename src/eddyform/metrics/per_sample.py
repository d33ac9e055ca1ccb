"""Sums and means over the points of each sample, in as many operations for any number of samples.

The samples are padded with zeros to the largest. Unlike a scatter, summing those is deterministic on GPUs.
"""

from torch import Tensor

from eddyform.core.transfer import on_device_of
from eddyform.geometry.points import Points


def sample_sums(rows: Tensor, points: Points) -> Tensor:
    """[N, ...] -> [B, ...]"""
    return points.pad(rows).sum(dim=1)


def sample_means(rows: Tensor, points: Points) -> Tensor:
    """[N, ...] -> [B, ...]"""
    return sample_sums(rows, points) / on_device_of(rows, points.sizes).reshape(-1, *[1] * (rows.ndim - 1))


def centred(rows: Tensor, points: Points) -> Tensor:
    """[N, ...] less the mean of their sample."""
    return rows - sample_means(rows, points).index_select(0, points.batch_index)
