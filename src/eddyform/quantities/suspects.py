"""Solved cases that the others contradict, as one does that has not converged or states the wrong parameters.

Such a case may also be right, where the physics jumps. So it stays in, and the answers that rest on it are doubted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from eddyform.fields.moments import Doubles
from eddyform.quantities.gaussian_process import GaussianProcess, fit_leaving_each_out

_CASES_FOR_A_SUSPECT, _MOST_SUSPECTS = 15, 3
_UNLIKELY = 2.5  # deviations of the process
_GAP = 4.0  # between the error of a suspect and the largest of the other cases
_NEGLIGIBLE = 0.05  # of the deviation of the values


@dataclass(frozen=True, kw_only=True)
class Suspects:
    """Some ``cases``, the ``process`` of all the others, and its largest ``error`` on one of those that is left out."""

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
    """Return the few cases that a process of the others misses by far more than any other of the ``values`` [M]."""
    rest, rows = values.copy(), []
    _, _, deviations = fit_leaving_each_out(parameters, rest)
    for _ in range(min(np.isfinite(values).sum() // _CASES_FOR_A_SUSPECT, _MOST_SUSPECTS)):
        if np.nanmax(deviations) < _UNLIKELY:
            return None
        rows.append(int(np.nanargmax(deviations)))
        rest[rows] = np.nan
        process, errors, deviations = fit_leaving_each_out(parameters, rest)
        spread = np.nanstd(np.log(np.abs(rest)) if process.sign else rest)
        if not spread > 0:  # as for a plastic strain that is 0 in all cases but one
            return None
        error = float(max(np.nanmax(errors), _NEGLIGIBLE * spread))
        suspects = Suspects(cases=[names[row] for row in rows], process=process, error=error)
        known = torch.from_numpy(parameters)
        departures = suspects.departures(torch.from_numpy(values[rows]), known, known[rows])
        if error < spread and (departures > _GAP).all():  # Noise, as in a force that is 0, contradicts nothing.
            return suspects
    return None
