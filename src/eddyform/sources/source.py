"""The interface that every file format offers to the datasets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import isfunction
from types import MappingProxyType
from typing import Any

from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.fields.moments import Doubles
from eddyform.fields.types import Field, RegionRole, channels_of
from eddyform.fields.units import StatedUnits
from eddyform.geometry.mesh import Mesh
from eddyform.sources.memory import LazyMapping
from eddyform.sources.rows import Rows


class MissingRegion(DataError):
    """A case lacks a region that the first case has. That is a fault only where the region is used."""


@dataclass(frozen=True, kw_only=True)
class SolverForce:
    """The force on some patches in the last frame of a case, as the solver's table has it.

    Attributes:
        file: The table, for messages.
        patches: The names of the regions.
        pressure: The x, y and z of the pressure force. ``viscous`` is the viscous force.
        density: What the solver has multiplied kinematic fields by.
        reference_pressure: What the solver has taken off the pressure, as its settings state it.
    """

    name: str
    file: str
    patches: tuple[str, ...]
    pressure: tuple[float, ...]
    viscous: tuple[float, ...]
    density: float
    reference_pressure: float

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "SolverForce":
        """Undo ``dataclasses.asdict``, also after a round trip through JSON."""
        return cls(**{**stored, **{key: tuple(stored[key]) for key in ("patches", "pressure", "viscous")}})


class Source(ABC):
    """One region of a set of simulations, called cases. The main region lists the others, which are sources too.

    A source never writes to its files, and can be pickled for the loader's workers.

    Attributes:
        origin: Where the data is, for messages.
        cases: The names of the cases, in their natural order.
        fields: The typed fields. Their components are the C channels of a frame. A bare geometry has none.
        name: The name of this region in the files.
        kind: The solver's own word for the region, such as the type of a patch.
        units: The units of the first case, to which the other cases are converted.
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
    regions: Mapping[str, "Source"] = LazyMapping({})  # which, unlike a mapping proxy, can be pickled with a view
    splits: Mapping[str, Sequence[str]] | None = None

    @cached_property
    def channels(self) -> tuple[str, ...]:
        return channels_of(self.fields)

    @cached_property
    def static_channels(self) -> tuple[str, ...]:
        return channels_of([field for field in self.fields if field.is_static])

    @cached_property
    def vectors(self) -> dict[str, tuple[str, ...]]:
        """Map each field to its channels, such as ``U_x`` and ``U_y``, unless its one channel has the field's name."""
        return {field.name: field.channels for field in self.fields if field.channels != (field.name,)}

    @abstractmethod
    def num_frames(self, case: str) -> int:
        """Return the number of frames, which is 1 for a steady case."""

    @abstractmethod
    def positions(self, case: str) -> Tensor:
        """Return the positions [N, D] at the first frame, in physical units."""

    @abstractmethod
    def frame(self, case: str, step: int) -> Tensor:
        """Return the values [N, C] of a frame, in physical units and in the precision of the file."""

    def position_rows(self, case: str) -> Rows:
        """Return the positions, to be read row by row where the format allows it."""
        return self.positions(case)

    def frame_rows(self, case: str, step: int) -> Rows:
        """Return the values of a frame, to be read row by row where the format allows it."""
        return self.frame(case, step)

    @abstractmethod
    def parameters(self, case: str) -> dict[str, float]:
        """Return the parameters at the first frame."""

    def parameters_at(self, case: str, step: int) -> dict[str, float]:
        """Return the parameters at any frame. Call it after ``frame``, because it may have to read that frame."""
        return self.parameters(case)

    def parameters_after(self, case: str, time: float) -> dict[str, float]:
        """Return the parameters after the last frame. They keep their last values, unless a table goes on."""
        return self.parameters_at(case, self.num_frames(case) - 1)

    def results(self, case: str) -> dict[str, float]:
        """Return the numbers that the solver found for the whole case, such as a drag. They are never inputs."""
        return {}

    def result_units(self, case: str) -> dict[str, str]:
        """Return the unit of each of the ``results`` for which its table states one."""
        return {}

    def constants(self, case: str) -> dict[str, float]:
        """Return the settings that the files of a case state. These numbers are never inputs, and may be missing.

        ``density`` is in kg/m^3 and ``kinematic_viscosity`` in m^2/s. ``ambient_p`` and ``ambient_p_rgh`` are the value
        at which the outlets and the free stream hold that field, in its own unit. ``reference_pressure`` is what
        the solver takes off ``p`` for its forces, in the unit of ``p``. ``axisymmetric`` is 1 for the section of a
        body of revolution. ``unread_walls`` is 1 if the reader has skipped a wall.

        A name such as ``MRFProperties: rotor.omega`` is from a complete list of settings: see ``is_listed``.
        """
        return {}

    def solver_forces(self, case: str) -> list[SolverForce]:
        """Return the forces in the last frame that the solver has written beside the case."""
        return []

    def grid(self, case: str) -> tuple[int, ...] | None:
        """Return the shape of the regular grid that the points form, ascending and with the last axis fastest."""
        return None

    def periodic(self, case: str) -> dict[str, float | None]:
        """Return the axes along which the domain is stated to wrap around, each with its period if that is stated."""
        return {}

    def times(self, case: str) -> Sequence[float] | None:
        """Return the physical time of each frame, if the files have it."""
        return None

    def fingerprint(self, case: str) -> str | None:
        """Return text that changes when the files of a case do. None means that nothing derived is worth caching."""
        return None

    def mesh(self, case: str) -> Mesh | None:
        """Return the mesh, or None if the files have no cells, only points or a grid."""
        return None

    def outlines(self, case: str) -> Sequence[Doubles] | None:
        """Return a closed, anticlockwise outline [n, 2] for each body in a plane, if files without cells give one."""
        return None

    def sampling_weights(self, case: str, name: str) -> Tensor:
        """Return the relative chance [N] of each point being drawn."""
        raise DataError(f"{self.origin} has no sampling weights '{name}'. Use num_input_points_mode: uniform.")


