"""From a dataset to a snapshot: which of its points and cells count, and which of them carry the fields."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from eddyform.core.errors import DataError
from eddyform.fields.units import StatedUnits
from eddyform.geometry.mesh import Mesh, carried_between, corners_of_cells, grid_order
from eddyform.sources.formats.arrays.archives import PARAMETER_PREFIX
from eddyform.sources.formats.meshes.named_arrays import arrays_of, stated_unit, with_vectors_joined
from eddyform.sources.formats.snapshots.series import NamedArrays, Snapshot, is_bookkeeping
from eddyform.sources.layout import Layout, keys_of
from eddyform.sources.memory import WarnOnce

Location = Literal["point", "cell"]
_OPPOSITE: dict[Location, Location] = {"point": "cell", "cell": "point"}
_GHOSTS, _VALID, _ROW = "vtkGhostType", "vtkValidPointMask", "vtkRow"
# The bits of vtkGhostType. The other ones describe a cell that counts, such as one on the outside.
_COPIED_POINT, _HIDDEN_POINT = 1, 2
_COPIED_CELL, _REFINED_CELL, _HIDDEN_CELL = 1, 8, 32


@dataclass(frozen=True)
class DatasetReading:
    """Turns the datasets of a case into snapshots. With ``joins_vectors``, separate components are joined.

    A model's input may be unsolved, so it has both locations whatever its arrays, if the layout names the main one.
    """

    layout: Layout
    warn: WarnOnce
    joins_vectors: bool
    is_input: bool = False

    def snapshot(self, dataset: Any, where: str) -> Snapshot:
        """Return the fields of both the points and the cells, at whichever of the two the main fields are."""
        dataset, arrays = self._contents(dataset, where)
        location = self._location(dataset, arrays)
        main, opposite = arrays[location], arrays[_OPPOSITE[location]]
        carried = [name for name in opposite.values if name not in main.values]
        if self.layout.location and not self.is_input:
            self.warn.skipped(where, carried, f"{_OPPOSITE[location]} data; layout.location chooses it")
            carried = []
        for name in carried:
            main.values[name] = carried_between(dataset, opposite.values[name], to_cells=location == "cell")
        main.types = opposite.types | main.types
        main.units = opposite.units | main.units
        main.channels = opposite.channels | main.channels
        return replace(self._at(dataset, location, main, where), carried=tuple(carried))

    def other_location(self, dataset: Any, where: str) -> tuple[str, Snapshot] | None:
        """Return the name of a region, and in it the fields that ``snapshot`` carries over, as they are stored."""
        if self.layout.location and not self.is_input:
            return None
        dataset, arrays = self._contents(dataset, where)
        location = _OPPOSITE[self._location(dataset, arrays)]
        carried, main = arrays[location], arrays[_OPPOSITE[location]]
        carried.values = {name: values for name, values in carried.values.items() if name not in main.values}
        is_there = carried.values or (self.layout.location and dataset.GetMaxSpatialDimension())
        return (f"{location}s", self._at(dataset, location, carried, where)) if is_there else None

    def _contents(self, dataset: Any, where: str) -> tuple[Any, dict[Location, NamedArrays]]:
        """Return the dataset without its ghosts, and the arrays on its points and on its cells."""
        for data, count in ((dataset.GetPointData(), dataset.n_points), (dataset.GetCellData(), dataset.n_cells)):
            for array in map(data.GetAbstractArray, range(data.GetNumberOfArrays())):
                if array.GetNumberOfTuples() not in (0, count):
                    problem = f"{array.GetName()} has {array.GetNumberOfTuples()} values for {count} positions"
                    raise DataError(f"{where}: {problem}. Write the file again.")
        if not (dataset := _without_ghosts(dataset)).n_points:
            raise DataError(f"{where}: all of its points are marked as hidden or invalid. Export it again.")
        named = keys_of(self.layout.fields) | keys_of(self.layout.parameters)

        def read(data: Any) -> NamedArrays:
            arrays = arrays_of(data, where, self.warn)
            for name, values in list(arrays.values.items()):
                if name not in named and is_bookkeeping(name, values):
                    del arrays.values[name]
            return with_vectors_joined(arrays, named) if self.joins_vectors else arrays

        return dataset, {"point": read(dataset.point_data), "cell": read(dataset.cell_data)}

    def _location(self, dataset: Any, arrays: dict[Location, NamedArrays]) -> Location:
        if self.layout.location and (dataset.GetMaxSpatialDimension() or not self.is_input):
            return self.layout.location
        wanted = keys_of(self.layout.fields)
        points, cells = (
            {name: values for name, values in arrays[location].values.items() if name in wanted or not wanted}
            for location in ("point", "cell")
        )
        has_only_flags = all(values.dtype.kind != "f" for values in points.values())
        if has_only_flags and any(values.dtype.kind == "f" for values in cells.values()):
            return "cell"
        # Where a field is in both, a finite-volume solver's exporter has interpolated it from the cells.
        return "cell" if cells and points.keys() <= cells.keys() else "point"

    def _at(self, dataset: Any, location: Location, data: NamedArrays, where: str) -> Snapshot:
        on_cells = location == "cell"
        if on_cells and not dataset.n_cells:
            raise DataError(f"{where} has no cells. Write layout: {{location: point}}.")
        self._check_precision(dataset, where)
        points, values = np.asarray((dataset.cell_centers() if on_cells else dataset).points), data.values
        order = None
        if dataset.IsA("vtkImageData") or dataset.IsA("vtkRectilinearGrid"):
            order = grid_order(tuple(max(size - on_cells, 1) for size in dataset.dimensions))
            points, values = points[order], {name: array[order] for name, array in values.items()}
        constants = arrays_of(dataset.field_data, where, self.warn)
        named = keys_of(self.layout.parameters)
        parameters = {name: array for name, array in constants.values.items() if array.size == 1 or name in named}
        unread = [name for name in constants.values if name not in parameters]
        self.warn.skipped(where, unread, "field data, but no scalar")
        length = stated_unit(dataset.GetPoints().GetData()) if dataset.IsA("vtkPointSet") else None
        return Snapshot(
            where=where,
            points=points,
            arrays=values,
            parameters={name.removeprefix(PARAMETER_PREFIX): value for name, value in parameters.items()},
            mesh=Mesh(dataset=dataset, axes=(0, 1, 2), on_cells=on_cells, order=order),
            types=data.types,
            units=StatedUnits(length=length, fields=data.units, parameters=constants.units),
            channels=data.channels,
        )

    def _check_precision(self, dataset: Any, where: str) -> None:
        if not dataset.IsA("vtkPointSet") or dataset.points.dtype != np.float32:
            return
        step = float(np.spacing(np.float32(np.abs(dataset.bounds).max())))
        if step > 1e-4 * dataset.length > 0:
            cause = "the file or its reader has the points in single precision, and they are far from the origin"
            remedy = "Export them as doubles to VTK, or nearer to the origin"
            problem = f"positions are rounded to steps of {step:.2g}: {cause}. {remedy}"
            if step > 1e-3 * dataset.length:
                raise DataError(f"{where}: {problem}.")
            self.warn.once(where, problem)


def _without_ghosts(dataset: Any) -> Any:
    """Return a dataset with only the points and cells whose values count, or the same dataset if all of them do."""
    from vtkmodules.vtkCommonCore import vtkIdList

    hidden = _marked(dataset.point_data, dataset.n_points, _HIDDEN_POINT)
    copied = _bits(dataset.point_data, dataset.n_points, _COPIED_POINT) & ~hidden
    dropped = _marked(dataset.cell_data, dataset.n_cells, _COPIED_CELL | _REFINED_CELL | _HIDDEN_CELL)
    if not (hidden.any() or copied.any() or dropped.any()):
        return dataset

    # Without its marks, because VTK's filters would act on them and shift the numbers of the cells.
    plain = dataset.copy(deep=False)
    for data in (plain.GetPointData(), plain.GetCellData()):
        data.RemoveArray(_GHOSTS)
        data.RemoveArray(_VALID)
    plain = plain.cast_to_unstructured_grid()
    corners = corners_of_cells(plain)
    # A point at the rim of a hole has its value, though no whole cell may be left around it.
    only_in_dropped = (corners.T @ dropped > 0) & (corners.T @ ~dropped == 0)
    wanted = ~hidden & ~only_in_dropped & ~copied
    kept = _cells(plain, ~dropped & (corners @ hidden == 0), _owners(plain.points, copied))
    loose = np.setdiff1d(np.flatnonzero(wanted), kept.point_data.get(_ROW, []))
    rows = np.concatenate([np.asarray(kept.point_data.get(_ROW, []), dtype=int), loose])

    ids = vtkIdList()
    for row in rows.tolist():
        ids.InsertNextId(row)
    kept.point_data.clear()
    kept.points = plain.points[rows]
    kept.GetPointData().CopyAllocate(plain.GetPointData(), len(rows))
    kept.GetPointData().CopyData(plain.GetPointData(), ids)
    kept.GetFieldData().ShallowCopy(dataset.GetFieldData())
    return kept


def with_seams_closed(dataset: Any) -> Any:
    """Merge the points that the pieces of a parallel file share, where nothing marks them as copies."""
    dataset = _without_ghosts(dataset)
    _, first, place = np.unique(dataset.points, axis=0, return_index=True, return_inverse=True)
    owners = first[place.ravel()]
    # Some solvers give every cell corners of its own, and points whose values differ are the two sides of a jump.
    has_seams = dataset.n_points / 2 < len(first) < dataset.n_points
    if not has_seams or not all(np.array_equal(values, values[owners]) for values in dataset.point_data.values()):
        return dataset
    marked = dataset.copy(deep=False)
    marked.point_data[_GHOSTS] = (owners != np.arange(len(owners))).astype(np.uint8) * _COPIED_POINT
    return _without_ghosts(marked)


def _bits(data: Any, count: int, bits: int) -> np.ndarray:
    return np.asarray(data[_GHOSTS]).astype(np.uint8) & bits > 0 if _GHOSTS in data else np.zeros(count, bool)


def _marked(data: Any, count: int, bits: int) -> np.ndarray:
    marked = _bits(data, count, bits)
    return marked | (np.asarray(data[_VALID]).astype(np.uint8) == 0) if _VALID in data else marked


def _owners(points: np.ndarray, copied: np.ndarray) -> np.ndarray:
    """Return for each point [N] the row of its original if it is a copy, and else its own row."""
    rows = np.arange(len(points))
    if not copied.any():
        return rows
    place = np.unique(points, axis=0, return_inverse=True)[1].ravel()
    owner_at = np.full(place.max() + 1, -1)
    owner_at[place[~copied]] = rows[~copied]
    return np.where(copied & (owner_at[place] >= 0), owner_at[place], rows)


def _cells(grid: Any, kept: np.ndarray, owners: np.ndarray) -> Any:
    """Return the ``kept`` cells, with each corner replaced by its owner, whose row is in the array ``_ROW``."""
    from vtkmodules.vtkFiltersCore import vtkStaticCleanUnstructuredGrid

    grid = grid.copy(deep=False)
    grid.point_data.clear()
    grid.point_data[_ROW] = owners
    part = grid.extract_cells(np.flatnonzero(kept))
    if not part.n_points or np.array_equal(owners, np.arange(len(owners))):
        return part
    merging = vtkStaticCleanUnstructuredGrid()
    merging.SetInputData(part)
    merging.SetMergingArray(_ROW)  # other points in one place may be the two sides of a crack
    merging.Update()
    return type(part)(merging.GetOutput())
