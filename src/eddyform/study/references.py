"""Finding the zero of a temperature or a pressure: the value at which a boundary holds it."""

import re
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from eddyform.fields.formula import written_name
from eddyform.fields.moments import Doubles
from eddyform.quantities.force import PRESSURE
from eddyform.sources.deck_settings import APPLIED_TEMPERATURE, INITIAL_TEMPERATURE, SINK_TEMPERATURE
from eddyform.study.study import Region, Study

TEMPERATURE = re.compile(r"(static[ _]?)?(t|temp|temperature)(mean)?|sv_t|ndtemp|nt(11)?", re.IGNORECASE)
_ROUNDING = 1e-5  # of a value: text files keep six digits


def find_references(study: Study) -> dict[str, str | float]:
    """Return the formula of each temperature and each pressure whose zero is not 0."""
    references = {}
    for field in study.main.fields:
        candidates = (formula_for(values, study.parameter_values) for values in _held_values(study, field))
        if reference := next((formula for formula in candidates if formula is not None), None):
            references[field] = reference
    return references


def zeros_of_parameters(study: Study) -> dict[str, float]:
    """Return for a parameter that is a held temperature the fixed one against which it drives the problem."""
    held = [
        values for field in study.main.fields if TEMPERATURE.fullmatch(field) for values in _held_values(study, field)
    ]
    held += _settings(study, [APPLIED_TEMPERATURE, INITIAL_TEMPERATURE])
    formulas = [formula_for(values, study.parameter_values) for values in held]
    zero = next((formula for formula in formulas if isinstance(formula, float)), None)
    if not zero:
        return {}
    temperatures = {name: values for name, values in study.parameter_values.items() if written_name(name) in formulas}
    return {name: zero for name, values in temperatures.items() if zero < values.min() or zero > values.max()}


def references_of_results(
    study: Study, references: Mapping[str, str | float], results: Collection[str]
) -> dict[str, str | float]:
    """Give each of the ``results`` that lies within the range of a field, far from 0, the reference of that field."""
    found = {}
    for field, reference in references.items():
        regions = [region for region in (study.main, *study.regions.values()) if field in region.fields]
        lowest = min(region.extremes(field)[0].min() for region in regions)
        highest = max(region.extremes(field)[1].max() for region in regions)
        for name in set(results) & study.results.keys():
            values, margin = study.results[name], 0.1 * (highest - lowest)
            if 2 * margin < lowest - margin <= np.nanmin(values) and np.nanmax(values) <= highest + margin:
                found[name] = reference
    return dict(sorted(found.items()))


def uniform_values(region: Region, field: str) -> Doubles | None:
    """Return [M] the value of a scalar ``field`` on ``region`` in each case, if it is the same at all of its points."""
    if field not in region.source.channels:
        return None
    lowest, highest = region.extremes(field)
    return lowest if np.array_equal(lowest, highest) else None


def formula_for(values: Doubles, parameters: Mapping[str, Doubles]) -> str | float | None:
    """Return the number that all ``values`` [M] are, or the parameter that they are, also in other units."""
    if np.ptp(values) == 0:
        return float(values[0])
    tolerance = min(_ROUNDING * np.abs(values).max(), 0.01 * np.ptp(values))
    for name, column in parameters.items():
        slope, offset = np.polyfit(column, values, 1)
        slope = float(f"{slope:.4g}")
        offset = round(float((values - slope * column).mean()), 1 - int(np.floor(np.log10(tolerance))))
        if np.abs(slope * column + offset - values).max() <= tolerance:
            term = written_name(name) if slope == 1 else f"{slope:g} * {written_name(name)}"
            return term if abs(offset) <= tolerance else f"{term} + {offset!r}"
    return None


def _held_values(study: Study, field: str) -> Iterator[Doubles]:
    """Yield the values [M] that may be the zero of ``field``, the likeliest first."""
    if len(study.main.columns(field)) > 1:
        return
    if PRESSURE.fullmatch(field) or field == "p_rgh":
        regions, settings = [*study.outlets.values()], [f"ambient_{field}", "ambient_p_rgh"]
    elif TEMPERATURE.fullmatch(field):
        regions, settings = [*study.inlets.values(), *study.walls.values()], [SINK_TEMPERATURE]
    else:
        return
    for region in regions:
        if (values := uniform_values(region, field)) is not None:
            yield values
    yield from _settings(study, settings)
    if TEMPERATURE.fullmatch(field):  # Where the points are nodes, a held temperature is the lowest or the highest.
        yield from study.main.extremes(field)


def _settings(study: Study, names: Collection[str]) -> Iterator[Doubles]:
    for name in names:
        if all(name in case.constants for case in study.training):
            yield np.array([case.constants[name] for case in study.training])
