"""The interleaved sampler: which samples this rank loads, and in which order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from eddyform.core.clock import Clock, Interval
from eddyform.core.seeding import Draw, derive_generator

TRAINING = "training"


@dataclass(frozen=True)
class Ticket:
    """An order for one batch. The batch depends on nothing else, so any process can load it at any time.

    Attributes:
        stream: Who it is for: ``TRAINING`` or the name of a callback.
        update: The clock's reading when it is used.
    """

    stream: str
    dataset: str
    update: int
    indices: tuple[int, ...]
    draws: tuple[Draw, ...]


@dataclass(frozen=True)
class Stream:
    """One pass over a dataset, whenever one of the intervals is due, and at the run's ``last_update``."""

    name: str
    dataset: str
    size: int
    batch_size: int
    intervals: tuple[Interval, ...]
    last_update: int | None = None

    def due(self, clock: Clock) -> bool:
        return clock.update == self.last_update or any(interval.due(clock) for interval in self.intervals)

    def batches_of(self, rank: int, world_size: int) -> int:
        return math.ceil(len(range(rank, self.size, world_size)) / self.batch_size)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Every epoch is one permutation that no rank enters, and update u owns its positions [uB, (u + 1)B).

    Ranks and micro-batches take contiguous slices of those, so an update sees the same samples under any layout.
    """

    seed: int
    dataset: str
    size: int
    ticket_size: int
    streams: Sequence[Stream] = ()
    shuffle: bool = True
    repeats: int = 1
    rank: int = 0
    world_size: int = 1

    def tickets_per_update(self, clock: Clock) -> int:
        return math.ceil(clock.batch_size // self.world_size / self.ticket_size)

    def tickets(self, start: Clock, end: int, *, evaluate_first: bool = False) -> Iterator[Ticket]:
        """Everything from ``start`` to update ``end``.

        ``evaluate_first`` begins with the streams that are due at ``start``, or with all in a run of no length.
        """
        for stream in self.streams:
            if evaluate_first and (end == 0 or stream.due(start)):
                yield from self.evaluation(stream, start.update)
        share = start.batch_size // self.world_size
        order: list[int] = []
        for update in range(start.update, end):
            epoch, update_in_epoch = divmod(update, start.updates_per_epoch)
            if update_in_epoch == 0 or not order:
                order = self._order(epoch)
            first = update_in_epoch * start.batch_size + self.rank * share
            for offset in range(first, first + share, self.ticket_size):
                positions = range(offset, min(offset + self.ticket_size, first + share))
                draws = tuple(Draw(self.seed, TRAINING, epoch, position) for position in positions)
                yield Ticket(TRAINING, self.dataset, update, tuple(order[p] for p in positions), draws)
            for stream in self.streams:
                if stream.due(start.at(update + 1)):
                    yield from self.evaluation(stream, update + 1)

    def evaluation(self, stream: Stream, update: int) -> Iterator[Ticket]:
        """This rank's share of one pass. Nothing is padded, so a rank may have none.

        The draws depend on the sample alone: one checkpoint gives one score, in any run.
        """
        share = range(self.rank, stream.size, self.world_size)
        for offset in range(0, len(share), stream.batch_size):
            indices = tuple(share[offset : offset + stream.batch_size])
            draws = tuple(Draw(0, "evaluation", 0, index, is_scored=True) for index in indices)
            yield Ticket(stream.name, stream.dataset, update, indices, draws)

    def _order(self, epoch: int) -> list[int]:
        if not self.shuffle:
            return list(range(self.size))
        order = torch.randperm(self.size, generator=derive_generator(self.seed, "order", epoch))
        return order[torch.arange(self.size) // self.repeats].tolist()
