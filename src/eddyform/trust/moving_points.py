"""Whether a mesh is the one that a POD expects of its parameters, by what the POD missed in cross-validation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from eddyform.core.large import spaced_indices
from eddyform.geometry.points import Points
from eddyform.geometry.search.nearest import nearest
from eddyform.layers.regression import ModalRegression

_MOST_CASES, _NEAR_CASES, _MOST_POINTS = 40, 2, 4096
_SMALL_STEP, _LEAST_CHANGE, _UNREADABLE = 0.01, 0.05, 0.5  # in deviations of a parameter
_LEAST_STRAIN, _STRAIN_WITHOUT_RESIDUALS = 0.005, 0.02


class MovingPoints:
    """The regression of a mesh's ``places`` near the standardised ``parameters`` [P] of one case."""

    def __init__(self, places: ModalRegression, parameters: Tensor) -> None:
        self._places, self._parameters = places, parameters.to(places.cases)
        self._rows = spaced_indices(len(places.residuals), _MOST_CASES)
        if self._rows:
            distances = ((places.cases - self._parameters) / places.lengths).norm(dim=1)
            self._rows += distances.argsort()[:_NEAR_CASES].tolist()

    def other_parameter(self, pos: Tensor, names: Sequence[str]) -> tuple[str, str] | None:
        """Return one of the parameters' ``names``, and whether the points ``pos`` [N, D] need it greater or smaller.

        A thickness moves the points far less than a length, and an angle steeply at one end of its range. So each
        parameter has its own tolerance, for a change that is measured by how the points follow it there.
        """
        places, parameters = self._places, self._parameters
        offsets = places.modes.double() @ (pos.to(parameters).flatten() - places(parameters[None])[0])
        slopes, readable = self._slopes(parameters), list(range(len(parameters)))
        known = [(self._slopes(places.cases[row]), places.residuals[row]) for row in self._rows]
        while readable and known:
            misread = torch.stack([residual @ torch.linalg.pinv(own[readable]) for own, residual in known])
            tolerances = _LEAST_CHANGE + _tolerated(misread.abs())
            if tolerances.max() > _UNREADABLE:
                del readable[int(tolerances.argmax())]
                continue
            changes = offsets @ torch.linalg.pinv(slopes[readable])
            excess, worst = (changes.abs() / tolerances).max(dim=0)
            side = "greater" if changes[worst] > 0 else "smaller"
            return (names[readable[int(worst)]], side) if excess > 1 else None
        return None

    def undue_strain(self, expected: Tensor, pos: Tensor, rounding: float) -> float | None:
        """Return how far the distances between near points differ from the ``expected`` [N, D], if that is too far.

        A narrow gap can be far too narrow while every point is close to its place.
        """
        places, rows = self._places, torch.tensor(spaced_indices(len(pos), _MOST_POINTS))
        everywhere, chosen = (Points(at, None, (len(at),)) for at in (expected, expected[rows]))
        near = nearest(everywhere, chosen, min(3 ** pos.shape[1], len(pos)))[:, 1:]
        lengths = (expected[near] - expected[rows, None]).norm(dim=2)

        def strain_of(points: Tensor) -> Tensor:
            changes = (points[near] - points[rows, None]).norm(dim=2) - lengths
            return (changes / (lengths + rounding)).square().mean().sqrt()

        tolerance = _STRAIN_WITHOUT_RESIDUALS + 2 * float(places.error / places.spread)
        if self._rows:
            missed = ((places.residuals[row].float() @ places.modes).cpu().reshape(pos.shape) for row in self._rows)
            usual = torch.stack([strain_of(expected + offsets) for offsets in missed])
            tolerance = min(tolerance, _LEAST_STRAIN + float(_tolerated(usual)))
        return strain if (strain := float(strain_of(pos))) > tolerance else None

    def _slopes(self, parameters: Tensor) -> Tensor:
        """[P] -> [P, K] the derivatives of the modes' coefficients."""
        steps = _SMALL_STEP * torch.eye(len(parameters), dtype=parameters.dtype, device=parameters.device)
        higher, lower = (self._places.coefficients(parameters + side * steps) for side in (1, -1))
        return (higher - lower) / (2 * _SMALL_STEP)


def _tolerated(errors: Tensor) -> Tensor:
    """[M, ...] -> [...]. The largest count only nearby, as in a corner, or where a case states a wrong value."""
    return (3 * errors[:-_NEAR_CASES].quantile(0.9, dim=0)).maximum(errors[-_NEAR_CASES:].amax(dim=0))
