"""Several point clouds of different sizes, concatenated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate

import torch
from einops import rearrange
from torch import Tensor

from eddyform.core.transfer import beside


@dataclass(frozen=True)
class Points:
    """The points of B samples, one sample after the other.

    Attributes:
        pos: [N, D] positions.
        values: [N, history * C] fields at those points, oldest frame first; None where they are not known.
        sizes: The B point counts. They are plain integers, so that reading them never waits for a GPU.
        features: [N, F] fields that are given but not predicted, such as a boundary type.
    """

    pos: Tensor
    values: Tensor | None
    sizes: tuple[int, ...]
    features: Tensor | None = None

    @property
    def channels(self) -> Tensor | None:
        """[N, input_dim] all that is known at the points: ``values``, then ``features``."""
        known = [rows for rows in (self.values, self.features) if rows is not None]
        return torch.cat(known, dim=1) if len(known) > 1 else next(iter(known), None)

    @cached_property
    def batch_index(self) -> Tensor:
        """[N] the sample that each point belongs to."""
        return torch.repeat_interleave(beside(self.pos, self.sizes, torch.long), output_size=len(self.pos))

    @property
    def is_uniform(self) -> bool:
        return len(set(self.sizes)) == 1

    def pad(self, rows: Tensor) -> Tensor:
        """[N, ...] -> [B, max(sizes), ...], filled with zeros."""
        if self.is_uniform:
            return rearrange(rows, "(b n) ... -> b n ...", b=len(self.sizes))
        dense = rows.new_zeros(len(self.sizes) * max(self.sizes), *rows.shape[1:])
        return dense.index_copy(0, self._padded_rows(), rows).unflatten(0, (len(self.sizes), -1))

    def unpad(self, dense: Tensor) -> Tensor:
        """The inverse of ``pad``."""
        if self.is_uniform:
            return rearrange(dense, "b n ... -> (b n) ...")
        return dense.flatten(0, 1).index_select(0, self._padded_rows())

    def _padded_rows(self) -> Tensor:
        shifts = torch.arange(len(self.sizes), device=self.pos.device) * max(self.sizes) - self.starts()
        return torch.arange(len(self.pos), device=self.pos.device) + shifts[self.batch_index]

    def sum_per_sample(self, rows: Tensor) -> Tensor:
        """[N, ...] -> [B, ...]. Unlike a scatter this is deterministic on GPUs."""
        if self.is_uniform:
            return self.pad(rows).sum(dim=1)
        return torch.stack([part.sum(dim=0) for part in rows.split(list(self.sizes))])

    def mean_per_sample(self, rows: Tensor) -> Tensor:
        """[N, ...] -> [B, ...]."""
        return torch.stack([part.mean(dim=0) for part in rows.split(list(self.sizes))])

    def advanced(self, frame: Tensor) -> "Points":
        """These points with the oldest frame dropped and ``frame`` [N, C] as the newest."""
        assert self.values is not None
        return replace(self, values=torch.cat([self.values[:, frame.shape[1] :], frame], dim=1))

    def starts(self) -> Tensor:
        """[B] the first row of each sample."""
        return beside(self.pos, list(accumulate(self.sizes[:-1], initial=0)), torch.long)

    def leading(self, sizes: tuple[int, ...]) -> "Points":
        """The first ``sizes`` points of each sample."""
        if sizes == self.sizes:
            return self
        own = list(self.sizes)
        return self.map(lambda rows: torch.cat([r[:n] for r, n in zip(rows.split(own), sizes, strict=True)]), sizes)

    def chunks(self, size: int) -> list[tuple[Tensor, "Points"]]:
        """Parts of about ``size`` points, each with its share of every sample, and the rows that they came from."""
        count, parts = min(-(-len(self.pos) // size), *self.sizes), []
        for number in range(count):
            spans = zip(accumulate(self.sizes, initial=0), self.sizes, strict=False)
            own = [torch.arange(first + n * number // count, first + n * (number + 1) // count) for first, n in spans]
            rows = torch.cat(own).to(self.pos.device, non_blocking=True)
            parts.append((rows, self.map(partial(torch.index_select, dim=0, index=rows), tuple(map(len, own)))))
        return parts

    def map(self, change: Callable[[Tensor], Tensor], sizes: tuple[int, ...] | None = None) -> "Points":
        """``change`` applied to every tensor. Give ``sizes`` if it picks rows."""
        values, features = (None if rows is None else change(rows) for rows in (self.values, self.features))
        return Points(change(self.pos), values, sizes or self.sizes, features)


def concatenate(clouds: Sequence[Points]) -> Points:
    def joined(parts: Sequence[Tensor | None]) -> Tensor | None:
        known = [rows for rows in parts if rows is not None]
        return torch.cat(known) if known else None

    return Points(
        torch.cat([cloud.pos for cloud in clouds]),
        joined([cloud.values for cloud in clouds]),
        tuple(size for cloud in clouds for size in cloud.sizes),
        joined([cloud.features for cloud in clouds]),
    )
