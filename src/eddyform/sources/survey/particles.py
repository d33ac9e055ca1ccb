"""Sizes and faults of particle trajectories in LagrangeBench's layout."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from eddyform.core.errors import DataError
from eddyform.fields.moments import Doubles
from eddyform.sources.formats.lagrangebench import fault_of_shapes

_SPLITS = ("train", "valid", "test")
_STATISTICS = ("vel_mean", "vel_std", "acc_mean", "acc_std")


@dataclass(frozen=True, kw_only=True)
class Trajectory:
    split: str
    name: str
    frames: int
    particles: int
    types: tuple[int, ...]


class ParticleSurvey:
    """Reads every frame, one at a time.

    Attributes:
        bounds: [D, 2] the box.
        periodic: [D] whether the box wraps around along each axis.
        trajectories: The trajectories without problems.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        file = folder / "metadata.json"
        try:
            self.metadata: dict[str, Any] = json.loads(file.read_bytes())
            dimension = self.metadata["dim"]
            self.bounds = np.array(self.metadata["bounds"], dtype=np.float64).reshape(dimension, 2)
            self.periodic = np.array(self.metadata["periodic_boundary_conditions"][:dimension], dtype=bool)
        except (OSError, ValueError, KeyError, TypeError) as error:
            needed = "It must be JSON with dim, bounds and periodic_boundary_conditions."
            raise DataError(f"{file} cannot be used ({error!r}). {needed}") from error
        if len(self.periodic) != dimension or not (self.bounds[:, 0] < self.bounds[:, 1]).all():
            raise DataError(f"{file} must give each axis ascending bounds and a periodic flag. Correct it.")
        self.problems = [f"{file} has no '{key}'. Add it." for key in _STATISTICS if key not in self.metadata]
        self.trajectories: list[Trajectory] = []
        for split in _SPLITS:
            self._read_split(split)

    def state(self, trajectory: Trajectory, step: int) -> tuple[Doubles, Doubles, np.ndarray]:
        """Return the positions [N, D], the distances [N] moved since the previous frame, and the types [N]."""
        with h5py.File(self._folder / f"{trajectory.split}.h5", "r") as file:
            group = file[trajectory.name]
            now, before = (group["position"][at].astype(np.float64) for at in (step, max(step - 1, 0)))
            types = group["particle_type"][:]
        sides = np.ptp(self.bounds, axis=1)
        moved = now - before
        return now, np.linalg.norm(moved - self.periodic * sides * np.round(moved / sides), axis=1), types

    def _read_split(self, split: str) -> None:
        path = self._folder / f"{split}.h5"
        try:
            with h5py.File(path, "r") as file:
                if not len(file):
                    self.problems.append(f"{path} holds no trajectories. Copy it again.")
                for name, group in file.items():
                    if fault := self._fault(group):
                        self.problems.append(f"{path}: the trajectory {name} {fault}. Repair or remove it.")
                        continue
                    frames, particles, _ = group["position"].shape
                    types = tuple(np.unique(group["particle_type"]).tolist())
                    trajectory = Trajectory(split=split, name=name, frames=frames, particles=particles, types=types)
                    self.trajectories.append(trajectory)
        except FileNotFoundError:
            self.problems.append(f"{path} is missing. Restore it.")
        except (OSError, RuntimeError) as error:
            self.problems.append(f"{path} is not a readable HDF5 file ({error}). Copy it again.")

    def _fault(self, group: Any) -> str | None:
        if fault := fault_of_shapes(group, len(self.bounds)):
            return fault
        positions = group["position"]
        if bad := [step for step in range(len(positions)) if not np.isfinite(positions[step]).all()]:
            return f"holds NaN or infinity in {len(bad)} of its frames, first in frame {bad[0]}"
        return None
