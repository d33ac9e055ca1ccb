"""The quantities of the samples in a batch, from a prediction or from the truth."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from eddyform.batch.batch import QUERIES, TARGET, Batch
from eddyform.batch.natural_units import Parameters, by_field, in_physical_units, parameters_of, scale_factors
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import ANCHORS, GEOMETRY, MOMENTS
from eddyform.core.errors import DataError
from eddyform.core.transfer import on_device_of
from eddyform.fields.meaning import LABELS
from eddyform.geometry.points import Points
from eddyform.quantities.declared import Quantities
from eddyform.quantities.quantity import RegionValues
from eddyform.quantities.reductions import Maximum

RESULTS = "(results)"
"""Among ``Batch.regions`` and a model's predictions: one point for each sample, whose channels are the results."""
KNOWN = "(known)"
"""Among the fields of that point: [B, R] whether the case has each result."""
_SAME_PEAK = 0.002  # of a field's range
_SHARP_FALL, _STEEP = 0.25, 5  # of that range, and times the slope that would spend it across the domain

ByRegion = Mapping[str, Tensor]
"""[N, C] normalised, on the ``queries``, on each predicted region and on ``RESULTS``."""


def targets_of(batch: Batch) -> dict[str, Tensor]:
    """Return the truth, laid out as a model predicts it."""
    others = {name: points.fields[TARGET] for name, points in batch.regions.items() if TARGET in points.fields}
    return {QUERIES: batch.target, **others}


def region_values(spec: DataSpec, points: Points, fields: Mapping[str, Tensor], parameters: Parameters) -> RegionValues:
    """Return what a quantity reads of a region. Its ``fields`` [N, k] and the positions of ``points`` are physical."""
    channels: dict[str, Tensor] = {}
    for name, components in spec.grouped(spec.fields).items():
        channels.update(zip(components, fields[name].split(1, dim=1), strict=True))
    return RegionValues(points=points, fields={**channels, **fields}, parameters=parameters)


def quantities_in(declared: Quantities, batch: Batch, rows: ByRegion, names: Iterable[str]) -> dict[str, Tensor]:
    """Return [B] for each column of the quantities ``names``, in physical units."""
    spec, columns = declared.spec, dict[str, Tensor]()
    parameters = parameters_of(spec, batch)

    def require(region: str, name: str) -> None:
        if region not in rows:
            raise DataError(f"the model predicts nothing for the quantity {name}. slice_model and pod_model do.")

    def values_for(summand: str) -> RegionValues:
        quantity = declared.of_fields[summand]
        region = declared.field_region(quantity) or QUERIES
        require(region, summand)
        points = batch.points(region)
        # Single precision would round an absolute pressure to bands.
        physical = in_physical_units(spec, batch, region, rows[region].double())
        located = replace(points, pos=spec.locate(points.pos))
        region_spec = declared.spec_for(quantity)
        return region_values(region_spec, located, by_field(region_spec, physical), parameters)

    for name in declared.needed_for(names):
        if name in declared.results:
            require(RESULTS, name)
            columns[name] = results_in_physical_units(declared, rows[RESULTS], parameters)[name]
        elif name in declared.summands:
            columns |= declared.summed({summand: values_for(summand) for summand in declared.summands[name]})
    return declared.with_formulas(columns, parameters)


def moments_in(batch: Batch) -> Tensor | None:
    """Return [B, K] the moments of the samples' walls, if the model sees walls."""
    if ANCHORS not in batch.regions:
        return None
    anchors = batch.regions[ANCHORS]
    return anchors.pad(anchors.fields[MOMENTS])[:, 0].double()


def true_quantities(declared: Quantities, batch: Batch) -> Tensor:
    """Return [B, columns] in float64, with NaN for a result that a case lacks."""
    truth = {region: rows.double() for region, rows in targets_of(batch).items()}
    columns = quantities_in(declared, batch, truth, declared.spec.quantities)
    known = [values.where(are_known(declared, batch, name), torch.nan) for name, values in columns.items()]
    return torch.stack(known, dim=1)


@torch.enable_grad()
def sensitivities(declared: Quantities, case: Batch) -> dict[str, float]:
    """Return the most that each column which follows from fields changes if each normalised value changes by 1."""
    truth = {region: rows.double().requires_grad_() for region, rows in targets_of(case).items()}
    columns = quantities_in(declared, case, truth, [*declared.summands, *declared.formulas])
    columns, changes = {name: value for name, value in columns.items() if name not in declared.results}, {}
    for column, unit in zip(columns, natural_units(declared, case, list(columns))[0], strict=True):
        gradients = torch.autograd.grad(columns[column], [*truth.values()], retain_graph=True, materialize_grads=True)
        changes[column] = float(sum(gradient.abs().sum() for gradient in gradients) / unit.abs())
    return changes


