"""A Gaussian process for one number of a case, on the case's parameters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from eddyform.core.large import spaced_indices
from eddyform.fields.moments import Doubles

_MOST_CASES_FOR_SETTINGS = 200
_LEAST_RANGE = 1.2  # over a smaller factor, a logarithm is as good as a straight line
_LEAST_NOISE, _LEVEL = 1e-8, 10.0  # variances of standardised values
_TYPICAL_LENGTH, _LENGTH_SPREAD = 4.0, 1.5  # the log-normal prior of a length, in deviations of its parameter
_LEAST_NOISE_SHARE = 1e-11  # of the kernel, which keeps its matrix definite in doubles
_LOG_LIMIT = 7.0
_BEYOND_A_RANGE = 0.15


@dataclass(frozen=True, kw_only=True)
class GaussianProcess:
    """The kernel is a Matérn 5/2 with a length for each parameter, plus a linear one. All of it is plain numbers.

    Attributes:
        logged: [P] whether each parameter counts by its logarithm. It is then less ``centres``, and over ``lengths``.
        weights: [M] of the Matérn kernel at each known case, and ``slopes`` [P] with ``offset`` the linear part.
        sign: 1 or -1 if the process is of the logarithm of values that all have this sign, and else 0.
        noise: Its variance over that of the Matérn kernel. Without it, nothing is remote.
    """

    logged: Sequence[bool]
    centres: Sequence[float]
    lengths: Sequence[float]
    weights: Sequence[float]
    slopes: Sequence[float]
    offset: float
    sign: int
    noise: float | None = None

    def __call__(self, known: Tensor, new: Tensor) -> Tensor:
        """Return the values [B] at ``new`` parameters [B, P]. ``known`` [M, P] are those that it was fitted to."""
        floors = _floors(known)
        places, known = self._placed(new, floors), self._placed(known, floors)
        curved = _matern(places, known) @ new.new_tensor(self.weights)
        values = curved + places @ new.new_tensor(self.slopes) + self.offset
        return self.sign * values.exp() if self.sign else values

    def remoteness(self, known: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a function of new parameters [B, P]: how many times its usual error [B] is expected of the process.

        Its own uncertainty takes the response to be as smooth everywhere as among the ``known`` cases [M, P]. But a
        response that steepens does so towards a corner and at its extreme values, so both count as factors too.
        """
        if self.noise is None or not any(self.weights):
            return lambda new: torch.ones_like(new[:, 0])
        uncertainty = self._uncertainty(known, max(self.noise, _LEAST_NOISE_SHARE))
        values = self(known, known)[:, None]

        def at(new: Tensor) -> Tensor:
            # Outside the ranges it is the novelty that widens an interval.
            cornered = _squared_deviations(new.clamp(known.amin(dim=0), known.amax(dim=0)), known)
            extreme = _squared_deviations(self(known, new)[:, None], values).sqrt()
            return uncertainty(new) * (cornered.clamp(min=1) * extreme.clamp(min=1)).sqrt()

        return at

    def _uncertainty(self, known: Tensor, noise: float) -> Callable[[Tensor], Tensor]:
        """Return the process's deviation as a function: at least 1, which is its median at a case that is left out."""
        floors = _floors(known)
        places = self._placed(known, floors)[known.new_tensor(self.weights) != 0]
        root = torch.linalg.cholesky(_matern(places, places) + noise * torch.eye(len(places), dtype=places.dtype))
        usual = torch.cholesky_inverse(root).diagonal().reciprocal().median()

        def at(new: Tensor) -> Tensor:
            explained = torch.linalg.solve_triangular(root, _matern(places, self._placed(new, floors)), upper=False)
            return ((1 + noise - explained.square().sum(dim=0)) / usual).clamp(min=1).sqrt()

        return at

    def are_beyond(self, known: Tensor, new: Tensor) -> Tensor:
        """Mark [B, P] the values that are far below the ``known`` ones as a logarithm counts, however near to them."""
        return torch.tensor(self.logged, device=new.device) & (new < _floors(known))

    def _placed(self, parameters: Tensor, floors: Tensor) -> Tensor:
        """Below its floor a logarithm goes on as its tangent, since it has no value at zero."""
        above = parameters.maximum(floors)
        logged = torch.tensor(self.logged, device=parameters.device)
        parameters = torch.where(logged, above.log() + (parameters - above) / floors, parameters)
        return (parameters - parameters.new_tensor(self.centres)) / parameters.new_tensor(self.lengths)


