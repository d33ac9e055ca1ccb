"""Simulations stored as arrays: a file per case, a folder of .npy files, or many cases in one file."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.data.formats import well
from eddyform.data.formats.archives import LONE_KEY, Archive, open_archive
from eddyform.data.formats.array_layout import bind, complete, named_axes
from eddyform.data.formats.cases import contents, files_of, find_cases, find_splits, fingerprint_of, kept_frames
from eddyform.data.formats.geometry import as_tensor, channel_names, grid_points, grid_shape, unique_channels
from eddyform.data.formats.layout import Layout, entries_of
from eddyform.data.formats.memory import Notices, Recent
from eddyform.data.formats.optional import import_pyvista
from eddyform.data.formats.parameters import ParameterFiles
from eddyform.data.formats.views import Contents
from eddyform.data.source import Mesh, Source


class ArraySource(Source):
    """NumPy, HDF5 and PyTorch files, or The Well's if that is the layout's format."""

    def __init__(self, path: Path, layout: Layout, targets_optional: bool = False) -> None:
        self.origin = str(path)
        self._given = self._layout = layout
        self._notices = Notices()
        self._open: Recent[Contents] = Recent(4)
        keys = [key for name, entry in entries_of(layout.fields or []).items() for key in entry.keys_or(name)]
        self._npy_is_case = LONE_KEY in keys
        places = find_cases(path, self._cases_in)
        first = next(iter(places.values()))
        if layout.format == "well":
            self._layout = well.complete(self._files(first)[0], layout, targets_optional)
        else:
            self._layout = complete(first, self._archive(first), layout, targets_optional)
        self._places = {name: (place, 0) for name, place in places.items()}
        if layout.format == "well" or "case" in named_axes(self._layout):
            counts = {name: self._contents(place).sizes.get("case", 1) for name, place in places.items()}
            self._places = {f"{name}_{i}": (places[name], i) for name, count in counts.items() for i in range(count)}
        self.cases = list(self._places)
        self.splits = find_splits(path, self.cases)
        self._parameter_files = ParameterFiles(path, layout, self._notices)

        found = self._contents(first)
        self._widths = {name: sum(view.width for view in views) for name, views in found.fields.items()}
        self._dimensions = sum(view.width for view in found.positions) or len(found.space)
        channels = {name: channel_names(name, width, range(self._dimensions)) for name, width in self._widths.items()}
        self.fields = unique_channels(first, channels)
        self.vectors = {name: names for name, names in channels.items() if len(names) > 1}
        if "time" in found.sizes:
            static = [name for name, views in found.fields.items() if "time" not in views[0].sizes]
            self.static_fields = tuple(channel for name in static for channel in channels[name])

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
        pyvista = import_pyvista("Writing VTK files")
        points, cells = self.positions(case).double().numpy(), view.read(index)
        kinds = {2: "LINE", 3: "TRIANGLE", 4: "TETRA" if self._dimensions == 3 else "QUAD", 8: "HEXAHEDRON"}
        if view.width not in kinds or cells.min() < 0 or cells.max() >= len(points):
            wanted = f"(cells, 2, 3, 4 or 8) with indices from 0 to {len(points) - 1}"
            raise DataError(f"{view.label} must be {wanted}. Correct it, or remove layout.cells.")
        padded = np.pad(points, ((0, 0), (0, 3 - self._dimensions)))
        dataset = pyvista.UnstructuredGrid({pyvista.CellType[kinds[view.width]]: cells.astype(np.int64)}, padded)
        return Mesh(dataset=dataset, axes=tuple(range(self._dimensions)))

    def _cases_in(self, folder: Path) -> list[Path]:
        files, folders = files_of(folder, "arrays", self._given, self._notices), contents(folder)[1]
        filled = [each for each in folders if files_of(each, "arrays", self._given, self._notices)]
        loose = [] if self._npy_is_case else [file for file in files if file.suffix.lower() == ".npy"]
        whole = [file for file in files if self._npy_is_case or file.suffix.lower() != ".npy"]
        cases = max(whole, filled, [folder] * bool(loose), key=len)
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
            if self._layout.format == "well":
                found = well.bind(self._files(place)[0], self._layout)
            else:
                found = bind(place, self._archive(place), self._layout)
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
