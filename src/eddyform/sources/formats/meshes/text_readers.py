"""The readers for Tecplot's text files and for bare surfaces."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.formats.meshes.blocks import Block, leaves
from eddyform.sources.formats.meshes.reader import Reader
from eddyform.sources.formats.meshes.solver_readers import remove_arrays
from eddyform.sources.reading import reading

_PLY_GEOMETRY = re.compile(r"n?[xyz]|vertex_ind\w+|(diffuse_)?(red|green|blue)|alpha|[st]|texture_[uv]|texcoord")


class TecplotReader(Reader):
    what, joins_vectors = "Tecplot", True

    @cached_property
    def times(self) -> list[float]:
        return sorted({time for time in self._zone_times if time is not None})

    @cached_property
    def _zone_times(self) -> list[float | None]:
        """VTK's reader passes over SOLUTIONTIME, and would make one frame of all zones."""
        with reading(self.file, "a readable Tecplot file"):
            text = self.file.read_bytes()
        if shared := re.search(rb"VARSHARELIST|CONNECTIVITYSHAREZONE|PASSIVEVARLIST", text, re.IGNORECASE):
            remedy = "Write it again without sharing between zones, or as VTK or CGNS."
            raise DataError(f"{self.file}: the reader cannot give zones with {shared[0].decode().upper()}. {remedy}")
        zones = re.split(rb"(?im)^\s*ZONE\b", text)[1:]
        found = [re.search(rb"(?i)SOLUTIONTIME\s*=\s*([-+.\de]+)", zone[:4096]) for zone in zones]
        return [float(match[1]) if match else None for match in found]

    def _open(self) -> Any:
        return self._pyvista.TecplotReader(self.file).reader

    def _blocks(self, step: int) -> list[Block]:
        zones = list(leaves(self._output(0)))
        if len(zones) != len(self._zone_times):
            raise ValueError(f"the reader gives {len(zones)} of its {len(self._zone_times)} zones")
        if zones and not any(np.ptp(dataset.points, axis=0).any() for _, dataset in zones):
            raise DataError(f"{self.file}: the reader finds no coordinates. Call their variables X, Y and Z.")
        now = self.times[step] if self.times else None
        blocks = [
            Block(path[-1], dataset.copy(deep=False))
            for (path, dataset), time in zip(zones, self._zone_times, strict=True)
            if time in (now, None)
        ]
        if len(self.times) > 1:  # the titles of such zones often hold the time
            blocks = [replace(block, name=f"zone_{number}") for number, block in enumerate(blocks, 1)]
        return blocks

    def _output(self, step: int) -> Any:
        with self._watching():
            self._algorithm.Update()
        return self._algorithm.GetOutputDataObject(0)


class SurfaceReader(Reader):
    """STL, OBJ and PLY, which give a geometry without fields."""

    what = "surface"

    def _open(self) -> Any:
        reader = super()._open()
        if self.file.suffix.lower() == ".stl":
            reader.SetScalarTags(True)
        return reader

    def _blocks(self, step: int) -> list[Block]:
        (block,) = super()._blocks(step) or [None]
        if block is None:
            return []
        if self.file.suffix.lower() == ".ply":
            self._warn_of_properties()
        solids = np.array(block.dataset.cell_data.get("STLSolidLabeling", [0]), dtype=int)
        remove_arrays([block], r".*")
        if self.file.suffix.lower() == ".obj":  # whose reader repeats a vertex for each of its normals
            return [Block(None, block.dataset.clean())]
        return [block] if solids.max() == 0 else self._solids(block.dataset, solids)

    def _solids(self, surface: Any, solids: np.ndarray) -> list[Block]:
        from vtkmodules.util.numpy_support import numpy_to_vtkIdTypeArray

        names, blocks = self._algorithm.GetHeader().split("\n"), []
        for number in np.unique(solids).tolist():
            solid = surface.extract_cells(np.flatnonzero(solids == number))
            numbers = np.array(solid.point_data["vtkOriginalPointIds"], dtype=np.int64)
            solid.GetPointData().SetGlobalIds(numpy_to_vtkIdTypeArray(numbers, deep=True))
            blocks.append(Block("".join(names[number : number + 1]).strip() or f"solid_{number}", solid))
        return blocks

    def _warn_of_properties(self) -> None:
        with self.file.open("rb") as stream:
            header = stream.read(2**14).partition(b"end_header")[0].decode(errors="ignore")
        names = [line.split()[-1] for line in header.splitlines() if line.startswith("property")]
        unread = [name for name in names if not _PLY_GEOMETRY.fullmatch(name)]
        self._notices.skipped(self.file, unread, "the reader of PLY gives only the geometry; export fields as .vtp")
