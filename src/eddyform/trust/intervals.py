"""Split conformal intervals: a prediction, plus and minus a factor times the size that its error is expected to have.

A case gives one score for each field, column and step, which is its error over that size. The factor is the
ceil((n + 1) * level)-th smallest of n scores. A new case like those then has a smaller one with the chance ``level``.
"""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from eddyform.batch.natural_units import case_factors, case_units
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import HIGH, LOW, Frame, Parameters, predicted_fields
from eddyform.core.errors import listed
from eddyform.quantities.best_answers import Basis
from eddyform.quantities.declared import Quantities
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.novelty import TRUSTED_NOVELTY

logger = logging.getLogger(__name__)

Array = NDArray[np.float64]

_NARROWER = 0.95
_BY_CHANCE = 1e-3  # how often sound intervals may be refuted


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """One step of one design: the means of the fields and of the quantities' columns, and an ensemble's spreads."""

    fields: Frame
    columns: dict[str, float]
    parameters: Parameters
    field_spreads: Frame = field(default_factory=dict)
    column_spreads: dict[str, float] = field(default_factory=dict)
    remoteness: Mapping[str, float] = field(default_factory=dict)
    amplification: float = 1.0
    basis: Basis = "best"
    doubt: str | None = None

    def key(self, column: str) -> str:
        """Return the name of a column's interval, which depends on what has answered."""
        return column if self.basis == "best" else f"{column} by the {self.basis}"


@dataclass(frozen=True, kw_only=True)
class Intervals:
    """What calibration has fitted. Each list has a number for each step of a rollout, as far as enough cases went.

    Attributes:
        fields: The factors of each field, and ``columns`` those of each column of the quantities.
        floors: For each column, the mean spread in natural units. It keeps members that agree by chance from closing
            an interval. A single model has 1.
        latent: How the cases were rolled out, with ``members``.
        fitted_on: The digest of each case.
        relative: The columns whose errors grow with their distance from their reference, and not with their unit.
    """

    level: float
    fields: Mapping[str, Sequence[float]]
    columns: Mapping[str, Sequence[float]]
    floors: Mapping[str, Sequence[float]]
    latent: bool
    members: int | None
    fitted_on: Sequence[str]
    relative: Sequence[str] = ()

    @property
    def steps(self) -> int:
        return max(map(len, self.fields.values()))

    def of_fields(self, spec: DataSpec, estimate: Estimate, step: int, widening: float) -> Frame:
        """Return the ends of each field's interval. Step 0 is given, and after the calibrated steps they are NaN."""
        ends: Frame = {}
        for name, size in field_sizes(spec, estimate).items():
            half = _at(self.fields.get(name, ()), step) * size * widening * estimate.amplification
            ends |= {name + LOW: estimate.fields[name] - half, name + HIGH: estimate.fields[name] + half}
        return ends

    def of_columns(self, declared: Quantities, estimate: Estimate, step: int, widening: float) -> dict[str, float]:
        ends: dict[str, float] = {}
        for name, unit in column_units(declared, estimate, self.relative).items():
            size = estimate.column_spreads.get(name, 0.0) + _at(self.floors.get(estimate.key(name), ()), step) * unit
            half = _at(self.columns.get(estimate.key(name), ()), step) * size * widening * estimate.amplification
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
            references, units = (part.numpy() for part in case_units(region_spec, channels, estimate.parameters))
            places, normalizer = list(map(region_spec.fields.index, channels)), region_spec.normalizer
            mean = references + units * (np.take(normalizer.mean, places) if normalizer.mean else 0)
            deviation = np.abs(units) * (np.take(normalizer.std, places) if normalizer.std else 1)
            sizes[name] = deviation + np.abs(estimate.fields[name] - mean)
    return {name: size * _remoteness_of_fields(estimate.remoteness) for name, size in sizes.items()}


