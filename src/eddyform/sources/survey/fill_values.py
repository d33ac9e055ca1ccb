"""Numbers such as -9999, which programs write where they have no value."""

import numpy as np

from eddyform.fields.moments import Floats

ACCEPT_FILL_VALUES = "layout: {accept_fill_values: true}"
SMALLEST_FILL_VALUE = 999

_SMALL = (-999, -999.25, -999.9, -999.99, -9999, -9999.9, -9999.99, -32767, -32768, -99999, -999999)
_HUGE = (1e20, 1e30, 1e35, 1e36, 9.969209968386869e36, 1e37, 1e38, 3.4028234663852886e38, 1e99, 1.7976931348623157e308)
_FILL_VALUES = np.array([*_SMALL, 9999, 99999, 999999, 1 - 2**31, -(2**31), *_HUGE, *(-value for value in _HUGE)])
_NEARBY = 0.01


def fill_value_in(values: Floats) -> float | None:
    """Return a fill value that stands out among ``values`` [N].

    True values hit such a number by chance only where others lie close to it, so it must outnumber those.
    """
    lowest, highest = (float(extreme.reduce(values, initial=0)) for extreme in (np.fmin, np.fmax))
    for fill in _FILL_VALUES[(1.001 * lowest <= _FILL_VALUES) & (1.001 * highest >= _FILL_VALUES)]:
        shares = np.abs(np.divide(values, fill, dtype=np.float64) - 1)
        # Text keeps six digits of a huge number, and single precision seven of any.
        hits = np.count_nonzero(shares <= (2e-6 if abs(fill) >= min(_HUGE) else 1e-7))
        if 2 * hits > np.count_nonzero(shares <= _NEARBY):
            return float(fill)
    return None


def stands_for_nothing(value: float) -> bool:
    """Tell whether a single number, such as a parameter, is a fill value. 9999 may well be a setting."""
    return (value <= -SMALLEST_FILL_VALUE or value > min(_HUGE)) and fill_value_in(np.array([value])) is not None


def fill_value_problem(what: str, value: float) -> str:
    problem = f"{what} has the value {value:g}, which stands for a missing one"
    return f"{problem}. Fill it in or leave it out. If it is a true value, write {ACCEPT_FILL_VALUES}."
