"""The face that every file format shows to the datasets above it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor

from eddyform.core.errors import DataError


class Source(ABC):
    """Simulations, called cases, each on a mesh of its own that is fixed in time.

    Attributes:
        origin: Where the data is, for messages.
        cases: The names of the cases, in their natural order.
        fields: The names of the C channels.
    """

    origin: str
    cases: Sequence[str]
    fields: tuple[str, ...]

    @abstractmethod
    def num_frames(self, case: str) -> int: ...

    @abstractmethod
    def positions(self, case: str) -> Tensor:
        """[N, D]"""

    @abstractmethod
    def frame(self, case: str, step: int) -> Tensor:
        """[N, C] in physical units, in the precision of the file."""

    @abstractmethod
    def parameters(self, case: str) -> dict[str, float]: ...

    def fingerprint(self, case: str) -> str | None:
        """Text that changes when the case's files do. None means that nothing derived from it is worth caching."""
        return None

    def sampling_weights(self, case: str, name: str) -> Tensor:
        """[N] relative chances of each point being drawn."""
        raise DataError(f"{self.origin} has no sampling weights '{name}'. Use num_input_points_mode: uniform.")