def _remoteness_of_fields(remoteness: Mapping[str, float]) -> float:
    return float(np.median(list(remoteness.values()) or [1]))


def column_units(declared: Quantities, estimate: Estimate, relative: Collection[str] = ()) -> dict[str, float]:
    """Return the natural unit of each column in this case, or for a ``relative`` one its distance from its zero.

    Either grows with the case's remoteness from those that the column is known in.
    """
    if not (names := list(estimate.columns)):
        return {}
    units = case_factors(declared.scales_of(names), names, estimate.parameters)[0].abs().tolist()
    sizes = {name: abs(size) for name, size in _from_references(declared, estimate).items()} if relative else {}
    return {
        name: (sizes[name] if name in relative else unit) * estimate.remoteness.get(name, 1)
        for name, unit in zip(names, units, strict=True)
    }


def _from_references(declared: Quantities, estimate: Estimate) -> dict[str, float]:
    names = list(estimate.columns)
    references = case_factors(declared.references_of(names), names, estimate.parameters, default=0)[0].tolist()
    return {name: estimate.columns[name] - reference for name, reference in zip(names, references, strict=True)}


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
        answers: For each step, the estimates of the columns on one basis or several, and the true columns.
        moments: [K] of the walls of a steady case.
        digest: A hash of its true values, by which it is known again.
        is_known: Whether it is a copy of a training case.
    """

    case: str
    novelty: float
    digest: str
    is_known: bool
    fields: dict[str, Array]
    answers: Sequence[tuple[Sequence[Estimate], dict[str, float]]]
    moments: Tensor | None

    def answered_by(
        self, tables: Mapping[Basis, Mapping[str, Array]], row: int, remoteness: Mapping[str, float]
    ) -> "Measured":
        """Return this steady case with an estimate on each basis, which is its ``row`` of the ``tables``."""
        (((estimate,), true),) = self.answers
        estimates = []
        for basis, table in tables.items():
            columns = {name: float(values[row]) for name, values in table.items()}
            spreads = {} if basis == "process" else estimate.column_spreads
            estimates.append(
                replace(estimate, columns=columns, column_spreads=spreads, remoteness=remoteness, basis=basis)
            )
        growth = _remoteness_of_fields(remoteness)
        fields = {name: rows * [1 / growth, 1, growth] for name, rows in self.fields.items()}
        return replace(self, fields=fields, answers=[(estimates, true)])

    def columns(self, declared: Quantities, relative: Collection[str] = ()) -> dict[str, Array]:
        """Return [steps, 3] by the name of each interval: the absolute error, the spread and the unit."""
        rows: dict[str, list[tuple[float, ...]]] = {}
        for estimates, true in self.answers:
            for estimate in estimates:
                for name, unit in column_units(declared, estimate, relative).items():
                    if name in true:
                        error, spread = abs(estimate.columns[name] - true[name]), estimate.column_spreads.get(name, 0.0)
                        rows.setdefault(estimate.key(name), []).append((error, spread, unit))
        return {name: np.array(steps) for name, steps in rows.items()}


def ratios(errors: Array, sizes: Array) -> Array:
    """Return the errors over their sizes. An error of 0 is within any interval, and one that is not finite in none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(errors == 0, 0, np.nan_to_num(errors / sizes, nan=np.inf, posinf=np.inf))


