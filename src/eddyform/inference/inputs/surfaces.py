"""A bare surface, such as an STL, as the input of a model that was shown walls."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import WallUnits
from eddyform.core.errors import DataError, listed
from eddyform.fields.units import conversion
from eddyform.geometry.mesh import Mesh
from eddyform.geometry.surfaces.boundaries import cell_centres
from eddyform.geometry.surfaces.refining import is_extruded, mended, refined
from eddyform.geometry.surfaces.surface import depth_of, is_surface, surface_of
from eddyform.sources.layout import Layout
from eddyform.sources.memory import LruCache
from eddyform.sources.opening import detect_format, open_source
from eddyform.sources.registry import MAY_BE_FLAT
from eddyform.sources.source import Source, SourceView

_MOST_SIZE_RATIO = 8.0  # beyond this the file is in other units, and refining it would not end
_COARSER = 1.5  # times the longest side in training, before a surface is refined


def open_surfaces(path: Path, spec: DataSpec, layout: Layout | None) -> "BareSurfaces | None":
    """Open the cases at ``path``, if they are surfaces and the model needs no more than that."""
    if spec.walls is None or spec.history or spec.given_channels:
        return None
    if (source := _opened(path, layout or Layout())) is None:
        return None
    if (mesh := source.mesh(source.cases[0])) is None or not is_surface(replace(mesh, axes=spec.walls.axes)):
        return None
    if spec.walls.is_surface and source.fields:  # a solved surface is predicted at its own points
        return None
    surfaces = BareSurfaces(source, spec, on_cells=False)
    if all(name in source.regions for name in spec.walls.regions):
        parts: Mapping[str, Source] = {name: source.regions[name] for name in spec.walls.regions}
    elif len(spec.walls.regions) == 1:
        parts = dict.fromkeys(spec.walls.regions, source)
    else:
        remedy = "Give an STL with a solid of each name, or a meshed case."
        raise DataError(f"{path} is one surface, but the model has the walls {listed(spec.walls.regions)}. {remedy}")
    surfaces.regions = {
        name: BareSurfaces(part, spec, on_cells=True, whole=None if part is source else surfaces)
        for name, part in parts.items()
    }
    return surfaces


def _opened(path: Path, layout: Layout) -> Source | None:
    """Open ``path`` in three coordinates, if it may be a surface."""
    try:
        format = detect_format(path, layout)
        if format not in MAY_BE_FLAT or (format == "openfoam" and not layout.part):  # a case is slow to open twice
            return None
        return open_source(path, replace(layout, keep_flat_axes=True), targets_optional=True)
    except DataError:  # the training set's layout may read it, and else opening it with that says why
        return None


class BareSurfaces(SourceView):
    """The surfaces of ``source`` without their fields, in the model's axes and units, and as fine as in training."""

    def __init__(self, source: Source, spec: DataSpec, *, on_cells: bool, whole: Source | None = None) -> None:
        """``whole`` has the surfaces of which these are parts, and which tell their inside from their outside."""
        super().__init__(source)
        assert spec.walls is not None
        self.fields, self.regions = (), {}
        self._walls, self._length = spec.walls, spec.stated_units.length
        self._on_cells, self._whole = on_cells, whole
        self._meshes: LruCache[Mesh] = LruCache(1)

    def mesh(self, case: str) -> Mesh:
        return self._meshes.get(case, lambda: self._prepared(case))

    def positions(self, case: str) -> Tensor:
        mesh = self.mesh(case)
        places = cell_centres(mesh) if mesh.on_cells else np.asarray(mesh.dataset.points, np.float64)[:, mesh.axes]
        return torch.from_numpy(places)

    def frame(self, case: str, step: int) -> Tensor:
        return self.positions(case)[:, :0]

    def grid(self, case: str) -> None:
        return None

    def _prepared(self, case: str) -> Mesh:
        where, mesh = f"{self.origin}: {case}", self._source.mesh(case)
        mesh = mesh and replace(mesh, axes=self._walls.axes)
        if mesh is None or not is_surface(mesh):
            raise DataError(f"{where} is no surface, unlike {self.cases[0]}. Predict it on its own.")
        if self._length and (stated := self._source.units.length):
            mesh = replace(mesh, dataset=mesh.dataset.scale(conversion(stated, self._length)[0], inplace=False))
        check_surface(mesh, self._walls, where, is_part=self._whole is not None)
        whole = self._whole and self._whole.mesh(case)
        is_inside = self._walls.medium == "inside"
        mesh = mended(replace(mesh, on_cells=self._on_cells, order=None, holds_the_medium=is_inside))
        return refined(mesh, _COARSER * self._walls.coarsest, surface_of(whole) if whole else None)


def check_surface(mesh: Mesh, walls: WallUnits, where: str, *, is_part: bool = False) -> None:
    """Raise if ``mesh`` cannot be a wall like those of the training cases."""
    if walls.medium == "mixed":
        problem = "the training cases have the medium inside some walls and outside others, or on both sides"
        raise DataError(f"{where} is a surface alone, whose sides cannot be told: {problem}. Give a meshed case.")
    if depth_of(mesh) and not is_extruded(mesh):
        across = "xyz"[min({0, 1, 2} - set(mesh.axes))]
        raise DataError(
            f"{where} is a body in space, and the model is plane. Give an outline, or one extruded along {across}."
        )
    span = float(np.ptp(np.reshape(mesh.dataset.bounds, (3, 2)), axis=1)[list(mesh.axes)].max())
    trained = 2 * walls.size
    if span > _MOST_SIZE_RATIO * trained or (span < trained / _MOST_SIZE_RATIO**2 and not is_part):
        problem = f"spans {span:.4g}, and the walls of the training cases {trained:.4g}"
        raise DataError(f"{where} {problem}. Export it in the same unit of length.")
