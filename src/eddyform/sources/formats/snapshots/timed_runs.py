"""Loose files in one folder that are frames, as the times that they store say, and not a steady case each."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.formats.snapshots.frame_files import NUMBER
from eddyform.sources.formats.snapshots.iterations import ITERATION_IN_NAME
from eddyform.sources.layout import Layout
from eddyform.sources.memory import WarnOnce

_PROBED_FRAMES = 4


def run_name(frame: Path) -> str:
    """Return the name of a frame's file without its last number."""
    pieces = NUMBER.split(frame.stem)
    return "".join([*pieces[:-2], pieces[-1]]).strip("_-. ")


class TimedRuns:
    """Finds runs among loose files. ``stored_time`` returns the time of a file that holds exactly one.

    Attributes:
        groups: The frames of each run that shares its folder with others, by the first of them.
    """

    def __init__(self, layout: Layout, warn: WarnOnce, stored_time: Callable[[Path], float | None]) -> None:
        self._layout, self._warn, self._stored_time = layout, warn, stored_time
        self.groups: dict[Path, list[Path]] = {}

    def among(self, folder: Path, files: Sequence[Path]) -> list[Path]:
        """Return the folder if it has one run, their first frames if several, and nothing if the files are cases."""
        runs = defaultdict(list)
        for file in files:
            runs[run_name(file), file.suffix].append(file)
        if self._layout.series or not files:
            return []
        if not all(map(self._are_frames, runs.values())):
            self._warn_of_times(folder, files)
            return []
        if len(runs) == 1:
            return [folder]
        self.groups |= {frames[0]: frames for frames in runs.values()}
        return [frames[0] for frames in runs.values()]

    def named(self, cases: dict[str, Path]) -> dict[str, Path]:
        """Return ``cases``, with each run under the name that its frames share."""
        places: dict[str, Path] = {}
        for name, place in cases.items():
            if place in self.groups:
                name = name.removesuffix(place.stem) + run_name(place)
            if places.setdefault(name, place) != place:
                raise DataError(f"{places[name]} and {place} would both be the case {name}. Move one away.")
        return places

    def _are_frames(self, files: Sequence[Path]) -> bool:
        if len(files) > 1 and ITERATION_IN_NAME.search(files[0].stem):
            return True
        times: list[float] = []
        for file in files[:_PROBED_FRAMES]:
            if len(files) < 2 or (time := self._stored_time(file)) is None or (times and time <= times[-1]):
                return False
            times.append(time)
        # A steady solver stores the iteration at which each case has converged, and those may rise by chance.
        steps = [later - earlier for earlier, later in pairwise(times)]
        is_even = len(steps) > 1 and np.allclose(steps, steps[0])
        numbers = [NUMBER.findall(file.stem)[-1:] for file in files[: len(times)]]
        is_named_by_time = all(number and float(number[0]) == time for number, time in zip(numbers, times, strict=True))
        return is_even or is_named_by_time or times[0] == 0 or not all(time.is_integer() for time in times)

    def _warn_of_times(self, folder: Path, files: Sequence[Path]) -> None:
        """Warn of files that are taken for steady cases, though they store different times."""
        if len(files) < 2 or (first := self._stored_time(files[0])) is None:
            return
        if (second := self._stored_time(files[1])) not in (None, first):
            stored = f"{files[0].name} and {files[1].name} store the times {first:g} and {second:g}"
            remedy = "If they are frames, write layout: {series: true}, and otherwise {series: never}"
            self._warn.once(folder, f"{stored}, but are read as steady cases that ended there. {remedy}")
