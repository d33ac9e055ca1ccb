"""What to minimise."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from eddyform.batch.batch import Batch
from eddyform.batch.graphs import connect
from eddyform.batch.needs import NO_DEMAND, Demand, Needs, stated_needs, with_position_gradients
from eddyform.batch.spec import DataSpec
from eddyform.core.clock import Clock
from eddyform.datasets.particles import CONSTANT_VELOCITY

FIELD_ERROR, PARTICLE_ERROR = "x_hat", "target"
"""The terms that are the error of a single prediction, under the names that metric keys have for them."""


@dataclass(frozen=True)
class Output:
    """What an objective computes for a batch.

    Attributes:
        sums: [B] for each term: its loss, summed over each sample's elements; [B, C] for those in ``by_field``. Mask
            by multiplying with zero, so that every rank has the same terms and the same graph.
        info: A scalar for each of the objective's ``info_keys``.
        prediction: [Q, C], for callbacks that score or save it. Without it they call the model themselves.
        regions: The predictions on the further regions, by name.
    """

    sums: dict[str, Tensor]
    info: dict[str, Tensor] = field(default_factory=dict)
    prediction: Tensor | None = None
    regions: dict[str, Tensor] = field(default_factory=dict)


class Objective(ABC):
    """Named loss terms. Its constructor's arguments are keys of the ``trainer:`` node, and ``spec`` if it names that.

    Training divides a term's sum by its count over the whole update, on all ranks; evaluation divides per sample.

    Attributes:
        weights: The terms and their weights in the total.
        by_field: The terms whose sums have a column for each field, so that they can be split.
        info_keys: Further scalars that ``forward`` reports.
        baseline_names: The keys that ``baselines`` can return.
        demand: What the built-in datasets add to their samples for it.
        needs: What it asks of a batch, as a model does.
    """

    weights: Mapping[str, float]
    by_field: tuple[str, ...] = ()
    info_keys: tuple[str, ...] = ()
    baseline_names: tuple[str, ...] = ("persistence", "mean", "constant_velocity")
    demand: Demand = NO_DEMAND
    needs: Needs = Needs()

    @abstractmethod
    def forward(self, model: nn.Module, batch: Batch, clock: Clock) -> Output: ...

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        """Count [B] for each term the elements that its sum covers. The default is the size of the target."""
        return dict.fromkeys(self.weights, elements_of(batch))

    def phase(self, clock: Clock) -> object | None:
        """Return a value that is equal for any two clocks at which ``forward`` computes alike, or None if unknown."""
        return None

    def baselines(self, batch: Batch) -> dict[str, Tensor]:
        """Return each trivial prediction's loss per sample [B], in ``baseline_term`` or else in total."""
        if (trivial := trivial_prediction(batch)) is None:
            return {}
        name, guess = trivial
        sums = run_objective(self, _Fixed(guess).eval(), batch, Clock(0, len(batch), 1)).sums
        counts = {term: count.cpu().clamp(min=1) for term, count in self.counts(batch).items()}
        means = {term: sums[term].reshape(len(batch), -1).sum(dim=1).cpu() / counts[term] for term in sums}
        if term := baseline_term(self):
            return {name: means[term]}
        return {name: torch.stack([weight * means[term] for term, weight in self.weights.items()]).sum(dim=0)}

    def field_loss(self, prediction: Tensor, target: Tensor, batch: Batch) -> Tensor:
        """Return the loss [Q, C] at the batch's queries, by which rollouts are scored."""
        return (prediction - target).square()

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        """Raise ``SettingError`` if the objective cannot be computed for this model on this dataset."""
        return


def baseline_term(objective: Objective) -> str | None:
    """Return the one term that baselines are scored on, where the others are only aids to training."""
    return next((term for term in (FIELD_ERROR, PARTICLE_ERROR) if term in objective.weights), None)


def run_objective(objective: Objective, model: nn.Module, batch: Batch, clock: Clock) -> Output:
    """Call ``objective.forward`` with the edges that it needs, and with gradients by position if it needs those."""
    needs = stated_needs(objective)
    batch = connect(batch, (*stated_needs(model).edges, *needs.edges))
    if not needs.position_gradients:
        return objective.forward(model, batch, clock)
    with with_position_gradients(batch) as differentiable:
        output = objective.forward(model, differentiable, clock)
    if torch.is_grad_enabled():
        return output
    return replace(output, **tree_map_only(Tensor, Tensor.detach, vars(output)))


def trivial_prediction(batch: Batch) -> tuple[str, Tensor] | None:
    """Return the name and the values [Q, C] of the guess that a model has to beat, if the batch allows one."""
    if CONSTANT_VELOCITY in batch.queries.fields:
        return "constant_velocity", batch.queries.fields[CONSTANT_VELOCITY]
    if batch.inputs.values is None:
        return "mean", torch.zeros_like(batch.target)
    if batch.queries.values is None:
        return None
    return "persistence", batch.queries.values[:, -batch.target.shape[1] :]


class _Fixed(nn.Module):
    """Stands in for the model. Its answer has derivatives by position, which are zero."""

    def __init__(self, answer: Tensor) -> None:
        super().__init__()
        self._answer = answer

    def forward(self, batch: Batch) -> Tensor:
        return self._answer + 0 * batch.queries.pos.sin().sum(dim=1, keepdim=True)


def elements_of(batch: Batch) -> Tensor:
    """Return the size [B] of each sample's target."""
    return torch.tensor(batch.queries.sizes) * batch.target[0].numel()
