"""The points of a table, and the faces between them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.fields.units import converted
from eddyform.geometry.mesh import Mesh
from eddyform.sources.coordinates import is_longitude, unwrap_longitudes
from eddyform.sources.formats.tables.column_names import axis_of, is_plain_coordinate
from eddyform.sources.formats.tables.table_blocks import Block
from eddyform.sources.formats.tables.table_numbers import agree
from eddyform.sources.memory import WarnOnce

_DUPLICATE_REFINED_OR_HIDDEN = 0b101011  # the bits of vtkGhostType, for points and for cells


def coordinate_columns(
    file: Path, names: Sequence[str], numbers: Mapping[str, np.ndarray], dimension: int | None
) -> dict[int, str]:
    """Return the column of each axis. With a stated ``dimension`` the coordinates come first, whatever their names."""
    leading = list(names[: dimension or 0])
    if [name.lower() for name in leading] == ["r", "z"]:
        return dict(enumerate(leading))
    is_complete = [axis_of(name) for name in leading] == list(range(dimension or 0))
    if leading and is_complete and not any((axis_of(name) or 0) >= len(leading) for name in names):
        return dict(enumerate(leading))
    axes: dict[int, str] = {}
    for axis in range(3):
        fitting = [name for name in names if axis_of(name) == axis]
        candidates = list(filter(is_plain_coordinate, fitting)) or fitting
        if not candidates:
            continue
        axes[axis] = first = candidates[0]
        for rival in candidates[1:]:
            if not (first in numbers and rival in numbers and agree(numbers[first], numbers[rival])):
                problem = f"both {first} and {rival} may be the coordinate {'xyz'[axis]}"
                raise DataError(f"{file}: {problem}. List the coordinates in layout.positions.")
    return axes


def copies_of_coordinates(axes: Mapping[int, str], numbers: Mapping[str, np.ndarray]) -> list[str]:
    """Return the further columns that are named like coordinates, if all of them repeat the coordinates."""
    axis_by_name = {name: axis_of(name) for name in numbers if name not in axes.values()}
    pairs = {name: axes[axis] for name, axis in axis_by_name.items() if axis is not None and axis in axes}
    return list(pairs) if all(agree(numbers[name], numbers[original]) for name, original in pairs.items()) else []


def points_of(
    file: Path, axes: Mapping[int, str], numbers: Mapping[str, np.ndarray], units: Mapping[str, str], warn: WarnOnce
) -> tuple[np.ndarray, str | None]:
    """Return the points [N, 3] in the unit of the first coordinate that states one, and that unit."""
    length = next((units[name] for name in axes.values() if name in units), None)
    points = np.zeros((len(numbers[next(iter(axes.values()))]), 3))
    for axis, name in axes.items():
        try:
            points[:, axis] = converted(numbers[name], units.get(name), length)
        except ValueError:
            warn.once(file, f"{name} is in {units[name]} and another coordinate in {length}. Both stay as they are")
            points[:, axis] = numbers[name]
        if is_longitude(name) and units.get(name, "deg").startswith(("deg", "°")):
            points[:, axis] = unwrap_longitudes(points[:, axis])
    return points, length


def valid_rows(file: Path, numbers: Mapping[str, np.ndarray], warn: WarnOnce) -> np.ndarray:
    """Return the indices of the rows that ParaView has not marked as outside the mesh, hidden or a copy."""
    is_valid = np.ones(len(next(iter(numbers.values()))), dtype=bool)
    for name, values in numbers.items():
        if name in ("vtkValidPointMask", "vtkGhostType"):
            marks = np.nan_to_num(values).astype(np.int64)
            is_marked = marks == 0 if name == "vtkValidPointMask" else marks & _DUPLICATE_REFINED_OR_HIDDEN != 0
            if is_marked.any():
                warn.once(file, f"leaving out the rows that {name} marks as invalid, hidden or repeated")
            is_valid &= ~is_marked
    if not is_valid.any():
        raise DataError(f"{file}: vtkValidPointMask or vtkGhostType marks every row as invalid. Export it again.")
    return np.flatnonzero(is_valid)


def mesh_of_faces(block: Block, points: np.ndarray, numbers: Mapping[str, np.ndarray]) -> Mesh:
    """Build the mesh. The corners of faces are values of a column ``Node Number``, or else count the rows from 0."""
    pyvista = import_pyvista("Reading the faces in a table")
    used = {corner for _, corners in block.faces for corner in corners}
    labels = next((values for name, values in numbers.items() if re.fullmatch(r"(?i)node ?number", name)), np.empty(0))
    rows = {label: row for row, label in enumerate(labels.tolist())}
    if not used <= rows.keys():
        rows = {row: row for row in range(len(points))}
    cells: list[int] = []
    for line, corners in block.faces:
        if missing := [corner for corner in corners if corner not in rows]:
            raise DataError(f"{block.table.file}, line {line}: there is no node {missing[0]}. Export the file again.")
        cells += [len(corners), *(rows[corner] for corner in corners)]
    shapes = {2: "LINE", 3: "TRIANGLE", 4: "QUAD"}
    kinds = [pyvista.CellType[shapes.get(len(corners), "POLYGON")] for _, corners in block.faces]
    return Mesh(dataset=pyvista.UnstructuredGrid(cells, kinds, points, deep=True), axes=(0, 1, 2))
