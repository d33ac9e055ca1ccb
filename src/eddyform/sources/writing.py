"""Predictions as files for ParaView, on the mesh that they were made for."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import torch

from eddyform.core.errors import DataError
from eddyform.core.large import is_large
from eddyform.core.optional import import_pyvista
from eddyform.fields.types import PLANE_SYMMETRIC_ORDER, SYMMETRIC_ORDER, FieldType
from eddyform.fields.units import UNITS_KEY, StatedUnits
from eddyform.geometry.mesh import Mesh, carried_between, grid_order
from eddyform.sources.formats.arrays.archives import PARAMETER_PREFIX
from eddyform.sources.formats.vtk_writing import write_vtk
from eddyform.sources.source import Source


@dataclass(frozen=True, kw_only=True)
class Annotations:
    """What is written beside the fields.

    Attributes:
        carried: The fields that belong on the cells if the others are on the points, or the other way round. They
            are written on both.
        exact: The values there of those among them that were predicted there too. The others are means.
        parameters: Gives those of a frame, by its number.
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
    points, mesh = len(source.positions(case)), source.mesh(case) or _mesh_of_points(pyvista, source, case)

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
    """The same for points that move: a frame is its time, its positions [N, D] and its fields."""
    pyvista = import_pyvista("Writing VTK files")

    def datasets() -> Iterator[tuple[float, Any]]:
        for time, positions, fields in frames:
            mesh = _bare_mesh(pyvista, positions, None)
            mesh.dataset.point_data.update({key: _for_vtk(values, mesh) for key, values in fields.items()})
            yield time, mesh.dataset

    return _write_series(folder, name, datasets())


def _annotate(dataset: Any, mesh: Mesh, annotations: Annotations, step: int) -> None:
    own, other = (dataset.cell_data, dataset.point_data) if mesh.on_cells else (dataset.point_data, dataset.cell_data)
    for name in [name for name in annotations.carried if name in own and dataset.GetMaxSpatialDimension()]:
        if name in annotations.exact:
            other[name] = _for_vtk(annotations.exact[name], mesh)
            continue
        values = np.asarray(own[name])
        carried = carried_between(dataset, values.reshape(len(values), -1), to_cells=not mesh.on_cells)
        other[name] = carried.reshape(-1, *values.shape[1:])
    for name in (name for name, type in annotations.types.items() if type == "symmetric_tensor"):
        for array in filter(None, (own.VTKObject.GetArray(name), other.VTKObject.GetArray(name))):
            components = PLANE_SYMMETRIC_ORDER if array.GetNumberOfComponents() == 3 else SYMMETRIC_ORDER
            for index, component in enumerate(components):
                array.SetComponentName(index, component.upper())
    for name, value in annotations.parameters(step).items() if annotations.parameters else ():
        is_taken = name in own or name == UNITS_KEY
        dataset.field_data[PARAMETER_PREFIX + name if is_taken else name] = [value]

    units = annotations.units
    arrays = [
        (data.GetArray(name), unit) for data in (own.VTKObject, other.VTKObject) for name, unit in units.fields.items()
    ]
    arrays += [(dataset.GetFieldData().GetArray(name), unit) for name, unit in units.parameters.items()]
    if units.length and dataset.IsA("vtkPointSet"):
        arrays.append((dataset.GetPoints().GetData(), units.length))
    for array, unit in arrays:
        if array is not None:
            array.GetInformation().Set(array.UNITS_LABEL(), unit)
    # ParaView shows field data, but not the metadata of an array.
    named = {"length": units.length, "time": units.time} | {name: units.fields.get(name) for name in own}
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


def _mesh_of_points(pyvista: Any, source: Source, case: str) -> Mesh:
    grid, positions = source.grid(case), source.positions(case)
    stays_single = is_large(len(positions)) and grid is None and positions.dtype == torch.float32
    return _bare_mesh(pyvista, (positions if stays_single else positions.double()).numpy(), grid)


def _cloud(pyvista: Any, points: np.ndarray) -> Any:
    """``points`` [N, 3] with a vertex each. pyvista's own vertices take four times the memory, and more to build."""
    if not is_large(len(points)):
        return pyvista.PolyData(points)
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonCore import VTK_TYPE_INT32
    from vtkmodules.vtkCommonDataModel import vtkCellArray

    numbers, vertices, cloud = np.arange(len(points) + 1, dtype=np.int32), vtkCellArray(), pyvista.PolyData()
    offsets, corners = (numpy_to_vtk(own, deep=True, array_type=VTK_TYPE_INT32) for own in (numbers, numbers[:-1]))
    vertices.SetData(offsets, corners)
    cloud.points = points
    cloud.SetVerts(vertices)
    return cloud


def _bare_mesh(pyvista: Any, positions: np.ndarray, grid: tuple[int, ...] | None) -> Mesh:
    axes = tuple(range(positions.shape[1]))
    points = np.pad(positions, ((0, 0), (0, 3 - len(axes))))
    if grid is None or math.prod(grid) != len(points):
        return Mesh(dataset=_cloud(pyvista, points), axes=axes)
    shape = (*grid, 1, 1)[:3]
    spacing = [extent / (size - 1) if size > 1 else 1.0 for extent, size in zip(np.ptp(points, 0), shape, strict=True)]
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
