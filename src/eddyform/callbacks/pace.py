"""How fast a run goes, and how long it has left."""

import time
from collections import defaultdict
from datetime import timedelta

import numpy as np

from eddyform.engine.context import Context
from eddyform.tasks.fields import FieldObjective

_FORECAST_POINTS = 64
# Until updates of two lengths have been timed: what one more step adds, as a share of an update of one step.
_GUESSED_COST_OF_A_STEP = 0.5


def horizon_of(ctx: Context, update: int) -> int | None:
    """Return how many steps the update after ``update`` unrolls, or None if the objective does not unroll."""
    unroll = ctx.objective.unroll if isinstance(ctx.objective, FieldObjective) else None
    return None if unroll is None else unroll.horizon(ctx.clock.at(update))


class Pace:
    """The speed since this process began training, evaluations included. Longer horizons take longer."""

    def __init__(self, ctx: Context) -> None:
        self._started, self._first = time.monotonic(), ctx.clock.update
        self._seconds: dict[int, float] = defaultdict(float)
        self._updates: dict[int, int] = defaultdict(int)

    def note_update(self, ctx: Context) -> None:
        horizon = horizon_of(ctx, ctx.clock.update - 1) or 1
        self._seconds[horizon] += ctx.update.data_seconds + ctx.update.seconds
        self._updates[horizon] += 1

    def describe(self, ctx: Context) -> str:
        per_update = (time.monotonic() - self._started) / max(ctx.clock.update - self._first, 1)
        seconds_left = (per_update + self._growth(ctx)) * (ctx.stop - ctx.clock.update)
        rate = ctx.clock.batch_size / max(per_update, 1e-9)
        return f"{rate:.4g} samples/s  {timedelta(seconds=round(max(seconds_left, 0)))} left"

    def _growth(self, ctx: Context) -> float:
        """Return by how many seconds the remaining updates will on average be slower than those so far."""
        if not self._updates or horizon_of(ctx, 0) is None:
            return 0.0
        horizons, counts = np.array(list(self._updates.items())).T
        means = np.array(list(self._seconds.values())) / counts
        if len(horizons) > 1:
            per_step = max(np.polyfit(horizons, means, 1, w=np.sqrt(counts))[0], 0)
        else:
            per_step = means[0] * _GUESSED_COST_OF_A_STEP / (1 + _GUESSED_COST_OF_A_STEP * (horizons[0] - 1))
        ahead = np.linspace(ctx.clock.update, ctx.stop, _FORECAST_POINTS, endpoint=False)
        coming = np.mean([horizon_of(ctx, int(update)) or 1 for update in ahead])
        return float(per_step * (coming - np.average(horizons, weights=counts)))
