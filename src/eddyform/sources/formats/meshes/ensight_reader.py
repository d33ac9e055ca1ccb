"""The reader for EnSight Gold."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from eddyform.core.errors import DataError
from eddyform.files.text import decode_text
from eddyform.sources.formats.meshes.blocks import Block
from eddyform.sources.formats.meshes.reader import Reader
from eddyform.sources.reading import reading

_GEOMETRY = ""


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
