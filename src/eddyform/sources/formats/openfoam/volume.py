"""One region of a case, joined from its pieces: its snapshots, its patches and its dimension."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.fields.types import FieldType
from eddyform.fields.units import StatedUnits
from eddyform.geometry.mesh import Mesh
from eddyform.sources.coordinates import spanned_axes
from eddyform.sources.formats.openfoam.conditions import Condition, condition_of, role_by_conditions, role_by_type
from eddyform.sources.formats.openfoam.dictionary import Unexpandable
from eddyform.sources.formats.openfoam.dimensions import unit_of
from eddyform.sources.formats.openfoam.field_file import FieldFile, read_field
from eddyform.sources.formats.openfoam.folders import file_names, may_be_field
from eddyform.sources.formats.openfoam.frames import Frame
from eddyform.sources.formats.openfoam.piece import Piece
from eddyform.sources.formats.openfoam.piece_values import Block, read_blocks
from eddyform.sources.formats.openfoam.poly_mesh import Patch
from eddyform.sources.formats.openfoam.vtk_reader import INTERIOR
from eddyform.sources.formats.series import Part, Snapshot
from eddyform.sources.memory import Notices, Recent

_TYPES: dict[str, FieldType] = {"symmTensor": "symmetric_tensor", "tensor": "tensor"}
_MOST_TILT = np.radians(1)


class Volume:
    """``named`` are the fields that the layout asks for. ``start`` is the first frame that is kept."""

    def __init__(self, pieces: Sequence[Piece], start: Frame, named: Collection[str], notices: Notices) -> None:
        self._pieces, self._start, self._named, self._notices = pieces, start, named, notices
        self._joined: Recent[tuple[Any, np.ndarray]] = Recent(1)
        self._stated_axes: Recent[tuple[int, ...]] = Recent(1)
        self._flow: Recent[list[FieldFile]] = Recent(1)

    def patches(self) -> dict[str, Patch]:
        """Those that are regions, in the order of the file."""
        each_piece = [piece.patches(self._start.time) for piece in self._pieces]
        with_faces = {name: patch for own in each_piece for name, patch in own.items() if patch.is_region}
        return {name: with_faces[name] for name in (*each_piece[0], *with_faces) if name in with_faces}

    def part(self, name: str) -> Part:
        patch = self.patches()[name]
        if role := role_by_type(patch):
            return Part(role, patch.kind)
        piece = next(each for each in self._pieces if each.patches(self._start.time).get(name) is patch)
        conditions = {}
        for field in self._flow.get(piece.root, lambda: self._flow_fields(piece)):
            with suppress(Unexpandable):
                conditions[field.path.name.removesuffix(".gz")] = condition_of(field, patch)
        unknown = Condition("")
        pressure = conditions.get("p_rgh") or conditions.get("p", unknown)
        return Part(role_by_conditions(name, conditions.get("U", unknown), pressure), patch.kind)

    def field_names(self, frame: Frame) -> list[str]:
        """The files that may be fields."""
        mesh_moves = bool(self._pieces[0].history.times_with("points"))
        names = file_names(self._pieces[0].folder(frame.folder)) if frame.folder else []
        return [name for name in names if name in self._named or may_be_field(name, mesh_moves=mesh_moves)]

    def read(
        self, frame: Frame, names: Sequence[str], *, with_patches: bool, optional: Collection[str] = ()
    ) -> dict[str, Snapshot]:
        """``INTERIOR``, and each patch. A field among ``optional`` whose file is faulty is left out with a warning."""
        files = self._field_files(frame, names, with_patches, optional)
        blocks = []
        for number, piece in enumerate(self._pieces):
            patches = piece.patches(frame.time) if with_patches else {}
            regions = {name: patch for name, patch in patches.items() if patch.is_region}
            fields = {name: each[number] for name, each in files.items()}
            blocks.append(read_blocks(piece, frame, fields, regions, self._notices))
            for lost in (
                each.settings.word("referPatch") for each in patches.values() if each.kind == "processorCyclic"
            ):
                self._notices.once(piece.case, f"{lost} lacks the faces that join two processors. Run reconstructPar")

        first = self._pieces[0]
        where = str(first.folder(frame.folder) if frame.folder else first.case)
        units = {name: unit for name, each in files.items() if (unit := self._unit(each[0]))}
        types = {name: _TYPES[each[0].kind] for name, each in files.items() if each[0].kind in _TYPES}
        snapshots: dict[str, Snapshot] = {}
        for name in (INTERIOR, *(self.patches() if with_patches else ())):
            own = [each[name] for each in blocks if name in each]
            if name == INTERIOR:
                dataset, centres = self._joined.get(first.history.folder("points", frame.time), lambda: _join(own))  # noqa: B023
                axes = self._stated_axes.get("", lambda: self._axes_across_empty_patches(frame, centres))  # noqa: B023
                axes = axes or (spanned_axes(centres) if with_patches else ())
            else:
                dataset, centres = _join(own)
            common = [field for field in files if all(field in each.arrays for each in own)]
            snapshots[name] = Snapshot(
                where=where if name == INTERIOR else f"{where} (patch {name})",
                points=centres,
                arrays={field: _concatenated([each.arrays[field] for each in own]) for field in common},
                mesh=Mesh(dataset=dataset, axes=(0, 1, 2), on_cells=True),
                axes=axes or None,
                types=types,
                units=StatedUnits(length="m", time="s", fields=units),
            )
        return snapshots

    def _field_files(
        self, frame: Frame, names: Sequence[str], whole: bool, optional: Collection[str]
    ) -> dict[str, list[FieldFile]]:
        """The file of each field in each piece."""
        files = {}
        for name in names:
            paths = [piece.folder(frame.folder or "") / name for piece in self._pieces]
            try:
                found = [read_field(path, self._pieces[0].case, whole=whole) for path in paths]
                for field in found if name in optional else ():
                    _ = field and field.interior()
            except DataError as error:
                if name not in optional:
                    raise
                self._notices.skipped(paths[0].parent, [name], f"not in layout.fields, and {error}")
                continue
            if all(found):
                files[name] = [field for field in found if field]
            else:
                self._notices.skipped(paths[0].parent, [name], "not a field on the cells")
        return files

    def _flow_fields(self, piece: Piece) -> list[FieldFile]:
        fields = []
        for name in (name for name in self.field_names(self._start) if name in ("U", "p", "p_rgh")):
            with suppress(DataError):  # reading the values will tell of it
                fields.append(read_field(piece.folder(self._start.folder or "") / name, piece.case, whole=True))
        return [field for field in fields if field]

    def _unit(self, field: FieldFile) -> str | None:
        try:
            return unit_of(" ".join(map(str, field.contents.dictionary.get("dimensions") or [])))
        except (ValueError, Unexpandable) as cause:
            self._notices.once(field.path, f"{field.path.name} is read without a unit: {cause}")
            return None

    def _axes_across_empty_patches(self, frame: Frame, centres: np.ndarray) -> tuple[int, ...]:
        """The axes that the ``empty`` patches leave. None of them if there are no such patches, or they are tilted."""
        empty = [
            {
                name: each.num_faces
                for name, each in piece.patches(frame.time).items()
                if each.kind == "empty" and each.num_faces
            }
            for piece in self._pieces
        ]
        # Each cell has two such faces for each direction that is not solved for.
        num_flat, rest = divmod(sum(sum(each.values()) for each in empty), 2 * len(centres))
        if rest or num_flat not in (1, 2):
            return ()
        if len(spanned := spanned_axes(centres)) == 3 - num_flat:
            return spanned
        areas = np.abs(
            np.concatenate(
                [
                    faces.centres_and_areas(piece.cells(frame.time).points)[1]
                    for piece, names in zip(self._pieces, empty, strict=True)
                    for faces in piece.faces(frame.time, list(names)).values()
                ]
            )
        )
        flat = set(areas.argmax(axis=1).tolist())
        is_upright = areas.max(axis=1).sum() >= np.cos(_MOST_TILT) * np.linalg.norm(areas, axis=1).sum()
        return tuple(axis for axis in range(3) if axis not in flat) if is_upright and len(flat) == num_flat else ()


def _join(blocks: Sequence[Block]) -> tuple[Any, np.ndarray]:
    """One dataset with the cells of all, in their order, and its [N, 3] centres."""
    if len(blocks) == 1:
        return blocks[0].dataset, blocks[0].centres
    from vtkmodules.vtkFiltersCore import vtkAppendFilter, vtkAppendPolyData

    appending = vtkAppendPolyData() if blocks[0].dataset.IsA("vtkPolyData") else vtkAppendFilter()
    for block in blocks:
        appending.AddInputData(block.dataset)
    appending.Update()
    dataset = import_pyvista("Reading OpenFOAM cases").wrap(appending.GetOutput())
    return dataset, np.concatenate([block.centres for block in blocks])


def _concatenated(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
