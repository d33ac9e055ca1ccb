"""From a dataset to a snapshot: which of its points and cells carry the fields."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from eddyform.core.errors import DataError
from eddyform.fields.units import StatedUnits
from eddyform.geometry.mesh import Mesh, carried_between, grid_order
from eddyform.sources.formats.arrays.archives import PARAMETER_PREFIX
from eddyform.sources.formats.meshes.ghosts import without_ghosts
from eddyform.sources.formats.meshes.named_arrays import arrays_of, stated_unit, with_vectors_joined
from eddyform.sources.formats.snapshots.bookkeeping import is_bookkeeping
from eddyform.sources.formats.snapshots.series import NamedArrays, Snapshot
from eddyform.sources.layout import Layout, keys_of
from eddyform.sources.memory import WarnOnce

Location = Literal["point", "cell"]
_OPPOSITE: dict[Location, Location] = {"point": "cell", "cell": "point"}


@dataclass(frozen=True)
class DatasetReading:
    """Turns the datasets of a case into snapshots. With ``joins_vectors``, separate components are joined."""

    layout: Layout
    warn: WarnOnce
    joins_vectors: bool

    def snapshot(self, dataset: Any, where: str) -> Snapshot:
        """Return the fields of both the points and the cells, at whichever of the two the main fields are."""
        dataset, arrays = self._contents(dataset, where)
        location = self.layout.location or self._location(arrays)
        main, opposite = arrays[location], arrays[_OPPOSITE[location]]
        carried = [name for name in opposite.values if name not in main.values]
        if self.layout.location:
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
        if self.layout.location:
            return None
        dataset, arrays = self._contents(dataset, where)
        location = _OPPOSITE[self._location(arrays)]
        carried, main = arrays[location], arrays[_OPPOSITE[location]]
        carried.values = {name: values for name, values in carried.values.items() if name not in main.values}
        return (f"{location}s", self._at(dataset, location, carried, where)) if carried.values else None

    def _contents(self, dataset: Any, where: str) -> tuple[Any, dict[Location, NamedArrays]]:
        """Return the dataset without its ghosts, and the arrays on its points and on its cells."""
        for data, count in ((dataset.GetPointData(), dataset.n_points), (dataset.GetCellData(), dataset.n_cells)):
            for array in map(data.GetAbstractArray, range(data.GetNumberOfArrays())):
                if array.GetNumberOfTuples() not in (0, count):
                    problem = f"{array.GetName()} has {array.GetNumberOfTuples()} values for {count} positions"
                    raise DataError(f"{where}: {problem}. Write the file again.")
        if not (dataset := without_ghosts(dataset)).n_points:
            raise DataError(f"{where}: all of its points are marked as hidden or invalid. Export it again.")
        named = keys_of(self.layout.fields) | keys_of(self.layout.parameters)

        def read(data: Any) -> NamedArrays:
            arrays = arrays_of(data, where, self.warn)
            for name, values in list(arrays.values.items()):
                if name not in named and is_bookkeeping(name, values):
                    del arrays.values[name]
            return with_vectors_joined(arrays, named) if self.joins_vectors else arrays

        return dataset, {"point": read(dataset.point_data), "cell": read(dataset.cell_data)}

    def _location(self, arrays: dict[Location, NamedArrays]) -> Location:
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
