"""Watching a torchjd aggregator in a loop of your own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from torch import Tensor, nn

from eddyform.balancing.balancer import decision_along, decision_of
from eddyform.balancing.terms import gramian_of


@dataclass
class Captured:
    """Each term's weight in the latest aggregation, and the cosine between its result and the plain mean."""

    weights: dict[str, float] = field(default_factory=dict)
    cosine: float | None = None


@contextmanager
def capture_weights(aggregator: nn.Module, names: Sequence[str], enabled: bool = True) -> Iterator[Captured]:
    """Record an aggregator's weights. For one that has none, such as ConFIG, record those closest to its result."""
    from torchjd.aggregation import GramianWeightedAggregator, WeightedAggregator

    captured, watched = Captured(), aggregator
    if isinstance(aggregator, GramianWeightedAggregator):
        watched = aggregator.gramian_weighting
    elif isinstance(aggregator, WeightedAggregator):
        watched = aggregator.weighting

    def note(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        matrix, output = inputs[0].detach(), output.detach()
        if len(matrix) != len(names):
            raise ValueError(f"the aggregator was given {len(matrix)} terms, but {len(names)} are named")
        gramian = matrix.double().cpu() if isinstance(aggregator, GramianWeightedAggregator) else gramian_of(matrix)
        if watched is aggregator:
            decision = decision_along(gramian, matrix, output)
        else:
            decision = decision_of(gramian, output.double().cpu())
        captured.weights, captured.cosine = dict(zip(names, decision.weights.tolist(), strict=True)), decision.cosine

    with watched.register_forward_hook(note) if enabled else nullcontext():
        yield captured
