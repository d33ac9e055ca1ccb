"""Split conformal intervals: a prediction, plus and minus a factor times the size that its error is expected to have.

A case gives one score for each field, column and step, which is its error over that size. The factor is the
ceil((n + 1) * level)-th smallest of n scores. A new case like those then has a smaller one with the chance ``level``.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddyform.batch.natural_units import case_factors
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import HIGH, LOW, Frame, Parameters, predicted_fields
from eddyform.core.errors import listed
from eddyform.quantities.declared import Quantities
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.novelty import TRUSTED_NOVELTY

logger = logging.getLogger(__name__)

Array = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """One step of one design: the means of the fields and of the quantities' columns, and an ensemble's spreads."""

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


@dataclass(frozen=True, kw_only=True)
class Measured:
    """The errors on one solved case.

    Attributes:
        fields: [steps, 3] each: the score, the mean absolute error and the mean expected size.
        columns: [steps, 3] each: the absolute error, the spread and the natural unit.
        digest: A hash of its true values, by which it is known again.
        is_known: Whether it is a copy of a training case.
    """

    case: str
    novelty: float
    digest: str
    is_known: bool
    fields: dict[str, Array]
    columns: dict[str, Array]


def ratios(errors: Array, sizes: Array) -> Array:
    """Return the errors over their sizes. An error of 0 is within any interval, and one that is not finite in none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(errors == 0, 0, np.nan_to_num(errors / sizes, nan=np.inf, posinf=np.inf))


def fit_intervals(cases: Sequence[Measured], level: float, stepper: RolloutSettings) -> Intervals:
    """Fit the intervals of each step on its own."""
    floors = {}
    for name, (_, spreads, units) in _tables([case.columns for case in cases]).items():
        mean_spreads = np.ma.masked_invalid(ratios(spreads, units)).mean(axis=0).filled(0)
        floors[name] = np.where(mean_spreads > 0, mean_spreads, 1).tolist()
    fields = {name: _factors(scores, level) for name, (scores, *_) in _tables([case.fields for case in cases]).items()}
    columns = {name: _factors(scores, level) for name, (scores, *_) in _column_scores(cases, floors).items()}
    if lacking := [name for name, factors in (fields | columns).items() if not factors]:
        logger.warning(f"{listed(lacking)} will have no intervals: fewer than {fewest_cases(level)} cases have them")
    return Intervals(
        level=level,
        fields=fields,
        columns=columns,
        floors=floors,
        latent=stepper.mode == "latent",
        members=stepper.members,
        fitted_on=[case.digest for case in cases],
    )


def coverage(cases: Sequence[Measured], intervals: Intervals, *, were_fitted: bool) -> dict[str, Any]:
    """Return what the report shows. If the intervals ``were_fitted`` to these cases, each is held against the rest."""

    def rows_of(tables: Mapping[str, Array], factors: Mapping[str, Sequence[float]]) -> dict[str, dict[str, float]]:
        rows = {}
        for name, table in tables.items():
            if steps := min(len(factors.get(name, ())), table.shape[2]):
                scores, errors, sizes = table[..., :steps]
                limits, is_known = np.array(factors[name][:steps]), ~np.isnan(scores)
                holds = scores <= (_factors_of_the_others(scores, intervals.level) if were_fitted else limits)
                rows[name] = {
                    "coverage": float(holds[is_known].mean()),
                    "mean_error": float(errors[is_known].mean()),
                    "mean_width": float(2 * (limits * sizes)[is_known].mean()),
                }
        return rows

    return {
        "level": intervals.level,
        "cases": len(cases),
        "were_fitted": were_fitted,
        "novel": [case.case for case in cases if case.novelty > TRUSTED_NOVELTY],
        "quantities": rows_of(_column_scores(cases, intervals.floors), intervals.columns),
        "fields": rows_of(_tables([case.fields for case in cases]), intervals.fields),
    }


def mean_errors(cases: Sequence[Measured]) -> dict[str, Array]:
    """Return [cases] the absolute error of each column and field, as the mean over the steps."""
    columns = {name: errors for name, (errors, _, _) in _tables([case.columns for case in cases]).items()}
    fields = {name: errors for name, (_, errors, _) in _tables([case.fields for case in cases]).items()}
    return {name: np.ma.masked_invalid(rows).mean(axis=1).filled(np.nan) for name, rows in (columns | fields).items()}


def _factors(scores: Array, level: float) -> list[float]:
    """Return the factor of each step, up to one that too few cases reach or at which too many have diverged."""
    factors = []
    for at_step in scores.T:
        known = at_step[~np.isnan(at_step)]
        factor = conformal_factor(known, level) if len(known) >= fewest_cases(level) else np.inf
        if np.isinf(factor):
            break
        factors.append(factor)
    return factors


def _factors_of_the_others(scores: Array, level: float) -> Array:
    factors = np.full_like(scores, np.nan)
    for case, step in np.ndindex(scores.shape):
        others = np.delete(scores[:, step], case)
        others = others[~np.isnan(others)]
        if len(others):
            factors[case, step] = conformal_factor(others, level)
    return factors


def _column_scores(cases: Sequence[Measured], floors: Mapping[str, Sequence[float]]) -> dict[str, Array]:
    """Return the table of each column like that of a field: the scores, the errors and their expected sizes."""
    tables = {}
    for name, table in _tables([case.columns for case in cases]).items():
        steps = min(len(floors.get(name, ())), table.shape[2])
        errors, spreads, units = table[..., :steps]
        sizes = spreads + np.array(floors.get(name, ()))[:steps] * units
        tables[name] = np.stack([np.where(np.isnan(units), np.nan, ratios(errors, sizes)), errors, sizes])
    return tables


def _tables(cases: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Return [3, cases, steps] by name, with NaN where a case has ended or lacks it."""
    tables = {}
    for name in dict.fromkeys(name for case in cases for name in case):
        tables[name] = np.full((3, len(cases), max(len(case.get(name, ())) for case in cases)), np.nan)
        for number, case in enumerate(cases):
            if name in case:
                tables[name][:, number, : len(case[name])] = case[name].T
    return tables
