"""A steady model's errors beside those of its baselines, and in words who wins."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eddyform.core.errors import listed
from eddyform.quantities.force import main_columns

BASELINES = {"nearest_case": "the nearest case", "regression": "a regression on the parameters"}

_FIELD = re.compile(r"baseline/([^/]+)/nearest_case/error/((?:.+/)?)relative_l2/(.+)")
_QUANTITY = re.compile(r"baseline/([^/]+)/nearest_case/quantity/(.+)/relative_error")
_OF_LOSS, _LOSS = re.compile(r"baseline/([^/]+)/nearest_case"), "its loss"
_TIE = 0.02  # a smaller share between two errors is no win


@dataclass(frozen=True)
class Contest:
    """The relative errors of one field or quantity on one dataset, or else the losses there.

    A baseline that does not apply has None.
    """

    dataset: str
    name: str
    model: float
    baselines: dict[str, float | None]

    def shown(self, error: float | None) -> str:
        if error is None:
            return ""
        return f"{error:.4g}" if self.name == _LOSS else f"{error:.2%}"

    @property
    def winner(self) -> str | None:
        """The best baseline, if it is clearly better than the model."""
        errors = {name: error for name, error in self.baselines.items() if error is not None}
        best = min(errors, key=errors.__getitem__)
        return None if errors[best] >= (1 - _TIE) * self.model else best


def contests(summary: Mapping[str, Any]) -> list[Contest]:
    """The quantities, then the fields. A run that scores neither has its losses compared."""
    quantities = [match for key in summary if (match := _QUANTITY.fullmatch(key))]
    shown = main_columns([match[2] for match in quantities])
    rows = [(m, m[2], f"quantity/{m[1]}/{m[2]}/relative_error") for m in quantities if m[2] in shown]
    fields = [match for key in summary if (match := _FIELD.fullmatch(key)) and match[3] != "overall"]
    rows += [(m, m[2] + m[3].removeprefix("field:"), f"error/{m[1]}/{m[2]}relative_l2/{m[3]}") for m in fields]
    if not rows:
        rows = [(match, _LOSS, f"loss/{match[1]}/x_hat") for key in summary if (match := _OF_LOSS.fullmatch(key))]
    found = []
    for match, name, key in rows:
        # With other weights or a label, the model's key has a further part.
        own = key if key in summary else next((each for each in summary if each.startswith(f"{key}/")), None)
        if own is not None:
            errors = {who: summary.get(match[0].replace("/nearest_case", f"/{who}", 1)) for who in BASELINES}
            found.append(Contest(match[1], name, summary[own], errors))
    return found


def verdicts(rows: Sequence[Contest]) -> list[str]:
    """Sentences for each dataset."""
    sentences = []
    for dataset in dict.fromkeys(row.dataset for row in rows):
        own = [row for row in rows if row.dataset == dataset]
        for who, words in BASELINES.items():
            if won := [row.name for row in own if row.winner == who]:
                sentences.append(f"On {dataset}, {words} beats the model in {listed(won)}.")
        if not any(row.winner for row in own):
            sentences.append(f"On {dataset}, no baseline beats the model.")
    return sentences
