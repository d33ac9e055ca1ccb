"""The face that every file format shows to the datasets above it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType

from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.fields.types import Field, RegionRole, channels_of
from eddyform.geometry.mesh import Mesh


class Source(ABC):
    """One region of some simulations, called cases. The main region lists the others, which have the same face.

    A source never writes to its files, and can be pickled for the loader's workers.

    Attributes:
        origin: Where the data is, for messages.
        cases: The names of the cases, in their natural order.
        fields: The typed fields. Their components are the C channels of a frame. A bare geometry has none.
        moves: Whether the positions change from frame to frame.
        regions: The further regions of the same cases, by name.
        splits: The cases of ``train``, ``valid`` and ``test``, where the files say which they are.
    """

    origin: str
    cases: Sequence[str]
    fields: tuple[Field, ...]
    role: RegionRole = "volume"
    moves: bool = False
    regions: Mapping[str, "Source"] = MappingProxyType({})
    splits: Mapping[str, Sequence[str]] | None = None

    @cached_property
    def channels(self) -> tuple[str, ...]:
        return channels_of(self.fields)

    @cached_property
    def static_channels(self) -> tuple[str, ...]:
        return channels_of([each for each in self.fields if each.is_static])

    @cached_property
    def vectors(self) -> dict[str, tuple[str, ...]]:
        """The channels of each field that is not just one channel of its own name, such as ``U_x`` and ``U_y``."""
        return {each.name: each.channels for each in self.fields if each.channels != (each.name,)}

    @abstractmethod
    def num_frames(self, case: str) -> int:
        """1 for a steady case."""

    @abstractmethod
    def positions(self, case: str) -> Tensor:
        """[N, D] in physical units, at the first frame."""

    def path(self, case: str, first: int, end: int) -> Tensor:
        """[end - first, N, D] the positions at these frames."""
        return self.positions(case).expand(end - first, -1, -1)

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
        self._source, self.origin, self.cases, self.splits = source, source.origin, source.cases, source.splits
        self.role, self.moves, self.regions = source.role, source.moves, dict(source.regions)
        self.fields = tuple(
            replace(each, channels=tuple(names.get(channel, channel) for channel in each.channels))
            for each in source.fields
        )

    def num_frames(self, case: str) -> int:
        return self._source.num_frames(case)

    def positions(self, case: str) -> Tensor:
        return self._source.positions(case)

    def path(self, case: str, first: int, end: int) -> Tensor:
        return self._source.path(case, first, end)

    def frame(self, case: str, step: int) -> Tensor:
        return self._source.frame(case, step)

    def parameters(self, case: str) -> dict[str, float]:
        return self._source.parameters(case)

    def grid(self, case: str) -> tuple[int, ...] | None:
        return self._source.grid(case)

    def times(self, case: str) -> Sequence[float] | None:
        return self._source.times(case)

    def fingerprint(self, case: str) -> str | None:
        return self._source.fingerprint(case)

    def mesh(self, case: str) -> Mesh | None:
        return self._source.mesh(case)

    def sampling_weights(self, case: str, name: str) -> Tensor:
        return self._source.sampling_weights(case, name)