class SourceView(Source):
    """A source that forwards to another one and renames the channels in ``names``. Subclasses change more."""

    def __init__(self, source: Source, names: Mapping[str, str] = MappingProxyType({})) -> None:
        self._source, self.origin, self.cases, self.splits = source, source.origin, source.cases, source.splits
        self.role, self.moves, self.regions = source.role, source.moves, source.regions
        self.name, self.kind, self.units = source.name, source.kind, source.units
        self.accepts_fill_values = source.accepts_fill_values
        self.fields = tuple(
            replace(field, channels=tuple(names.get(channel, channel) for channel in field.channels))
            for field in source.fields
        )

    def num_frames(self, case: str) -> int:
        return self._source.num_frames(case)

    def positions(self, case: str) -> Tensor:
        return self._source.positions(case)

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


def _forwarding(name: str) -> Callable[..., Any]:
    def method(view: SourceView, *arguments: Any, **keywords: Any) -> Any:
        return getattr(view._source, name)(*arguments, **keywords)

    method.__name__ = name  # A bound method travels to a spawned worker by its name.
    return method


# A view forwards all other methods as well, so that none that a source gains can be forgotten.
for _name, _member in vars(Source).items():
    if isfunction(_member) and not _name.startswith("_") and _name not in vars(SourceView):
        setattr(SourceView, _name, _forwarding(_name))


class ScheduledSource(Source):
    """A source with parameters that are stored with its frames, or that a table gives for any time."""

    def parameters(self, case: str) -> dict[str, float]:
        return self.parameters_at(case, 0)

    def parameters_at(self, case: str, step: int) -> dict[str, float]:
        def time() -> float:
            times = self.times(case)
            return step if times is None else times[step]

        return self._parameters(case, step, time)

    def parameters_after(self, case: str, time: float) -> dict[str, float]:
        return self._parameters(case, self.num_frames(case) - 1, lambda: time)

    @abstractmethod
    def _parameters(self, case: str, step: int, time: Callable[[], float]) -> dict[str, float]:
        """Return the parameters of frame ``step``. Tables are read at ``time()``, which may open all of a case."""
