"""The raw ShapeNet-Car download (Umetani and Bickel, 2018) as points, pressures and signed distance grids.

The datasets import ``CAR_DOMAIN`` from here, so torch and VTK are imported only where they are used.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.files.atomic import drafting
from eddyform.geometry.surfaces.signed_distance import Surface

CAR_DOMAIN = ((-2.0, 2.0), (-1.0, 4.5), (-4.5, 6.0))
RESOLUTIONS = (32, 40, 48, 64, 80)
MESH_FILE, PRESSURE_FILE = "quadpress_smpl.vtk", "press.npy"


def find_cars(raw: Path) -> tuple[Path, list[str]]:
    """Return the folder at or below ``raw`` that holds ``param0`` and its like, and its cars as ``param0/<id>``."""
    for folder in (raw, raw / "training_data", raw / "mlcfd_data/training_data"):
        if cars := [car for car in folder.glob("param[0-9]*/[!.]*") if car.is_dir()]:
            return folder, sorted(str(car.relative_to(folder)) for car in cars)
        if archives := sorted(folder.glob("param*.tar.gz")):
            raise DataError(f"{archives[0]} and its like are still packed. Unpack each there with tar -xzf.")
    absence = "holds no param<n>/<id> folders" if raw.exists() else "does not exist"
    raise DataError(f"{raw} {absence}. Give the folder mlcfd_data/training_data of the ShapeNet-Car download.")


@dataclass(frozen=True)
class CarPreprocessor:
    """Turns ``raw/<car>`` into ``out/preprocessed/<car>``. ``out`` must be claimed."""

    raw: Path
    out: Path
    resolutions: Sequence[int]

    def lacking(self, car: str) -> list[str]:
        """Return the car's raw files that are absent."""
        return [name for name in (MESH_FILE, PRESSURE_FILE) if not (self.raw / car / name).is_file()]

    def is_done(self, car: str) -> bool:
        wanted = {"mesh_points.th", "pressure.th", *map(_grid_file, self.resolutions)}
        return wanted <= {file.name for file in self._current_files(car)}

    def __call__(self, car: str) -> None:
        """Preprocess one car. Grids that exist already are kept."""
        import torch

        points, quads, pressure = _read_car(self.raw / car)
        surface = Surface(points, quads)
        if surface.open_edges and self.resolutions:
            problem = f"{self.raw / car / MESH_FILE} has {surface.open_edges} open edges, and so no inside"
            raise DataError(f"{problem}. Close the surface, move the car away, or give --resolutions without values.")
        with drafting(self.out, self.out / "preprocessed" / car) as draft:
            for file in self._current_files(car):
                shutil.copy2(file, draft)
            arrays = {"mesh_points.th": points, "pressure.th": pressure}
            for resolution in self.resolutions:
                if not (draft / _grid_file(resolution)).exists():
                    arrays[_grid_file(resolution)] = surface.distance_grid(CAR_DOMAIN, resolution)
            for name, values in arrays.items():
                with (draft / name).open("wb") as output:
                    torch.save(torch.tensor(values, dtype=torch.float32), output)

    def _current_files(self, car: str) -> list[Path]:
        changed = max((self.raw / car / name).stat().st_mtime_ns for name in (MESH_FILE, PRESSURE_FILE))
        return [file for file in (self.out / "preprocessed" / car).glob("*.th") if file.stat().st_mtime_ns >= changed]


def _grid_file(resolution: int) -> str:
    return f"sdf_res{resolution}.th"


def _read_car(folder: Path) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.float64]]:
    """Return the points [N, 3], quads [Q, 4] and pressure [N], without the vertices that no quad uses."""
    points, quads = _read_quads(folder / MESH_FILE)
    file = folder / PRESSURE_FILE
    try:
        pressure = np.load(file).astype(np.float64)
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"{file} is not a readable array ({str(error)[:80]}). Unpack it again.") from error
    if pressure.shape not in ((len(points),), (len(points), 1)):
        raise DataError(f"{file} has the shape {pressure.shape}, but the mesh has {len(points)} points. Restore it.")
    used, corners = np.unique(quads, return_inverse=True)
    points, pressure = points[used], pressure.ravel()[used]
    if not np.isfinite(pressure).all():
        raise DataError(f"{file} holds NaN or infinity. Repair it, or move the car away.")
    lower, upper = np.transpose(CAR_DOMAIN)
    if not ((lower < points) & (points < upper)).all():
        raise DataError(f"{folder / MESH_FILE} has points outside the domain {CAR_DOMAIN}. Scale or move the car.")
    return points, corners.reshape(-1, 4), pressure


def _read_quads(file: Path) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    pyvista = import_pyvista("Reading the cars")
    try:
        # VTK only complains about a truncated file, and returns a mesh that crashes its filters.
        with pyvista.VtkErrorCatcher(send_to_logging=False) as complaints:
            mesh = pyvista.read(file)
        quads = None if complaints.events else mesh.cast_to_unstructured_grid().cells_dict.get(pyvista.CellType.QUAD)
    except Exception as error:  # a damaged file can fail anywhere in VTK or pyvista
        raise DataError(f"{file} is not a readable mesh ({str(error)[:80]}). Unpack it again.") from error
    if quads is None or quads.min() < 0 or quads.max() >= mesh.n_points:
        raise DataError(f"{file} is damaged or holds no quads. Unpack it again.")
    return np.array(mesh.points, dtype=np.float64), quads
