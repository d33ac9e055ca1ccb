"""Losses with a value for each element. Summing and dividing is the loop's job, so batching cannot change a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Annotated, Literal

import torch
from torch import Tensor

from eddyform.batch.batch import AREAS, MEMBER, Batch
from eddyform.core.errors import DataError, SettingError
from eddyform.core.limits import MOST_MEMBERS
from eddyform.core.schema import Bounds, OfRole
from eddyform.geometry.mesh import estimate_areas

Loss = Callable[[Tensor, Tensor], Tensor]
"""(prediction, target) -> a tensor of the same shape."""

Members = Annotated[int, Bounds(at_least=2, at_most=MOST_MEMBERS)]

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
        """Return values [Q, C] whose mean over a sample is its loss."""


LossNode = Annotated[Loss | MeshLoss, OfRole("loss")]


class RelativeL2(MeshLoss):
    """|prediction - target| / |target| over all points and normalised fields of a sample.

    Faint samples then count as much as strong ones.
    """

    def __call__(self, prediction: Tensor, target: Tensor, batch: Batch) -> Tensor:
        errors, queries = (prediction - target).square(), batch.queries
        error = queries.mean_per_sample(errors.mean(dim=1)).clamp(min=_TINY).sqrt()
        size = queries.mean_per_sample(target.square().mean(dim=1)).clamp(min=_TINY).sqrt()
        # On a GPU, the backward pass of plain indexing adds up the points of a sample one by one.
        return errors / (error * size).index_select(0, queries.batch_index)[:, None]


class Crps(MeshLoss):
    """The continuous ranked probability score of ``members`` predictions, which trains an ensemble's spread too.

    It is their absolute error less half their mean distance from each other, and least if the truth is like one of
    them. The model needs `noise_dim`. Of a single prediction it is the absolute error.
    """

    def __init__(self, *, members: Members = 2) -> None:
        self.members = members

    def __call__(self, prediction: Tensor, target: Tensor, batch: Batch) -> Tensor:
        errors = (prediction - target).abs()
        if MEMBER not in batch.conditions:
            return errors
        members = prediction.unflatten(0, (self.members, -1))
        distances = (members[:, None] - members).abs().sum(dim=1).flatten(0, 1)
        return errors - distances / (2 * (self.members - 1))


class AreaWeighted(MeshLoss):
    """``loss_function``, by default the squared error, as a mean over space instead of over points.

    The weights are the sizes of the mesh's cells. Where the files have only points, they are estimated from the
    spacing of the queries, which fill ``dimensions``: by default all, but 2 for a surface in space.
    """

    def __init__(self, *, loss_function: LossNode | None = None, dimensions: Literal[1, 2, 3] | None = None) -> None:
        if isinstance(loss_function, Crps):
            raise SettingError("loss_function", "crps cannot be weighted. Give it directly.")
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


class ElementLoss:
    """A trainer's ``loss_function``, which its built-in terms share."""

    def __init__(self, function: LossNode | None) -> None:
        self.function = function or SquaredError()

    def on_points(self, prediction: Tensor, target: Tensor, batch: Batch) -> Tensor:
        """Return the loss [Q, C] at the batch's queries."""
        if prediction.shape != target.shape:
            raise DataError(f"the model returned shape {tuple(prediction.shape)} for {tuple(target.shape)} targets.")
        if isinstance(self.function, MeshLoss):
            return self.function(prediction.float(), target.float(), batch)
        return self.function(prediction.float(), target.float())

    def on_states(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Return the mean loss [B] of values that lie on no mesh. The squared error replaces a ``MeshLoss``."""
        loss = SquaredError() if isinstance(self.function, MeshLoss) else self.function
        precision = torch.promote_types(prediction.dtype, torch.float32)  # doubles keep a small error of a large value
        return loss(prediction.to(precision), target.to(precision)).flatten(1).mean(dim=1).float()
