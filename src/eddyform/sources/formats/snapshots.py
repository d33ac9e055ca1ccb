"""Formats that store a mesh and named arrays for each frame: OpenFOAM, VTK and CSV."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from torch import Tensor

from eddyform.core.errors import DataError, listed
from eddyform.geometry.mesh import Mesh
from eddyform.sources.cases import find_cases, find_splits, fingerprint_of, kept_frames
from eddyform.sources.coordinates import as_tensor, channel_names, grid_shape, named_fields, spanned_axes
from eddyform.sources.formats.frame_files import cases_in, check_gaps
from eddyform.sources.layout import Entry, Layout, entries_of
from eddyform.sources.memory import Notices, Recent
from eddyform.sources.parameters import ParameterFiles, picked
from eddyform.sources.source import Source


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """One frame: ``points`` [N, 3] and ``arrays`` of [N, k]. ``where`` is its file or folder, for messages."""

    where: str
    points: np.ndarray
    arrays: dict[str, np.ndarray]
    parameters: dict[str, np.ndarray] = field(default_factory=dict)
    mesh: Mesh | None = None

    def gathered(self, name: str, entry: Entry) -> np.ndarray:
        """[N, k] the components that an entry asks for."""
        if missing := [key for key in entry.keys_or(name) if key not in self.arrays]:
            remedy = "Restore it, or choose what to read with layout.fields or layout.first_frame."
            raise DataError(
                f"{self.where} has no field '{missing[0]}'. It has {listed(self.arrays) or 'none'}. {remedy}"
            )
        values = np.concatenate([self.arrays[key] for key in entry.keys_or(name)], axis=1)
        if entry.components and max(entry.components) >= values.shape[1]:
            problem = f"{name} has components 0 to {values.shape[1] - 1}, not {entry.components}"
            raise DataError(f"{self.where}: {problem}. Correct the layout.")
        return values[:, entry.components] if entry.components else values


class Series(Protocol):
    """The frames of one case, from ``first_frame`` unless the layout says otherwise."""

    first_frame: int

    @property
    def stamps(self) -> list[float]:
        """The time of each frame, or the number in its file's name."""

    @property
    def timed(self) -> bool:
        """Whether the stamps are times."""

    def read(self, step: int) -> Snapshot: ...

    def files(self) -> list[Path]: ...


OpenSeries = Callable[[Path, Layout, Notices], Series]


