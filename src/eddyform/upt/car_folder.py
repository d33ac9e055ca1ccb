"""UPT's preprocessed ShapeNet-Car layout: ``param<n>/<id>/`` with the surface, its pressure and distance grids."""

from abc import abstractmethod
from pathlib import Path

from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.fields.types import Field
from eddyform.sources.cases import fingerprint_of
from eddyform.sources.layout import Layout
from eddyform.sources.source import Source
from eddyform.upt.tensor_files import load_tensor


class Cars(Source):
    """Steady surfaces in 3D."""

    role = "wall"
    fields: tuple[Field, ...] = (Field("pressure", ("pressure",)),)

    @abstractmethod
    def distances(self, case: str, resolution: int) -> Tensor:
        """Return the signed distance to the surface as [R, R, R], by x, y and z."""

    def num_frames(self, case: str) -> int:
        return 1

    def parameters(self, case: str) -> dict[str, float]:
        return {}


def recognises(folder: Path) -> bool:
    return any(any(folder.glob(f"{place}mesh_points.th")) for place in ("", "param0/*/", "preprocessed/param0/*/"))


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    return CarFolder(path)


class CarFolder(Cars):
    """Reads ``preprocessed``, the folder above it, or one car, which may lack its pressure."""

    def __init__(self, folder: Path) -> None:
        self.origin = str(folder)
        if (folder / "mesh_points.th").is_file():
            folder = folder.resolve()
            self._folder, self.cases = folder.parent, [folder.name]
            self.fields = self.fields if (folder / "pressure.th").exists() else ()
            return
        self._folder = folder = folder / "preprocessed" if (folder / "preprocessed").is_dir() else folder
        self.cases = sorted(f"{path.parent.name}/{path.name}" for path in folder.glob("param[0-9]/*") if path.is_dir())
        if not self.cases:
            raise DataError(f"{folder} holds no param<n>/<id> folders. Make them with: eddyform preprocess RAW OUT")

    def positions(self, case: str) -> Tensor:
        file = self._folder / case / "mesh_points.th"
        positions = load_tensor(file)
        if positions.ndim != 2 or positions.shape[1] != 3:
            raise DataError(f"{file} has shape {tuple(positions.shape)}. It must be (points, 3).")
        return positions

    def frame(self, case: str, step: int) -> Tensor:
        if not self.fields:
            return self.positions(case)[:, :0]
        return load_tensor(self._folder / case / "pressure.th").reshape(-1, 1)

    def fingerprint(self, case: str) -> str:
        return fingerprint_of((self._folder / case / name for name in ("mesh_points.th", "pressure.th")), None)

    def distances(self, case: str, resolution: int) -> Tensor:
        file = self._folder / case / f"sdf_res{resolution}.th"
        if not file.is_file():
            raise DataError(f"{file} is missing. Make it with: eddyform preprocess RAW OUT --resolutions {resolution}")
        distances = load_tensor(file).float()
        if distances.shape != (resolution,) * 3 or not distances.isfinite().all():
            raise DataError(f"{file} must hold {resolution} x {resolution} x {resolution} finite numbers.")
        return distances
