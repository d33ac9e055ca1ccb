"""The deviations that predicted channels are divided by."""

from collections.abc import Sequence

from eddyform.sources.source import Source
from eddyform.sources.survey.cases import Pooled

_ROUND_OFF = 1e-10  # of a field's greatest component, as a solver leaves it in the shear across a plane model
_OF_A_CONSTANT = 1e-3
_HIDING = 1e7  # times the round-off: beside such a deviation it counts as uniform, and has no relative error


def deviations_of(source: Source, pooled: Pooled, channels: Sequence[str]) -> dict[str, float]:
    """A model's error is a share of the deviation, so that of a constant must be small in the constant's own units."""
    ranges = dict(zip(source.channels, zip(pooled.minimum, pooled.maximum, strict=True), strict=True))
    sizes = {name: max(map(abs, ends)) for name, ends in ranges.items()}
    levels = {name: sizes[name] for name, (low, high) in ranges.items() if low == high}
    for field in source.fields:
        greatest = max(sizes[name] for name in field.channels)
        levels |= {name: 0.0 for name in field.channels if sizes[name] < _ROUND_OFF * greatest}
    deviations = dict(zip(source.channels, pooled.std, strict=True))
    smallest = min((deviations[name] for name in channels if name not in levels), default=1.0)
    deviations |= {name: _OF_A_CONSTANT * (level or smallest) for name, level in levels.items()}
    deviations |= {name: max(deviations[name], _HIDING * sizes[name]) for name, level in levels.items() if not level}
    return {name: deviations[name] for name in channels}
