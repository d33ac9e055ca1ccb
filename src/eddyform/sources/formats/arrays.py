"""Simulations stored as arrays: a file per case, a folder of .npy files, or many cases in one file."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.geometry.mesh import Mesh, mesh_of_cells
from eddyform.sources.cases import contents, files_of, find_cases, find_splits, fingerprint_of, kept_frames
from eddyform.sources.coordinates import as_tensor, channel_names, grid_points, grid_shape, named_fields
from eddyform.sources.formats.archives import LONE_KEY, Archive, open_archive
from eddyform.sources.formats.array_layout import bind, complete, named_axes
from eddyform.sources.formats.views import Contents
from eddyform.sources.layout import Layout, entries_of
from eddyform.sources.memory import Notices, Recent
from eddyform.sources.parameters import ParameterFiles
from eddyform.sources.source import Source


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    return ArraySource(path, replace(layout, format="arrays"), targets_optional)


class ArraySource(Source):
    """NumPy, HDF5 and PyTorch files. A subclass may give their arrays their meaning in another way."""

    is_many_cases_per_file = False

    def __init__(self, path: Path, layout: Layout, targets_optional: bool = False) -> None:
        self.origin = str(path)
        self._given = self._layout = layout
        self._notices = Notices()
        self._open: Recent[Contents] = Recent(4)
        keys = [key for name, entry in entries_of(layout.fields or []).items() for key in entry.keys_or(name)]
        self._npy_is_case = LONE_KEY in keys
        places = find_cases(path, self._cases_in)
        first = next(iter(places.values()))
        self._layout = self._completed(first, layout, targets_optional)
        self._places = {name: (place, 0) for name, place in places.items()}
        if self.is_many_cases_per_file or "case" in named_axes(self._layout):
            counts = {name: self._contents(place).sizes.get("case", 1) for name, place in places.items()}
            self._places = {f"{name}_{i}": (places[name], i) for name, count in counts.items() for i in range(count)}
        self.cases = list(self._places)
        self.splits = find_splits(path, self.cases)
        self._parameter_files = ParameterFiles(path, layout, self._notices)

        found = self._contents(first)
        self._widths = {name: sum(view.width for view in views) for name, views in found.fields.items()}
        self._dimensions = sum(view.width for view in found.positions) or len(found.space)
        channels = {name: channel_names(name, width, range(self._dimensions)) for name, width in self._widths.items()}
        static = [
            name for name, views in found.fields.items() if "time" in found.sizes and "time" not in views[0].sizes
        ]
        self.fields = named_fields(first, channels, self._dimensions, static)

    def num_frames(self, case: str) -> int:
        return len(self._steps(case))

    def positions(self, case: str) -> Tensor:
        place, index = self._places[case]
        found = self._contents(place)
        if not found.positions:
            # i / n puts the points of a coarse grid among those of one that is twice as fine.
            points = grid_points([np.arange(size) / size for size in found.space.values()]).astype(np.float32)
            return as_tensor([points], len(points))
        columns = []
        for view in found.positions:
            shape = [view.sizes.get(axis, 1) for axis in found.space]
            columns.append(_per_point(view.read(index).reshape(*shape, -1), found))
        positions = as_tensor(columns, len(columns[0]))
        if positions.shape[1] != self._dimensions:
            problem = f"gives {positions.shape[1]} coordinates, but {self.cases[0]} has {self._dimensions}"
            raise DataError(f"{found.positions[0].label} {problem}. Correct the file, or move it away.")
        return positions

    def frame(self, case: str, step: int) -> Tensor:
        place, index = self._places[case]
        found, stored = self._contents(place), self._steps(case)[step]
        columns = []
        for name, expected in self._widths.items():
            views = found.fields[name]
            if (width := sum(view.width for view in views)) != expected:
                problem = f"has {width} components, but {expected} in {self.cases[0]}"
                raise DataError(f"{views[0].label} {problem}. Correct the file, or move it away.")
            columns += [_per_point(view.read(index, stored), found) for view in views]
        return as_tensor(columns, math.prod(found.space.values()))

    def parameters(self, case: str) -> dict[str, float]:
        place, index = self._places[case]
        stored = {
            name: np.concatenate([view.read(index) for view in views])
            for name, views in self._contents(place).parameters.items()
        }
        return self._parameter_files.merged(case, place, stored)

    def grid(self, case: str) -> tuple[int, ...] | None:
        return grid_shape(self.positions(case).numpy())

    def times(self, case: str) -> Sequence[float] | None:
        place, index = self._places[case]
        if (view := self._contents(place).times) is None:
            return None
        return [float(time) for time in view.read(index, slice(self._steps(case).start, None)).ravel()]

    def fingerprint(self, case: str) -> str:
        place, _ = self._places[case]
        return fingerprint_of([*self._files(place), *self._parameter_files.paths(place)], self._layout)

    def mesh(self, case: str) -> Mesh | None:
        place, index = self._places[case]
        if (view := self._contents(place).cells) is None:
            return None
        return mesh_of_cells(self.positions(case).double().numpy(), view.read(index), view.label)

    def _completed(self, place: Path, layout: Layout, targets_optional: bool) -> Layout:
        return complete(place, self._archive(place), layout, targets_optional)

    def _bound(self, place: Path) -> Contents:
        return bind(place, self._archive(place), self._layout)

    def _cases_in(self, folder: Path) -> list[Path]:
        files, folders = files_of(folder, "arrays", self._given, self._notices), contents(folder)[1]
        filled = [each for each in folders if files_of(each, "arrays", self._given, self._notices)]
        loose = [] if self._npy_is_case else [file for file in files if file.suffix.lower() == ".npy"]
        whole = [file for file in files if self._npy_is_case or file.suffix.lower() != ".npy"]
        cases = max(whole, filled, [folder] if loose else [], key=len)
        kept = {*cases, *(loose if cases == [folder] else [])}
        self._notices.skipped(folder, [each.name for each in (*files, *folders) if each not in kept], "not a case")
        return cases

    def _files(self, place: Path) -> list[Path]:
        if not place.is_dir():
            return [place]
        files = files_of(place, "arrays", self._given, self._notices)
        if len(files) != 1 and not (files and all(file.suffix.lower() == ".npy" for file in files)):
            remedy = "Stack frames into one (T, N, C) array per field, or choose a file with layout.files."
            raise DataError(f"{place} holds {len(files)} array files. A case is one file, or .npy files. {remedy}")
        return files

    def _archive(self, place: Path) -> Archive:
        files = self._files(place)
        return open_archive(files, place.is_dir() and files[0].suffix.lower() == ".npy" and not self._npy_is_case)

    def _contents(self, place: Path) -> Contents:
        def load() -> Contents:
            found = self._bound(place)
            for why, keys in found.unused.items():
                self._notices.skipped(place, keys, why)
            return found

        return self._open.get(place, load)

    def _steps(self, case: str) -> range:
        place, _ = self._places[case]
        sizes = self._contents(place).sizes
        return kept_frames(place, sizes["time"], self._layout.first_frame) if "time" in sizes else range(1)


def _per_point(values: np.ndarray, found: Contents) -> np.ndarray:
    """[*space, k] as [N, k]. An axis of length 1 stands for values that do not vary along it."""
    return np.broadcast_to(values, (*found.space.values(), values.shape[-1])).reshape(-1, values.shape[-1])
