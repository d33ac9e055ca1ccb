"""The units that a field's ``dimensions`` and its values state."""

import re

import numpy as np

from eddyform.fields.units import conversion
from eddyform.sources.formats.openfoam.tokens import Token

_BASE_UNITS = ("kg", "m", "s", "K", "mol", "A", "cd")
# The powers of mass, length and time. OpenFOAM allows no scaled units in dimensions, and from version 12 has names.
_DERIVED = {
    "N": (1, 1, -2),
    "Pa": (1, -1, -2),
    "J": (1, 2, -2),
    "W": (1, 2, -3),
    "Hz": (0, 0, -1),
    "1": (),
    "dimless": (),
    "mass": (1,),
    "length": (0, 1),
    "time": (0, 0, 1),
    "temperature": (0, 0, 0, 1),
    "area": (0, 2),
    "volume": (0, 3),
    "velocity": (0, 1, -1),
    "density": (1, -3),
    "pressure": (1, -1, -2),
    "kinematicPressure": (0, 2, -2),
    "kinematicViscosity": (0, 2, -1),
    "moles": (0, 0, 0, 0, 1),
    "kmol": (0, 0, 0, 0, 1),
    "current": (0, 0, 0, 0, 0, 1),
    "luminousIntensity": (0, 0, 0, 0, 0, 0, 1),
    "Cd": (0, 0, 0, 0, 0, 0, 1),
    "rate": (0, 0, -1),
    "momentum": (1, 1, -1),
    "acceleration": (0, 1, -2),
    "force": (1, 1, -2),
    "energy": (1, 2, -2),
    "power": (1, 2, -3),
    "compressibility": (0, -2, 2),
    "gasConstant": (0, 2, -2, -1),
    "specificHeatCapacity": (0, 2, -2, -1),
    "dynamicViscosity": (1, -1, -1),
    "thermalConductivity": (1, 1, -3, -1),
    "volumetricFlux": (0, 3, -1),
    "massFlux": (1, 0, -1),
}
_POWERS = _DERIVED | {name: (0,) * place + (1,) for place, name in enumerate(_BASE_UNITS)}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)"


def unit_of(dimensions: str) -> str | None:
    """Return ``m/s`` for ``[0 1 -1 0 0 0 0]`` or ``[m s^-1]``, and None for a pure number. Raise ValueError."""
    words = dimensions.strip("[]").split()
    if len(words) in (5, 7) and all(re.fullmatch(_NUMBER, word) for word in words):
        powers = _padded(tuple(map(float, words)))
    else:
        powers = _product(re.findall(rf"\^\s*{_NUMBER}|\w+|\S", " ".join(words))[::-1])
    if np.array_equal(powers, _padded(_DERIVED["Pa"])):
        return "Pa"
    above, below = [], []
    for name, power in zip(_BASE_UNITS, powers, strict=True):
        factor = name if abs(power) == 1 else f"{name}^{abs(power):g}"
        if power > 0:
            above.append(factor)
        elif power < 0:
            below.append(factor)
    if not below:
        return "*".join(above) or None
    return f"{'*'.join(above) or 1}/" + (below[0] if len(below) == 1 else f"({'*'.join(below)})")


def without_unit(entry: list[Token]) -> tuple[list[Token], str | None]:
    """Split an entry from its unit, which may stand before or after the value, as in ``uniform 1 [bar]``."""
    units = [token for token in entry if isinstance(token, str) and token.startswith("[")]
    return [token for token in entry if not isinstance(token, str) or token not in units], next(iter(units), None)


def factor_to_si(stated: str, unit: str | None, *, per_length: bool = False) -> float:
    """Return the factor from ``stated``, such as ``[bar]``, to the SI ``unit`` of a field. Raise ValueError."""
    wanted = f"({unit or 1})/m" if per_length else unit or ""
    try:
        spelled = unit_of(stated) or ""
    except ValueError:
        spelled = stated.strip("[] ")  # a scaled unit
    factor, offset = conversion(spelled, wanted)
    if offset:
        raise ValueError(f"{stated} has another zero than {wanted}")
    return factor


def _product(symbols: list[str]) -> np.ndarray:
    """Return the powers [7] of the factors up to a closing bracket, popping ``symbols`` from their end."""
    powers, sign = _padded(()), 1
    while symbols and (symbol := symbols.pop()) != ")":
        if symbol in ("*", "/"):
            sign = -1 if symbol == "/" else 1
            continue
        if symbol != "(" and symbol not in _POWERS:
            raise ValueError(f"{symbol} is no unit of OpenFOAM's dimensions")
        factor = _product(symbols) if symbol == "(" else _padded(_POWERS[symbol])
        exponent = float(symbols.pop()[1:]) if symbols and symbols[-1].startswith("^") else 1
        powers, sign = powers + sign * exponent * factor, 1
    return powers


def _padded(powers: tuple[float, ...]) -> np.ndarray:
    return np.array([*powers, *[0.0] * (len(_BASE_UNITS) - len(powers))])
