"""VTK files: a steady case each, a folder of frames, or a .pvd series."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.geometry.mesh import Mesh
from eddyform.sources.cases import files_of
from eddyform.sources.formats.frame_files import numbered_frames
from eddyform.sources.formats.series import Series, Snapshot
from eddyform.sources.formats.snapshots import open_frame_files
from eddyform.sources.layout import Layout, entries_of
from eddyform.sources.memory import Notices
from eddyform.sources.reading import reading
from eddyform.sources.source import Source

_BOOKKEEPING = re.compile(r"vtk[A-Z].*|_?(PYVISTA|pyvista).*|TimeValue|TIME|CYCLE|CasePath|(cell|patch|point|proc)ID")


@contextmanager
def vtk_complaints() -> Iterator[list[str]]:
    """Collects, once the block has ended, the errors and warnings that VTK prints instead of raising them."""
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


def grid_order(shape: tuple[int, ...]) -> np.ndarray:
    """[N] VTK's index, in which x is fastest, for each point of a grid whose last axis is fastest."""
    return np.arange(np.prod(shape)).reshape(shape[::-1]).T.ravel()


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    return open_frame_files(path, "vtk", VtkSeries, layout, targets_optional)


class VtkSeries(Series):
    stamps: list[float] = []
    timed = False

    first_frame = 0

    def __init__(self, place: Path, layout: Layout, notices: Notices) -> None:
        self._layout, self._notices = layout, notices
        files = files_of(place, "vtk", layout, notices) if place.is_dir() else [place]
        self._index = [file for file in files if file.suffix.lower() == ".pvd"]
        if len(self._index) > 1:
            raise DataError(f"{place} holds {len(self._index)} .pvd files. Choose one with a pattern in layout.files.")
        frames = _listed_frames(self._index[0]) if self._index else numbered_frames(place, files)
        self.timed = bool(self._index)
        self.stamps, self._frames = [stamp for stamp, _ in frames], [file for _, file in frames]

    def files(self) -> list[Path]:
        return [*self._index, *self._frames]

    def read(self, step: int) -> Snapshot:
        file = self._frames[step]
        dataset = _read(file)
        on_points, on_cells = self._arrays(file, dataset.point_data), self._arrays(file, dataset.cell_data)
        use_cells = self._prefers_cells(on_points, on_cells)
        arrays, others = (on_cells, on_points) if use_cells else (on_points, on_cells)
        why = f"{'point' if use_cells else 'cell'} data; layout.location chooses it"
        self._notices.skipped(file, [name for name in others if name not in arrays], why)
        points = np.asarray((dataset.cell_centers() if use_cells else dataset).points)
        if not len(points):
            raise DataError(f"{file} has no cells. Write layout: {{location: point}}.")
        if short := [name for name, values in arrays.items() if len(values) != len(points)]:
            problem = f"{short[0]} has {len(arrays[short[0]])} values for {len(points)} positions"
            raise DataError(f"{file}: {problem}. Write the file again.")
        order = None
        if dataset.IsA("vtkImageData") or dataset.IsA("vtkRectilinearGrid"):
            order = grid_order(tuple(max(size - use_cells, 1) for size in dataset.dimensions))
            points, arrays = points[order], {name: values[order] for name, values in arrays.items()}
        constants = self._arrays(file, dataset.field_data)
        named = {
            key for name, entry in entries_of(self._layout.parameters or []).items() for key in entry.keys_or(name)
        }
        parameters = {name: values for name, values in constants.items() if values.size == 1 or name in named}
        self._notices.skipped(file, [name for name in constants if name not in parameters], "field data, but no scalar")
        mesh = Mesh(dataset=dataset, axes=(0, 1, 2), on_cells=use_cells, order=order)
        return Snapshot(where=str(file), points=points, arrays=arrays, parameters=parameters, mesh=mesh)

    def _arrays(self, file: Path, data: Any) -> dict[str, np.ndarray]:
        arrays = {name: np.asarray(data[name]) for name in data if not _BOOKKEEPING.fullmatch(name)}
        numeric = {name: values for name, values in arrays.items() if values.dtype.kind in "biuf" and values.size}
        self._notices.skipped(file, [name for name in arrays if name not in numeric], "not numbers")
        return {name: values.reshape(len(np.atleast_1d(values)), -1) for name, values in numeric.items()}

    def _prefers_cells(self, on_points: dict[str, np.ndarray], on_cells: dict[str, np.ndarray]) -> bool:
        if self._layout.location:
            return self._layout.location == "cell"
        wanted = {key for name, entry in entries_of(self._layout.fields or []).items() for key in entry.keys_or(name)}
        points, cells = (set(arrays) & wanted if wanted else set(arrays) for arrays in (on_points, on_cells))
        # Where a field is in both, a finite-volume solver's exporter has interpolated it from the cells.
        return bool(cells) and points <= cells


def _read(file: Path) -> Any:
    pyvista = import_pyvista("Reading VTK files")
    with reading(file, "a readable VTK file"):
        file.open("rb").close()
        with vtk_complaints() as complaints:
            # pyvista's own reading would repeat VTK's complaints as warnings.
            reader = pyvista.get_reader(file).reader
            reader.Update()
        if complaints:
            raise ValueError(complaints[0])
        dataset = pyvista.wrap(reader.GetOutputDataObject(0))
    if not getattr(dataset, "n_points", 0):
        raise DataError(f"{file} has no points, or is not a single mesh. Write it again as one .vtu or .vtp file.")
    return dataset


def _listed_frames(index: Path) -> list[tuple[float, Path]]:
    with reading(index, "a readable .pvd file"):
        entries = ElementTree.parse(index).getroot().iter("DataSet")
        frames = [(float(e.get("timestep", 0)), index.parent / e.attrib["file"].replace("\\", "/")) for e in entries]
    if len({time for time, _ in frames}) < len(frames):
        raise DataError(f"{index} lists several files for one time. Merge the parts, as ParaView's Merge Blocks does.")
    if missing := next((file for _, file in frames if not file.exists()), None):
        raise DataError(f"{missing} is missing, though {index.name} lists it. Restore it, or move the case away.")
    return sorted(frames)
