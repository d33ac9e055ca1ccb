"""VTK's reader for one mesh of a case, and for files that it can read only after they have been rewritten."""

import os
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eddyform.core.errors import UserError
from eddyform.core.optional import import_pyvista
from eddyform.sources.formats.meshes.complaints import vtk_complaints
from eddyform.sources.formats.openfoam.poly_mesh import MESH_FILES
from eddyform.sources.formats.openfoam.tokens import on_disk

INTERIOR = "internalMesh"


@dataclass(frozen=True)
class Blocks:
    """What one reading gave: a pyvista dataset for ``INTERIOR`` and for each patch, and VTK's errors and warnings."""

    datasets: dict[str, Any]
    complaints: list[str]

    @property
    def has_errors(self) -> bool:
        return any(text.startswith("error") for text in self.complaints)

    @property
    def cause(self) -> str:
        return min(self.complaints, key=lambda text: not text.startswith("error"), default="VTK's reader gave nothing")


class VtkReader:
    """Reads ``region`` of the case or processor folder ``root``. It keeps the mesh between frames."""

    def __init__(self, root: Path, region: str = "") -> None:
        self._pyvista, self._region = import_pyvista("Reading OpenFOAM cases"), region
        from vtkmodules.vtkIOGeometry import vtkOpenFOAMReader

        self._reader = vtkOpenFOAMReader()
        # The reader takes the case's folder from this name. The file need not exist, so no stub is written.
        self._reader.SetFileName(os.path.abspath(root / "case.foam"))
        self._reader.SetCreateCellToPoint(False)
        self._reader.SetSkipZeroTime(False)
        self._blocks: list[str] = []

    def read(self, time: float, fields: Collection[str], blocks: Collection[str]) -> Blocks:
        """Read some blocks. They stay selected, since each change of the blocks makes VTK parse the mesh again."""
        reader = self._reader
        with vtk_complaints() as complaints:
            if not self._blocks:
                reader.UpdateInformation()
                reader.DisableAllPatchArrays()
                reader.DisableAllPointArrays()
            for name in blocks:
                if name not in self._blocks:
                    label = name if name == INTERIOR else f"patch/{name}"
                    reader.SetPatchArrayStatus(f"/{self._region}/{label}" if self._region else label, 1)
                    self._blocks.append(name)
            reader.DisableAllCellArrays()
            for name in fields:
                reader.SetCellArrayStatus(name, 1)
            reader.UpdateTimeStep(time)
        output = _children(reader.GetOutput())
        if (region := output.get(self._region or "defaultRegion")) is not None:
            output = _children(region)
        datasets = _children(output["boundary"]) if "boundary" in output else {}
        datasets |= {INTERIOR: output[INTERIOR]} if INTERIOR in output else {}
        return Blocks({name: self._pyvista.wrap(datasets[name]) for name in blocks if name in datasets}, complaints)


def read_rewritten(
    mesh: Mapping[str, Path], files: Mapping[str, bytes], fields: Collection[str], blocks: Collection[str]
) -> Blocks:
    """Read a case that exists only during this call: ``files`` by their path in it, and links to the ``mesh``."""
    try:
        with tempfile.TemporaryDirectory(prefix="eddyform-") as name:
            case = Path(name)
            for folder in ("constant/polyMesh", "0"):
                (case / folder).mkdir(parents=True)
            for path, contents in files.items():
                (case / path).write_bytes(contents)
            for file in MESH_FILES:
                if f"constant/polyMesh/{file}" not in files:
                    source = on_disk(mesh[file])
                    (case / "constant/polyMesh" / source.name).symlink_to(os.path.abspath(source))
            return VtkReader(case).read(0, fields, blocks)
    except OSError as error:
        raise UserError(f"A temporary folder cannot be written ({error}). Set TMPDIR to a folder with room.") from None


def _children(blocks: Any) -> dict[str, Any]:
    numbers = (number for number in range(blocks.GetNumberOfBlocks()) if blocks.GetBlock(number) is not None)
    return {blocks.GetMetaData(number).Get(blocks.NAME()): blocks.GetBlock(number) for number in numbers}
