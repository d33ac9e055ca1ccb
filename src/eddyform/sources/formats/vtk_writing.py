"""Writing one VTK file."""

import re
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

from eddyform.sources.formats.meshes.complaints import vtk_complaints

_PLACEHOLDER = re.compile(r'"(array \d+)"')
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
    # VTK puts names into its XML as they are, so it is given harmless ones, which are then replaced.
    dataset = dataset.copy()
    names: dict[str, str] = {}
    for data in (dataset.GetPointData(), dataset.GetCellData(), dataset.GetFieldData()):
        for array in map(data.GetAbstractArray, range(data.GetNumberOfArrays())):
            placeholder = f"array {len(names)}"
            names[placeholder] = array.GetName() or placeholder
            array.SetName(placeholder)
    writer = getattr(vtkIOXML, f"vtkXML{kind}Writer")()
    writer.SetInputData(dataset)
    writer.SetDataModeToBinary()
    writer.WriteToOutputStringOn()  # writing to a full disk itself, VTK crashes the process
    with vtk_complaints() as complaints:
        writer.Write()
    if complaints:
        raise OSError(None, complaints[0])
    text = _PLACEHOLDER.sub(lambda found: quoteattr(names[found[1]]), writer.GetOutputString())
    file = folder / f"{stem}{_SUFFIXES[kind]}"
    file.write_text(text, encoding="utf-8")
    return file
