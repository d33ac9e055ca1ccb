"""Entries of the summary that are derived when the run is over."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, ClassVar

from eddyform.core.errors import Problem
from eddyform.store.metric_log import Direction, MetricLog

logger = logging.getLogger(__name__)

Curves = Mapping[str, Mapping[int, float]]
"""key -> update -> value"""


def _best(values: Mapping[Any, float], direction: Direction) -> Any:
    """Return the first key with the best finite value, or None."""
    finite = {key: value for key, value in values.items() if math.isfinite(value)}
    return (min if direction == "min" else max)(finite, key=finite.__getitem__, default=None)


def _at_best(source: str, targets: Sequence[str], mode: Direction | None, curves: Curves, log: MetricLog) -> None:
    direction = mode or log.direction(source)
    if direction is None or (update := _best(curves.get(source, {}), direction)) is None:
        logger.warning(f"{source} has no best value in this run, so nothing is summarised at it")
        return
    for target in targets:
        if update not in curves.get(target, {}):
            logger.warning(f"{target} was not logged at update {update}, where {source} is best")
            continue
        log.add_summary(f"{target}/atbest/{source}", curves[target][update])
        log.add_summary(f"{target}/atbest/{source}/update", update)


def _has_target(arguments: Mapping[str, Any]) -> Problem | None:
    keys = ("target_key", "target_keys", "target_group", "target_groups")
    return None if any(arguments[key] for key in keys) else Problem((), f"needs one of {', '.join(keys)}.")


@dataclass(frozen=True, kw_only=True)
class AtBest:
    """Adds `<target>/atbest/<source>` and `.../update`: each target's value where ``source_key`` was best.

    A group stands for all keys that start with it.
    """

    source_key: str
    target_key: str | None = None
    target_keys: Sequence[str] = ()
    target_group: str | None = None
    target_groups: Sequence[str] = ()
    mode: Direction | None = None

    rules: ClassVar = (_has_target,)

    def __call__(self, curves: Curves, log: MetricLog) -> None:
        targets = list(filter(None, (self.target_key, *self.target_keys)))
        for group in filter(None, (self.target_group, *self.target_groups)):
            if not (members := [key for key in curves if key.startswith(group)]):
                logger.warning(f"no metric starts with {group}, so that group is not summarised")
            targets += members
        _at_best(self.source_key, targets, self.mode, curves, log)


@dataclass(frozen=True, kw_only=True)
class GroupAtBest:
    """Adds `<target>/atbest/<source>` for each key that starts with ``source_group``, and its twin in ``target_group``.

    The target's value is that of the update at which the source was best.
    """

    source_group: str
    target_group: str
    mode: Direction | None = None

    def __call__(self, curves: Curves, log: MetricLog) -> None:
        if not (sources := [key for key in curves if key.startswith(self.source_group)]):
            logger.warning(f"no metric starts with {self.source_group}, so that group is not summarised")
        for source in sources:
            _at_best(source, [self.target_group + source.removeprefix(self.source_group)], self.mode, curves, log)


@dataclass(frozen=True, kw_only=True)
class BestOfSummary:
    """Adds `<pattern>/best` and `<pattern>/best/key`: the best of the summary entries that contain or match it."""

    pattern: str
    mode: Direction | None = None

    def __call__(self, curves: Curves, log: MetricLog) -> None:
        values = {
            key: value
            for key, value in log.summary().items()
            if (self.pattern in key or fnmatchcase(key, self.pattern))
            and isinstance(value, int | float)
            and not key.endswith("/update")
        }
        directions = {self.mode or _inherited_direction(key, log) for key in values}
        direction = directions.pop() if len(directions) == 1 else None
        if direction is None or (best := _best(values, direction)) is None:
            logger.warning(f"'{self.pattern}' matches no entries that share a direction. Narrow it, or add a mode")
            return
        log.add_summary(f"{self.pattern}/best", values[best])
        log.add_summary(f"{self.pattern}/best/key", best)


def _inherited_direction(key: str, log: MetricLog) -> Direction | None:
    """``loss/test/total/min`` has the direction of ``loss/test/total``."""
    while key and log.direction(key) is None:
        key = key.rpartition("/")[0]
    return log.direction(key) if key else None
