"""Samples cut from the trajectories of any source."""

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.core.seeding import Draw
from eddyform.data.batch import Batch, Points
from eddyform.data.dataset import Dataset, DataSpec
from eddyform.data.sampling import PointSampling
from eddyform.data.source import Source


class Windows(Dataset):
    """With T steps per case, sample i is step i % T of case i // T: ``history`` frames in, the next frame out.

    Before the first frame, that frame repeats. With ``spec.trajectories``, sample i is all of case i instead.
    """

    def __init__(
        self, source: Source, cases: Sequence[str], spec: DataSpec, sampling: PointSampling, weights: str | None = None
    ) -> None:
        self.spec = spec
        self._source = source
        self._cases = cases
        self._sampling = sampling
        self._weights = weights

    def __len__(self) -> int:
        return len(self._cases) * (1 if self.spec.trajectories else self.spec.num_timesteps)

    def sample(self, index: int, draw: Draw) -> Batch:
        spec, source = self.spec, self._source
        number, timestep = (index, 0) if spec.trajectories else divmod(index, spec.num_timesteps)
        case = self._cases[number]
        positions = source.positions(case)
        inputs, queries = self._sampling.choose(len(positions), index, draw, self._point_weights(case, len(positions)))

        past = [max(step, 0) for step in range(timestep - spec.history + 1, timestep + 1)]
        future = range(1, spec.num_timesteps + 1) if spec.trajectories else [timestep + 1]
        history = torch.stack([self._frame(case, step, len(positions)) for step in past], dim=1)
        target = torch.stack([_take(self._frame(case, step, len(positions)), queries) for step in future], dim=1)
        target = rearrange(self._encode(target, case, future), "q t c -> q c t")

        def points(chosen: Tensor | None) -> Points:
            values = rearrange(self._encode(_take(history, chosen), case, past), "n k c -> n (k c)")
            return Points(_take(positions, chosen), values, (len(values),))

        known = points(inputs)
        conditions = {name: torch.tensor([value]) for name, value in source.parameters(case).items()}
        return Batch(
            inputs=known,
            queries=known if queries is inputs else points(queries),
            target=target if spec.trajectories else target[..., 0],
            conditions=conditions | {"timestep": torch.tensor([timestep])},
        )

    def _frame(self, case: str, step: int, size: int) -> Tensor:
        values = self._source.frame(case, step)
        if len(values) != size:
            raise DataError(
                f"{self._source.origin}: frame {step} of {case} has {len(values)} points, but its mesh has {size}. "
                "Repair or remove the case."
            )
        return values

    def _encode(self, physical: Tensor, case: str, steps: Sequence[int]) -> Tensor:
        """[N, len(steps), C], normalised."""
        values = self.spec.normalizer.encode(physical)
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
