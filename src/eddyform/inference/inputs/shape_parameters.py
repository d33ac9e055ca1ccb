"""Taking the parameters that describe the shape from the mesh, where a case lacks them or contradicts them."""

import logging
from collections.abc import Collection

from eddyform.batch.spec import DataSpec
from eddyform.cases.start import Start
from eddyform.trust.shapes import best_fit, contradictions

logger = logging.getLogger(__name__)

_REACH = 0.25  # of a parameter's range: so far outside it an answer is doubtful anyway, and the law is no guide


def values_of_its_shape(spec: DataSpec, start: Start, names: Collection[str]) -> dict[str, float]:
    """Return the parameters ``names``, which the ``start`` has not stated, as its mesh shows them."""
    if not names:
        return {}
    fitted, _ = best_fit(spec, start, {})
    values = {name: _near_its_range(spec, name, value) for name, value in fitted.items() if name in names}
    shown = ", ".join(f"{name} = {value:.4g}" for name, value in values.items())
    logger.info(f"{start.name}: its shape has {shown}")
    return values


def unstated_values(spec: DataSpec, start: Start, stated: Collection[str]) -> tuple[dict[str, float], dict[str, float]]:
    """Return what the mesh shows of the shape's parameters that are not ``stated``, and how far each may be off."""
    law = spec.shape_law
    if law is None or spec.walls is None or law.weights.keys() <= set(stated):
        return {}, {}
    values = {name: value for name, value in best_fit(spec, start, {})[0].items() if name not in stated}
    return values, {name: law.tolerances[name] for name in values}


def contradicted(spec: DataSpec, start: Start, names: Collection[str]) -> dict[str, float]:
    """Return the value that the mesh shows for each of the parameters ``names`` that it contradicts."""
    found = contradictions(spec, start, names)
    return {name: _near_its_range(spec, name, value) for name, (value, excess) in found.items() if excess > 1}


def _near_its_range(spec: DataSpec, name: str, value: float) -> float:
    low, high = spec.ranges[name]
    least = max(low - _REACH * (high - low), low / 2) if low > 0 else low - _REACH * (high - low)
    return min(max(value, least), high + _REACH * (high - low))
