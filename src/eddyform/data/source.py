"""The face that every file format shows to the datasets above it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
from torch import Tensor

from eddyform.core.errors import DataError


@dataclass(frozen=True, kw_only=True)
class Mesh:
    """The original mesh of a case, to write results on.

    Attributes:
        dataset: A pyvista dataset without data, in three coordinates.
        axes: Which of these coordinates the D columns of the positions are.
        on_cells: Whether the N points of the case are the centres of its cells.
        order: [N] the dataset's index for each point of the case, where the two differ.
    """

    dataset: Any
    axes: tuple[int, ...]
    on_cells: bool = False
    order: np.ndarray | None = None


class Source(ABC):
    """Simulations, called cases, each on a mesh of its own that is fixed in time.

    A source never writes to its files, and can be pickled for the loader's workers.

    Attributes:
        origin: Where the data is, for messages.
        cases: The names of the cases, in their natural order.
        fields: The names of the C channels. A geometry without results has none.
        vectors: The channels of each field that has several, such as ``U``: (``U_x``, ``U_y``).
        static_fields: The channels of transient data that are stored without time. Every frame repeats them.
        splits: The cases of ``train``, ``valid`` and ``test``, where the files say which they are.
    """

    origin: str
    cases: Sequence[str]
    fields: tuple[str, ...]
    vectors: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    static_fields: tuple[str, ...] = ()
    splits: Mapping[str, Sequence[str]] | None = None

    @abstractmethod
    def num_frames(self, case: str) -> int:
        """1 for a steady case."""

    @abstractmethod
    def positions(self, case: str) -> Tensor:
        """[N, D] in physical units."""

    @abstractmethod
    def frame(self, case: str, step: int) -> Tensor:
        """[N, C] in physical units, in the precision of the file."""

    @abstractmethod
    def parameters(self, case: str) -> dict[str, float]: ...

    def grid(self, case: str) -> tuple[int, ...] | None:
        """The shape of the evenly spaced grid that the points form, ascending and with the last axis fastest."""
        return None

    def times(self, case: str) -> Sequence[float] | None:
        """The physical time of each frame, if the files have it."""
        return None

    def fingerprint(self, case: str) -> str | None:
        """Text that changes when the case's files do. None means that nothing derived from it is worth caching."""
        return None

    def mesh(self, case: str) -> Mesh | None:
        """None where the files have no cells, only points or a grid."""
        return None

    def sampling_weights(self, case: str, name: str) -> Tensor:
        """[N] relative chances of each point being drawn."""
        raise DataError(f"{self.origin} has no sampling weights '{name}'. Use num_input_points_mode: uniform.")


class SourceView(Source):
    """Another source, with the channels in ``names`` renamed. A subclass changes what else it needs to."""

    def __init__(self, source: Source, names: Mapping[str, str] = MappingProxyType({})) -> None:
        def renamed(channels: Sequence[str]) -> tuple[str, ...]:
            return tuple(names.get(channel, channel) for channel in channels)

        self._source, self.origin, self.cases, self.splits = source, source.origin, source.cases, source.splits
        self.fields, self.static_fields = renamed(source.fields), renamed(source.static_fields)
        self.vectors = {name: renamed(channels) for name, channels in source.vectors.items()}

    def num_frames(self, case: str) -> int:
        return self._source.num_frames(case)

    def positions(self, case: str) -> Tensor:
        return self._source.positions(case)

    def frame(self, case: str, step: int) -> Tensor:
        return self._source.frame(case, step)

    def parameters(self, case: str) -> dict[str, float]:
        return self._source.parameters(case)

    def grid(self, case: str) -> tuple[int, ...] | None:
        return self._source.grid(case)

    def times(self, case: str) -> Sequence[float] | None:
        return self._source.times(case)

    def mesh(self, case: str) -> Mesh | None:
        return self._source.mesh(case)

    def sampling_weights(self, case: str, name: str) -> Tensor:
        return self._source.sampling_weights(case, name)
