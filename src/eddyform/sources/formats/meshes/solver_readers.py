"""The readers for the formats of finite element solvers, with what VTK needs to be told or checked for."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError, listed
from eddyform.core.optional import import_extra
from eddyform.files.text import decode_text
from eddyform.sources.deck_settings import NO_DECK, OTHER_NODES
from eddyform.sources.formats.meshes.blocks import Block, remove_arrays
from eddyform.sources.formats.meshes.calculix_deck import deck_settings
from eddyform.sources.formats.meshes.deck_cards import Deck
from eddyform.sources.formats.meshes.deck_grid import grid_of, has_other_nodes
from eddyform.sources.formats.meshes.deck_steps import static_steps
from eddyform.sources.formats.meshes.reader import Reader
from eddyform.sources.formats.snapshots.series import Part, role_by_name
from eddyform.sources.reading import reading

_STATIC_ANALYSIS, _MODAL_ANALYSES = 0, (2, 4)
_CALCULIX_HEADS = re.compile(rb"\n    1PSTEP +\d+ +\d+ +(\d+)|\n  100C.{6}(.{12}).{32}(..)")


class ExodusReader(Reader):
    what = "Exodus"
    tells_time = True
    prints = True
    has_symmetric_tensors = True
    holds_frames = True
    joins_vectors = True

    def _open(self) -> Any:
        from scipy.io import netcdf_file
        from vtkmodules.vtkIOIOSS import vtkIOSSReader

        with self.file.open("rb") as stream:
            # NetCDF's own library reads zeros beyond the end of a classic file.
            if stream.read(4) in (b"CDF\x01", b"CDF\x02"):
                try:
                    netcdf_file(self.file, mmap=True).close()
                except (ValueError, IndexError) as error:
                    raise EOFError("it ends before its values do") from error
        reader = vtkIOSSReader()  # the older reader, which pyvista takes, rounds the points to single precision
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
        blocks = []
        for block in super()._blocks(step):
            if "element_side" in block.dataset.cell_data:
                block = replace(block, part=Part(role_by_name(str(block.name)), "side set"))
            block.dataset.field_data.clear()  # global variables are results, and would pass for parameters
            blocks.append(block)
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

    def _open(self) -> Any:
        from vtkmodules.vtkIOXdmf2 import vtkXdmfReader

        if "</Xdmf>" not in self._text[-1000:]:
            raise EOFError("it does not end with </Xdmf>")
        if unread := re.findall(r'<Attribute(?=[^>]*"FiniteElementFunction")[^>]*\bName="([^"]*)"', self._text):
            problem = f"the reader cannot give its fields {listed(dict.fromkeys(unread))}"
            cause = "they are finite element functions, as FEniCS's write_checkpoint stores them"
            raise DataError(f"{self.file}: {problem}: {cause}. Write them with XDMFFile.write, or as VTK.")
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
        self._warn.skipped(self.file, names, "the reader cannot give it")


class CalculixReader(Reader):
    what = "CalculiX"
    tells_time = True
    has_symmetric_tensors = True

    @cached_property
    def times(self) -> list[float]:
        with self._watching():
            stored = [float(time) for time in self._algorithm.time_values]
        in_time = {value for _, value, analysis in self._results if analysis not in _MODAL_ANALYSES}
        modes = {value for _, value, _ in self._results} - in_time
        if modes and not in_time:
            problem = "holds the modes of a frequency or buckling analysis, which are neither frames nor one result"
            raise DataError(f"{self.file} {problem}. Export the mode that you want as VTK.")
        if modes:
            self._warn.once(self.file, "skipping the modes of its frequency or buckling analysis")
        return [time for time in stored if time not in modes]

    def companions(self) -> list[Path]:
        return Deck(self.file.with_suffix(".inp")).files

    def constants(self, load_step: int | None, *, is_input: bool) -> dict[str, float]:
        if not (file := self.file.with_suffix(".inp")).is_file():
            return {NO_DECK: 1.0}
        settings = deck_settings(deck := Deck(file), load_step)
        if is_input and has_other_nodes(deck, np.array(self.blocks(0)[0].dataset.points, dtype=np.float64)):
            settings[OTHER_NODES] = 1.0
        return settings

    def load_steps(self) -> dict[int, int]:
        if any(analysis not in (_STATIC_ANALYSIS, *_MODAL_ANALYSES) for _, _, analysis in self._results):
            return {}
        static = [(step, time) for step, time, analysis in self._results if analysis == _STATIC_ANALYSIS]
        return {step: self.times.index(time) for step, time in static}

    @cached_property
    def _results(self) -> list[tuple[int, float, int]]:
        """Return the step, the time or frequency or buckling factor, and the kind of analysis of each result."""
        with reading(self.file, "a readable CalculiX file"):
            step, results = 1, []
            for number, value, analysis in _CALCULIX_HEADS.findall(self.file.read_bytes()):
                if number:
                    step = int(number)
                else:
                    results.append((step, float(value), int(analysis)))
        return results

    def _open(self) -> Any:
        with self.file.open("rb") as stream:
            stream.seek(max(self.file.stat().st_size - 64, 0))
            if not stream.read().rstrip().endswith(b"9999"):
                remedy = "See in its .sta file why it stopped, and solve it again. If it did finish, copy it again."
                raise DataError(f"{self.file}: its last line is not 9999, so the solver has not finished it. {remedy}")
        return import_extra("pyvista_frd", "vtk", "Reading CalculiX files").FRDReader(self.file)

    def _blocks(self, step: int) -> list[Block]:
        if self.times:
            self._algorithm.set_active_time_value(self.times[step])
        dataset = self._algorithm.read()
        return [Block(None, dataset)] if dataset.n_points else []


class DeckReader(Reader):
    """An unsolved CalculiX deck, which gives a mesh without fields."""

    what = "CalculiX"
    tells_time = True

    def companions(self) -> list[Path]:
        return self._deck.files[1:]

    def constants(self, load_step: int | None, *, is_input: bool) -> dict[str, float]:
        return deck_settings(self._deck, load_step)

    def load_steps(self) -> dict[int, int]:
        return dict.fromkeys(static_steps(self._deck), 0)

    @cached_property
    def _deck(self) -> Deck:
        return Deck(self.file)

    def _blocks(self, step: int) -> list[Block]:
        return [Block(None, grid_of(self._deck))]
