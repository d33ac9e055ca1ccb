"""What to minimise."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from eddyform.core.clock import Clock
from eddyform.data.batch import Batch
from eddyform.data.dataset import NO_DEMAND, Demand
from eddyform.data.neighbours import RadiusSearch
from eddyform.data.spec import DataSpec


@dataclass(frozen=True)
class Output:
    """
    Attributes:
        sums: [B] for each term: its loss, summed over each sample's elements; [B, C] for those in ``by_field``. Mask
            by multiplying with zero, so that every rank has the same terms and the same graph.
        info: A scalar for each of the objective's ``info_keys``.
        prediction: [Q, C], for callbacks that save it.
    """

    sums: dict[str, Tensor]
    info: dict[str, Tensor] = field(default_factory=dict)
    prediction: Tensor | None = None


class Objective(ABC):
    """Named loss terms. Its constructor's arguments are keys of the ``trainer:`` node.

    Training divides a term's sum by its count over the whole update, on all ranks; evaluation divides per sample.

    Attributes:
        weights: The terms and their weights in the total.
        by_field: The terms whose sums have a column for each field, so that they can be split.
        info_keys: Further scalars that ``forward`` reports.
        baseline_names: The keys that ``baselines`` can return.
        demand: What the built-in datasets add to their samples for it.
        search: How neighbours are found, in place of the datasets' own way.
    """

    weights: Mapping[str, float]
    by_field: tuple[str, ...] = ()
    info_keys: tuple[str, ...] = ()
    baseline_names: tuple[str, ...] = ()
    demand: Demand = NO_DEMAND
    search: RadiusSearch | None = None

    @abstractmethod
    def forward(self, model: nn.Module, batch: Batch, clock: Clock) -> Output: ...

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        """[B] for each term: how many elements its sum covers. The default is the size of the target."""
        return dict.fromkeys(self.weights, torch.tensor(batch.queries.sizes) * batch.target[0].numel())

    def prepare(self, batch: Batch) -> Batch:
        """Add what is best computed on the device, such as neighbour graphs."""
        return batch

    def baselines(self, batch: Batch) -> dict[str, Tensor]:
        """[B] for each trivial predictor: its mean loss per sample."""
        return {}

    def field_loss(self, prediction: Tensor, target: Tensor, batch: Batch) -> Tensor:
        """[Q, C] the loss at the batch's queries, by which rollouts are scored."""
        return (prediction - target).square()

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        """Raise ``SettingError`` if the objective cannot be computed for this model on this dataset."""
        return
