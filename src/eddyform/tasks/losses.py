"""Element-wise losses. Summing and dividing is the loop's job, so that batching cannot change the result."""

from collections.abc import Callable
from typing import Annotated

from torch import Tensor

from eddyform.core.schema import OfRole

Loss = Callable[[Tensor, Tensor], Tensor]
"""(prediction, target) -> a tensor of the same shape."""


class SquaredError:
    """(prediction - target)^2"""

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).square()


class AbsoluteError:
    """|prediction - target|"""

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).abs()


def elementwise(*, loss_function: Annotated[Loss, OfRole("loss")]) -> Loss:
    """The inner loss. Every loss here is element-wise, so it may also be given directly."""
    return loss_function
