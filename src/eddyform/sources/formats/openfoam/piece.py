"""One mesh with its fields: a region of a whole case, or one processor's share of it."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.text import decode_text
from eddyform.sources.formats.openfoam.faces import Faces, read_faces
from eddyform.sources.formats.openfoam.field_file import FieldFile, read_field
from eddyform.sources.formats.openfoam.folders import MeshHistory
from eddyform.sources.formats.openfoam.frames import BEFORE_A_RUN, Frame
from eddyform.sources.formats.openfoam.poly_mesh import (
    Patch,
    check_complete,
    is_single_precision_enough,
    precise_points,
    read_patches,
)
from eddyform.sources.formats.openfoam.tokens import WIDTHS, Encoding, ValueList, read_bytes, stored
from eddyform.sources.formats.openfoam.vtk_reader import INTERIOR, Blocks, VtkReader, read_rewritten
from eddyform.sources.memory import Recent


@dataclass(frozen=True, kw_only=True)
class Cells:
    """A pyvista grid without data, its [P, 3] points and the [N, 3] centres of its cells, as float64."""

    grid: Any
    points: np.ndarray
    centres: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Lists:
    """The lists of values that are wanted of a field, by ``INTERIOR`` or the name of a patch.

    Attributes:
        are_in_place: VTK finds them in the file as it is.
    """

    field: FieldFile
    by_block: Mapping[str, ValueList]
    are_in_place: bool


class Piece:
    """The mesh of ``region`` in ``root``, which is ``case`` or one of its processor folders."""

    def __init__(self, case: Path, root: Path, region: str, history: MeshHistory) -> None:
        self.case, self.root, self.history = case, root, history
        self._region = region
        self._reader: VtkReader | None = None
        self._cells: Recent[Cells] = Recent(1)
        self._patches: Recent[dict[str, Patch]] = Recent(1)
        self._faces: Recent[dict[str, Faces]] = Recent(2)

    def folder(self, name: str) -> Path:
        return self.root / name / self._region

    def patches(self, time: float) -> dict[str, Patch]:
        folder = self.history.folder("boundary", time)
        return self._patches.get(folder, lambda: read_patches(folder, self.case))

    def cells(self, time: float) -> Cells:
        """Ask after ``lists``, with which VTK reads the mesh anyway."""
        return self._cells.get(self.history.folder("points", time), lambda: self._cells_of(self._mesh(time), time))

    def faces(self, time: float, patches: Collection[str]) -> dict[str, Faces]:
        def read() -> dict[str, Faces]:
            cells = self.cells(time)
            return read_faces(
                self.history.files(time), len(cells.points), len(cells.centres), patches, self.patches(time)
            )

        return self._faces.get((self.history.folder("faces", time), *patches), read) if patches else {}

    def lists(self, frame: Frame, wanted: Mapping[str, Lists]) -> dict[str, dict[str, np.ndarray]]:
        """[N, k] or [F, k] for each field and each of its blocks."""
        wanted = {name: each for name, each in wanted.items() if each.by_block}
        in_place = {name: each for name, each in wanted.items() if each.are_in_place}
        time = frame.time
        found = {} if frame.folder in BEFORE_A_RUN else self._lists_in_place(time, in_place)
        if others := {name: each for name, each in wanted.items() if name not in found}:
            self.cells(time)  # so that a damaged mesh is not blamed on a field
            found |= self._lists_rewritten(time, others)
        return found

    def _lists_in_place(self, time: float, wanted: Mapping[str, Lists]) -> dict[str, dict[str, np.ndarray]]:
        if not wanted:
            return {}
        misnamed = _misnamed({name: each.field for name, each in wanted.items()})
        wanted = {name: each for name, each in wanted.items() if name not in misnamed}
        blocks = self._read(time, wanted, {INTERIOR, *(block for each in wanted.values() for block in each.by_block)})
        if blocks.has_errors or INTERIOR not in blocks.datasets:
            return {}
        self._cells.get(self.history.folder("points", time), lambda: self._cells_of(blocks.datasets[INTERIOR], time))
        found = {name: _arrays(blocks, name, each) for name, each in wanted.items()}
        return {name: arrays for name, arrays in found.items() if arrays}

    def _lists_rewritten(self, time: float, wanted: Mapping[str, Lists]) -> dict[str, dict[str, np.ndarray]]:
        wanted = {name: self._with_whole_file(each) for name, each in wanted.items()}
        aliases = {name: f"field{number}" for number, name in enumerate(wanted)}
        files = {
            f"0/{aliases[name]}": _plain_file(aliases[name], each, self.patches(time)) for name, each in wanted.items()
        }
        names = {INTERIOR, *(block for each in wanted.values() for block in each.by_block)}
        blocks = read_rewritten(self.history.files(time), files, aliases.values(), names)
        found = {name: _arrays(blocks, aliases[name], each) for name, each in wanted.items()}
        for name in (name for name, arrays in found.items() if not arrays):
            if len(wanted) > 1:
                found |= self._lists_rewritten(time, {name: wanted[name]})  # alone, to have its own complaint
            else:
                raise self._unreadable(time, wanted[name], blocks)
        return found

    def _with_whole_file(self, lists: Lists) -> Lists:
        if lists.field.is_whole or not (field := read_field(lists.field.path, self.case, whole=True)):
            return lists
        if not isinstance(interior := field.interior(), ValueList):
            raise DataError(f"{field.path} has more than one internalField. Remove those that do not count.")
        return Lists(field=field, by_block={INTERIOR: interior}, are_in_place=False)

    def _unreadable(self, time: float, lists: Lists, blocks: Blocks) -> DataError:
        sizes = {name: each.num_faces for name, each in self.patches(time).items()}
        sizes[INTERIOR] = len(self.cells(time).centres)
        for block, values in lists.by_block.items():
            count = int(re.findall(rb"\d+", bytes(values.text[:64]))[0])
            if count != sizes[block]:
                place = "cells" if block == INTERIOR else f"faces of {block}"
                problem = f"has {count} values for the {sizes[block]} {place}, so it belongs to another mesh"
                return DataError(f"{lists.field.path} {problem}. Map it with mapFields, or solve the case again.")
        cause = re.sub(r"Error reading line \d+ of \S+ ", "", blocks.cause)
        return DataError(
            f"{lists.field.path} is unreadable ({cause}). Check that OpenFOAM reads it, or write it again."
        )

    def _read(self, time: float, fields: Collection[str], names: Collection[str]) -> Blocks:
        self._reader = self._reader or VtkReader(self.root, self._region)
        blocks = self._reader.read(time, fields, names)
        if blocks.has_errors:
            self._reader = None  # or it would hand back the same empty data next time, without complaining
        return blocks

    def _mesh(self, time: float) -> Any:
        blocks = self._read(time, (), [INTERIOR])
        if blocks.has_errors or INTERIOR not in blocks.datasets:
            # The fault may lie in another region or another time folder, which are not in this copy.
            blocks = read_rewritten(self.history.files(time), {}, (), [INTERIOR])
        if blocks.has_errors or not getattr(blocks.datasets.get(INTERIOR), "n_cells", 0):
            files = self.history.files(time)
            for path in files.values():
                check_complete(path)
            named = re.search(rf"polyMesh/({'|'.join(files)})", blocks.cause)
            blamed = stored(files[named[1]]) if named else files["faces"].parent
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
        grid, own_points = type(dataset)(), vtkPoints()
        grid.CopyStructure(dataset)
        # In an object of their own, since the reader goes on using its points.
        own_points.SetData(numpy_to_vtk(points, deep=True))
        grid.SetPoints(own_points)
        return Cells(grid=grid, points=points, centres=np.array(grid.cell_centers(vertex=False).points))


def _misnamed(fields: Mapping[str, FieldFile]) -> set[str]:
    """Those that VTK would mix up. It goes by the name in a header, which a copy of a field keeps."""
    names = {name: field.stated_name for name, field in fields.items()}
    for entry in os.scandir(next(iter(fields.values())).path.parent):
        name = entry.name.removesuffix(".gz")
        if name not in names and not name.startswith(".") and entry.is_file() and os.access(entry, os.R_OK):
            stated = re.search(rb'\bobject\s+"?([^\s;"]+)', read_bytes(Path(entry), 4096))
            names[name] = decode_text(stated[1]) if stated and stated[1] != name.encode() else name
    return {each for pair in names.items() if pair[0] != pair[1] for each in pair}


def _arrays(blocks: Blocks, name: str, lists: Lists) -> dict[str, np.ndarray]:
    """None of them, unless VTK has found all."""
    arrays = {}
    for block in lists.by_block:
        if (dataset := blocks.datasets.get(block)) is None or name not in dataset.cell_data:
            return {}
        values = np.array(dataset.cell_data[name])
        if values.size != dataset.n_cells * WIDTHS[lists.field.kind]:
            return {}
        arrays[block] = values.reshape(dataset.n_cells, -1)
    return arrays


def _plain_file(name: str, lists: Lists, patches: Collection[str]) -> bytes:
    """A field's file with nothing but these lists, each as the value of its block."""
    kind = lists.field.kind
    encoding = next((each.encoding for each in lists.by_block.values() if each.encoding.is_binary), Encoding())
    values = {block: b"nonuniform %s" % each.text for block, each in lists.by_block.items()}
    zero = b"uniform 0" if kind == "scalar" else b"uniform (%s)" % (b"0 " * WIDTHS[kind])
    lines = [
        encoding.header(f"vol{kind[0].upper()}{kind[1:]}Field", name),
        b"dimensions [0 0 0 0 0 0 0];",
        b"internalField %s;" % values.get(INTERIOR, zero),
        b"boundaryField {",
        *(b"%s { type calculated; value %s; }" % (patch.encode(), values.get(patch, zero)) for patch in patches),
        b"}\n",
    ]
    return b"\n".join(lines)
