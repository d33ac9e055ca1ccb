"""Optimizers that torch does not have."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from eddyform.core.schema import NonNegativeFloat, PositiveFloat, Rate
from eddyform.optim.uncompiled import UncompiledOptimizer


def as_real(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return views in which a complex number is two real ones, which is how torch's Adam steps complex weights."""
    return [torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor for tensor in tensors]


class Lion(UncompiledOptimizer):
    """Steps by the sign of a momentum (Chen et al. 2023, Symbolic Discovery of Optimization Algorithms)."""

    def __init__(
        self,
        params: ParamsT,
        *,
        lr: float = 1e-4,
        betas: tuple[Rate, Rate] = (0.9, 0.99),
        weight_decay: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        assert closure is None
        for group in self.param_groups:
            for_step, for_momentum = group["betas"]
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            if not parameters:
                continue
            for parameter in parameters:
                if not self.state[parameter]:
                    self.state[parameter]["exp_avg"] = torch.zeros_like(parameter)
            gradients = as_real([parameter.grad for parameter in parameters])
            momenta = as_real([self.state[parameter]["exp_avg"] for parameter in parameters])
            signs = torch._foreach_lerp(momenta, gradients, 1 - for_step)
            torch._foreach_sign_(signs)
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(as_real(parameters), signs, alpha=group["lr"])
            torch._foreach_lerp_(momenta, gradients, 1 - for_momentum)


class Lars(UncompiledOptimizer):
    """SGD with momentum whose step is scaled to each weight matrix's norm (You et al. 2017).

    Biases and other one-dimensional parameters take plain steps.
    """

    def __init__(
        self,
        params: ParamsT,
        *,
        lr: float = 1.0,
        momentum: Rate = 0.9,
        weight_decay: NonNegativeFloat = 0.0,
        trust_coefficient: PositiveFloat = 0.001,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "trust": trust_coefficient}
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        assert closure is None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                direction = parameter.grad.add(parameter, alpha=group["weight_decay"])
                if parameter.ndim > 1:
                    size, length = parameter.norm(), direction.norm()
                    direction *= torch.where((size > 0) & (length > 0), group["trust"] * size / length, 1.0)
                state = self.state[parameter]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(parameter)
                parameter.sub_(state["momentum_buffer"].mul_(group["momentum"]).add_(direction), alpha=group["lr"])
