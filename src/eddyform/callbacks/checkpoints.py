"""When to save."""

import logging
import math
import re
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from eddyform.core.errors import SettingError, suggest
from eddyform.core.schema import PositiveInt
from eddyform.engine.callback import Callback
from eddyform.engine.context import Context
from eddyform.engine.parts import Part
from eddyform.store.checkpoints import BEST, LATEST
from eddyform.store.metric_log import Direction

logger = logging.getLogger(__name__)


def _parts_called(name: str | None, ctx: Context) -> Sequence[Part]:
    if name in (None, ctx.model_name):
        return ctx.parts
    if parts := [part for part in ctx.parts if name in (part.owner, part.path)]:
        return parts
    raise SettingError("model_name", f"the model has no part '{name}'. {suggest(name, [p.owner for p in ctx.parts])}")


class Checkpoint(Callback):
    """Saves under the tag `E<epoch>_U<update>_S<sample>`, under `latest`, or both.

    ``keep_last`` deletes all but that many of its counted checkpoints. ``model_name`` saves one part only.
    """

    def __init__(
        self,
        *,
        save_weights: bool = True,
        save_optim: bool = False,
        save_latest_weights: bool = False,
        save_latest_optim: bool = False,
        keep_last: PositiveInt | None = None,
        model_name: str | None = None,
    ) -> None:
        self._weights, self._optim = save_weights, save_optim
        self._latest_weights, self._latest_optim = save_latest_weights, save_latest_optim
        self._keep_last, self._model_name = keep_last, model_name
        if not (save_weights or save_optim or save_latest_weights or save_latest_optim):
            raise SettingError("save_weights", "is off, like all other save_* keys, so nothing would be saved.")
        if keep_last and not (save_weights or save_optim):
            raise SettingError("keep_last", "has no effect without save_weights or save_optim.")

    def check(self, ctx: Context) -> None:
        _parts_called(self._model_name, ctx)

    def on_start(self, ctx: Context) -> None:
        self._parts = _parts_called(self._model_name, ctx)
        if not ctx.world.is_main:
            return
        tensors = [tensor for part in self._parts for tensor in part.module.state_dict().values()]
        size = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        count = min(self.interval.count(ctx.clock, ctx.stop), self._keep_last or math.inf)
        # An optimizer is taken to hold two values per weight, and a resumable `latest` is stored twice.
        copies = count * (self._weights + 2 * self._optim) + 3
        copies += 6 if self._latest_weights and self._latest_optim else self._latest_weights + 2 * self._latest_optim
        needed, free = size * copies, shutil.disk_usage(ctx.store.root).free
        level = logging.WARNING if needed > free else logging.INFO
        logger.log(level, f"{self.name} will need about {needed / 1e6:,.1f} MB; {free / 1e6:,.0f} MB are free")

    def on_interval(self, ctx: Context) -> None:
        if self._weights or self._optim:
            ctx.saves.request(ctx.clock.tag, self._parts, weights=self._weights, optim=self._optim)
            ctx.saves.hold(ctx.clock.tag, self.name, self._keep_last)
        if self._latest_weights or self._latest_optim:
            ctx.saves.request(LATEST, self._parts, weights=self._latest_weights, optim=self._latest_optim)


class Improvement:
    """The best value of a metric so far, and how many checks ago it was reached."""

    def __init__(self, key: str, mode: Direction | None) -> None:
        self.key, self.mode = key, mode
        self.best: float | None = None
        self.stale = 0

    def observe(self, ctx: Context) -> bool | None:
        """Return whether the metric is strictly better than ever, or None if it was not measured at this update."""
        if (value := ctx.log.fresh(self.key)) is None:
            return None
        sign = 1 if (self.mode or ctx.log.direction(self.key)) == "min" else -1
        improved = math.isfinite(value) and (self.best is None or sign * value < sign * self.best)
        self.stale = 0 if improved else self.stale + 1
        if improved:
            self.best = value
        return improved


class BestCheckpoint(Callback):
    """Saves under `best_model.<metric key>` whenever the metric improves.

    ``mode`` is needed only for a metric that declares no direction. Each of ``tolerances`` keeps, under
    `best_model.<metric key>.tolerance<n>`, the model that early stopping with that patience would have chosen.
    """

    def __init__(
        self,
        *,
        metric_key: str,
        mode: Direction | None = None,
        tolerances: Sequence[PositiveInt] | None = None,
        save_optim: bool = False,
        save_frozen_weights: bool = True,
        model_name: str | None = None,
    ) -> None:
        self._metric = Improvement(metric_key, mode)
        self._tag = f"{BEST}.{re.sub(r'[/ ]', '.', metric_key)}"
        self._patient = sorted(set(tolerances or ()))
        self._optim, self._frozen, self._model_name = save_optim, save_frozen_weights, model_name

    def reads(self) -> Mapping[str, Direction | None]:
        return {self._metric.key: self._metric.mode}

    def check(self, ctx: Context) -> None:
        _parts_called(self._model_name, ctx)

    def on_interval(self, ctx: Context) -> None:
        improved = self._metric.observe(ctx)
        self._patient = [tolerance for tolerance in self._patient if self._metric.stale < tolerance]
        if improved:
            parts = [p for p in _parts_called(self._model_name, ctx) if self._frozen or p.optimizer is not None]
            for tag in (self._tag, *(f"{self._tag}.tolerance{tolerance}" for tolerance in self._patient)):
                ctx.saves.request(tag, parts, optim=self._optim, despite_rollback=True)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._metric.best, "stale": self._metric.stale, "patient": self._patient}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._metric.best, self._metric.stale = state["best"], state.get("stale", 0)
        self._patient = list(state.get("patient", self._patient))
