"""Point tables: a steady case each, a folder of frames, or all frames in one table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.cases import files_in_format, files_of, find_cases, list_folder
from eddyform.sources.coordinates import spanned_axes
from eddyform.sources.formats.snapshots.frame_files import (
    ITERATION_IN_NAME,
    TimedRuns,
    files_or_folders,
    numbered_frames,
    refuse_a_sweep,
    stored_times,
)
from eddyform.sources.formats.snapshots.series import Part, Series, Snapshot, role_by_name
from eddyform.sources.formats.snapshots.snapshot_source import open_snapshots
from eddyform.sources.formats.tables.column_names import axis_of, coordinate_test, is_time
from eddyform.sources.formats.tables.comsol_columns import statements_in
from eddyform.sources.formats.tables.table import peek_table, text_lines
from eddyform.sources.formats.tables.table_blocks import blocks_in, has_sections, has_variables
from eddyform.sources.formats.tables.table_frames import Frames, TableFrames
from eddyform.sources.formats.tables.table_headers import find_header
from eddyform.sources.layout import Layout, entry_of, keys_of
from eddyform.sources.memory import WarnOnce
from eddyform.sources.source import Source


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    warn = WarnOnce()
    runs = TimedRuns(layout, warn, lambda file: CsvSeries({}, file, layout, warn).only_time())

    def files_in(folder: Path) -> list[Path]:
        return files_in_format(list_folder(folder)[0], "csv", layout)

    def cases_of(folder: Path) -> list[Path]:
        files = files_of(folder, "csv", layout, warn)
        if layout.series is True and files:
            return [folder]
        subfolders = list_folder(folder)[1]
        return runs.among(folder, files) or files_or_folders(folder, files, subfolders, files_in, layout, warn)

    places = runs.named(find_cases(path, cases_of))
    return open_snapshots(path, places, partial(CsvSeries, runs.groups), layout, targets_optional)


def recognises(file: Path) -> bool:
    """Tell whether a text file with an ending such as ``.txt`` is a table of points."""
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return False
    if has_variables(lines := text_lines(file, only_head=True)):
        return True
    header = find_header(lines, 0, coordinate_test(Layout()))
    if header is None or len(header.columns) < 2:
        return False
    # One column called x is weak evidence, since logs and notes have such endings too.
    axes = {axis_of(column.name) for column in header.columns} - {None}
    return len(axes) > 1 or "dimension" in statements_in(lines)


@dataclass(frozen=True)
class _Contents:
    """What one file holds. Its first block of points is the main region, and the others are ``parts``."""

    name: str | None
    frames: Frames
    parts: dict[str, Frames]
    has_time_in_headers: bool


class CsvSeries(Series):
    def __init__(self, groups: Mapping[Path, list[Path]], place: Path, layout: Layout, warn: WarnOnce) -> None:
        self._layout, self._warn = layout, warn
        files = files_of(place, "csv", layout, warn) if place.is_dir() else groups.get(place, [place])
        frames = numbered_frames(place, files)
        if not layout.series:
            refuse_a_sweep(place, files)
        self.names_iterations = bool(files and ITERATION_IN_NAME.search(files[0].stem))
        self._files, self._numbers = [file for _, file in frames], [number for number, _ in frames]
        self._named = keys_of(layout.fields) | keys_of(layout.parameters)
        self._uniform_values: dict[str, set[bytes]] = {}
        self._fields: set[str] = set()

    @cached_property
    def are_stamps_stated(self) -> bool:  # type: ignore[override]
        return len(self._files) == 1 and self._first_file.has_time_in_headers

    @property
    def stamps(self) -> list[float]:
        return [time or 0.0 for time in self._first_file.frames] if len(self._files) == 1 else self._numbers

    @property
    def timed(self) -> bool:
        return len(self._files) == 1 and None not in self._first_file.frames

    def files(self) -> list[Path]:
        return self._files

    def times(self) -> Sequence[float] | None:
        if len(self._files) == 1:
            return super().times()
        if (times := stored_times(self._files, self._stated_time)) is None:
            return None
        for file, time, before in zip(self._files[1:], times[1:], times, strict=False):
            if not time > before:
                problem = f"has the time {time:g}, but its name puts it after the time {before:g}"
                raise DataError(f"{file} {problem}. Number the files in the order of their times.")
        return times

    def only_time(self) -> float | None:
        """Return the time of a file that states exactly one."""
        time = self._stated_time(self._files[0])
        return time if time is not None and len(self.stamps) == 1 else None

    def read(self, step: int) -> Snapshot:
        if len(self._files) == 1:
            return list(self._first_file.frames.values())[step]
        (frame,) = self._frame_file(step).frames.values()
        self._warn_of_driving_values([frame])
        return frame

    def main_name(self) -> str | None:
        return self._first_file.name if self._has_blocks else None

    def parts(self) -> Mapping[str, Part]:
        return {name: Part(role_by_name(name)) for name in self._first_file.parts} if self._has_blocks else {}

    def read_parts(self, step: int) -> Mapping[str, Snapshot]:
        contents, index = (self._first_file, step) if len(self._files) == 1 else (self._frame_file(step), 0)
        return {name: list(frames.values())[index] for name, frames in contents.parts.items()}

    @cached_property
    def _has_blocks(self) -> bool:
        return has_sections(text_lines(self._files[0], only_head=True))

    @cached_property
    def _first_file(self) -> _Contents:
        contents = self._contents(self._files[0])
        self._warn_of_driving_values(contents.frames.values())
        return contents

    def _frame_file(self, step: int) -> _Contents:
        contents = self._contents(self._files[step]) if step else self._first_file
        if len(contents.frames) > 1:
            raise DataError(f"{self._files[step]} has several times, but is one frame of a folder. Make it a case.")
        return contents

    def _contents(self, file: Path) -> _Contents:
        wanted = "x, y or z. List the coordinates in layout.positions."
        if self._layout.positions:
            wanted = f"{entry_of(self._layout.positions).keys_or('pos')[0]}. Correct layout.positions."
        blocks = blocks_in(file, text_lines(file), coordinate_test(self._layout), wanted, self._warn)
        main, *further = (TableFrames(block, self._layout, self._warn) for block in blocks)
        frames = main.frames()
        parts = {str(block.name): table.frames() for block, table in zip(blocks[1:], further, strict=True)}
        for name, part_frames in parts.items():
            if part_frames.keys() != frames.keys():
                raise DataError(f"{file}: {name} has other times than {blocks[0].name}. Export them to a file each.")
        if parts:  # they take the axes of the main region, which may be a plane that they stand out of
            starts = [next(iter(region.values())) for region in (frames, *parts.values())]
            axes = spanned_axes(np.concatenate([start.points for start in starts]))
            frames = {time: replace(frame, axes=axes) for time, frame in frames.items()}
        return _Contents(blocks[0].name, frames, parts, main.has_time_in_headers)

    def _stated_time(self, file: Path) -> float | None:
        """Return the time of a file that is one frame. Its first rows tell, unless the time is stated above them."""
        head = text_lines(file, only_head=True)
        if any("@" in line or "SOLUTIONTIME" in line.upper() for line in head):
            return next(iter(self._contents(file).frames))
        if not (table := peek_table(file, coordinate_test(self._layout))):
            return None
        free = (name for name in table.columns if is_time(name) and name not in self._named)
        if (name := self._layout.times or next(free, None)) is None:
            return None
        try:
            return float(table.numbers(self._layout.decimal)[name][0])
        except (DataError, KeyError):  # the first rows may leave open what the whole file settles
            return next(iter(self._contents(file).frames))

    def _warn_of_driving_values(self, frames: Iterable[Snapshot]) -> None:
        """Warn of a column that has been uniform in each frame so far, but differs between frames."""
        for frame in frames:
            for name, values in frame.arrays.items():
                if len(values) > 1 and (values == values[0]).all():
                    self._uniform_values.setdefault(name, set()).add(values[0].tobytes())
                else:
                    self._fields.add(name)
        if not self._fields:
            return  # there is nothing that they could drive
        for name, seen in self._uniform_values.items():
            if len(seen) > 1 and name not in self._fields and name not in self._named:
                problem = f"{name} is the same at all points of a frame and changes in time, but is read as a field"
                self._warn.once(self._files[0], f"{problem}. If it drives the case, name it in layout.parameters")
