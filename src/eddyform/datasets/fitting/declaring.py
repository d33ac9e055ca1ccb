"""Completing a ``DataSpec`` with what a run file declares: natural units, walls and quantities."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from eddyform.batch.natural_units import case_factors
from eddyform.batch.spec import DataSpec
from eddyform.cases.shapes import fit_wall_units, wall_regions
from eddyform.core.errors import SettingError, suggest
from eddyform.core.large import spaced_indices
from eddyform.core.seeding import WHOLE_DRAW
from eddyform.datasets.access import DataAccess
from eddyform.datasets.dataset import Dataset
from eddyform.datasets.fitting.boundaries import GivenValues, with_boundaries
from eddyform.datasets.fitting.laws import with_clamps, with_definitions
from eddyform.datasets.fitting.natural_units import NaturalUnits, Surveyed, check_parameters
from eddyform.datasets.forces.settling import with_settled_quantities
from eddyform.fields.moments import Spread
from eddyform.quantities.declared import Calculated, Quantities, Quantity, Result, node_of
from eddyform.quantities.in_batches import peaks_on_walls, sensitivities, sharp_peaks
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, sound_cases

_CASES_FOR_WALLS, _CASES_FOR_QUANTITIES = 16, 6
_MOST_WALLS_APART = 6  # Each takes a search of its own.


@dataclass(frozen=True, kw_only=True)
class Declared:
    """The keys of a ``simulation_dataset`` that have these names."""

    geometry: bool = False
    walls: Sequence[str] | None = None
    boundaries: Mapping[str, GivenValues | None] | None = None
    units: NaturalUnits = field(default_factory=NaturalUnits)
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
        if not spec.history and access.resumed is None:
            spec = access.world.on_main(partial(with_definitions, spec, source, few))
        if self.units:
            surveyed: Surveyed = {None: (source, training)}
            for name in spec.regions:
                region = source.regions[name]
                surveyed[name] = region, access.world.on_main(partial(sound_cases, region, names, access.cache))
            spec = self.units.added_to(spec, surveyed, access.inherited)
        if not spec.history and access.resumed is None:
            spec = access.world.on_main(partial(with_clamps, spec, source, few))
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
    apart = tuple(regions) if 1 < len(regions) <= _MOST_WALLS_APART else ()
    walls = replace(fit_wall_units(source, cases, regions), apart=apart, fills_its_box=True)
    further = {name: replace(region, walls=walls) for name, region in spec.regions.items()}
    return replace(spec, walls=walls, regions=further)


def _with_quantities(spec: DataSpec, source: Source, quantities: Mapping[str, Quantity]) -> DataSpec:
    spec = replace(spec, quantities={name: node_of(quantity) for name, quantity in quantities.items()})
    for name, quantity in quantities.items():
        if isinstance(quantity, Result):
            if spec.history:
                raise SettingError("quantities", f"{name}: a result is predicted for steady data only. Remove it.")
            continue
        if isinstance(quantity, Calculated):
            continue
        for formula in quantity.formulas:
            check_parameters(spec, "quantities", name, formula)
        if not quantity.regions or len(set(quantity.regions)) < len(quantity.regions):
            raise SettingError("quantities", f"{name}.region: must name each region once. Correct the list.")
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
        zeros = [float(case_factors(spec.result_references, [name], case.parameters, default=0)) for case in known]
        spread = Spread.of(((np.array([results[case.name][column] for case in known]) - zeros) / units)[:, None])
        mean, deviation = float(spread.mean[0]), float(spread.variance[0]) ** 0.5
        typical[name] = mean, max(deviation, 0.01 * abs(mean)) or 1.0
    stated = {column: unit for case in cases for column, unit in source.result_units(case.name).items()}
    return replace(spec, typical_results=typical, result_units=stated)


def with_sensitivities(spec: DataSpec, training: Dataset) -> DataSpec:
    """Return ``spec`` with the sensitivity of each quantity to its fields and its kinds of peaks, from a few cases."""
    declared = Quantities(spec)
    if not declared.of_fields:
        return spec
    chosen = spaced_indices(len(training), _CASES_FOR_QUANTITIES)
    by_case, wall_peaks, sharp = [], set(declared.of_fields), Counter[str]()
    for index in chosen:
        case = training.sample(index, WHOLE_DRAW)
        by_case.append(sensitivities(declared, case))
        wall_peaks &= peaks_on_walls(declared, case)
        sharp.update(sharp_peaks(declared, case))
    means = {column: statistics.fmean(of_case[column] for of_case in by_case) for column in by_case[0]}
    changes = {column: mean or 1.0 for column, mean in means.items()}
    mostly_sharp = tuple(name for name in declared.of_fields if 2 * sharp[name] >= len(by_case))
    return replace(spec, sensitivities=changes, wall_peaks=tuple(sorted(wall_peaks)), sharp_peaks=mostly_sharp)
