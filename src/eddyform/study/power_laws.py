"""Finding natural units: the powers of the parameters with which the size of a field or a result grows."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from eddyform.batch.boundaries import Patch
from eddyform.fields.formula import written_name
from eddyform.fields.moments import Doubles
from eddyform.fields.types import MESH_DISPLACEMENT
from eddyform.quantities.force import pressure_among
from eddyform.sources.deck_settings import is_linear, is_load
from eddyform.sources.survey.odd_cases import stated_values
from eddyform.study.field_quantities import EQUIVALENT_STRESS
from eddyform.study.references import zeros_of_parameters
from eddyform.study.study import Study

Law = dict[str, float]
"""The exponent of each parameter."""

Parameters = Mapping[str, Doubles]
"""The value [M] of each parameter in M cases."""

_LEAST_RANGE = 1.05  # a parameter that varies by a smaller factor shows no law
_CERTAINTY = 4.0  # standard errors by which an exponent must differ from zero
_NEAR_A_WHOLE, _NEAR_A_HALF = 0.3, 0.1
_HIGHEST_POWER = 4
_NEAR_ZERO = 0.1  # of the greatest value
_PRECISE = 0.05  # the standard error of an exponent
_TOGETHER = 0.95  # the correlation of two parameters that cannot be told apart
_SAME_POWER = 0.15  # by how much the exponents of one law may differ
_AXIS = re.compile(r"[xyz]$|^[xyz]|(?<=[\W_])[xyz](?=[\W_])|[0-3](?=\W*$)|[xyz](?=\s*[\[(\])])", re.IGNORECASE)


def find_scales(
    study: Study,
    *,
    results: Collection[str] = (),
    patches: Sequence[Patch] = (),
    references: Mapping[str, Doubles] | None = None,
) -> dict[str, str]:
    """Return the formula of each predicted field, and of each of the ``results``, that follows a power law."""
    references, zeros = references or {}, zeros_of_parameters(study)
    parameters = _less(study.parameter_values, zeros)
    laws: dict[str, Law] = {}
    for region in (study.main, *study.regions.values()):
        for name in region.fields:
            if name not in laws and (study.is_steady or name != MESH_DISPLACEMENT):
                laws[name] = power_law(parameters, region.sizes(name, references.get(name, 0.0)))
    for name in results:
        if name not in laws and name in study.results:
            varying, sizes = _where_known(parameters, study.results[name] - references.get(name, 0.0))
            laws[name] = power_law(varying, [sizes])
    _add_laws_of_a_flow(laws, study, parameters, patches)
    # An equivalent stress stays positive when its load is reversed.
    return {
        name: formula_of(law, parameters, zeros=zeros, keeps_sign=not EQUIVALENT_STRESS.fullmatch(name))
        for name, law in laws.items()
        if law
    }


def scales_of_responses(parameters: Parameters, sizes: Mapping[str, Doubles], directions: Doubles) -> dict[str, str]:
    """Return the formula of each field from its ``sizes`` [M] for loads of the size 1 in these ``directions`` [M, L].

    The responses to the loads follow different laws, so their sum has no exact one, and the nearest half power serves.
    That is too rough for a parameter that comes near to zero, such as an angle.
    """
    turning = {f"(direction {load})": row - row.mean() for load, row in enumerate(directions.T) if np.ptp(row) > 0.1}
    scales = {}
    for field, size in sizes.items():
        exponents = _exponents({**parameters, **turning}, size)
        law = {name: round(2 * power) / 2 for name, (power, error) in exponents.items() if abs(power) > 3 * error}
        for name in law.keys() & parameters.keys():
            if np.abs(parameters[name]).min() < _NEAR_ZERO * np.abs(parameters[name]).max():
                law[name] = _rounded(*exponents[name])
        if law := {name: power for name, power in law.items() if 0 < abs(power) <= _HIGHEST_POWER}:
            scales[field] = formula_of(law, parameters)
    return scales


def _add_laws_of_a_flow(laws: dict[str, Law], study: Study, parameters: Parameters, patches: Sequence[Patch]) -> None:
    """Give a law to a velocity and a pressure that have none, if a boundary holds them at zero.

    In a few cases with bodies of many shapes, a field's standard deviation shows no law. That measure only guards
    against an offset, which a field that is zero on a boundary does not have.
    """

    def is_held_at_zero(channels: Sequence[str]) -> bool:
        return any(all(patch.given.get(channel) == 0 for channel in channels) for patch in patches)

    spec = study.spec
    fields = spec.grouped(spec.fields)
    velocity = next((name for name, channels in fields.items() if channels == spec.velocity_fields), None)
    if velocity is None:
        return
    if is_held_at_zero(spec.velocity_fields) and not laws[velocity]:
        laws[velocity] = power_law(parameters, study.main.sizes(velocity)[:1])
    pressure = pressure_among(spec.fields)
    if pressure and is_held_at_zero([pressure]) and not laws[pressure]:
        laws[pressure] = {name: 2 * power for name, power in laws[velocity].items()}


def find_factors(study: Study, references: Mapping[str, Doubles]) -> list[str]:
    """Return the parameters to which all fields are proportional, as in linear elasticity.

    A flow is never linear, and a deck says whether it is. A small second load hardly shows in the size of a field.
    """
    if study.spec.velocity_fields or any(is_linear(case.constants) is False for case in study.training):
        return []
    regions = (study.main, *study.regions.values())
    sizes = [
        size for region in regions for name in region.fields for size in region.sizes(name, references.get(name, 0.0))
    ]
    settings = stated_values(study.training)
    sizes += [np.abs(values) for name, values in settings.items() if is_load(name) and values.any()]
    results = [values - references.get(name, 0.0) for name, values in study.results.items()]
    return proportional_to(_less(study.parameter_values, zeros_of_parameters(study)), sizes, results)


def _less(parameters: Parameters, zeros: Mapping[str, float]) -> Parameters:
    return {name: values - zeros.get(name, 0.0) for name, values in parameters.items()}


def power_law(parameters: Parameters, sizes: Sequence[Doubles]) -> Law:
    """Return the exponents on which all ``sizes`` [M] agree.

    Several measures of size guard against an offset: an absolute pressure or a temperature varies with its cause, but
    its mean does not grow so, and dividing by that would do harm. A parameter has no exponent either if it is only one
    of several causes that add up, as the components of a load are.
    """
    laws = [{name: _rounded(*fit) for name, fit in _exponents(parameters, size).items()} for size in sizes]
    law = {name: power for name, power in laws[0].items() if power and all(fit.get(name) == power for fit in laws)}
    for name in list(law):
        ratios = [_exponents(parameters, size / sizes[0]).get(name, (0.0, 0.0)) for size in sizes[1:]]
        has_offset = any(abs(exponent) > max(_SAME_POWER, _CERTAINTY * error) for exponent, error in ratios)
        if has_offset or is_component(name, parameters) or _depends_on_others(name, parameters, sizes[0]):
            del law[name]
    return law


def _where_known(parameters: Parameters, values: Doubles) -> tuple[Parameters, Doubles]:
    """Return the parameters that vary, and the size of ``values``, in the cases where that is known and not zero."""
    known = np.isfinite(values) & (values != 0)
    varying = {name: column[known] for name, column in parameters.items() if len(set(column[known])) > 1}
    return varying, np.abs(values[known])


def proportional_to(parameters: Parameters, sizes: Sequence[Doubles], results: Collection[Doubles] = ()) -> list[str]:
    """Return the parameters that a model need not be told, since the scales account for all of their effect.

    All ``sizes`` are proportional to them, and each of the ``results``, which may have NaN, is a pure power of them.
    """
    loads = [name for name, power in power_law(parameters, sizes).items() if power == 1]
    loads = [name for name in loads if all(_has_power(parameters, size, name, 1) for size in sizes)]
    for values in results:
        varying, size = _where_known(parameters, values)
        if len(size):
            law = power_law(varying, [size])
            loads = [name for name in loads if _has_power(varying, size, name, law.get(name, 0))]
    return loads


def _has_power(parameters: Parameters, sizes: Doubles, name: str, power: float) -> bool:
    """Return whether ``sizes`` follow exactly this ``power`` of a parameter, within a small error."""
    exponent, error = _exponents(parameters, sizes).get(name, (np.nan, np.nan))
    if not (abs(exponent - power) <= min(3 * error + 1e-3, 2 * _PRECISE) and error < _PRECISE):
        return False
    logarithm = np.log(np.abs(parameters[name]))
    bend, error = _exponents(parameters, sizes, {name: (logarithm - logarithm.mean()) ** 2}).get(name, (0.0, 0.0))
    return bool(abs(bend) <= _CERTAINTY * error + 1e-3)


def formula_of(
    law: Mapping[str, float],
    parameters: Parameters,
    *,
    zeros: Mapping[str, float] | None = None,
    keeps_sign: bool = True,
) -> str:
    """Return a formula such as ``load * stiffness**-1``. A parameter that is always negative becomes ``(-load)``.

    The ``parameters`` are less their ``zeros``.
    """
    factors = []
    for name, power in law.items():
        base = written_name(name)
        if zeros and name in zeros:
            base = f"({base} {'-' if zeros[name] > 0 else '+'} {abs(zeros[name]):.7g})"
        if not keeps_sign:
            base = f"abs({base})"
        elif parameters[name].max() < 0:
            base = f"(-{base})"
        factors.append(base if power == 1 else f"{base}**{power:g}")
    return " * ".join(factors)


def is_component(name: str, names: Collection[str]) -> bool:
    """Return whether another of the ``names`` differs from this one only in an axis, as Fx does from Fy."""

    def stems(word: str) -> set[tuple[str, str]]:
        return {(word[: axis.start()], word[axis.end() :]) for axis in _AXIS.finditer(word)}

    return any(stems(name) & stems(sibling) for sibling in names if sibling != name)


def _depends_on_others(name: str, parameters: Parameters, sizes: Doubles) -> bool:
    """Return whether a parameter's exponent changes with a second parameter. A true factor's exponent does not."""
    logarithm = np.log(np.abs(parameters[name]))
    for second, values in parameters.items():
        # A load across another load adds to the size, on whichever side it acts.
        for measure in (values, np.abs(values)):
            if not np.ptp(measure) or abs(np.corrcoef(measure, parameters[name])[0, 1]) > _TOGETHER:
                continue
            shares = (measure - measure.mean()) / np.ptp(measure)
            crossed = (logarithm - logarithm.mean()) * shares
            change, error = _exponents(parameters, sizes, {name: crossed, second: shares**2}).get(name, (0.0, 0.0))
            if abs(change) > max(2 * _SAME_POWER, _CERTAINTY * error):
                return True
    return False


def _exponents(
    parameters: Parameters, sizes: Doubles, extra_terms: Parameters | None = None
) -> dict[str, tuple[float, float]]:
    """Return each parameter's exponent and its standard error, by least squares on the logarithms.

    A parameter that reaches zero, such as an angle, has no exponent, and only absorbs variation. With ``extra_terms``
    in the fit, return their coefficients instead.
    """
    if not (len(sizes) and (sizes > 0).all()):
        return {}
    logarithms, linear = {}, []
    for name, values in parameters.items():
        has_one_sign = (values > 0).all() or (values < 0).all()
        if has_one_sign and np.abs(values).max() > _LEAST_RANGE * np.abs(values).min():
            logarithms[name] = np.log(np.abs(values))
        else:
            linear.append((values - values.mean()) / values.std())
    terms = [np.ones(len(sizes)), *logarithms.values(), *linear]
    if len(sizes) > 2 * (len(terms) + len(linear)):
        terms += [values**2 for values in linear]
    names = dict(enumerate(extra_terms, start=len(terms)) if extra_terms else enumerate(logarithms, start=1))
    design = np.column_stack([*terms, *(extra_terms or {}).values()])
    # Of parameters that go together, as a speed and its Reynolds number do, only the first is kept.
    ranks = [np.linalg.matrix_rank(design[:, : column + 1], rtol=1e-6) for column in range(design.shape[1])]
    kept = np.flatnonzero(np.diff([0, *ranks]))
    design = design[:, kept]
    degrees_of_freedom = len(sizes) - len(kept)
    if degrees_of_freedom < 2:
        return {}
    exponents = np.linalg.lstsq(design, np.log(sizes))[0]
    variance = np.square(design @ exponents - np.log(sizes)).sum() / degrees_of_freedom
    errors = np.sqrt(variance * np.linalg.pinv(design.T @ design).diagonal())
    fits = zip(kept.tolist(), exponents, errors, strict=True)
    return {names[column]: (exponent, error) for column, exponent, error in fits if column in names}


def _rounded(exponent: float, error: float) -> float:
    """Return the whole or half power that physics would give, or 0 if none is that near."""
    if abs(exponent) < _CERTAINTY * error or abs(exponent) > _HIGHEST_POWER + _NEAR_A_WHOLE:
        return 0
    if abs(exponent - round(exponent)) <= max(_NEAR_A_WHOLE, min(2 * error, 0.5 - _NEAR_A_HALF)):
        return round(exponent)
    half = round(2 * exponent) / 2
    return half if abs(exponent - half) <= _NEAR_A_HALF and abs(half) > 1 else 0
