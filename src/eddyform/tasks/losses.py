"""Losses with a value for each element. Summing and dividing is the loop's job, so batching cannot change a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Annotated, Literal

from torch import Tensor

from eddyform.batch.batch import Batch
from eddyform.core.schema import OfRole
from eddyform.datasets.cutting import AREAS
from eddyform.geometry.mesh import estimate_areas

Loss = Callable[[Tensor, Tensor], Tensor]
"""(prediction, target) -> a tensor of the same shape."""

_TINY = 1e-12


class SquaredError:
    """(prediction - target)^2"""

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).square()


class AbsoluteError:
    """|prediction - target|"""

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).abs()


class MeshLoss(ABC):
    """A loss that has to know which points belong to a sample, or where they lie."""

    @abstractmethod
    def __call__(self, prediction: Tensor, target: Tensor, batch: Batch) -> Tensor:
        """[Q, C] whose mean over a sample is its loss."""


LossNode = Annotated[Loss | MeshLoss, OfRole("loss")]


class RelativeL2(MeshLoss):
    """|prediction - target| / |target| over all points and normalised fields of a sample.

    Faint samples then count as much as strong ones.
    """

    def __call__(self, prediction: Tensor, target: Tensor, batch: Batch) -> Tensor:
        errors, queries = (prediction - target).square(), batch.queries
        error, size = (
            queries.mean_per_sample(rows.mean(dim=1)).clamp(min=_TINY).sqrt() for rows in (errors, target.square())
        )
        return errors / (error * size)[queries.batch_index, None]


class AreaWeighted(MeshLoss):
    """``loss_function``, by default the squared error, as a mean over space instead of over points.

    The weights are the sizes of the mesh's cells. Where the files have only points, they are estimated from the
    spacing of the queries, which fill ``dimensions``: by default all, but 2 for a surface in space.
    """

    def __init__(self, *, loss_function: LossNode | None = None, dimensions: Literal[1, 2, 3] | None = None) -> None:
        self._inner, self._dimensions = loss_function or SquaredError(), dimensions

    def __call__(self, prediction: Tensor, target: Tensor, batch: Batch) -> Tensor:
        queries, areas = batch.queries, batch.queries.fields.get(AREAS)
        if areas is None:
            areas = batch.remembered(AREAS, lambda: estimate_areas(queries, batch.space, self._dimensions))
        weights = (areas / queries.mean_per_sample(areas)[queries.batch_index])[:, None]
        if isinstance(self._inner, MeshLoss):  # a norm takes its weights under the square
            return self._inner(prediction * weights.sqrt(), target * weights.sqrt(), batch)
        return self._inner(prediction, target) * weights


def elementwise(*, loss_function: LossNode) -> Loss | MeshLoss:
    """The inner loss, which may also be given directly."""
    return loss_function
