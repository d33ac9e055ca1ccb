"""Several point clouds of different sizes, concatenated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import torch
from einops import rearrange
from torch import Tensor
from torch_geometric.utils import to_dense_batch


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
        sizes = torch.tensor(self.sizes, device=self.pos.device)
        return torch.repeat_interleave(sizes, output_size=len(self.pos))

    @property
    def is_uniform(self) -> bool:
        return len(set(self.sizes)) == 1

    def pad(self, rows: Tensor) -> Tensor:
        """[N, ...] -> [B, max(sizes), ...], filled with zeros."""
        if self.is_uniform:
            return rearrange(rows, "(b n) ... -> b n ...", b=len(self.sizes))
        dense, _ = to_dense_batch(rows, self.batch_index, batch_size=len(self.sizes), max_num_nodes=max(self.sizes))
        return dense

    def unpad(self, dense: Tensor) -> Tensor:
        """The inverse of ``pad``."""
        if self.is_uniform:
            return rearrange(dense, "b n ... -> (b n) ...")
        return torch.cat([rows[:size] for rows, size in zip(dense, self.sizes, strict=True)])

    def sum_per_sample(self, rows: Tensor) -> Tensor:
        """[N, ...] -> [B, ...]. Unlike a scatter this is deterministic on GPUs."""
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
        return torch.tensor(list(accumulate(self.sizes[:-1], initial=0)), device=self.pos.device)

    def leading(self, sizes: tuple[int, ...]) -> "Points":
        """The first ``sizes`` points of each sample."""
        if sizes == self.sizes:
            return self
        own = list(self.sizes)
        return self.map(lambda rows: torch.cat([r[:n] for r, n in zip(rows.split(own), sizes, strict=True)]), sizes)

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
