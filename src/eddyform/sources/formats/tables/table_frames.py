"""The frames in one table of points."""

import re
from dataclasses import replace

import numpy as np

from eddyform.core.errors import DataError, suggest
from eddyform.fields.units import StatedUnits, converted
from eddyform.sources.coordinates import is_longitude, spanned_axes, unwrap_longitudes
from eddyform.sources.formats.snapshots.series import Snapshot
from eddyform.sources.formats.tables.column_groups import join_columns
from eddyform.sources.formats.tables.column_names import (
    axis_of,
    is_bookkeeping,
    is_plain_coordinate,
    is_time,
    tells_frames_apart,
)
from eddyform.sources.formats.tables.comsol_columns import Solution, solutions_of, statements_in
from eddyform.sources.formats.tables.table import Table, agree
from eddyform.sources.formats.tables.table_blocks import Block, mesh_of_faces
from eddyform.sources.formats.tables.table_headers import Column
from eddyform.sources.layout import Layout, entry_of, keys_of
from eddyform.sources.memory import WarnOnce

Frames = dict[float | None, Snapshot]
"""The frames by their time, in ascending order. The time is None if a table states none."""
_DUPLICATE_REFINED_OR_HIDDEN = 0b101011  # the bits of vtkGhostType, for points and for cells


