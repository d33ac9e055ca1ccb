"""The quantities of one case, under the parameters of any number of designs."""

from collections.abc import Mapping

import torch
from torch import Tensor

from eddyform.batch.batch import QUERIES
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import Frames, field_key
from eddyform.cases.shapes import CaseShape
from eddyform.core.errors import UserError
from eddyform.datasets.forces.symmetry import obstacle_in
from eddyform.geometry.points import Points, concatenate
from eddyform.geometry.surfaces.boundaries import is_off
from eddyform.quantities.declared import Quantities
from eddyform.quantities.force import SettledForce
from eddyform.quantities.in_batches import RESULTS, region_values
from eddyform.quantities.quantity import FieldQuantity
from eddyform.quantities.reductions import PointValue


class CaseQuantities:
    """The quantities that a case's ``shape`` allows. ``is_bare`` says that it is a surface without its volume.

    Attributes:
        lacking: Why each of the others cannot be computed, by its name.
        point_sets: The sets of points whose fields they read.
    """

    def __init__(self, spec: DataSpec, shape: CaseShape, *, is_bare: bool) -> None:
        self._declared = declared = Quantities(spec)
        self._points: dict[str, Points] = {}
        self.lacking: dict[str, str] = {}
        for name, quantity in declared.of_fields.items():
            try:
                self._points[name] = self._measured_points(quantity, shape, is_bare=is_bare)
            except UserError as error:  # The fields are worth having without it.
                self.lacking[name] = str(error)
        for name, summands in declared.summands.items():
            if reasons := [self.lacking.pop(summand) for summand in summands if summand in self.lacking]:
                self.lacking[name] = reasons[0]
        self.point_sets = {declared.field_region(declared.of_fields[name]) or QUERIES for name in self._points}

    def __call__(self, frames: Frames, parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return [B] for each column, from the ``frames`` of B designs at the case's own points."""
        declared, summands = self._declared, {}
        for name, points in self._points.items():
            spec, region = declared.spec_for(declared.of_fields[name]), declared.field_region(declared.of_fields[name])
            fields = {field: torch.from_numpy(frames[field_key(region, field)]) for field in spec.grouped(spec.fields)}
            count = len(next(iter(fields.values())))
            rows = {field: values.reshape(count * len(points.pos), -1) for field, values in fields.items()}
            summands[name] = region_values(spec, concatenate([points] * count), rows, parameters)
        keys = {name: field_key(RESULTS, name) for name in declared.results}
        results = {name: torch.from_numpy(frames[key][:, 0]) for name, key in keys.items() if key in frames}
        return results | declared.summed(summands)

    def _measured_points(self, quantity: FieldQuantity, shape: CaseShape, *, is_bare: bool) -> Points:
        """Return the physical points of a quantity with what each stands for, or raise why it cannot be computed."""
        region, walls = self._declared.field_region(quantity), self._declared.spec.walls
        if quantity.region is not None and not shape.has(quantity.region):
            raise UserError(f"the input has no region '{quantity.region}'.")
        if region is None and is_bare and not quantity.needs_wall:
            raise UserError("the input is a surface alone.")
        positions = torch.from_numpy(shape.positions(region))
        points = Points(positions, None, (len(positions),))
        if (measures := shape.measures(region, beside=quantity.region if region is None else None)) is not None:
            points = measures.attached_to(points)
        if isinstance(quantity, PointValue) and is_off(shape.mesh(region), quantity.position):
            raise UserError("its position is not on this case's mesh.")
        were_closed = walls.are_closed if walls else None
        misfit = obstacle_in(shape, quantity, were_closed) if isinstance(quantity, SettledForce) else None
        if obstacle := misfit or quantity.obstacle(points):
            raise UserError(obstacle)
        return points
