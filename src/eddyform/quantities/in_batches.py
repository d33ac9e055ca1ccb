"""The quantities of the samples in a batch, from a prediction or from the truth."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from eddyform.batch.batch import QUERIES, TARGET, Batch
from eddyform.batch.natural_units import Parameters, by_field, in_physical_units, parameters_of, scale_factors
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError
from eddyform.core.transfer import on_device_of
from eddyform.fields.meaning import LABELS
from eddyform.geometry.points import Points
from eddyform.quantities.declared import Quantities
from eddyform.quantities.quantity import RegionValues

RESULTS = "(results)"
"""Among ``Batch.regions`` and a model's predictions: one point for each sample, whose channels are the results."""
KNOWN = "(known)"
"""Among the fields of that point: [B, R] whether the case has each result."""

ByRegion = Mapping[str, Tensor]
"""[N, C] normalised, on the ``queries``, on each predicted region and on ``RESULTS``."""


def targets_of(batch: Batch) -> dict[str, Tensor]:
    """The truth, laid out as a model predicts it."""
    others = {name: points.fields[TARGET] for name, points in batch.regions.items() if TARGET in points.fields}
    return {QUERIES: batch.target, **others}


def region_values(spec: DataSpec, points: Points, values: Tensor, parameters: Parameters) -> RegionValues:
    """``points`` have physical positions, and ``values`` [N, C] are the physical channels of the region's ``spec``."""
    channels = {name: values[:, column : column + 1] for column, name in enumerate(spec.fields)}
    return RegionValues(points=points, fields=channels | by_field(spec, values), parameters=parameters)


def quantities_in(spec: DataSpec, batch: Batch, rows: ByRegion, names: Iterable[str]) -> dict[str, Tensor]:
    """[B] for each column of the quantities ``names``, in physical units."""
    declared, parameters, columns = Quantities(spec), parameters_of(spec, batch), dict[str, Tensor]()
    for name in names:
        quantity = declared.of_fields.get(name)
        region = RESULTS if quantity is None else declared.field_region(quantity) or QUERIES
        if region not in rows:
            raise DataError(f"the model predicts nothing for the quantity {name}. slice_model and pod_model do.")
        if quantity is None:
            columns[name] = results_in_physical_units(spec, rows[RESULTS], parameters)[name]
            continue
        points = batch.points(region)
        physical = in_physical_units(spec, batch, region, rows[region])
        located = replace(points, pos=spec.locate(points.pos))
        columns |= declared.computed(name, region_values(declared.spec_for(quantity), located, physical, parameters))
    return columns


def results_in_physical_units(spec: DataSpec, rows: Tensor, parameters: Parameters) -> dict[str, Tensor]:
    """[B] for each result, from the normalised ``rows`` [B, R]."""
    names = list(Quantities(spec).results)
    means, deviations = on_device_of(rows, [spec.typical_quantities[name] for name in names]).T
    factors = scale_factors(spec.result_scales, names, parameters, rows[:, 0]).to(rows.dtype)
    return dict(zip(names, ((rows * deviations + means) * factors).unbind(dim=1), strict=True))


def results_point(spec: DataSpec, results: Mapping[str, float], parameters: Parameters) -> Points:
    """What a sample has under ``RESULTS``. ``results`` are those of its case, by column."""
    columns = Quantities(spec).results
    physical = torch.tensor([[results.get(column, torch.nan) for column in columns.values()]], dtype=torch.float64)
    means, deviations = physical.new_tensor([spec.typical_quantities[name] for name in columns]).T
    rows = (
        physical / scale_factors(spec.result_scales, list(columns), parameters, physical[:, 0]) - means
    ) / deviations
    point = Points(torch.zeros(1, spec.ndim), None, (1,)).with_field(KNOWN, rows.isfinite(), LABELS)
    return point.with_field(TARGET, rows.nan_to_num(0, 0, 0).float(), LABELS)


def are_known(spec: DataSpec, batch: Batch, column: str) -> Tensor:
    """[B] whether the truth of a column is known, which only that of a result may not be."""
    results = list(Quantities(spec).results)
    if column in results:
        return batch.regions[RESULTS].fields[KNOWN][:, results.index(column)]
    return torch.ones(len(batch), dtype=torch.bool, device=batch.target.device)
