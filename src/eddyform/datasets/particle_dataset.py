"""``particle_dataset``: samples from trajectories in LagrangeBench's layout."""

import logging
import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec, Motion
from eddyform.core.errors import DataError, Problem, SettingError, suggest
from eddyform.core.limits import MOST_DEPTH
from eddyform.core.schema import (
    Bounds,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Width,
    ascending,
    exactly_one,
)
from eddyform.core.seeding import Draw, derive_generator
from eddyform.datasets.access import DataAccess
from eddyform.datasets.dataset import Dataset
from eddyform.datasets.particles import particle_sample, random_walk
from eddyform.fields.normalizer import Normalizer
from eddyform.fields.particles import is_wall
from eddyform.geometry.space import Space
from eddyform.sources.formats.lagrangebench import LagrangeBench, Metadata, Trajectories

logger = logging.getLogger(__name__)

_DOWNLOADS = "https://zenodo.org/records/10491868/files"
_FOLDERS = {
    "tgv2d": "2D_TGV_2500_10kevery100",
    "rpf2d": "2D_RPF_3200_20kevery100",
    "ldc2d": "2D_LDC_2708_10kevery100",
    "dam2d": "2D_DAM_5740_20kevery100",
    "tgv3d": "3D_TGV_8000_10kevery100",
    "rpf3d": "3D_RPF_8000_10kevery100",
    "ldc3d": "3D_LDC_8160_10kevery100",
}
_SMOKE_TEST_STEPS = 24
_STAND_IN_PARTICLES = 400


def _name_is_known(arguments: Mapping[str, Any]) -> Problem | None:
    if (name := arguments["name"]) not in (None, *_FOLDERS):
        return Problem(("name",), f"LagrangeBench has no '{name}'. {suggest(name, _FOLDERS)} Or give a path.")
    if arguments["path"] and (arguments["global_root"] or arguments["local_root"]):
        return Problem(("path",), "is the whole way to the data, so remove global_root and local_root.")
    return None


def _options_fit_the_samples(arguments: Mapping[str, Any]) -> Problem | None:
    rolls_out = _mode(arguments["split"], arguments["sample_type"]) != "single_steps"
    for key in ("num_input_points", "noise_std"):
        if rolls_out and arguments[key]:
            return Problem((key,), "is for single steps, and this dataset holds trajectories. Remove it.")
    if arguments["target"] == "acceleration" and arguments["num_input_points"]:
        return Problem(("num_input_points",), "an acceleration needs all particles. Remove this.")
    if arguments["target"] == "acceleration" and arguments["extra_frames"] and not rolls_out:
        return Problem(("extra_frames",), "an acceleration is for the next frame. Remove this.")
    if _mode(arguments["split"], arguments["sample_type"]) == "trajectory_pieces" and not arguments["extra_frames"]:
        return Problem(
            ("sample_type",),
            "trajectory_pieces cuts rollouts of extra_frames steps, which is 0. Set that, or use whole_trajectory for "
            "whole trajectories or single_steps for single steps.",
        )
    if arguments["num_nearest"] != 1 and arguments["graph_mode"] != "nearest":
        return Problem(("num_nearest",), "has no effect without graph_mode: nearest. Set that, or remove this.")
    return None


def _mode(split: str, sample_type: str | None) -> str:
    return sample_type or ("single_steps" if split == "train" else "trajectory_pieces")


