"""The gradients of K loss terms, side by side."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import torch
from torch import Tensor, nn

STATISTICS = ("norm", "std", "kurtosis", "absmax", "absmean")
_CHUNK = 2**20


class Columns:
    """The trainable parameters of a module as one vector of P numbers."""

    def __init__(self, module: nn.Module) -> None:
        named = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        self.names, self.parameters = list(named), list(named.values())
        self.sizes = [parameter.numel() for parameter in self.parameters]
        linear = {id(p) for layer in module.modules() if isinstance(layer, nn.Linear) for p in layer.parameters()}
        self.is_linear = [id(parameter) in linear for parameter in self.parameters]

    def zeros(self, count: int) -> Tensor:
        """Return zeros [count, P]."""
        first = self.parameters[0]
        return first.new_zeros(count, sum(self.sizes), dtype=torch.promote_types(first.dtype, torch.float32))

    def add_gradients(self, losses: Iterable[Tensor], rows: Tensor) -> list[bool]:
        """Add each loss's gradient to its row. Returns, for each parameter, whether some loss depends on it."""
        reached = [False] * len(self.parameters)
        for loss, row in zip(losses, rows, strict=True):
            if loss.requires_grad:
                gradients = torch.autograd.grad(loss, self.parameters, retain_graph=True, allow_unused=True)
                for place, (gradient, part) in enumerate(zip(gradients, row.split(self.sizes), strict=True)):
                    if gradient is not None:
                        part += gradient.flatten()
                        reached[place] = True
        return reached

    def add_to_grads(self, direction: Tensor, reached: Sequence[bool]) -> None:
        """Add ``direction`` [P] to the gradients. A parameter that no loss reached keeps None, and is not stepped."""
        for parameter, part, is_reached in zip(self.parameters, direction.split(self.sizes), reached, strict=True):
            if is_reached:
                part = part.view_as(parameter).to(parameter.dtype)
                parameter.grad = part if parameter.grad is None else parameter.grad + part

    def select(self, rows: Tensor, chosen: Sequence[bool]) -> Tensor:
        """Return the columns of ``rows`` [K, P] that belong to the ``chosen`` parameters."""
        return torch.cat([rows[:, :0], *compress(rows.split(self.sizes, dim=1), chosen)], dim=1)


def gramian_of(rows: Tensor) -> Tensor:
    """[K, P] -> [K, K] in float64, where the squares of tiny gradients survive."""
    chunks = (chunk.double() for chunk in rows.split(_CHUNK, dim=1))
    return torch.stack([chunk @ chunk.T for chunk in chunks]).sum(dim=0).cpu()


def gramian_at(losses: Iterable[Tensor], representation: Tensor) -> Tensor:
    """Return the Gramian [K, K] of the gradients at one tensor. Nothing before that tensor is differentiated."""
    rows = []
    for loss in losses:
        gradient = None
        if loss.requires_grad:
            (gradient,) = torch.autograd.grad(loss, representation, retain_graph=True, allow_unused=True)
        rows.append(torch.zeros_like(representation) if gradient is None else gradient)
    return gramian_of(torch.stack(rows).flatten(1))


def cosines_of(gramian: Tensor) -> Tensor:
    """Return the cosines [K, K] between the gradients, with 0 where a gradient is zero."""
    norms = gramian.diagonal().sqrt()
    products = norms[:, None] * norms
    return torch.where(products == 0, 0.0, gramian / products).clamp(-1, 1)


def statistics_of(rows: Tensor) -> dict[str, Tensor]:
    """Return [K] for each of ``STATISTICS``. std divides by n - 1. kurtosis is 3 for a Gaussian, 0 for a constant."""
    table = []
    for row in rows:
        row = row.double()
        std = row.std(correction=min(len(row) - 1, 1))
        kurtosis = torch.where(std == 0, 0.0, ((row - row.mean()) / std).pow(4).mean())
        table.append(torch.stack([row.norm(), std, kurtosis, row.abs().max(), row.abs().mean()]))
    return dict(zip(STATISTICS, torch.stack(table, dim=1).cpu(), strict=True))


def gradient_statistics(loss: Tensor, module: nn.Module) -> dict[str, float]:
    """Return ``norm``, ``std``, ``kurtosis``, ``absmax`` and ``absmean`` of the gradient over all trainable parameters.

    It takes one backward pass, and leaves the graph and every ``grad`` as they were.
    """
    columns = Columns(module)
    rows = columns.zeros(1)
    columns.add_gradients([loss], rows)
    return {name: float(values) for name, values in statistics_of(rows).items()}


@dataclass(frozen=True)
class Terms:
    """What a balancer decides on: the whole update, on all ranks, without any loss scale.

    Attributes:
        losses: [K] in float64 on the host, like ``gramian`` [K, K].
        rows: [K, P] the gradients of the parameters in ``columns``. None at a shared representation.
    """

    losses: Tensor
    gramian: Tensor
    rows: Tensor | None = None
    columns: Columns | None = None

    @property
    def active(self) -> Tensor:
        """Mark [K] the terms that have a gradient at all."""
        return self.gramian.diagonal() > 0
