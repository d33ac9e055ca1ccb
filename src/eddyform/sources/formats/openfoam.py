"""OpenFOAM cases, through VTK's reader: ascii or binary, compressed, whole or decomposed."""

import gzip
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.geometry.mesh import Mesh
from eddyform.sources.cases import contents, find_cases
from eddyform.sources.formats.series import Series, Snapshot
from eddyform.sources.formats.snapshots import open_snapshots
from eddyform.sources.formats.vtk_files import vtk_complaints
from eddyform.sources.layout import Layout, entries_of
from eddyform.sources.memory import Notices
from eddyform.sources.reading import reading
from eddyform.sources.source import Source

_TIME = re.compile(r"-?\d+(\.\d*)?(e[-+]?\d+)?")
_NOT_FIELDS = re.compile(r"phi|uniform|.*_0|C[xyz]?|cc[xyz]|(cell|point)Level|.*(\.orig|\.org|\.bak|~)")
_MESH_FILES = ("points", "faces", "owner", "neighbour", "boundary")
_RESTORE = "If it was cut short, write or copy it again."


def is_foam_case(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("system/controlDict", "constant/polyMesh"))


def recognises(path: Path) -> bool:
    """A case, or the stub that ParaView users keep in one."""
    return is_foam_case(path) if path.is_dir() else path.suffix in (".foam", ".OpenFOAM")


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    folder, notices = path if path.is_dir() else path.parent, Notices()
    cases = find_cases(folder, lambda each: _cases_in(each, notices))
    return open_snapshots(folder, cases, FoamSeries, layout, targets_optional)


def _cases_in(folder: Path, notices: Notices) -> list[Path]:
    if is_foam_case(folder):
        return [folder]
    found = {each: is_foam_case(each) for each in contents(folder)[1]}
    notices.skipped(folder, [each.name for each, is_case in found.items() if not is_case], "not an OpenFOAM case")
    return [each for each, is_case in found.items() if is_case]


