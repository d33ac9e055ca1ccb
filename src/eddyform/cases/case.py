"""One simulation in physical units, as training, evaluation, prediction and ONNX all see it.

A case is cheap to make and to hold: whatever is large or slow is a function, which ``prepare`` calls on demand.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from eddyform.geometry.surfaces.facets import Facets
from eddyform.sources.rows import Rows

RegionName = str | None
"""The name of a further region, or ``MAIN``."""
MAIN = None


@dataclass(frozen=True, kw_only=True)
class Region:
    """N points with values in one or more frames. A steady case has one frame.

    Attributes:
        channels: The names of the columns of a frame. An unsolved steady case lacks the predicted channels.
        static_channels: The channels that are the same in all frames.
        positions: Returns the positions [N, D].
        frame: Returns the values [N, channels] at a step below ``num_frames``.
    """

    channels: tuple[str, ...]
    static_channels: tuple[str, ...] = ()
    num_frames: int = 1
    positions: Callable[[], Rows]
    frame: Callable[[int], Rows]


@dataclass(frozen=True, kw_only=True)
class Sites:
    """The n points of a boundary at which a model is given values.

    Attributes:
        positions: [n, D]
        vectors: [n, D] the area that each point stands for, times its normal.
        depth: The depth of a plane mesh, which those areas include.
    """

    positions: Tensor
    vectors: Tensor
    depth: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Boundary:
    """A surface of the case. Distances are measured to the walls. Only ``DataSpec.boundaries`` have ``sites``."""

    facets: Facets
    is_wall: bool
    sites: Sites | None = None


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """What follows from the cells of a case.

    Attributes:
        outlines: Surfaces besides the walls on which points of the main region may lie.
        measures: By region, what its points stand for, as ``CaseShape.measures`` names it. That takes cells.
        surfaces: The further regions that are surfaces.
    """

    boundaries: Mapping[str, Boundary] = field(default_factory=dict)
    outlines: Sequence[Facets] = ()
    measures: Mapping[RegionName, Mapping[str, Tensor]] = field(default_factory=dict)
    surfaces: frozenset[str] = frozenset()

    @property
    def walls(self) -> Facets:
        return Facets.joined([boundary.facets for boundary in self.boundaries.values() if boundary.is_wall])


def _nothing(*arguments: object) -> None:
    return None


@dataclass(frozen=True, kw_only=True)
class Case:
    """A simulation with its regions, parameters and geometry.

    Attributes:
        origin: Where the case comes from, for messages.
        regions: The main region, and the further regions of the model that the case has.
        parameters: Returns the parameters at a step, as float64 tensors [1].
        geometry: Returns the geometry. It is called only for data that ``DataSpec.uses_geometry``.
        boundary_values: Returns the values that the files have on a boundary.
        edges: Returns [2, E] the receivers and the senders of the mesh's edges, or None without cells or a grid.
        areas: Returns the relative size [N] of the cell at each point, or None without cells.
        results: Returns the numbers that the solver found for the whole case, or None for an unsolved case.
    """

    name: str
    origin: str
    regions: Mapping[RegionName, Region]
    parameters: Callable[[int], Mapping[str, Tensor]]
    geometry: Callable[[], Geometry] = Geometry
    boundary_values: Callable[[str], Region | None] = _nothing
    edges: Callable[[], Tensor | None] = _nothing
    areas: Callable[[], Tensor | None] = _nothing
    results: Callable[[], Mapping[str, float] | None] = _nothing
