"""Running one of VTK's readers on one file, and the readers of VTK's own formats and of bare surfaces."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.sources.formats.meshes.blocks import Block, named_blocks, remove_arrays
from eddyform.sources.formats.meshes.case_files import referenced_files
from eddyform.sources.formats.meshes.named_arrays import name_tensor_components
from eddyform.sources.formats.meshes.snapshot import with_seams_closed
from eddyform.sources.memory import WarnOnce
from eddyform.sources.reading import reading

_PLY_GEOMETRY = re.compile(r"n?[xyz]|vertex_ind\w+|(diffuse_)?(red|green|blue)|alpha|[st]|texture_[uv]|texcoord")


class Reader:
    """Reads a file in one of VTK's own formats. A subclass reads another, and corrects what its reader gets wrong.

    Attributes:
        what: The format, for messages.
        holds_frames: VTK's reader gives the times of a file, and one frame at a time.
        joins_vectors: The format stores each component of a vector as an array of its own.
        has_symmetric_tensors: Every array of six components is a symmetric tensor, in VTK's order.
        tells_time: The format says whether its frames are in time.
        prints: The library behind its reader writes to the terminal.
        harmless: Matches the reader's warnings after which the values are still right.
    """

    what = "VTK"
    holds_frames = False
    joins_vectors = False
    has_symmetric_tensors = False
    tells_time = False
    prints = False
    harmless: re.Pattern[str] | None = None

    def __init__(self, file: Path, warn: WarnOnce) -> None:
        self.file, self._warn = file, warn
        self._pyvista = import_pyvista(f"Reading {self.what} files")

    @cached_property
    def times(self) -> list[float]:
        """Return the times that the file lists, which may be none."""
        if not self.holds_frames:
            return []
        with self._watching():
            self._algorithm.UpdateInformation()
        information, key = self._algorithm.GetOutputInformation(0), self._algorithm.GetExecutive().TIME_STEPS()
        return [as_written(time) for time in information.Get(key) or ()]

    def blocks(self, step: int) -> list[Block]:
        """Return the datasets at one of the ``times``, or at step 0 if there are none."""
        with reading(self.file, f"a readable {self.what} file"):
            blocks = self._blocks(step)
        if not blocks:
            raise DataError(f"{self.file} has no points that {self.what}'s reader can find. Export it again.")
        if self.has_symmetric_tensors:
            for block in blocks:
                name_tensor_components(block.dataset)
        return blocks

    def load_steps(self) -> dict[int, int]:
        """Return the last frame of each step by its number, if all steps are static."""
        return {}

    @cached_property
    def scalars(self) -> dict[str, float]:
        """Return the numbers of the whole case, in which its parameters and its results are mixed."""
        return {}

    def companions(self) -> list[Path]:
        """Return the other files that the values come from."""
        return referenced_files(self.file)

    def constants(self, load_step: int | None, *, is_input: bool) -> dict[str, float]:
        """Return the file's part of ``Source.constants``, in one of the ``load_steps`` or as a whole.

        The input of a prediction may have been edited since it was solved.
        """
        return {}

    def _blocks(self, step: int) -> list[Block]:
        output = self._output(step)
        blocks = named_blocks(output)
        if self.file.suffix.lower() in (".pvtu", ".pvtp"):
            blocks = [replace(block, dataset=with_seams_closed(block.dataset)) for block in blocks]
        if not output.IsA("vtkDataSet"):  # what a file says of all of its blocks, such as the time, holds for each
            for block in blocks:
                for index in range(output.GetFieldData().GetNumberOfArrays()):
                    block.dataset.GetFieldData().AddArray(output.GetFieldData().GetAbstractArray(index))
        return blocks

    def _output(self, step: int) -> Any:
        """Return a VTK object that later reads do not change."""
        has_times = self.holds_frames and len(self.times) > 1
        with self._watching():
            if has_times:
                self._algorithm.UpdateInformation()
                information = self._algorithm.GetOutputInformation(0)
                self._algorithm.UpdateTimeStep(information.Get(self._algorithm.GetExecutive().TIME_STEPS())[step])
            else:
                self._algorithm.Update()
        output = self._algorithm.GetOutputDataObject(0)
        copy = output.NewInstance()
        if has_times:
            copy.DeepCopy(output)
        else:
            copy.ShallowCopy(output)
        return copy

    @cached_property
    def _algorithm(self) -> Any:
        self.file.open("rb").close()
        if missing := next((file for file in self.companions() if not file.exists()), None):
            problem = f"is missing, though {self.file.name} lists it"
            raise DataError(f"{missing} {problem}. Restore it, or move the case away.")
        for file in (self.file, *self.companions()):
            _check_hdf5(file)
        return self._open()

    def _open(self) -> Any:
        """Return the reader. Raise if the file is cut short, where the reader would fill in zeros or crash."""
        # pyvista's own reading would repeat VTK's complaints as warnings.
        return self._pyvista.get_reader(self.file, force_ext=self.file.suffix.lower()).reader

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Raise for each complaint that is not known to be harmless."""
        with reading(self.file, f"a readable {self.what} file"):
            with ExitStack() as stack:
                complaints = stack.enter_context(vtk_complaints())
                lines = stack.enter_context(_printed_lines()) if self.prints else []
                yield
            complaints += self._faults_among(lines)
            faults = [text for text in complaints if not (self.harmless and self.harmless.search(text))]
            if faults:
                vars(self).pop("_algorithm", None)  # or it would hand back the same data next time, in silence
                raise ValueError(faults[0])
        self._note(complaints)

    def _faults_among(self, printed: list[str]) -> list[str]:
        """Return the printed lines that mean that the values are wrong."""
        return []

    def _note(self, harmless: list[str]) -> None:
        """Warn of what the reader has passed over."""


