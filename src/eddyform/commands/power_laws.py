"""Finding the natural units of a field: the powers of the parameters with which its size grows."""

from collections.abc import Mapping, Sequence

import numpy as np

from eddyform.fields.formula import written_name
from eddyform.fields.moments import Doubles

_LEAST_RANGE = 1.05  # a parameter that varies by a smaller factor shows no law
_CERTAINTY = 4.0  # standard errors by which an exponent must differ from zero
_NEAR_A_WHOLE, _NEAR_A_HALF = 0.3, 0.1
_HIGHEST_POWER = 4
_PRECISE = 0.05  # the standard error of an exponent


def power_law(parameters: Mapping[str, Doubles], sizes: Sequence[Doubles]) -> dict[str, float]:
    """The exponent of each parameter on which all ``sizes`` agree. Each array has a value for each of M cases.

    Several measures of size guard against an offset: an absolute pressure varies with the speed squared, but its mean
    does not grow so, and dividing by that would do harm.
    """
    laws = [{name: _rounded(*fit) for name, fit in _exponents(parameters, each).items()} for each in sizes]
    return {name: power for name, power in laws[0].items() if power and all(law.get(name) == power for law in laws)}


def proportional_to(parameters: Mapping[str, Doubles], sizes: Sequence[Doubles]) -> list[str]:
    """The parameters whose exponent is 1 for all ``sizes``, within an error that is small."""
    fits = [_exponents(parameters, each) for each in sizes]

    def is_one(exponent: float, error: float) -> bool:
        return abs(exponent - 1) <= 3 * error + 1e-3 and error < _PRECISE

    return [name for name in parameters if all(name in fit and is_one(*fit[name]) for fit in fits)]


def formula_of(law: Mapping[str, float], parameters: Mapping[str, Doubles], *, keeps_sign: bool = True) -> str:
    """Such as ``load * stiffness**-1``."""
    factors = []
    for name, power in law.items():
        base = written_name(name) if keeps_sign and parameters[name].min() > 0 else f"abs({written_name(name)})"
        factors.append(base if power == 1 else f"{base}**{power:g}")
    return " * ".join(factors)


def _exponents(parameters: Mapping[str, Doubles], sizes: Doubles) -> dict[str, tuple[float, float]]:
    """Each with its standard error, by least squares on the logarithms.

    A parameter that reaches zero, such as an angle, has none, and only takes up variation.
    """
    if not (sizes > 0).all():
        return {}
    signed = {name: np.abs(values) for name, values in parameters.items() if abs(np.sign(values).sum()) == len(values)}
    powers = {name: np.log(values) for name, values in signed.items() if values.max() > _LEAST_RANGE * values.min()}
    others = [(values - values.mean()) / values.std() for name, values in parameters.items() if name not in powers]
    terms = [np.ones(len(sizes)), *powers.values(), *others]
    if len(sizes) > 2 * (len(terms) + len(others)):
        terms += [values**2 for values in others]
    design = np.column_stack(terms)
    # Parameters that go together, as a speed and its Reynolds number do, are taken for the first of them.
    ranks = [0, *(np.linalg.matrix_rank(design[:, : at + 1], rtol=1e-6) for at in range(len(terms)))]
    kept = np.flatnonzero(np.diff(ranks))
    design, names = design[:, kept], [name for at, name in enumerate(powers, start=1) if at in kept]
    if (freedom := len(sizes) - len(kept)) < 2:
        return {}
    exponents = np.linalg.lstsq(design, np.log(sizes))[0]
    variance = np.square(design @ exponents - np.log(sizes)).sum() / freedom
    errors = np.sqrt(variance * np.linalg.pinv(design.T @ design).diagonal())
    return dict(zip(names, zip(exponents[1:], errors[1:], strict=True), strict=False))


def _rounded(exponent: float, error: float) -> float:
    """The power that physics would give, or 0 if there is none that near."""
    if abs(exponent) < _CERTAINTY * error or abs(exponent) > _HIGHEST_POWER + _NEAR_A_WHOLE:
        return 0
    if abs(exponent - round(exponent)) <= max(_NEAR_A_WHOLE, min(2 * error, 0.5 - _NEAR_A_HALF)):
        return round(exponent)
    half = round(2 * exponent) / 2
    return half if abs(exponent - half) <= _NEAR_A_HALF and abs(half) > 1 else 0
