"""One region of a case, joined from its pieces: its snapshots, its patches and its dimension."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.fields.types import FieldType
from eddyform.fields.units import StatedUnits
from eddyform.geometry.mesh import Mesh, cell_sizes
from eddyform.sources.coordinates import spanned_axes
from eddyform.sources.formats.openfoam.conditions import (
    held_pressure,
    leaves_level_open,
    profiles_on,
    role_by_conditions,
    role_by_type,
    stated_on,
)
from eddyform.sources.formats.openfoam.constants import CaseSettings
from eddyform.sources.formats.openfoam.dictionary import Unexpandable
from eddyform.sources.formats.openfoam.field_file import FieldFile, read_field
from eddyform.sources.formats.openfoam.folders import Frame, file_names, may_be_field
from eddyform.sources.formats.openfoam.piece import Block, Piece, axes_across_empty_patches
from eddyform.sources.formats.openfoam.places import (
    Sheet,
    box_around,
    patch_places,
    point_places,
    profile_figures,
    zone_places,
)
from eddyform.sources.formats.openfoam.poly_mesh import Patch
from eddyform.sources.formats.openfoam.vtk_reader import INTERIOR
from eddyform.sources.formats.snapshots.series import Part, Snapshot
from eddyform.sources.memory import LruCache, WarnOnce

_TYPES: dict[str, FieldType] = {"symmTensor": "symmetric_tensor", "tensor": "tensor"}
_FLOW_FIELDS = ("U", "p", "p_rgh")
_FLAT = 1e-4  # of the domain's length


class Volume:
    """One region of a case. The layout asks for the fields ``named``, and ``start`` is the first frame that is kept."""

    def __init__(self, pieces: Sequence[Piece], start: Frame, named: Collection[str], warn: WarnOnce) -> None:
        self._pieces, self._start, self._named, self._warn = pieces, start, named, warn
        self._joined: LruCache[tuple[Any, np.ndarray]] = LruCache(1)
        self._stated_axes: LruCache[tuple[int, ...]] = LruCache(1)
        self._included: set[Path] = set()
        self._flow_files: LruCache[FieldFile | None] = LruCache(len(_FLOW_FIELDS))
        self._settings_by_field: dict[str, dict[str, float]] = {}
        self._at_rest = pieces[0].history.at_rest(start.time)

    def patches(self) -> dict[str, Patch]:
        """Return the patches that are regions, in the order of the file."""
        patches = [patch for piece in self._pieces for patch in piece.patches(self._start.time).values()]
        cut = [patch.settings.word("referPatch") for patch in patches if patch.kind == "processorCyclic"]
        self._warn.skipped(self._pieces[0].case, cut, "it lacks the faces that join processors; run reconstructPar")
        with_faces = {patch.name: patch for patch in patches if patch.is_region and patch.name not in cut}
        return {patch.name: with_faces[patch.name] for patch in patches if patch.name in with_faces}

    def part(self, name: str) -> Part:
        patch = self.patches()[name]
        return Part(role_by_type(patch) or role_by_conditions(patch, self._flow_on(patch)), patch.kind)

    def ambient_pressures(self) -> dict[str, float]:
        """Return ``ambient_p`` and ``ambient_p_rgh``, where all open boundaries but the inlets hold one value."""
        levels = defaultdict(set)
        for name, patch in self.patches().items():
            if role_by_type(patch) is None and self.part(name).role in ("outlet", "boundary"):
                for field_name, field in self._flow_on(patch).items():
                    if field_name != "U" and (level := held_pressure(field, patch)) is not None:
                        levels[f"ambient_{field_name}"].add(level)
        return {name: values.pop() for name, values in levels.items() if len(values) == 1}

    def boundary_settings(self) -> dict[str, float]:
        """Return whether each field is fixed on each patch, and the value where that is one for the whole patch."""
        unread = [name for name in self._start_names if name not in self._settings_by_field]
        self._note_settings(self._field_files(self._start, unread, optional=unread))
        by_field = [self._settings_by_field.get(name, {}) for name in self._start_names]
        return {key: value for settings in by_field for key, value in settings.items()}

    def places(self, settings: CaseSettings) -> dict[str, float]:
        """Return where the patches lie, and the zones on which the ``settings`` act."""
        places = patch_places(self._sheets, self._box)
        zones, sets = settings.selected("cellZone", "cellZones"), settings.selected("cellSet")
        by_piece = [piece.zones(self._at_rest, zones, sets) for piece in self._pieces]
        for name in dict.fromkeys(name for found in by_piece for name in found):
            grids = [found[name] for found in by_piece if name in found]
            box = box_around([np.asarray(grid.points) for grid in grids])
            volume = sum(cell_sizes(Mesh(dataset=grid, axes=(0, 1, 2), on_cells=True)).sum() for grid in grids)
            places |= zone_places(f"the cell zones: {name}", box, volume, self._box)
        return places

    def material_field(self, name: str) -> dict[str, float]:
        """Return the value of a property in the folder ``0``, or else its size and its course over the cells."""
        if not (shares := self._field_files(Frame(0.0, "0"), [name], optional=[name]).get(name)):
            return {}
        cells = [piece.cells(self._at_rest) for piece in self._pieces]
        by_piece = zip(shares, cells, strict=True)
        values = np.concatenate([field.rows(field.interior(), len(own.centres), "cells") for field, own in by_piece])
        grid, centres = _join(cells)
        volumes = cell_sizes(Mesh(dataset=grid, axes=(0, 1, 2), on_cells=True))
        cloud = Sheet(centres=centres, areas=volumes, normals=np.zeros_like(centres), box=self._box)
        uniform = {} if np.ptp(values) else {f"{name} in all cells": float(values[0, 0])}
        return uniform | profile_figures(f"{name} in the cells", values, cloud)

    def periods(self) -> dict[int, float]:
        """Return the length of the domain along each axis at whose two ends a pair of cyclic patches lies flat."""
        pairs = {name: patch.settings.word("neighbourPatch") for name, patch in self.patches().items()}
        periods = {}
        for name, other in pairs.items():
            if self.patches()[name].kind in ("cyclic", "cyclicAMI") and other in pairs:
                lengths = np.ptp(self._box, axis=0)
                gaps = np.abs([self._sheets[name].box - self._box[0], self._sheets[other].box - self._box[1]])
                for axis in np.flatnonzero(gaps.max(axis=(0, 1)) < _FLAT * lengths):
                    periods[int(axis)] = float(lengths[axis])
        return periods

    def pressure_reference(self, settings: CaseSettings) -> dict[str, float]:
        """Return the value and the place at which the solver holds a pressure that no boundary fixes."""
        for patch in self.patches().values():
            flow = self._flow_on(patch)
            if not (pressure := flow.get("p_rgh") or flow.get("p")) or not leaves_level_open(pressure, patch):
                return {}
        stated, centres = {}, [piece.cells(self._at_rest).centres for piece in self._pieces]
        for algorithm, keyword, numbers in settings.references():
            field, _, what = keyword.partition("Ref")
            if what == "Value":
                stated[f"{keyword} of {algorithm}"] = numbers[-1]
            elif len(numbers) == 3 or 0 <= numbers[0] < len(centres[0]):  # a cell is one of the first processor
                point = np.array(numbers) if len(numbers) == 3 else centres[0][int(numbers[0])]
                stated |= point_places(
                    f"the reference of {field} in {algorithm}", point, box_around(centres), self._box
                )
        return stated

    def pressure_unit(self) -> str | None:
        patch = next(iter(self.patches().values()), None)
        pressure = self._flow_on(patch).get("p") if patch else None
        return self._unit(pressure) if pressure else None

    def field_names(self, frame: Frame) -> list[str]:
        """Return the names of the files that may be fields."""
        mesh_moves = bool(self._pieces[0].history.times_with["points"])
        names = file_names(self._pieces[0].folder(frame.folder)) if frame.folder else []
        return [name for name in names if name in self._named or may_be_field(name, mesh_moves=mesh_moves)]

    def read(
        self, frame: Frame, names: Sequence[str], *, with_patches: bool, optional: Collection[str] = ()
    ) -> dict[str, Snapshot]:
        """Read ``INTERIOR`` and the patches. A faulty field among ``optional`` is left out with a warning."""
        files = self._field_files(frame, names, optional)
        blocks = []
        for number, piece in enumerate(self._pieces):
            patches = piece.patches(frame.time) if with_patches else {}
            regions = {name: patch for name, patch in patches.items() if patch.is_region}
            fields = {name: shares[number] for name, shares in files.items()}
            blocks.append(piece.read_blocks(frame, fields, regions, self._warn))
        if frame == self._start:
            self._note_settings(files)

        first = self._pieces[0]
        where = str(first.folder(frame.folder) if frame.folder else first.case)
        interiors = [piece_blocks[INTERIOR] for piece_blocks in blocks]
        grid, centres = self._joined.get(first.history.folder("points", frame.time), lambda: _join(interiors))
        axes = self._stated_axes.get("", lambda: axes_across_empty_patches(self._pieces, frame.time, centres))
        units = {name: unit for name, shares in files.items() if (unit := self._unit(shares[0]))}
        interior = Snapshot(
            where=where,
            points=centres,
            arrays=_common_arrays(interiors),
            mesh=Mesh(dataset=grid, axes=(0, 1, 2), on_cells=True),
            axes=axes or None,
            types={name: _TYPES[shares[0].kind] for name, shares in files.items() if shares[0].kind in _TYPES},
            units=StatedUnits(length="m", time="s", fields=units),
        )
        snapshots = {INTERIOR: interior}
        if with_patches:
            # A flat patch has the dimension of its volume, also where the layout makes it the main region.
            like = replace(interior, axes=axes or spanned_axes(centres))
            for name in self.patches():
                if patch_blocks := [piece_blocks[name] for piece_blocks in blocks if name in piece_blocks]:
                    surface, centres = _join(patch_blocks)
                    mesh = Mesh(dataset=surface, axes=(0, 1, 2), on_cells=True, faces_point_outwards=True)
                    arrays, place = _common_arrays(patch_blocks), f"{where} (patch {name})"
                    snapshots[name] = replace(like, where=place, points=centres, arrays=arrays, mesh=mesh)
        return snapshots

    @cached_property
    def _start_names(self) -> list[str]:
        return self.field_names(self._start)

    @cached_property
    def _box(self) -> np.ndarray:
        return box_around([np.asarray(piece.cells(self._at_rest).dataset.points) for piece in self._pieces])

    @cached_property
    def _sheets(self) -> dict[str, Sheet]:
        """The patches of the mesh at rest."""
        shares = defaultdict(list)
        for piece in self._pieces:
            # These are the names that read_blocks asks for, so the faces are read once.
            names = [name for name, patch in piece.patches(self._start.time).items() if patch.is_region]
            for name, faces in piece.faces(self._at_rest, names).items():
                shares[name].append((faces, np.asarray(piece.cells(self._at_rest).dataset.points)))
        return {name: Sheet.joined(shares[name]) for name in self.patches()}

    def _note_settings(self, files: dict[str, list[FieldFile]]) -> None:
        """Keep what the files of the first frame state on the patches, so that they need not be parsed again."""
        by_piece, patches = [piece.patches(self._start.time) for piece in self._pieces], self.patches()
        for name, fields in files.items():
            settings = self._settings_by_field[name] = {}
            for patch in patches if fields[0].has_boundary else ():
                shares = [(field, own[patch]) for field, own in zip(fields, by_piece, strict=True) if patch in own]
                shares = [(field, share) for field, share in shares if share.is_region]
                settings |= stated_on(*shares[0], f"{name} on {patch}")
                for keyword, values in profiles_on(shares).items():
                    subject = name if keyword == "value" else f"the {keyword} of {name}"
                    settings |= profile_figures(f"{subject} on {patch}", values, self._sheets[patch])

    def _field_files(self, frame: Frame, names: Sequence[str], optional: Collection[str]) -> dict[str, list[FieldFile]]:
        files, not_fields = {}, []
        folder = self._pieces[0].folder(frame.folder or "")
        for name in names:
            try:
                shares = [self._read_field(piece, frame, name) for piece in self._pieces]
                if name in optional:
                    for field in filter(None, shares):
                        field.interior()  # raises here, where the field can still be left out
            except DataError as error:
                if name not in optional:
                    raise
                self._warn.skipped(folder, [name], f"not in layout.fields, and {error}")
                continue
            if all(shares):
                files[name] = [field for field in shares if field]
                self._included.update(files[name][0].contents.included)
            else:
                not_fields.append(name)
        for name in not_fields:
            if folder / name not in self._included:
                self._warn.skipped(folder, [name], "not a field on the cells")
        return files

    def _read_field(self, piece: Piece, frame: Frame, name: str) -> FieldFile | None:
        path = piece.folder(frame.folder or "") / name
        if frame == self._start and name in _FLOW_FIELDS:  # which the role of each patch needs again
            return self._flow_files.get(path, lambda: read_field(path, piece.case))
        return read_field(path, piece.case)

    def _piece_with(self, patch: Patch) -> Piece:
        """Return the first piece that has faces of the patch. Of a decomposed case, only those have its values."""
        shares = {piece: piece.patches(self._start.time).get(patch.name) for piece in self._pieces}
        return next(piece for piece, share in shares.items() if share and share.is_region)

    def _flow_on(self, patch: Patch) -> dict[str, FieldFile]:
        """Return the files of the velocity and the pressures, in a piece that has faces of the patch."""
        piece, fields = self._piece_with(patch), {}
        for name in _FLOW_FIELDS:
            with suppress(DataError):  # reading the values will report it
                if name in self._start_names and (field := self._read_field(piece, self._start, name)):
                    fields[name] = field
        return fields

    def _unit(self, field: FieldFile) -> str | None:
        try:
            return field.unit()
        except (ValueError, Unexpandable) as cause:
            self._warn.once(field.path, f"{field.path.name} is read without a unit: {cause}")
            return None


def _join(blocks: Sequence[Block]) -> tuple[Any, np.ndarray]:
    """Return one dataset with the cells of all blocks, in their order, and its centres [N, 3]."""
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
    names = [name for name in blocks[0].arrays if all(name in block.arrays for block in blocks)]
    return {name: np.concatenate([block.arrays[name] for block in blocks]) for name in names}
