"""Which files are cases and which are frames, by their folders, the numbers in their names and their stored times."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.layout import Layout
from eddyform.sources.memory import WarnOnce

NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]?\d+|E[-+]\d+)?)")
ITERATION_IN_NAME = re.compile(r"(?<![a-z])iter(ation)?[-_= ]?\d", re.IGNORECASE)
FilesIn = Callable[[Path], list[Path]]
_SWEPT = re.compile(
    r"(?<![a-z])(re|ma|mach|aoa|alpha|angle|speed|velocity|load|rpm|design|dp|case|variant)[-_= ]?[\d.]+$",
    re.IGNORECASE,
)
_PROBED_FRAMES = 4


def files_or_folders(
    parent: Path, files: list[Path], folders: list[Path], files_in: FilesIn, layout: Layout, warn: WarnOnce
) -> list[Path]:
    """Return the ``files`` as cases, or the ``folders`` with data if those are more, and warn of what is left over."""
    cases = max(files, list(filter(files_in, folders)), key=len)
    kept = set(cases)
    warn.skipped(parent, [path.name for path in (*files, *folders) if path not in kept], "not a case")
    if layout.series == "never" and cases is not files:
        return [file for case in cases for file in files_in(case)]
    return cases


def stored_times(files: Iterable[Path], stored_time: Callable[[Path], float | None]) -> list[float] | None:
    """Return the times of frames, if each file states one. An exporter that knows no time writes the same in all."""
    times = []
    for file in files:
        if (time := stored_time(file)) is None:
            return None
        times.append(time)
    return times if len(set(times)) > 1 else None


def refuse_a_sweep(folder: Path, files: Sequence[Path]) -> None:
    """Refuse to read the numbered files in a case's folder as its frames if they have names such as Re_100."""
    words = [_SWEPT.search(file.stem) for file in files[:2]]
    if len(words) == 2 and words[0] and words[1] and words[0][0] != words[1][0]:
        problem = f"has files that are numbered by '{words[0][1]}', which may be cases or frames in time"
        remedy = "If each is a steady case, write layout: {series: never}, and otherwise {series: true}."
        raise DataError(f"{folder} {problem}. {remedy}")


def numbered_frames(folder: Path, files: Sequence[Path]) -> list[tuple[float, Path]]:
    """Return the files with, and in the order of, the one number in which their names differ."""
    if len(files) < 2:
        return [(0.0, file) for file in files]
    names = [NUMBER.split(file.name) for file in files]  # text and numbers in turns
    odd = next((file for file, name in zip(files, names, strict=True) if name[::2] != names[0][::2]), None)
    varying = [] if odd else [place for place in range(1, len(names[0]), 2) if len({name[place] for name in names}) > 1]
    numbers = [float(name[varying[-1]]) for name in names] if varying else []
    if len(set(numbers)) != len(files):
        problem = f"{files[0].name} and {(odd or files[1]).name} are not frames of one series, as flow_0 and flow_1 are"
        remedy = "Choose the frames with a pattern in layout.files, and any further regions with layout.regions."
        raise DataError(f"{folder}: {problem}. {remedy}")
    return sorted(zip(numbers, files, strict=True))


def check_gaps(where: Path, stamps: Sequence[float], timed: bool) -> None:
    """Refuse evenly spaced frames of which some are missing. Steps that are uneven throughout are accepted."""
    # Solvers keep the initial state when they purge old results, so the first step in time may be long.
    stamps = stamps[1:] if timed else stamps
    if len(steps := np.diff(stamps)) < 2 or steps.min() <= 0:
        return
    multiples = steps / steps.min()
    whole = np.round(multiples)
    if np.abs(multiples / whole - 1).max() < 0.01 and 0.5 <= (whole == 1).mean() < 1:
        gap, unit = int(np.argmax(whole > 1)), "time" if timed else "number"
        problem = f"the frame with {unit} {stamps[gap] + steps.min():g} is missing, before {stamps[gap + 1]:g}"
        raise DataError(f"{where}: {problem}. Restore it, start later with layout.first_frame, or move the case away.")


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
