"""What a prediction starts from: a case, and the frame of it that is the present one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from eddyform.batch.natural_units import of_one_case
from eddyform.cases.case import MAIN, Case, RegionName
from eddyform.cases.frames import Parameters
from eddyform.cases.shapes import CaseShape
from eddyform.sources.rows import take
from eddyform.sources.source import Source

Schedules = Mapping[str, Sequence[float]]
"""The values of each parameter at the present frame and at the later ones. The last value stays."""


@dataclass(frozen=True, kw_only=True)
class Start:
    """A ``case`` at its present ``frame``. It has only what may be known then, in double precision.

    Attributes:
        shape: The meshes of the case, for its quantities, its checks and its output files.
        timestep: The number of the present frame in its simulation, as the model counts.
        time: The physical time of the present frame, and ``time_step`` that of one step.
        is_bare: Whether a surface stands for a volume.
        distances: [R, R, R] the signed distance on the model's grid.
        schedules: The parameters of the case. Change them with ``with_schedules``, which tells the case too.
        stated_parameters: The values in the case's own files, in place of which others may have been set.
        doubts: What had to be assumed in reading the case, and may make its answers wrong.
    """

    case: Case
    shape: CaseShape
    frame: int
    timestep: int
    time: float = 0.0
    time_step: float = 1.0
    is_bare: bool = False
    distances: Tensor | None = None
    schedules: Schedules = field(default_factory=dict)
    stated_parameters: Parameters = field(default_factory=dict)
    doubts: Sequence[str] = ()

    @property
    def name(self) -> str:
        return self.case.name

    @property
    def source(self) -> Source:
        return self.shape.source

    @cached_property
    def parameters(self) -> dict[str, float]:
        return self.parameters_at(0)

    def parameters_at(self, steps: int) -> dict[str, float]:
        """Return the parameters ``steps`` frames from now."""
        return {name: values[min(steps, len(values) - 1)] for name, values in self.schedules.items()}

    def positions(self, region: RegionName = MAIN) -> Tensor:
        """Return the physical positions [N, D]."""
        return take(self.case.regions[region].positions(), None)

    def values(self, channels: Sequence[str], rows: Tensor | None = None, steps: int = 0) -> Tensor:
        """Return the physical values [n, channels] at ``rows`` of the main region, ``steps`` frames from now."""
        main = self.case.regions[MAIN]
        return take(main.frame(self.frame + steps), rows)[:, [main.channels.index(name) for name in channels]]

    def with_schedules(self, schedules: Schedules) -> "Start":
        """Return this start with other values for some parameters."""
        start = replace(self, schedules={**self.schedules, **schedules})
        case = replace(self.case, parameters=lambda step: of_one_case(start.parameters_at(max(step - self.frame, 0))))
        return replace(start, case=case)

    def under(self, design: Parameters) -> "Start":
        """Return this start with the parameters of a ``design``, which hold for all steps."""
        return self.with_schedules({name: [value] for name, value in design.items()})