def fit_intervals(cases: Sequence[Measured], declared: Quantities, level: float, stepper: RolloutSettings) -> Intervals:
    """Fit the intervals of each step on its own."""
    relative, floors = _relative_columns(cases, declared, level), {}
    by_case = [case.columns(declared, relative) for case in cases]
    for name, (_, spreads, units) in _tables(by_case).items():
        mean_spreads = np.ma.masked_invalid(ratios(spreads, units)).mean(axis=0).filled(0)
        floors[name] = np.where(mean_spreads > 0, mean_spreads, 1).tolist()
    fields = {name: _factors(scores, level) for name, (scores, *_) in _tables([case.fields for case in cases]).items()}
    columns = {name: _factors(scores, level) for name, (scores, *_) in _column_scores(by_case, floors).items()}
    shown = fields | {name: factors for name, factors in columns.items() if name in declared.columns}
    if lacking := [name for name, factors in shown.items() if not factors]:
        logger.warning(f"{listed(lacking)} will have no intervals: fewer than {fewest_cases(level)} cases have them")
    return Intervals(
        level=level,
        fields=fields,
        columns=columns,
        floors=floors,
        latent=stepper.mode == "latent",
        members=stepper.members,
        fitted_on=[case.digest for case in cases],
        relative=relative,
    )


def _relative_columns(cases: Sequence[Measured], declared: Quantities, level: float) -> list[str]:
    """Return the steady columns that keep their sign, and whose intervals are narrower as a share of their value."""
    if declared.spec.history or not declared.columns:
        return []
    sizes = [_from_references(declared, case.answers[0][0][0]) for case in cases]
    signed = [name for name in declared.columns if {np.sign(row.get(name, 0)) for row in sizes} in ({1}, {-1})]
    widths: list[dict[str, float]] = []
    for relative in ((), signed):
        widths.append({})
        for name, table in _tables([case.columns(declared, relative) for case in cases]).items():
            errors, _, units = table[:, ~np.isnan(table[2, :, 0]), 0]
            widths[-1][name] = conformal_factor(ratios(errors, units), level) * units.mean()
    return [name for name in signed if name in widths[0] and widths[1][name] < _NARROWER * widths[0][name]]


def coverage(
    cases: Sequence[Measured], declared: Quantities, intervals: Intervals, *, were_fitted: bool
) -> dict[str, Any]:
    """Return what the report shows. If the intervals ``were_fitted`` to these cases, each is held against the rest."""
    chances = {}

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
                chances[name] = _chance_of(rows[name]["coverage"], int(is_known.any(axis=1).sum()), intervals)
        return rows

    scores = _column_scores([case.columns(declared, intervals.relative) for case in cases], intervals.floors)
    shown = {name: table for name, table in scores.items() if name in declared.columns}
    quantities = rows_of(shown, intervals.columns)
    fields = rows_of(_tables([case.fields for case in cases]), intervals.fields)
    tested = [name for name in chances if name not in declared.columns or name in declared.main_columns]
    return {
        "level": intervals.level,
        "cases": len(cases),
        "were_fitted": were_fitted,
        "novel": [case.case for case in cases if case.novelty > TRUSTED_NOVELTY],
        "refuted": [name for name in tested if chances[name] * len(tested) < _BY_CHANCE and not were_fitted],
        "quantities": quantities,
        "fields": fields,
    }


def _chance_of(share: float, count: int, intervals: Intervals) -> float:
    """Return how likely it is that sound intervals hold at most this ``share`` of ``count`` new cases.

    Their own coverage is a draw from a beta distribution, since they were fitted to a sample too.
    """
    from scipy.stats import betabinom  # takes a second to import

    fitted = len(intervals.fitted_on)
    rank = min(math.ceil((fitted + 1) * Fraction(str(intervals.level))), fitted)
    return float(betabinom.cdf(math.ceil(share * count - 1e-9), count, rank, fitted + 1 - rank))


def mean_errors(cases: Sequence[Measured], declared: Quantities) -> dict[str, Array]:
    """Return [cases] the absolute error of each main column and each field, as the mean over the steps."""
    tables = _tables([case.columns(declared) for case in cases])
    columns = {name: tables[name][0] for name in declared.main_columns if name in tables}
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


def _column_scores(cases: Sequence[Mapping[str, Array]], floors: Mapping[str, Sequence[float]]) -> dict[str, Array]:
    """Return the table of each column like that of a field: the scores, the errors and their expected sizes."""
    tables = {}
    for name, table in _tables(cases).items():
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
