"""One mesh: a region of a whole case, or one processor's share of it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.formats.openfoam.faces import Faces, read_faces
from eddyform.sources.formats.openfoam.folders import MeshHistory
from eddyform.sources.formats.openfoam.poly_mesh import (
    Patch,
    check_complete,
    is_single_precision_enough,
    precise_points,
    read_patches,
)
from eddyform.sources.formats.openfoam.tokens import on_disk
from eddyform.sources.formats.openfoam.vtk_reader import INTERIOR, VtkReader, read_rewritten
from eddyform.sources.memory import LruCache


@dataclass(frozen=True, kw_only=True)
class Cells:
    """A pyvista grid without data, its points [P, 3] and the centres [N, 3] of its cells, as float64."""

    grid: Any
    points: np.ndarray
    centres: np.ndarray


class Piece:
    """The mesh of ``region`` in ``root``, which is ``case`` or one of its processor folders."""

    def __init__(self, case: Path, root: Path, region: str, history: MeshHistory) -> None:
        self.case, self.root, self.history = case, root, history
        self._region = region
        self._reader: VtkReader | None = None
        self._cells: LruCache[Cells] = LruCache(1)
        self._patches: LruCache[dict[str, Patch]] = LruCache(1)
        self._faces: LruCache[dict[str, Faces]] = LruCache(2)

    def folder(self, name: str) -> Path:
        return self.root / name / self._region

    def patches(self, time: float) -> dict[str, Patch]:
        folder = self.history.folder("boundary", time)
        return self._patches.get(folder, lambda: read_patches(folder, self.case))

    def cells(self, time: float) -> Cells:
        return self._cells.get(self.history.folder("points", time), lambda: self._cells_of(self._mesh(time), time))

    def faces(self, time: float, patches: Collection[str]) -> dict[str, Faces]:
        def read() -> dict[str, Faces]:
            cells, files = self.cells(time), self.history.files(time)
            return read_faces(files, len(cells.points), len(cells.centres), patches, self.patches(time))

        return self._faces.get((self.history.folder("faces", time), *patches), read) if patches else {}

    def _mesh(self, time: float) -> Any:
        self._reader = self._reader or VtkReader(self.root, self._region)
        blocks = self._reader.read(time, (), [INTERIOR])
        if blocks.has_errors or INTERIOR not in blocks.datasets:
            self._reader = None  # or it would hand back the same empty data next time, without complaining
            # The fault may lie in another region or another time folder, which are not in this copy.
            blocks = read_rewritten(self.history.files(time), {}, (), [INTERIOR])
        if blocks.has_errors or not getattr(blocks.datasets.get(INTERIOR), "n_cells", 0):
            files = self.history.files(time)
            for path in files.values():
                check_complete(path)
            named = re.search(rf"polyMesh/({'|'.join(files)})", blocks.cause)
            blamed = on_disk(files[named[1]]) if named else files["faces"].parent
            cause = re.sub(r" of \S+/polyMesh/\S+:", ":", blocks.cause)
            raise DataError(f"{blamed} is unreadable ({cause}). Check the mesh with checkMesh, or write it again.")
        return blocks.datasets[INTERIOR]

    def _cells_of(self, dataset: Any, time: float) -> Cells:
        from vtkmodules.util.numpy_support import numpy_to_vtk
        from vtkmodules.vtkCommonCore import vtkPoints

        folder, rounded = self.history.folder("points", time), np.asarray(dataset.points)
        # Parsing the points again takes as long as VTK takes for the whole mesh. A motion may be arbitrarily small.
        if self.history.times_with("points") or not is_single_precision_enough(rounded):
            points = precise_points(folder)
        else:
            points = rounded.astype(np.float64)
        if points.shape != rounded.shape:
            raise DataError(f"{folder / 'points'} does not fit the other files of the mesh. Check it with checkMesh.")
        grid, new_points = type(dataset)(), vtkPoints()
        grid.CopyStructure(dataset)
        # The points need a new object, since the reader goes on using its own.
        new_points.SetData(numpy_to_vtk(points, deep=True))
        grid.SetPoints(new_points)
        return Cells(grid=grid, points=points, centres=np.array(grid.cell_centers(vertex=False).points))
