"""Solved cases that the others contradict, as one does that has not converged or states the wrong parameters.

Such a case may also be right, where the physics jumps. So it stays in, and the answers that rest on it are doubted.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from eddyform.fields.moments import Doubles
from eddyform.quantities.gaussian_process import GaussianProcess, fit_leaving_each_out

_FEWEST_CASES = 15
_UNLIKELY = 2.5  # deviations of the process
_MOST = 0.9  # of the cases: those whose errors are usual
_LEAST_ERROR = 0.02  # of the deviation of the values


@dataclass(frozen=True, kw_only=True)
class _Search:
    """It tries one case in ``one_in``, up to ``most``.

    A suspect is off by ``factor`` times as much as any other case, and by ``least`` deviations of the values.
    """

    one_in: int
    most: int
    factor: float
    least: float


_BY_PARAMETERS = _Search(one_in=15, most=3, factor=4, least=0.2)
_BY_FIELDS = _Search(one_in=6, most=6, factor=15, least=0.05)


@dataclass(frozen=True, kw_only=True)
class Suspects:
    """Some ``cases``, the ``process`` of all the others, and its usual ``error`` on one of those that is left out."""

    cases: Sequence[str]
    process: GaussianProcess
    error: float

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "process": GaussianProcess(**stored["process"])})

    def departures(self, values: Tensor, known: Tensor, new: Tensor) -> Tensor:
        """Return [B] how far the ``values`` at ``new`` parameters [B, P] are from the process, in its ``error``."""
        return _gaps(self.process, values, known, new) / self.error


def find_suspects(
    names: Sequence[str], parameters: Doubles, values: Doubles, also: Collection[int] = ()
) -> Suspects | None:
    """Return the cases whose ``values`` [M] the others contradict, and those in the rows ``also``."""
    wrong = {*_contradicted(parameters, values, _BY_PARAMETERS), *also}
    if not (rows := sorted(row for row in wrong if np.isfinite(values[row]))):
        return None
    rest = values.copy()
    rest[rows] = np.nan
    process, errors, _ = fit_leaving_each_out(parameters, rest)
    error = max(np.nanquantile(errors, _MOST), _LEAST_ERROR * np.nanstd(_levels(process, rest)))
    return Suspects(cases=[names[row] for row in rows], process=process, error=float(error)) if error > 0 else None


def unlike_their_fields(parameters: Doubles, of_fields: Sequence[Doubles], results: Doubles) -> list[int]:
    """Return the rows whose ``results`` [M] do not go with their own fields, as when two rows of a table are swapped.

    The quantity ``of_fields`` [M] that says most about a result foretells it far better than the ``parameters`` do.
    """
    is_known = np.isfinite(results)

    def usual_error(inputs: Doubles) -> float:
        centred = inputs[is_known] - inputs[is_known].mean(axis=0)
        terms = np.column_stack([np.ones(len(centred)), centred / np.abs(centred).max(axis=0).clip(min=1e-300)])
        slopes = np.linalg.lstsq(terms, results[is_known], rcond=None)[0]
        return float(np.median(np.abs(terms @ slopes - results[is_known])))

    candidates = [np.column_stack([parameters, column]) for column in of_fields if np.isfinite(column).all()]
    return _contradicted(min(candidates, key=usual_error), results, _BY_FIELDS) if candidates else []


def _contradicted(inputs: Doubles, values: Doubles, search: _Search) -> list[int]:
    """Return the few rows that a process of the others misses by far more than any other of the ``values`` [M].

    Errors count in the process's uncertainty, since it misses a sound case in a corner by more than one amid others.
    """
    count = np.isfinite(values).sum()
    if count < _FEWEST_CASES:
        return []
    rest, tried, wrong = values.copy(), list[int](), list[int]()
    known = torch.from_numpy(inputs)
    _, errors, uncertainties = fit_leaving_each_out(inputs, rest)
    for _ in range(min(count // search.one_in, search.most)):
        if np.nanmax(errors / uncertainties) < _UNLIKELY:
            break
        tried.append(int(np.nanargmax(errors / uncertainties)))
        rest[tried] = np.nan
        process, errors, uncertainties = fit_leaving_each_out(inputs, rest)
        levels = _levels(process, rest)
        # Noise, as in a force that is 0, contradicts nothing. Nor does a plastic strain that is 0 in most cases.
        if np.nanquantile(errors, _MOST) >= np.ptp(np.nanquantile(levels, [0.25, 0.75])) / 2:
            continue
        gaps = _gaps(process, torch.from_numpy(values[tried]), known, known[tried]).numpy()
        least = search.factor * np.nanmax(errors / uncertainties) * uncertainties[tried]
        least = least.clip(min=search.least * np.nanstd(levels))
        # Not all need be wrong: a sound case in a rough corner may have hidden a wrong one.
        wrong = max(wrong, list(compress(tried, gaps > least)), key=len)
    return wrong


def _levels(process: GaussianProcess, values: Doubles) -> Doubles:
    return np.log(np.abs(values)) if process.sign else values


def _gaps(process: GaussianProcess, values: Tensor, known: Tensor, new: Tensor) -> Tensor:
    expected = process(known, new)
    return ((values / expected).clamp(min=1e-30).log() if process.sign else values - expected).abs()
