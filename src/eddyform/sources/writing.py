"""Predictions as files for ParaView, on the mesh that they were made for."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from eddyform.core.errors import DataError
from eddyform.core.optional import import_pyvista
from eddyform.fields.types import PLANE_SYMMETRIC_ORDER, SYMMETRIC_ORDER, FieldType
from eddyform.fields.units import UNITS_KEY, StatedUnits
from eddyform.geometry.mesh import Mesh, carried_between, grid_order
from eddyform.sources.formats.arrays.archives import PARAMETER_PREFIX
from eddyform.sources.formats.meshes.named_arrays import set_unit
from eddyform.sources.formats.vtk_writing import write_vtk
from eddyform.sources.source import Source


@dataclass(frozen=True, kw_only=True)
class Annotations:
    """What is written beside the fields.

    Attributes:
        carried: The fields that belong on the cells while the other fields are on the points, or the other way
            round. They are written on both.
        exact: The values of the carried fields that were predicted in both places. The rest are averaged.
        parameters: Returns the parameters of a frame, given its number.
    """

    units: StatedUnits = field(default_factory=StatedUnits)
    carried: Sequence[str] = ()
    exact: Mapping[str, np.ndarray] = field(default_factory=dict)
    types: Mapping[str, FieldType] = field(default_factory=dict)
    parameters: Callable[[int], Mapping[str, float]] | None = None


def write_pvd(
    folder: Path,
    name: str,
    source: Source,
    case: str,
    frames: Iterable[tuple[float, Mapping[str, np.ndarray]]],
    annotations: Annotations | None = None,
) -> Path:
    """Write ``<name>.pvd`` and, in the new subfolder ``<name>``, a file for each frame as it arrives.

    A frame is its time and its fields, each [N] or [N, k] at the positions of the case.
    """
    pyvista = import_pyvista("Writing VTK files")
    mesh = source.mesh(case) or _bare_mesh(pyvista, source.positions(case).numpy(), source.grid(case))
    points = len(source.positions(case))

    def datasets() -> Iterator[tuple[float, Any]]:
        for step, (time, fields) in enumerate(frames):
            dataset = mesh.dataset.copy(deep=False)
            for key, values in fields.items():
                if len(values) != points:
                    raise DataError(f"{key} has {len(values)} values, but {case} has {points} points.")
                (dataset.cell_data if mesh.on_cells else dataset.point_data)[key] = _for_vtk(values, mesh)
            if annotations is not None:
                _annotate(dataset, mesh, annotations, step)
            yield time, dataset

    return _write_series(folder, name, datasets())


def write_particle_pvd(
    folder: Path, name: str, frames: Iterable[tuple[float, np.ndarray, Mapping[str, np.ndarray]]]
) -> Path:
    """Write a series of moving points, as ``write_pvd`` does. A frame is its time, positions [N, D] and fields."""
    pyvista = import_pyvista("Writing VTK files")

    def datasets() -> Iterator[tuple[float, Any]]:
        for time, positions, fields in frames:
            mesh = _bare_mesh(pyvista, positions, None)
            mesh.dataset.point_data.update({key: _for_vtk(values, mesh) for key, values in fields.items()})
            yield time, mesh.dataset

    return _write_series(folder, name, datasets())


def _annotate(dataset: Any, mesh: Mesh, annotations: Annotations, step: int) -> None:
    main, opposite = dataset.point_data, dataset.cell_data
    if mesh.on_cells:
        main, opposite = opposite, main
    for name in annotations.carried:
        if name not in main or not dataset.GetMaxSpatialDimension():
            continue
        if name in annotations.exact:
            opposite[name] = _for_vtk(annotations.exact[name], mesh)
        else:
            values = np.asarray(main[name])
            carried = carried_between(dataset, values.reshape(len(values), -1), to_cells=not mesh.on_cells)
            opposite[name] = carried.reshape(-1, *values.shape[1:])
    units = annotations.units
    for data in (main, opposite):
        for name in data:
            array = data.VTKObject.GetArray(name)
            set_unit(array, units.fields.get(name))
            if annotations.types.get(name) == "symmetric_tensor":
                components = PLANE_SYMMETRIC_ORDER if array.GetNumberOfComponents() == 3 else SYMMETRIC_ORDER
                for index, component in enumerate(components):
                    array.SetComponentName(index, component.upper())
    if annotations.parameters:
        for name, value in annotations.parameters(step).items():
            key = PARAMETER_PREFIX + name if name in main or name == UNITS_KEY else name
            dataset.field_data[key] = [value]
            set_unit(dataset.GetFieldData().GetArray(key), units.parameters.get(name))
    if dataset.IsA("vtkPointSet"):
        set_unit(dataset.GetPoints().GetData(), units.length)
    # ParaView shows field data, but not the metadata of an array.
    named = {"length": units.length, "time": units.time} | {name: units.fields.get(name) for name in main}
    if lines := [f"{name}: {unit}" for name, unit in named.items() if unit]:
        dataset.field_data[UNITS_KEY] = [line.encode("ascii", "backslashreplace").decode() for line in lines]


def _write_series(folder: Path, name: str, datasets: Iterable[tuple[float, Any]]) -> Path:
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    (folder / name).mkdir(parents=True)
    for step, (time, dataset) in enumerate(datasets):
        frame = write_vtk(dataset, folder / name, f"{name}_{step:04d}")
        ElementTree.SubElement(collection, "DataSet", timestep=repr(float(time)), part="0", file=f"{name}/{frame.name}")
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(folder / f"{name}.pvd", encoding="utf-8", xml_declaration=True)
    return folder / f"{name}.pvd"


def _cloud(pyvista: Any, points: np.ndarray) -> Any:
    """Return ``points`` [N, 3] with a vertex each. pyvista's own vertices take four times the memory."""
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonCore import VTK_TYPE_INT32
    from vtkmodules.vtkCommonDataModel import vtkCellArray

    offsets = np.arange(len(points) + 1, dtype=np.int32)
    vertices = vtkCellArray()
    vertices.SetData(*(numpy_to_vtk(array, deep=True, array_type=VTK_TYPE_INT32) for array in (offsets, offsets[:-1])))
    cloud = pyvista.PolyData()
    cloud.points = points
    cloud.SetVerts(vertices)
    return cloud


