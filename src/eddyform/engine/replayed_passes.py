"""The forward and the backward pass of a micro-batch as one CUDA graph."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from eddyform.balancing.terms import Columns
from eddyform.batch.batch import Batch
from eddyform.core.clock import Clock
from eddyform.core.cuda_graphs import Replayed
from eddyform.engine.precision import Precision
from eddyform.tasks.objective import Objective

logger = logging.getLogger(__name__)

_CALLS_BEFORE_JUDGING = 100


def flat_gradient(grads: Sequence[Tensor | None], parameters: Sequence[Tensor]) -> Tensor:
    """Join the gradients to one vector, with zeros for a parameter that has none."""
    pairs = zip(grads, parameters, strict=True)
    return torch.cat([(torch.zeros_like(parameter) if grad is None else grad).flatten() for grad, parameter in pairs])


class ReplayedPasses:
    """``sums`` is the objective as a module: from a batch and the clock to the terms' sums and the values to log."""

    def __init__(self, sums: nn.Module, objective: Objective, precision: Precision, device: torch.device) -> None:
        self._sums, self._objective, self._precision = sums, objective, precision
        self._columns, self._replayed = Columns(sums), Replayed(self._differentiated, sums, device)
        self._clock: Clock | None = None

    def backward(self, batch: Batch, clock: Clock, factors: Tensor) -> Tensor:
        """Add the gradient of the sums, times ``factors`` [terms], to the parameters'. Returns the values to log."""
        self._clock, replayed = clock, self._replayed
        values, gradient, reached = replayed(batch, factors, phase=self._objective.phase(clock))
        self._columns.add_to_grads(gradient, reached)
        if replayed.calls == _CALLS_BEFORE_JUDGING and 2 * replayed.replays < replayed.calls:
            logger.warning(
                f"cuda_graphs replayed only {replayed.replays} of the first {replayed.calls} micro-batches. It needs "
                "the same numbers of points and edges in each, and no callback that watches modules"
            )
        return values

    def _differentiated(self, batch: Batch, factors: Tensor) -> tuple[Tensor, Tensor, list[bool]]:
        """The gradients come as one vector, which a single kernel copies out of the graph."""
        with self._precision.autocast():
            sums, values = self._sums(batch, self._clock)
        parameters = self._columns.parameters
        grads = torch.autograd.grad((torch.stack(sums) * factors).sum(), parameters, allow_unused=True)
        return values, flat_gradient(grads, parameters), [grad is not None for grad in grads]