class FoamSeries(Series):
    stamps: list[float] = []
    timed = False

    def __init__(self, case: Path, layout: Layout, notices: Notices) -> None:
        self._case, self._notices = case, notices
        entries = entries_of(layout.fields or []) | entries_of(layout.parameters or [])
        self._named = {key for name, entry in entries.items() for key in entry.keys_or(name)}
        self._all_fields = layout.fields is None
        self._centres: np.ndarray | None = None
        self._roots = self._find_roots()
        self._times = _time_names(self._roots[0])
        self.timed = bool(self._times)
        # A mesh without any time folder is a new geometry: one frame with no fields.
        self.stamps = [float(name) for name in self._times] or [0.0]
        self.first_frame = 0
        if layout.first_frame is None and len(self._times) > 1 and _is_steady(case):
            self.first_frame = -1
            why = "the solver is steady; layout.first_frame keeps them"
            notices.skipped(case, ["the iterations before the last"], why)
        self._check_files()

    def files(self) -> list[Path]:
        folders = [root / name for root in self._roots for name in ("constant/polyMesh", *self._times)]
        return [self._case / "system/fvSchemes", *(file for folder in folders for file in contents(folder)[0])]

    def read(self, step: int) -> Snapshot:
        folder = self._roots[0] / self._times[step] if self._times else self._case
        names = self._field_names(folder) if self._times else []
        pyvista = import_pyvista("Reading OpenFOAM cases")
        with vtk_complaints() as complaints:
            reader = self._reader
            reader.DisableAllCellArrays()
            for name in names:
                reader.SetCellArrayStatus(name, 1)
            reader.UpdateTimeStep(self.stamps[step])
        blocks = pyvista.wrap(reader.GetOutput())
        dataset = blocks["internalMesh"] if "internalMesh" in list(blocks.keys()) else None
        errors = [text for text in complaints if text.startswith("error")]
        lost = [name for name in names if dataset is None or name not in dataset.cell_data]
        if errors or lost or dataset is None or not dataset.n_cells:
            del self._reader  # or it would hand back the same empty data next time, without complaining
            cause = next(iter(errors or complaints), "VTK's reader found no values for its cells")
            blamed = self._case if len(self._roots) > 1 else folder / lost[0] if len(lost) == 1 else folder
            raise DataError(f"{blamed} is unreadable ({cause}). {_RESTORE}")
        dataset = dataset.copy(deep=False)
        arrays = {name: np.array(dataset.cell_data[name]).reshape(dataset.n_cells, -1) for name in names}
        if self._centres is None:
            self._centres = np.array(dataset.cell_centers().points)
        mesh = Mesh(dataset=dataset, axes=(0, 1, 2), on_cells=True)
        return Snapshot(where=str(folder), points=self._centres, arrays=arrays, mesh=mesh)

    @cached_property
    def _reader(self) -> Any:
        from vtkmodules.vtkIOParallel import vtkPOpenFOAMReader

        reader = vtkPOpenFOAMReader()
        # The reader takes the case's folder from this name. The file need not exist, so no stub is written.
        reader.SetFileName(os.path.abspath(self._case / "case.foam"))
        reader.SetCaseType(reader.RECONSTRUCTED_CASE if self._roots == [self._case] else reader.DECOMPOSED_CASE)
        reader.SetCreateCellToPoint(False)
        reader.SetSkipZeroTime(False)
        reader.UpdateInformation()
        reader.DisableAllPatchArrays()
        reader.DisableAllPointArrays()
        reader.SetPatchArrayStatus("internalMesh", 1)
        return reader

    def _find_roots(self) -> list[Path]:
        """The case itself, or its processor folders where they have results that were not reconstructed."""
        folders = contents(self._case)[1]
        parts = [folder for folder in folders if re.fullmatch(r"processor\d+", folder.name)]
        whole = _time_names(self._case)
        if any(re.match(r"processors\d+", folder.name) for folder in folders) and len(whole) < 2:
            raise DataError(f"{self._case} is decomposed in the collated format. Run reconstructPar in it.")
        if not parts or (set(_time_names(parts[0])) <= set(whole) and (self._case / "constant/polyMesh").exists()):
            return [self._case]
        only_whole = [name for name in whole if name not in _time_names(parts[0])]
        self._notices.skipped(self._case, only_whole, "times that the processor folders lack; run reconstructPar")
        # Each part names its neighbours, which shows a missing part even if it is the last.
        boundaries = b"".join(_text(part / "constant/polyMesh/boundary") for part in parts)
        count = max([len(parts), *(int(number) + 1 for number in re.findall(rb"neighbProcNo\s+(\d+)", boundaries))])
        return [self._case / f"processor{number}" for number in range(count)]

    def _check_files(self) -> None:
        times = sorted({name for root in self._roots if root.exists() for name in _time_names(root)}, key=float)
        for root in self._roots:
            if not (root / "constant/polyMesh").is_dir():
                remedy = "Mesh the case or restore the folder. Of a case with several regions, export one to VTK."
                raise DataError(f"{root / 'constant/polyMesh'} is missing. {remedy}")
            for path in (*(root / "constant/polyMesh" / name for name in _MESH_FILES), *(root / t for t in times)):
                if not _stored(path).exists():
                    raise DataError(f"{path} is missing. Restore it, or move the case away.")
        for name in times:
            if _stored(moved := self._roots[0] / name / "polyMesh/points").exists():
                remedy = "Resample onto one mesh. If the mesher left it there, run the mesher with -overwrite."
                raise DataError(f"{moved}: a mesh that moves or changes cannot be read. {remedy}")

    def _field_names(self, folder: Path) -> list[str]:
        names = []
        for file in contents(folder)[0]:
            name = file.name.removesuffix(".gz")
            if name not in self._named and (not self._all_fields or _NOT_FIELDS.fullmatch(name)):
                if not _NOT_FIELDS.fullmatch(name):
                    self._notices.skipped(folder, [name], "not in layout.fields")
                continue
            kind = re.search(rb"\bclass\s+([\w:]+)\s*;", _text(file, 4096))
            if kind is None:
                raise DataError(f"{file} has no FoamFile header. {_RESTORE} If it is no field, set layout.fields.")
            if re.fullmatch(rb"vol\w+Field(::Internal)?", kind[1]):
                names.append(name)
            else:
                self._notices.skipped(folder, [name], "not a field on the cells")
        for path in (root / folder.name / name for root in self._roots for name in names):
            if not _stored(path).exists():
                raise DataError(f"{path} is missing. Restore it, or move the case away.")
        return sorted(set(names))


def _time_names(root: Path) -> list[str]:
    return sorted((folder.name for folder in contents(root)[1] if _TIME.fullmatch(folder.name)), key=float)


def _stored(path: Path) -> Path:
    """The file, or its compressed twin."""
    return path if path.exists() or not (packed := path.with_name(f"{path.name}.gz")).exists() else packed


def _text(path: Path, size: int = -1) -> bytes:
    path = _stored(path)
    with (
        reading(path, "a readable OpenFOAM file"),
        gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file,
    ):
        return file.read(size)


def _is_steady(case: Path) -> bool:
    schemes = case / "system/fvSchemes"
    text = re.sub(rb"//[^\n]*|/\*.*?\*/", b"", _text(schemes), flags=re.DOTALL) if schemes.exists() else b""
    return bool(re.search(rb"ddtSchemes\s*\{[^}]*default\s+steadyState", text))
