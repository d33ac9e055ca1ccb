"""Checkpoints that were asked for. The loop writes them once everything else of an update is done."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from eddyform.engine.parts import Part


@dataclass
class Wanted:
    """Everything asked for under one tag.

    Attributes:
        weights: The owners of the parts whose weights are saved. ``optimizers`` has those whose optimizer is saved.
        extras: (owner, what) -> further weights, such as averages.
        holders: Who wants this set kept, and how many sets each keeps at most. A set that none holds is deleted.
        despite_rollback: Save the state that a rollback is about to discard.
    """

    weights: set[str] = field(default_factory=set)
    optimizers: set[str] = field(default_factory=set)
    extras: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    holders: dict[str, int | None] = field(default_factory=dict)
    despite_rollback: bool = False

    def add(
        self, parts: Iterable[Part], *, weights: bool = True, optim: bool = False, despite_rollback: bool = False
    ) -> None:
        for part in parts:
            if weights:
                self.weights.add(part.owner)
            if optim and part.optimizer is not None:
                self.optimizers.add(part.owner)
        self.despite_rollback |= despite_rollback

    def can_resume(self, parts: Iterable[Part]) -> bool:
        trained = {part.owner for part in parts if part.optimizer is not None}
        return bool(trained) and trained <= self.weights & self.optimizers
