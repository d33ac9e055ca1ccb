"""``car_dataset``: UPT's arguments, units and split for the pressure on cars, mapped onto ``Windows``."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, SettingError
from eddyform.core.schema import GridSize, NonNegativeInt, ascending, only_with
from eddyform.core.seeding import Draw, derive_generator
from eddyform.datasets.access import DataAccess
from eddyform.datasets.dataset import Dataset
from eddyform.datasets.sampling import PointSampling, Ratio
from eddyform.datasets.windows import Windows
from eddyform.fields.normalizer import Normalizer
from eddyform.geometry.grid import Grid
from eddyform.upt.car_folder import CarFolder, Cars
from eddyform.upt.car_preprocessing import CAR_DOMAIN

logger = logging.getLogger(__name__)

_BOUNDS = ((0.0, 200.0),) * 3
_SMOKE_TEST_RESOLUTION = 16
_SOURCE = "Get Umetani and Bickel's mlcfd_data.zip, and run: eddyform preprocess RAW OUT."
_OFFICIAL_COUNT = 889


class CarDataset(Dataset):
    """The pressure on the surfaces of cars, in ``<global_root>/preprocessed/``. The input is the geometry alone.

    With all 889 cars the split is UPT's: 700 and 189. With fewer, every fifth is for ``test``, or the last of under
    five. ``grid_resolution`` adds the signed distance on a grid, and ``add_grid_positions`` its coordinates.
    """

    rules = (ascending("num_input_points_ratio"), only_with("add_grid_positions", "grid_resolution"))

    def __init__(
        self,
        *,
        access: DataAccess,
        split: Literal["train", "test", "all"] = "train",
        num_input_points_ratio: Ratio | tuple[Ratio, Ratio] | None = None,
        num_query_points_ratio: Ratio | None = None,
        grid_resolution: GridSize | None = None,
        add_grid_positions: bool = False,
        seed: NonNegativeInt | None = None,
        global_root: Path | None = None,
        local_root: Path | None = None,
    ) -> None:
        folder = access.locate("shapenet_car", "preprocessed", global_root, local_root, _SOURCE)
        self._cars: Cars = CarFolder(folder) if folder else _StandInCars()
        self._with_positions = add_grid_positions
        self._resolution = size = grid_resolution
        if size and access.smoke_test:
            size = min(size, _SMOKE_TEST_RESOLUTION)
        sampling = PointSampling(
            input_ratio=num_input_points_ratio, query_ratio=num_query_points_ratio, independent_queries=True, seed=seed
        )
        lows, units = zip(*((low, (high - low) / 200) for low, high in CAR_DOMAIN), strict=True)
        self.spec = DataSpec(
            fields=self._cars.channels,
            bounds=_BOUNDS,
            history=0,
            queries_are_inputs=sampling.queries_are_inputs,
            normalizer=Normalizer((-36.3099,), (48.5743,)),
            position_normalizer=Normalizer(lows, units),
            axes=("x", "y", "z"),
            grid=None if size is None else Grid.asked_for((size,) * 3, _BOUNDS),
            grid_channels=0 if size is None else 1 + 3 * add_grid_positions,
        )
        cases = _split(self._cars, split, is_smoke_test=access.smoke_test)
        self._windows = Windows(self._cars, dict.fromkeys(cases, 1), self.spec, sampling, cache=access.case_cache)
        self.record = {"cases": self._windows.cases}
        access.watch.add(self._cars.origin, self._windows.cases, self._cars.fingerprint)
        if grid_resolution is not None:  # before training starts
            self._cars.distances(self._windows.cases[0], grid_resolution)

    def __len__(self) -> int:
        return len(self._windows)

    def sample(self, index: int, draw: Draw) -> Batch:
        sample = self._windows.sample(index, draw)
        case = self._windows.cases[index]
        if not all(((points.pos > 0) & (points.pos < 200)).all() for points in (sample.inputs, sample.queries)):
            raise DataError(f"{self._cars.origin}: {case} leaves the domain {CAR_DOMAIN}. Move and scale it into that.")
        return sample if self.spec.grid is None else replace(sample, grid=self._filled(self.spec.grid, case))

    def _filled(self, grid: Grid, case: str) -> Grid:
        assert self._resolution is not None
        values = self._cars.distances(case, self._resolution)
        if values.shape != grid.shape:
            values = interpolate(values[None, None], grid.shape, mode="trilinear", align_corners=True)
        return grid.holding(values, with_positions=self._with_positions)


class _StandInCars(Cars):
    """Made-up cars for smoke tests: spheres in the middle of the domain, with the pressure of a potential flow."""

    origin = "stand-in data"

    def __init__(self) -> None:
        self._centre = torch.tensor(CAR_DOMAIN).mean(dim=1)
        self.cases = [f"param0/{number}" for number in range(10)]

    def positions(self, case: str) -> Tensor:
        return self._centre + self._radius(case) * self._normals(case)

    def frame(self, case: str, step: int) -> Tensor:
        return 60 * (1 - 2.25 * (1 - self._normals(case)[:, 2:].square()))

    def distances(self, case: str, resolution: int) -> Tensor:
        grid = Grid((resolution,) * 3, CAR_DOMAIN)
        return ((grid.positions() - self._centre).norm(dim=1) - self._radius(case)).reshape(grid.shape)

    def _radius(self, case: str) -> float:
        return 1 + 0.05 * self.cases.index(case)

    def _normals(self, case: str) -> Tensor:
        return torch.nn.functional.normalize(torch.randn(500, 3, generator=derive_generator("stand-in", case)), dim=1)


def _split(cars: Cars, split: str, *, is_smoke_test: bool) -> Sequence[str]:
    if split == "all":
        return cars.cases
    count = len(cars.cases)
    if count == 1:
        if split == "test" and not is_smoke_test:
            raise SettingError("split", f"{cars.origin} has one car, so none is held out. Add cars, or set split: all.")
        return cars.cases
    held_out = set(_OFFICIAL_TEST if count == _OFFICIAL_COUNT else range(4, count, 5) or [count - 1])
    if count != _OFFICIAL_COUNT and split == "test":
        mismatch = f"{cars.origin} has {count} cars and not {_OFFICIAL_COUNT}"
        logger.warning(f"{mismatch}, so the split is not the official one")
    return [case for place, case in enumerate(cars.cases) if (place in held_out) == (split == "test")]


# The places of the test cars among all, in the order of their names.
_OFFICIAL_TEST = (
    4, 5, 8, 11, 14, 15, 16, 21, 38, 41, 55, 62, 65, 72, 73, 81, 84, 87, 88, 96, 98, 99, 101, 108, 109, 111, 112, 113,
    114, 116, 118, 120, 121, 123, 129, 133, 134, 135, 140, 142, 155, 156, 162, 163, 168, 174, 177, 181, 182, 188, 189,
    190, 195, 203, 209, 210, 212, 216, 218, 222, 227, 229, 239, 250, 257, 259, 274, 294, 303, 316, 317, 318, 320, 333,
    334, 338, 341, 344, 346, 348, 349, 352, 353, 356, 363, 367, 373, 384, 385, 387, 399, 401, 407, 411, 412, 417, 427,
    445, 447, 462, 464, 474, 479, 495, 496, 500, 505, 508, 512, 515, 517, 518, 523, 525, 528, 531, 537, 542, 546, 547,
    550, 551, 555, 580, 584, 592, 602, 607, 615, 620, 623, 628, 631, 632, 641, 644, 645, 646, 650, 651, 653, 656, 658,
    662, 663, 664, 665, 669, 671, 676, 678, 699, 708, 713, 714, 720, 723, 725, 732, 734, 745, 746, 749, 758, 764, 765,
    767, 770, 773, 779, 786, 788, 790, 798, 805, 808, 809, 821, 828, 829, 836, 837, 840, 843, 849, 854, 876, 877, 878,
)  # fmt: skip
