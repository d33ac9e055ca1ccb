"""The processes that train together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from eddyform.core.errors import TrainingError, UserError

T = TypeVar("T")


class SharedError(Exception):
    """Raised on all ranks at once, so that they can still use collectives before each raises its own ``error``."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


@dataclass(frozen=True)
class World:
    """This process's place among ``size`` ranks.

    Every method is a collective: all ranks must call it at the same point. With one rank they are identities.
    """

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    local_rank: int = 0
    local_size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, values: Tensor) -> Tensor:
        """Return the element-wise sum over ranks. ``values`` is left as it was."""
        if self.size == 1:
            return values
        total = values.detach().clone()
        dist.all_reduce(total)
        return total

    def any(self, flags: list[bool]) -> list[bool]:
        """Say for each flag whether some rank has raised it."""
        if self.size == 1:
            return flags
        return [count > 0 for count in self.sum(torch.tensor(flags, dtype=torch.int32)).tolist()]

    def broadcast(self, value: T) -> T:
        """Return rank 0's ``value``, which must be picklable."""
        if self.size == 1:
            return value
        box = [value]
        dist.broadcast_object_list(box, src=0, device=torch.device("cpu"))
        return box[0]

    def copy_from_main(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite ``tensors`` with rank 0's."""
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor, src=0)

    def gather_objects(self, value: T) -> list[T]:
        """Return every rank's ``value`` in rank order, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def raise_together(self, failure: Exception | None) -> NoReturn:
        """Raise ``SharedError`` on every rank. At least one of them must have a ``failure``."""
        reasons = self.gather_objects(None if failure is None else str(failure))
        rank, reason = next((rank, reason) for rank, reason in enumerate(reasons) if reason is not None)
        raise SharedError(failure or TrainingError(f"rank {rank} failed: {reason}"))

    def on_main(self, work: Callable[[], T]) -> T:
        """Do ``work`` on rank 0 and give every rank its result, or its error."""
        outcome: T | UserError | None = None
        if self.is_main:
            try:
                outcome = work()
            except UserError as error:
                outcome = error
        outcome = self.broadcast(outcome)
        if isinstance(outcome, UserError):
            raise outcome
        return cast(T, outcome)
