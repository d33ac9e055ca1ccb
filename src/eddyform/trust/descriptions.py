"""A case as a few rows of numbers, one for each aspect in which cases can differ. No row depends on the mesh."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.natural_units import case_factors
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import Parameters, parameter_columns
from eddyform.cases.start import Start
from eddyform.geometry.search.nearest import nearest_rows
from eddyform.geometry.surfaces.facets import Facets
from eddyform.geometry.surfaces.surface import Surface
from eddyform.geometry.surfaces.walls import Walls
from eddyform.trust.ranges import longest_side

Description = dict[str, Tensor]
"""[k] by aspect. The names are stored with a calibration, and a warning says "unlike the training cases in <name>"."""

WALLS, BENDS, OUTLINE = "the place of its walls", "how much its walls bend", "its outline"
POINTS, FLAGS = "where it has points", "where its flags are"
INPUT_FIELDS, FIRST_FRAME = "its input fields", "its first frame"
PARAMETER = "the parameter "

_ON_SURFACES, _IN_THE_DOMAIN, _NEIGHBOURS = 512, 256, 8


@dataclass(frozen=True, kw_only=True)
class Probes:
    """Physical places [P, D] in the training cases, from which every case is looked at.

    Attributes:
        spacings: [P] how far apart the points are around each of the places in the ``domain``.
        outline_side: The typical width of the outline's cells.
    """

    on_walls: Tensor
    on_outline: Tensor
    domain: Tensor
    spacings: Tensor
    outline_side: Tensor


def probes_in(spec: DataSpec, starts: Sequence[Start]) -> Probes:
    """Return probes that are spread evenly over a few training cases."""
    generator, places, spacings = np.random.default_rng(0), [], []
    for start in starts:
        points = start.positions()
        drawn = points[generator.integers(len(points), size=max(_IN_THE_DOMAIN // len(starts), 1))]
        farthest = nearest_rows(points, drawn, min(_NEIGHBOURS + 1, len(points)))[:, -1]
        places.append(drawn)
        spacings.append((points[farthest] - drawn).norm(dim=1).clamp(min=1e-9 * longest_side(spec)))
    outlines = [outline for start in starts if (outline := _outline(spec, start))]
    return Probes(
        on_walls=_spread_over([start.shape.walls for start in starts if spec.walls], spec.ndim),
        on_outline=_spread_over(outlines, spec.ndim),
        domain=torch.cat(places),
        spacings=torch.cat(spacings),
        outline_side=torch.tensor(np.median(outlines[0].lengths) if outlines else 0.0),
    )


def describe_shape(spec: DataSpec, probes: Probes, start: Start) -> Description:
    """Describe all but the parameters. An aspect that the input lacks, as a surface lacks an outline, is left out."""
    description, positions = _describe_fields(spec, probes, start), start.positions()
    if spec.walls is None:
        nearest = positions[nearest_rows(positions, probes.domain, 1)[:, 0]]
        gaps = (nearest - probes.domain).norm(dim=1) / probes.spacings
        return description | {POINTS: (gaps - 1).clamp(min=0).log1p()}
    walls = Walls(Facets.of(start.shape.walls), spec.walls.spacing)
    areas = walls.facets.areas
    # It is the same for a shape of any size, and in a plane for all that are convex. A notch adds to it.
    bends = (walls.curvatures.abs() @ areas) / areas.sum() ** ((spec.ndim - 2) / (spec.ndim - 1))
    description[BENDS] = (1 + bends).log()[None]
    description[WALLS] = walls.nearest(torch.cat([probes.on_walls, probes.domain])).distances
    if len(probes.on_outline) and (outline := _outline(spec, start)):
        description[OUTLINE] = Walls(Facets.of(outline), spec.walls.spacing).nearest(probes.on_outline).distances
    return description


def describe_parameters(parameters: Parameters) -> Description:
    return {aspect: rows[0] for aspect, rows in parameter_rows([parameters]).items()}


def parameter_rows(designs: Sequence[Parameters]) -> dict[str, Tensor]:
    """Return [designs, 1] for the aspect of each parameter."""
    return {PARAMETER + name: values[:, None] for name, values in parameter_columns(designs).items()}


def differences(aspect: str, first: Tensor, second: Tensor) -> Tensor:
    """Return [A, B] between rows [A, k] and [B, k]: the root mean square for fields, and else the largest."""
    if aspect in (INPUT_FIELDS, FIRST_FRAME):
        return torch.cdist(first, second) / first.shape[1] ** 0.5
    return torch.cdist(first, second, p=torch.inf)


def tolerance(aspect: str, spec: DataSpec, probes: Probes) -> float:
    """Return the difference that another mesh of the same case can make."""
    if aspect.startswith(PARAMETER):
        return 0.0
    of_walls = 0.1 * spec.walls.spacing if spec.walls else 0.0
    lengths = {WALLS: of_walls, OUTLINE: 0.1 * float(probes.outline_side), FLAGS: 0.05 * longest_side(spec)}
    return (lengths | {BENDS: 0.15, POINTS: 0.5, INPUT_FIELDS: 0.05, FIRST_FRAME: 0.05})[aspect]


def _describe_fields(spec: DataSpec, probes: Probes, start: Start) -> Description:
    description: Description = {}
    if not (spec.history or spec.given_channels):
        return description
    rows = nearest_rows(start.positions(), probes.domain, 1)[:, 0]
    if spec.input_fields:
        description[INPUT_FIELDS] = spec.input_normalizer.encode(start.values(spec.input_fields, rows))
    if spec.categories:
        description[FLAGS] = _boxes_of_flags(spec, start.positions(), start.values(list(spec.categories)))
    if spec.history and start.timestep == 0:  # Later frames are not what the first ones were like.
        scaled = start.values(spec.fields, rows) / case_factors(spec.scales, spec.fields, start.parameters)
        description[FIRST_FRAME] = spec.normalizer.encode(scaled)
    return {aspect: values.double().flatten() for aspect, values in description.items()}


def _boxes_of_flags(spec: DataSpec, positions: Tensor, flags: Tensor) -> Tensor:
    """Return the corners of the box around the points with each value. One that no point has lies beside the domain."""
    absent = (spec.physical_bounds()[:, 0] - longest_side(spec)).repeat(2)
    boxes = []
    for column, (name, count) in zip(flags.T, spec.categories.items(), strict=True):
        for label in spec.category_labels.get(name, range(count)):
            flagged = positions[column == label]
            boxes.append(torch.cat(flagged.aminmax(dim=0)) if len(flagged) else absent)
    return torch.cat(boxes)


def _outline(spec: DataSpec, start: Start) -> Surface | None:
    """Return the outer boundary where the walls are found from the cells, so that it is known anyway."""
    if spec.walls is None or spec.walls.regions or spec.walls.is_surface:
        return None
    return start.shape.outline()


def _spread_over(surfaces: Sequence[Surface], ndim: int) -> Tensor:
    """Return places that are even by area. Each surface takes others, so that they interleave on a common one."""
    places = [np.zeros((0, ndim))]
    for number, surface in enumerate(surfaces):
        count, ends = max(_ON_SURFACES // len(surfaces), 1), np.cumsum(surface.areas)
        shares = (np.arange(count) + (number + 0.5) / len(surfaces)) / count
        corners = surface.corners[np.searchsorted(ends, shares * ends[-1])]
        weights = np.random.default_rng(number).dirichlet(np.ones(ndim), count)
        places.append((weights[..., None] * corners).sum(axis=1))
    return torch.from_numpy(np.concatenate(places))
