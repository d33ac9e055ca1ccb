"""The readers for the formats of solvers, each with what VTK's reader needs to be told or checked for."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from eddyform.core.errors import DataError, listed
from eddyform.core.optional import import_extra
from eddyform.core.text import decode_text
from eddyform.sources.formats.meshes.blocks import Block, leaves, remove_arrays
from eddyform.sources.formats.meshes.reader import Reader, check_hdf5
from eddyform.sources.formats.snapshots.series import Part, role_by_name
from eddyform.sources.reading import reading

_MODAL_ANALYSES = (b"2", b"4")


class VtkHdfReader(Reader):
    what = "VTKHDF"
    holds_frames = True

    def _check_whole(self) -> None:
        check_hdf5(self.file)

    def _open(self) -> Any:
        return self._pyvista.HDFReader(self.file).reader


class CgnsReader(Reader):
    what = "CGNS"
    prints = True
    holds_frames = True
    joins_vectors = True
    harmless = re.compile(r"Skipping BC_t node")

    def _check_whole(self) -> None:
        check_hdf5(self.file)

    def _open(self) -> Any:
        reader = self._pyvista.CGNSReader(self.file).reader
        reader.EnableAllBases()
        reader.SetDoublePrecisionMesh(True)
        return reader

    def _note(self, harmless: list[str]) -> None:
        kinds = dict.fromkeys(re.findall(r"BC_t type '(\w+)'", " ".join(harmless)))
        self._notices.skipped(self.file, kinds, "the reader gives no patches of these kinds")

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
    what = "Exodus"
    prints = True
    has_symmetric_tensors = True
    holds_frames = True
    joins_vectors = True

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
        reader.SetGroupAlphabeticVectorFieldComponents(False)  # it makes a vector of stress_xx and stress_xy
        reader.SetApplyDisplacements(False)  # or the answer would be in the positions
        reader.SetReadQAAndInformationRecords(False)
        reader.UpdateInformation()
        reader.GetSideSetSelection().EnableAllArrays()
        return reader

    def _blocks(self, step: int) -> list[Block]:
        blocks = [
            replace(block, part=Part(role_by_name(str(block.name)), "side set"))
            if "element_side" in block.dataset.cell_data
            else block
            for block in super()._blocks(step)
        ]
        for block in blocks:
            block.dataset.field_data.clear()  # global variables are results, and would pass for parameters
        return remove_arrays(blocks, r"object_id|element_side|file_id")


class XdmfReader(Reader):
    what = "XDMF"
    prints = True
    holds_frames = True
    harmless = re.compile(r"Skipping attribute")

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

        if unread := re.findall(r'<Attribute(?=[^>]*"FiniteElementFunction")[^>]*\bName="([^"]*)"', self._text):
            cause = "they are finite element functions, as FEniCS's write_checkpoint stores them"
            remedy = "Write them with XDMFFile.write, or as VTK."
            raise DataError(
                f"{self.file}: the reader cannot give its fields {listed(dict.fromkeys(unread))}: {cause}. {remedy}"
            )
        reader = vtkXdmfReader()
        reader.SetFileName(str(self.file))
        return reader

    def _blocks(self, step: int) -> list[Block]:
        blocks = super()._blocks(step)
        del self._algorithm  # it keeps a mesh from step to step, and with it the arrays of other grids
        return blocks

    def _faults_among(self, printed: list[str]) -> list[str]:
        return [line.partition("(")[2].removesuffix(")") for line in printed if line.startswith("XDMF Error")]

    def _note(self, harmless: list[str]) -> None:
        names = re.findall(r"Skipping attribute (\S+)", " ".join(harmless))
        self._notices.skipped(self.file, names, "the reader cannot give it")


class CalculixReader(Reader):
    what = "CalculiX"
    has_symmetric_tensors = True

    @cached_property
    def times(self) -> list[float]:
        with self._watching():
            stored = [float(time) for time in self._algorithm.time_values]
        # Each result begins with its time, or its frequency or buckling factor, and the kind of its analysis.
        heads = re.findall(rb"(?m)^  100C.{6}(.{12}).{32}(..)", self.file.read_bytes())
        in_time = {float(value) for value, analysis in heads if analysis.strip() not in _MODAL_ANALYSES}
        modes = {float(value) for value, _ in heads} - in_time
        if modes and not in_time:
            problem = "holds the modes of a frequency or buckling analysis, which are neither frames nor one result"
            raise DataError(f"{self.file} {problem}. Export the mode that you want as VTK.")
        if modes:
            self._notices.once(self.file, "skipping the modes of its frequency or buckling analysis")
        return [time for time in stored if time not in modes]

    def _check_whole(self) -> None:
        with self.file.open("rb") as stream:
            stream.seek(max(self.file.stat().st_size - 64, 0))
            if not stream.read().rstrip().endswith(b"9999"):
                raise EOFError("its last line is not 9999, so the solver has not finished it")

    def _open(self) -> Any:
        return import_extra("pyvista_frd", "vtk", "Reading CalculiX files").FRDReader(self.file)

    def _blocks(self, step: int) -> list[Block]:
        if self.times:
            self._algorithm.set_active_time_value(self.times[step])
        dataset = self._algorithm.read()
        return [Block(None, dataset)] if dataset.n_points else []


class Nek5000Reader(Reader):
    what = "Nek5000"
    prints = True
    holds_frames = True

    def companions(self) -> list[Path]:
        return sorted(self.file.parent.glob(f"{self.file.stem}*.f[0-9]*"))

    def _blocks(self, step: int) -> list[Block]:
        return remove_arrays(super()._blocks(step), "Velocity Magnitude")

    def _faults_among(self, printed: list[str]) -> list[str]:
        return ["the file of a step is too short for its values" for line in printed if "read error" in line]
