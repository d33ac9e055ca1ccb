"""Sums and means over the points of each sample, in as many operations for any number of samples.

The samples are padded with zeros to the largest. Unlike a scatter, summing those is deterministic on GPUs.
"""

import torch
from torch import Tensor

from eddyform.core.transfer import on_device_of
from eddyform.geometry.points import Points


class Lines:
    """Values at ``points`` as [B, C, n] in float64, padded with zeros.

    For scores that reduce the same values several times. A CPU sums along the last axis far faster than across it.

    Attributes:
        counts: [B, 1] the number of each sample's points.
    """

    def __init__(self, points: Points) -> None:
        self._points, self.counts = points, on_device_of(points.pos, points.sizes, torch.float64)[:, None]

    def of(self, rows: Tensor) -> Tensor:
        """[N, C] -> [B, C, n]"""
        return self._points.pad(rows).mT.to(torch.float64, memory_format=torch.contiguous_format)

    def mean(self, lines: Tensor) -> Tensor:
        """[B, C, n] -> [B, C]"""
        return lines.sum(dim=2) / self.counts

    def rms(self, lines: Tensor) -> Tensor:
        return self.mean(lines.square()).sqrt()

    def less(self, lines: Tensor, values: Tensor) -> Tensor:
        """Subtract ``values`` [B, C or 1] from ``lines``. The padding stays zero."""
        differences = lines - values[..., None]
        if self._points.is_uniform:
            return differences
        is_padding = torch.arange(lines.shape[2], device=lines.device) >= self.counts
        return differences.masked_fill_(is_padding[:, None], 0)

    def centred(self, lines: Tensor) -> Tensor:
        return self.less(lines, self.mean(lines))
