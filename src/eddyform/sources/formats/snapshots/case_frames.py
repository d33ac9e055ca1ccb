"""The opened cases of a format with snapshots, and which of their frames count. All regions of a source share them."""

import logging
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np

from eddyform.core.errors import DataError, listed, suggest
from eddyform.sources.cases import kept_frames
from eddyform.sources.formats.snapshots.frame_files import check_gaps
from eddyform.sources.formats.snapshots.series import OpenSeries, Series, Snapshot
from eddyform.sources.layout import Layout
from eddyform.sources.memory import LruCache, WarnOnce
from eddyform.sources.source import MissingRegion

_MOST_BYTES_OF_PARTS = 2**27
_LEAST_INTERVAL = 10  # No solver is asked for its results more often, and frames that are only numbered are closer.
_MOST_RESULTS_KEPT = 5  # More than these may be a course in time that comes to rest.
_SETTLED, _UNCHANGED = 1e-2, 1e-4
_DYING_OUT = 0.2


class CaseFrames:
    """Reads any region of any case. Steps count from the first frame that the layout keeps.

    The first case decides whether frames are the iterations of a steady solver. If that is unclear the case is
    refused, unless it ``is_input`` of a model, which knows what it takes.

    Attributes:
        load_steps: The number of each case that is one of several static steps of a run.
    """

    def __init__(
        self, places: Mapping[str, Path], open_series: OpenSeries, layout: Layout, warn: WarnOnce, is_input: bool
    ) -> None:
        self.places, self.warn, self.is_input = places, warn, is_input
        self.load_steps: dict[str, int] = {}
        self._are_iterations: bool | None = None
        self._open_series, self._layout = open_series, layout
        self._open: LruCache[tuple[Series, range]] = LruCache(8)
        self._times: dict[str, Sequence[float] | None] = {}
        self._results: dict[str, dict[str, float]] = {}
        self._constants: dict[str, dict[str, float]] = {}
        self._parts: LruCache[dict[int, Mapping[str, Snapshot]]] = LruCache(1)
        if layout.first_frame is None:
            self._split_load_steps()

    def series(self, case: str) -> Series:
        return self._opened(case)[0]

    def count(self, case: str) -> int:
        return len(self._opened(case)[1])

    def times(self, case: str) -> Sequence[float] | None:
        if case not in self._times:
            series, steps = self._opened(case)
            times = series.times()
            if times is None and not all(float(stamp).is_integer() for stamp in series.stamps):
                times = series.stamps  # nothing counts in fractions, so the files are named by their times
            self._times[case] = None if times is None else times[steps.start : steps.stop]
        return self._times[case]

    def constants(self, case: str) -> dict[str, float]:
        if case not in self._constants:
            series, step = self.series(case), self.load_steps.get(case)
            self._constants[case] = series.constants() if step is None else series.step_constants(step)
        return dict(self._constants[case])

    def results(self, case: str) -> dict[str, float]:
        if case not in self._results:
            self._results[case] = self.series(case).results()
        return self._results[case]

    def files(self, case: str) -> list[Path]:
        # The open series would miss frames that have been added since.
        return self._open_series(self.places[case], self._layout, self.warn).files()

    def read(self, case: str, step: int, part: str | None) -> Snapshot:
        series, steps = self._opened(case)
        if part is None or part == series.main_name():
            return series.read(steps[step])
        parts = self._parts_at(case, steps[step]) if part in series.parts() else {}
        if part not in parts:
            hint = suggest(part, series.parts())
            raise MissingRegion(f"{self.places[case]} has no region '{part}'. {hint}")
        return parts[part]

    def _parts_at(self, case: str, step: int) -> Mapping[str, Snapshot]:
        """Keep the boundaries of a whole case, which are small, while one after the other is asked for."""
        known = self._parts.get(case, dict)
        if step not in known:
            parts = self.series(case).read_parts(step)
            size = sum(values.nbytes for part in parts.values() for values in (part.points, *part.arrays.values()))
            if size * len(known) > _MOST_BYTES_OF_PARTS:
                known.clear()
            known[step] = parts
        return known[step]

    def _opened(self, case: str, open_already: Series | None = None) -> tuple[Series, range]:
        def load() -> tuple[Series, range]:
            series = open_already or self._open_series(self.places[case], self._layout, self.warn)
            steps = self._kept_frames(case, series)
            if not series.are_stamps_stated:
                check_gaps(self.places[case], series.stamps[steps.start : steps.stop], series.timed)
            return series, steps

        return self._open.get(case, load)

    def _kept_frames(self, case: str, series: Series) -> range:
        place, first = self.places[case], self._layout.first_frame
        if first is None and (last_frames := series.load_steps()):
            if len(last_frames) > 1 and case not in self.load_steps:
                problem = f"has {len(last_frames)} static steps, and the first case has one"
                raise DataError(f"{place} {problem}. Move it away, or read the last with layout: {{first_frame: -1}}.")
            if len(series.stamps) > len(last_frames):
                why = "the steps are static; layout.first_frame keeps them"
                self.warn.skipped(place, ["the increments before the last of each step"], why, logging.INFO)
            frame = last_frames[self.load_steps[case]] if case in self.load_steps else max(last_frames.values())
            return range(frame, frame + 1)
        may_be_iterations = first is None and len(series.stamps) > 1 and series.may_count_iterations
        if may_be_iterations and self._has_iterations(place, series):
            why = "they are those of a steady solver; layout.first_frame keeps them"
            self.warn.skipped(place, ["the iterations before the last"], why)
            first = -1
        return kept_frames(place, len(series.stamps), series.first_frame if first is None else first)

    def _has_iterations(self, place: Path, series: Series) -> bool:
        """Tell whether the frames are iterations. The first case that has several frames decides."""
        if self._are_iterations is None:
            meaning = "time" if self._layout.series is True else _meaning_of_frames(series)
            if meaning == "unknown" and not self.is_input:
                numbers = listed([f"{stamp:.10g}" for stamp in series.stamps])
                problem = f"has the frames {numbers}, and nothing says whether those are times or a solver's iterations"
                remedy = "Write layout: {first_frame: -1} for the last iteration, or {first_frame: 0} for all times."
                raise DataError(f"{place} {problem}. {remedy}")
            self._are_iterations = meaning == "iterations"
        return self._are_iterations

    def _split_load_steps(self) -> None:
        """Make a case of each static step, if the first run has several."""
        first_run, first_place = next(iter(self.places.items()))
        first_series = self._open_series(first_place, self._layout, self.warn)
        if len(first_series.load_steps()) < 2:
            self._opened(first_run, first_series)
            return
        places = {}
        for run, place in self.places.items():
            if not (numbers := self._open_series(place, self._layout, self.warn).load_steps()):
                problem = f"has no finished static step, unlike {first_place}"
                remedy = "If it failed, solve it again or move it away. Else write layout: {first_frame: -1}."
                raise DataError(f"{place} {problem}. {remedy}")
            for number in numbers:
                places[f"{run}_step{number}"] = place
                self.load_steps[f"{run}_step{number}"] = number
        self.places = places


def _meaning_of_frames(series: Series) -> Literal["iterations", "time", "unknown"]:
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
