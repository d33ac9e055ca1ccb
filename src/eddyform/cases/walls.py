"""Finding the surroundings of points among the walls of one case, and from them the input features."""

from dataclasses import replace

import torch
from torch import Tensor

from eddyform.batch.point_features import BOUNDARY_TYPES, INTERIOR
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import GEOMETRY, ROUNDING, SIZES
from eddyform.cases.case import MAIN, Geometry, RegionName
from eddyform.fields.meaning import LABELS
from eddyform.fields.types import RegionRole
from eddyform.geometry.points import Points
from eddyform.geometry.surfaces.walls import NearestWall, Walls


class WallFeatures:
    """Computes the features [N, G] of ``point_features`` at physical ``positions`` [N, D]."""

    def __init__(self, spec: DataSpec, geometry: Geometry) -> None:
        assert spec.walls is not None
        self._spec, self._units, self._geometry = spec, spec.walls, geometry
        self._walls = Walls(geometry.walls, spec.walls.spacing)

    def on_region(self, region: RegionName, positions: Tensor) -> Tensor:
        """Return the features of a region's points. The main region counts as a surface if it was one in training."""
        units = self._units
        is_surface = units.is_surface if region is MAIN else region in self._geometry.surfaces
        if not is_surface:
            return self.anywhere(positions)
        if region in units.regions or (region is MAIN and not units.regions):
            return self._on_the_wall(positions)
        role = self._spec.role if region is None else self._spec.regions[region].role
        return self._on_boundary(positions, self._walls.nearest(positions), role)

    def anywhere(self, positions: Tensor) -> Tensor:
        """Return the features of points that may lie in the interior or on any boundary."""
        units = self._units
        if units.is_surface and not units.regions:  # The model knows no point that is off the wall.
            return self._on_the_wall(positions)
        wall = self._walls.nearest(positions)
        tolerance = ROUNDING * units.spacing
        types = torch.full_like(wall.distances, INTERIOR, dtype=torch.long)
        for outline in self._geometry.outlines:
            distances = Walls(outline, units.spacing).nearest(positions).distances
            types = torch.where(distances < tolerance, boundary_type("boundary"), types)
        if units.has_points_on_walls:  # Otherwise the model has never seen such a point.
            types = torch.where(wall.distances < tolerance, boundary_type("wall"), types)
        return units.features_at(positions, wall, types)

    def anchors(self) -> Points:
        """Return the patches that stand for the walls. Their sizes are shares of a typical training case's walls."""
        centres, areas, wall = self._walls.patches(self._units.anchor_side)
        points = Points(self._spec.place(centres), None, (centres.shape[0],))
        points = points.with_field(SIZES, (areas / self._units.area).float(), LABELS)
        points = points.with_field(GEOMETRY, self._on_boundary(centres, wall, "wall"), self._units.meaning)
        kept = (areas > 0).nonzero()[:, 0]
        return points.map(lambda rows: rows[kept], (kept.shape[0],))

    def _on_the_wall(self, positions: Tensor) -> Tensor:
        wall = self._walls.nearest(positions)
        # The centre of a warped cell lies a little off its facets.
        return self._on_boundary(positions, replace(wall, distances=torch.zeros_like(wall.distances)), "wall")

    def _on_boundary(self, positions: Tensor, wall: NearestWall, role: RegionRole) -> Tensor:
        types = torch.full_like(wall.distances, boundary_type(role), dtype=torch.long)
        return self._units.features_at(positions, wall, types)


def boundary_type(role: RegionRole) -> int:
    """Return the place of ``role`` in ``BOUNDARY_TYPES``."""
    return BOUNDARY_TYPES.index(role if role in BOUNDARY_TYPES else "boundary")
