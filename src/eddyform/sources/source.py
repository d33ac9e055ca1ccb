"""The face that every file format shows to the datasets above it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType

from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.fields.moments import Doubles
from eddyform.fields.types import Field, RegionRole, channels_of
from eddyform.fields.units import StatedUnits
from eddyform.geometry.mesh import Mesh
from eddyform.sources.memory import OnDemand
from eddyform.sources.rows import Rows
from eddyform.sources.solver_force import SolverForce

PLACE = "at the share"
"""The end of the name of a constant that is a position, as a share of the model's extent."""


def is_listed(constant: str) -> bool:
    """Return whether a constant is from a complete list of settings, in which one that is absent counts as 0."""
    return ": " in constant


class MissingRegion(DataError):
    """A case lacks a region that the first case has. That is a fault only where the region is used."""


class Source(ABC):
    """One region of some simulations, called cases. The main region lists the others, which have the same face.

    A source never writes to its files, and can be pickled for the loader's workers.

    Attributes:
        origin: Where the data is, for messages.
        cases: The names of the cases, in their natural order.
        fields: The typed fields. Their components are the C channels of a frame. A bare geometry has none.
        name: What the files call this region.
        kind: The solver's own word for what it is, such as the type of a patch.
        units: Those of the first case, to which the others are converted.
        moves: Whether the points are particles. A mesh that moves has the field ``mesh_displacement`` instead.
        accepts_fill_values: Whether the layout says that numbers such as -9999 are true values.
        regions: The further regions of the same cases, by name.
        splits: The cases of ``train``, ``valid`` and ``test``, where the files say which they are.
    """

    origin: str
    cases: Sequence[str]
    fields: tuple[Field, ...]
    role: RegionRole = "volume"
    name: str | None = None
    kind: str | None = None
    units: StatedUnits = StatedUnits()
    moves: bool = False
    accepts_fill_values: bool = False
    regions: Mapping[str, "Source"] = OnDemand({})  # which, unlike a mapping proxy, can be pickled with a view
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

    def position_rows(self, case: str) -> Rows:
        """The ``positions``, for one who may want only some. A format that can read single rows leaves them unread."""
        return self.positions(case)

    def frame_rows(self, case: str, step: int) -> Rows:
        """The same for a ``frame``."""
        return self.frame(case, step)

    @abstractmethod
    def parameters(self, case: str) -> dict[str, float]:
        """At the first frame."""

    def parameters_at(self, case: str, step: int) -> dict[str, float]:
        """The same parameters at any frame. Ask after ``frame``, which may have to be read for it."""
        return self.parameters(case)

    def parameters_after(self, case: str, time: float) -> dict[str, float]:
        """The same parameters at a time after the last frame. They stay as they last were, unless a table goes on."""
        return self.parameters_at(case, self.num_frames(case) - 1)

    def results(self, case: str) -> dict[str, float]:
        """Numbers that the solver found for the whole case, such as a drag. They are never inputs."""
        return {}

    def result_units(self, case: str) -> dict[str, str]:
        """Return the unit of each of the ``results`` for which its table states one."""
        return {}

    def constants(self, case: str) -> dict[str, float]:
        """Gives what the files of a case state beside its fields. These numbers are never inputs, and may be missing.

        ``density`` is in kg/m^3 and ``kinematic_viscosity`` in m^2/s. ``ambient_p`` and ``ambient_p_rgh`` are the value
        at which the outlets and the free stream hold that field, in its own unit. ``reference_pressure`` is what
        the solver takes off ``p`` for its forces, in the unit of ``p``. ``axisymmetric`` is 1 for the section of a
        body of revolution. ``unread_walls`` is 1 if the reader has skipped a wall.

        A name such as ``MRFProperties: rotor.omega`` is from a complete list of settings: see ``is_listed``.
        """
        return {}

    def solver_forces(self, case: str) -> list[SolverForce]:
        """Gives the forces in the last frame that the solver has left beside the case."""
        return []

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

    def outlines(self, case: str) -> Sequence[Doubles] | None:
        """[n, 2] for each body in a plane, closed and anticlockwise, where files without cells say where they are."""
        return None

    def sampling_weights(self, case: str, name: str) -> Tensor:
        """[N] relative chances of each point being drawn."""
        raise DataError(f"{self.origin} has no sampling weights '{name}'. Use num_input_points_mode: uniform.")


class SourceView(Source):
    """Another source, with the channels in ``names`` renamed. A subclass changes what else it needs to."""

    def __init__(self, source: Source, names: Mapping[str, str] = MappingProxyType({})) -> None:
        self._source, self.origin, self.cases, self.splits = source, source.origin, source.cases, source.splits
        self.role, self.moves, self.regions = source.role, source.moves, source.regions
        self.name, self.kind, self.units = source.name, source.kind, source.units
        self.accepts_fill_values = source.accepts_fill_values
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

    def position_rows(self, case: str) -> Rows:
        is_unchanged = type(self).positions is SourceView.positions
        return self._source.position_rows(case) if is_unchanged else self.positions(case)

    def frame_rows(self, case: str, step: int) -> Rows:
        is_unchanged = type(self).frame is SourceView.frame
        return self._source.frame_rows(case, step) if is_unchanged else self.frame(case, step)

    def parameters(self, case: str) -> dict[str, float]:
        return self._source.parameters(case)

    def parameters_at(self, case: str, step: int) -> dict[str, float]:
        return self._source.parameters_at(case, step)

    def parameters_after(self, case: str, time: float) -> dict[str, float]:
        return self._source.parameters_after(case, time)

    def results(self, case: str) -> dict[str, float]:
        return self._source.results(case)

    def result_units(self, case: str) -> dict[str, str]:
        return self._source.result_units(case)

    def constants(self, case: str) -> dict[str, float]:
        return self._source.constants(case)

    def solver_forces(self, case: str) -> list[SolverForce]:
        return self._source.solver_forces(case)

    def grid(self, case: str) -> tuple[int, ...] | None:
        return self._source.grid(case)

    def times(self, case: str) -> Sequence[float] | None:
        return self._source.times(case)

    def fingerprint(self, case: str) -> str | None:
        return self._source.fingerprint(case)

    def mesh(self, case: str) -> Mesh | None:
        return self._source.mesh(case)

    def outlines(self, case: str) -> Sequence[Doubles] | None:
        return self._source.outlines(case)

    def sampling_weights(self, case: str, name: str) -> Tensor:
        return self._source.sampling_weights(case, name)
