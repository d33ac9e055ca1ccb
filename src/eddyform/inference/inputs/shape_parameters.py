"""Taking the parameters that describe the shape from the mesh, where a case lacks them or contradicts them."""

import logging
from collections.abc import Collection

from eddyform.batch.spec import DataSpec
from eddyform.cases.start import Start
from eddyform.trust.shapes import MeshedShape

logger = logging.getLogger(__name__)

_REACH = 0.25  # of a parameter's range: so far outside it an answer is doubtful anyway, and the law is no guide


def with_legible_parameters(spec: DataSpec, start: Start, shape: MeshedShape, names: Collection[str]) -> Start:
    """Return ``start`` with the parameters ``names``, which it has not stated, as its ``shape`` shows them."""
    if not names:
        return start
    values = {
        name: _near_its_range(spec, name, value) for name, value in shape.best_fit.values.items() if name in names
    }
    shown = ", ".join(f"{name} = {value:.4g}" for name, value in values.items())
    logger.info(f"{start.name}: its shape has {shown}")
    return start.under(values)


def contradicted(spec: DataSpec, shape: MeshedShape, names: Collection[str]) -> dict[str, float]:
    """Return the value that the ``shape`` shows for each of the parameters ``names`` that it contradicts."""
    found = shape.contradictions(names)
    return {name: _near_its_range(spec, name, value) for name, (value, excess) in found.items() if excess > 1}


def _near_its_range(spec: DataSpec, name: str, value: float) -> float:
    low, high = spec.ranges[name]
    least = max(low - _REACH * (high - low), low / 2) if low > 0 else low - _REACH * (high - low)
    return min(max(value, least), high + _REACH * (high - low))