def _bare_mesh(pyvista: Any, positions: np.ndarray, grid: tuple[int, ...] | None) -> Mesh:
    axes = tuple(range(positions.shape[1]))
    points = np.pad(positions.astype(np.promote_types(positions.dtype, np.float32)), ((0, 0), (0, 3 - len(axes))))
    if grid is None or math.prod(grid) != len(points):
        return Mesh(dataset=_cloud(pyvista, points), axes=axes)
    shape = (*grid, 1, 1)[:3]
    extents = np.ptp(points.astype(np.float64), axis=0)
    spacing = [extent / (size - 1) if size > 1 else 1.0 for extent, size in zip(extents, shape, strict=True)]
    image = pyvista.ImageData(dimensions=shape, spacing=spacing, origin=points[0])
    return Mesh(dataset=image, axes=axes, order=grid_order(shape))


def _for_vtk(values: np.ndarray, mesh: Mesh) -> np.ndarray:
    values = np.asarray(values).reshape(len(values), -1)
    values = values.astype(np.float32) if values.dtype in (np.float16, np.bool_) else values
    if values.shape[1] == len(mesh.axes) == 2:  # ParaView draws arrows and streamlines only from three components
        padded = np.zeros((len(values), 3), values.dtype)
        padded[:, mesh.axes] = values
        values = padded
    if mesh.order is not None:
        values = values[np.argsort(mesh.order)]
    return np.ascontiguousarray(values[:, 0] if values.shape[1] == 1 else values)
