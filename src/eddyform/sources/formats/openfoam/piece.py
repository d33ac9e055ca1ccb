"""One mesh and the values on it: a region of a whole case, or one processor's share of that."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.sources.coordinates import spanned_axes
from eddyform.sources.formats.openfoam.conditions import Condition, Side, condition_of, face_values
from eddyform.sources.formats.openfoam.dictionary import Unexpandable
from eddyform.sources.formats.openfoam.field_file import LATER_START, FieldFile
from eddyform.sources.formats.openfoam.folders import Frame, MeshHistory
from eddyform.sources.formats.openfoam.poly_mesh import Patch, check_complete, points_in, read_patches, read_zones
from eddyform.sources.formats.openfoam.tokens import on_disk
from eddyform.sources.formats.openfoam.vtk_reader import INTERIOR, Faces, read_faces, read_with_vtk, unit_vectors
from eddyform.sources.memory import LruCache, WarnOnce
from eddyform.sources.reading import reading

_MOST_TILT = np.radians(1)  # of empty patches against a coordinate plane


@dataclass(frozen=True, kw_only=True)
class Block:
    """The cells, or the faces of a patch: a pyvista dataset, centres [N, 3], and values [N, k] for each field."""

    dataset: Any
    centres: np.ndarray
    arrays: dict[str, np.ndarray]


class Piece:
    """The mesh of ``region`` in ``root``, which is ``case`` or one of its processor folders."""

    def __init__(self, case: Path, root: Path, region: str, times: Sequence[str]) -> None:
        self.case, self._root, self._region = case, root, region
        self.history = MeshHistory(root, region, times)
        self._grids: LruCache[Any] = LruCache(1)
        self._cells: LruCache[Block] = LruCache(1)
        self._patches: LruCache[dict[str, Patch]] = LruCache(1)
        self._faces: LruCache[dict[str, Faces]] = LruCache(2)

    def folder(self, name: str) -> Path:
        return self._root / name / self._region

    def patches(self, time: float) -> dict[str, Patch]:
        folder = self.history.folder("boundary", time)
        return self._patches.get(folder, lambda: read_patches(folder, self.case))

    def cells(self, time: float) -> Block:
        return self._cells.get(self.history.folder("points", time), lambda: self._read_cells(time))

    def faces(self, time: float, patches: Collection[str]) -> dict[str, Faces]:
        def read() -> dict[str, Faces]:
            cells, files = self.cells(time), self.history.files(time)
            return read_faces(files, cells.dataset.n_points, len(cells.centres), patches, self.patches(time))

        return self._faces.get((self.history.folder("faces", time), *patches), read) if patches else {}

    def zones(self, time: float, zones: Collection[str], sets: Collection[str]) -> dict[str, Any]:
        """Return the grid of each of the ``zones`` and ``sets`` that has cells here."""
        folder, grid = self.history.folder("faces", time), self.cells(time).dataset
        with reading(folder, "a mesh with readable zones"):
            cells = read_zones(folder, self.case, zones, sets)
        # A zone or a set may be left over from an earlier mesh.
        fitting = {name: labels for name, labels in cells.items() if labels.max() < grid.n_cells}
        return {name: grid.extract_cells(labels) for name, labels in fitting.items()}

    def read_blocks(
        self, frame: Frame, fields: Mapping[str, FieldFile], patches: Mapping[str, Patch], warn: WarnOnce
    ) -> dict[str, Block]:
        """Return a block for ``INTERIOR`` and for each of ``patches``."""
        interiors = {name: field.interior() for name, field in fields.items()}
        conditions = {name: _conditions(field, patches, warn) for name, field in fields.items() if field.has_boundary}
        cells = self.cells(frame.time)
        arrays = {name: fields[name].rows(values, len(cells.centres), "cells") for name, values in interiors.items()}
        blocks = {INTERIOR: replace(cells, arrays=arrays)}
        sides, points = {}, np.asarray(cells.dataset.points)
        for patch, faces in self.faces(frame.time, list(patches)).items():
            centres, areas = faces.centres_and_areas(points)
            normals = unit_vectors(areas)
            distances = ((centres - cells.centres[faces.cells]) * normals).sum(axis=1, keepdims=True)
            sides[patch] = Side(cells=faces.cells, normals=normals, distances=distances)
            blocks[patch] = Block(dataset=faces.surface(points), centres=centres, arrays={})
        has_rotating_frame = any((self.case / "constant").glob("**/MRFProperties"))
        for name, by_patch in conditions.items():
            for patch, condition in by_patch.items():
                if condition.kind == "noSlip" and has_rotating_frame:
                    why = "in an MRF zone they turn, and the file stores no values"
                    warn.once(fields[name].path, f"the patches with noSlip go without {name}, since {why}")
                    continue
                behind, given = sides[patch].cells, None
                if condition.given is not None:
                    given = fields[name].rows(condition.given, len(behind), f"faces of {patch}")
                if (values := face_values(condition, given, arrays[name], patches[patch], sides)) is None:
                    lack = f"{name} stores no values on {patch} ({condition.kind})"
                    if frame.time != 0:
                        warn.once(fields[name].path, f"{lack}, so that patch goes without it")
                        continue
                    warn.once(fields[name].path, f"{lack}, so at the start those of the cells beside it stand in")
                    values = arrays[name][behind]
                blocks[patch].arrays[name] = values
        return blocks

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

    def _read_cells(self, time: float) -> Block:
        # A mesh that moves keeps its cells, so VTK reads them once.
        dataset = self._grids.get(self.history.folder("faces", time), lambda: self._read_grid(time))
        has_motion = bool(self.history.times_with["points"])
        points = points_in(self.history.folder("points", time), np.asarray(dataset.points), has_motion=has_motion)
        grid = type(dataset)()
        grid.CopyStructure(dataset)
        # The points need a new object, since the other frames share the old one.
        grid.SetPoints(import_pyvista("Reading OpenFOAM cases").vtk_points(points))
        return Block(dataset=grid, centres=np.array(grid.cell_centers(vertex=False).points), arrays={})


def _conditions(field: FieldFile, patches: Mapping[str, Patch], warn: WarnOnce) -> dict[str, Condition]:
    """Return the condition on each patch. One that cannot be expanded is left out, so the others can be read."""
    conditions = {}
    for name, patch in patches.items():
        try:
            conditions[name] = condition_of(field, patch)
        except Unexpandable as cause:
            problem = f"the patch {name} goes without {field.path.name}, which cannot be expanded there"
            warn.once(field.path, f"{problem}: {cause}. {LATER_START}")
    return conditions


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
        faces.centres_and_areas(np.asarray(piece.cells(time).dataset.points))[1]
        for piece, patches in empty.items()
        for faces in piece.faces(time, [patch.name for patch in patches]).values()
    ]
    areas = np.abs(np.concatenate(areas_by_patch))
    flat = set(areas.argmax(axis=1).tolist())
    is_upright = areas.max(axis=1).sum() >= np.cos(_MOST_TILT) * np.linalg.norm(areas, axis=1).sum()
    return tuple(axis for axis in range(3) if axis not in flat) if is_upright and len(flat) == num_flat else ()