def _matern(first: Tensor, second: Tensor) -> Tensor:
    """Return the kernel [A, B] between the places ``first`` [A, P] and ``second`` [B, P]."""
    distances = (5 * (first[:, None] - second).square().sum(dim=2) + 1e-30).sqrt()
    return (1 + distances + distances.square() / 3) * (-distances).exp()


def _squared_deviations(new: Tensor, known: Tensor) -> Tensor:
    """Return [B] the mean square of the rows ``new`` [B, P], in deviations of ``known`` [M, P] from their mean."""
    variances = known.var(dim=0)
    return torch.where(variances > 0, (new - known.mean(dim=0)).square() / variances, 0).mean(dim=1)


def _floors(known: Tensor) -> Tensor:
    """Return [P] the values that are below those of ``known`` [M, P] by a share of the range of their logarithms."""
    lowest, highest = (ends.clamp(min=1e-30) for ends in (known.amin(dim=0), known.amax(dim=0)))
    return lowest * (lowest / highest) ** _BEYOND_A_RANGE


def fit_process(parameters: Doubles, values: Doubles) -> GaussianProcess:
    """Fit ``values`` [M] to ``parameters`` [M, P]. A value that is NaN is not known.

    The parameters and the values each count as they are or by their logarithms, whichever makes the values likelier.
    """
    return _likeliest(parameters, values).process(np.isfinite(values))


def fit_leaving_each_out(parameters: Doubles, values: Doubles) -> tuple[GaussianProcess, Doubles, Doubles]:
    """Return the process, how far it misses each value [M] that is left out, and its own uncertainty [M] there.

    Both are of the values or of their logarithms, as the process counts. The error of an unknown value is NaN.
    """
    is_known, fit = np.isfinite(values), _likeliest(parameters, values)
    errors, uncertainties = np.full((2, len(values)), np.nan)
    errors[is_known], uncertainties[is_known] = fit.errors_left_out()
    uncertainties[~is_known] = fit.uncertainties(parameters[~is_known])
    return fit.process(is_known), errors, uncertainties


def _likeliest(parameters: Doubles, values: Doubles) -> "_Fit":
    is_known = np.isfinite(values)
    known = values[is_known]
    may_be_logged = (parameters.min(axis=0) > 0) & (parameters.max(axis=0) > _LEAST_RANGE * parameters.min(axis=0))
    ways_to_place = [np.zeros_like(may_be_logged), *([may_be_logged] if may_be_logged.any() else [])]
    signs = [0, *(sign for sign in (1, -1) if (sign * known > 0).all() and np.ptp(known) > 0)]
    fits = [_Fit(parameters[is_known], known, logged, sign) for logged in ways_to_place for sign in signs]
    return min(fits, key=lambda fit: fit.surprise)


