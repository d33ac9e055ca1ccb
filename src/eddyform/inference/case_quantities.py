"""The quantities of the frames of one case."""

from collections.abc import Mapping

import numpy as np
import torch

from eddyform.batch.natural_units import of_one_case
from eddyform.batch.spec import DataSpec
from eddyform.cases.shapes import CaseShape
from eddyform.core.errors import UserError
from eddyform.datasets.forces.symmetry import obstacle_in
from eddyform.geometry.points import Points
from eddyform.geometry.surfaces.boundaries import is_off
from eddyform.inference.frames import Frame
from eddyform.quantities.declared import Quantities
from eddyform.quantities.force import SettledForce
from eddyform.quantities.in_batches import RESULTS, region_values
from eddyform.quantities.reductions import PointValue


class CaseQuantities:
    """Those quantities of one case that its ``shape`` allows. ``is_bare`` says that it is a surface without its volume.

    Attributes:
        lacking: Why each of the others cannot be computed, by its name.
    """

    def __init__(self, spec: DataSpec, shape: CaseShape, *, is_bare: bool) -> None:
        self._declared, self._points = Quantities(spec), dict[str, Points]()
        self.lacking: dict[str, str] = {}
        for name, quantity in self._declared.of_fields.items():
            region = self._declared.field_region(quantity)
            if quantity.region is not None and not shape.has(quantity.region):
                self.lacking[name] = f"the input has no region '{quantity.region}'."
            elif region is None and is_bare and not quantity.needs_wall:
                self.lacking[name] = "the input is a surface alone."
            else:
                self._measure(name, shape, region)
        for name, summands in self._declared.summands.items():
            if reasons := [self.lacking.pop(summand) for summand in summands if summand in self.lacking]:
                self.lacking[name] = reasons[0]

    def _measure(self, name: str, shape: CaseShape, region: str | None) -> None:
        quantity, positions = self._declared.of_fields[name], torch.from_numpy(shape.positions(region))
        points = Points(positions, None, (len(positions),))
        try:
            measures = shape.measures(region, beside=quantity.region if region is None else None)
            spec = self._declared.spec
            were_closed = spec.walls.are_closed if spec.walls else None
            misfit = isinstance(quantity, SettledForce) and obstacle_in(shape, quantity, were_closed)
        except UserError as error:  # the fields are worth having without it
            self.lacking[name] = str(error)
            return
        points = points if measures is None else measures.attached_to(points)
        if isinstance(quantity, PointValue) and is_off(shape.mesh(region), quantity.position):
            self.lacking[name] = "its position is not on this case's mesh."
        elif obstacle := misfit or quantity.obstacle(points):
            self.lacking[name] = obstacle
        else:
            self._points[name] = points

    @property
    def reads_main_region(self) -> bool:
        return any(self._declared.field_region(self._declared.of_fields[name]) is None for name in self._points)

    def __call__(self, frame: Frame, parameters: Mapping[str, float]) -> dict[str, float]:
        """By column, from a ``frame`` at the case's own points."""
        declared = self._declared
        row = {name: float(frame[key][0]) for name in declared.results if (key := f"{RESULTS}/{name}") in frame}
        summands = {}
        for name, points in self._points.items():
            quantity = declared.of_fields[name]
            spec, region = declared.spec_for(quantity), declared.field_region(quantity)
            channels: Frame = {}
            for field, own in spec.grouped(spec.fields).items():
                channels |= dict(
                    zip(own, frame[f"{region}/{field}" if region else field].reshape(-1, len(own)).T, strict=True)
                )
            values = torch.from_numpy(np.stack([channels[each] for each in spec.fields], axis=1))
            summands[name] = region_values(spec, points, values, of_one_case(parameters))
        return row | {column: float(value) for column, value in declared.summed(summands).items()}
