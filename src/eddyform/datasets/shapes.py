"""The geometry of one case, derived from its regions: its walls, and what each point knows of them and stands for."""

import logging
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import BOUNDARY_TYPES, GEOMETRY, SIZES, WALL_AREAS, WALL_VECTORS, WallUnits
from eddyform.core.errors import DataError
from eddyform.fields.meaning import LABELS
from eddyform.fields.moments import Doubles
from eddyform.fields.types import RegionRole
from eddyform.geometry.boundaries import Boundary, areas_beside, boundary_of, cell_centres, sizes_at_values
from eddyform.geometry.mesh import Mesh
from eddyform.geometry.points import Points
from eddyform.geometry.surface import (
    Surface,
    areas_at_values,
    has_strips,
    is_surface,
    joined,
    missing_dimensions,
    surface_of,
)
from eddyform.geometry.walls import NearestWall, Walls
from eddyform.sources.source import Source

logger = logging.getLogger(__name__)

_ANCHORS = {2: 64, 3: 160}  # about how many patches stand for the walls, by dimension
_USE_CELLS = "Use files that have cells, or give their array as layout.cells, or a mesh in Python."
_INTERIOR, _POINTS_FOR_DISTANCES = -1, 2000
_ROUNDING = 1e-4  # of the walls' spacing: how far from a boundary a point on it may be


@dataclass(frozen=True, kw_only=True)
class Measures:
    """What each of N points stands for, in physical units.

    Attributes:
        sizes: [N] the volume, or on a surface the area.
        wall_areas: [N] the area of wall.
        wall_vectors: [N, D] that times the normal, which points into the medium.
    """

    sizes: Doubles
    wall_areas: Doubles
    wall_vectors: Doubles

    def attached_to(self, points: Points) -> Points:
        points = points.with_field(SIZES, torch.from_numpy(self.sizes).float(), LABELS)
        points = points.with_field(WALL_AREAS, torch.from_numpy(self.wall_areas).float(), LABELS)
        return points.with_field(WALL_VECTORS, torch.from_numpy(self.wall_vectors).float(), "vector")


