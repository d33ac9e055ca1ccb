"""The units that files state, and converting between them."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

UNITS_KEY = "units"
"""What the array is called in which a prediction states its units."""
UNKNOWN_UNIT = "{} is in {}, but the training cases stated no unit for it. Give it in theirs, and leave the unit out."

# The CF conventions write powers without a sign, as in "m2 s-1". A letter or digit after it makes it part of a name.
_BARE_POWER = re.compile(r"(?<=[A-Za-z])(?<!\de)(-?\d+)(?![\w.])")
_ROTATION = re.compile(r"rpm|rps|rev|rad|deg|°")
# Solvers write temperatures so, where pint would read a charge and a capacitance.
_TEMPERATURES = {"C": "degC", "F": "degF", "R": "degR", "deg C": "degC", "deg F": "degF"}


@dataclass(frozen=True, kw_only=True)
class StatedUnits:
    """Units as the files spell them, where they state any. A field's unit holds for all of its components."""

    length: str | None = None
    time: str | None = None
    fields: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, str] = field(default_factory=dict)


@functools.cache
def conversion(stated: str, wanted: str) -> tuple[float, float]:
    """Return the factor and the offset that take a value in ``stated`` to ``wanted``. Raises ValueError."""
    if stated == wanted:
        return 1.0, 0.0
    registry = _registry()
    # To pint a hertz is a radian in a second. Beside another speed of rotation it means a turn.
    if any(map(_ROTATION.search, (stated, wanted))):
        stated, wanted = (re.sub(r"^([kM]?)Hz$", r"\1revolution/s", unit) for unit in (stated, wanted))
    for spellings in ({}, _TEMPERATURES):
        source, target = (_BARE_POWER.sub(r"**\1", spellings.get(unit, unit)) for unit in (stated, wanted))
        try:
            offset = registry.Quantity(0.0, source).to(target).magnitude
            # A difference, so that the factor does not lose digits to the offset of a temperature scale.
            step = registry.Quantity(1.0, source) - registry.Quantity(0.0, source)
            unit_step = registry.Quantity(1.0, target) - registry.Quantity(0.0, target)
            return float((step / unit_step).to("").magnitude), float(offset)
        except Exception:  # pint lets errors of Python's tokenizer and arithmetic through, besides its own
            continue
    raise ValueError(f"{stated} cannot be converted to {wanted}")


def converted(values: np.ndarray, stated: str | None, wanted: str | None) -> np.ndarray:
    """Return ``values`` in ``wanted``, or as they are if either unit is unknown. Raises ValueError."""
    factor, offset = (1.0, 0.0) if stated is None or wanted is None else conversion(stated, wanted)
    return values if (factor, offset) == (1.0, 0.0) else np.asarray(values, dtype=np.float64) * factor + offset


@functools.cache
def _registry() -> Any:
    import pint  # takes half a second, and only units that are spelled differently need it

    return pint.UnitRegistry()