class _Fit:
    """The likeliest settings for one choice of logarithms, and the ``surprise``: their negative log probability."""

    def __init__(self, parameters: Doubles, values: Doubles, logged: np.ndarray, sign: int) -> None:
        from scipy.optimize import minimize  # takes half a second to import

        self._logged, self._sign = logged, sign
        places = _with_logarithms(parameters, logged)
        self._centres, self._spreads = places.mean(axis=0), np.where(np.ptp(places, axis=0) > 0, places.std(axis=0), 1)
        self._places = (places - self._centres) / self._spreads
        targets = np.log(sign * values) if sign else values
        self._mean, self._deviation = float(targets.mean()), float(targets.std()) or 1.0
        self._targets = (targets - self._mean) / self._deviation

        rows = spaced_indices(len(values), _MOST_CASES_FOR_SETTINGS)
        count = places.shape[1]
        # The logarithms of the lengths, and of the variances of the Matérn part, the linear part and the noise.
        # From the first start alone, a slight curvature is often taken for noise.
        starts = [[math.log(_TYPICAL_LENGTH)] * count + [0.0, -1.0, -6.0], [3.0] * count + [1.0, -1.0, -14.0]]
        bounds = [(-3.0, _LOG_LIMIT)] * count + [(-2 * _LOG_LIMIT, _LOG_LIMIT)] * 2 + [(math.log(_LEAST_NOISE), 1.0)]
        arguments = self._places[rows], self._targets[rows]
        search = partial(minimize, _surprise, args=arguments, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-5)
        best = min(map(search, starts), key=lambda found: found.fun)
        self._settings = best.x
        # The densities of different transforms compare only as densities of the values themselves.
        self.surprise = float(best.fun) + len(rows) * math.log(self._deviation) + (targets[rows].sum() if sign else 0)

    def errors_left_out(self) -> tuple[Doubles, Doubles]:
        inverse = np.linalg.inv(_covariance(self._settings, self._places)[0])
        solved, precisions = np.abs(inverse @ self._targets), np.diag(inverse)
        return self._deviation * solved / precisions, self._deviation / np.sqrt(precisions)

    def uncertainties(self, parameters: Doubles) -> Doubles:
        """Return [B] the deviation that is expected of further values at ``parameters`` [B, P]."""
        new, count = (_with_logarithms(parameters, self._logged) - self._centres) / self._spreads, len(self._places)
        precisions = np.linalg.inv(_covariance(self._settings, np.vstack([self._places, new]))[0])[count:, count:]
        return self._deviation * np.sqrt(np.abs(np.linalg.inv(precisions).diagonal()))

    def process(self, is_known: np.ndarray) -> GaussianProcess:
        *lengths, curved, straight, noise = np.exp(self._settings)
        solved = np.linalg.solve(_covariance(self._settings, self._places)[0], self._targets) * self._deviation
        weights = np.zeros(len(is_known))
        weights[is_known] = curved * solved
        return GaussianProcess(
            logged=self._logged.tolist(),
            centres=self._centres.tolist(),
            lengths=(self._spreads * lengths).tolist(),
            weights=weights.tolist(),
            slopes=(straight * solved @ self._places * lengths).tolist(),
            offset=self._mean + _LEVEL * float(solved.sum()),
            sign=self._sign,
            noise=float(noise / curved),
        )


def _with_logarithms(parameters: Doubles, logged: np.ndarray) -> Doubles:
    return np.where(logged, np.log(parameters.clip(min=1e-30)), parameters)


def _covariance(settings: Doubles, places: Doubles) -> tuple[Doubles, list[Doubles]]:
    """Return the covariance [M, M] of the cases at ``places`` [M, P], and its derivative by each of the settings."""
    *lengths, curved, straight, noise = np.exp(settings)
    squares = [5 * np.square(np.subtract.outer(column, column)) for column in (places / lengths).T]
    distances = np.sqrt(sum(squares))
    decay = curved * np.exp(-distances)
    parts = [(1 + distances + distances**2 / 3) * decay, straight * places @ places.T, noise * np.eye(len(places))]
    slope = (1 + distances) * decay / 3
    return np.sum(parts, axis=0) + _LEVEL, [*(slope * square for square in squares), *parts]


def _surprise(settings: Doubles, places: Doubles, targets: Doubles) -> tuple[float, Doubles]:
    """Return the negative log probability of ``targets`` [M] and of the ``settings``, with its gradient by those."""
    covariance, derivatives = _covariance(settings, places)
    inverse = np.linalg.inv(covariance)
    solved = inverse @ targets
    misfit = inverse - np.outer(solved, solved)
    gradient = np.array([np.vdot(misfit, derivative) / 2 for derivative in derivatives])
    unusual = (settings[:-3] - math.log(_TYPICAL_LENGTH)) / _LENGTH_SPREAD
    gradient[:-3] += unusual / _LENGTH_SPREAD
    return float(targets @ solved + np.linalg.slogdet(covariance)[1] + unusual @ unusual) / 2, gradient
