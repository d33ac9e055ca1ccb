"""The quantities of predicted frames, and the table that they are written to."""

import csv
import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from eddyform.batch.natural_units import of_one_case
from eddyform.batch.spec import DataSpec
from eddyform.core.atomic import write_table
from eddyform.core.errors import UserError
from eddyform.datasets.shapes import CaseShape
from eddyform.geometry.boundaries import is_off
from eddyform.geometry.points import Points
from eddyform.inference.destination import Destination
from eddyform.inference.predictor import Frame
from eddyform.quantities.declared import Quantities
from eddyform.quantities.in_batches import RESULTS, region_values
from eddyform.quantities.reductions import PointValue

logger = logging.getLogger(__name__)

TABLE = "quantities.csv"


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

    def _measure(self, name: str, shape: CaseShape, region: str | None) -> None:
        quantity, positions = self._declared.of_fields[name], torch.from_numpy(shape.positions(region))
        points = Points(positions, None, (len(positions),))
        try:
            measures = shape.measures(region, beside=quantity.region if region is None else None)
        except UserError as error:  # the fields are worth having without it
            self.lacking[name] = str(error)
            return
        points = points if measures is None else measures.attached_to(points)
        if isinstance(quantity, PointValue) and is_off(shape.mesh(region), quantity.position):
            self.lacking[name] = "its position is not on this case's mesh."
        elif obstacle := quantity.obstacle(points):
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
        for name, points in self._points.items():
            quantity = declared.of_fields[name]
            spec, region = declared.spec_for(quantity), declared.field_region(quantity)
            channels: Frame = {}
            for field, own in spec.grouped(spec.fields).items():
                channels |= dict(
                    zip(own, frame[f"{region}/{field}" if region else field].reshape(-1, len(own)).T, strict=True)
                )
            values = torch.from_numpy(np.stack([channels[each] for each in spec.fields], axis=1))
            columns = declared.computed(name, region_values(spec, points, values, of_one_case(parameters)))
            row |= {column: float(value) for column, value in columns.items()}
        return row


class QuantityTable:
    """``quantities.csv``. The rows that an earlier prediction wrote there for other cases are kept."""

    def __init__(self, spec: DataSpec, destination: Destination, cases: Sequence[str]) -> None:
        self._destination, self._file = destination, destination.folder / TABLE
        self._header = ["case", *(["time"] if spec.history else []), *Quantities(spec).columns]
        self._rows: list[list[str]] = []
        self._told: set[str] = set()
        if destination.holds_earlier(self._file):
            rows = list(csv.reader(io.StringIO(self._file.read_text("utf-8", "replace"), newline="")))
            if rows[:1] == [self._header]:
                self._rows = [row for row in rows[1:] if row and row[0] not in cases]
            else:
                destination.check_replacing(self._file)

    def warn_of(self, case: str, lacking: Mapping[str, str]) -> None:
        for name in (name for name in lacking if name not in self._told):
            self._told.add(name)
            logger.warning(f"{case}: the quantity {name} is left empty, since {lacking[name].removesuffix('.')}")

    def add(self, case: str, time: float, values: Mapping[str, float]) -> None:
        cells = {"case": case, "time": repr(float(time))} | {name: f"{value:.9g}" for name, value in values.items()}
        self._rows.append([cells.get(name, "") for name in self._header])

    def write(self) -> Path:
        try:
            self._destination.claim_file(self._file)
            write_table(self._file, [self._header, *self._rows])
        except OSError as error:
            raise UserError(
                f"cannot write {self._file}: {error.strerror}. Free some space, or choose another --out."
            ) from error
        return self._file
