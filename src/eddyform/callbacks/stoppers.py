"""Ending a run that has nothing more to gain."""

import logging
from statistics import fmean

from eddyform.callbacks.checkpoints import MetricWatcher
from eddyform.callbacks.interval_means import LossWatcher
from eddyform.core.schema import PositiveFloat, PositiveInt
from eddyform.engine.callback import Action
from eddyform.engine.context import Context
from eddyform.store.metric_log import Direction

logger = logging.getLogger(__name__)


class MetricEarlyStopper(MetricWatcher):
    """Stops after ``tolerance`` checks in a row without a strict improvement of the metric."""

    def __init__(self, *, metric_key: str, tolerance: PositiveInt, mode: Direction | None = None) -> None:
        self.metric_key, self.mode, self._tolerance = metric_key, mode, tolerance

    def on_interval(self, ctx: Context) -> Action | None:
        if self.has_improved(ctx) is False and self._stale >= self._tolerance:
            logger.info(f"stopping early: {self.metric_key} has not improved for {self._stale} checks")
            return Action.STOP
        return None


class LossDivergenceEarlyStopper(LossWatcher):
    """Stops when the mean loss of the last ``tolerance_window`` intervals reaches ``tolerance_factor`` times that of
    the ``reference_window`` intervals before them.
    """

    saved = (*LossWatcher.saved, "_losses")

    def __init__(
        self, *, reference_window: PositiveInt, tolerance_window: PositiveInt, tolerance_factor: PositiveFloat
    ) -> None:
        self._reference, self._length = reference_window, reference_window + tolerance_window
        self._factor = tolerance_factor
        self._losses: list[float] = []

    def on_interval(self, ctx: Context) -> Action | None:
        if (loss := self.take_loss()) is None:
            return None
        self._losses = [*self._losses, loss][-self._length :]
        if len(self._losses) == self._length:
            before, now = fmean(self._losses[: self._reference]), fmean(self._losses[self._reference :])
            if not now < self._factor * before:
                logger.warning(f"stopping early: the loss has diverged from {before:.4g} to {now:.4g}")
                return Action.STOP
        return None
