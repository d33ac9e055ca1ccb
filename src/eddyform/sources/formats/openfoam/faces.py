"""The faces of each patch: their corners, the cell behind each, and their centres and normals."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.sources.formats.openfoam.tokens import Encoding
from eddyform.sources.formats.openfoam.vtk_reader import read_with_vtk

_BASE = 4096  # single precision holds two such digits of any number that a mesh can have


@dataclass(frozen=True, kw_only=True)
class Faces:
    """The F faces of one patch.

    Attributes:
        points: [Q] which of the mesh's points the patch has.
        corners: The corners of one face after the other, as indices into ``points``.
        sizes: [F] the number of corners.
        cells: [F] the cell that each face belongs to.
    """

    points: np.ndarray
    corners: np.ndarray
    sizes: np.ndarray
    cells: np.ndarray

    def surface(self, mesh_points: np.ndarray) -> Any:
        """Return the faces as pyvista's PolyData."""
        pyvista = import_pyvista("Reading OpenFOAM cases")
        faces = pyvista.CellArray.from_arrays(np.cumsum([0, *self.sizes]), self.corners, deep=True)
        return pyvista.PolyData(mesh_points[self.points], faces=faces)

    def centres_and_areas(self, mesh_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centroids [F, 3], and the areas [F, 3] as vectors that point out of the mesh."""
        starts = np.cumsum(self.sizes) - self.sizes
        corners = mesh_points[self.points[self.corners]]
        middles = np.add.reduceat(corners, starts) / self.sizes[:, None]
        # A fan of triangles around the mean of the corners, as in OpenFOAM.
        spokes = corners - np.repeat(middles, self.sizes, axis=0)
        following = np.arange(1, len(spokes) + 1)
        following[starts + self.sizes - 1] = starts
        areas = np.cross(spokes, spokes[following]) / 2
        weights = np.linalg.norm(areas, axis=1, keepdims=True)
        moments = np.add.reduceat(weights * (spokes + spokes[following]) / 3, starts)
        centres = middles + moments / np.add.reduceat(weights, starts).clip(min=np.finfo(float).tiny)
        return centres, np.add.reduceat(areas, starts)


def read_faces(
    mesh: Mapping[str, Path], num_points: int, num_cells: int, patches: Collection[str], all_patches: Collection[str]
) -> dict[str, Faces]:
    """Read the faces. VTK hides a patch's points and cells, so it is given their numbers as positions and a field."""
    encoding = Encoding(is_binary=True)
    # VTK gives up at the first patch without an entry, whether that is wanted or not.
    conditions = "".join(f"{name} {{ type zeroGradient; }}\n" for name in all_patches).encode()
    files = {
        "constant/polyMesh/points": encoding.header("vectorField", "points") + _numbered(num_points),
        "0/cell": encoding.header("volVectorField", "cell")
        + b"dimensions [0 0 0 0 0 0 0];\ninternalField nonuniform List<vector> %s;\n" % _numbered(num_cells)
        + b"boundaryField\n{\n%s}\n" % conditions,
    }
    surfaces, cause = read_with_vtk(mesh, patches, files)
    faces = {}
    for name in patches:
        if (surface := surfaces.get(name)) is None or "cell" not in surface.cell_data:
            remedy = "Check the mesh with checkMesh."
            raise DataError(f"{mesh['boundary']}: the patch {name} is unreadable ({cause}). {remedy}")
        polygons = surface.GetPolys()
        faces[name] = Faces(
            points=_numbers(surface.points),
            corners=np.array(polygons.GetConnectivityArray(), dtype=np.int64),
            sizes=np.diff(np.array(polygons.GetOffsetsArray(), dtype=np.int64)),
            cells=_numbers(surface.cell_data["cell"]),
        )
    return faces


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=np.finfo(float).tiny))


def _numbered(count: int) -> bytes:
    """Return a binary list of vectors, each of which encodes its own index."""
    vectors = np.stack([*np.divmod(np.arange(count), _BASE), np.zeros(count)], axis=1)
    return b"%d\n(%s)\n" % (count, vectors.astype("<f8").tobytes())


def _numbers(vectors: np.ndarray) -> np.ndarray:
    digits = np.array(vectors, dtype=np.int64)
    return digits[:, 0] * _BASE + digits[:, 1]
