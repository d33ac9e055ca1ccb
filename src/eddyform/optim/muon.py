"""Muon (Jordan et al. 2024), with its step scaled to AdamW's size (Liu et al. 2025)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from eddyform.core.schema import NonNegativeFloat, PositiveFloat, Rate
from eddyform.optim.algorithms import as_real
from eddyform.optim.uncompiled import UncompiledOptimizer

_NARROWEST = 16
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAM_RMS = 0.2


class Muon(UncompiledOptimizer):
    """Steps along the orthogonalised momentum of each weight matrix or kernel, so that no direction dominates.

    Vectors, and matrices with a side under 16 such as a first or last layer, take AdamW's step with ``betas``. One
    ``lr`` suits both. torch's own Muon refuses those, and kernels too.
    """

    def __init__(
        self,
        params: ParamsT,
        *,
        lr: float = 1e-3,
        momentum: Rate = 0.95,
        betas: tuple[Rate, Rate] = (0.9, 0.99),
        eps: PositiveFloat = 1e-8,
        weight_decay: NonNegativeFloat = 0.0,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        assert closure is None
        for group in self.param_groups:
            by_shape: dict[torch.Size | None, list[Tensor]] = {}
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                wide = parameter.ndim > 1 and min(parameter.flatten(1).shape) >= _NARROWEST
                by_shape.setdefault(parameter.shape if wide else None, []).append(parameter)
                if not (state := self.state[parameter]):
                    squares = parameter.new_zeros(0 if wide else parameter.shape)
                    state |= {"step": 0, "exp_avg": torch.zeros_like(parameter), "exp_avg_sq": squares}
                state["step"] += 1
            for shape, parameters in by_shape.items():
                if group["weight_decay"]:
                    torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
                take_step = self._adam if shape is None else self._muon
                take_step(parameters, group)

    def _muon(self, parameters: Sequence[Any], group: Mapping[str, Any]) -> None:
        """Step matrices of one shape together, because most of a small matrix's cost is the call."""
        gradients = [parameter.grad for parameter in parameters]
        momenta = [self.state[parameter]["exp_avg"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        ahead = torch.stack(torch._foreach_lerp(gradients, momenta, group["momentum"])).flatten(2)
        size = group["lr"] * _ADAM_RMS * max(ahead.shape[1:]) ** 0.5
        for parameter, step in zip(parameters, orthogonalised(ahead), strict=True):
            parameter.sub_(step.reshape(parameter.shape), alpha=size)

    def _adam(self, parameters: list[Any], group: Mapping[str, Any]) -> None:
        first, second = group["betas"]
        steps = [self.state[parameter]["step"] for parameter in parameters]
        gradients = as_real([parameter.grad for parameter in parameters])
        means = as_real([self.state[parameter]["exp_avg"] for parameter in parameters])
        squares = as_real([self.state[parameter]["exp_avg_sq"] for parameter in parameters])
        torch._foreach_lerp_(means, gradients, 1 - first)
        torch._foreach_mul_(squares, second)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - second)
        scales = torch._foreach_sqrt(torch._foreach_div(squares, [1 - second**step for step in steps]))
        torch._foreach_add_(scales, group["eps"])
        sizes = [-group["lr"] / (1 - first**step) for step in steps]
        torch._foreach_addcdiv_(as_real(parameters), means, scales, sizes)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of ``matrices`` [K, m, n] near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _QUINTIC
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mH
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
