"""A model's results in words: whether a baseline beats it, and how often its intervals hold."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from eddyform.core.errors import listed
from eddyform.quantities.declared import MAIN_COLUMNS
from eddyform.quantities.force import main_columns
from eddyform.report.headlines import is_scored_by_grid

BASELINES = {
    "mean_field": "the mean of the training cases",
    "nearest_case": "the nearest case",
    "regression": "a regression",
}

CONTEST_NOTE = (
    "A percentage is an error over the true variation: of a field within a case, or of a quantity between the cases."
    "\nAt 100% or more, a constant would do as well."
)

ANSWER_HEADER = ("model", "Gaussian process", "answer", "answered by")
ANSWER_NOTE = (
    "A percentage is a mean error over the variation between the cases. predict and export give the answer."
    "\nIts error includes that of choosing it, since each case is scored with the choice that the other folds made."
)

_FIELD = re.compile(r"baseline/([^/]+)/nearest_case/error/((?:.+/)?)centred_l2/(.+)")
_QUANTITY = re.compile(r"baseline/([^/]+)/nearest_case/quantity/(.+)/mae")
_LOSS = re.compile(r"baseline/([^/]+)/nearest_case")
_FEWEST_CASES = 3  # on fewer, who wins is chance
_TIE = 0.02  # a smaller share between two errors is no win
_ROUNDING = 1e-5  # nor is a smaller difference between two relative errors

Measure = Literal["relative", "absolute", "loss"]


@dataclass(frozen=True)
class Contest:
    """The errors of one field or quantity on one dataset, or else the losses there.

    Attributes:
        baselines: The error of each, or None for one that does not apply.
        measure: A relative error is over the truth's variation. A quantity that does not vary has an absolute error.
        cases: The number of cases in the dataset, if the run has recorded it.
    """

    dataset: str
    name: str
    model: float
    baselines: dict[str, float | None]
    measure: Measure
    cases: int | None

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
        if best is None or errors[best] >= (1 - _TIE) * self.model - rounding:
            return None
        return best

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
    """Return the contests of the quantities, then of the fields. A run that scores neither has its losses compared."""
    return [*_of_quantities(summary), *_of_fields(summary)] or list(_of_losses(summary))


def _matching(pattern: re.Pattern[str], summary: Mapping[str, Any]) -> list[tuple[str, ...]]:
    return [match.groups() for match in map(pattern.fullmatch, summary) if match]


def _of_quantities(summary: Mapping[str, Any]) -> Iterator[Contest]:
    scored = _matching(_QUANTITY, summary)
    shown = summary.get(MAIN_COLUMNS) or main_columns([column for _, column in scored])
    for dataset, column in scored:
        if column not in shown:
            continue
        varies = f"baseline/{dataset}/nearest_case/quantity/{column}/centred_error" in summary
        score = f"{column}/centred_error" if varies else f"{column}/mae"
        keys = (f"quantity/{dataset}/{score}", f"/quantity/{score}")
        yield from _contest(summary, dataset, column, *keys, "relative" if varies else "absolute")


def _of_fields(summary: Mapping[str, Any]) -> Iterator[Contest]:
    for dataset, place, field in _matching(_FIELD, summary):
        score = f"{place}centred_l2/{field}"
        key = f"error/{dataset}/{score}"
        if field != "overall" and not is_scored_by_grid(key, summary):
            name = place + field.removeprefix("field:")
            yield from _contest(summary, dataset, name, key, f"/error/{score}", "relative")


def _of_losses(summary: Mapping[str, Any]) -> Iterator[Contest]:
    for (dataset,) in _matching(_LOSS, summary):
        yield from _contest(summary, dataset, "its loss", f"loss/{dataset}/x_hat", "", "loss")


def _contest(
    summary: Mapping[str, Any], dataset: str, name: str, model_key: str, baseline_ending: str, measure: Measure
) -> Iterator[Contest]:
    """Yield the contest, if the model has that score. With other weights or a label, its key has a further part."""
    keys = [model_key] if model_key in summary else [key for key in summary if key.startswith(f"{model_key}/")]
    if keys:
        baselines = {baseline: summary.get(f"baseline/{dataset}/{baseline}{baseline_ending}") for baseline in BASELINES}
        yield Contest(dataset, name, summary[keys[0]], baselines, measure, summary.get(f"ds_stats/{dataset}/len"))


def verdicts(rows: Sequence[Contest]) -> list[str]:
    """Say for each dataset which baselines win, and where the model has learnt nothing."""
    sentences = []
    for dataset in dict.fromkeys(row.dataset for row in rows):
        of_dataset = [row for row in rows if row.dataset == dataset]
        cases = of_dataset[0].cases
        if cases is not None and cases < _FEWEST_CASES:
            sentences.append(
                f"{dataset} has {cases} {'case' if cases == 1 else 'cases'}, too few to say whether the model or a "
                f"baseline is better. That needs at least {_FEWEST_CASES}."
            )
            continue
        for baseline, words in BASELINES.items():
            if won := [row.name for row in of_dataset if row.winner == baseline]:
                sentences.append(f"On {dataset}, {words} beats the model in {listed(won)}.")
        if unexplained := [row.name for row in of_dataset if row.explains_nothing]:
            sentences.append(f"On {dataset}, the model is no better than a constant in {listed(unexplained)}.")
        elif not any(row.winner for row in of_dataset):
            sentences.append(f"On {dataset}, no baseline beats the model.")
    return sentences


def coverage_sentences(coverage: Mapping[str, Any]) -> list[str]:
    """Explain which cases and weights a table of ``coverage`` is of, and how to read it."""
    level, count = f"{100 * coverage['level']:g}%", coverage["cases"]
    if coverage["were_fitted"]:
        folds = f", in {coverage['folds']} folds" if coverage.get("folds", 1) > 1 else ""
        origin = (
            f"The {level} intervals were fitted on {count} cases{folds}. "
            "Each case is checked here against intervals from "
            f"the others, so the coverage is near {level} by design. eddyform evaluate --data checks them on new cases."
        )
    else:
        origin = f"This is how often the {level} intervals hold on {count} other cases."
    if weights := coverage.get("weights"):
        name = " ".join(filter(None, (weights["checkpoint"], weights["average"])))
        origin += f" They are for the weights '{name}' of update {weights['update']}."
    novel = f"Beyond the trusted novelty: {listed(coverage['novel']) or 'no case'}."
    sentences = [origin, f"A field's interval holds in a case if it covers {level} of the values. {novel}"]
    if suspects := coverage.get("suspects"):
        sentences.append(f"The other cases contradict {listed(suspects)}. Answers that rest on those are doubtful.")
    return sentences


def answer_rows(coverage: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """Return the cells of each main quantity under ``ANSWER_HEADER``, if a Gaussian process has competed."""
    rows = []
    for name, row in coverage.get("answers", {}).items():
        if name in coverage[MAIN_COLUMNS]:
            share = row.get("share")
            both = "its formula" if share is None else f"both, {share:.0%} process"
            errors = [percent(row[basis]) if basis in row else "" for basis in ("model", "process", "best")]
            rows.append((name, *errors, {0: "the model", 1: "the process"}.get(share, both)))
    return rows


def coverage_lines(coverage: Mapping[str, Any]) -> list[str]:
    """Return what a command prints of a ``coverage``. The last table says what answers each quantity."""
    rows = {name: coverage["quantities"][name] for name in coverage[MAIN_COLUMNS]} | coverage["fields"]
    cells = [
        (name, f"{row['coverage']:.0%}", f"{row['mean_width']:.4g}", f"{row['mean_error']:.4g}")
        for name, row in rows.items()
    ]
    lines = [*text_table("intervals", ("holds", "mean width", "mean error"), cells), *coverage_sentences(coverage)]
    if answers := answer_rows(coverage):
        lines += [*text_table(f"errors on {coverage['cases']} unseen cases", ANSWER_HEADER, answers), ANSWER_NOTE]
    return lines


def text_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table. The first cell of each row is its name, which is indented under the ``title``."""
    lines = [(title, *columns), *((f"  {name}", *cells) for name, *cells in rows)]
    name_width = max(len(line[0]) for line in lines)
    cell_width = max(12, *(len(cell) for _, *cells in lines for cell in cells)) + 2
    return [
        (name.ljust(name_width) + "".join(cell.rjust(cell_width) for cell in cells)).rstrip() for name, *cells in lines
    ]
