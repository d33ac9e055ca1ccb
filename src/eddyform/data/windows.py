"""Samples cut from the cases of any source."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate

import torch
from einops import rearrange
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.core.seeding import Draw
from eddyform.data.batch import Batch
from eddyform.data.dataset import Dataset
from eddyform.data.normalizer import Normalizer
from eddyform.data.points import Points
from eddyform.data.sampling import PointSampling
from eddyform.data.source import Source
from eddyform.data.spec import DataSpec

FUTURE_FEATURES = "features"
"""In ``Batch.extras``: [Q, F, T] the input-only fields at each later frame, where they change."""


class Windows(Dataset):
    """``history`` frames in, the next frame out, for each step of each case. Before the first frame, it repeats.

    With ``spec.trajectories`` a sample is a whole case instead, and so it is for steady data, which has no history.
    ``steps`` has the cases, with the number of steps to take from each.
    """

    def __init__(
        self,
        source: Source,
        steps: Mapping[str, int],
        spec: DataSpec,
        sampling: PointSampling,
        weights: str | None = None,
    ) -> None:
        self.spec, self.cases = spec, list(steps)
        self._source, self._steps, self._sampling, self._weights = source, steps, sampling, weights
        self._starts = list(accumulate((1 if spec.trajectories else count for count in steps.values()), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def sample(self, index: int, draw: Draw) -> Batch:
        spec, source = self.spec, self._source
        number = bisect_right(self._starts, index) - 1
        case, timestep = self.cases[number], index - self._starts[number]
        positions = source.positions(case)
        inputs, queries = self._sampling.choose(len(positions), index, draw, self._point_weights(case, len(positions)))

        past = [max(step, 0) for step in range(timestep - spec.history + 1, timestep + 1)] or [0]
        future = range(1, self._steps[case] + 1) if spec.trajectories else [timestep + 1] if spec.history else [0]
        before = torch.stack([self._frame(case, step, len(positions)) for step in past], dim=1)
        after = _take(before, queries)
        if spec.history:
            after = torch.stack([_take(self._frame(case, step, len(positions)), queries) for step in future], dim=1)

        def points(chosen: Tensor | None) -> Points:
            frames, values, features = _take(before, chosen), None, None
            if spec.history:
                values = rearrange(self._encode(frames, spec.fields, spec.normalizer, case, past), "n k c -> n (k c)")
            if spec.input_fields:
                features = self._encode(frames, spec.input_fields, spec.input_normalizer, case, past)[:, -1]
            return Points(spec.place(_take(positions, chosen)), values, (len(frames),), features)

        known, extras = points(inputs), {}
        target = rearrange(self._encode(after, spec.fields, spec.normalizer, case, future), "q t c -> q c t")
        if spec.trajectories and set(spec.input_fields) - set(source.static_fields):
            features = self._encode(after, spec.input_fields, spec.input_normalizer, case, future)
            extras[FUTURE_FEATURES] = rearrange(features, "q t f -> q f t")
        clock = {"timestep": torch.tensor([timestep]), "num_timesteps": torch.tensor([self._steps[case]])}
        return Batch(
            inputs=known,
            queries=known if queries is inputs else points(queries),
            target=target if spec.trajectories else target[..., 0],
            conditions=spec.conditions(source.parameters(case) if spec.parameters else {}) | clock,
            extras=extras,
        )

    def _frame(self, case: str, step: int, size: int) -> Tensor:
        values = self._source.frame(case, step)
        if len(values) != size:
            raise DataError(
                f"{self._source.origin}: frame {step} of {case} has {len(values)} points, but its mesh has {size}. "
                "Repair or remove the case."
            )
        return values

    def _encode(
        self, physical: Tensor, names: tuple[str, ...], normalizer: Normalizer, case: str, steps: Sequence[int]
    ) -> Tensor:
        """[N, len(steps), all channels] -> [N, len(steps), len(names)], normalised."""
        if names != self._source.fields:
            physical = physical[..., [self._source.fields.index(name) for name in names]]
        values = normalizer.encode(physical)
        if not values.sum().isfinite():
            step = steps[int(values.isfinite().all(dim=2).all(dim=0).int().argmin())]
            raise DataError(
                f"{self._source.origin}: frame {step} of {case} holds NaN or infinity, as stored or once "
                "normalised. Repair or remove the case."
            )
        return values

    def _point_weights(self, case: str, size: int) -> Tensor | None:
        if self._weights is None:
            return None
        weights = self._source.sampling_weights(case, self._weights)
        if weights.shape != (size,) or not (weights.isfinite().all() and weights.min() >= 0 and weights.max() > 0):
            raise DataError(
                f"{self._source.origin}: the sampling weights '{self._weights}' of {case} must be {size} finite "
                "numbers, none negative and not all zero."
            )
        return weights


def _take(rows: Tensor, chosen: Tensor | None) -> Tensor:
    return rows if chosen is None else rows.index_select(0, chosen)
