"""Fitting intervals to measured cases, and finding how often they hold."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eddyform.core.errors import listed
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.intervals import Array, Intervals, conformal_factor, fewest_cases
from eddyform.trust.measuring import Measured, ratios
from eddyform.trust.novelty import TRUSTED_NOVELTY

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Scores:
    """[cases, steps] each, of one field or column. They are NaN where a case has ended or lacks it."""

    scores: Array
    errors: Array
    sizes: Array


def fit_intervals(cases: Sequence[Measured], level: float, stepper: RolloutSettings) -> Intervals:
    """Each step is fitted on its own."""
    floors = {}
    for name, rows in _tables([case.columns for case in cases]).items():
        spreads = np.ma.masked_invalid(ratios(rows[..., 1], rows[..., 2])).mean(axis=0).filled(0)
        floors[name] = np.where(spreads > 0, spreads, 1).tolist()
    fields, columns = (
        {name: _factors(own.scores, level) for name, own in scores.items()}
        for scores in (_field_scores(cases), _column_scores(cases, floors))
    )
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
    """What the report shows. If the intervals ``were_fitted`` to these cases, each is held against the others."""
    found: dict[str, Any] = {"level": intervals.level, "cases": len(cases), "were_fitted": were_fitted}
    found["novel"] = [case.case for case in cases if case.novelty > TRUSTED_NOVELTY]
    for key, scores, factors in (
        ("quantities", _column_scores(cases, intervals.floors), intervals.columns),
        ("fields", _field_scores(cases), intervals.fields),
    ):
        found[key] = {}
        for name in (name for name in scores if factors.get(name)):
            steps = min(len(factors[name]), scores[name].scores.shape[1])
            own, errors, sizes = (each[:, :steps] for each in vars(scores[name]).values())
            limits = np.broadcast_to(factors[name][:steps], own.shape)
            is_known = ~np.isnan(own)
            holds = own <= (_factors_of_the_others(own, intervals.level) if were_fitted else limits)
            found[key][name] = {
                "coverage": float(holds[is_known].mean()),
                "mean_error": float(errors[is_known].mean()),
                "mean_width": float(2 * (limits * sizes)[is_known].mean()),
            }
    return found


def mean_errors(cases: Sequence[Measured]) -> dict[str, Array]:
    """[cases] the absolute error of each column and field, as the mean over the steps."""
    columns = {name: rows[..., 0] for name, rows in _tables([case.columns for case in cases]).items()}
    fields = {name: own.errors for name, own in _field_scores(cases).items()}
    return {name: np.ma.masked_invalid(own).mean(axis=1).filled(np.nan) for name, own in (columns | fields).items()}


def _factors(scores: Array, level: float) -> list[float]:
    """Up to the step that too few cases reach, or at which too many have diverged."""
    factors = []
    for own in scores.T:
        own = own[~np.isnan(own)]
        if len(own) < fewest_cases(level) or np.isinf(factor := conformal_factor(own, level)):
            break
        factors.append(factor)
    return factors


def _factors_of_the_others(scores: Array, level: float) -> Array:
    factors = np.full_like(scores, np.nan)
    for case, step in np.ndindex(scores.shape):
        others = np.delete(scores[:, step], case)
        if len(others := others[~np.isnan(others)]):
            factors[case, step] = conformal_factor(others, level)
    return factors


def _field_scores(cases: Sequence[Measured]) -> dict[str, _Scores]:
    return {name: _Scores(*np.moveaxis(rows, 2, 0)) for name, rows in _tables([case.fields for case in cases]).items()}


def _column_scores(cases: Sequence[Measured], floors: Mapping[str, Sequence[float]]) -> dict[str, _Scores]:
    found = {}
    for name, rows in _tables([case.columns for case in cases]).items():
        steps = min(len(floors.get(name, ())), rows.shape[1])
        errors, spreads, units = np.moveaxis(rows[:, :steps], 2, 0)
        sizes = spreads + np.array(floors.get(name, ()))[:steps] * units
        found[name] = _Scores(np.where(np.isnan(units), np.nan, ratios(errors, sizes)), errors, sizes)
    return found


def _tables(cases: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """[cases, steps, 3] by name, with NaN for what a case lacks."""
    tables = {}
    for name in dict.fromkeys(name for case in cases for name in case):
        tables[name] = np.full((len(cases), max(len(case.get(name, ())) for case in cases), 3), np.nan)
        for number, case in enumerate(cases):
            if name in case:
                tables[name][number, : len(case[name])] = case[name]
    return tables
