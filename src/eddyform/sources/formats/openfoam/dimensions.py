"""The unit that a field's ``dimensions`` state."""

import re

import numpy as np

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
}
_POWERS = _DERIVED | {name: (0,) * place + (1,) for place, name in enumerate(_BASE_UNITS)}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)"


def unit_of(dimensions: str) -> str | None:
    """``m/s`` for ``[0 1 -1 0 0 0 0]`` or ``[m s^-1]``, and None for a pure number. Raises ValueError."""
    words = dimensions.strip("[]").split()
    if len(words) in (5, 7) and all(re.fullmatch(_NUMBER, word) for word in words):
        powers = _padded(tuple(map(float, words)))
    else:
        powers = _product(re.findall(rf"\^\s*{_NUMBER}|\w+|\S", " ".join(words))[::-1])
    if np.array_equal(powers, _padded(_DERIVED["Pa"])):
        return "Pa"
    above, below = (
        [
            name if power == 1 else f"{name}^{power:g}"
            for name, power in zip(_BASE_UNITS, side, strict=True)
            if power > 0
        ]
        for side in (powers, -powers)
    )
    if not below:
        return "*".join(above) or None
    return f"{'*'.join(above) or 1}/" + (below[0] if len(below) == 1 else f"({'*'.join(below)})")


def _product(symbols: list[str]) -> np.ndarray:
    """[7] the powers of the factors up to a closing bracket. It takes ``symbols`` from their end."""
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
