"""A steady model's errors beside those of its baselines, and in words who wins."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from eddyform.core.errors import listed
from eddyform.quantities.force import main_columns
from eddyform.report.headlines import is_scored_by_grid

BASELINES = {
    "mean_field": "the mean of the training cases",
    "nearest_case": "the nearest case",
    "regression": "a regression on the parameters",
}

_FIELD = re.compile(r"baseline/([^/]+)/nearest_case/error/((?:.+/)?)centred_l2/(.+)")
_QUANTITY = re.compile(r"baseline/([^/]+)/nearest_case/quantity/(.+)/mae")
_LOSS = re.compile(r"baseline/([^/]+)/nearest_case")
_TIE = 0.02  # a smaller share between two errors is no win
_ROUNDING = 1e-5  # nor is a smaller difference between two relative errors

Measure = Literal["relative", "absolute", "loss"]


@dataclass(frozen=True)
class Contest:
    """The errors of one field or quantity on one dataset, or else the losses there.

    Attributes:
        baselines: The error of each, or None for one that does not apply.
        measure: A relative error is held against what varies. A quantity without a spread has an absolute one.
    """

    dataset: str
    name: str
    model: float
    baselines: dict[str, float | None]
    measure: Measure

    @property
    def title(self) -> str:
        return f"{self.name}, in its own units" if self.measure == "absolute" else self.name

    def shown(self, error: float | None) -> str:
        if error is None:
            return ""
        return percent(error) if self.measure == "relative" else f"{error:.4g}"

    @property
    def winner(self) -> str | None:
        """The best baseline, if it is clearly better than the model."""
        errors = {name: error for name, error in self.baselines.items() if error is not None and math.isfinite(error)}
        best = min(errors, key=errors.__getitem__, default=None)
        rounding = _ROUNDING if self.measure == "relative" else 0
        return None if best is None or errors[best] >= (1 - _TIE) * self.model - rounding else best

    @property
    def explains_nothing(self) -> bool:
        """Whether the truth's own mean would be as good as the model."""
        return self.measure == "relative" and not self.model < 1 - _TIE


def percent(share: float) -> str:
    """Write a share in percent with three significant digits, so that a small one does not read as zero."""
    if not 1e-8 < share < 1e4:
        return f"{100 * share:.3g}%"
    return f"{np.format_float_positional(100 * share, precision=3, fractional=False, trim='-')}%"


def contests(summary: Mapping[str, Any]) -> list[Contest]:
    """Return those of the quantities, then of the fields. A run that scores neither has its losses compared."""
    return [*_of_quantities(summary), *_of_fields(summary)] or list(_of_losses(summary))


def _of_quantities(summary: Mapping[str, Any]) -> Iterator[Contest]:
    matches = [match for key in summary if (match := _QUANTITY.fullmatch(key))]
    shown = main_columns([match[2] for match in matches])
    for dataset, column in (match.groups() for match in matches if match[2] in shown):
        has_spread = f"baseline/{dataset}/nearest_case/quantity/{column}/centred_error" in summary
        score = f"{column}/centred_error" if has_spread else f"{column}/mae"
        if (model := _of_model(summary, f"quantity/{dataset}/{score}")) is not None:
            baselines = _of_baselines(summary, dataset, f"/quantity/{score}")
            yield Contest(dataset, column, model, baselines, "relative" if has_spread else "absolute")


def _of_fields(summary: Mapping[str, Any]) -> Iterator[Contest]:
    for dataset, place, field in (match.groups() for key in summary if (match := _FIELD.fullmatch(key))):
        score = f"{place}centred_l2/{field}"
        model = _of_model(summary, f"error/{dataset}/{score}")
        if model is not None and field != "overall" and not is_scored_by_grid(f"error/{dataset}/{score}", summary):
            baselines = _of_baselines(summary, dataset, f"/error/{score}")
            yield Contest(dataset, place + field.removeprefix("field:"), model, baselines, "relative")


def _of_losses(summary: Mapping[str, Any]) -> Iterator[Contest]:
    for dataset in (match[1] for key in summary if (match := _LOSS.fullmatch(key))):
        if (model := _of_model(summary, f"loss/{dataset}/x_hat")) is not None:
            yield Contest(dataset, "its loss", model, _of_baselines(summary, dataset, ""), "loss")


def _of_model(summary: Mapping[str, Any], key: str) -> float | None:
    """Return the model's score. With other weights or a label, its key has a further part."""
    if key in summary:
        return summary[key]
    return next((value for longer, value in summary.items() if longer.startswith(f"{key}/")), None)


def _of_baselines(summary: Mapping[str, Any], dataset: str, ending: str) -> dict[str, float | None]:
    return {who: summary.get(f"baseline/{dataset}/{who}{ending}") for who in BASELINES}


def verdicts(rows: Sequence[Contest]) -> list[str]:
    """Say for each dataset which baselines win, and where the model has learnt nothing."""
    sentences = []
    for dataset in dict.fromkeys(row.dataset for row in rows):
        of_dataset = [row for row in rows if row.dataset == dataset]
        for who, words in BASELINES.items():
            if won := [row.name for row in of_dataset if row.winner == who]:
                sentences.append(f"On {dataset}, {words} beats the model in {listed(won)}.")
        if unexplained := [row.name for row in of_dataset if row.explains_nothing]:
            sentences.append(f"On {dataset}, the model is no better than a constant in {listed(unexplained)}.")
        elif not any(row.winner for row in of_dataset):
            sentences.append(f"On {dataset}, no baseline beats the model.")
    return sentences
