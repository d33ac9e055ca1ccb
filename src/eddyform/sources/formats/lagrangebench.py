"""LagrangeBench's layout: ``train.h5``, ``valid.h5`` and ``test.h5`` with a group per trajectory, and metadata."""

import json
import math
import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.core.limits import MOST_FRAMES, MOST_POINTS
from eddyform.fields.particles import NUM_TYPES, TYPES
from eddyform.fields.types import Field
from eddyform.sources.cases import fingerprint_of
from eddyform.sources.layout import Layout
from eddyform.sources.source import Source

if TYPE_CHECKING:
    import h5py

_PADDING = -1


def recognises(folder: Path) -> bool:
    return all(os.path.exists(folder / name) for name in ("metadata.json", "train.h5", "test.h5"))


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    return LagrangeBench(path, "test")


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """The contents of ``metadata.json``. Velocities and accelerations are differences between frames, not rates."""

    bounds: tuple[tuple[float, float], ...]
    periodic: tuple[bool, ...]
    spacing: float
    frame_time: float
    longest: int
    radius: float | None
    velocity: tuple[tuple[float, ...], tuple[float, ...]]
    acceleration: tuple[tuple[float, ...], tuple[float, ...]]


class Trajectories(Source):
    """The particles of one split. A case is a trajectory of ``frames[case]`` frames. The one field is the type."""

    role, moves = "particles", True
    fields = (Field(TYPES, (TYPES,), "category", is_static=True),)
    metadata: Metadata
    frames: Mapping[str, int]

    @abstractmethod
    def read(self, name: str, first: int, end: int) -> tuple[Tensor, Tensor]:
        """Return the positions [end - first, N, D] and the types [N]."""

    def num_frames(self, case: str) -> int:
        return self.frames[case]

    def positions(self, case: str) -> Tensor:
        return self.read(case, 0, 1)[0][0]

    def frame(self, case: str, step: int) -> Tensor:
        return self.read(case, step, step + 1)[1][:, None].float()

    def parameters(self, case: str) -> dict[str, float]:
        return {}

    def times(self, case: str) -> Sequence[float]:
        return [step * self.metadata.frame_time for step in range(self.frames[case])]


class LagrangeBench(Trajectories):
    """One split's file. It is opened for each read, because an open file does not survive the fork of a worker."""

    def __init__(self, folder: Path, split: str) -> None:
        self._file = folder / f"{split}.h5"
        self.origin, self.metadata = str(self._file), _read_metadata(folder / "metadata.json")
        with self._opened() as file:
            for name, group in file.items():
                if fault := fault_of_shapes(group, len(self.metadata.bounds)):
                    raise DataError(f"{self._file}: the trajectory {name} {fault}. Repair or remove it.")
            self.frames = {name: len(group["position"]) for name, group in file.items()}
        if not self.frames:
            raise DataError(f"{self._file} holds no trajectories. Choose another split.")
        self.cases = list(self.frames)

    def fingerprint(self, case: str) -> str:
        return fingerprint_of([self._file], None)

    def read(self, name: str, first: int, end: int) -> tuple[Tensor, Tensor]:
        with self._opened() as file:
            positions, types = file[name]["position"][first:end], file[name]["particle_type"][:].astype(np.int64)
        positions, types = positions[:, types != _PADDING], types[types != _PADDING]
        if not np.isfinite(positions).all():
            frame = first + int(np.isfinite(positions).all(axis=(1, 2)).argmin())
            raise DataError(f"{self._file}: frame {frame} of {name} holds NaN or infinity. Repair or remove it.")
        if len(types) == 0 or not 0 <= types.min() <= types.max() < NUM_TYPES:
            raise DataError(f"{self._file}: {name} needs particles, with types from 0 to {NUM_TYPES - 1}.")
        return torch.from_numpy(positions), torch.from_numpy(types)

    @contextmanager
    def _opened(self) -> Iterator["h5py.File"]:
        import h5py  # every run imports this module, for the types of particles

        if not self._file.is_file():
            raise DataError(f"{self._file} is missing. Restore it, or choose another split.")
        try:
            with h5py.File(self._file, "r") as file:
                yield file
        except (OSError, KeyError, ValueError, TypeError) as error:
            raise DataError(f"{self._file} is damaged ({str(error)[:100]}). Copy it again.") from error


def fault_of_shapes(group: Any, ndim: int) -> str | None:
    """Return why an entry of a split's file is no trajectory, if it is none."""
    if not isinstance(group, Mapping) or not {"position", "particle_type"} <= set(group):
        return "is not a group with position and particle_type"
    positions, types = group["position"], group["particle_type"]
    if positions.shape[2:] != (ndim,) or not positions.size:
        return f"has positions of the shape {positions.shape}, not (frames, particles, {ndim})"
    if len(positions) > MOST_FRAMES or positions.shape[1] > MOST_POINTS:
        sizes = f"{len(positions):,} frames of {positions.shape[1]:,} particles"
        return f"has {sizes}, and the limits are {MOST_FRAMES:,} and {MOST_POINTS:,}"
    if types.shape != positions.shape[1:2]:
        return f"has {positions.shape[1]} particles, but particle_type has the shape {types.shape}"
    return None


def _read_metadata(file: Path) -> Metadata:
    try:
        stored: dict[str, Any] = json.loads(file.read_bytes())
        bounds = tuple((float(low), float(high)) for low, high in stored["bounds"])

        def per_axis(key: str) -> tuple[Any, ...]:
            if len(stored[key]) < len(bounds) or not all(map(math.isfinite, stored[key])):
                raise ValueError(f"{key} needs a number for each of the {len(bounds)} axes")
            return tuple(stored[key][: len(bounds)])  # 2D files list three periodic flags

        def moments(name: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
            mean = tuple(map(float, per_axis(f"{name}_mean")))
            return mean, tuple(float(std) or 1.0 for std in per_axis(f"{name}_std"))

        if len(bounds) not in (2, 3) or not all(low < high for low, high in bounds):
            raise ValueError("bounds needs a [low, high] for each of 2 or 3 axes")
        return Metadata(
            bounds=bounds,
            periodic=tuple(map(bool, per_axis("periodic_boundary_conditions"))),
            spacing=float(stored["dx"]),
            frame_time=float(stored["dt"]) * stored.get("write_every", 1),
            longest=max(int(stored["sequence_length_train"]), int(stored["sequence_length_test"])),
            radius=stored.get("default_connectivity_radius"),
            velocity=moments("vel"),
            acceleration=moments("acc"),
        )
    except OSError as error:
        raise DataError(f"cannot read {file}: {error.strerror}. A LagrangeBench folder has one.") from error
    except KeyError as error:
        raise DataError(f"{file} lacks the key {error}. Add it.") from error
    except (ValueError, TypeError) as error:
        raise DataError(f"{file} is not LagrangeBench's metadata: {error}. Correct it.") from error
