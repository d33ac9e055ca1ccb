"""VTK's reader for one mesh. It sees only links to that mesh's files, so that no other region or time disturbs it."""

import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eddyform.core.errors import UserError
from eddyform.core.optional import import_pyvista
from eddyform.sources.formats.meshes.blocks import leaves
from eddyform.sources.formats.meshes.complaints import vtk_complaints
from eddyform.sources.formats.openfoam.tokens import on_disk

INTERIOR = "internalMesh"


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
