"""Regression on the parameters of a case, of one number or of a whole field by its POD modes."""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

_MOST_MODES = 100
_LEFT_OUT = 1e-5  # a mode below this share of the strongest is left out
_STEPS, _LEAST_NOISE = 25, 1e-10


class ModalRegression(nn.Module):
    """Rows [Y] as their mean plus modes, whose coefficients are a kernel regression on P parameters.

    The kernel is a Matérn 5/2 with a length for each parameter, plus a linear one. The lengths and the noise are those
    under which each case is best predicted from the others. The buffers are empty until ``fit``, or until it is loaded.

    With ``loads``, so many further parameters come last, and the rows are exactly linear in those.

    Attributes:
        spread: The root mean square of the rows about their mean.
        error: The root mean square of the error in cross-validation.
        residuals: [M, K] those errors, as coefficients of the modes.
    """

    cases: Tensor
    lengths: Tensor
    weights: Tensor
    modes: Tensor
    mean: Tensor
    spread: Tensor
    error: Tensor
    residuals: Tensor

    def __init__(self, loads: int = 0) -> None:
        super().__init__()
        self._loads = loads
        for name in ("cases", "lengths", "weights", "modes", "mean", "spread", "error", "residuals"):
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(_take_shapes)

    def fit(self, parameters: Tensor, rows: Tensor) -> None:
        """Fit the ``rows`` [M, Y] of M cases to their standardised ``parameters`` [M, P]."""
        self.cases, self.mean = parameters.double(), rows.double().mean(dim=0) * (not self._loads)
        centred = rows.double() - self.mean
        # By way of the M x M products, since a field has far more values than there are cases.
        energies, directions = torch.linalg.eigh(centred @ centred.T)
        kept = (energies > _LEFT_OUT**2 * energies[-1].clamp(min=1e-200)).nonzero()[-_MOST_MODES:, 0]
        coefficients = directions[:, kept] * energies[kept].sqrt()
        self.modes = (directions[:, kept].T @ centred / energies[kept, None].sqrt()).float()
        self.lengths, noise = _best_kernel(self.cases, coefficients, self._loads)
        self.weights, self.residuals = _solved(self.cases, coefficients, self.lengths, noise)
        lost = (centred.square().sum() - coefficients.square().sum()).clamp(min=0)
        self.spread = centred.square().mean().sqrt()
        self.error = ((self.residuals.square().sum() + lost) / rows.numel()).sqrt()

    def forward(self, parameters: Tensor) -> Tensor:
        """[B, P] -> [B, Y] in float64."""
        return self.mean + self.coefficients(parameters) @ self.modes.double()

    def coefficients(self, parameters: Tensor) -> Tensor:
        """[B, P] -> [B, K] of the modes."""
        return _kernel(parameters.double(), self.cases, self.lengths) @ self.weights


def _take_shapes(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, buffer in list(module.named_buffers()):
        if prefix + name in state:
            setattr(module, name, torch.empty_like(state[prefix + name], device=buffer.device))


def _kernel(first: Tensor, second: Tensor, lengths: Tensor) -> Tensor:
    """[A, P] and [M, P] -> [A, M]. The parameters that have no length are loads."""
    count = lengths.shape[0]
    if first.shape[1] > count:
        return _kernel(first[:, :count], second[:, :count], lengths) * (first[:, count:] @ second[:, count:].T)
    first, second = first / lengths, second / lengths
    squares = first.square().sum(dim=1)[:, None] + second.square().sum(dim=1) - 2 * first @ second.T
    distances = (5 * squares.clamp(min=1e-20)).sqrt()
    return (1 + distances + distances.square() / 3) * (-distances).exp() + 1 + first @ second.T


def _solved(cases: Tensor, values: Tensor, lengths: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights [M, K], and each case's error [M, K] when it is left out, which has a closed form."""
    inverse = torch.linalg.inv(_kernel(cases, cases, lengths) + noise * torch.eye(len(cases), dtype=cases.dtype))
    weights = inverse @ values
    return weights, weights / inverse.diagonal()[:, None]


def _best_kernel(cases: Tensor, values: Tensor, loads: int) -> tuple[Tensor, Tensor]:
    """Return the lengths [P] and the noise under which each case is best predicted from the other cases."""

    def settings(raw: Tensor) -> tuple[Tensor, Tensor]:
        # Within these bounds, from a hundredth to a hundred deviations, the matrix can be inverted.
        return (4.6 * (raw[1:] / 4.6).tanh()).exp(), _LEAST_NOISE + raw[0].clamp(max=10).exp()

    def error(raw: Tensor) -> Tensor:
        return (_solved(cases, values, *settings(raw))[1].square().sum(dim=1) + 1e-30).sqrt().mean().log()

    # The last are for rows that are nearly linear, as the points of a mesh mostly are.
    guesses = [*product((-16, -8, -2), (-1, 0.5, 2)), *product([-22], (2, 4, 8))]
    starts = [cases.new_tensor([noise, *[length] * (cases.shape[1] - loads)]) for noise, length in guesses]
    if len(cases) < 3 or not values.shape[1]:
        return settings(starts[1])
    best = min(starts, key=lambda raw: float(error(raw)))
    with torch.enable_grad():
        raw = best.clone().requires_grad_()
        search = torch.optim.LBFGS([raw], max_iter=_STEPS, tolerance_change=1e-4, line_search_fn="strong_wolfe")

        def step() -> Tensor:
            search.zero_grad()
            loss = error(raw)
            loss.backward()
            return loss

        search.step(step)
    return settings(raw.detach() if error(raw.detach()) < error(best) else best)
