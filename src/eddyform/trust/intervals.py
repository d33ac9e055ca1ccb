"""Split conformal intervals: a prediction, plus and minus a factor times the size that its error is expected to have.

A case gives one score for each field, column and step, which is its error over that size. The factor is the
ceil((n + 1) * level)-th smallest of n scores. A new case like those then has a smaller one with the chance ``level``.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from eddyform.batch.natural_units import case_factors
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import HIGH, LOW, Frame, Parameters, predicted_fields
from eddyform.quantities.declared import Quantities

Array = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """One step of one case: the means of the fields and of the quantities' columns, and an ensemble's spreads."""

    fields: Frame
    columns: dict[str, float]
    parameters: Parameters
    field_spreads: Frame = field(default_factory=dict)
    column_spreads: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Intervals:
    """What calibration has fitted. Each list has a number for each step of a rollout, as far as enough cases went.

    Attributes:
        fields: The factors of each field, and ``columns`` those of each column of the quantities.
        floors: For each column, the mean spread in natural units. It keeps members that agree by chance from closing
            an interval. A single model has 1.
        latent: How the cases were rolled out, with ``members``.
        fitted_on: The digest of each case.
    """

    level: float
    fields: Mapping[str, Sequence[float]]
    columns: Mapping[str, Sequence[float]]
    floors: Mapping[str, Sequence[float]]
    latent: bool
    members: int | None
    fitted_on: Sequence[str]

    @property
    def steps(self) -> int:
        return max(map(len, self.fields.values()))

    def of_fields(self, spec: DataSpec, estimate: Estimate, step: int, widening: float) -> Frame:
        """Return the ends of each field's interval. Step 0 is given, and after the calibrated steps they are NaN."""
        ends: Frame = {}
        for name, size in field_sizes(spec, estimate).items():
            half = _at(self.fields.get(name, ()), step) * size * widening
            ends |= {name + LOW: estimate.fields[name] - half, name + HIGH: estimate.fields[name] + half}
        return ends

    def of_columns(self, declared: Quantities, estimate: Estimate, step: int, widening: float) -> dict[str, float]:
        ends: dict[str, float] = {}
        for name, unit in column_units(declared, estimate).items():
            size = estimate.column_spreads.get(name, 0.0) + _at(self.floors.get(name, ()), step) * unit
            half = _at(self.columns.get(name, ()), step) * size * widening
            if not math.isnan(half):
                ends |= {name + LOW: estimate.columns[name] - half, name + HIGH: estimate.columns[name] + half}
        return ends


def field_sizes(spec: DataSpec, estimate: Estimate) -> Frame:
    """Return sizes that are in proportion to the error that is expected of each value.

    An ensemble takes its spread there plus its mean spread over the case. A single model errs most where a field is
    far from its mean, as at a peak or in a boundary layer, so it takes that distance plus the field's deviation.
    """
    sizes: Frame = {}
    for name, region, channels in predicted_fields(spec):
        if name in estimate.field_spreads:
            sizes[name] = estimate.field_spreads[name] + estimate.field_spreads[name].mean(axis=0)
        elif name in estimate.fields:
            region_spec = spec if region is None else spec.regions[region]
            units = case_factors(region_spec.scales, channels, estimate.parameters)[0].numpy()
            places, normalizer = list(map(region_spec.fields.index, channels)), region_spec.normalizer
            mean = units * (np.take(normalizer.mean, places) if normalizer.mean else 0)
            deviation = np.abs(units) * (np.take(normalizer.std, places) if normalizer.std else 1)
            sizes[name] = deviation + np.abs(estimate.fields[name] - mean)
    return sizes


def column_units(declared: Quantities, estimate: Estimate) -> dict[str, float]:
    """Return the natural unit of each column in this case."""
    if not (names := list(estimate.columns)):
        return {}
    units = case_factors(declared.scales_of(names), names, estimate.parameters)[0].abs()
    return dict(zip(names, units.tolist(), strict=True))


def fewest_cases(level: float) -> int:
    """Return how many cases are needed. With fewer, even the largest score would hold less often than ``level``."""
    exact = Fraction(str(level))
    return math.ceil(exact / (1 - exact))


def conformal_factor(scores: Array, level: float) -> float:
    """Return the factor for the ``scores`` [n]. With fewer than ``fewest_cases`` it is the largest score."""
    rank = math.ceil((len(scores) + 1) * Fraction(str(level)))
    return float(np.sort(scores)[min(rank, len(scores)) - 1])


def _at(by_step: Sequence[float], step: int) -> float:
    if step == 0:
        return 0.0
    return by_step[step - 1] if step <= len(by_step) else math.nan
