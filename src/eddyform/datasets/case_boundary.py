"""What a model is given of the boundaries of one case that changes in time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.batch import TARGET
from eddyform.batch.boundaries import FROM_FILES, GIVEN, IMPOSED_BY, IS_GIVEN, PATCH, TYPE
from eddyform.batch.natural_units import case_factors
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import BOUNDARY_TYPES, SIZES, WALL_VECTORS
from eddyform.core.errors import DataError
from eddyform.datasets.bounded_shape import BoundedShape
from eddyform.datasets.conforming import with_names_of
from eddyform.datasets.wall_inputs import boundary_type, wall_inputs_of
from eddyform.fields.meaning import LABELS
from eddyform.fields.moments import Doubles
from eddyform.geometry.points import Points
from eddyform.geometry.surface import areas_at_values, sums_by
from eddyform.sources.rows import take

ON_A_NODE = 1e-3  # of the walls' spacing: how far from a boundary's node a point may be that is that node

Parameters = Mapping[str, float]


class CaseBoundary:
    """It derives all that does not change once, so a dataset keeps it."""

    def __init__(self, spec: DataSpec, shape: BoundedShape) -> None:
        self._spec, self._shape, self._case = spec, shape, shape.case
        self._walls = wall_inputs_of(spec, shape)
        self._sites = {name: self._sites_of(name) for name in spec.boundaries}
        self._stored: dict[tuple[str, int], Tensor] = {}
        self._constant: Points | None = None

    def points(self, frames: Sequence[int], parameters: Sequence[Parameters]) -> Points:
        """The boundary, with its values at the input frame and at those after it, whose ``parameters`` these are."""
        if any(patch.changes for patch in self._spec.boundaries.values()):
            return self._with_values(frames, parameters)
        if self._constant is None:
            self._constant = self._with_values(frames[:1], parameters[:1])
        return self._constant

    def shown_to(self, points: Points, rows: Tensor | None) -> Points:
        """``points`` are the ``rows`` of the case's own, or all."""
        for name, values in self._known.fields.items():
            points = points.with_field(name, take(values, rows), self._known.meanings[name])
        return points

    def shown_at(self, points: Points, positions: Doubles) -> Points:
        """``points`` are at any physical ``positions`` [N, D]."""
        points = self._walls.anywhere(points, torch.from_numpy(positions))
        assert self._spec.walls is not None
        if not (self._spec.walls.has_points_on_walls and self._geometry.fields[IS_GIVEN].any()):
            return points
        return points.with_field(IMPOSED_BY, self._imposing(positions), LABELS)

    @cached_property
    def _known(self) -> Points:
        positions = self._shape.positions(None)
        return self.shown_at(Points(torch.from_numpy(positions), None, (len(positions),)), positions)

    def _sites_of(self, name: str) -> tuple[Doubles, Doubles, float]:
        """The physical places [n, D] of a patch's points, their area vectors [n, D], and the depth that those have."""
        surface, region = self._shape.surface(name), self._shape.region(name)
        if region is not None and (mesh := self._shape.mesh(name)) is not None:
            return self._shape.positions(name), areas_at_values(surface, mesh)[1], surface.depth
        assert self._spec.walls is not None
        if not self._spec.walls.has_points_on_walls:
            return surface.centres, surface.vectors, surface.depth
        ndim = self._spec.ndim  # values are imposed on nodes, so each corner takes its share of a facet
        nodes, owners = np.unique(surface.corners.reshape(-1, ndim), axis=0, return_inverse=True)
        return nodes, sums_by(owners.ravel(), np.repeat(surface.vectors / ndim, ndim, axis=0)), surface.depth

    @cached_property
    def _geometry(self) -> Points:
        spec, counts = self._spec, [len(places) for places, _, _ in self._sites.values()]
        places, vectors, depths = zip(*self._sites.values(), strict=True)
        patches = torch.from_numpy(np.repeat(np.arange(len(counts)), counts))
        area_vectors = torch.from_numpy(np.concatenate(vectors)).float()
        roles = torch.tensor([boundary_type(patch.role) for patch in spec.boundaries.values()])
        is_given = torch.tensor([[name in patch.given for name in spec.fields] for patch in spec.boundaries.values()])
        points = Points(spec.place(torch.from_numpy(np.concatenate(places))), None, (sum(counts),))
        points = points.with_field(WALL_VECTORS, area_vectors, "vector")
        labels = {
            SIZES: area_vectors.norm(dim=1) / torch.tensor(depths)[patches],
            PATCH: patches,
            TYPE: roles[patches],
            IS_GIVEN: is_given[patches],
        }
        return replace(
            points, fields={**points.fields, **labels}, meanings={**points.meanings, **dict.fromkeys(labels, LABELS)}
        )

    def _with_values(self, frames: Sequence[int], parameters: Sequence[Parameters]) -> Points:
        spec = self._spec
        steps = zip(frames, parameters, strict=True)
        physical = torch.stack([torch.cat([self._values(name, *step) for name in spec.boundaries]) for step in steps])
        given = spec.normalizer.encode(physical / case_factors(spec.scales, spec.fields, parameters[0]))
        if not given.isfinite().all():
            raise DataError(f"a value on the boundaries of {self._case} is not finite. Check boundaries and its files.")
        return self._geometry.with_field(GIVEN, given.movedim(0, -1), spec.meanings()[TARGET])

    def _values(self, name: str, frame: int, parameters: Parameters) -> Tensor:
        """[n, C] in physical units. What is not given is 1."""
        spec, given = self._spec, self._spec.boundaries[name].given
        formulas = {channel: str(value) for channel, value in given.items() if value != FROM_FILES}
        values = case_factors(formulas, spec.fields, parameters).repeat(len(self._sites[name][0]), 1)
        if stored := [channel for channel in given if channel not in formulas]:
            values[:, [spec.fields.index(channel) for channel in stored]] = self._read(name, stored, frame)
        return values

    def _read(self, name: str, channels: Sequence[str], frame: int) -> Tensor:
        """[n, len(channels)] After the last frame, that stays."""
        region = self._shape.region(name)
        assert region is not None
        frame = min(frame, region.num_frames(self._case) - 1)
        if (name, frame) not in self._stored:
            region = with_names_of(region, replace(self._spec, regions={}))
            if missing := [channel for channel in channels if channel not in region.channels]:
                raise DataError(f"{region.origin}: {self._case} has no '{missing[0]}' on '{name}'. Give it there.")
            columns = [region.channels.index(channel) for channel in channels]
            self._stored[name, frame] = region.frame(self._case, frame)[:, columns].double()
        return self._stored[name, frame]

    def _imposing(self, positions: Doubles) -> Tensor:
        """[N, C] the boundary point that gives each value, or -1. Where a wall meets another patch, the wall does."""
        from scipy.spatial import KDTree  # takes half a second to import

        assert self._spec.walls is not None
        places = np.concatenate([places for places, _, _ in self._sites.values()])
        is_given = self._geometry.fields[IS_GIVEN].numpy()
        is_wall = self._geometry.fields[TYPE].numpy() == BOUNDARY_TYPES.index("wall")
        found, tree = np.full((len(positions), is_given.shape[1]), -1), KDTree(positions)
        matches = tree.query_ball_point(places, ON_A_NODE * self._spec.walls.spacing)
        for row in np.argsort(is_wall, kind="stable"):
            found[np.ix_(matches[row], is_given[row])] = row
        return torch.from_numpy(found)
