"""The reader for Tecplot's text files."""

import re
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.fields.units import converted
from eddyform.files.text import decode_text
from eddyform.sources.formats.meshes.blocks import Block, leaves
from eddyform.sources.formats.meshes.named_arrays import set_unit
from eddyform.sources.formats.meshes.reader import Reader
from eddyform.sources.reading import reading

_COORDINATE = re.compile(rb"(coordinate)?[xyz]")
# Within one line, since a search across lines takes quadratic time on the list of cells.
_D_EXPONENT = re.compile(rb"(?m)^[-+.\d \t\r,*]*\d[dD][-+]?\d")
_COORDINATE_WITH_UNIT = re.compile(r"([xyz])\s*[\[(]\s*(.+?)\s*[\])]", re.IGNORECASE)


@dataclass(frozen=True)
class _Zone:
    """What VTK's reader passes over. It would make one frame of all times, and fill a short zone with zeros.

    Attributes:
        numbers: All numbers of the zone, as doubles. The reader rounds them to single precision.
        cells: How many cells its header announces, if it lists them.
        axes: How many of its variables are certain to be coordinates, and ``fields`` how many are certain not to be.
    """

    time: float | None
    numbers: np.ndarray
    variables: tuple[str, ...]
    cells: int
    axes: int
    fields: int

    def check(self, name: str, dataset: Any) -> None:
        needed = dataset.n_points * (self.axes + len(dataset.point_data)) + dataset.n_cells * len(dataset.cell_data)
        if dataset.IsA("vtkUnstructuredGrid"):
            needed += len(dataset.cell_connectivity)
        if (present := len(dataset.point_data) + len(dataset.cell_data)) < self.fields:
            raise EOFError(f"the zone {name} has values for {present} of its {self.fields} fields")
        if dataset.n_cells < self.cells:
            raise EOFError(f"the zone {name} has {dataset.n_cells} of its {self.cells} elements")
        if len(self.numbers) < needed:
            raise EOFError(f"the zone {name} has {len(self.numbers)} numbers, and its header calls for {needed}")

    def in_double_precision(self, name: str, dataset: Any) -> Any:
        """Return a copy of the reader's dataset for the zone, with the file's own numbers in place of its arrays."""
        dataset = dataset.copy()
        arrays = {key.lower().strip(): (data, key) for data in (dataset.point_data, dataset.cell_data) for key in data}
        on_cells = {key.lower().strip() for key in dataset.cell_data}
        sizes = [dataset.n_cells if variable in on_cells else dataset.n_points for variable in self.variables]
        numbers = self.numbers[: sum(sizes)]
        packings = [np.split(numbers, np.cumsum(sizes)[:-1])]
        if not on_cells and len(numbers) == sum(sizes):
            packings.append(list(numbers.reshape(dataset.n_points, -1).T))
        rounded = {variable: np.ravel(data[key]) for variable, (data, key) in arrays.items()}
        axes = {name: "xyz".index(name[-1]) for name in self.variables if _COORDINATE.fullmatch(name.encode())}
        rounded |= {variable: np.array(dataset.points[:, axis]) for variable, axis in axes.items()}
        for packing in packings:
            columns = dict(zip(self.variables, packing, strict=True))
            if all(_rounds_to(columns.get(variable), values) for variable, values in rounded.items()):
                break
        else:
            raise ValueError(f"the values of the zone {name} are not in the order of its variables")
        points = np.array(dataset.points, dtype=np.float64)
        for variable, axis in axes.items():
            points[:, axis] = columns[variable]
        dataset.points = points
        for variable, (data, key) in arrays.items():
            data[key] = columns[variable].copy()
        return dataset


