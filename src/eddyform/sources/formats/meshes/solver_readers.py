"""The readers for the formats of solvers, each with what VTK's reader needs to be told or checked for."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py

from eddyform.core.errors import DataError, listed
from eddyform.core.optional import import_extra
from eddyform.core.text import decode_text
from eddyform.fields.types import RegionRole
from eddyform.sources.formats.meshes.blocks import Block, leaves
from eddyform.sources.formats.meshes.complaints import printed_lines
from eddyform.sources.formats.meshes.reader import Reader
from eddyform.sources.formats.series import Part, role_by_name
from eddyform.sources.reading import reading

_HDF5_START = b"\x89HDF"
# Fluent's numbers for the types of face zones.
_FLUENT_INTERIOR = 2
_FLUENT_ZONES: dict[int, tuple[RegionRole, str]] = {
    3: ("wall", "wall"),
    4: ("inlet", "pressure-inlet"),
    5: ("outlet", "pressure-outlet"),
    7: ("symmetry", "symmetry"),
    9: ("boundary", "pressure-far-field"),
    10: ("inlet", "velocity-inlet"),
    20: ("inlet", "mass-flow-inlet"),
    36: ("outlet", "outflow"),
    37: ("symmetry", "axis"),
}
# Fluent stores SI units, whatever its windows show.
_FLUENT_UNITS = {"SV_P": "Pa", "SV_T": "K", "SV_DENSITY": "kg/m^3"} | dict.fromkeys(("SV_U", "SV_V", "SV_W"), "m/s")


def remove_arrays(blocks: list[Block], names: str) -> list[Block]:
    """Takes the arrays whose names match a pattern out of ``blocks``, which it returns."""
    for block in blocks:
        for data in (block.dataset.point_data, block.dataset.cell_data, block.dataset.field_data):
            for name in [name for name in data if re.fullmatch(names, name)]:
                data.VTKObject.RemoveArray(name)
    return blocks


def check_hdf5(file: Path) -> None:
    """HDF5 notes its own length, so opening it shows whether it is whole."""
    with reading(file, "a readable HDF5 file"):
        with file.open("rb") as stream:
            is_hdf5 = stream.read(4) == _HDF5_START
        if is_hdf5 or file.suffix.lower() == ".h5":
            h5py.File(file, "r").close()


class VtkHdfReader(Reader):
    what, holds_frames = "VTKHDF", True

    def _check_whole(self) -> None:
        check_hdf5(self.file)

    def _open(self) -> Any:
        return self._pyvista.HDFReader(self.file).reader


class EnSightReader(Reader):
    what, holds_frames, joins_vectors = "EnSight Gold", True, True

    def companions(self) -> list[Path]:
        with reading(self.file, "a readable EnSight case file"):
            text = decode_text(self.file.read_bytes())
        if not re.search(r"type:\s*ensight\s+gold", text, re.IGNORECASE):
            raise DataError(f"{self.file} does not say 'type: ensight gold'. Export it again as EnSight Gold.")
        files = []
        for line in re.findall(r"^\s*(?:model|\w+(?: a?symm)? per \w+):(.*)$", text, re.MULTILINE):
            name = re.findall(r'"[^"]*"|\S+', re.sub(r"\s+change_coords_only.*", "", line))[-1].strip('"')
            # Each star stands for a digit of the step. A constant has its value in this place.
            files += sorted(self.file.parent.glob(re.sub(r"\*", "?", name)))
        return files

    def _open(self) -> Any:
        # The older reader, which pyvista takes, ends the process on a geometry that is cut short.
        from vtkmodules.vtkIOEnSight import vtkEnSightGoldCombinedReader

        reader = vtkEnSightGoldCombinedReader()
        reader.SetCaseFileName(str(self.file.absolute()))
        return reader


class CgnsReader(Reader):
    what, holds_frames, joins_vectors = "CGNS", True, True
    harmless = re.compile(r"Skipping BC_t node")

    def _check_whole(self) -> None:
        check_hdf5(self.file)

    def _open(self) -> Any:
        with printed_lines():
            reader = self._pyvista.CGNSReader(self.file).reader
        reader.EnableAllBases()
        reader.SetDoublePrecisionMesh(True)
        return reader

    def _blocks(self, step: int) -> list[Block]:
        blocks = []
        for path, dataset in leaves(self._output(step)):
            # A patch that runs over several zones comes in pieces of one name.
            is_patch = "Patches" in path[2:3]
            blocks.append(
                Block(path[-1], dataset, Part(role_by_name(path[-1]))) if is_patch else Block(path[1], dataset)
            )
        return remove_arrays(blocks, r"Base/Zone|ispatch|issurface")


class ExodusReader(Reader):
    what, holds_frames, joins_vectors = "Exodus", True, True

    def _check_whole(self) -> None:
        from scipy.io import netcdf_file

        check_hdf5(self.file)
        with self.file.open("rb") as stream:
            # NetCDF's own library reads zeros beyond the end of a classic file.
            if stream.read(4) in (b"CDF\x01", b"CDF\x02"):
                try:
                    netcdf_file(self.file, mmap=True).close()
                except (ValueError, IndexError) as error:
                    raise EOFError("it ends before its values do") from error

    def _open(self) -> Any:
        # The older reader, which pyvista takes, rounds the points to single precision.
        from vtkmodules.vtkIOIOSS import vtkIOSSReader

        reader = vtkIOSSReader()
        reader.SetFileName(str(self.file))
        reader.SetDatabaseTypeOverride("exodus")
        reader.SetScanForRelatedFiles(False)
        reader.SetApplyDisplacements(False)  # or the answer would be in the positions
        reader.SetReadGlobalFields(False)  # they are results, and would pass for parameters
        reader.SetReadQAAndInformationRecords(False)
        reader.UpdateInformation()
        reader.GetSideSetSelection().EnableAllArrays()
        return reader

    def _blocks(self, step: int) -> list[Block]:
        with printed_lines():
            blocks = super()._blocks(step)
        blocks = [
            replace(block, part=Part(role_by_name(str(block.name)), "side set"))
            if "element_side" in block.dataset.cell_data
            else block
            for block in blocks
        ]
        for block in blocks:
            block.dataset.field_data.clear()
        return remove_arrays(blocks, r"object_id|element_side|file_id")


class FluentReader(Reader):
    what, joins_vectors = "Fluent", True
    harmless = re.compile(r"No data file")

    def companions(self) -> list[Path]:
        data = self.file.with_name(f"{self.file.name[: -len('.cas.h5')]}.dat.h5")
        return [data] if data.exists() else []

    def _check_whole(self) -> None:
        for file in (self.file, *self.companions()):
            check_hdf5(file)
        if not self.companions():
            self._notices.once(self.file, "there is no .dat.h5 file of the same name, so it is a mesh without results")

    def _open(self) -> Any:
        reader = self._pyvista.FLUENTCFFReader(self.file).reader
        reader.SetReadFaces(True)
        return reader

    def _blocks(self, step: int) -> list[Block]:
        with h5py.File(self.file, "r") as root:
            cell_zones = _zone_names(root["meshes/1/cells/zoneTopology"])
            faces = root["meshes/1/faces/zoneTopology"]
            face_types = dict(zip(_zone_names(faces), faces["zoneType"][:].tolist(), strict=True))
        blocks = []
        for block in super()._blocks(step):
            if (name := str(block.name)) not in face_types:
                blocks.append(replace(block, name=cell_zones.pop(0) if cell_zones else name))
            elif face_types[name] != _FLUENT_INTERIOR:
                part = Part(*_FLUENT_ZONES.get(face_types[name], (role_by_name(name), None)))
                blocks.append(Block(name, self._with_true_lines(block.dataset), part))
        for block in blocks:
            arrays = [(block.dataset.GetCellData().GetArray(name), unit) for name, unit in _FLUENT_UNITS.items()]
            for array, unit in (*arrays, (block.dataset.GetPoints().GetData(), "m")):
                if array is not None:
                    array.GetInformation().Set(array.UNITS_LABEL(), unit)
        # These are the solver's copies of earlier time steps, and its partition.
        return remove_arrays(blocks, r"SV_\w+_M[12]|SV_\w*PARTITION")

    def _with_true_lines(self, faces: Any) -> Any:
        """The reader calls the faces of a plane mesh polygons, though they have two corners."""
        if len(faces.cell_connectivity) != 2 * faces.n_cells:
            return faces
        corners = faces.cell_connectivity.reshape(-1, 2)
        lines = self._pyvista.UnstructuredGrid({self._pyvista.CellType.LINE: corners}, faces.points)
        lines.GetCellData().ShallowCopy(faces.GetCellData())
        return lines


def _zone_names(topology: Any) -> list[str]:
    return decode_text(bytes(topology["name"][0])).split(";")


class XdmfReader(Reader):
    what, holds_frames = "XDMF", True
    harmless = re.compile(r"Skipping attribute")  # which is looked into below

    def companions(self) -> list[Path]:
        names = re.findall(r">\s*([^<>:\n]+\.(?:h5|hdf5?)):", self._text, re.IGNORECASE)
        return [self.file.parent / name for name in dict.fromkeys(names)]

    @cached_property
    def _text(self) -> str:
        with reading(self.file, "a readable XDMF file"):
            return decode_text(self.file.read_bytes())

    def _check_whole(self) -> None:
        if not re.search(r"</Xdmf>", self._text[-1000:]):
            raise EOFError("it does not end with </Xdmf>")
        for file in self.companions():
            check_hdf5(file)

    def _open(self) -> Any:
        from vtkmodules.vtkIOXdmf2 import vtkXdmfReader

        reader = vtkXdmfReader()
        reader.SetFileName(str(self.file))
        with printed_lines():
            reader.UpdateInformation()
        return reader

    def _blocks(self, step: int) -> list[Block]:
        with printed_lines() as lines:
            blocks = super()._blocks(step)
        if unread := re.findall(r'<Attribute(?=[^>]*"FiniteElementFunction")[^>]*\bName="([^"]*)"', self._text):
            cause = "they are finite element functions, as FEniCS's write_checkpoint stores them"
            remedy = "Write them with XDMFFile.write, or as VTK."
            raise DataError(
                f"{self.file}: the reader cannot give its fields {listed(dict.fromkeys(unread))}: {cause}. {remedy}"
            )
        if errors := [line for line in lines if line.startswith("XDMF Error")]:
            raise ValueError(errors[0].partition("(")[2].removesuffix(")"))
        return blocks


class CalculixReader(Reader):
    what = "CalculiX"

    @cached_property
    def times(self) -> list[float]:
        with self._watching():
            return [float(time) for time in self._algorithm.time_values]

    def _check_whole(self) -> None:
        with self.file.open("rb") as stream:
            stream.seek(max(self.file.stat().st_size - 64, 0))
            if not stream.read().rstrip().endswith(b"9999"):
                raise EOFError("its last line is not 9999, so the solver has not finished it")

    def _open(self) -> Any:
        return import_extra("pyvista_frd", "vtk", "Reading CalculiX files").FRDReader(self.file)

    def _blocks(self, step: int) -> list[Block]:
        if self.times:
            self._algorithm.set_active_time_point(step)
        dataset = self._algorithm.read()
        for name in dataset.point_data:
            # CalculiX writes xx, yy, zz, xy, yz, zx, as VTK does.
            if (array := dataset.GetPointData().GetArray(name)).GetNumberOfComponents() == 6:
                for index, component in enumerate(("xx", "yy", "zz", "xy", "yz", "zx")):
                    array.SetComponentName(index, component)
        return [Block(None, dataset)] if dataset.n_points else []


class Nek5000Reader(Reader):
    what, holds_frames = "Nek5000", True

    def companions(self) -> list[Path]:
        return sorted(self.file.parent.glob(f"{self.file.stem}*.f[0-9]*"))

    def _blocks(self, step: int) -> list[Block]:
        with printed_lines() as lines:
            blocks = super()._blocks(step)
        if any("read error" in line for line in lines):
            raise EOFError(f"the file of step {step} ends before its values do")
        return remove_arrays(blocks, "Velocity Magnitude")
