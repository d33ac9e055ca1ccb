"""What every dataset offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from inspect import ismethod
from types import MappingProxyType
from typing import Any, Literal

from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.schema import Depth
from eddyform.core.seeding import Draw
from eddyform.geometry.grid import Grid
from eddyform.geometry.mesh import Mesh

WHOLE_TRAJECTORY = "whole_trajectory"
InputFrames = Depth | Literal["whole_trajectory"]


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What the model and the objective need of a dataset's samples, beyond their inputs and their target.

    Attributes:
        lookahead: How many frames after the input.
        from_start: The share of samples that begin with the first frame of their case instead of their own.
        areas: The size of the cell at each query.
        mesh_edges: The edges of the mesh, among the inputs.
        coarse_graphs: Those of its coarser graphs too.
    """

    lookahead: int = 1
    from_start: float = 0.0
    areas: bool = False
    mesh_edges: bool = False
    coarse_graphs: bool = False


NO_DEMAND = Demand()


class Dataset(ABC):
    """Samples by index. ``sample`` must depend on its arguments alone: that is what makes runs repeatable.

    Attributes:
        record: What the run folder should note about it, such as its ``cases``.
        sample_grids: The grid of each sample, if they lie on different ones. They are then scored one at a time.
    """

    spec: DataSpec
    record: Mapping[str, Any] = MappingProxyType({})
    sample_grids: Sequence[Grid] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, index: int, draw: Draw) -> Batch:
        """A batch of one. Take every random choice from ``draw.generator(purpose)``."""

    def mesh(self, index: int) -> Mesh | None:
        """The cells of the case that a sample is from, for pictures. The sample may have only some of their points."""
        return None


def mesh_of(dataset: Dataset, index: int) -> Mesh | None:
    """``dataset.mesh(index)``, unless a user's dataset keeps data of its own under that name."""
    found = dataset.mesh(index) if ismethod(dataset.mesh) else None
    return found if isinstance(found, Mesh) else None
