"""The shape of a case that changes in time, with something in the place of each boundary that its files lack."""

from functools import cached_property

import numpy as np

from eddyform.batch.boundaries import FROM_FILES
from eddyform.batch.spec import DataSpec
from eddyform.cases.shapes import CaseShape, wall_regions
from eddyform.core.errors import DataError, listed
from eddyform.geometry.mesh import mesh_to_draw
from eddyform.geometry.surfaces.outlines import holes_among, surface_along
from eddyform.geometry.surfaces.surface import Surface, missing_dimensions
from eddyform.sources.source import MissingRegion, Source

HOLES, OUTLINE = "(holes)", "(outline)"
"""The boundaries of cases that name none, as ``geometry.boundaries`` finds them."""


class BoundedShape(CaseShape):
    """A case with the ``boundaries`` of ``spec``.

    Where the case lacks a boundary that was the same in all training cases, the training cases' boundary stands in.
    If it names none of the walls that differ between cases, the holes in its mesh are taken for those walls.

    Attributes:
        in_files: The boundaries that the case has itself, so that nothing stands in for them.
        doubts: What the user should know of what stands in. It grows as the boundaries are asked for.
    """

    def __init__(self, spec: DataSpec, source: Source, case: str) -> None:
        assert spec.walls is not None
        super().__init__(source, case, spec.walls.regions, is_in_medium=True)
        self._ndim, self._units, self._patches = spec.ndim, spec.walls, spec.boundaries
        self.doubts: list[str] = []
        self.in_files = [name for name in spec.boundaries if self._is_named(name)]
        for name, patch in spec.boundaries.items():
            if name not in self.in_files and FROM_FILES in patch.given.values():
                remedy = f"Give a case that has it, or in Python the field '{name}/mesh' with its values."
                raise DataError(f"{source.origin}: {case} lacks '{name}', whose values drive the model. {remedy}")
        self._check_names()

    def _check_names(self) -> None:
        """A case may name its boundaries otherwise than the training cases did."""
        unknown = [name for name in wall_regions(self.source) if name not in self._patches]
        if unknown and HOLES not in self._patches:
            self.doubts.append(f"the model knows the boundaries {listed(self._patches)}, and not {listed(unknown)}")
        has_others = any(name not in self._patches for name in self.source.regions)
        for name, patch in self._patches.items():
            if name in self.in_files or name in (HOLES, OUTLINE):
                continue
            if patch.facets and has_others:
                self.doubts.append(f"it has no boundary '{name}', so that of the training cases is taken")
            elif not patch.facets and (has_others or patch.role != "wall"):
                instead = "its holes are taken for that" if name == self._in_holes else "the model goes without it"
                self.doubts.append(f"it has no boundary '{name}', so {instead}")

    def surface(self, region: str | None) -> Surface:
        if region is None or region in self.in_files or region not in self._patches:
            return super().surface(region)
        if region == OUTLINE:
            return self._boundary.outline or self._nothing()
        if (patch := self._patches[region]).facets:
            corners, vectors, cells = np.array(patch.facets), np.array(patch.vectors), np.arange(len(patch.facets))
            return Surface(corners=corners, vectors=vectors, cells=cells, pieces=0 * cells)
        return self._holes if region == self._in_holes else self._nothing()

    def other_boundaries(self) -> list[Surface]:
        """Return the boundaries that are no walls, if there are no cells to find them from."""
        if self.mesh(None) is not None or not self._units.has_points_on_walls:
            return super().other_boundaries()
        surfaces = (self.surface(name) for name in self._patches if name not in self._units.regions)
        return [surface for surface in surfaces if len(surface.cells)]

    @property
    def _in_holes(self) -> str | None:
        """The wall that the holes stand for, if the case names none of those that differ between cases."""
        shaping = [name for name, patch in self._patches.items() if patch.role == "wall" and not patch.facets]
        return None if set(shaping) & set(self.in_files) else next(iter(shaping), None)

    @cached_property
    def walls(self) -> Surface:
        if not len((walls := super().walls).cells):
            raise self._fault("none of its walls can be found")
        return walls

    @cached_property
    def _holes(self) -> Surface:
        if (outlines := self.source.outlines(self.case)) is not None:
            return surface_along(outlines)
        mesh = mesh_to_draw(lambda: self.mesh(None))
        if HOLES in self._patches or (mesh is not None and missing_dimensions(mesh) == 0):
            if self._boundary.outline is not None or HOLES in self._patches:
                return self._boundary.walls
            self.doubts.append(f"it has neither a boundary '{self._in_holes}' nor a hole, so the model goes without it")
            return self._nothing()
        if self._ndim != 2:
            raise self._fault("it has only points, so its walls cannot be found")
        holes = holes_among(self.positions(None), 0 if self._units.has_points_on_walls else self._units.nearest)
        found = f"its walls are estimated from the gaps among its points, which shows {len(set(holes.pieces))} bodies"
        self.doubts.append(f"it has no cells, so {found}")
        return holes

    def _is_named(self, name: str) -> bool:
        try:
            return self.has(name) and len(self.positions(name)) > 0
        except MissingRegion:
            return False

    def _nothing(self) -> Surface:
        ndim, none = self._ndim, np.zeros(0, dtype=np.int64)
        return Surface(corners=np.zeros((0, ndim, ndim)), vectors=np.zeros((0, ndim)), cells=none, pieces=none)
