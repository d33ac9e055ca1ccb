"""What every dataset offers."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from typing import Any

from eddyform.core.seeding import Draw
from eddyform.data.batch import Batch
from eddyform.data.normalizer import Normalizer


@dataclass(frozen=True, kw_only=True)
class DataSpec:
    """The shapes and units of a dataset. Models are built from the training set's.

    Attributes:
        fields: The name of each of the C channels.
        bounds: (lowest, highest) along each of the D axes, in the units of the positions.
        history: The number of frames in an input.
        num_timesteps: The number of steps in a trajectory; a sample's timestep is below it.
        parameters: The names in ``Batch.conditions`` besides ``timestep``.
        trajectories: Whether a sample is a whole trajectory, with a target of [Q, C, T].
        queries_are_inputs: Whether both are the same points in the same order.
        axes: The name of each axis. Pictures put the one called ``x`` horizontally.
        velocity_fields: The fields whose norm is the speed.
    """

    fields: tuple[str, ...]
    bounds: tuple[tuple[float, float], ...]
    history: int = 1
    num_timesteps: int = 1
    parameters: tuple[str, ...] = ()
    trajectories: bool = False
    queries_are_inputs: bool = False
    normalizer: Normalizer = field(default_factory=Normalizer)
    axes: tuple[str, ...] = ()
    velocity_fields: tuple[str, ...] = ()

    @property
    def ndim(self) -> int:
        return len(self.bounds)

    @property
    def extent(self) -> float:
        """The longest side of the domain."""
        return max(high - low for low, high in self.bounds)

    @property
    def input_dim(self) -> int:
        return self.history * len(self.fields)

    @property
    def output_dim(self) -> int:
        return len(self.fields)

    def units(self) -> dict[str, Any]:
        """What a file of normalised values needs beside them."""
        return {"fields": list(self.fields), "axes": list(self.axes), "normalizer": asdict(self.normalizer)}


class Dataset(ABC):
    """Samples by index. ``sample`` must depend on its arguments alone: that is what makes runs repeatable."""

    spec: DataSpec

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, index: int, draw: Draw) -> Batch:
        """A batch of one. Take every random choice from ``draw.generator(purpose)``."""
