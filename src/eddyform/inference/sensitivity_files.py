"""The files of ``predict --sensitivity``."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.core.atomic import write_files
from eddyform.core.errors import UserError
from eddyform.core.optional import import_pyvista
from eddyform.inference.destination import Destination
from eddyform.inference.outputs import write_arrays
from eddyform.inference.sensitivity import WallSensitivities
from eddyform.sources.formats.vtk_writing import write_vtk


def sensitivity_arrays(found: WallSensitivities) -> dict[str, np.ndarray]:
    arrays = {"pos": found.centres, "normal": found.normals, "area": found.areas}
    values = {f"sensitivity:{name}" if name in arrays else name: own for name, own in found.values.items()}
    return {name: own.numpy() for name, own in (arrays | values).items()}


class SensitivityFiles:
    """``<case>.sensitivity.npz`` for that format, and a ``.vtp`` for any other. Refuses at once what is in the way."""

    def __init__(self, destination: Destination, stems: Iterable[str], formats: Sequence[str]) -> None:
        self._destination = destination
        self._suffixes = list(dict.fromkeys("npz" if each == "npz" else "vtp" for each in formats))
        for file in (file for stem in stems for file in self._files(stem)):
            destination.check_free(file)

    def write(self, stem: str, spec: DataSpec, found: WallSensitivities) -> Iterator[Path]:
        for file in self._files(stem):
            try:
                self._destination.claim_file(file)
                if file.suffix == ".npz":
                    write_files({file: lambda stream: write_arrays(stream, sensitivity_arrays(found))})
                else:
                    _write_surface(file, spec, found)
            except OSError as error:
                remedy = "Free some space, or choose another --out."
                raise UserError(f"cannot write {file}: {error.strerror}. {remedy}") from error
            yield file

    def _files(self, stem: str) -> list[Path]:
        return [self._destination.folder / f"{stem}.sensitivity.{suffix}" for suffix in self._suffixes]


def _write_surface(file: Path, spec: DataSpec, found: WallSensitivities) -> None:
    """Each facet has the values of its cell, and an area of its own."""
    assert spec.walls is not None
    pyvista, facets, cells = import_pyvista("Writing VTK files"), found.facets, found.facets.cells.numpy()
    into_space = np.eye(3)[list(spec.walls.axes or range(spec.ndim))]
    points, numbers = np.unique(facets.corners.flatten(0, 1).numpy(), axis=0, return_inverse=True)
    corners = pyvista.CellArray.from_regular_cells(numbers.reshape(len(cells), -1), deep=True)
    surface = pyvista.PolyData(points @ into_space, **{"lines" if spec.ndim == 2 else "faces": corners})
    arrays = {name: own[cells] for name, own in sensitivity_arrays(found).items() if name != "pos"}
    shares = facets.areas.numpy() / np.bincount(cells, facets.areas.numpy())[cells]
    surface.cell_data.update(arrays | {"normal": arrays["normal"] @ into_space, "area": arrays["area"] * shares})
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as draft:
        write_vtk(surface, Path(draft), "surface").replace(file)