class SnapshotSource(Source):
    """The first case decides the fields and the dimension, and the others are held to it as they are read."""

    def __init__(
        self, path: Path, places: dict[str, Path], open_series: OpenSeries, layout: Layout, targets_optional: bool
    ) -> None:
        self.origin, self.cases = str(path), list(places)
        self.splits = find_splits(path, self.cases)
        self._places, self._open_series, self._layout = places, open_series, layout
        self._notices = Notices()
        self._parameter_files = ParameterFiles(path, layout, self._notices)
        self._open: Recent[tuple[Series, range]] = Recent(8)
        self._starts: Recent[Snapshot] = Recent(2)
        self._checksums: dict[str, tuple[int, int]] = {}

        series, steps = self._series(self.cases[0])
        start = self._start(self.cases[0])
        later = [series.read(step) for step in sorted({*steps[1:2], *steps[1:][-1:]})]
        self._axes = (0, 1, 2) if layout.keep_flat_axes else spanned_axes(start.points)
        self._entries = self._choose_fields(start, later, targets_optional)
        self._static: list[str] = []
        self._widths: dict[str, int] = {}
        self._planar: list[str] = []
        channels = {}
        for name, entry in self._entries.items():
            having = [each for each in (start, *later) if set(entry.keys_or(name)) <= set(each.arrays)] or [start]
            samples = [each.gathered(name, entry) for each in having]
            if later and len(having) == 1 and having[0] is start:
                self._static.append(name)
            self._widths[name] = width = samples[0].shape[1]
            channels[name] = channel_names(name, width, self._axes)
            if width == 3 and not entry.components and all(map(self._lies_in_the_mesh, samples)):
                self._planar.append(name)
                channels[name] = tuple(channels[name][axis] for axis in self._axes)
        self.fields = named_fields(start.where, channels, len(self._axes), self._static)

    def num_frames(self, case: str) -> int:
        return len(self._series(case)[1])

    def positions(self, case: str) -> Tensor:
        start = self._start(case)
        if not set(spanned := spanned_axes(start.points)) <= set(self._axes):
            spans = f"spans {_letters(spanned)}, but {self.cases[0]} only {_letters(self._axes)}"
            raise DataError(f"{start.where} {spans}. Move it away, or write layout: {{keep_flat_axes: true}}.")
        return as_tensor([start.points[:, self._axes]], len(start.points))

    def frame(self, case: str, step: int) -> Tensor:
        series, steps = self._series(case)
        snapshot = self._start(case) if step == 0 else series.read(steps[step])
        holders = {name: self._start(case) if name in self._static else snapshot for name in self._entries}
        columns = [self._values(holder, name) for name, holder in holders.items()]
        self._check_mesh(case, snapshot)
        used = _keys(self._entries) | _keys(entries_of(self._layout.parameters or []))
        why = "not in layout.fields" if self._layout.fields is not None else f"not throughout {self.cases[0]}"
        self._notices.skipped(snapshot.where, [key for key in snapshot.arrays if key not in used], why)
        return as_tensor(columns, len(snapshot.points))

    def parameters(self, case: str) -> dict[str, float]:
        start = self._start(case)
        stored = dict(start.parameters)
        for name, entry in entries_of(self._layout.parameters or []).items():
            keys = entry.keys_or(name)
            if all(key in start.parameters or key in start.arrays for key in keys):
                values = [start.parameters[key] if key in start.parameters else _uniform(start, key) for key in keys]
                stored[name] = picked(values, entry.components)
        return self._parameter_files.merged(case, self._places[case], stored)

    def grid(self, case: str) -> tuple[int, ...] | None:
        return grid_shape(self.positions(case).numpy())

    def times(self, case: str) -> Sequence[float] | None:
        series, steps = self._series(case)
        return series.stamps[steps.start :] if series.timed else None

    def fingerprint(self, case: str) -> str:
        place = self._places[case]
        # Not the open series, which would miss frames that have been added since.
        files = self._open_series(place, self._layout, self._notices).files()
        read_as = replace(self._layout, fields=dict(self._entries))
        return fingerprint_of([*files, *self._parameter_files.paths(place)], (read_as, self.channels, self._axes))

    def mesh(self, case: str) -> Mesh | None:
        if (mesh := self._start(case).mesh) is None:
            return None
        dataset = mesh.dataset.copy(deep=True)
        dataset.clear_data()
        return replace(mesh, dataset=dataset, axes=self._axes)

    def _series(self, case: str) -> tuple[Series, range]:
        def load() -> tuple[Series, range]:
            place, first = self._places[case], self._layout.first_frame
            series = self._open_series(place, self._layout, self._notices)
            steps = kept_frames(place, len(series.stamps), series.first_frame if first is None else first)
            check_gaps(place, series.stamps[steps.start :], series.timed)
            return series, steps

        return self._open.get(case, load)

    def _start(self, case: str) -> Snapshot:
        series, steps = self._series(case)
        return self._starts.get(case, lambda: series.read(steps[0]))

    def _choose_fields(self, start: Snapshot, later: list[Snapshot], targets_optional: bool) -> dict[str, Entry]:
        if self._layout.fields is None:
            taken = _keys(entries_of(self._layout.parameters or []))
            names = [name for each in later or [start] for name in each.arrays if name not in taken]
            once = [name for name in start.arrays if name not in (*names, *taken)]
            self._notices.skipped(
                start.where, once, "only in the first frame; layout.fields can make it a static field"
            )
            return entries_of(list(dict.fromkeys(names)))
        stored = {name for each in (start, *later) for name in each.arrays}
        entries = entries_of(self._layout.fields)
        if targets_optional or not stored:
            return {name: entry for name, entry in entries.items() if set(entry.keys_or(name)) <= stored}
        return entries

    def _lies_in_the_mesh(self, vectors: np.ndarray) -> bool:
        """Whether [N, 3] vectors have only a solver's noise across a flat mesh. NaN is left to be found by others."""
        size = np.abs(vectors.astype(np.float64))
        return not (np.delete(size, self._axes, axis=1) > 1e-5 * size.max()).any()

    def _values(self, snapshot: Snapshot, name: str) -> np.ndarray:
        values = snapshot.gathered(name, self._entries[name])
        if values.shape[1] != self._widths[name]:
            problem = f"{name} has {values.shape[1]} components, but {self._widths[name]} in {self.cases[0]}"
            raise DataError(f"{snapshot.where}: {problem}. Correct the file, or move it away.")
        if name not in self._planar:
            return values
        if not self._lies_in_the_mesh(values):
            remedy = f"To read all of it, write {name}: {{components: [0, 1, 2]}} in layout.fields."
            raise DataError(
                f"{snapshot.where}: {name} points out of the flat mesh, unlike in {self.cases[0]}. {remedy}"
            )
        return values[:, self._axes]

    def _check_mesh(self, case: str, snapshot: Snapshot) -> None:
        # A checksum for each case spares reading its first frame again for every other.
        if case not in self._checksums:
            self._checksums[case] = _checksum(self._start(case).points)
        (count, digest), (first_count, first_digest) = _checksum(snapshot.points), self._checksums[case]
        if (count, digest) != (first_count, first_digest):
            found = f"{count} points, but the first frame has {first_count}"
            found = "other positions than the first frame, or another order" if count == first_count else found
            remedy = "A mesh that moves or changes cannot be read. Resample the frames onto one mesh."
            raise DataError(f"{snapshot.where} has {found}. {remedy}")


def _checksum(points: np.ndarray) -> tuple[int, int]:
    return len(points), zlib.crc32((points.astype(np.float32) + 0.0).tobytes())  # adding 0 turns -0 into 0


def _keys(entries: dict[str, Entry]) -> set[str]:
    return {key for name, entry in entries.items() for key in entry.keys_or(name)}


def _letters(axes: Sequence[int]) -> str:
    return ", ".join("xyz"[axis] for axis in axes)


def _uniform(snapshot: Snapshot, key: str) -> np.ndarray:
    if np.ptp(snapshot.arrays[key].astype(np.float64), axis=0).any():
        raise DataError(f"{snapshot.where}: {key} differs between points. Take it out of layout.parameters.")
    return snapshot.arrays[key][0]


def open_frame_files(path: Path, name: str, series: OpenSeries, layout: Layout, targets_optional: bool) -> Source:
    """The cases of the format ``name``, each of which is one file or a folder with a file for each frame."""
    notices = Notices()
    cases = find_cases(path, lambda folder: cases_in(folder, name, layout, notices))
    return SnapshotSource(path, cases, series, layout, targets_optional)
