"""A force that the solver has computed itself, against which ours can be checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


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
