"""Fitting intervals to measured cases, and finding how often they hold."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eddyform.core.errors import listed
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.intervals import Array, Intervals, conformal_factor, fewest_cases
from eddyform.trust.novelty import TRUSTED_NOVELTY

logger = logging.getLogger(__name__)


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


class _Scores(NamedTuple):
    """[cases, steps] each, of one field or column. They are NaN where a case has ended or lacks it."""

    scores: Array
    errors: Array
    sizes: Array


def ratios(errors: Array, sizes: Array) -> Array:
    """Return the errors over their sizes. An error of 0 is within any interval, and one that is not finite in none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(errors == 0, 0, np.nan_to_num(errors / sizes, nan=np.inf, posinf=np.inf))


def fit_intervals(cases: Sequence[Measured], level: float, stepper: RolloutSettings) -> Intervals:
    """Fit the intervals of each step on its own."""
    floors = {}
    for name, rows in _tables([case.columns for case in cases]).items():
        spreads = np.ma.masked_invalid(ratios(rows[..., 1], rows[..., 2])).mean(axis=0).filled(0)
        floors[name] = np.where(spreads > 0, spreads, 1).tolist()
    fields = {name: _factors(table.scores, level) for name, table in _field_scores(cases).items()}
    columns = {name: _factors(table.scores, level) for name, table in _column_scores(cases, floors).items()}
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

    def rows_of(tables: Mapping[str, _Scores], factors: Mapping[str, Sequence[float]]) -> dict[str, dict[str, float]]:
        rows = {}
        for name, table in tables.items():
            if steps := min(len(factors.get(name, ())), table.scores.shape[1]):
                scores, errors, sizes = (values[:, :steps] for values in table)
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
        "fields": rows_of(_field_scores(cases), intervals.fields),
    }


def mean_errors(cases: Sequence[Measured]) -> dict[str, Array]:
    """Return [cases] the absolute error of each column and field, as the mean over the steps."""
    columns = {name: rows[..., 0] for name, rows in _tables([case.columns for case in cases]).items()}
    fields = {name: table.errors for name, table in _field_scores(cases).items()}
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


def _field_scores(cases: Sequence[Measured]) -> dict[str, _Scores]:
    return {name: _Scores(*np.moveaxis(rows, 2, 0)) for name, rows in _tables([case.fields for case in cases]).items()}


def _column_scores(cases: Sequence[Measured], floors: Mapping[str, Sequence[float]]) -> dict[str, _Scores]:
    tables = {}
    for name, rows in _tables([case.columns for case in cases]).items():
        steps = min(len(floors.get(name, ())), rows.shape[1])
        errors, spreads, units = np.moveaxis(rows[:, :steps], 2, 0)
        sizes = spreads + np.array(floors.get(name, ()))[:steps] * units
        tables[name] = _Scores(np.where(np.isnan(units), np.nan, ratios(errors, sizes)), errors, sizes)
    return tables


def _tables(cases: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Return [cases, steps, 3] by name, with NaN for what a case lacks."""
    tables = {}
    for name in dict.fromkeys(name for case in cases for name in case):
        tables[name] = np.full((len(cases), max(len(case.get(name, ())) for case in cases), 3), np.nan)
        for number, case in enumerate(cases):
            if name in case:
                tables[name][number, : len(case[name])] = case[name]
    return tables
