"""What every dataset offers."""

from abc import ABC, abstractmethod

from eddyform.core.seeding import Draw
from eddyform.data.batch import Batch
from eddyform.data.spec import DataSpec


class Dataset(ABC):
    """Samples by index. ``sample`` must depend on its arguments alone: that is what makes runs repeatable."""

    spec: DataSpec

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, index: int, draw: Draw) -> Batch:
        """A batch of one. Take every random choice from ``draw.generator(purpose)``."""
