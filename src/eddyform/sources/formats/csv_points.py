"""Point tables: a steady case each, a folder of frames, or all frames in one table with a time column."""

import re
from functools import cached_property
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError, suggest
from eddyform.sources.cases import files_of
from eddyform.sources.formats.frame_files import numbered_frames
from eddyform.sources.formats.series import Series, Snapshot
from eddyform.sources.formats.snapshots import open_frame_files
from eddyform.sources.formats.tables import read_table
from eddyform.sources.layout import Layout, entries_of, entry_of
from eddyform.sources.memory import Notices
from eddyform.sources.source import Source

_COORDINATE = re.compile(
    r"(?:points?|pos|positions?|coords?|coordinates?)[-_: ]?([xyz]|(?<=[_:])[012])|([xyz])(?:[-_ ]?coord(?:inate)?)?",
    re.IGNORECASE,
)
_COMPONENT = re.compile(r"(.+)[:_ ]([xyz]|\d)", re.IGNORECASE)
_TIME = re.compile(r"time|t")  # T is the temperature
_BOOKKEEPING = re.compile(r"(node|cell|point)[ _]?(number|id)|index|id|timestep|vtk\w+|points_magnitude", re.IGNORECASE)


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    return open_frame_files(path, "csv", CsvSeries, layout, targets_optional)


class CsvSeries(Series):
    first_frame = 0

    def __init__(self, place: Path, layout: Layout, notices: Notices) -> None:
        self._layout, self._notices = layout, notices
        frames = numbered_frames(place, files_of(place, "csv", layout, notices) if place.is_dir() else [place])
        self._files, self._numbers = [file for _, file in frames], [number for number, _ in frames]
        entries = entries_of(layout.fields or []) | entries_of(layout.parameters or [])
        self._named = {key for name, entry in entries.items() for key in entry.keys_or(name)}

    @property
    def stamps(self) -> list[float]:
        return [time or 0.0 for time in self._only_table] if len(self._files) == 1 else self._numbers

    @property
    def timed(self) -> bool:
        return len(self._files) == 1 and None not in self._only_table

    def files(self) -> list[Path]:
        return self._files

    def read(self, step: int) -> Snapshot:
        if len(self._files) == 1:
            return list(self._only_table.values())[step]
        first, *more = self._snapshots(self._files[step]).values()
        if more:
            raise DataError(f"{self._files[step]} has several times, but is one frame of a folder. Make it a case.")
        return first

    @cached_property
    def _only_table(self) -> dict[float | None, Snapshot]:
        return self._snapshots(self._files[0])

    def _snapshots(self, file: Path) -> dict[float | None, Snapshot]:
        """The frames by their time, which is None without a time column."""
        given = entry_of(self._layout.positions).keys_or("pos") if self._layout.positions else None
        table = read_table(
            file,
            lambda name: name in given if given else bool(_COORDINATE.fullmatch(name)),
            f"{given[0]}. Correct layout.positions."
            if given
            else "x, y or z. List the coordinates in layout.positions.",
        )
        columns = table.numbers(self._layout.decimal)
        axes = dict(enumerate(given[:3])) if given else _coordinates(file, list(table.columns))
        is_time = (name for name in columns if _TIME.fullmatch(name if len(name) == 1 else name.lower()))
        time = self._layout.times or next((name for name in is_time if name not in self._named), None)
        if missing := [name for name in (*axes.values(), time) if name and name not in columns]:
            raise DataError(f"{file} has no column of numbers called '{missing[0]}'. {suggest(missing[0], columns)}")
        self._notices.skipped(file, [name for name in table.columns if name not in columns], "not numbers")
        points = np.zeros((len(table.lines), 3))
        for axis, name in axes.items():
            points[:, axis] = columns.pop(name)
        times = columns.pop(time) if time else None
        arrays = self._fields(columns)
        if times is None:
            return {None: Snapshot(where=str(file), points=points, arrays=arrays)}
        if not np.isfinite(times).all():
            line = table.lines[int(np.argmin(np.isfinite(times)))]
            raise DataError(f"{file}, line {line}: {time} is not finite. Correct or remove the line.")
        order = np.argsort(times, kind="stable")
        stamps, starts = np.unique(times[order], return_index=True)
        return {
            float(stamp): Snapshot(
                where=f"{file} at {time} = {stamp:g}",
                points=points[rows],
                arrays={name: values[rows] for name, values in arrays.items()},
            )
            for stamp, rows in zip(stamps, np.split(order, starts[1:]), strict=True)
        }

    def _fields(self, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """[N, k] arrays, with U:0 and U:1, or U_x and U_y, joined as U unless the layout names them one by one."""
        groups: dict[str, dict[str, str]] = {}
        for name in columns:
            if name in self._named or not _BOOKKEEPING.fullmatch(name):
                match = None if name in self._named else _COMPONENT.fullmatch(name)
                stem, part = (match[1], match[2].lower()) if match and match[1] not in columns else (name, "")
                groups.setdefault(stem, {})[part] = name
        arrays = {}
        for stem, parts in groups.items():
            suffixes = "".join(sorted(parts))
            if len(parts) > 1 and (suffixes in ("xy", "xyz") or "0123456789".startswith(suffixes)):
                arrays[stem] = np.stack([columns[parts[part]] for part in suffixes], axis=1)
            else:
                arrays |= {name: columns[name][:, None] for name in parts.values()}
        return arrays


def _coordinates(file: Path, names: list[str]) -> dict[int, str]:
    axes: dict[int, str] = {}
    for name in names:
        if match := _COORDINATE.fullmatch(name):
            axis = "xyz012".index((match[1] or match[2]).lower()) % 3
            if axes.setdefault(axis, name) != name:
                problem = f"both {axes[axis]} and {name} may be the coordinate {'xyz'[axis]}"
                raise DataError(f"{file}: {problem}. List the coordinates in layout.positions.")
    return axes