class VtkHdfReader(Reader):
    what = "VTKHDF"
    holds_frames = True

    def _open(self) -> Any:
        return self._pyvista.HDFReader(self.file).reader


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


@contextmanager
def vtk_complaints() -> Iterator[list[str]]:
    """Yield a list that gets VTK's messages when the block ends. Each begins with ``error`` or ``warning``."""
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

    window, previous = vtkStringOutputWindow(), vtkOutputWindow.GetInstance()
    verbosity = vtkLogger.GetCurrentVerbosityCutoff()
    vtkOutputWindow.SetInstance(window)
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    complaints: list[str] = []
    try:
        yield complaints
    finally:
        vtkOutputWindow.SetInstance(previous)
        vtkLogger.SetStderrVerbosity(verbosity)
        output = window.GetOutput()  # bytes, if a message quotes a damaged file
        output = output.decode(errors="ignore") if isinstance(output, bytes) else output
        for kind, text in re.findall(r"(ERROR|Warning): In [^\n]*\n(.*?)(?:\n\n|\Z)", output, re.DOTALL):
            complaints.append(f"{kind.lower()}: {' '.join(re.sub(r'^vtk.*?[)]: ', '', text).split())[:400]}")


@contextmanager
def _printed_lines() -> Iterator[list[str]]:
    """Yield a list that gets, when the block ends, what compiled code has written to standard output and error."""
    lines: list[str] = []
    sys.stdout.flush()
    sys.stderr.flush()
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with tempfile.TemporaryFile() as file:
        try:
            for descriptor in originals:
                os.dup2(file.fileno(), descriptor)
            yield lines
        finally:
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)
            file.seek(0)
            lines += file.read(2**16).decode(errors="ignore").splitlines()


def _check_hdf5(file: Path) -> None:
    """Raise if a file is HDF5 and truncated. HDF5 records its own length, so opening it is enough."""
    with reading(file, "a readable HDF5 file"):
        with file.open("rb") as stream:
            is_hdf5 = stream.read(4) == b"\x89HDF"
        if is_hdf5 or file.suffix.lower() == ".h5":
            h5py.File(file, "r").close()


def as_written(time: float) -> float:
    """Return 0.01 for the 0.009999999776 that single precision makes of it."""
    with np.errstate(over="ignore"):
        return float(str(np.float32(time))) if float(np.float32(time)) == time else float(time)
