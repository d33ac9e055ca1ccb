"""The geometry of one case, derived from its regions: its walls, and what each point stands for."""

import logging
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from eddyform.batch.wall_units import SIZES, WALL_AREAS, WALL_VECTORS, WallUnits
from eddyform.core.errors import DataError
from eddyform.fields.meaning import LABELS
from eddyform.fields.moments import Doubles
from eddyform.geometry.boundaries import Boundary, areas_beside, boundary_of, cell_centres, sizes_at_values
from eddyform.geometry.facets import Facets
from eddyform.geometry.mesh import Mesh
from eddyform.geometry.point_tree import PointTree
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
from eddyform.geometry.walls import Walls
from eddyform.sources.source import Source

logger = logging.getLogger(__name__)

_ANCHORS = {2: 64, 3: 160}  # about how many patches stand for the walls, by dimension
_USE_CELLS = "Use files that have cells, or give their array as layout.cells, or a mesh in Python."
_POINTS_FOR_DISTANCES = 2000
ROUNDING = 1e-4  # of the walls' spacing: how far from a boundary a point on it may be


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

    def has_holes(self) -> bool:
        return self._is_volume(None) and self._boundary.outline is not None

    def outline(self) -> Surface | None:
        """The outer boundary of a main region that is a volume. Without holes that is its wall too."""
        return (self._boundary.outline or self._boundary.walls) if self._is_volume(None) else None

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
        if self._is_volume(None):
            return self._cell_centres
        if not self._is_in_medium or self.mesh(None) is not None:
            return None
        places, own = self.positions(None), self.positions(region)
        apart = places[PointTree(own).closest(places)[0][:, 0] > ROUNDING * np.ptp(own, axis=0).max()]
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
        wall = Walls(Facets.of(surface), widths[-1]).nearest(torch.from_numpy(positions[some]))
        distances.append(wall.distances.numpy())
    lower, upper = np.concatenate(corners).min(axis=0), np.concatenate(corners).max(axis=0)
    spacing, area, every = statistics.median(widths), statistics.median(areas), np.concatenate(distances)
    off_the_wall = every[every > ROUNDING * spacing]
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
