"""Ending a run that has nothing more to gain."""

import logging
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from eddyform.callbacks.checkpoints import Improvement
from eddyform.callbacks.interval_means import LossWatcher
from eddyform.core.schema import PositiveFloat, PositiveInt
from eddyform.engine.callback import Action, Callback
from eddyform.engine.context import Context
from eddyform.store.metric_log import Direction

logger = logging.getLogger(__name__)


class MetricEarlyStopper(Callback):
    """Stops after ``tolerance`` checks in a row without a strict improvement of the metric."""

    def __init__(self, *, metric_key: str, tolerance: PositiveInt, mode: Direction | None = None) -> None:
        self._metric, self._tolerance = Improvement(metric_key, mode), tolerance

    def reads(self) -> Mapping[str, Direction | None]:
        return {self._metric.key: self._metric.mode}

    def on_interval(self, ctx: Context) -> Action | None:
        if self._metric.observe(ctx) is False and self._metric.stale >= self._tolerance:
            logger.info(f"stopping early: {self._metric.key} has not improved for {self._metric.stale} checks")
            return Action.STOP
        return None

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._metric.best, "stale": self._metric.stale}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._metric.best, self._metric.stale = state["best"], state["stale"]


class LossDivergenceEarlyStopper(LossWatcher):
    """Stops when the mean loss of the last ``tolerance_window`` intervals reaches ``tolerance_factor`` times that of
    the ``reference_window`` intervals before them.
    """

    saved = (*LossWatcher.saved, "_losses")

    def __init__(
        self, *, reference_window: PositiveInt, tolerance_window: PositiveInt, tolerance_factor: PositiveFloat
    ) -> None:
        super().__init__()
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