def peaks_on_walls(declared: Quantities, case: Batch) -> set[str]:
    """Return the extremes of the main region that lie on the walls in one ``case``, as a solid's peak stress does."""
    spec, points = declared.spec, case.queries
    if spec.walls is None or not spec.walls.has_points_on_walls:
        return set()
    is_on_a_wall = points.fields[GEOMETRY][:, spec.walls.meaning.channels.index("wall")] > 0.5
    fields = by_field(spec, in_physical_units(spec, case, QUERIES, case.target.double()))
    walls = points.map(lambda rows: rows[is_on_a_wall], (int(is_on_a_wall.sum()),))
    everywhere = region_values(spec, points, fields, {})
    on_walls = region_values(spec, walls, {name: rows[is_on_a_wall] for name, rows in fields.items()}, {})
    names = set()
    for name, quantity in declared.of_fields.items():
        if isinstance(quantity, Maximum) and quantity.region is None and is_on_a_wall.any():
            rows = everywhere.fields[quantity.field]
            if (quantity(on_walls)[""] - quantity(everywhere)[""]).abs() <= _SAME_PEAK * (rows.max() - rows.min()):
                names.add(name)
    return names


def sharp_peaks(declared: Quantities, case: Batch) -> set[str]:
    """Return the extremes from which a field falls steeply to the next points in one ``case``.

    A field that spends its range over the whole domain is not steep, however coarse its mesh.
    """
    names, truth = set(), targets_of(case)
    for name, quantity in declared.of_fields.items():
        region, spec = declared.field_region(quantity) or QUERIES, declared.spec_for(quantity)
        if not isinstance(quantity, Maximum) or len(pos := case.points(region).pos) <= 2 * spec.ndim:
            continue
        fields = by_field(spec, in_physical_units(declared.spec, case, region, truth[region].double()))
        values = region_values(spec, case.points(region), fields, {})
        falls = (quantity.sizes(values) - quantity(values)[""]).abs()
        distances, near = (pos - pos[falls.argmin()]).norm(dim=1).topk(2 * spec.ndim + 1, largest=False)
        share_of_domain = distances[1:].mean() / (pos.amax(dim=0) - pos.amin(dim=0)).norm()
        if falls[near[1:]].mean() > max(_SHARP_FALL, _STEEP * float(share_of_domain)) * falls.max():
            names.add(name)
    return names


def natural_units(declared: Quantities, batch: Batch, columns: list[str]) -> Tensor:
    """Return the unit [B, len(columns)] of each column in each sample, in float64."""
    ones = torch.ones(len(batch), dtype=torch.float64, device=batch.target.device)
    return scale_factors(declared.scales_of(columns), columns, parameters_of(declared.spec, batch), ones)


def results_in_physical_units(declared: Quantities, rows: Tensor, parameters: Parameters) -> dict[str, Tensor]:
    """Return [B] for each result, from the normalised ``rows`` [B, R]."""
    spec, names = declared.spec, list(declared.results)
    means, deviations = on_device_of(rows, [spec.typical_results[name] for name in names]).T
    factors = scale_factors(spec.result_scales, names, parameters, rows[:, 0]).to(rows.dtype)
    references = scale_factors(spec.result_references, names, parameters, rows[:, 0], default=0).to(rows.dtype)
    return dict(zip(names, ((rows * deviations + means) * factors + references).unbind(dim=1), strict=True))


def results_point(declared: Quantities, results: Mapping[str, float], parameters: Parameters) -> Points:
    """Return what a sample has under ``RESULTS``. ``results`` has its case's results by column."""
    spec, columns = declared.spec, declared.results
    physical = torch.tensor([[results.get(column, torch.nan) for column in columns.values()]], dtype=torch.float64)
    means, deviations = physical.new_tensor([spec.typical_results[name] for name in columns]).T
    references = scale_factors(spec.result_references, list(columns), parameters, physical[:, 0], default=0)
    scaled = (physical - references) / scale_factors(spec.result_scales, list(columns), parameters, physical[:, 0])
    rows = (scaled - means) / deviations
    point = Points(torch.zeros(1, spec.ndim), None, (1,)).with_field(KNOWN, rows.isfinite(), LABELS)
    return point.with_field(TARGET, rows.nan_to_num(0, 0, 0).float(), LABELS)


def are_known(declared: Quantities, batch: Batch, column: str) -> Tensor:
    """Return [B] whether the truth of a column is known, which a result, or a formula of one, may not be."""
    if column in declared.results:
        return batch.regions[RESULTS].fields[KNOWN][:, list(declared.results).index(column)]
    known = torch.ones(len(batch), dtype=torch.bool, device=batch.index.device)
    for read in declared.columns_read_by(column) if column in declared.formulas else ():
        known = known & are_known(declared, batch, read)
    return known
