"""How far the run is, and how fast it goes. Times belong to a process, so none of this is checkpointed."""

import logging
import sys
import time
from datetime import timedelta

from rich import progress

from eddyform.core.clock import Interval
from eddyform.engine.callback import Callback
from eddyform.engine.context import Context, Outline
from eddyform.store.metric_log import Declared

logger = logging.getLogger(__name__)


def _unit(interval: Interval) -> str:
    return "epoch" if interval.epochs else "update"


def _position(ctx: Context) -> str:
    now, end = ctx.clock, ctx.clock.at(ctx.stop)
    return f"epoch {now.epoch}/{end.epoch}  update {now.update}/{end.update}  sample {now.sample}/{end.sample}"


class _Pace:
    """The speed since this process began training, evaluations included."""

    def __init__(self, ctx: Context) -> None:
        self._started, self._first = time.monotonic(), ctx.clock.update

    def describe(self, ctx: Context) -> str:
        per_update = (time.monotonic() - self._started) / max(ctx.clock.update - self._first, 1)
        left = timedelta(seconds=round(per_update * (ctx.stop - ctx.clock.update)))
        return f"{ctx.clock.batch_size / max(per_update, 1e-9):.4g} samples/s  {left} left"


class Eta(Callback):
    """On a terminal, a live bar with epoch, update, sample, rate and time left. Elsewhere, a line per interval."""

    takes_interval = "optional"
    _bar: progress.Progress | None = None

    def on_start(self, ctx: Context) -> None:
        self._pace = _Pace(ctx)
        if ctx.world.is_main and sys.stdout.isatty():
            self._bar = progress.Progress(progress.BarColumn(None), "{task.description}", transient=True, expand=True)
            self._task = self._bar.add_task("", total=ctx.stop, completed=ctx.clock.update)
            self._bar.start()

    def after_update(self, ctx: Context) -> None:
        if self._bar is not None:
            text = f"{_position(ctx)}  {self._pace.describe(ctx)}"
            self._bar.update(self._task, completed=ctx.clock.update, description=text)

    def on_interval(self, ctx: Context) -> None:
        if self._bar is None:
            logger.info(f"update {ctx.clock.update}/{ctx.stop}  {self._pace.describe(ctx)}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


class Progress(Callback):
    """Prints a line with the position, the loss, the rate and the time left, and logs the time since the last."""

    def keys(self, outline: Outline) -> Declared:
        return {f"profiling/time_since_last_log/{_unit(self.interval)}": None}

    def on_start(self, ctx: Context) -> None:
        self._pace, self._last = _Pace(ctx), time.monotonic()

    def on_interval(self, ctx: Context) -> None:
        key, now = f"profiling/time_since_last_log/{_unit(self.interval)}", time.monotonic()
        if ctx.log.fresh(key) is None:
            ctx.log.add(key, now - self._last)
        self._last = now
        loss = ctx.log.fresh(f"loss/online/total/{self.interval.tag}")
        logger.info(f"{_position(ctx)}  {'' if loss is None else f'loss {loss:.5g}  '}{self._pace.describe(ctx)}")


class TrainTime(Callback):
    """Logs, for each rank, the mean seconds per update spent waiting for data and computing. Also the totals."""

    def __init__(self) -> None:
        self._window = [0.0, 0.0, 0]
        self._totals = [0.0, 0.0]

    def keys(self, outline: Outline) -> Declared:
        return {f"profiling/train_{what}_time/*/{_unit(self.interval)}": None for what in ("data", "update")}

    def after_update(self, ctx: Context) -> None:
        for place, seconds in enumerate((ctx.update.data_seconds, ctx.update.seconds)):
            self._window[place] += seconds
            self._totals[place] += seconds
        self._window[2] += 1

    def on_interval(self, ctx: Context) -> None:
        for rank, (data, compute, count) in enumerate(ctx.world.gather_objects(self._window)):
            for what, seconds in (("data", data), ("update", compute)):
                key = f"profiling/train_{what}_time/{rank}/{_unit(self.interval)}"
                if count and ctx.log.fresh(key) is None:
                    ctx.log.add(key, seconds / count)
        self._window = [0.0, 0.0, 0]

    def on_end(self, ctx: Context) -> None:
        for rank, totals in enumerate(ctx.world.gather_objects(self._totals)):
            for what, seconds in zip(("data", "update"), totals, strict=True):
                ctx.log.add_summary(f"profiling/train_{what}_time/{rank}/total", seconds)
