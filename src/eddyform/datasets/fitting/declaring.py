"""Completing a ``DataSpec`` with what a run file declares: scales, walls and quantities."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from eddyform.batch.natural_units import case_factors
from eddyform.batch.spec import DataSpec, field_range_key
from eddyform.cases.shapes import fit_wall_units, wall_regions
from eddyform.core.errors import SettingError, suggest
from eddyform.core.large import spaced_indices
from eddyform.core.seeding import WHOLE_DRAW
from eddyform.datasets.access import DataAccess
from eddyform.datasets.dataset import Dataset
from eddyform.datasets.fitting.boundaries import GivenValues, with_boundaries
from eddyform.datasets.forces.settling import with_settled_quantities
from eddyform.fields.formula import parameters_in
from eddyform.fields.moments import Doubles, Spread
from eddyform.fields.normalizer import Normalizer
from eddyform.quantities.declared import Quantities, Quantity, Result, node_of
from eddyform.quantities.in_batches import sensitivities
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, pool, sound_cases

_CASES_FOR_WALLS, _CASES_FOR_QUANTITIES = 16, 6

Surveyed = dict[str | None, tuple[Source, Sequence[CaseSummary]]]
"""The source of each region with its training cases. The main region is None."""


@dataclass(frozen=True, kw_only=True)
class Declared:
    """The keys of a ``simulation_dataset`` that have these names."""

    geometry: bool = False
    walls: Sequence[str] | None = None
    boundaries: Mapping[str, GivenValues | None] | None = None
    scales: Mapping[str, str | float] | None = None
    quantities: Mapping[str, Quantity | None]

    def added_to(self, spec: DataSpec, source: Source, training: Sequence[CaseSummary], access: DataAccess) -> DataSpec:
        if spec.history and self.walls is not None:
            raise SettingError("walls", f"is for steady data, and {source.origin} has frames. Use boundaries.")
        if not spec.history and self.boundaries is not None:
            raise SettingError("boundaries", f"is for data in time, and {source.origin} is steady. Use walls.")
        names = [case.name for case in training]
        few = [names[index] for index in spaced_indices(len(names), _CASES_FOR_WALLS)]
        if self.geometry and spec.history:
            spec = access.world.on_main(partial(with_boundaries, spec, source, few, self.boundaries))
        elif self.geometry:
            spec = access.world.on_main(partial(_with_walls, spec, source, few, self.walls))
        quantities = {name: quantity for name, quantity in self.quantities.items() if quantity is not None}
        spec = _with_quantities(spec, source, quantities)
        spec = access.world.on_main(partial(with_settled_quantities, spec, source, training, access.resumed))
        if self.scales:
            surveyed: Surveyed = {None: (source, training)}
            for name in spec.regions:
                region = source.regions[name]
                surveyed[name] = region, access.world.on_main(partial(sound_cases, region, names, access.cache))
            spec = with_scales(spec, surveyed, self.scales)
        if spec.uses_geometry and not spec.history:
            spec = access.world.on_main(partial(_noting_cells, spec, source, names[0]))
        return _with_typical_results(spec, source, training)


def _noting_cells(spec: DataSpec, source: Source, case: str) -> DataSpec:
    mesh = source.mesh(case)
    regions = {name: _noting_cells(region, source.regions[name], case) for name, region in spec.regions.items()}
    if mesh is not None and spec.edges_join is None:
        spec = replace(spec, edges_join="cells" if mesh.on_cells else "points")
    return replace(spec, has_cells=mesh is not None and mesh.dataset.GetMaxSpatialDimension() > 0, regions=regions)


def _with_walls(spec: DataSpec, source: Source, cases: Sequence[str], regions: Sequence[str] | None) -> DataSpec:
    """Return ``spec`` with the units of its walls, which by default are all regions of that role."""
    if regions is None:
        regions = wall_regions(source)
    if unknown := [name for name in regions if name not in source.regions]:
        hint = suggest(unknown[0], source.regions)
        raise SettingError("walls", f"{source.origin} has no region '{unknown[0]}'. {hint}")
    walls = fit_wall_units(source, cases, regions)
    further = {name: replace(region, walls=walls) for name, region in spec.regions.items()}
    return replace(spec, walls=walls, regions=further)


def _with_quantities(spec: DataSpec, source: Source, quantities: Mapping[str, Quantity]) -> DataSpec:
    spec = replace(spec, quantities={name: node_of(quantity) for name, quantity in quantities.items()})
    for name, quantity in quantities.items():
        if isinstance(quantity, Result):
            if spec.history:
                raise SettingError("quantities", f"{name}: a result is predicted for steady data only. Remove it.")
            continue
        for formula in quantity.formulas:
            _check_parameters(spec, "quantities", name, formula)
        if not quantity.regions or len(set(quantity.regions)) < len(quantity.regions):
            raise SettingError("quantities", f"{name}.region: must name each wall once. Correct the list.")
        for region in filter(None, quantity.regions):
            if region not in source.regions:
                hint = suggest(region, source.regions)
                raise SettingError("quantities", f"{name}.region: {source.origin} has no '{region}'. {hint}")
            is_predicted = region in spec.regions and spec.regions[region].fields
            if not is_predicted and not (spec.history and quantity.needs_wall):
                remedy = "List it under regions, with its fields."
                if spec.history:
                    remedy = "Leave it out for the main region."
                raise SettingError("quantities", f"{name}.region: nothing is predicted on '{region}'. {remedy}")
    Quantities(spec)  # checks each against the fields of its region
    return spec


def with_scales(spec: DataSpec, surveyed: Surveyed, scales: Mapping[str, str | float]) -> DataSpec:
    """Return ``spec`` with the statistics of the scaled fields. A scale holds on each region that has its field."""
    specs: dict[str | None, DataSpec] = dict([(None, spec), *spec.regions.items()])
    results = Quantities(spec).results
    known = list(results)
    for region in specs.values():
        known += [*region.grouped(region.fields), *region.fields]
    for name, formula in scales.items():
        if name not in known:
            raise SettingError("scales", f"'{name}' is no predicted field or result. {suggest(name, known)}")
        _check_parameters(spec, "scales", name, formula)
        if changing := [parameter for parameter in parameters_in(formula) if parameter in spec.changing_parameters]:
            raise SettingError("scales", f"{name}: {changing[0]} changes in time, and a unit cannot. Use another.")
    source, cases = surveyed[None]
    check_scales(scales, source.origin, cases)
    parameters = [case.parameters for case in cases]
    scaled = {name: _scaled(region, *surveyed[name], parameters, scales) for name, region in specs.items()}
    regions = {name: scaled[name] for name in spec.regions}
    result_scales = {name: str(formula) for name, formula in scales.items() if name in results}
    return replace(scaled[None], regions=regions, result_scales=result_scales)


def check_scales(scales: Mapping[str, str | float], origin: str, cases: Sequence[CaseSummary]) -> None:
    """Refuse a scale that is zero or not finite in one of the ``cases``."""
    for name, formula in scales.items():
        for case in cases:
            unit = float(case_factors({name: str(formula)}, [name], case.parameters))
            if unit == 0 or not math.isfinite(unit):
                problem = f"{formula} is {unit:g} for {case.name} of {origin}, so {name} cannot be divided by it"
                raise SettingError("scales", f"{problem}. Change the formula, or leave out the case.")


def _check_parameters(spec: DataSpec, key: str, name: str, formula: str | float) -> None:
    for parameter in parameters_in(formula):
        if parameter not in spec.parameters:
            hint = suggest(parameter, spec.parameters)
            raise SettingError(key, f"{name}: the cases have no parameter '{parameter}'. {hint}")


def _scaled(
    spec: DataSpec,
    source: Source,
    cases: Sequence[CaseSummary],
    parameters: Sequence[Mapping[str, float]],
    scales: Mapping[str, str | float],
) -> DataSpec:
    """Return one region's ``spec`` with the ``scales``. Dividing a case by a number needs only its summary."""
    formulas = {}
    for field, channels in spec.grouped(spec.fields).items():
        for channel in channels:
            if channel in scales or field in scales:
                formulas[channel] = str(scales.get(channel, scales.get(field)))
    if not formulas:
        return spec
    units = [case_factors(formulas, source.channels, of_case)[0].numpy() for of_case in parameters]
    pooled = pool([_divided(case, unit) for case, unit in zip(cases, units, strict=True)])
    columns = {channel: source.channels.index(channel) for channel in formulas}
    varying = [pooled.std[column] for column in columns.values() if pooled.minimum[column] < pooled.maximum[column]]
    assert spec.normalizer.mean is not None and spec.normalizer.std is not None
    means, deviations, ranges = list(spec.normalizer.mean), list(spec.normalizer.std), dict(spec.ranges)
    for channel, column in columns.items():
        low, high = pooled.minimum[column], pooled.maximum[column]
        ranges[field_range_key(channel, spec.parameters)] = low, high
        place = spec.fields.index(channel)
        means[place] = pooled.mean[column]
        # As for any constant, the model's error must be small beside the other channels.
        deviations[place] = pooled.std[column] if low < high else 1e-3 * (abs(low) or min(varying, default=1.0))
    return replace(spec, scales=formulas, normalizer=Normalizer(tuple(means), tuple(deviations)), ranges=ranges)


