"""Means over the updates of an interval."""

import logging
import math
from collections.abc import Mapping
from typing import ClassVar

from eddyform.engine.callback import Stateful
from eddyform.engine.context import Context

logger = logging.getLogger(__name__)


class IntervalMeans(Stateful):
    """Adds up ``sample`` after each update. The half-filled window is part of every checkpoint."""

    saved: ClassVar[tuple[str, ...]] = ("_sums", "_count")
    _sums: Mapping[str, float] = {}
    _count = 0

    def sample(self, ctx: Context) -> Mapping[str, float] | None:
        """Return the losses, unless a guard threw the update away for not being finite."""
        update = ctx.update
        return None if update.skipped and not math.isfinite(update.losses["total"]) else update.losses

    def after_update(self, ctx: Context) -> None:
        if (values := self.sample(ctx)) is not None:
            self._sums = {key: self._sums.get(key, 0.0) + value for key, value in values.items()}
            self._count += 1

    def take_means(self) -> dict[str, float]:
        """Return the means of the window, if it has any, and empty it."""
        means = {key: total / self._count for key, total in self._sums.items()}
        self._sums, self._count = {}, 0
        return means

    def log_values(self, ctx: Context, values: Mapping[str, float], *, log: bool = True, verbose: bool = False) -> None:
        """Log each value as `<name>/<interval>`, print it, or both."""
        for name, value in values.items():
            if log:
                ctx.log.add(f"{name}/{self.interval.tag}", value)
            if verbose:
                logger.info(f"{name}/{self.interval.tag}: {value:.6g}")


class LossWatcher(IntervalMeans):
    """A window over the total loss of the updates that were applied."""

    def sample(self, ctx: Context) -> Mapping[str, float] | None:
        return None if ctx.update.skipped else {"total": ctx.update.losses["total"]}

    def take_loss(self) -> float | None:
        return self.take_means().get("total")
