"""The reader for Fluent's .cas.h5 and .dat.h5 files."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from eddyform.fields.types import RegionRole
from eddyform.files.text import decode_text
from eddyform.sources.formats.meshes.blocks import Block, remove_arrays
from eddyform.sources.formats.meshes.named_arrays import set_unit
from eddyform.sources.formats.meshes.reader import Reader
from eddyform.sources.formats.snapshots.series import Part, role_by_name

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