class TecplotReader(Reader):
    what = "Tecplot"
    joins_vectors = True
    harmless = re.compile(r"'(STRANDID|SOLUTIONTIME)' is currently unsupported")

    @cached_property
    def times(self) -> list[float]:
        return sorted({zone.time for zone in self._zones if zone.time is not None})

    def _plain_text(self) -> tuple[bytes, bool]:
        """Return the file without Fortran's ``1.5D+05`` and ``3*0.5``, which VTK misreads, and whether it had any."""
        with reading(self.file, "a readable Tecplot file"):
            text = self.file.read_bytes()
        plain = re.sub(rb"(?<=[\d.])[dD](?=[-+]?\d)", b"e", text) if _D_EXPONENT.search(text) else text
        if b"*" in plain:
            plain = re.sub(
                rb'(?<![\w.*"])(\d{1,8})\*([-+.\deE]+)', lambda run: b" ".join([run[2]] * int(run[1])), plain
            )
        return plain, plain != text

    @cached_property
    def _zones(self) -> list[_Zone]:
        text, _ = self._plain_text()
        if shared := re.search(rb"VARSHARELIST|CONNECTIVITYSHAREZONE|PASSIVEVARLIST", text, re.IGNORECASE):
            remedy = "Write it again without sharing between zones, or as VTK or CGNS."
            raise DataError(f"{self.file}: the reader cannot give zones with {shared[0].decode().upper()}. {remedy}")
        head, *zones = re.split(rb"(?im)^\s*ZONE\b", text)
        listing = head.lower().partition(b"variables")[2]
        listing = re.split(rb"(?m)^\s*(?:#|title|filetype|datasetaux|varaux|text|geometry)", listing)[0]
        variables = [quoted or bare for quoted, bare in re.findall(rb'"([^"]*)"|([^\s,="]+)', listing)]
        axes = sum(bool(_COORDINATE.fullmatch(name)) for name in variables)
        fields = len(set(variables) - {b"i", b"j", b"k"}) - axes
        names = tuple(decode_text(name).lower().strip() for name in variables)
        parsed = []
        for zone in zones:
            time = re.search(rb"(?i)SOLUTIONTIME\s*=\s*([-+.\de]+)", zone[:4096])
            lines = re.findall(rb"(?m)^[ \t]*[-+.\d].*", zone)
            with reading(self.file, "a readable Tecplot file"):
                numbers = np.fromstring(re.sub(rb"#.*|,", b" ", b"\n".join(lines)), sep=" ")
            cells = re.search(rb"(?i)\b(?:E|ELEMENTS)\s*=\s*(\d+)", re.sub(rb'"[^"]*"', b"", zone[:4096]))
            when = float(time[1]) if time else None
            parsed.append(_Zone(when, numbers, names, int(cells[1]) if cells else 0, axes, fields))
        return parsed

    def _open(self) -> Any:
        text, is_rewritten = self._plain_text()
        if not is_rewritten:
            return self._pyvista.TecplotReader(self.file).reader
        with tempfile.NamedTemporaryFile(suffix=".dat") as plain:
            plain.write(text)
            plain.flush()
            reader = self._pyvista.TecplotReader(plain.name).reader
            reader.Update()  # once is enough, since it keeps all zones
        return reader

    def _blocks(self, step: int) -> list[Block]:
        zones = list(leaves(self._output(0)))
        if len(zones) != len(self._zones):
            remedy = "Zones that only list points are a table: write layout: {format: csv, files: '*'}."
            raise DataError(f"{self.file}: the reader gives {len(zones)} of its {len(self._zones)} zones. {remedy}")
        now = self.times[step] if self.times else None
        blocks = []
        for (path, dataset), zone in zip(zones, self._zones, strict=True):
            zone.check(path[-1], dataset)
            if zone.time in (now, None):
                blocks.append(Block(path[-1], self._placed(zone.in_double_precision(path[-1], dataset))))
        if len(self.times) > 1:  # the titles of such zones often hold the time
            blocks = [replace(block, name=f"zone_{number}") for number, block in enumerate(blocks, 1)]
        return blocks

    def _placed(self, zone: Any) -> Any:
        """Return the zone with its coordinates. The reader takes those with a unit, as in ``X [m]``, for fields."""
        named = [match for name in zone.point_data if (match := _COORDINATE_WITH_UNIT.fullmatch(name))]
        if named:
            points, unit = np.array(zone.points), named[0][2]
            for match in named:
                points[:, "xyz".index(match[1].lower())] = converted(zone.point_data.pop(match[0]), match[2], unit)
            zone.points = points
            set_unit(zone.GetPoints().GetData(), unit)
        if np.count_nonzero(np.ptp(zone.points, axis=0)) < zone.GetMaxSpatialDimension():
            raise DataError(f"{self.file}: the reader does not find its coordinates. Call those variables X, Y and Z.")
        return zone


def _rounds_to(precise: np.ndarray | None, rounded: np.ndarray) -> bool:
    if precise is None or precise.shape != rounded.shape:
        return False
    is_in_range = np.abs(precise) < np.finfo(np.float32).max
    return np.allclose(precise[is_in_range], rounded[is_in_range], rtol=1e-6, atol=1e-37)
