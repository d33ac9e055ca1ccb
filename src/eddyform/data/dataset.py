"""What every dataset offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from eddyform.core.seeding import Draw
from eddyform.data.batch import Batch
from eddyform.data.spec import DataSpec


class Dataset(ABC):
    """Samples by index. ``sample`` must depend on its arguments alone: that is what makes runs repeatable.

    Attributes:
        record: What the run folder should note about it, such as its ``cases``.
    """

    spec: DataSpec
    record: Mapping[str, Any] = MappingProxyType({})

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, index: int, draw: Draw) -> Batch:
        """A batch of one. Take every random choice from ``draw.generator(purpose)``."""
