"""Finding the natural units of a field: the powers of the parameters with which its size grows."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from eddyform.fields.formula import written_name
from eddyform.fields.moments import Doubles

_LEAST_RANGE = 1.05  # a parameter that varies by a smaller factor shows no law
_CERTAINTY = 4.0  # standard errors by which an exponent must differ from zero
_NEAR_A_WHOLE, _NEAR_A_HALF = 0.3, 0.1
_HIGHEST_POWER = 4
_PRECISE = 0.05  # the standard error of an exponent
_TOGETHER = 0.95  # the correlation of two parameters that cannot be told apart
_SAME_POWER = 0.15  # by how much the exponents of one law may differ
_AXIS = re.compile(r"[xyz]$|^[xyz]|(?<=[\W_])[xyz](?=[\W_])|[0-3](?=\W*$)|[xyz](?=\s*[\[(\])])", re.IGNORECASE)


def power_law(parameters: Mapping[str, Doubles], sizes: Sequence[Doubles]) -> dict[str, float]:
    """The exponent of each parameter on which all ``sizes`` agree. Each array has a value for each of M cases.

    Several measures of size guard against an offset: an absolute pressure or a temperature varies with its cause, but
    its mean does not grow so, and dividing by that would do harm. A parameter has no exponent either if it is only one
    of several causes that add up, as the components of a load are.
    """
    laws = [{name: _rounded(*fit) for name, fit in _exponents(parameters, each).items()} for each in sizes]
    law = {name: power for name, power in laws[0].items() if power and all(law.get(name) == power for law in laws)}
    for name in list(law):
        ratios = [_exponents(parameters, size / sizes[0]).get(name, (0.0, 0.0)) for size in sizes[1:]]
        has_offset = any(abs(exponent) > max(_SAME_POWER, _CERTAINTY * error) for exponent, error in ratios)
        if has_offset or _is_component(name, parameters) or _depends_on_others(name, parameters, sizes[0]):
            del law[name]
    return law


def proportional_to(
    parameters: Mapping[str, Doubles], sizes: Sequence[Doubles], results: Collection[Doubles] = ()
) -> list[str]:
    """Return the parameters that a model need not be told, since the scales hold all of their effect.

    All ``sizes`` are in proportion to them, and each of the ``results``, which may have NaN, goes with just a power.
    """
    loads = [name for name, power in power_law(parameters, sizes).items() if power == 1]
    loads = [name for name in loads if all(_has_power(parameters, size, name, 1) for size in sizes)]
    for values in results:
        if not (known := np.isfinite(values) & (values != 0)).any():
            continue
        given = {name: column[known] for name, column in parameters.items() if np.ptp(column[known]) > 0}
        law = power_law(given, [np.abs(values[known])])
        loads = [name for name in loads if _has_power(given, np.abs(values[known]), name, law.get(name, 0))]
    return loads


def _has_power(parameters: Mapping[str, Doubles], sizes: Doubles, name: str, power: float) -> bool:
    """Return whether ``sizes`` go with just this ``power`` of a parameter, within an error that is small."""
    exponent, error = _exponents(parameters, sizes).get(name, (np.nan, np.nan))
    if not (abs(exponent - power) <= min(3 * error + 1e-3, 2 * _PRECISE) and error < _PRECISE):
        return False
    logarithm = np.log(np.abs(parameters[name]))
    bend, error = _exponents(parameters, sizes, {name: (logarithm - logarithm.mean()) ** 2}).get(name, (0.0, 0.0))
    return bool(abs(bend) <= _CERTAINTY * error + 1e-3)


def formula_of(law: Mapping[str, float], parameters: Mapping[str, Doubles], *, keeps_sign: bool = True) -> str:
    """Such as ``load * stiffness**-1``. A parameter that is negative throughout is written as ``(-load)``."""
    factors = []
    for name, power in law.items():
        base = written_name(name)
        if not keeps_sign:
            base = f"abs({base})"
        elif parameters[name].max() < 0:
            base = f"(-{base})"
        factors.append(base if power == 1 else f"{base}**{power:g}")
    return " * ".join(factors)


def _is_component(name: str, names: Collection[str]) -> bool:
    """Return whether another of the ``names`` differs from this one in nothing but an axis, as Fx does from Fy."""

    def stems(word: str) -> set[tuple[str, str]]:
        return {(word[: axis.start()], word[axis.end() :]) for axis in _AXIS.finditer(word)}

    return any(stems(name) & stems(other) for other in names if other != name)


def _depends_on_others(name: str, parameters: Mapping[str, Doubles], sizes: Doubles) -> bool:
    """Return whether the exponent of a parameter changes with the value of another, which that of a factor does not."""
    logarithm = np.log(np.abs(parameters[name]))
    for other, values in parameters.items():
        # A load across another one adds to the size on whichever side it acts.
        for measure in (values, np.abs(values)):
            if not np.ptp(measure) or abs(np.corrcoef(measure, parameters[name])[0, 1]) > _TOGETHER:
                continue
            shares = (measure - measure.mean()) / np.ptp(measure)
            crossed = (logarithm - logarithm.mean()) * shares
            change, error = _exponents(parameters, sizes, {name: crossed, other: shares**2}).get(name, (0.0, 0.0))
            if abs(change) > max(2 * _SAME_POWER, _CERTAINTY * error):
                return True
    return False


def _exponents(
    parameters: Mapping[str, Doubles], sizes: Doubles, further: Mapping[str, Doubles] | None = None
) -> dict[str, tuple[float, float]]:
    """Each with its standard error, by least squares on the logarithms.

    A parameter that reaches zero, such as an angle, has none, and only takes up variation. With ``further``
    terms in the fit, it returns their coefficients instead.
    """
    if not (sizes > 0).all():
        return {}
    signed = {name: np.abs(values) for name, values in parameters.items() if abs(np.sign(values).sum()) == len(values)}
    powers = {name: np.log(values) for name, values in signed.items() if values.max() > _LEAST_RANGE * values.min()}
    others = [(values - values.mean()) / values.std() for name, values in parameters.items() if name not in powers]
    terms = [np.ones(len(sizes)), *powers.values(), *others]
    if len(sizes) > 2 * (len(terms) + len(others)):
        terms += [values**2 for values in others]
    columns = dict(enumerate(further, start=len(terms)) if further else enumerate(powers, start=1))
    terms += (further or {}).values()
    design = np.column_stack(terms)
    # Parameters that go together, as a speed and its Reynolds number do, are taken for the first of them.
    ranks = [0, *(np.linalg.matrix_rank(design[:, : at + 1], rtol=1e-6) for at in range(len(terms)))]
    kept = np.flatnonzero(np.diff(ranks))
    design = design[:, kept]
    if (freedom := len(sizes) - len(kept)) < 2:
        return {}
    exponents = np.linalg.lstsq(design, np.log(sizes))[0]
    variance = np.square(design @ exponents - np.log(sizes)).sum() / freedom
    errors = np.sqrt(variance * np.linalg.pinv(design.T @ design).diagonal())
    fits = zip(kept.tolist(), exponents, errors, strict=True)
    return {columns[at]: (exponent, error) for at, exponent, error in fits if at in columns}


def _rounded(exponent: float, error: float) -> float:
    """The power that physics would give, or 0 if there is none that near."""
    if abs(exponent) < _CERTAINTY * error or abs(exponent) > _HIGHEST_POWER + _NEAR_A_WHOLE:
        return 0
    if abs(exponent - round(exponent)) <= max(_NEAR_A_WHOLE, min(2 * error, 0.5 - _NEAR_A_HALF)):
        return round(exponent)
    half = round(2 * exponent) / 2
    return half if abs(exponent - half) <= _NEAR_A_HALF and abs(half) > 1 else 0
