"""One mesh: a region of a whole case, or one processor's share of it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.sources.coordinates import spanned_axes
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
from eddyform.sources.formats.openfoam.vtk_reader import INTERIOR, read_with_vtk
from eddyform.sources.memory import LruCache

_MOST_TILT = np.radians(1)  # of empty patches against a coordinate plane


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
        self._grids: LruCache[Any] = LruCache(1)
        self._cells: LruCache[Cells] = LruCache(1)
        self._patches: LruCache[dict[str, Patch]] = LruCache(1)
        self._faces: LruCache[dict[str, Faces]] = LruCache(2)

    def folder(self, name: str) -> Path:
        return self.root / name / self._region

    def patches(self, time: float) -> dict[str, Patch]:
        folder = self.history.folder("boundary", time)
        return self._patches.get(folder, lambda: read_patches(folder, self.case))

    def cells(self, time: float) -> Cells:
        return self._cells.get(self.history.folder("points", time), lambda: self._read_cells(time))

    def faces(self, time: float, patches: Collection[str]) -> dict[str, Faces]:
        def read() -> dict[str, Faces]:
            cells, files = self.cells(time), self.history.files(time)
            return read_faces(files, len(cells.points), len(cells.centres), patches, self.patches(time))

        return self._faces.get((self.history.folder("faces", time), *patches), read) if patches else {}

    def _read_grid(self, time: float) -> Any:
        files = self.history.files(time)
        datasets, cause = read_with_vtk(files, [INTERIOR], {})
        if cause.startswith("error") or INTERIOR not in datasets or not datasets[INTERIOR].n_cells:
            for path in files.values():
                check_complete(path)
            named = re.search(rf"polyMesh/({'|'.join(files)})", cause)
            blamed = on_disk(files[named[1]]) if named else files["faces"].parent
            cause = re.sub(r" of \S+/polyMesh/\S+:", ":", cause)
            raise DataError(f"{blamed} is unreadable ({cause}). Check the mesh with checkMesh, or write it again.")
        return datasets[INTERIOR]

    def _read_cells(self, time: float) -> Cells:
        # A mesh that moves keeps its cells, so VTK reads them once.
        dataset = self._grids.get(self.history.folder("faces", time), lambda: self._read_grid(time))
        folder, rounded = self.history.folder("points", time), np.asarray(dataset.points)
        # Parsing the points again takes as long as VTK takes for the whole mesh. A motion may be arbitrarily small.
        if self.history.times_with("points") or not is_single_precision_enough(rounded):
            points = precise_points(folder)
        else:
            points = rounded.astype(np.float64)
        if points.shape != rounded.shape:
            raise DataError(f"{folder / 'points'} does not fit the other files of the mesh. Check it with checkMesh.")
        grid = type(dataset)()
        grid.CopyStructure(dataset)
        # The points need a new object, since the other frames share the old one.
        grid.SetPoints(import_pyvista("Reading OpenFOAM cases").vtk_points(points))
        return Cells(grid=grid, points=points, centres=np.array(grid.cell_centers(vertex=False).points))


def axes_across_empty_patches(pieces: Sequence[Piece], time: float, centres: np.ndarray) -> tuple[int, ...]:
    """Return the axes that are solved for, or none if no patch has the type ``empty``, or those are tilted."""
    empty = {
        piece: [patch for patch in piece.patches(time).values() if patch.kind == "empty" and patch.num_faces]
        for piece in pieces
    }
    # Each cell has two empty faces for each direction that is not solved for.
    num_empty_faces = sum(patch.num_faces for patches in empty.values() for patch in patches)
    num_flat, rest = divmod(num_empty_faces, 2 * len(centres))
    if rest or num_flat not in (1, 2):
        return ()
    # This settles nearly every case without a look at the faces, for which VTK reads the mesh again.
    if len(spanned := spanned_axes(centres)) == 3 - num_flat:
        return spanned
    areas_by_patch = [
        faces.centres_and_areas(piece.cells(time).points)[1]
        for piece, patches in empty.items()
        for faces in piece.faces(time, [patch.name for patch in patches]).values()
    ]
    areas = np.abs(np.concatenate(areas_by_patch))
    flat = set(areas.argmax(axis=1).tolist())
    is_upright = areas.max(axis=1).sum() >= np.cos(_MOST_TILT) * np.linalg.norm(areas, axis=1).sum()
    return tuple(axis for axis in range(3) if axis not in flat) if is_upright and len(flat) == num_flat else ()
