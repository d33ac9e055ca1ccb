"""The source for formats that store a mesh and named arrays for each frame, such as OpenFOAM, VTK and CSV."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.fields.types import MESH_DISPLACEMENT
from eddyform.geometry.mesh import Mesh
from eddyform.sources.cases import find_splits, fingerprint_of
from eddyform.sources.coordinates import as_tensor, grid_shape, spanned_axes
from eddyform.sources.deck_settings import STEP, step_loads
from eddyform.sources.formats.snapshots.case_frames import CaseFrames
from eddyform.sources.formats.snapshots.series import OpenSeries, Snapshot
from eddyform.sources.formats.snapshots.snapshot_fields import SnapshotFields
from eddyform.sources.layout import GRID_AXES, Layout, entries_of, keys_of
from eddyform.sources.memory import LazyMapping, LruCache, WarnOnce
from eddyform.sources.parameters.of_cases import ParameterFiles, pick_components
from eddyform.sources.source import ScheduledSource, SolverForce, Source
from eddyform.sources.unit_agreement import in_common_unit


def open_snapshots(
    path: Path, places: dict[str, Path], open_series: OpenSeries, layout: Layout, targets_optional: bool
) -> Source:
    frames = CaseFrames(places, open_series, layout, WarnOnce(), is_input=targets_optional)
    return SnapshotSource(path, frames, layout)


class SnapshotSource(ScheduledSource):
    """Cases of snapshots. The first case decides the fields, the units and the dimension of all.

    A further region has the axes and the unit of length of its ``main`` one.
    """

    def __init__(self, path: Path, frames: CaseFrames, layout: Layout, main: Self | None = None) -> None:
        self.origin, self.cases = str(path), list(frames.places)
        self.splits = main.splits if main else find_splits(path, self.cases)
        self._path, self._frames, self._layout, self._warn = path, frames, layout, frames.warn
        self._parameter_files = ParameterFiles(path, frames.places, layout, self._warn)
        self._starts: LruCache[Snapshot] = LruCache(2)
        self._digests: dict[str, tuple[int, int]] = {}
        self._stored: dict[tuple[str, int], dict[str, np.ndarray]] = {}
        self._main = main

        first, series = self.cases[0], frames.series(self.cases[0])
        start = frames.read(first, 0, layout.part)
        self._axes: tuple[int, ...] = main._axes if main else (0, 1, 2)
        if not main and not layout.keep_flat_axes:
            self._axes = start.axes or spanned_axes(start.points)
        length: str | None = main.units.length if main else start.units.length
        self.units = replace(start.units, length=length)
        self._starts.get(first, lambda: self._in_length_unit(start))
        later_steps = range(1, frames.count(first))
        samples = [self._read(first, step) for step in sorted({0, *later_steps[:1], *later_steps[-1:]})]
        self._has_motion = MESH_DISPLACEMENT not in start.arrays and (
            MESH_DISPLACEMENT in keys_of(layout.fields)
            or any(self._moves(first, sample) is not None for sample in samples)
        )
        samples = [self._with_motion(first, sample) for sample in samples]
        self._fields = SnapshotFields(frames, samples, self._axes, layout)
        self.fields = self._fields.fields
        parameter_units = {} if main else self._stored_units(start) | self._parameter_files.units(first)
        self.units = replace(self.units, fields=self._fields.units, parameters=parameter_units)

        self.name = layout.part or series.main_name()
        if layout.part is None:  # the regions are opened lazily, since most runs ask for none
            self.regions = LazyMapping({name: partial(self._open_region, name) for name in series.parts()})
        elif part := series.parts().get(layout.part):
            self.role, self.kind = part.role, part.kind

    def num_frames(self, case: str) -> int:
        return self._frames.count(case)

    def positions(self, case: str) -> Tensor:
        start = self._start(case)
        if self._main is None:
            self._check_axes(start)
            if self._layout.part is None:
                extra = [name for name in self._frames.series(case).parts() if name not in self.regions]
                self._warn.skipped(start.where, extra, f"a region that {self.cases[0]} lacks")
        elif self.role == "wall":
            self._check_walls(case, self._main)
        return as_tensor([start.points[:, self._axes]], len(start.points))

    def frame(self, case: str, step: int) -> Tensor:
        snapshot = self._with_motion(case, self._read(case, step))
        columns = [
            self._fields.values(self._start(case) if field.is_static else snapshot, field.name) for field in self.fields
        ]
        self._fields.warn_of_unread(snapshot)
        if self._main is None and (step == 0 or self._stored.get((case, 0))) and (case, step) not in self._stored:
            self._remember_parameters(case, step, snapshot)
        return as_tensor(columns, len(snapshot.points))

    def _parameters(self, case: str, step: int, time: Callable[[], float]) -> dict[str, float]:
        if self._main is not None:
            return {}
        if (case, 0) not in self._stored:
            self._remember_parameters(case, 0, self._start(case))
        if (stored := self._stored[case, 0]) and (case, step) not in self._stored:
            self._remember_parameters(case, step, self._read(case, step))
        # A later frame need not repeat what the first has said.
        stored = {name: self._stored[case, step].get(name, value) for name, value in stored.items()}
        if case in self._frames.load_steps:  # nothing else may tell the loads of one run apart
            stored[STEP] = np.array(self._frames.load_steps[case])
            # A table by step names the loads in its own words, and no model should have them twice.
            if self._layout.parameters is not None or not self._parameter_files.has_own_row(case):
                stored |= {name: np.array(load) for name, load in step_loads(self.constants(case)).items()}
        return self._parameter_files.merged(case, stored, time, self.units.time, may_lack=self._frames.is_input)

    def results(self, case: str) -> dict[str, float]:
        if self._main is not None:
            return {}
        return self._frames.results(case) | self._parameter_files.results(case)

    def result_units(self, case: str) -> dict[str, str]:
        return {} if self._main else self._parameter_files.result_units(case)

    def constants(self, case: str) -> dict[str, float]:
        return self._frames.constants(case)

    def solver_forces(self, case: str) -> list[SolverForce]:
        return [] if self._main else self._frames.series(case).solver_forces()

    def grid(self, case: str) -> tuple[int, ...] | None:
        return grid_shape(self.positions(case).numpy())

    def periodic(self, case: str) -> dict[str, float | None]:
        periods = {} if self._layout.part else self._frames.series(case).periods()
        return {name: periods[axis] for name, axis in zip(GRID_AXES, self._axes, strict=False) if axis in periods}

    def times(self, case: str) -> Sequence[float] | None:
        if (times := self._frames.times(case)) is None:
            return None
        start = self._start(case)
        return list(self._convert(np.array(times), start.units.time, self.units.time, "the time", start).tolist())

    def fingerprint(self, case: str) -> str:
        files = [*self._frames.files(case), *self._parameter_files.paths(case)]
        read_as = replace(self._layout, fields=dict(self._fields.entries))
        return fingerprint_of(files, (read_as, self.channels, self._axes, self.units))

    def mesh(self, case: str) -> Mesh | None:
        if (mesh := self._start(case).mesh) is None:
            return None
        dataset = mesh.dataset.copy(deep=True)
        dataset.clear_data()
        return replace(mesh, dataset=dataset, axes=self._axes)

    def _open_region(self, name: str) -> Source:
        layout = Layout(part=name, decimal=self._layout.decimal)
        return SnapshotSource(self._path, self._frames, layout, main=self)

    def _check_walls(self, case: str, main: Source) -> None:
        """Refuse a case that has more walls than the first, since a force would leave those out."""
        parts = self._frames.series(case).parts()
        if wall := next((name for name in parts if name not in main.regions and parts[name].role == "wall"), None):
            problem = f"has the wall '{wall}', which {self.cases[0]} lacks"
            raise DataError(f"{self._frames.places[case]} {problem}. Give the walls the same names in all cases.")

    def _check_axes(self, start: Snapshot) -> None:
        if not set(spanned := start.axes or spanned_axes(start.points)) <= set(self._axes):
            spans = f"spans {_letters(spanned)}, but {self.cases[0]} only {_letters(self._axes)}"
            raise DataError(f"{start.where} {spans}. Move it away, or write layout: {{keep_flat_axes: true}}.")

    def _start(self, case: str) -> Snapshot:
        return self._starts.get(case, lambda: self._in_length_unit(self._frames.read(case, 0, self._layout.part)))

    def _read(self, case: str, step: int) -> Snapshot:
        return self._in_length_unit(self._frames.read(case, step, self._layout.part)) if step else self._start(case)

    def _in_length_unit(self, snapshot: Snapshot) -> Snapshot:
        stated, mesh = snapshot.units.length, snapshot.mesh
        points = self._convert(snapshot.points, stated, self.units.length, "the position", snapshot)
        if points is not snapshot.points and mesh is not None:
            factor = self._convert(np.ones(1), stated, self.units.length, "the position", snapshot).item()
            mesh = replace(mesh, dataset=mesh.dataset.scale(factor, inplace=False))
        return replace(snapshot, points=points, mesh=mesh)

    def _convert(
        self, values: np.ndarray, stated: str | None, common: str | None, what: str, of: Snapshot
    ) -> np.ndarray:
        return in_common_unit(values, stated, common, what=what, where=of.where, warn=self._warn)

    def _moves(self, case: str, snapshot: Snapshot) -> np.ndarray | None:
        """Return the displacement [N, 3] from the first frame, or None if the points have not moved."""
        # A digest for each case spares reading its first frame again for every other.
        if case not in self._digests:
            self._digests[case] = _points_digest(self._start(case))
        if _points_digest(snapshot) == self._digests[case]:
            return None
        return _displacement(self._start(case), snapshot)

    def _with_motion(self, case: str, snapshot: Snapshot) -> Snapshot:
        moves = self._moves(case, snapshot)
        if self._has_motion:
            moves = np.zeros(snapshot.points.shape) if moves is None else moves
            units = {MESH_DISPLACEMENT: self.units.length} if self.units.length else {}
            return replace(
                snapshot,
                arrays=snapshot.arrays | {MESH_DISPLACEMENT: moves},
                units=replace(snapshot.units, fields=snapshot.units.fields | units),
            )
        if moves is not None and MESH_DISPLACEMENT not in snapshot.arrays:
            problem = f"has other positions than the first frame, but the mesh of {self.cases[0]} seems to be at rest"
            remedy = f"To read the motion, list the fields in layout.fields, with {MESH_DISPLACEMENT} among them."
            raise DataError(f"{snapshot.where} {problem}. {remedy}")
        return snapshot

    def _stored_units(self, snapshot: Snapshot) -> dict[str, str]:
        """Return the unit of each parameter that is stored with a frame, under the name that the layout gives it."""
        units = dict(snapshot.units.parameters)
        for name, entry in entries_of(self._layout.parameters or []).items():
            key = entry.keys_or(name)[0]
            if unit := snapshot.units.parameters.get(key) or snapshot.units.fields.get(key):
                units[name] = unit
        return units

    def _remember_parameters(self, case: str, step: int, snapshot: Snapshot) -> None:
        """Keep the parameters that are stored with a frame, so that asking for them does not read it again."""
        stored, units = dict(snapshot.parameters), self._stored_units(snapshot)
        for name, entry in entries_of(self._layout.parameters or []).items():
            keys = entry.keys_or(name)
            if all(key in snapshot.parameters or key in snapshot.arrays for key in keys):
                stored[name] = pick_components([_one_value(snapshot, key) for key in keys], entry.components)
        for name, value in stored.items():
            stored[name] = np.array(value)
            if name in units:
                stored[name] = self._convert(stored[name], units[name], self.units.parameters.get(name), name, snapshot)
        self._stored[case, step] = stored


def _letters(axes: Sequence[int]) -> str:
    return ", ".join("xyz"[axis] for axis in axes)


def _one_value(snapshot: Snapshot, key: str) -> np.ndarray:
    """Return a parameter of the frame, or the value of an array that is the same at all points."""
    if key in snapshot.parameters:
        return snapshot.parameters[key]
    if np.ptp(snapshot.arrays[key].astype(np.float64), axis=0).any():
        raise DataError(f"{snapshot.where}: {key} differs between points. Take it out of layout.parameters.")
    return snapshot.arrays[key][0]


def _points_digest(snapshot: Snapshot) -> tuple[int, int]:
    """Return enough of a frame's points to tell whether another frame has the same ones."""
    points = snapshot.points.astype(np.float64) + 0.0  # adding 0 turns -0 into 0
    return len(points), zlib.crc32(points.tobytes())


