"""What a model is given of the boundaries of one case that changes in time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.batch import TARGET
from eddyform.batch.boundaries import FROM_FILES, GIVEN, IMPOSED_BY, IS_GIVEN, PATCH, TYPE
from eddyform.batch.natural_units import case_factors
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import BOUNDARY_TYPES, SIZES, WALL_VECTORS
from eddyform.cases.bounded_shape import BoundedShape
from eddyform.cases.conforming import with_names_of
from eddyform.cases.wall_inputs import boundary_type, wall_inputs_of
from eddyform.core.errors import DataError
from eddyform.fields.meaning import LABELS
from eddyform.fields.moments import Doubles
from eddyform.geometry.points import Points
from eddyform.geometry.surfaces.surface import areas_at_values, sums_by
from eddyform.sources.rows import take
from eddyform.sources.source import Source

ON_A_NODE = 1e-3  # of the walls' spacing: how far from a boundary's node a point may be that is that node

Parameters = Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class BoundaryGeometry:
    """What the samples of one case need of its boundaries. It holds tensors alone, so a dataset can keep it.

    Attributes:
        sites: The points of the boundaries, patch after patch, without their given values.
        shown: What each point of the case is shown of the boundaries, as the fields of those points.
    """

    sites: Points
    shown: Points

    def shown_to(self, points: Points, rows: Tensor | None) -> Points:
        """Add copies of the shown fields to ``points``, which are the ``rows`` of the case's own, or all."""
        for name, values in self.shown.fields.items():
            chosen = values.clone() if rows is None else take(values, rows)
            points = points.with_field(name, chosen, self.shown.meanings[name])
        return points


class CaseBoundary:
    """Derives the boundaries of one case from its shape."""

    def __init__(self, spec: DataSpec, shape: BoundedShape) -> None:
        self._spec, self._shape = spec, shape
        self._walls = wall_inputs_of(spec, shape)
        self._sites = {name: self._sites_of(name) for name in spec.boundaries}

    @cached_property
    def geometry(self) -> BoundaryGeometry:
        positions = self._shape.positions(None)
        points = Points(torch.from_numpy(positions).float(), None, (len(positions),))
        return BoundaryGeometry(sites=self._geometry, shown=self.shown_at(points, positions))

    def points(self, frames: Sequence[int], parameters: Sequence[Parameters]) -> Points:
        """Return the boundary with its given values, as ``with_given_values`` does."""
        return with_given_values(self._spec, self._geometry, self._shape.region, self._shape.case, frames, parameters)

    def shown_to(self, points: Points, rows: Tensor | None) -> Points:
        """``points`` are the ``rows`` of the case's own, or all."""
        return self.geometry.shown_to(points, rows)

    def shown_at(self, points: Points, positions: Doubles) -> Points:
        """``points`` are at any physical ``positions`` [N, D]."""
        points = self._walls.anywhere(points, torch.from_numpy(positions))
        assert self._spec.walls is not None
        if not (self._spec.walls.has_points_on_walls and self._geometry.fields[IS_GIVEN].any()):
            return points
        return points.with_field(IMPOSED_BY, self._imposing(positions), LABELS)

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


def with_given_values(
    spec: DataSpec,
    sites: Points,
    region_called: Callable[[str], Source | None],
    case: str,
    frames: Sequence[int],
    parameters: Sequence[Parameters],
) -> Points:
    """Return a copy of ``sites`` with the values given at the ``frames``, whose ``parameters`` these are.

    The first frame is the input frame. Where no value changes in time, it stands for all.
    """
    if not any(patch.changes for patch in spec.boundaries.values()):
        frames, parameters = frames[:1], parameters[:1]
    physical = torch.empty(len(frames), len(sites.pos), len(spec.fields), dtype=torch.float64)
    counts = torch.bincount(sites.fields[PATCH], minlength=len(spec.boundaries)).tolist()
    for (name, patch), on_patch in zip(spec.boundaries.items(), physical.split(counts, dim=1), strict=True):
        formulas = {channel: str(value) for channel, value in patch.given.items() if value != FROM_FILES}
        for values, frame_parameters in zip(on_patch, parameters, strict=True):
            values[:] = case_factors(formulas, spec.fields, frame_parameters)  # What is not given is 1.
        if stored := [channel for channel in patch.given if channel not in formulas]:
            region = region_called(name)
            assert region is not None
            columns = [spec.fields.index(channel) for channel in stored]
            on_patch[..., columns] = _read_values(spec, region, name, case, stored, frames)
    given = spec.normalizer.encode(physical / case_factors(spec.scales, spec.fields, parameters[0]))
    if not given.isfinite().all():
        raise DataError(f"a value on the boundaries of {case} is not finite. Check boundaries and its files.")
    return sites.copy().with_field(GIVEN, given.movedim(0, -1), spec.meanings()[TARGET])


def _read_values(
    spec: DataSpec, region: Source, name: str, case: str, channels: Sequence[str], frames: Sequence[int]
) -> Tensor:
    """Read the ``channels`` of the boundary ``name`` as [frames, n, channels]. After its last frame, that one stays."""
    region = with_names_of(region, replace(spec, regions={}))
    if missing := [channel for channel in channels if channel not in region.channels]:
        raise DataError(f"{region.origin}: {case} has no '{missing[0]}' on '{name}'. Give it there.")
    columns, last = [region.channels.index(channel) for channel in channels], region.num_frames(case) - 1
    stored_frames = [min(frame, last) for frame in frames]
    values = {frame: region.frame(case, frame)[:, columns].double() for frame in dict.fromkeys(stored_frames)}
    return torch.stack([values[frame] for frame in stored_frames])
