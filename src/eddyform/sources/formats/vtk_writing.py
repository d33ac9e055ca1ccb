"""Writing one VTK file."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

from eddyform.sources.formats.meshes.complaints import vtk_complaints

_PLACEHOLDER = re.compile(r'"(array \d+_*)"')
_SUFFIXES = {
    "ImageData": ".vti",
    "RectilinearGrid": ".vtr",
    "StructuredGrid": ".vts",
    "PolyData": ".vtp",
    "UnstructuredGrid": ".vtu",
}


def write_vtk(dataset: Any, folder: Path, stem: str) -> Path:
    """Write a pyvista dataset to ``<stem>.vt?``, with the suffix of its kind. Raise OSError if that fails.

    The values are appended as raw bytes. Compressing them takes a minute for a large mesh, and in its inline mode
    VTK crashes the process when the disk is full.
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
    writer.SetCompressorTypeToNone()
    writer.SetHeaderTypeToUInt64()
    with _harmless_names(dataset) as names, vtk_complaints() as complaints:
        writer.Write()
    if writer.GetErrorCode() in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, vtkErrorCode.OutOfDiskSpaceError):
        raise disk_is_full
    if complaints:
        raise OSError(None, complaints[0])
    with file.open("r+b") as stream:
        lines = takewhile(lambda line: b"<AppendedData" not in line, stream)
        head = b"".join(lines).decode()
        stream.seek(0)
        stream.write(_PLACEHOLDER.sub(lambda match: names[match[1]], head).encode())
    return file


@contextmanager
def _harmless_names(dataset: Any) -> Iterator[dict[str, str]]:
    """Give the arrays placeholders for names meanwhile, because VTK puts names into its XML unescaped.

    Yields the quoted name that is to replace each placeholder. The two are of equal length in UTF-8.
    """
    groups = (dataset.GetPointData(), dataset.GetCellData(), dataset.GetFieldData())
    arrays = [data.GetAbstractArray(index) for data in groups for index in range(data.GetNumberOfArrays())]
    originals, names = [array.GetName() for array in arrays], {}
    for number, (array, name) in enumerate(zip(arrays, originals, strict=True)):
        quoted = quoteattr(name or f"array {number}")
        placeholder = f"array {number}".ljust(len(quoted.encode()) - 2, "_")
        names[placeholder] = quoted + " " * (len(placeholder) + 2 - len(quoted.encode()))
        array.SetName(placeholder)
    try:
        yield names
    finally:
        for array, name in zip(arrays, originals, strict=True):
            array.SetName(name)
