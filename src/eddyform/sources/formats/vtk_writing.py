"""Writing one VTK file."""

import errno
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

from eddyform.core.large import is_large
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
    """Write a pyvista dataset to ``<stem>.vt?``, with the suffix of its kind. Raises OSError if that fails."""
    from vtkmodules import vtkIOXML

    kind = next((kind for kind in _SUFFIXES if dataset.IsA(f"vtk{kind}")), None)
    if kind is None:
        return write_vtk(dataset.cast_to_unstructured_grid(), folder, stem)
    file, writer = folder / f"{stem}{_SUFFIXES[kind]}", getattr(vtkIOXML, f"vtkXML{kind}Writer")()
    writer.SetInputData(dataset)
    with _harmless_names(dataset) as names:
        if is_large(max(dataset.n_points, dataset.n_cells)):
            _write_directly(writer, file, names, 1024 * dataset.actual_memory_size)
        else:
            _write_through_text(writer, file, names)
    return file


@contextmanager
def _harmless_names(dataset: Any) -> Iterator[dict[str, str]]:
    """VTK puts names into its XML as they are, so the arrays have placeholders meanwhile.

    Gives what is to replace each placeholder, in quotes. The two are of equal length in UTF-8.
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


def _write_through_text(writer: Any, file: Path, names: Mapping[str, str]) -> None:
    writer.SetDataModeToBinary()
    writer.WriteToOutputStringOn()  # writing to a full disk itself, VTK crashes the process
    _run(writer)
    text = _PLACEHOLDER.sub(lambda found: names[found[1]].rstrip(), writer.GetOutputString())
    file.write_text(text, encoding="utf-8")


def _write_directly(writer: Any, file: Path, names: Mapping[str, str], size: int) -> None:
    """Writes about ``size`` raw bytes. As text they would be in memory three times, and take a minute to compress."""
    if shutil.disk_usage(file.parent).free < 1.1 * size:  # on a full disk, VTK crashes the process
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    writer.SetFileName(str(file))
    writer.SetDataModeToAppended()
    writer.EncodeAppendedDataOff()
    writer.SetCompressorTypeToNone()
    writer.SetHeaderTypeToUInt64()
    _run(writer)
    with file.open("r+b") as stream:
        lines = takewhile(lambda line: b"<AppendedData" not in line, stream)
        head = b"".join(lines).decode()
        stream.seek(0)
        stream.write(_PLACEHOLDER.sub(lambda found: names[found[1]], head).encode())


def _run(writer: Any) -> None:
    with vtk_complaints() as complaints:
        writer.Write()
    if complaints:
        raise OSError(None, complaints[0])
