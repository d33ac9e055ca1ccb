"""``formula_dataset``: points in a box, for a problem that is given by its equations and not by simulations."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import torch

from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError, suggest
from eddyform.core.limits import MOST_SAMPLES
from eddyform.core.schema import Bounds, Tokens
from eddyform.core.seeding import Draw, derive_generator
from eddyform.datasets.dataset import Dataset
from eddyform.fields.formula import Formula, computed, parameters_in
from eddyform.fields.meaning import Meaning
from eddyform.geometry.points import Points

_BOUNDARY = "boundary"


class FormulaDataset(Dataset):
    """Each sample has ``num_points`` new random points within ``bounds``, which is [low, high] for each axis.

    Further ``num_boundary_points`` lie on its sides, where the flag `boundary` is 1. ``fields`` are formulas of x, y
    and z: the solution that a run is scored against, or 0 where none is known. Nothing is normalised.
    """

    def __init__(
        self,
        *,
        bounds: Sequence[tuple[float, float]],
        fields: Mapping[str, Formula],
        num_points: Tokens = 128,
        num_boundary_points: Tokens = 128,
        num_samples: Annotated[int, Bounds(at_least=1, at_most=MOST_SAMPLES)] = 1000,
    ) -> None:
        if not (1 <= len(bounds) <= 3 and all(low < high for low, high in bounds)):
            raise SettingError("bounds", "needs [low, high] for each of one to three axes, such as [[0, 1], [0, 2]].")
        if not fields:
            raise SettingError("fields", "is empty. Name what is to be predicted, such as {u: 0}.")
        axes = tuple("xyz"[: len(bounds)])
        for name, formula in fields.items():
            if unknown := [variable for variable in parameters_in(formula) if variable not in axes]:
                raise SettingError("fields", f"{name}: '{unknown[0]}' is no axis. {suggest('', axes)}")
        self.spec = DataSpec(
            fields=tuple(fields),
            bounds=tuple(bounds),
            history=0,
            axes=axes,
            queries_are_inputs=True,
            categories={_BOUNDARY: 2},
        )
        self._formulas, self._counts, self._samples = fields, (num_points, num_boundary_points), num_samples

    def __len__(self) -> int:
        return self._samples

    def sample(self, index: int, draw: Draw) -> Batch:
        generator = derive_generator("box", index) if draw.is_scored else draw.generator("points")
        inside, on_sides = (torch.rand(count, self.spec.ndim, generator=generator) for count in self._counts)
        low, high = torch.tensor(self.spec.bounds).unbind(dim=1)
        # A side is drawn as often as it is large, which is the box's volume over its extent across that side.
        axes = torch.multinomial(1 / (high - low), len(on_sides), replacement=True, generator=generator)[:, None]
        on_sides = on_sides.scatter(1, axes, on_sides.gather(1, axes).round())
        points = Points(low.lerp(high, torch.cat([inside, on_sides])), None, (sum(self._counts),))
        flags = (torch.arange(len(points.pos)) >= len(inside)).long()
        points = points.with_field(_BOUNDARY, flags, Meaning(num_categories=2))
        clock = {"timestep": torch.tensor([0]), "num_timesteps": torch.tensor([1])}
        coordinates = dict(zip(self.spec.axes, points.pos.unbind(dim=1), strict=True))
        fields = [computed(formula, coordinates, points.pos[:, 0]) for formula in self._formulas.values()]
        return Batch(points, points, torch.stack(fields, dim=1), conditions=clock)
