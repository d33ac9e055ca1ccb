"""The files of ``predict --sensitivity``."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.core.optional import import_pyvista
from eddyform.inference.outputs.files import write_arrays
from eddyform.inference.sensitivity import WallSensitivities
from eddyform.sources.formats.vtk_writing import write_vtk


def sensitivity_arrays(sensitivities: WallSensitivities) -> dict[str, np.ndarray]:
    arrays = {"pos": sensitivities.centres, "normal": sensitivities.normals, "area": sensitivities.areas}
    values = {f"sensitivity:{name}" if name in arrays else name: rows for name, rows in sensitivities.values.items()}
    return {name: rows.numpy() for name, rows in (arrays | values).items()}


def sensitivity_names(stem: str, formats: Sequence[str]) -> list[str]:
    """List ``<case>.sensitivity.npz`` for that format, and a ``.vtp`` for any other."""
    return list(dict.fromkeys(f"{stem}.sensitivity.{'npz' if name == 'npz' else 'vtp'}" for name in formats))


def write_sensitivities(file: Path, spec: DataSpec, sensitivities: WallSensitivities) -> None:
    if file.suffix == ".npz":
        write_arrays(file, sensitivity_arrays(sensitivities))
    else:
        _write_surface(file, spec, sensitivities)


def _write_surface(file: Path, spec: DataSpec, sensitivities: WallSensitivities) -> None:
    """Write the walls as facets, each with the values of its cell and an area of its own."""
    assert spec.walls is not None
    pyvista = import_pyvista("Writing VTK files")
    facets, cells = sensitivities.facets, sensitivities.facets.cells.numpy()
    into_space = np.eye(3)[list(spec.walls.axes or range(spec.ndim))]
    points, numbers = np.unique(facets.corners.flatten(0, 1).numpy(), axis=0, return_inverse=True)
    corners = pyvista.CellArray.from_regular_cells(numbers.reshape(len(cells), -1), deep=True)
    surface = pyvista.PolyData(points @ into_space, **{"lines" if spec.ndim == 2 else "faces": corners})
    arrays = {name: rows[cells] for name, rows in sensitivity_arrays(sensitivities).items() if name != "pos"}
    shares = facets.areas.numpy() / np.bincount(cells, facets.areas.numpy())[cells]
    surface.cell_data.update(arrays | {"normal": arrays["normal"] @ into_space, "area": arrays["area"] * shares})
    write_vtk(surface, file.parent, file.stem)
