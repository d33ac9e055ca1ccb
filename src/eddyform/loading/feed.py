"""One DataLoader for training and all evaluations."""

from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils import data

from eddyform.batch.batch import Batch
from eddyform.core.errors import UserError
from eddyform.core.interrupt import children_ignoring_stop_signals
from eddyform.datasets.dataset import Dataset
from eddyform.loading.parcels import packed, unpacked
from eddyform.loading.plan import Ticket


@dataclass(frozen=True, kw_only=True)
class LoaderSettings:
    num_workers: int = 0
    pin_memory: bool = False
    prefetch_factor: int = 2


@dataclass(frozen=True)
class Delivery:
    """A batch with the ticket that ordered it. A user's error travels as a value, to keep its message plain."""

    ticket: Ticket
    content: Batch | UserError

    @property
    def batch(self) -> Batch:
        if isinstance(self.content, UserError):
            raise self.content
        return self.content

    def __reduce__(self) -> tuple[Any, ...]:
        return _delivered, packed((self.ticket, self.content))

    def pin_memory(self) -> "Delivery":
        return replace(self, content=self.content.pin_memory()) if isinstance(self.content, Batch) else self


def _delivered(small: bytes, large: list[torch.Tensor]) -> Delivery:
    return Delivery(*unpacked(small, large))


class TicketDataset(data.Dataset[Delivery]):
    """Turns a ticket into its batch, in whichever process loads it."""

    def __init__(self, datasets: Mapping[str, Dataset]) -> None:
        self._datasets = datasets

    def __getitem__(self, ticket: Ticket) -> Delivery:
        dataset = self._datasets[ticket.dataset]
        try:
            return Delivery(ticket, dataset.cut_batch(ticket.indices, ticket.draws))
        except UserError as error:
            return Delivery(ticket, error)


class Feed:
    """Hands out batches in the order of their tickets, and only to the stream they were ordered for."""

    def __init__(self, datasets: Mapping[str, Dataset], tickets: Iterable[Ticket], settings: LoaderSettings) -> None:
        self._dataset = TicketDataset(datasets)
        self._deliveries = self._deliver(tickets, settings)

    def take(self, stream: str, update: int) -> Delivery:
        delivery = next(self._deliveries)
        found = (delivery.ticket.stream, delivery.ticket.update)
        assert found == (stream, update), f"the plan delivered {found} where the loop expected {(stream, update)}"
        return delivery

    def close(self) -> None:
        """End the workers now rather than when Python collects them."""
        self._deliveries.close()

    def _deliver(self, tickets: Iterable[Ticket], settings: LoaderSettings) -> Generator[Delivery, None, None]:
        loader = data.DataLoader(
            self._dataset,
            sampler=tickets,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=settings.num_workers,
            pin_memory=settings.pin_memory,
            prefetch_factor=settings.prefetch_factor if settings.num_workers else None,
            generator=torch.Generator(),  # or starting the loader would draw from the global one
        )
        with children_ignoring_stop_signals():
            deliveries = iter(loader)
        yield from deliveries


def _unchanged(delivery: Any) -> Any:
    return delivery