class CaseShape:
    """``wall_regions`` name the walls. Without any they are the main region, if it is a surface, or else its boundary.

    A region is given by its name, and the main one as None. ``is_in_medium`` promises that the main region's points are
    all in the medium, so that they show which way a boundary faces even where they have no cells.
    """

    def __init__(
        self, source: Source, case: str, wall_regions: Sequence[str] = (), *, is_in_medium: bool = False
    ) -> None:
        self._source, self._case, self._wall_regions = source, case, wall_regions
        self._is_in_medium = is_in_medium
        self._meshes: dict[str | None, Mesh | None] = {}
        self._surfaces: dict[str | None, Surface] = {}

    def mesh(self, region: str | None) -> Mesh | None:
        if region not in self._meshes:
            self._meshes[region] = self._region(region).mesh(self._case)
        return self._meshes[region]

    def has(self, region: str) -> bool:
        return region in self._source.regions

    def positions(self, region: str | None) -> Doubles:
        return self._region(region).positions(self._case).double().numpy()

    @cached_property
    def walls(self) -> Surface:
        if self._wall_regions:
            return joined([self.surface(name) for name in self._wall_regions])
        return self.surface(None) if is_surface(self.mesh(None)) else self._boundary.walls

    def surface(self, region: str | None) -> Surface:
        """That of a region which is one."""
        if region not in self._surfaces:
            if (mesh := self.mesh(region)) is None or not is_surface(mesh):
                raise self._fault(f"{_called(region)} is no surface with cells, so it has no normals")
            if has_strips(mesh):
                raise self._fault(f"{_called(region)} has triangle strips", "Save it as triangles.")
            medium = None if region is None or mesh.faces_point_outwards else self._medium_beside(region)
            self._surfaces[region] = surface_of(mesh, medium)
            if not len(self._surfaces[region].cells):
                raise self._fault(f"the cells of {_called(region)} have no area")
        return self._surfaces[region]

    def measures(self, region: str | None, *, beside: str | None = None) -> Measures | None:
        """None for a region without cells. A volume takes the areas of the walls, or of the region ``beside`` it."""
        if (mesh := self.mesh(region)) is None or not mesh.dataset.GetMaxSpatialDimension():
            return None
        if is_surface(mesh):
            areas, vectors = areas_at_values(self.surface(region), mesh)
            return Measures(sizes=areas, wall_areas=areas, wall_vectors=vectors)
        positions = self.positions(region)
        areas, vectors = np.zeros(len(positions)), np.zeros(positions.shape)
        if self._is_volume(region):
            wall = self.walls if beside is None else self.surface(beside)
            areas, vectors = areas_beside(wall, positions, on_cells=mesh.on_cells)
        return Measures(sizes=sizes_at_values(mesh), wall_areas=areas, wall_vectors=vectors)

    def other_boundaries(self) -> list[Surface]:
        """The surfaces besides the walls on which points of the main region may lie."""
        mesh = self.mesh(None)
        if mesh is None or mesh.on_cells or not self._is_volume(None):
            return []
        # The regions of a solved case may be missing in a new one, so only the cells are asked.
        rest = [self._boundary.walls] if self._wall_regions else []
        return [each for each in (*rest, self._boundary.outline) if each is not None]

    @cached_property
    def _boundary(self) -> Boundary:
        if (mesh := self.mesh(None)) is None or not self._is_volume(None):
            raise self._fault("it has no cells that fill a plane or a space, so its walls cannot be found")
        return boundary_of(mesh)

    def _medium_beside(self, region: str) -> Doubles | None:
        """[N, D] places in the medium that are not on the surface ``region``, if any are known."""
        from scipy.spatial import KDTree  # takes half a second to import

        if self._is_volume(None):
            return self._cell_centres
        if not self._is_in_medium or self.mesh(None) is not None:
            return None
        places, own = self.positions(None), self.positions(region)
        apart = places[KDTree(own).query(places)[0] > _ROUNDING * np.ptp(own, axis=0).max()]
        return apart if len(apart) else None

    @cached_property
    def _cell_centres(self) -> Doubles:
        mesh = self.mesh(None)
        assert mesh is not None
        return self.positions(None) if mesh.on_cells else cell_centres(mesh)

    def _is_volume(self, region: str | None) -> bool:
        return (mesh := self.mesh(region)) is not None and missing_dimensions(mesh) == 0

    def _region(self, name: str | None) -> Source:
        if name is not None and not self.has(name):
            remedy = "Give a case that has it, or that surface alone."
            raise DataError(
                f"{self._source.origin}: {self._case} lacks the wall '{name}' of the training cases. {remedy}"
            )
        return self._source if name is None else self._source.regions[name]

    def require_surface(self) -> None:
        if not is_surface(self.mesh(None)):
            raise self._fault("it is no surface, and the model knows only surfaces", "Give the body's surface alone.")

    def _fault(self, fault: str, remedy: str = _USE_CELLS) -> DataError:
        return DataError(f"{self._source.origin}: {self._case}: {fault}. {remedy}")


def wall_regions(source: Source) -> list[str]:
    """A region that cannot be opened is none, since a run may well do without it."""
    found = []
    for name in source.regions:
        try:
            if source.regions[name].role == "wall":
                found.append(name)
        except DataError as error:
            logger.warning(f"passing over the region {name}: {error}")
    return found


def _called(region: str | None) -> str:
    return "the main region" if region is None else f"the region '{region}'"


