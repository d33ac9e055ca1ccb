"""The reader for bare surfaces."""

import re
from typing import Any

import numpy as np

from eddyform.sources.formats.meshes.blocks import Block, remove_arrays
from eddyform.sources.formats.meshes.reader import Reader

_PLY_GEOMETRY = re.compile(r"n?[xyz]|vertex_ind\w+|(diffuse_)?(red|green|blue)|alpha|[st]|texture_[uv]|texcoord")


class SurfaceReader(Reader):
    """STL, OBJ and PLY, which give a geometry without fields."""

    what = "surface"

    def _open(self) -> Any:
        reader = super()._open()
        if self.file.suffix.lower() == ".stl":
            reader.SetScalarTags(True)
        return reader

    def _blocks(self, step: int) -> list[Block]:
        if not (blocks := super()._blocks(step)):
            return []
        (block,) = blocks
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
        self._warn.skipped(self.file, unread, "the reader of PLY gives only the geometry; export fields as .vtp")
