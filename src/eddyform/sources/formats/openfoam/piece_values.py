"""The values of one piece's fields in one frame, on its cells and on its patches."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from eddyform.sources.formats.openfoam.conditions import Condition, Side, condition_of, face_values
from eddyform.sources.formats.openfoam.dictionary import Unexpandable
from eddyform.sources.formats.openfoam.faces import unit_vectors
from eddyform.sources.formats.openfoam.field_file import LATER_START, FieldFile
from eddyform.sources.formats.openfoam.frames import Frame
from eddyform.sources.formats.openfoam.piece import Piece
from eddyform.sources.formats.openfoam.poly_mesh import Patch
from eddyform.sources.formats.openfoam.vtk_reader import INTERIOR
from eddyform.sources.memory import WarnOnce


@dataclass(frozen=True, kw_only=True)
class Block:
    """The cells, or the faces of a patch: a pyvista dataset, centres [N, 3], and values [N, k] for each field."""

    dataset: Any
    centres: np.ndarray
    arrays: dict[str, np.ndarray]


def read_blocks(
    piece: Piece, frame: Frame, fields: Mapping[str, FieldFile], patches: Mapping[str, Patch], warn: WarnOnce
) -> dict[str, Block]:
    """Return a block for ``INTERIOR`` and for each of ``patches``."""
    interiors = {name: field.interior() for name, field in fields.items()}
    conditions = {name: _conditions(field, patches, warn) for name, field in fields.items() if field.has_boundary}
    cells = piece.cells(frame.time)
    arrays = {name: fields[name].rows(values, len(cells.centres), "cells") for name, values in interiors.items()}
    blocks = {INTERIOR: Block(dataset=cells.grid, centres=cells.centres, arrays=arrays)}
    sides = {}
    for patch, faces in piece.faces(frame.time, list(patches)).items():
        centres, areas = faces.centres_and_areas(cells.points)
        normals = unit_vectors(areas)
        distances = ((centres - cells.centres[faces.cells]) * normals).sum(axis=1, keepdims=True)
        sides[patch] = Side(cells=faces.cells, normals=normals, distances=distances)
        blocks[patch] = Block(dataset=faces.surface(cells.points), centres=centres, arrays={})
    has_rotating_frame = any((piece.case / "constant").glob("**/MRFProperties"))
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
