"""What a model is given: several point clouds of different sizes, concatenated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

import torch
from einops import rearrange
from torch import Tensor
from torch_geometric.utils import to_dense_batch

SUPERNODE_EDGES = "supernodes"


@dataclass(frozen=True)
class Points:
    """The points of B samples, one sample after the other.

    Attributes:
        pos: [N, D] positions.
        values: [N, history * C] fields at those points, oldest frame first; None where they are not known.
        sizes: The B point counts. They are plain integers, so that reading them never waits for a GPU.
    """

    pos: Tensor
    values: Tensor | None
    sizes: tuple[int, ...]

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


@dataclass(frozen=True)
class Edges:
    """Pairs of points within ``radius``, ordered by receiver.

    Attributes:
        receivers: [E] indices into the point set named first in ``joins``.
        senders: [E] indices into the point set named second.
    """

    receivers: Tensor
    senders: Tensor
    radius: float
    joins: tuple[str, str] = ("supernodes", "inputs")


@dataclass(frozen=True)
class Batch:
    """B samples. A dataset returns a batch of one.

    Attributes:
        inputs: Where the state is known.
        queries: Where it is asked for. Their ``values`` are the input frames at those points.
        target: [Q, C] the next frame, or [Q, C, T] all following frames.
        conditions: [B] each: the parameters of the case, its ``num_timesteps``, and the sample's ``timestep``.
        supernodes: [B * S] ascending indices into ``inputs``.
        index: [B] the index of each sample in its dataset. The loader fills this in.
        seeds: [B] for random choices made after loading, such as capping neighbours. The loader fills this in.
    """

    inputs: Points
    queries: Points
    target: Tensor
    conditions: dict[str, Tensor] = field(default_factory=dict)
    supernodes: Tensor | None = None
    edges: dict[str, Edges] = field(default_factory=dict)
    index: Tensor = field(default_factory=lambda: torch.zeros(1, dtype=torch.long))
    seeds: Tensor = field(default_factory=lambda: torch.zeros(1, dtype=torch.long))

    def __len__(self) -> int:
        return len(self.inputs.sizes)

    def count(self, point_set: str) -> int:
        """The number of ``inputs``, ``queries`` or ``supernodes`` over all samples."""
        if point_set == "supernodes":
            return 0 if self.supernodes is None else len(self.supernodes)
        return len({"inputs": self.inputs, "queries": self.queries}[point_set].pos)

    def at_timestep(self, timestep: Tensor) -> "Batch":
        return replace(self, conditions=self.conditions | {"timestep": timestep})

    def split(self, size: int) -> list["Batch"]:
        """Batches of at most ``size`` samples: the inverse of ``collate``."""
        if size >= len(self):
            return [self]
        return [self._slice(first, min(first + size, len(self))) for first in range(0, len(self), size)]

    def _slice(self, first: int, end: int) -> "Batch":
        sizes = {"inputs": self.inputs.sizes, "queries": self.queries.sizes}
        sizes["supernodes"] = (self.count("supernodes") // len(self),) * len(self)
        rows = {name: slice(sum(counts[:first]), sum(counts[:end])) for name, counts in sizes.items()}

        def points(old: Points, own: slice) -> Points:
            return Points(old.pos[own], None if old.values is None else old.values[own], old.sizes[first:end])

        def edges(old: Edges) -> Edges:
            receivers, senders = rows[old.joins[0]], rows[old.joins[1]]
            own = (old.receivers >= receivers.start) & (old.receivers < receivers.stop)
            return replace(
                old, receivers=old.receivers[own] - receivers.start, senders=old.senders[own] - senders.start
            )

        return Batch(
            inputs=points(self.inputs, rows["inputs"]),
            queries=points(self.queries, rows["queries"]),
            target=self.target[rows["queries"]],
            conditions={name: value[first:end] for name, value in self.conditions.items()},
            supernodes=None if self.supernodes is None else self.supernodes[rows["supernodes"]] - rows["inputs"].start,
            edges={name: edges(old) for name, old in self.edges.items()},
            index=self.index[first:end],
            seeds=self.seeds[first:end],
        )

    def to(self, device: torch.device) -> "Batch":
        if device == self.target.device:
            return self
        # A copy towards the CPU that does not block could be read before it has arrived.
        return self._map(lambda tensor: tensor.to(device, non_blocking=device.type != "cpu"))

    def pin_memory(self) -> "Batch":
        return self._map(Tensor.pin_memory)

    def _map(self, move: Callable[[Tensor], Tensor]) -> "Batch":
        def points(old: Points) -> Points:
            return Points(move(old.pos), None if old.values is None else move(old.values), old.sizes)

        return Batch(
            inputs=points(self.inputs),
            queries=points(self.queries),
            target=move(self.target),
            conditions={name: move(value) for name, value in self.conditions.items()},
            supernodes=None if self.supernodes is None else move(self.supernodes),
            edges={
                name: replace(edges, receivers=move(edges.receivers), senders=move(edges.senders))
                for name, edges in self.edges.items()
            },
            index=move(self.index),
            seeds=move(self.seeds),
        )


def collate(samples: Sequence[Batch]) -> Batch:
    """Concatenate samples, shifting every index past the points of the samples before it."""

    def shifted(indices: Sequence[Tensor], point_set: str) -> Tensor:
        starts = accumulate((sample.count(point_set) for sample in samples), initial=0)
        return torch.cat([part + start for part, start in zip(indices, starts, strict=False)])

    first = samples[0]
    supernodes = [sample.supernodes for sample in samples if sample.supernodes is not None]
    return Batch(
        inputs=_concatenate([sample.inputs for sample in samples]),
        queries=_concatenate([sample.queries for sample in samples]),
        target=torch.cat([sample.target for sample in samples]),
        conditions={name: torch.cat([sample.conditions[name] for sample in samples]) for name in first.conditions},
        supernodes=shifted(supernodes, "inputs") if supernodes else None,
        edges={
            name: replace(
                edges,
                receivers=shifted([sample.edges[name].receivers for sample in samples], edges.joins[0]),
                senders=shifted([sample.edges[name].senders for sample in samples], edges.joins[1]),
            )
            for name, edges in first.edges.items()
        },
        index=torch.cat([sample.index for sample in samples]),
        seeds=torch.cat([sample.seeds for sample in samples]),
    )


def _concatenate(clouds: Sequence[Points]) -> Points:
    values = [cloud.values for cloud in clouds if cloud.values is not None]
    sizes = tuple(size for cloud in clouds for size in cloud.sizes)
    return Points(torch.cat([cloud.pos for cloud in clouds]), torch.cat(values) if values else None, sizes)
