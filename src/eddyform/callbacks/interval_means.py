"""Means over the updates of an interval."""

import math
from collections.abc import Mapping
from typing import Any

from eddyform.engine.callback import Callback
from eddyform.engine.context import Context


class IntervalMeans(Callback):
    """Adds up ``sample`` after each update. The half-filled window is part of every checkpoint."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = {}
        self._count = 0

    def sample(self, ctx: Context) -> Mapping[str, float] | None:
        """The losses, unless a guard threw the update away for not being finite."""
        update = ctx.update
        return None if update.skipped and not math.isfinite(update.losses["total"]) else update.losses

    def after_update(self, ctx: Context) -> None:
        if (values := self.sample(ctx)) is not None:
            self._sums = {key: self._sums.get(key, 0.0) + value for key, value in values.items()}
            self._count += 1

    def take_means(self) -> dict[str, float]:
        """Empties the window. The result is empty if the window was."""
        means = {key: total / self._count for key, total in self._sums.items()}
        self._sums, self._count = {}, 0
        return means

    def state_dict(self) -> dict[str, Any]:
        return {"sums": dict(self._sums), "count": self._count}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sums, self._count = dict(state["sums"]), state["count"]


class LossWatcher(IntervalMeans):
    """A window over the total loss of the updates that were applied."""

    def sample(self, ctx: Context) -> Mapping[str, float] | None:
        return None if ctx.update.skipped else {"total": ctx.update.losses["total"]}

    def take_loss(self) -> float | None:
        return self.take_means().get("total")
