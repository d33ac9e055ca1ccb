"""Samples cut from the cases of any source."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.core.seeding import Draw
from eddyform.data.areas import AREAS, mesh_areas
from eddyform.data.batch import Batch
from eddyform.data.dataset import Dataset, Demand
from eddyform.data.normalizer import Normalizer
from eddyform.data.points import Points
from eddyform.data.sampling import PointSampling
from eddyform.data.source import Source
from eddyform.data.spec import DataSpec

FUTURE_FEATURES = "features"
"""In ``Batch.extras``: [Q, F, T] the input-only fields at each later frame, where they change."""
LATER_FRAMES = "later"
"""In ``Batch.extras``: [Q, C, K] the frames after the target. Beyond the end of a case, the last repeats."""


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
        demand: Demand,
        weights: str | None = None,
    ) -> None:
        self.spec, self.cases = spec, list(steps)
        self._source, self._steps, self._sampling, self._weights = source, steps, sampling, weights
        self._starts = list(accumulate((1 if spec.trajectories else count for count in steps.values()), initial=0))
        self._areas: dict[str, Tensor | None] = {}
        self._from_start = demand.from_start
        self._with_areas = demand.areas and self._areas_of(self.cases[0]) is not None

    def __len__(self) -> int:
        return self._starts[-1]

    def sample(self, index: int, draw: Draw) -> Batch:
        spec, source = self.spec, self._source
        number = bisect_right(self._starts, index) - 1
        case, timestep = self.cases[number], index - self._starts[number]
        if self._from_start and torch.rand((), generator=draw.generator("start")) < self._from_start:
            timestep = 0
        positions = source.positions(case)
        inputs, queries = self._sampling.choose(len(positions), index, draw, self._point_weights(case, len(positions)))

        past = [max(step, 0) for step in range(timestep - spec.history + 1, timestep + 1)] or [0]
        ahead = self._steps[case] if spec.trajectories else spec.lookahead
        future = [min(timestep + step, self._steps[case]) for step in range(1, ahead + 1)] if spec.history else [0]
        size, before = len(positions), [self._frame(case, step, len(positions)) for step in past]

        def points(chosen: Tensor | None) -> Points:
            frames, values, features = [_take(frame, chosen) for frame in before], None, None
            if spec.history:
                encoded = [
                    self._encode(*each, spec.fields, spec.normalizer, case) for each in zip(frames, past, strict=True)
                ]
                values = _side_by_side(encoded)
            if spec.input_fields:
                features = self._encode(frames[-1], past[-1], spec.input_fields, spec.input_normalizer, case)
            return Points(spec.place(_take(positions, chosen)), values, (len(frames[0]),), features)

        known, extras = points(inputs), {}
        asked = known if queries is inputs else points(queries)
        changing = (spec.trajectories or len(future) > 1) and set(spec.input_fields) - set(source.static_fields)
        # Frame by frame, which stays within the cache and needs no memory beyond the result.
        target = torch.empty(len(future), len(asked.pos), len(spec.fields))
        features = torch.empty(len(future), len(asked.pos), len(spec.input_fields) if changing else 0)
        for place, step in enumerate(future):
            frame = _take(self._frame(case, step, size) if spec.history else before[0], queries)
            target[place] = self._encode(frame, step, spec.fields, spec.normalizer, case)
            if changing:
                features[place] = self._encode(frame, step, spec.input_fields, spec.input_normalizer, case)
        if changing:
            extras[FUTURE_FEATURES] = features.movedim(0, -1)
        if len(future) > 1 and not spec.trajectories:
            extras[LATER_FRAMES] = target[1:].movedim(0, -1)
        if self._with_areas:
            if (areas := self._areas_of(case)) is None:
                raise DataError(f"{source.origin}: {case} has no cells to weigh by, unlike {self.cases[0]}. Remove it.")
            extras[AREAS] = _take(areas, queries)
        clock = {"timestep": torch.tensor([timestep]), "num_timesteps": torch.tensor([self._steps[case]])}
        return Batch(
            inputs=known,
            queries=asked,
            target=target.movedim(0, -1) if spec.trajectories else target[0],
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

    def _encode(self, physical: Tensor, step: int, names: tuple[str, ...], normalizer: Normalizer, case: str) -> Tensor:
        """[N, all channels] -> [N, len(names)], normalised."""
        if names != self._source.fields:
            physical = physical[..., [self._source.fields.index(name) for name in names]]
        values = normalizer.encode(physical)
        if not math.isfinite(values.sum()):
            raise DataError(
                f"{self._source.origin}: frame {step} of {case} holds NaN or infinity, as stored or once "
                "normalised. Repair or remove the case."
            )
        return values

    def _areas_of(self, case: str) -> Tensor | None:
        if case not in self._areas:
            mesh = self._source.mesh(case)
            self._areas[case] = None if mesh is None else mesh_areas(mesh)
        return self._areas[case]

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
    """NumPy copies short rows several times faster than torch does."""
    if chosen is None or rows.dtype == torch.bfloat16:
        return rows if chosen is None else rows[chosen]
    return torch.from_numpy(rows.numpy().take(chosen.numpy(), axis=0))


def _side_by_side(frames: Sequence[Tensor]) -> Tensor:
    """[N, C] each -> [N, K * C]. Each row is copied as one item."""
    items = [frame.contiguous().numpy().view(f"V{frame.shape[1] * frame.itemsize}") for frame in frames]
    return torch.from_numpy(np.concatenate(items, axis=1).view(np.float32))
