"""Solved cases that the others contradict, as one does that has not converged or states the wrong parameters.

Such a case may also be right, where the physics jumps. So it stays in, and the answers that rest on it are doubted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from eddyform.fields.moments import Doubles
from eddyform.quantities.gaussian_process import GaussianProcess, fit_leaving_each_out

_CASES_FOR_A_SUSPECT, _MOST_SUSPECTS = 15, 3
_UNLIKELY = 2.5  # deviations of the process
_MOST = 0.9  # of the cases: those whose errors are usual
_GAP = 4.0  # between the error of a suspect and the largest of the other cases
_NEGLIGIBLE, _LEAST_ERROR = 0.2, 0.02  # of the deviation of the values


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
        expected = self.process(known, new)
        gaps = (values / expected).clamp(min=1e-30).log() if self.process.sign else values - expected
        return gaps.abs() / self.error


def find_suspects(names: Sequence[str], parameters: Doubles, values: Doubles) -> Suspects | None:
    """Return the few cases that a process of the others misses by far more than any other of the ``values`` [M].

    Errors count in the process's uncertainty, since it misses a sound case in a corner by more than one amid others.
    """
    rest, rows, known = values.copy(), [], torch.from_numpy(parameters)
    found: Suspects | None = None
    _, errors, uncertainties = fit_leaving_each_out(parameters, rest)
    for _ in range(min(np.isfinite(values).sum() // _CASES_FOR_A_SUSPECT, _MOST_SUSPECTS)):
        if np.nanmax(errors / uncertainties) < _UNLIKELY:
            break
        rows.append(int(np.nanargmax(errors / uncertainties)))
        rest[rows] = np.nan
        process, errors, uncertainties = fit_leaving_each_out(parameters, rest)
        levels = np.log(np.abs(rest)) if process.sign else rest
        spread, usual_error = np.nanstd(levels), np.nanquantile(errors, _MOST)
        # Noise, as in a force that is 0, contradicts nothing. Nor does a plastic strain that is 0 in most cases.
        if usual_error >= np.ptp(np.nanquantile(levels, [0.25, 0.75])) / 2:
            continue
        error = float(max(usual_error, _LEAST_ERROR * spread))
        tried = Suspects(cases=[names[row] for row in rows], process=process, error=error)
        gaps = error * tried.departures(torch.from_numpy(values[rows]), known, known[rows]).numpy()
        least = np.maximum(_GAP * np.nanmax(errors / uncertainties) * uncertainties[rows], _NEGLIGIBLE * spread)
        # Not all need be wrong: a sound case in a rough corner may have hidden a wrong one.
        if len(wrong := list(compress(tried.cases, gaps > least))) > (len(found.cases) if found else 0):
            found = replace(tried, cases=wrong)
    return found
