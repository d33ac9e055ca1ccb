"""Completing a ``DataSpec`` with a run file's ``references``, ``scales`` and ``loads``."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from eddyform.batch.natural_units import case_factors, case_units, load_directions
from eddyform.batch.spec import DataSpec, field_range_key
from eddyform.cases.frames import parameter_columns
from eddyform.core.errors import SettingError, listed, suggest
from eddyform.datasets.fitting.deviations import deviations_of
from eddyform.datasets.fitting.laws import about_zero
from eddyform.fields.formula import parameters_in
from eddyform.fields.moments import Doubles
from eddyform.fields.normalizer import Normalizer
from eddyform.quantities.declared import Quantities
from eddyform.sources.deck_settings import is_linear
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, pool

Surveyed = dict[str | None, tuple[Source, Sequence[CaseSummary]]]
"""The source of each region with its training cases. The main region is None."""
Formulas = Mapping[str, str | float]

_LEAST_SPREAD = 0.05  # of the loads in their rarest direction, beside their commonest


@dataclass(frozen=True, kw_only=True)
class NaturalUnits:
    """The keys of a ``simulation_dataset`` that have these names. Each holds on every region that has its field."""

    references: Formulas = field(default_factory=dict)
    scales: Formulas = field(default_factory=dict)
    loads: Sequence[str | float] = ()

    def __bool__(self) -> bool:
        return bool(self.references or self.scales or self.loads)

    def added_to(self, spec: DataSpec, surveyed: Surveyed, earlier: DataSpec | None = None) -> DataSpec:
        """Return ``spec`` with the statistics of the natural values. Loads keep the sizes of an ``earlier`` model."""
        specs: dict[str | None, DataSpec] = dict([(None, spec), *spec.regions.items()])
        results = Quantities(spec).results
        self._check(spec, results)
        source, cases = surveyed[None]
        loads = self._sized_loads(spec, source.origin, cases, earlier.loads if earlier else {})
        parameters = [case.parameters for case in cases]
        for name, region in specs.items():
            region = self._in_region(replace(region, loads=loads), spec)
            check_natural_units(region, source.origin, cases)
            specs[name] = _with_statistics(region, *surveyed[name], parameters)
        spec = replace(
            specs[None],
            regions={name: specs[name] for name in spec.regions},
            has_linear_decks=bool(loads) and all(is_linear(case.constants) for case in cases),
            result_scales={name: str(scale) for name, scale in self.scales.items() if name in results},
            result_references={name: str(value) for name, value in self.references.items() if name in results},
        )
        check_scales(spec.result_scales, source.origin, cases)
        return _with_uncentred_loads(spec)

    def _check(self, spec: DataSpec, results: Mapping[str, str]) -> None:
        known, with_directions = list(results), []
        for region in (spec, *spec.regions.values()):
            for typed in region.meaning(region.fields, region.normalizer).fields:
                known += [typed.name, *typed.channels]
                if typed.type != "scalar" or typed.name in region.definitions:
                    with_directions += [typed.name, *typed.channels]
        for key, formulas in (("references", self.references), ("scales", self.scales)):
            for name, formula in formulas.items():
                if name not in known:
                    raise SettingError(key, f"'{name}' is no predicted field or result. {suggest(name, known)}")
                check_parameters(spec, key, name, formula)
                if changing := set(parameters_in(formula)) & set(spec.changing_parameters):
                    raise SettingError(key, f"{name}: {min(changing)} changes in time, and a unit cannot. Use another.")
        if wrong := [name for name in self.references if name in with_directions]:
            problem = f"{wrong[0]} is a vector or a tensor, or follows from one, so its zero is fixed"
            raise SettingError("references", f"{problem}. Remove it.")
        if self.loads and spec.history:
            raise SettingError("loads", "is for steady data. Remove it.")
        for load in self.loads:
            check_parameters(spec, "loads", str(load), load)

    def _sized_loads(
        self, spec: DataSpec, origin: str, cases: Sequence[CaseSummary], earlier: Mapping[str, float]
    ) -> dict[str, float]:
        """Return the root mean square of each load. Refuse loads whose responses the cases cannot tell apart."""
        names = list(map(str, self.loads))
        if not names:
            return {}
        values = torch.cat([case_factors({name: name for name in names}, names, case.parameters) for case in cases])
        loads = dict(zip(names, values.square().mean(dim=0).sqrt().tolist(), strict=True))
        if loads.keys() == earlier.keys():
            return {name: earlier[name] for name in names}
        if not are_independent_loads(replace(spec, loads=loads), cases):
            problem = f"{listed(names)} do not vary independently in {origin}, so their responses cannot be told apart"
            raise SettingError("loads", f"{problem}. Keep those that do, or solve cases under other loads.")
        return loads

    def _in_region(self, spec: DataSpec, main: DataSpec) -> DataSpec:
        """Return a region's ``spec`` with the formulas of its channels. A defined field has its source's scale."""
        references, scales = _by_channel(spec, self.references), _by_channel(spec, self.scales)
        definitions = dict(spec.definitions)
        if spec.loads:  # A mean of a defined field is no sum of responses, so it is defined like its original.
            for region in main.regions.values():
                definitions |= {name: way for name, way in region.definitions.items() if name in spec.carried_fields}
        for channel, (_, source) in list(definitions.items()):
            of_the_source = {scales.get(component) for component in spec.vectors[source]}
            if len(of_the_source) > 1:
                del definitions[channel]
            elif (scale := of_the_source.pop()) is None:
                scales.pop(channel, None)
            else:
                scales[channel] = scale
        return replace(spec, references=references, scales=scales, definitions=definitions)


def are_independent_loads(spec: DataSpec, cases: Sequence[CaseSummary]) -> bool:
    """Return whether the ``cases`` have the loads of ``spec`` in all directions."""
    parameters, ones = parameter_columns([case.parameters for case in cases]), torch.ones(len(cases)).double()
    if len(cases) < len(spec.loads) or not all(0 < size < math.inf for size in spec.loads.values()):
        return False
    spreads = torch.linalg.svdvals(load_directions(spec, parameters, ones))
    return bool(spreads[-1] > _LEAST_SPREAD * spreads[0])


def check_natural_units(spec: DataSpec, origin: str, cases: Sequence[CaseSummary]) -> None:
    """Refuse ``cases`` in which a field of this region has no natural value."""
    check_scales(spec.scales, origin, cases)
    for case in cases if spec.has_natural_units and spec.fields else ():
        references, scales = case_units(spec, spec.fields, case.parameters)
        if not references.isfinite().all():
            raise SettingError("references", f"one is not finite for {case.name} of {origin}. Correct its formula.")
        if not scales.all():
            raise SettingError("loads", f"{case.name} of {origin} has no load, so it shows nothing. Leave it out.")


def check_scales(scales: Formulas, origin: str, cases: Sequence[CaseSummary]) -> None:
    """Refuse a scale that is zero or not finite in one of the ``cases``."""
    for name, formula in scales.items():
        for case in cases:
            unit = float(case_factors({name: str(formula)}, [name], case.parameters))
            if unit == 0 or not math.isfinite(unit):
                problem = f"{formula} is {unit:g} for {case.name} of {origin}, so {name} cannot be divided by it"
                raise SettingError("scales", f"{problem}. Change the formula, or leave out the case.")


def check_parameters(spec: DataSpec, key: str, name: str, formula: str | float) -> None:
    for parameter in parameters_in(formula):
        if parameter not in spec.parameters:
            hint = suggest(parameter, spec.parameters)
            raise SettingError(key, f"{name}: the cases have no parameter '{parameter}'. {hint}")


def _by_channel(spec: DataSpec, formulas: Formulas) -> dict[str, str]:
    by_channel = {}
    for name, channels in spec.grouped(spec.fields).items():
        for channel in channels:
            if channel in formulas or name in formulas:
                by_channel[channel] = str(formulas.get(channel, formulas.get(name)))
    return by_channel


def _with_statistics(
    spec: DataSpec, source: Source, cases: Sequence[CaseSummary], parameters: Sequence[Mapping[str, float]]
) -> DataSpec:
    """Return one region's ``spec`` with the statistics of its natural values, which the cases' summaries give."""
    changed = [channel for channel in spec.fields if channel in (*spec.references, *spec.scales_with_loads)]
    if not changed:
        return spec
    units = [case_units(spec, source.channels, of_case) for of_case in parameters]
    pooled = pool([_natural(case, *(part.numpy() for part in unit)) for case, unit in zip(cases, units, strict=True)])
    columns = {channel: source.channels.index(channel) for channel in changed}
    natural_deviations = deviations_of(source, pooled, changed)
    assert spec.normalizer.mean is not None and spec.normalizer.std is not None
    means, deviations, ranges = list(spec.normalizer.mean), list(spec.normalizer.std), dict(spec.ranges)
    for channel, column in columns.items():
        low, high = pooled.minimum[column], pooled.maximum[column]
        ranges[field_range_key(channel, spec.parameters)] = low, high
        place = spec.fields.index(channel)
        means[place] = pooled.mean[column]
        deviations[place] = natural_deviations[channel]
    spec = replace(spec, normalizer=Normalizer(tuple(means), tuple(deviations)), ranges=ranges)
    return replace(spec, normalizer=about_zero(spec, spec.fields)) if spec.loads else spec


def _natural(case: CaseSummary, references: Doubles, scales: Doubles) -> CaseSummary:
    lowest, highest = np.sort((np.array([case.minimum, case.maximum]) - references) / scales, axis=0)
    mean, variance = (np.array(case.mean) - references) / scales, np.array(case.variance) / scales**2
    return replace(case, mean=tuple(mean), variance=tuple(variance), minimum=tuple(lowest), maximum=tuple(highest))


def _with_uncentred_loads(spec: DataSpec) -> DataSpec:
    """A batch has its parameters in single precision, in which a small load would not survive beside its mean."""
    if not spec.loads:
        return spec
    assert spec.parameter_normalizer.mean is not None
    pairs = zip(spec.parameters, spec.parameter_normalizer.mean, strict=True)
    means = tuple(0.0 if name in spec.load_parameters else mean for name, mean in pairs)
    return replace(spec, parameter_normalizer=replace(spec.parameter_normalizer, mean=means))