class WallInputs:
    """Gives points what a model is shown of the walls of ``shape``."""

    def __init__(self, spec: DataSpec, shape: CaseShape) -> None:
        assert spec.walls is not None
        self._spec, self._units, self._shape = spec, spec.walls, shape
        if spec.walls.is_surface and not spec.walls.regions:
            shape.require_surface()
        self._walls = Walls(shape.walls, spec.walls.spacing)

    def of_region(self, points: Points, region: str | None) -> Points:
        """``points`` are all of that region's."""
        positions, units = self._shape.positions(region), self._units
        if not (units.is_surface if region is None else is_surface(self._shape.mesh(region))):
            return self.anywhere(points, positions)
        wall = self._walls.nearest(positions)
        if region in units.regions or (region is None and not units.regions):
            return self._shown(points, _on_the_wall(wall), boundary_types("wall", len(positions)))
        role = (self._spec if region is None else self._spec.regions[region]).role
        return self._shown(points, wall, boundary_types(role, len(positions)))

    def anywhere(self, points: Points, positions: Doubles) -> Points:
        """``points`` are at the physical ``positions`` [N, D]."""
        wall, tolerance = self._walls.nearest(positions), _ROUNDING * self._units.spacing
        if self._units.is_surface and not self._units.regions:  # the model knows no point that is off the wall
            return self._shown(points, _on_the_wall(wall), boundary_types("wall", len(positions)))
        types = np.full(len(positions), _INTERIOR)
        for boundary in self._others:
            types[boundary.nearest(positions).distances < tolerance] = BOUNDARY_TYPES.index("boundary")
        if self._units.has_points_on_walls:  # or else the model has never seen one
            types[wall.distances < tolerance] = BOUNDARY_TYPES.index("wall")
        return self._shown(points, wall, types)

    def anchors(self) -> Points:
        """Their sizes are shares of the walls' area in a typical training case."""
        centres, areas, wall = self._walls.patches(self._units.anchor_side)
        points = Points(self._spec.place(torch.from_numpy(centres)), None, (len(centres),))
        points = points.with_field(SIZES, torch.from_numpy(areas / self._units.area).float(), LABELS)
        return self._shown(points, wall, boundary_types("wall", len(centres)))

    @cached_property
    def _others(self) -> list[Walls]:
        return [Walls(surface, self._units.spacing) for surface in self._shape.other_boundaries()]

    def _shown(self, points: Points, wall: NearestWall, types: np.ndarray) -> Points:
        return points.with_field(GEOMETRY, self._units.features(wall, types), self._units.meaning)


def boundary_types(role: RegionRole, count: int) -> np.ndarray:
    """[count] the place of ``role`` in ``BOUNDARY_TYPES``."""
    return np.full(count, BOUNDARY_TYPES.index(role if role in BOUNDARY_TYPES else "boundary"))


def _on_the_wall(wall: NearestWall) -> NearestWall:
    """The centre of a warped cell lies a little off its facets."""
    return NearestWall(distances=0 * wall.distances, directions=wall.directions, curvatures=wall.curvatures)


def fit_wall_units(source: Source, cases: Sequence[str], wall_regions: Sequence[str]) -> WallUnits:
    """The lengths of the walls in ``cases``, of which a few are enough."""
    corners, widths, sides, areas, distances, openings = [], [], [], [], [], []
    for case in cases:
        shape = CaseShape(source, case, wall_regions)
        surface, positions = shape.walls, shape.positions(None)
        cells = np.bincount(surface.cells, surface.areas) / surface.depth
        corners.append(surface.corners.reshape(-1, ndim := positions.shape[1]))
        widths.append(float(np.median(cells[cells > 0])) ** (1 / (ndim - 1)))
        sides.append(float(surface.lengths.max()))
        areas.append(float(cells.sum()))
        openings.append(surface.openness)
        some = np.random.default_rng(0).permutation(len(positions))[:_POINTS_FOR_DISTANCES]
        distances.append(Walls(surface, widths[-1]).nearest(positions[some]).distances)
    lower, upper = np.concatenate(corners).min(axis=0), np.concatenate(corners).max(axis=0)
    spacing, area, every = statistics.median(widths), statistics.median(areas), np.concatenate(distances)
    off_the_wall = every[every > _ROUNDING * spacing]
    nearest = float(np.quantile(off_the_wall, 0.01)) if len(off_the_wall) else spacing
    return WallUnits(
        regions=tuple(wall_regions),
        axes=tuple(map(int, mesh.axes)) if (mesh := shape.mesh(next(iter(wall_regions), None))) else (),
        box=tuple(zip(lower.tolist(), upper.tolist(), strict=True)),
        spacing=spacing,
        coarsest=max(sides),
        anchor_side=(area / _ANCHORS[ndim]) ** (1 / (ndim - 1)),
        areas=(min(areas), max(areas)),
        nearest=nearest,
        farthest=max(float(every.max()), 2 * nearest),
        is_surface=is_surface(shape.mesh(None)),
        has_points_on_walls=len(off_the_wall) < len(every),
        openness=max(openings),
    )
