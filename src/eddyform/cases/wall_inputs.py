"""What a model is shown of the walls, at any points."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import BOUNDARY_TYPES, GEOMETRY, SIZES
from eddyform.cases.shapes import ROUNDING, CaseShape
from eddyform.fields.meaning import LABELS
from eddyform.fields.types import RegionRole
from eddyform.geometry.points import Points
from eddyform.geometry.surfaces.facets import Facets
from eddyform.geometry.surfaces.surface import is_surface
from eddyform.geometry.surfaces.walls import NearestWall, Walls

_INTERIOR = -1


class WallInputs:
    """``others`` gives the further boundaries on which points may lie. All ``positions`` [N, D] are physical."""

    def __init__(self, spec: DataSpec, walls: Facets, others: Callable[[], Sequence[Facets]]) -> None:
        assert spec.walls is not None
        self._spec, self._units, self._find_others = spec, spec.walls, others
        self.walls = Walls(walls, spec.walls.spacing)

    def of_region(self, points: Points, positions: Tensor, region: str | None, *, is_surface: bool) -> Points:
        """``points`` are of that region, or of the main one, which is a surface if it was in training."""
        units = self._units
        if not (units.is_surface if region is None else is_surface):
            return self.anywhere(points, positions)
        wall = self.walls.nearest(positions)
        if region in units.regions or (region is None and not units.regions):
            return self._shown(points, _on_the_wall(wall), "wall")
        return self._shown(points, wall, (self._spec if region is None else self._spec.regions[region]).role)

    def anywhere(self, points: Points, positions: Tensor) -> Points:
        wall, tolerance = self.walls.nearest(positions), ROUNDING * self._units.spacing
        if self._units.is_surface and not self._units.regions:  # the model knows no point that is off the wall
            return self._shown(points, _on_the_wall(wall), "wall")
        types = torch.full_like(wall.distances, _INTERIOR, dtype=torch.long)
        for boundary in self._others:
            types = torch.where(boundary.nearest(positions).distances < tolerance, boundary_type("boundary"), types)
        if self._units.has_points_on_walls:  # or else the model has never seen one
            types = torch.where(wall.distances < tolerance, boundary_type("wall"), types)
        return points.with_field(GEOMETRY, self._units.features(wall, types), self._units.meaning)

    def anchors(self) -> Points:
        """Their sizes are shares of the walls' area in a typical training case."""
        centres, areas, wall = self.walls.patches(self._units.anchor_side)
        points = Points(self._spec.place(centres), None, (centres.shape[0],))
        points = self._shown(points.with_field(SIZES, (areas / self._units.area).float(), LABELS), wall, "wall")
        # A patch without an area weighs nothing, so an exported graph can keep it.
        return points if torch.compiler.is_exporting() else points.leading((int(areas.count_nonzero()),))

    @cached_property
    def _others(self) -> list[Walls]:
        return [Walls(facets, self._units.spacing) for facets in self._find_others()]

    def _shown(self, points: Points, wall: NearestWall, role: RegionRole) -> Points:
        types = torch.full_like(wall.distances, boundary_type(role), dtype=torch.long)
        return points.with_field(GEOMETRY, self._units.features(wall, types), self._units.meaning)


def wall_inputs_of(spec: DataSpec, shape: CaseShape, walls: Facets | None = None) -> WallInputs:
    """``walls`` take the place of the shape's own."""
    assert spec.walls is not None
    if spec.walls.is_surface and not spec.walls.regions:
        shape.require_surface()
    return WallInputs(spec, walls or Facets.of(shape.walls), lambda: list(map(Facets.of, shape.other_boundaries())))


def shown_on_region(walls: WallInputs, shape: CaseShape, points: Points, region: str | None) -> Points:
    """``points`` are all of that region's."""
    positions = torch.from_numpy(shape.positions(region))
    return walls.of_region(points, positions, region, is_surface=region is not None and is_surface(shape.mesh(region)))


def boundary_type(role: RegionRole) -> int:
    """The place of ``role`` in ``BOUNDARY_TYPES``."""
    return BOUNDARY_TYPES.index(role if role in BOUNDARY_TYPES else "boundary")


def _on_the_wall(wall: NearestWall) -> NearestWall:
    """The centre of a warped cell lies a little off its facets."""
    return replace(wall, distances=torch.zeros_like(wall.distances))
