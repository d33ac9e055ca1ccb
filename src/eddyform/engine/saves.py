"""Checkpoints that were asked for. The loop writes them once everything else of an update is done."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from eddyform.engine.parts import Part


@dataclass
class Wanted:
    """Everything asked for under one tag.

    Attributes:
        weights: The owners of the parts whose weights are saved. ``optimizers`` has those whose optimizer is saved.
        extras: (owner, what) -> further weights, such as averages.
        holders: Who wants this set kept, and how many of its sets each keeps at most.
        despite_rollback: Save the state that a rollback is about to discard.
    """

    weights: set[str] = field(default_factory=set)
    optimizers: set[str] = field(default_factory=set)
    extras: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    holders: dict[str, int | None] = field(default_factory=dict)
    despite_rollback: bool = False

    def can_resume(self, parts: Iterable[Part]) -> bool:
        trained = {part.owner for part in parts if part.optimizer is not None}
        return bool(trained) and trained <= self.weights & self.optimizers


class SaveRequests:
    """Ask from ``on_interval`` or ``on_end``. Requests with one tag make one set of files."""

    def __init__(self) -> None:
        self._wanted: dict[str, Wanted] = {}

    def __bool__(self) -> bool:
        return bool(self._wanted)

    def request(
        self,
        tag: str,
        parts: Iterable[Part],
        *,
        weights: bool = True,
        optim: bool = False,
        despite_rollback: bool = False,
    ) -> None:
        wanted = self._wanted.setdefault(tag, Wanted())
        for part in parts:
            if weights:
                wanted.weights.add(part.owner)
            if optim and part.optimizer is not None:
                wanted.optimizers.add(part.owner)
        wanted.despite_rollback |= despite_rollback

    def hold(self, tag: str, holder: str, keep_last: int | None) -> None:
        """Once this set is safe, the holder lets go of its oldest beyond ``keep_last``. What none holds is deleted."""
        self._wanted[tag].holders[holder] = keep_last

    def request_extra(
        self, tag: str, owner: str, what: str, weights: Mapping[str, Tensor], ctor_kwargs: Mapping[str, Any]
    ) -> None:
        payload = {"state_dict": dict(weights), "ctor_kwargs": dict(ctor_kwargs)}
        self._wanted.setdefault(tag, Wanted()).extras[owner, what] = payload

    def take(self) -> dict[str, Wanted]:
        wanted, self._wanted = self._wanted, {}
        return wanted
