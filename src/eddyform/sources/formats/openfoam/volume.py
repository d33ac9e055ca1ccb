"""One region of a case, joined from its pieces: its snapshots, its patches and its dimension."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.fields.types import FieldType
from eddyform.fields.units import StatedUnits
from eddyform.geometry.mesh import Mesh
from eddyform.sources.coordinates import spanned_axes
from eddyform.sources.formats.openfoam.conditions import (
    Condition,
    condition_of,
    held_pressure,
    role_by_conditions,
    role_by_type,
    stated_on,
)
from eddyform.sources.formats.openfoam.dictionary import Unexpandable
from eddyform.sources.formats.openfoam.empty_patches import axes_across_empty_patches
from eddyform.sources.formats.openfoam.field_file import FieldFile, read_field
from eddyform.sources.formats.openfoam.folders import file_names, may_be_field
from eddyform.sources.formats.openfoam.frames import Frame
from eddyform.sources.formats.openfoam.piece import Piece
from eddyform.sources.formats.openfoam.piece_values import Block, read_blocks
from eddyform.sources.formats.openfoam.poly_mesh import Patch
from eddyform.sources.formats.openfoam.vtk_reader import INTERIOR
from eddyform.sources.formats.snapshots.series import Part, Snapshot
from eddyform.sources.memory import LruCache, WarnOnce

_TYPES: dict[str, FieldType] = {"symmTensor": "symmetric_tensor", "tensor": "tensor"}


class Volume:
    """``named`` are the fields that the layout asks for. ``start`` is the first frame that is kept."""

    def __init__(self, pieces: Sequence[Piece], start: Frame, named: Collection[str], notices: WarnOnce) -> None:
        self._pieces, self._start, self._named, self._notices = pieces, start, named, notices
        self._joined: LruCache[tuple[Any, np.ndarray]] = LruCache(1)
        self._stated_axes: LruCache[tuple[int, ...]] = LruCache(1)
        self._flow: LruCache[list[FieldFile]] = LruCache(1)

    def patches(self) -> dict[str, Patch]:
        """Those that are regions, in the order of the file."""
        each_piece = [piece.patches(self._start.time) for piece in self._pieces]
        with_faces = {name: patch for own in each_piece for name, patch in own.items() if patch.is_region}
        patches = [patch for own in each_piece for patch in own.values()]
        cut = [patch.settings.word("referPatch") for patch in patches if patch.kind == "processorCyclic"]
        self._notices.skipped(self._pieces[0].case, cut, "it lacks the faces that join processors; run reconstructPar")
        with_faces = {name: patch for name, patch in with_faces.items() if name not in cut}
        return {name: with_faces[name] for name in (*each_piece[0], *with_faces) if name in with_faces}

    def part(self, name: str) -> Part:
        patch = self.patches()[name]
        if role := role_by_type(patch):
            return Part(role, patch.kind)
        conditions = {}
        for field_name, field in self._flow_on(patch).items():
            with suppress(Unexpandable):
                conditions[field_name] = condition_of(field, patch)
        unknown = Condition("")
        pressure = conditions.get("p_rgh") or conditions.get("p", unknown)
        return Part(role_by_conditions(name, conditions.get("U", unknown), pressure), patch.kind)

    def ambient_pressures(self) -> dict[str, float]:
        """Gives ``ambient_p`` and ``ambient_p_rgh``, where all open boundaries but the inlets hold one value."""
        levels = defaultdict(set)
        for name, patch in self.patches().items():
            if role_by_type(patch) is None and self.part(name).role in ("outlet", "boundary"):
                for field_name, field in self._flow_on(patch).items():
                    if field_name != "U" and (level := held_pressure(field, patch)) is not None:
                        levels[f"ambient_{field_name}"].add(level)
        return {name: values.pop() for name, values in levels.items() if len(values) == 1}

    def boundary_settings(self) -> dict[str, float]:
        """Return whether each field is fixed on each patch, and the value where that is one for the whole patch."""
        settings: dict[str, float] = {}
        names = self.field_names(self._start)
        for name, shares in self._field_files(self._start, names, optional=names).items():
            for patch_name, patch in self.patches().items():
                # Of a decomposed case, only a processor with faces of the patch has its values.
                for piece, field in zip(self._pieces, shares, strict=True):
                    own_patch = piece.patches(self._start.time).get(patch_name)
                    if field.has_boundary and own_patch is not None and own_patch.is_region:
                        settings |= stated_on(field, patch, f"{name} on {patch_name}")
                        break
        return settings

    def pressure_unit(self) -> str | None:
        patch = next(iter(self.patches().values()), None)
        pressure = self._flow_on(patch).get("p") if patch else None
        return self._unit(pressure) if pressure else None

    def field_names(self, frame: Frame) -> list[str]:
        """The files that may be fields."""
        mesh_moves = bool(self._pieces[0].history.times_with("points"))
        names = file_names(self._pieces[0].folder(frame.folder)) if frame.folder else []
        return [name for name in names if name in self._named or may_be_field(name, mesh_moves=mesh_moves)]

    def read(
        self, frame: Frame, names: Sequence[str], *, with_patches: bool, optional: Collection[str] = ()
    ) -> dict[str, Snapshot]:
        """``INTERIOR``, and each patch. A field among ``optional`` whose file is faulty is left out with a warning."""
        files = self._field_files(frame, names, optional)
        blocks = []
        for number, piece in enumerate(self._pieces):
            patches = piece.patches(frame.time) if with_patches else {}
            regions = {name: patch for name, patch in patches.items() if patch.is_region}
            fields = {name: each[number] for name, each in files.items()}
            blocks.append(read_blocks(piece, frame, fields, regions, self._notices))

        first = self._pieces[0]
        where = str(first.folder(frame.folder) if frame.folder else first.case)
        interiors = [each[INTERIOR] for each in blocks]
        grid, centres = self._joined.get(first.history.folder("points", frame.time), lambda: _join(interiors))
        axes = self._stated_axes.get("", lambda: axes_across_empty_patches(self._pieces, frame.time, centres))
        units = {name: unit for name, each in files.items() if (unit := self._unit(each[0]))}
        interior = Snapshot(
            where=where,
            points=centres,
            arrays=_common_arrays(interiors),
            mesh=Mesh(dataset=grid, axes=(0, 1, 2), on_cells=True),
            axes=axes or None,
            types={name: _TYPES[each[0].kind] for name, each in files.items() if each[0].kind in _TYPES},
            units=StatedUnits(length="m", time="s", fields=units),
        )
        if not with_patches:
            return {INTERIOR: interior}
        # A flat patch has the dimension of its volume, also where the layout makes it the main region.
        like = replace(interior, axes=axes or spanned_axes(centres))
        shares = {name: [each[name] for each in blocks if name in each] for name in self.patches()}
        return {INTERIOR: interior} | {name: _patch_snapshot(name, own, like) for name, own in shares.items() if own}

    def _field_files(self, frame: Frame, names: Sequence[str], optional: Collection[str]) -> dict[str, list[FieldFile]]:
        """The file of each field in each piece."""
        files, others = {}, []
        for name in names:
            paths = [piece.folder(frame.folder or "") / name for piece in self._pieces]
            try:
                found = [read_field(path, self._pieces[0].case, whole=True) for path in paths]
                if name in optional:
                    for field in filter(None, found):
                        field.interior()  # raises here, where the field can still be left out
            except DataError as error:
                if name not in optional:
                    raise
                self._notices.skipped(paths[0].parent, [name], f"not in layout.fields, and {error}")
                continue
            if all(found):
                files[name] = [field for field in found if field]
            else:
                others.append(paths[0])
        included = {path for each in files.values() for path in each[0].contents.included}
        for path in (path for path in others if path not in included):
            self._notices.skipped(path.parent, [path.name], "not a field on the cells")
        return files

    def _flow_on(self, patch: Patch) -> dict[str, FieldFile]:
        """Gives the files of the velocity and the pressures, in a piece that has faces of the patch."""
        piece = next(each for each in self._pieces if each.patches(self._start.time).get(patch.name) is patch)
        fields = self._flow.get(piece.root, lambda: self._flow_fields(piece))
        return {field.path.name.removesuffix(".gz"): field for field in fields}

    def _flow_fields(self, piece: Piece) -> list[FieldFile]:
        fields = []
        for name in (name for name in self.field_names(self._start) if name in ("U", "p", "p_rgh")):
            with suppress(DataError):  # reading the values will tell of it
                fields.append(read_field(piece.folder(self._start.folder or "") / name, piece.case, whole=True))
        return [field for field in fields if field]

    def _unit(self, field: FieldFile) -> str | None:
        try:
            return field.unit()
        except (ValueError, Unexpandable) as cause:
            self._notices.once(field.path, f"{field.path.name} is read without a unit: {cause}")
            return None


def _patch_snapshot(name: str, blocks: Sequence[Block], like: Snapshot) -> Snapshot:
    surface, centres = _join(blocks)
    mesh = Mesh(dataset=surface, axes=(0, 1, 2), on_cells=True, faces_point_outwards=True)
    return replace(like, where=f"{like.where} (patch {name})", points=centres, arrays=_common_arrays(blocks), mesh=mesh)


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


def _common_arrays(blocks: Sequence[Block]) -> dict[str, np.ndarray]:
    if len(blocks) == 1:
        return blocks[0].arrays
    names = [name for name in blocks[0].arrays if all(name in each.arrays for each in blocks)]
    return {name: np.concatenate([each.arrays[name] for each in blocks]) for name in names}
