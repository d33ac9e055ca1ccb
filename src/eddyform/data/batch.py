"""What a model is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.core.transfer import beside
from eddyform.data.grid import Grid
from eddyform.data.nearest import NearestSearch
from eddyform.data.neighbours import RadiusSearch
from eddyform.data.points import Points, concatenate
from eddyform.data.space import FLAT, Space

T = TypeVar("T")

_POINT_SETS = ("inputs", "queries", "supernodes", "grid")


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
    joins: tuple[str, str]


@dataclass(frozen=True)
class Batch:
    """B samples. A dataset returns a batch of one.

    Attributes:
        inputs: Where the state is known.
        queries: Where it is asked for. Their ``values`` are the input frames at those points.
        target: [Q, C] the next frame, or [Q, C, T] all following frames.
        conditions: [B] each: the parameters of the case, its ``num_timesteps``, and the sample's ``timestep``.
        supernodes: [B * S] ascending indices into ``inputs``.
        edges: The graphs that are built already. The others are built by ``search`` when a model asks for them.
        extras: [Q, ...] each: what else a dataset knows about the queries.
        index: [B] the index of each sample in its dataset. The loader fills this in.
        seeds: [B] for random choices made after loading, such as capping neighbours. The loader fills this in.
        memo: What ``remembered`` keeps. Rollouts set it, because in one no point moves and no weight changes.
    """

    inputs: Points
    queries: Points
    target: Tensor
    conditions: dict[str, Tensor] = field(default_factory=dict)
    supernodes: Tensor | None = None
    edges: dict[str, Edges] = field(default_factory=dict)
    grid: Grid | None = None
    extras: dict[str, Tensor] = field(default_factory=dict)
    search: RadiusSearch | NearestSearch | None = None
    space: Space = FLAT
    index: Tensor = field(default_factory=lambda: torch.zeros(1, dtype=torch.long))
    seeds: Tensor = field(default_factory=lambda: torch.zeros(1, dtype=torch.long))
    memo: dict[object, Any] | None = None

    def __len__(self) -> int:
        return len(self.inputs.sizes)

    def sizes(self, point_set: str) -> tuple[int, ...]:
        """How many ``inputs``, ``queries``, ``supernodes`` or ``grid`` points each sample has."""
        if point_set == "supernodes":
            return (0 if self.supernodes is None else len(self.supernodes) // len(self),) * len(self)
        if point_set == "grid":
            return (0 if self.grid is None else self.grid.size,) * len(self)
        return {"inputs": self.inputs, "queries": self.queries}[point_set].sizes

    def count(self, point_set: str) -> int:
        return sum(self.sizes(point_set))

    def points(self, point_set: str) -> Points:
        if point_set == "supernodes":
            if self.supernodes is None:
                raise DataError("the model needs supernodes. Set num_supernodes on the dataset.")
            return Points(self.inputs.pos[self.supernodes], None, self.sizes(point_set))
        if point_set == "grid":
            return self.require_grid().points(len(self), self.inputs.pos.device)
        return {"inputs": self.inputs, "queries": self.queries}[point_set]

    def require_grid(self) -> Grid:
        if self.grid is None:
            raise DataError("the model works on a grid. Set grid_resolution on every dataset.")
        return self.grid

    def grid_values(self) -> Tensor:
        if (values := self.require_grid().values) is None:
            raise DataError("the model reads values on the grid, and this dataset has none.")
        return values

    def remembered(self, key: object, make: Callable[[], T]) -> T:
        """``make()``, which may depend on nothing but positions and weights. A rollout computes it once per key."""
        if self.memo is None:
            return make()
        if key not in self.memo:
            self.memo[key] = make()
        return cast(T, self.memo[key])

    def at_timestep(self, timestep: Tensor) -> "Batch":
        return replace(self, conditions=self.conditions | {"timestep": timestep})

    def later(self, steps: int | Tensor) -> "Batch":
        """With the clock moved on, unless the condition ``tick`` is 0."""
        return self.at_timestep(self.conditions["timestep"] + steps * self.conditions.get("tick", 1))

    def with_queries(self, queries: Points) -> "Batch":
        """For asking at other positions. ``target`` and ``extras`` still describe the old ones."""
        edges = {name: each for name, each in self.edges.items() if "queries" not in each.joins}
        return replace(self, queries=queries, edges=edges, memo=None)

    def split(self, size: int) -> list["Batch"]:
        """Batches of at most ``size`` samples: the inverse of ``collate``."""
        if size >= len(self):
            return [self]
        return [self._slice(first, min(first + size, len(self))) for first in range(0, len(self), size)]

    def _slice(self, first: int, end: int) -> "Batch":
        if (first, end) == (0, len(self)):
            return self
        rows = {name: slice(sum(self.sizes(name)[:first]), sum(self.sizes(name)[:end])) for name in _POINT_SETS}

        def points(name: str) -> Points:
            return self.points(name).map(lambda tensor: tensor[rows[name]], self.sizes(name)[first:end])

        def edges(old: Edges) -> Edges:
            receivers, senders = rows[old.joins[0]], rows[old.joins[1]]
            limits = beside(old.receivers, [receivers.start, receivers.stop])
            own = slice(*torch.searchsorted(old.receivers, limits).tolist())
            return replace(
                old, receivers=old.receivers[own] - receivers.start, senders=old.senders[own] - senders.start
            )

        part = replace(
            self,
            inputs=points("inputs"),
            queries=points("queries"),
            target=self.target[rows["queries"]],
            conditions={name: value[first:end] for name, value in self.conditions.items()},
            supernodes=None if self.supernodes is None else self.supernodes[rows["supernodes"]] - rows["inputs"].start,
            edges={name: edges(old) for name, old in self.edges.items()},
            grid=self._grid_with(lambda values: values[first:end]),
            extras={name: value[rows["queries"]] for name, value in self.extras.items()},
            index=self.index[first:end],
            seeds=self.seeds[first:end],
        )
        # The shifted indices are new tensors, and a copy from memory that is not pinned makes the host wait.
        return part.pin_memory() if self.target.is_pinned() else part

    def to(self, device: torch.device) -> "Batch":
        if device == self.target.device:
            return self
        # A copy towards the CPU that does not block could be read before it has arrived.
        return self._map(lambda tensor: tensor.to(device, non_blocking=device.type != "cpu"))

    def pin_memory(self) -> "Batch":
        return self._map(Tensor.pin_memory)

    def _map(self, move: Callable[[Tensor], Tensor]) -> "Batch":
        return replace(
            self,
            inputs=self.inputs.map(move),
            queries=self.queries.map(move),
            target=move(self.target),
            conditions={name: move(value) for name, value in self.conditions.items()},
            supernodes=None if self.supernodes is None else move(self.supernodes),
            edges={
                name: replace(edges, receivers=move(edges.receivers), senders=move(edges.senders))
                for name, edges in self.edges.items()
            },
            grid=self._grid_with(move),
            extras={name: move(value) for name, value in self.extras.items()},
            index=move(self.index),
            seeds=move(self.seeds),
        )

    def _grid_with(self, change: Callable[[Tensor], Tensor]) -> Grid | None:
        if self.grid is None or self.grid.values is None:
            return self.grid
        return replace(self.grid, values=change(self.grid.values))


def collate(samples: Sequence[Batch]) -> Batch:
    """Concatenate samples of one dataset, shifting every index past the points of the samples before it."""

    def shifted(indices: Sequence[Tensor], point_set: str) -> Tensor:
        starts = accumulate((sample.count(point_set) for sample in samples), initial=0)
        return torch.cat([part + start for part, start in zip(indices, starts, strict=False)])

    first = samples[0]
    supernodes = [sample.supernodes for sample in samples if sample.supernodes is not None]
    on_grid = [sample.grid.values for sample in samples if sample.grid and sample.grid.values is not None]
    return replace(
        first,
        inputs=concatenate([sample.inputs for sample in samples]),
        queries=concatenate([sample.queries for sample in samples]),
        target=_joined([sample.target for sample in samples]),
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
        grid=first._grid_with(lambda _: torch.cat(on_grid)),
        extras={name: torch.cat([sample.extras[name] for sample in samples]) for name in first.extras},
        index=torch.cat([sample.index for sample in samples]),
        seeds=torch.cat([sample.seeds for sample in samples]),
    )


def regrouped(batches: Sequence[Batch], size: int) -> list[list[Batch]]:
    """The samples of ``batches`` in their order, in groups of ``size``. Each group is parts of one or more batches."""
    groups: list[list[Batch]] = []
    room = 0
    for batch in batches:
        first = 0
        while first < len(batch):
            if room == 0:
                groups.append([])
                room = size
            taken = min(room, len(batch) - first)
            groups[-1].append(batch._slice(first, first + taken))
            first, room = first + taken, room - taken
    return groups


def joined_on(device: torch.device, parts: Sequence[Batch]) -> Batch:
    """Move ``parts`` and collate them there, which spares the host a copy into memory that is not pinned."""
    moved = [part.to(device) for part in parts]
    return moved[0] if len(moved) == 1 else collate(moved)


def _joined(targets: Sequence[Tensor]) -> Tensor:
    """Each frame of a trajectory stays in one piece, because that is how it is read."""
    if len(targets) == 1 or targets[0].ndim != 3:
        return targets[0] if len(targets) == 1 else torch.cat(list(targets))
    return torch.cat([target.movedim(-1, 0) for target in targets], dim=1).movedim(0, -1)
