"""Which points of a mesh a sample sees, and at which it is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.core.errors import Problem, SettingError
from eddyform.core.schema import Bounds
from eddyform.core.seeding import PREDICTION_DRAW, Draw
from eddyform.core.shuffling import leading_rows, leading_rows_in_turn
from eddyform.datasets.dataset import WHOLE_TRAJECTORY

Ratio = Annotated[float, Bounds(above=0, at_most=1)]


def trajectories_have_no_queries(arguments: Mapping[str, Any]) -> Problem | None:
    if arguments["input_frames"] == WHOLE_TRAJECTORY and arguments["num_query_points"] is not None:
        return Problem(("num_query_points",), "whole trajectories are scored at their input points. Remove this.")
    return None


def only_trajectories_start_late(arguments: Mapping[str, Any]) -> Problem | None:
    if arguments["start_frame"] and arguments["input_frames"] != WHOLE_TRAJECTORY:
        return Problem(("start_frame",), "is for rollouts. Set input_frames: whole_trajectory, or remove this.")
    return None


def checked_start(start_frame: int, steps: int, *, is_smoke_test: bool) -> int:
    """The first frame of trajectories that end after ``steps`` steps. A smoke test has few, and takes what is left."""
    if start_frame >= steps and not is_smoke_test:
        raise SettingError("start_frame", f"the cases end at frame {steps}, so nothing follows. Choose an earlier one.")
    return min(start_frame, steps - 1)


@dataclass(frozen=True, kw_only=True)
class PointSampling:
    """Counts that exceed a mesh take all of it.

    Attributes:
        inputs: A count, or a range of counts.
        input_ratio: Their number as a fraction of the mesh.
        queries: A count. They are the leading points of the input permutation unless ``independent_queries``.
        query_ratio: Their number as a fraction of the mesh.
        coupled: The queries are exactly the inputs.
        seed: Makes the choice of points a fixed function of the sample index, the same in every epoch.
        unscored_seed: The ``seed`` of samples that are not scored, where there is no other.
    """

    inputs: int | tuple[int, int] | None = None
    input_ratio: float | tuple[float, float] | None = None
    queries: int | None = None
    query_ratio: float | None = None
    independent_queries: bool = False
    coupled: bool = False
    seed: int | None = None
    unscored_seed: int | None = None

    @property
    def queries_are_inputs(self) -> bool:
        if self.coupled or {self.input_ratio, self.inputs, self.queries, self.query_ratio} == {None}:
            return True
        return self.queries is not None and self.inputs == self.queries and not self.independent_queries

    def choose(self, size: int, index: int, draw: Draw, weights: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        """Indices of the inputs and of the queries among ``size`` points. None means all, in order."""
        count = self._input_count(size, draw)
        queries = self.queries if self.query_ratio is None else max(int(size * self.query_ratio), 1)
        if draw.is_whole or (count is None and queries is None):
            return None, None
        seed = self.seed if self.seed is not None or draw.is_scored else self.unscored_seed
        own_seed = draw.seed("points") if seed is None else index + seed
        if draw.is_scored and seed is None and count is not None and weights is None:
            inputs = scored_inputs(size, count)
            if self.queries_are_inputs or queries is None:
                return inputs, inputs if self.queries_are_inputs else None
            if self.independent_queries or inputs is None:
                return inputs, leading_rows(size, queries, own_seed)
            own_seed = PREDICTION_DRAW.seed("points")
        if self.independent_queries and not self.coupled and queries is not None:
            first, second = _orders(size, [count or 0, queries], own_seed, weights)
            return None if count is None else first[:count], second
        (order,) = _orders(size, [max(count or 0, queries or 0)], own_seed, weights)
        inputs = None if count is None else order[:count]
        if self.coupled or queries is None:
            return inputs, inputs if self.coupled else None
        return inputs, order[:queries]

    def _input_count(self, size: int, draw: Draw) -> int | None:
        if isinstance(self.input_ratio, tuple):
            low, high = (max(int(size * ratio), 1) for ratio in self.input_ratio)
        elif isinstance(self.inputs, tuple):
            low, high = self.inputs
        else:
            return self.inputs if self.input_ratio is None else max(int(size * self.input_ratio), 1)
        # Neighbouring samples take mirrored counts, so every even batch has the same total and memory stays level.
        offset = int(torch.randint(max(high - low, 1), (), generator=draw.paired().generator("count")))
        return low + offset if draw.position % 2 else high - offset


def _orders(size: int, counts: Sequence[int], seed: int, weights: Tensor | None) -> list[Tensor]:
    """The first rows of one random order for each of ``counts``. Only the first order follows the ``weights``."""
    if weights is None:
        return leading_rows_in_turn(size, counts, seed)
    generator = torch.Generator().manual_seed(seed)
    weighted = torch.multinomial(weights, int(weights.count_nonzero()), generator=generator)
    return [weighted[: counts[0]], *(torch.randperm(size, generator=generator)[:count] for count in counts[1:])]


def scored_inputs(size: int, count: int | None) -> Tensor | None:
    """The ``count`` of ``size`` points that a model is given in evaluations and predictions alike. None means all."""
    if count is None or count >= size:
        return None
    return leading_rows(size, count, PREDICTION_DRAW.seed("points"))


def region_rows(spec: DataSpec, name: str, size: int, draw: Draw) -> Tensor | None:
    """Those points of a further region that training draws. Scores and predictions are on all of them."""
    if draw.is_scored or spec.num_inputs is None:
        return None
    return leading_rows(size, spec.num_inputs, draw.seed(f"points of {name}"))
