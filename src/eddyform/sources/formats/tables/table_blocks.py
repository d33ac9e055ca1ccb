"""The tables in a file of points: one, or several with names and faces, as CFD-Post writes them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.geometry.mesh import Mesh
from eddyform.sources.formats.tables.table import Table, table_in, table_under
from eddyform.sources.formats.tables.table_headers import (
    HEADER_WITHIN,
    SEPARATORS,
    Header,
    IsKey,
    columns_of,
    rejoined,
    split_rows,
)
from eddyform.sources.memory import WarnOnce

# A spreadsheet pads the lines that it saves with separators.
_SECTION = re.compile(r'"?\[([A-Za-z ]+)\]"?[,;\s]*')
_VARIABLES = re.compile(r'\s*"?variables\s*=', re.IGNORECASE)
_ZONE = re.compile(r'\s*"?zone\b', re.IGNORECASE)
_STARTS_WITH_NUMBER = re.compile(r'\s*"?[-+]?[.,]?\d')
_AS_TECPLOT = "Give the file the ending .dat, so that it is read as Tecplot's."


@dataclass
class Block:
    """A table of points.

    Attributes:
        faces: The line number in the file and the corners of each face or line.
        time: The time of all its rows, if the lines above the table state it.
    """

    table: Table
    name: str | None = None
    faces: list[tuple[int, list[int]]] = field(default_factory=list)
    time: float | None = None


def has_sections(lines: Sequence[str]) -> bool:
    return "data" in map(_section, lines[:HEADER_WITHIN])


def has_variables(lines: Sequence[str]) -> bool:
    """Tell whether the columns are named as Tecplot names them."""
    return any(map(_VARIABLES.match, lines[:HEADER_WITHIN]))


def blocks_in(file: Path, lines: list[str], is_key: IsKey, wanted: str, warn: WarnOnce) -> list[Block]:
    if has_sections(lines):
        return _sections(file, lines, is_key, wanted, warn)
    if has_variables(lines):
        return [_tecplot_zone(file, lines, warn)]
    return [Block(table_in(file, lines, 0, is_key, wanted))]


def _section(line: str) -> str | None:
    match = _SECTION.fullmatch(line) if "[" in line else None
    return match[1].lower() if match else None


def _sections(file: Path, lines: list[str], is_key: IsKey, wanted: str, warn: WarnOnce) -> list[Block]:
    blocks: list[Block] = []
    name = None
    starts = [index for index, line in enumerate(lines) if _section(line)]
    for start, end in pairwise([*starts, len(lines)]):
        kind = _section(lines[start])
        body = lines[start + 1 : end] + ([""] if end < len(lines) else [])
        if kind == "name":
            name = next(filter(None, (line.strip('",; \t') for line in body)), None)
        elif kind == "data":
            name = name or f"block_{len(blocks) + 1}"
            if name in (block.name for block in blocks):
                raise DataError(f"{file}, line {start + 1}: a second block is called {name}. Rename or remove one.")
            blocks.append(Block(table_in(file, body, start + 1, is_key, wanted), name))
            name = None
        elif kind in ("faces", "lines") and blocks:
            blocks[-1].faces += _corners(file, body, start + 1)
        elif kind != "spatial fields":
            warn.skipped(file, [lines[start].strip(",; \t")], "neither points nor faces")
    return blocks


def _corners(file: Path, lines: Sequence[str], offset: int) -> list[tuple[int, list[int]]]:
    faces = []
    for number, line in enumerate(lines, offset + 1):
        if corners := re.findall(r'[^\s,;|"]+', line):
            if len(corners) < 2 or not all(re.fullmatch(r"[0-9]{1,18}", corner) for corner in corners):
                raise DataError(f"{file}, line {number} is not the node numbers of a face. Correct or remove the line.")
            faces.append((number, [int(corner) for corner in corners]))
    return faces


def _tecplot_zone(file: Path, lines: list[str], warn: WarnOnce) -> Block:
    """Read the one zone of points under the line of ``VARIABLES``."""
    start = next(index for index, line in enumerate(lines) if _VARIABLES.match(line))
    first = next((index for index in range(start, len(lines)) if _STARTS_WITH_NUMBER.match(lines[index])), None)
    if first is None:
        raise DataError(f"{file} has no numbers below its VARIABLES. Export it again.")
    if any(map(_ZONE.match, lines[first:])):
        raise DataError(f"{file} has several zones, and so is more than one table. {_AS_TECPLOT}")
    ends = (index for index in range(start + 1, first) if _ZONE.match(lines[index]) or "=" in lines[index])
    end = next(ends, first)
    words = re.findall(r'"+([^"]*)"+|([^\s,;|"]+)', " ".join(lines[start:end]).partition("=")[2])
    names = rejoined([quoted or plain for quoted, plain in words], " ")
    zone = dict(re.findall(r'(\w+)\s*=\s*("[^"]*"|[^\s,;|"]+)', " ".join(lines[end:first]).upper()))
    if not names or "BLOCK" in zone.get("DATAPACKING", zone.get("F", "")):
        raise DataError(f"{file} does not list its VARIABLES point by point. {_AS_TECPLOT}")

    def fits(separator: str) -> bool:
        return len(list(filter(None, next(split_rows([lines[first]], separator, 0))[1]))) == len(names)

    header = Header(columns_of(names), next(filter(fits, SEPARATORS), " "), start + 1, first + 1)
    nodes = zone.get("NODES", zone.get("N", ""))
    if nodes.isdecimal():
        warn.once(file, f"the cells of its zone are left out. {_AS_TECPLOT[:-1]}")
        filled = [index for index in range(first, len(lines)) if lines[index].strip()]
        lines = lines[: filled[: max(int(nodes), 1)][-1] + 1]
    table = table_under(file, header, lines, 0)
    stated = [nodes] if nodes else [zone.get(letter, "") for letter in "IJK"]
    sizes = [int(size) for size in stated if size.isdecimal()]
    if sizes and math.prod(sizes) != len(table.lines):
        problem = f"has {len(table.lines)} points, but its ZONE line says {math.prod(sizes)}"
        raise DataError(f"{file} {problem}. Correct that line, or export the file again.")
    time = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(E[-+]?\d+)?", zone.get("SOLUTIONTIME", ""))
    return Block(table, time=float(time[0]) if time else None)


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
