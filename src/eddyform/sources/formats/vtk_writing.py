"""Writing one VTK file."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from eddyform.core.large import is_large
from eddyform.sources.formats.meshes.reader import vtk_complaints

_ENTITIES = {'"': "&quot;", "\n": "&#10;", "\r": "&#13;", "\t": "&#9;"}
_SUFFIXES = {
    "ImageData": ".vti",
    "RectilinearGrid": ".vtr",
    "StructuredGrid": ".vts",
    "PolyData": ".vtp",
    "UnstructuredGrid": ".vtu",
}


def write_vtk(dataset: Any, folder: Path, stem: str) -> Path:
    """Write a pyvista dataset to ``<stem>.vt?``, with the suffix of its kind. Raise OSError if that fails.

    The values are appended to the XML, because in its inline mode VTK crashes the process when the disk is full.
    A large mesh is not compressed, which would take a minute.
    """
    from vtkmodules import vtkIOXML
    from vtkmodules.vtkCommonMisc import vtkErrorCode

    kind = next((kind for kind in _SUFFIXES if dataset.IsA(f"vtk{kind}")), None)
    if kind is None:
        return write_vtk(dataset.cast_to_unstructured_grid(), folder, stem)
    file = folder / f"{stem}{_SUFFIXES[kind]}"
    disk_is_full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(file))
    if shutil.disk_usage(folder).free < 1.1 * 1024 * dataset.actual_memory_size:
        raise disk_is_full
    writer = getattr(vtkIOXML, f"vtkXML{kind}Writer")()
    writer.SetInputData(dataset)
    writer.SetFileName(str(file))
    writer.SetDataModeToAppended()
    writer.EncodeAppendedDataOff()
    if is_large(max(dataset.n_points, dataset.n_cells)):
        writer.SetCompressorTypeToNone()
    writer.SetHeaderTypeToUInt64()
    with _escaped_names(dataset), vtk_complaints() as complaints:
        writer.Write()
    if writer.GetErrorCode() in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, vtkErrorCode.OutOfDiskSpaceError):
        raise disk_is_full
    if complaints:
        raise OSError(None, complaints[0])
    return file


@contextmanager
def _escaped_names(dataset: Any) -> Iterator[None]:
    """Escape the names of the arrays meanwhile, because VTK puts them into its XML as they are."""
    groups = (dataset.GetPointData(), dataset.GetCellData(), dataset.GetFieldData())
    arrays = [data.GetAbstractArray(index) for data in groups for index in range(data.GetNumberOfArrays())]
    originals = [array.GetName() for array in arrays]
    for number, array in enumerate(arrays):
        array.SetName(escape(array.GetName() or f"array {number}", _ENTITIES))
    try:
        yield
    finally:
        for array, name in zip(arrays, originals, strict=True):
            array.SetName(name)
