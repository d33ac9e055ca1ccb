"""How unlike the training cases a case is: its mean distance to the nearest of them, against theirs to each other."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.natural_units import case_units
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import Parameters, parameter_columns
from eddyform.cases.start import Start
from eddyform.core.large import spaced_indices
from eddyform.geometry.search.nearest import nearest_rows
from eddyform.geometry.surfaces.facets import Facets
from eddyform.geometry.surfaces.surface import Surface
from eddyform.geometry.surfaces.walls import Walls
from eddyform.trust.ranges import longest_side
from eddyform.trust.shapes import MeshedShape

Description = Mapping[str, Tensor]
"""A row [n, k] for each of n cases, by aspect. No row depends on the mesh.

The names of the aspects are stored with a calibration, and a warning says "unlike the training cases in <name>".
"""

WALLS, BENDS, OUTLINE = "the place of its walls", "how much its walls bend", "its outline"
POINTS, FLAGS = "where it has points", "where its flags are"
INPUT_FIELDS, FIRST_FRAME = "its input fields", "its first frame"
PARAMETER = "the parameter "

_ON_SURFACES, _IN_THE_DOMAIN, _NEIGHBOURS = 512, 256, 8

TRUSTED_NOVELTY = 1.0
"""It is a tenth more than 99% of the training cases have among each other."""

_MOST_NEIGHBOURS, _MOST_COMPARED = 10, 200
_QUANTILE, _MARGIN = 0.99, 1.1
_LEAST_UNIT = 0.1  # of the typical distance between two cases, where they lie ever so densely
_BEYOND_A_RANGE, _BEYOND_A_CONSTANT = 0.1, 0.02  # of the range, and of the value: where a parameter alone is novel
_BEYOND_A_DISTANCE = 0.25  # of its range in training: where the distance from one place alone is novel
_AGREEMENT = "how its shape agrees with its parameters"
_PROBES, _CASES = "probes/", "cases/"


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


def describe_shape(spec: DataSpec, probes: Probes, start: Start) -> dict[str, Tensor]:
    """Describe all but the parameters. An aspect that the input lacks, as a surface lacks an outline, is left out."""
    description, positions = _describe_fields(spec, probes, start), start.positions()
    if spec.walls is None:
        nearest = positions[nearest_rows(positions, probes.domain, 1)[:, 0]]
        gaps = (nearest - probes.domain).norm(dim=1) / probes.spacings
        return description | {POINTS: (gaps - 1).clamp(min=0).log1p()[None]}
    walls = Walls(Facets.of(start.shape.walls), spec.walls.spacing)
    areas = walls.facets.areas
    # It is the same for a shape of any size, and in a plane for all that are convex. A notch adds to it.
    bends = (walls.curvatures.abs() @ areas) / areas.sum() ** ((spec.ndim - 2) / (spec.ndim - 1))
    description[BENDS] = (1 + bends).log().reshape(1, 1)
    description[WALLS] = walls.nearest(torch.cat([probes.on_walls, probes.domain])).distances[None]
    if len(probes.on_outline) and (outline := _outline(spec, start)):
        description[OUTLINE] = Walls(Facets.of(outline), spec.walls.spacing).nearest(probes.on_outline).distances[None]
    return description


def describe_parameters(designs: Sequence[Parameters]) -> dict[str, Tensor]:
    return {PARAMETER + name: values[:, None] for name, values in parameter_columns(designs).items()}


def joined(descriptions: Sequence[Description]) -> dict[str, Tensor]:
    """Return the rows of all ``descriptions``, for the aspects that each has."""
    shared = [aspect for aspect in descriptions[0] if all(aspect in description for description in descriptions)]
    return {aspect: torch.cat([description[aspect] for description in descriptions]) for aspect in shared}


def _differences(aspect: str, first: Tensor, second: Tensor) -> Tensor:
    """Return [A, B] between rows [A, k] and [B, k]: the root mean square for fields, and else the largest."""
    if aspect in (INPUT_FIELDS, FIRST_FRAME):
        return torch.cdist(first, second) / first.shape[1] ** 0.5
    return torch.cdist(first, second, p=torch.inf)


def _describe_fields(spec: DataSpec, probes: Probes, start: Start) -> dict[str, Tensor]:
    if not (spec.history or spec.given_channels):
        return {}
    description, rows = {}, nearest_rows(start.positions(), probes.domain, 1)[:, 0]
    if spec.input_fields:
        description[INPUT_FIELDS] = spec.input_normalizer.encode(start.values(spec.input_fields, rows))
    if spec.categories:
        description[FLAGS] = _boxes_of_flags(spec, start.positions(), start.values(list(spec.categories)))
    if spec.history and start.timestep == 0:  # Later frames are not what the first ones were like.
        references, scales = case_units(spec, spec.fields, start.parameters)
        description[FIRST_FRAME] = spec.normalizer.encode((start.values(spec.fields, rows) - references) / scales)
    return {aspect: values.double().reshape(1, -1) for aspect, values in description.items()}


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


class KnownCases:
    """The training cases, as ``rows`` [n, k] by aspect. Each aspect counts in units of how much they differ in it."""

    def __init__(self, spec: DataSpec, probes: Probes, rows: Description) -> None:
        self._spec, self._probes, self.rows = spec, probes, dict(rows)
        self.count = len(next(iter(rows.values())))
        self._neighbours = min(_MOST_NEIGHBOURS, max(self.count // 4, 1))
        self._units: dict[frozenset[str], float] = {}

    @classmethod
    def from_tensors(cls, spec: DataSpec, tensors: Mapping[str, Tensor]) -> Self:
        probes, rows = (
            {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
            for prefix in (_PROBES, _CASES)
        )
        return cls(spec, Probes(**probes), rows)

    def as_tensors(self) -> dict[str, Tensor]:
        probes = {_PROBES + name: places for name, places in vars(self._probes).items()}
        return probes | {_CASES + aspect: rows for aspect, rows in self.rows.items()}

    def only(self, rows: Sequence[int]) -> "KnownCases":
        return KnownCases(
            self._spec, self._probes, {aspect: values[list(rows)] for aspect, values in self.rows.items()}
        )

    def describe(self, start: Start) -> dict[str, Tensor]:
        description = describe_shape(self._spec, self._probes, start) | describe_parameters([start.parameters])
        known = [name for name in start.parameters if PARAMETER + name in self.rows]
        if excesses := [excess for _, excess in MeshedShape(self._spec, start).contradictions(known).values()]:
            description[_AGREEMENT] = torch.tensor([[max(excesses)]], dtype=torch.float64)
        return description

    def novelty(self, rows: Description) -> Tensor:
        """Return the novelty [A] of cases with the ``rows`` [A, k]. An aspect that all share may have one row."""
        novelty = self._mean_of_nearest(self.distances(rows, self.rows)) / self._unit(rows.keys() & self.rows.keys())
        return reduce(torch.maximum, self._beyond_ranges(rows).values(), novelty)

    def strangest_aspect(self, rows: Description) -> str:
        nearest = self.distances(rows, self.rows)[0].topk(self._neighbours, largest=False).indices
        shared = sorted(rows.keys() & self.rows.keys())
        shares = {aspect: self._scaled(aspect, rows, self.rows)[0, nearest].mean() for aspect in shared}
        for aspect, beyond in self._beyond_ranges(rows).items():
            shares[aspect] = beyond[0].maximum(shares.get(aspect, beyond[0]))
        return max(shares, key=lambda aspect: float(shares[aspect]))

    def has(self, rows: Description) -> bool:
        """Return whether a case is one of the known cases, if those can be told apart at all."""
        shared = [aspect for aspect in rows if aspect in self.rows]
        gaps = [_differences(aspect, rows[aspect], self.rows[aspect])[0] / self._scales[aspect] for aspect in shared]
        return int((torch.stack(gaps).sum(dim=0) < 1e-6).sum()) == 1 < self.count

    def distances(self, first: Description, second: Description) -> Tensor:
        """Return the distances [A, B] over the aspects that both have."""
        squares = torch.zeros(1, 1, dtype=torch.float64)
        for aspect in sorted(first.keys() & second.keys() & self.rows.keys()):
            squares = squares + self._scaled(aspect, first, second).square()
        return squares.sqrt()

    def _beyond_ranges(self, rows: Description) -> dict[str, Tensor]:
        """Return [A] how far each parameter, and the shape at any one place, is outside its range in training.

        Among many aspects and places, one alone would hardly show. A shape within its margins adds nothing.
        """
        excesses = {_AGREEMENT: rows[_AGREEMENT][:, 0]} if _AGREEMENT in rows else {}
        for aspect, (lowest, highest, margins) in self._envelopes.items():
            if aspect in rows:
                excesses[aspect] = ((lowest - rows[aspect]).maximum(rows[aspect] - highest) / margins).amax(dim=1)
        excesses = {aspect: excess.where(excess > TRUSTED_NOVELTY, 0) for aspect, excess in excesses.items()}
        for name, (low, high) in self._spec.ranges.items():
            aspect = PARAMETER + name
            if aspect in rows and aspect in self.rows:
                margin = _BEYOND_A_RANGE * (high - low) or _BEYOND_A_CONSTANT * abs(high) or _BEYOND_A_CONSTANT
                excesses[aspect] = (low - rows[aspect][:, 0]).maximum(rows[aspect][:, 0] - high) / margin
        return excesses

    @cached_property
    def _envelopes(self) -> dict[str, tuple[Tensor, Tensor, Tensor]]:
        """The least and the most distance [k] of the shapes from each place, and the margin that is trusted beyond.

        The margins are wide enough for each training case to be within those of the others.
        """
        envelopes = {}
        for aspect in (WALLS, OUTLINE):
            if aspect not in self.rows or self.count < 3:
                continue
            # A shape that was solved under several loads would always be within the margins of its own twin.
            shapes = self.rows[aspect].unique(dim=0)
            shapes = shapes if len(shapes) >= 3 else self.rows[aspect]
            lowest, second_lowest, second_highest, highest = shapes.sort(dim=0).values[[0, 1, -2, -1]]
            of_a_mesh = self._tolerance(aspect)
            below = (second_lowest - lowest) / (of_a_mesh + _BEYOND_A_DISTANCE * (highest - second_lowest))
            above = (highest - second_highest) / (of_a_mesh + _BEYOND_A_DISTANCE * (second_highest - lowest))
            widening = max(_MARGIN * float(below.maximum(above).max()), 1)
            envelopes[aspect] = lowest, highest, widening * (of_a_mesh + _BEYOND_A_DISTANCE * (highest - lowest))
        return envelopes

    def _scaled(self, aspect: str, first: Description, second: Description) -> Tensor:
        beyond = _differences(aspect, first[aspect], second[aspect]) - self._tolerance(aspect)
        return beyond.clamp(min=0) / self._scales[aspect]

    def _tolerance(self, aspect: str) -> float:
        """Return the difference that another mesh of the same case can make."""
        if aspect.startswith(PARAMETER):
            return 0.0
        spec = self._spec
        of_walls = 0.1 * spec.walls.spacing if spec.walls else 0.0
        lengths = {WALLS: of_walls, OUTLINE: 0.1 * float(self._probes.outline_side), FLAGS: 0.05 * longest_side(spec)}
        return (lengths | {BENDS: 0.15, POINTS: 0.5, INPUT_FIELDS: 0.05, FIRST_FRAME: 0.05})[aspect]

    @cached_property
    def _compared(self) -> dict[str, Tensor]:
        return {aspect: rows[spaced_indices(self.count, _MOST_COMPARED)] for aspect, rows in self.rows.items()}

    @cached_property
    def _scales(self) -> dict[str, float]:
        scales = {}
        for aspect, rows in self._compared.items():
            typical = float(_differences(aspect, rows, rows).square().mean().sqrt())
            constant = float(rows.abs().max()) if aspect.startswith(PARAMETER) and not typical else 0.0
            scales[aspect] = max(typical, constant, self._tolerance(aspect)) or 1.0
        return scales

    def _unit(self, aspects: Collection[str]) -> float:
        """Return the distance that has the novelty 1, where only these ``aspects`` are compared."""
        key = frozenset(aspects)
        if key not in self._units:
            distances = self.distances({aspect: self._compared[aspect] for aspect in aspects}, self.rows)
            others = distances.sort(dim=1).values[:, 1:]  # the first is the case itself
            usual = float(self._mean_of_nearest(others).quantile(_QUANTILE)) if others.numel() else 0.0
            self._units[key] = max(_MARGIN * usual, _LEAST_UNIT)
        return self._units[key]

    def _mean_of_nearest(self, distances: Tensor) -> Tensor:
        return distances.topk(min(self._neighbours, distances.shape[1]), largest=False).values.mean(dim=1)