class TableFrames:
    """Sorts the columns of a table into coordinates, time and fields, and its rows or columns into frames."""

    def __init__(self, block: Block, layout: Layout, warn: WarnOnce) -> None:
        self._block, self._layout, self._warn = block, layout, warn
        self._table, self._file = block.table, block.table.file
        self._named = keys_of(layout.fields) | keys_of(layout.parameters) | set(layout.types or ())
        self._numbers = self._table.numbers(layout.decimal)
        self._numbers |= _step_times(self._table)
        self._units = {name: column.unit for name, column in self._table.described.items() if column.unit}
        self._stated = statements_in(self._table.titles)
        self._dimension = {"1": 1, "2": 2, "3": 3}.get(self._stated.get("dimension", ""), 0)
        self._named_columns = set(map(self._column, self._named))
        # A layout that names a column of one solution asks for the columns as they stand.
        names_one = any("@" in key and self._column(key) in self._numbers for key in self._named)
        self._solutions = {} if names_one else solutions_of(self._file, self._numbers)
        self.has_time_in_headers = any(solution.time is not None for solution in self._solutions.values())

    def frames(self) -> Frames:
        axes, time = self._coordinates(), self._time_column()
        base = self._geometry(axes)
        rows = self._valid_rows()
        spanned = (0, 1, 2) if self._layout.keep_flat_axes else base.axes or spanned_axes(base.points[rows])
        names = self._field_columns(axes, time)
        if self.has_time_in_headers:
            by_time: dict[float | None, list[str]] = {}
            for name in names:
                by_time.setdefault(self._solutions[name].time if name in self._solutions else None, []).append(name)
            lasting = by_time.pop(None, [])
            return {
                stamp: _rows_of(self._with_fields(base, by_time[stamp] + lasting, spanned), rows, f" at t = {stamp:g}")
                for stamp in sorted(stamp for stamp in by_time if stamp is not None)
            }
        whole = self._with_fields(base, names, spanned)
        if time is None:
            if self._table.restart and 2 * len(np.unique(base.points, axis=0)) <= len(base.points):
                problem = f"line {self._table.restart}: a second table of the same points starts here"
                raise DataError(f"{self._file}, {problem}. Give each a file of its own, or add a column 'time'.")
            self._refuse_repeated_points(base.points, names)
            return {self._block.time: _rows_of(whole, rows, "")}
        whole = replace(whole, units=replace(whole.units, time=self._units.get(time)))
        by_stamp = self._by_time(time, rows)
        return {stamp: _rows_of(whole, frame_rows, f" at {time} = {stamp:g}") for stamp, frame_rows in by_stamp}

    def _refuse_repeated_points(self, points: np.ndarray, names: list[str]) -> None:
        """Refuse a column that has the same points again for each of its values, as one of steps or of cases has."""
        for name in names:
            values = self._numbers[name]
            first = points[values == values[0]]
            if name in self._named_columns or not 1 < len(first) < len(points) or values[0] == values[-1]:
                continue
            if np.array_equal(first, points[values == values[-1]]):
                raise DataError(
                    f"{self._file} has the same points again for each value of {name}. If that is the time, write "
                    f"layout: {{times: {name}}}. If it tells cases apart, give each a file. If it is a field, name it "
                    "in layout.fields."
                )

    def _column(self, key: str) -> str:
        """Return the column that a layout means by a name."""
        if key in self._table.columns:
            return key
        return next((name for name, column in self._table.described.items() if column.is_called(key)), key)

    def _require(self, name: str) -> str:
        if name not in self._numbers:
            raise DataError(f"{self._file} has no column of numbers called '{name}'. {suggest(name, self._numbers)}")
        return name

    def _coordinates(self) -> dict[int, str]:
        if self._layout.positions:
            keys = entry_of(self._layout.positions).keys_or("pos")[:3]
            return {axis: self._require(self._column(key)) for axis, key in enumerate(keys)}
        if not (axes := self._coordinates_by_name()):
            raise DataError(f"{self._file} has no column x, y or z. List the coordinates in layout.positions.")
        radii = [name for name in self._table.columns if re.fullmatch(r"r|(?i:radius)", name)]
        if len(axes) == 1 and (radius := next((name for name in radii if name not in self._named), None)):
            (axial,) = axes.values()
            remedy = f"Write layout: {{positions: [{axial}, {radius}]}}, or {{positions: [{axial}]}} for a field."
            raise DataError(f"{self._file}: {radius} may be a coordinate or a field. {remedy}")
        return {axis: self._require(name) for axis, name in axes.items()}

    def _coordinates_by_name(self) -> dict[int, str]:
        """Return the column of each axis. With a stated dimension the coordinates come first, whatever their names."""
        names = list(self._table.columns)
        leading = names[: self._dimension]
        if [name.lower() for name in leading] == ["r", "z"]:
            return dict(enumerate(leading))
        is_complete = [axis_of(name) for name in leading] == list(range(self._dimension))
        if leading and is_complete and not any((axis_of(name) or 0) >= len(leading) for name in names):
            return dict(enumerate(leading))
        axes: dict[int, str] = {}
        for axis in range(3):
            fitting = [name for name in names if axis_of(name) == axis]
            candidates = list(filter(is_plain_coordinate, fitting)) or fitting
            if not candidates:
                continue
            axes[axis] = first = candidates[0]
            for rival in candidates[1:]:
                if not ({first, rival} <= self._numbers.keys() and agree(self._numbers[first], self._numbers[rival])):
                    problem = f"both {first} and {rival} may be the coordinate {'xyz'[axis]}"
                    raise DataError(f"{self._file}: {problem}. List the coordinates in layout.positions.")
        return axes

    def _copies_of_coordinates(self, axes: dict[int, str]) -> list[str]:
        """Return the further columns that are named like coordinates, if all of them repeat the coordinates."""
        axis_by_name = {name: axis_of(name) for name in self._numbers if name not in axes.values()}
        pairs = {name: axes[axis] for name, axis in axis_by_name.items() if axis is not None and axis in axes}
        are_copies = all(agree(self._numbers[name], self._numbers[original]) for name, original in pairs.items())
        return list(pairs) if are_copies else []

    def _points(self, axes: dict[int, str]) -> tuple[np.ndarray, str | None]:
        """Return the points [N, 3] in the unit of the first coordinate that states one, and that unit."""
        units = {name: self._units.get(name, self._stated.get("length unit")) for name in axes.values()}
        length = next(filter(None, units.values()), None)
        points = np.zeros((len(self._table.lines), 3))
        for axis, name in axes.items():
            try:
                points[:, axis] = converted(self._numbers[name], units[name], length)
            except ValueError:
                problem = f"{name} is in {units[name]} and another coordinate in {length}"
                self._warn.once(self._file, f"{problem}. Both stay as they are")
                points[:, axis] = self._numbers[name]
            if is_longitude(name) and (units[name] or "deg").startswith(("deg", "°")):
                points[:, axis] = unwrap_longitudes(points[:, axis])
        return points, length

    def _valid_rows(self) -> np.ndarray:
        """Return the indices of the rows that ParaView has not marked as outside the mesh, hidden or a copy."""
        is_valid = np.ones(len(self._table.lines), dtype=bool)
        for name, values in self._numbers.items():
            if name in ("vtkValidPointMask", "vtkGhostType"):
                marks = np.nan_to_num(values).astype(np.int64)
                is_marked = marks == 0 if name == "vtkValidPointMask" else marks & _DUPLICATE_REFINED_OR_HIDDEN != 0
                if is_marked.any():
                    self._warn.once(
                        self._file, f"leaving out the rows that {name} marks as invalid, hidden or repeated"
                    )
                is_valid &= ~is_marked
        if not is_valid.any():
            problem = "vtkValidPointMask or vtkGhostType marks every row as invalid"
            raise DataError(f"{self._file}: {problem}. Export it again.")
        return np.flatnonzero(is_valid)

    def _time_column(self) -> str | None:
        if self._layout.times:
            return self._require(self._column(self._layout.times))
        free = {name: values for name, values in self._numbers.items() if name not in self._named_columns}
        stand_ins = [name for name, values in free.items() if tells_frames_apart(name, values)]
        stand_ins.sort(key=lambda name: "step" in name.lower())
        return next(iter([*filter(is_time, free), *stand_ins]), None)

    def _geometry(self, axes: dict[int, str]) -> Snapshot:
        """Return a snapshot of all rows, without fields."""
        points, length = self._points(axes)
        nodes = self._stated.get("nodes", "")
        if nodes.isdecimal() and int(nodes) > len(points):
            problem = f"states {nodes} nodes but has {len(points)} rows, so it seems to be cut short"
            raise DataError(f"{self._file} {problem}. Export it again, or correct that line.")
        solution = next(iter(self._solutions.values()), Solution("", None, None, {}, {}))
        setting_units = {name: unit for name, unit in solution.units.items() if name in solution.settings}
        return Snapshot(
            where=str(self._file),
            points=points,
            arrays={},
            parameters={name: np.array([value]) for name, value in solution.settings.items()},
            mesh=mesh_of_faces(self._block, points, self._numbers) if self._block.faces else None,
            axes=tuple(sorted(axes)) if len(axes) == self._dimension else None,
            units=StatedUnits(length=length, time=solution.units.get("t"), parameters=setting_units),
        )

    def _field_columns(self, axes: dict[int, str], time: str | None) -> list[str]:
        texts = [name for name in self._table.columns if name not in self._numbers]
        self._warn.skipped(self._file, texts, "not numbers")
        idle = set(self._copies_of_coordinates(axes))
        idle.update(name for name, values in self._numbers.items() if is_bookkeeping(name, values))
        timed = {name: solution for name, solution in self._solutions.items() if solution.time is not None}
        idle.update(name for name in timed if timed[name].quantity == "t")
        idle -= self._named_columns
        return [name for name in self._numbers if name not in idle and name not in (*axes.values(), time)]

    def _with_fields(self, base: Snapshot, names: list[str], axes: tuple[int, ...]) -> Snapshot:
        """Add the arrays of these columns to a snapshot, under the names by which the layout asks for them."""
        keys = {self._column(key): key for key in sorted(self._named)}
        columns, described = {}, {}
        for name in names:
            key, unit = keys.get(name, name), self._units.get(name)
            if solution := self._solutions.get(name):
                key, unit = solution.quantity, solution.unit
            if key in columns:
                raise DataError(f"{self._file} has {key} twice, once as '{name}'. Name the columns in layout.fields.")
            columns[key] = self._numbers[name]
            described[key] = Column(key, unit, self._table.described[name].earlier_name)
        arrays = join_columns(columns, described, self._named, axes)
        stated = replace(base.units, fields=arrays.units)
        return replace(base, arrays=arrays.values, types=arrays.types, stored_as=arrays.stored_as, units=stated)

    def _by_time(self, name: str, rows: np.ndarray) -> list[tuple[float, np.ndarray]]:
        times = self._numbers[name][rows]
        if not np.isfinite(times).all():
            line = self._table.lines[rows[np.argmin(np.isfinite(times))]]
            raise DataError(f"{self._file}, line {line}: {name} is not finite. Correct or remove the line.")
        order = np.argsort(times, kind="stable")
        stamps, starts = np.unique(times[order], return_index=True)
        return list(zip(stamps.tolist(), np.split(rows[order], starts[1:]), strict=True))


def _step_times(table: Table) -> dict[str, np.ndarray]:
    """Return a column ``time`` for Abaqus' reports that have ``Increment 3: Step Time = 0.5`` in each row."""
    frames = table.columns.get("Frame", ())
    if len(set(frames)) < 2 or not frames[0].startswith(("Increment", "Mode")):
        return {}
    times = [frame.partition("Step Time =")[2].strip() for frame in frames]
    if not all(times) or len(set(table.columns.get("Step", ()))) > 1:
        raise DataError(f"{table.file} has the frames of several steps or modes. Write a report for each.")
    return {"time": table.parsed("Step Time", times, ".")}


def _rows_of(whole: Snapshot, rows: np.ndarray, when: str) -> Snapshot:
    if len(rows) == len(whole.points):
        return replace(whole, where=whole.where + when)
    arrays = {name: values[rows] for name, values in whole.arrays.items()}
    return replace(whole, where=whole.where + when, points=whole.points[rows], arrays=arrays, mesh=None)
