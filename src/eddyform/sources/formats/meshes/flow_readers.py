"""The readers for the formats of flow solvers, each with what VTK's reader needs to be told or checked for."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py

from eddyform.core.errors import DataError
from eddyform.fields.types import RegionRole
from eddyform.files.text import decode_text
from eddyform.sources.formats.meshes.blocks import Block, leaves, remove_arrays
from eddyform.sources.formats.meshes.named_arrays import set_unit
from eddyform.sources.formats.meshes.reader import Reader
from eddyform.sources.formats.snapshots.series import Part, role_by_name
from eddyform.sources.reading import reading

_GEOMETRY = ""  # in place of the name of an EnSight variable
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


class CgnsReader(Reader):
    what = "CGNS"
    prints = True
    holds_frames = True
    joins_vectors = True
    harmless = re.compile(r"Skipping BC_t node|No zones in base")
    _skips_walls = False

    def constants(self, load_step: int | None, *, is_input: bool) -> dict[str, float]:
        self.blocks(0)  # the reader says what it skips only while it reads
        return {"unread_walls": float(self._skips_walls)}

    def _open(self) -> Any:
        reader = self._pyvista.CGNSReader(self.file).reader
        reader.EnableAllBases()
        reader.SetDoublePrecisionMesh(True)
        return reader

    def _note(self, harmless: list[str]) -> None:
        if "No zones in base" in " ".join(harmless) and not h5py.is_hdf5(self.file):
            problem = "has a base without zones, whose numbers can be read only from HDF5"
            raise DataError(f"{self.file} {problem}. Convert it with cgnsconvert -h.")
        kinds = dict.fromkeys(re.findall(r"BC_t type '(\w+)'", " ".join(harmless)))
        self._skips_walls |= any(kind.startswith("BCWall") for kind in kinds)
        self._warn.skipped(self.file, kinds, "the reader gives no patches of these kinds")

    def _blocks(self, step: int) -> list[Block]:
        blocks = []
        for path, dataset in leaves(self._output(step)):
            if "Patches" in path[2:3]:  # a patch that runs over several zones comes in pieces of one name
                blocks.append(Block(path[-1], dataset, Part(role_by_name(path[-1]))))
            else:
                blocks.append(Block(path[1], dataset))
        return remove_arrays(blocks, r"Base/Zone|ispatch|issurface")

    @cached_property
    def scalars(self) -> dict[str, float]:
        """Return the scalars in the bases without zones, where PLAID keeps them. VTK passes over them."""
        if not h5py.is_hdf5(self.file):
            return {}
        with reading(self.file, "a readable CGNS file"), h5py.File(self.file, "r") as root:
            bases = [base for base in _nodes(root, "CGNSBase_t").values() if not _nodes(base, "Zone_t")]
            arrays = {name: node for base in bases for name, node in _nodes(base, "DataArray_t").items()}
            numbers = {name: node[" data"][()] for name, node in arrays.items() if node.attrs["type"] != b"C1"}
        self._warn.skipped(self.file, [name for name in numbers if numbers[name].size != 1], "no scalar")
        return {name: float(values.item()) for name, values in numbers.items() if values.size == 1}


def _nodes(parent: Any, label: str) -> dict[str, Any]:
    """Return the children of a CGNS node that are of one kind."""
    return {name: node for name, node in parent.items() if node and node.attrs.get("label") == label.encode()}


class EnSightReader(Reader):
    what = "EnSight Gold"
    has_symmetric_tensors = True
    holds_frames = True
    joins_vectors = True
    harmless = re.compile(r"Only vtkDataObjectTree")  # from the cache for a mesh at rest, which it then does without

    def companions(self) -> list[Path]:
        return [file for files in self._files.values() for file in files]

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        """Return the files of the geometry and of each variable, in the order of their steps."""
        with reading(self.file, "a readable EnSight case file"):
            text = decode_text(self.file.read_bytes())
        if not re.search(r"type:\s*ensight\s+gold", text, re.IGNORECASE):
            raise DataError(f"{self.file} does not say 'type: ensight gold'. Export it again as EnSight Gold.")
        files = {}
        for kind, line in re.findall(r"^\s*(model|\w+(?: a?symm)? per (?:node|element)):(.*)$", text, re.MULTILINE):
            words = [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', line.partition("change_coords_only")[0])]
            # Each star stands for a digit of the step.
            steps = sorted(self.file.parent.glob(words[-1].replace("*", "?"))) if "*" in words[-1] else []
            files[_GEOMETRY if kind == "model" else words[-2]] = steps or [self.file.parent / words[-1]]
        return files

    def _open(self) -> Any:
        # The older reader, which pyvista takes, ends the process on a geometry that is cut short.
        from vtkmodules.vtkIOEnSight import vtkEnSightGoldCombinedReader

        reader = vtkEnSightGoldCombinedReader()
        reader.SetCaseFileName(str(self.file.absolute()))
        return reader

    def _blocks(self, step: int) -> list[Block]:
        blocks = super()._blocks(step)
        for name, files in self._files.items():
            if len(files) in (1, len(self.times)):
                self._check_text(files[min(step, len(files) - 1)], name, blocks)
        return blocks

    def _check_text(self, file: Path, name: str, blocks: list[Block]) -> None:
        """Refuse a truncated text file, whose rest the reader would make up. It notices only in binary files."""
        with file.open("rb") as stream:
            if b"\n" not in (start := stream.read(82)) or b"\0" in start:
                return
            text = start + stream.read()
        if re.search(rb"partial|BEGIN TIME STEP", text):  # then the counts below do not hold
            return
        datasets = [block.dataset for block in blocks]
        if name == _GEOMETRY:
            # Numbers of nodes and elements may come on top of these.
            meshes = [dataset for dataset in datasets if dataset.IsA("vtkUnstructuredGrid")]
            needed = sum(3 * dataset.n_points + dataset.n_cells for dataset in meshes)
        else:
            all_data = [data for dataset in datasets for data in (dataset.point_data, dataset.cell_data)]
            needed = sum(data[name].size for data in all_data if name in data)
        present = len(re.findall(rb"(?im)^ *[-+]?(?:[.\d]|nan|inf)", text)) - len(re.findall(rb"(?m)^part", text))
        if present < needed:
            counts = f"it has {present} lines of values, and the mesh calls for {needed}"
            raise DataError(f"{file} is cut short: {counts}. Write or copy it again.")


class FluentReader(Reader):
    what = "Fluent"
    joins_vectors = True
    harmless = re.compile(r"No data file")

    def companions(self) -> list[Path]:
        data = self.file.with_name(f"{self.file.name[: -len('.cas.h5')]}.dat.h5")
        return [data] if data.exists() else []

    def _open(self) -> Any:
        if not self.companions():
            self._warn.once(self.file, "there is no .dat.h5 file of the same name, so it is a mesh without results")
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
            set_unit(block.dataset.GetPoints().GetData(), "m")
            for name, unit in _FLUENT_UNITS.items():
                set_unit(block.dataset.GetCellData().GetArray(name), unit)
        # These are the solver's copies of earlier time steps, and its partition.
        return remove_arrays(blocks, r"SV_\w+_M[12]|SV_\w*PARTITION")

    def _with_true_lines(self, faces: Any) -> Any:
        """Return the faces of a plane mesh as lines. The reader calls them polygons, though they have two corners."""
        if len(faces.cell_connectivity) != 2 * faces.n_cells:
            return faces
        corners = faces.cell_connectivity.reshape(-1, 2)
        lines = self._pyvista.UnstructuredGrid({self._pyvista.CellType.LINE: corners}, faces.points)
        lines.GetCellData().ShallowCopy(faces.GetCellData())
        return lines


def _zone_names(topology: Any) -> list[str]:
    return decode_text(bytes(topology["name"][0])).split(";")


class Nek5000Reader(Reader):
    what = "Nek5000"
    tells_time = True
    prints = True
    holds_frames = True

    def companions(self) -> list[Path]:
        return sorted(self.file.parent.glob(f"{self.file.stem}*.f[0-9]*"))

    def _blocks(self, step: int) -> list[Block]:
        return remove_arrays(super()._blocks(step), "Velocity Magnitude")

    def _faults_among(self, printed: list[str]) -> list[str]:
        return ["the file of a step is too short for its values" for line in printed if "read error" in line]