def _divided(case: CaseSummary, units: Doubles) -> CaseSummary:
    lowest, highest = np.sort(np.array([case.minimum, case.maximum]) / units, axis=0)
    mean, variance = np.array(case.mean) / units, np.array(case.variance) / units**2
    return replace(case, mean=tuple(mean), variance=tuple(variance), minimum=tuple(lowest), maximum=tuple(highest))


def _with_typical_results(spec: DataSpec, source: Source, cases: Sequence[CaseSummary]) -> DataSpec:
    if not (columns := Quantities(spec).results):
        return spec
    typical, results = {}, {case.name: source.results(case.name) for case in cases}
    for name, column in columns.items():
        if not (known := [case for case in cases if column in results[case.name]]):
            stored = {stored_column for row in results.values() for stored_column in row}
            hint = suggest(column, stored) if stored else "Put a results.csv with a column case beside the cases."
            raise SettingError("quantities", f"{name}: no training case has the result '{column}'. {hint}")
        units = [float(case_factors(spec.result_scales, [name], case.parameters)) for case in known]
        spread = Spread.of((np.array([results[case.name][column] for case in known]) / units)[:, None])
        mean, deviation = float(spread.mean[0]), float(spread.variance[0]) ** 0.5
        typical[name] = mean, max(deviation, 0.01 * abs(mean)) or 1.0
    stated = {column: unit for case in cases for column, unit in source.result_units(case.name).items()}
    return replace(spec, typical_results=typical, result_units=stated)


def with_sensitivities(spec: DataSpec, training: Dataset) -> DataSpec:
    """Return ``spec`` with the sensitivity of each quantity to its fields, as the mean over a few cases."""
    declared = Quantities(spec)
    if not declared.of_fields:
        return spec
    chosen = spaced_indices(len(training), _CASES_FOR_QUANTITIES)
    by_case = [sensitivities(declared, training.sample(index, WHOLE_DRAW)) for index in chosen]
    means = {column: statistics.fmean(of_case[column] for of_case in by_case) for column in by_case[0]}
    return replace(spec, sensitivities={column: mean or 1.0 for column, mean in means.items()})
