"""Converting all cases of a source to the units of its first case."""

import numpy as np

from eddyform.core.errors import DataError
from eddyform.fields.units import converted
from eddyform.sources.memory import WarnOnce


def in_common_unit(
    values: np.ndarray, stated: str | None, common: str | None, *, what: str, where: object, warn: WarnOnce
) -> np.ndarray:
    """Convert ``values`` of the quantity ``what`` from the unit ``stated`` in the file ``where`` to ``common``."""
    if stated == common:
        return values
    if stated is None or common is None:
        if (stated or common) in ("1", "dimensionless"):
            return values
        here, there = (f"in {unit}" if unit else "without a unit" for unit in (stated, common))
        problem = f"{what} is given {here}, and in the first case {there}, so they may differ"
        raise DataError(f"{where}: {problem}. State its unit in all cases, or in none.")
    try:
        result = converted(values, stated, common)
    except ValueError:
        problem = f"{what} is in {stated}, which cannot be converted to the {common} of the first case"
        raise DataError(f"{where}: {problem}. Export all cases in the same units.") from None
    if result is not values:
        warn.once(where, f"{what} is in {stated}, and is converted to the {common} of the first case")
    return result