class ParticleDataset(Dataset):
    """Particles in LagrangeBench's layout: one of its datasets by ``name``, under ``global_root``, or any ``path``.

    The input is the velocities between ``position_frames`` frames. The ``target`` is the last two velocities
    ``extra_frames`` + 1 frames on, or the acceleration. ``sample_type`` picks single steps (the
    default for ``train``), whole trajectories, or pieces of ``extra_frames`` steps (the default otherwise).
    ``noise_std`` disturbs the input velocities, in physical units per frame, which keeps rollouts stable.

    Radii are physical, and default to the metadata's. Neighbours are found across periodic sides, except with
    ``graph_mode: supernodes``, as UPT trained; ``periodic_search`` overrides that. ``seed`` fixes the supernodes.
    """

    rules = (exactly_one("name", "path"), ascending("num_input_points"), _name_is_known, _options_fit_the_samples)

    def __init__(
        self,
        *,
        access: DataAccess,
        reference: DataSpec | None,
        name: str | None = None,
        path: Path | None = None,
        split: Literal["train", "valid", "test"] = "train",
        sample_type: Literal["single_steps", "whole_trajectory", "trajectory_pieces"] | None = None,
        position_frames: Annotated[int, Bounds(at_least=2, at_most=MOST_DEPTH)] = 6,
        extra_frames: NonNegativeInt = 0,
        target: Literal["velocities", "acceleration"] = "velocities",
        noise_std: NonNegativeFloat = 0.0,
        num_input_points: tuple[PositiveInt, PositiveInt] | None = None,
        graph_mode: Literal["radius", "nearest", "supernodes"] = "radius",
        num_nearest: Width = 1,
        periodic_search: bool | None = None,
        pos_scale: PositiveFloat = 200.0,
        seed: NonNegativeInt | None = None,
        global_root: Path | None = None,
        local_root: Path | None = None,
    ) -> None:
        data = _open(access, name, path, split, global_root, local_root)
        access.watch.add(data.origin, list(data.frames)[:1], data.fingerprint)  # they share one file
        mode, length = _mode(split, sample_type), position_frames + extra_frames
        if mode == "single_steps":
            steps, length = data.metadata.longest, length + 1
        elif mode == "trajectory_pieces":
            steps = extra_frames
        else:
            steps = min(data.frames.values()) - position_frames
            if len(set(data.frames.values())) > 1:
                logger.warning(f"the trajectories in {data.origin} differ in length. All end after {steps} steps")
            steps = min(steps, _SMOKE_TEST_STEPS) if access.smoke_test else steps
            length = position_frames + steps
        if periodic_search and not any(data.metadata.periodic):
            raise SettingError("periodic_search", f"{data.origin} has no periodic side. Remove this.")
        spec = _spec(data.metadata, pos_scale, target, stride=extra_frames + 1 if mode == "single_steps" else 1)
        if reference and reference.motion and spec.motion and reference.ndim == spec.ndim:  # the model's units
            motion = replace(spec.motion, acceleration=reference.motion.acceleration)
            spec = replace(spec, normalizer=reference.normalizer, motion=motion, radius=reference.radius)
        self.spec = replace(
            spec,
            history=position_frames - 1,
            num_timesteps=steps,
            trajectories=mode != "single_steps",
            queries_are_inputs=mode != "single_steps" or target == "acceleration",
            periodic_search=graph_mode != "supernodes" if periodic_search is None else periodic_search,
        )
        needed = max(length, position_frames + 1)
        if short := [name for name, frames in data.frames.items() if frames < needed]:
            raise DataError(
                f"{data.origin}: {short[0]} has {data.frames[short[0]]} frames, but a sample takes {needed}. "
                "Lower position_frames or extra_frames."
            )
        self._data, self._names, self._length = data, list(data.frames), length
        self._input_counts, self._noise_std = num_input_points, noise_std
        self._frames_apart = length if mode == "trajectory_pieces" else 1
        counts = [(frames - length) // self._frames_apart + 1 for frames in data.frames.values()]
        self._starts = list(accumulate([1] * len(counts) if mode == "whole_trajectory" else counts, initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def sample(self, index: int, draw: Draw) -> Batch:
        number, now = bisect_right(self._starts, index) - 1, self.spec.history
        first = (index - self._starts[number]) * self._frames_apart
        path, types = self._data.read(self._names[number], first, first + self._length)
        path, num_inputs = path.double(), len(types)
        if self._input_counts is not None:
            generator = draw.generator("points")
            low, high = self._input_counts
            num_inputs = min(int(torch.randint(low, max(high, low + 1), (), generator=generator)), num_inputs)
            order = torch.randperm(len(types), generator=generator)
            path, types = path[:, order], types[order]
        if self._noise_std:
            path = path + random_walk(path.shape, now, self._noise_std, draw) * ~is_wall(types)[:, None]
        return particle_sample(self.spec, path, types, num_inputs, draw).at_timestep(torch.tensor([first + now]))


class _StandInParticles(Trajectories):
    """Particles that drift along wavy lanes through a periodic unit box, for smoke tests without the data."""

    origin = "stand-in data"

    def __init__(self, ndim: int) -> None:
        self.frames = {f"{number:05d}": 40 for number in range(4)}
        self.cases = list(self.frames)
        self.metadata = Metadata(
            bounds=((0.0, 1.0),) * ndim,
            periodic=(True,) * ndim,
            spacing=_STAND_IN_PARTICLES ** (-1 / ndim),
            frame_time=0.04,
            longest=40,
            radius=1.5 * _STAND_IN_PARTICLES ** (-1 / ndim),
            velocity=((0.0,) * ndim, (0.007,) * ndim),
            acceleration=((0.0,) * ndim, (3e-4,) * ndim),
        )

    def read(self, name: str, first: int, end: int) -> tuple[Tensor, Tensor]:
        start = torch.rand(_STAND_IN_PARTICLES, len(self.metadata.bounds), generator=derive_generator("stand-in", name))
        travelled = 0.2 * (1 - (-0.05 * torch.arange(first, end)).exp())
        path = start + travelled[:, None, None] * (2 * math.pi * start.roll(1, dims=1)).sin()
        return path % 1, torch.zeros(_STAND_IN_PARTICLES, dtype=torch.long)


def _open(
    access: DataAccess, name: str | None, path: Path | None, split: str, root: Path | None, local_root: Path | None
) -> Trajectories:
    if path is not None:
        if not path.is_dir():
            raise DataError(f"{path} does not exist. Give the folder that holds metadata.json and {split}.h5.")
        return LagrangeBench(path, split)
    assert name is not None
    source = f"Download {_DOWNLOADS}/{_FOLDERS[name]}.zip and unpack it."
    folder = access.locate("lagrangian_dataset", _FOLDERS[name], root, local_root, source)
    return LagrangeBench(folder, split) if folder else _StandInParticles(ndim=int(name[-2]))


def _spec(metadata: Metadata, pos_scale: float, target: Literal["velocities", "acceleration"], stride: int) -> DataSpec:
    axes = ("x", "y", "z")[: len(metadata.bounds)]
    fields, units = tuple(f"v{axis}" for axis in axes), tuple((b - a) / pos_scale for a, b in metadata.bounds)
    return DataSpec(
        fields=fields,
        bounds=((0.0, pos_scale),) * len(axes),
        normalizer=Normalizer(*metadata.velocity),
        position_normalizer=Normalizer(tuple(low for low, _ in metadata.bounds), units),
        axes=axes,
        velocity_fields=fields,
        vectors={"velocity": fields},
        space=Space(units, tuple(pos_scale * periodic for periodic in metadata.periodic)),
        motion=Motion(
            predicts=target,
            stride=stride,
            acceleration=Normalizer(*metadata.acceleration),
            spacing=metadata.spacing,
            frame_time=metadata.frame_time,
        ),
        radius=metadata.radius or 0.05,
        time_step=metadata.frame_time,
    )
