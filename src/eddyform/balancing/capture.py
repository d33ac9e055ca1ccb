"""Watching a torchjd aggregator in a loop of your own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from torch import Tensor, nn

from eddyform.balancing.balancer import decision_along, decision_of
from eddyform.balancing.terms import gramian_of


@dataclass
class Captured:
    """Of the latest aggregation: each term's weight, and the cosine between the result and the plain mean."""

    weights: dict[str, float] = field(default_factory=dict)
    cosine: float | None = None


@contextmanager
def capture_weights(aggregator: nn.Module, names: Sequence[str], enabled: bool = True) -> Iterator[Captured]:
    """For an aggregator without weights, such as ConFIG, they are those that come closest to its result."""
    from torchjd.aggregation import GramianWeightedAggregator, WeightedAggregator

    captured, watched = Captured(), aggregator
    if isinstance(aggregator, WeightedAggregator):
        watched = (
            aggregator.gramian_weighting if isinstance(aggregator, GramianWeightedAggregator) else aggregator.weighting
        )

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

    handle = watched.register_forward_hook(note) if enabled else None
    try:
        yield captured
    finally:
        if handle is not None:
            handle.remove()
