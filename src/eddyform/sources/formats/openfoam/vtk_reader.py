"""The cells and the faces of one mesh, as VTK reads them.

VTK sees only links to that mesh's files, so that no other region or time disturbs it.
"""

import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError, UserError
from eddyform.core.optional import import_pyvista
from eddyform.sources.formats.meshes.blocks import leaves
from eddyform.sources.formats.meshes.reader import vtk_complaints
from eddyform.sources.formats.openfoam.tokens import on_disk

INTERIOR = "internalMesh"
_HEADER = b'FoamFile\n{\nversion 2.0;\nformat binary;\narch "LSB;label=32;scalar=64";\nclass %s;\nobject %s;\n}\n'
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
    # VTK gives up at the first patch without an entry, whether that is wanted or not.
    conditions = "".join(f"{name} {{ type zeroGradient; }}\n" for name in all_patches).encode()
    files = {
        "constant/polyMesh/points": _HEADER % (b"vectorField", b"points") + _numbered(num_points),
        "0/cell": _HEADER % (b"volVectorField", b"cell")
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


def read_with_vtk(
    mesh: Mapping[str, Path], blocks: Collection[str], stand_ins: Mapping[str, bytes]
) -> tuple[dict[str, Any], str]:
    """Return a pyvista dataset for ``INTERIOR`` or each patch in ``blocks``, and VTK's gravest complaint.

    ``stand_ins`` are further files of the case, by their path in it. They win over the files of the ``mesh``.
    """
    import_pyvista("Reading OpenFOAM cases")
    from vtkmodules.vtkIOGeometry import vtkOpenFOAMReader

    reader = vtkOpenFOAMReader()
    reader.SetCreateCellToPoint(False)
    reader.SetSkipZeroTime(False)
    with _temporary_case(mesh, stand_ins) as case, vtk_complaints() as complaints:
        reader.SetFileName(str(case / "case.foam"))  # which need not exist
        reader.UpdateInformation()
        reader.DisableAllPatchArrays()
        for name in blocks:
            reader.SetPatchArrayStatus(name if name == INTERIOR else f"patch/{name}", 1)
        reader.UpdateTimeStep(0)
    cause = min(complaints, key=lambda text: not text.startswith("error"), default="VTK's reader gave nothing")
    return {path[-1]: dataset for path, dataset in leaves(reader.GetOutput())}, cause


@contextmanager
def _temporary_case(mesh: Mapping[str, Path], stand_ins: Mapping[str, bytes]) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="eddyform-") as folder:
            case = Path(folder)
            (case / "constant/polyMesh").mkdir(parents=True)
            (case / "0").mkdir()
            for path, contents in stand_ins.items():
                (case / path).write_bytes(contents)
            for name, file in mesh.items():
                if f"constant/polyMesh/{name}" not in stand_ins:
                    (case / "constant/polyMesh" / on_disk(file).name).symlink_to(os.path.abspath(on_disk(file)))
            yield case
    except OSError as error:
        raise UserError(f"A temporary folder cannot be written ({error}). Set TMPDIR to a folder with room.") from None


def _numbered(count: int) -> bytes:
    """Return a binary list of vectors, each of which encodes its own index."""
    vectors = np.stack([*np.divmod(np.arange(count), _BASE), np.zeros(count)], axis=1)
    return b"%d\n(%s)\n" % (count, vectors.astype("<f8").tobytes())


def _numbers(vectors: np.ndarray) -> np.ndarray:
    digits = np.array(vectors, dtype=np.int64)
    return digits[:, 0] * _BASE + digits[:, 1]
