"""Telling the iterations of a steady solver from frames in time, in files that do not say which they hold."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Literal

import numpy as np

from eddyform.sources.formats.snapshots.series import Series

ITERATION_IN_NAME = re.compile(r"(?<![a-z])iter(ation)?[-_= ]?\d", re.IGNORECASE)
_LEAST_INTERVAL = 10  # No solver is asked for its results more often, and frames that are only numbered are closer.
_MOST_RESULTS_KEPT = 5  # More than these may be a course in time that comes to rest.
_SETTLED, _UNCHANGED = 1e-2, 1e-4
_DYING_OUT = 0.2


def meaning_of_frames(series: Series) -> Literal["iterations", "time", "unknown"]:
    """Say what two or more frames are. Iterations are far apart, have whole numbers, and end without a change."""
    stamps = series.stamps
    if series.names_iterations:
        return "iterations"
    times = stamps if series.timed else series.times() or stamps
    if not all(float(time).is_integer() for time in times) or np.diff(times).max() < _LEAST_INTERVAL:
        return "time"
    last_steps = range(len(stamps))[-3:]
    snapshots = [series.read(step) for step in last_steps]
    if snapshots[-1].units.time and not series.has_assumed_time_unit:
        return "time"
    frames = [snapshot.arrays for snapshot in snapshots]
    if times[last_steps[0]] == 0 and _is_uniform(frames[0]):
        frames = frames[1:]  # the values that the solver started from
    changes = [_change(earlier, later) for earlier, later in pairwise(frames)]
    if changes and changes[-1] > _SETTLED:
        return "unknown" if np.count_nonzero(times) <= _MOST_RESULTS_KEPT else "time"
    # A steady solver that meets its tolerance writes once more, ahead of its interval.
    if len(times) > 2 and times[-1] - times[-2] < times[-2] - times[-3]:
        return "iterations"
    has_died_out = not changes or changes[-1] <= max(_UNCHANGED, _DYING_OUT * changes[0])
    return "iterations" if has_died_out and np.count_nonzero(times) <= _MOST_RESULTS_KEPT else "unknown"


def _is_uniform(arrays: Mapping[str, np.ndarray]) -> bool:
    return all((values == values[0]).all() for values in arrays.values() if values.dtype.kind == "f")


def _change(earlier: Mapping[str, np.ndarray], later: Mapping[str, np.ndarray]) -> float:
    """Return the most that a field has changed, relative to how it varies in space."""
    changes = []
    for name in earlier.keys() & later.keys():
        before, after = earlier[name].astype(np.float64), later[name].astype(np.float64)
        if before.shape != after.shape:
            return np.inf
        if difference := np.linalg.norm(after - before):
            spread = np.linalg.norm(after - after.mean(axis=0))
            changes.append(float(difference / spread) if spread else np.inf)
    return max(changes, default=0.0)