def _displacement(start: Snapshot, later: Snapshot) -> np.ndarray | None:
    """Return the displacement [N, 3] from ``start`` to ``later``, or None if only the rounding differs."""
    remedy = "Resample the frames onto one mesh."
    if len(later.points) != len(start.points):
        counts = f"{len(later.points)} points, but the first frame has {len(start.points)}"
        raise DataError(f"{later.where} has {counts}. A mesh may move, but must keep its points and cells. {remedy}")
    moves = later.points.astype(np.float64) - start.points
    if np.abs(moves).max() <= 1e-7 * np.ptp(start.points, axis=0).max():
        return None
    is_narrowed = start.points.dtype != later.points.dtype  # one frame may be the other in single precision
    if is_narrowed and np.array_equal(start.points.astype(np.float32), later.points.astype(np.float32)):
        return None
    if not _have_the_same_cells(start, later):
        cause = "A mesh that moves can be read only with its cells, which must stay the same."
        raise DataError(f"{later.where} has other positions than the first frame, or another order. {cause} {remedy}")
    return moves


def _have_the_same_cells(start: Snapshot, later: Snapshot) -> bool:
    if start.mesh is None or later.mesh is None:
        return False
    first, second = (mesh.dataset.cast_to_unstructured_grid() for mesh in (start.mesh, later.mesh))
    # A cloud of single vertices has the same cells in whatever order its points are.
    joins_points = len(first.cell_connectivity) > first.n_cells
    return joins_points and np.array_equal(first.cell_connectivity, second.cell_connectivity)
