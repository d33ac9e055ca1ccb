"""The meshes that are handed over in Python, as the shape of a case."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.core.optional import import_pyvista
from eddyform.fields.types import Field
from eddyform.geometry.mesh import Mesh
from eddyform.geometry.surfaces.boundaries import cell_centres
from eddyform.geometry.surfaces.surface import is_surface
from eddyform.inference.inputs.surfaces import check_surface
from eddyform.sources.source import Source

CASE = "the case"
BARE_WALL = "(wall)"
"""What a bare surface is called where the training cases gave their walls no name."""


class GivenMeshes(Source):
    """One case that has a geometry, and no fields unless it is a boundary that ``holds`` given values."""

    origin, cases = "the input", (CASE,)
    fields: tuple[Field, ...] = ()

    def __init__(self, positions: Tensor, mesh: Mesh | None, regions: Mapping[str, Source] | None = None) -> None:
        self._positions, self._mesh, self.regions = positions, mesh, regions or {}
        self._values = positions.new_zeros(len(positions), 0, 1)

    def holds(self, channels: Sequence[str], values: Tensor) -> None:
        """``values`` are [N, channels, frames]."""
        self.fields, self._values = tuple(Field(name, (name,)) for name in channels), values

    def num_frames(self, case: str) -> int:
        return self._values.shape[2]

    def positions(self, case: str) -> Tensor:
        return self._positions

    def frame(self, case: str, step: int) -> Tensor:
        return self._values[..., step]

    def parameters(self, case: str) -> dict[str, float]:
        return {}

    def mesh(self, case: str) -> Mesh | None:
        return self._mesh


def as_wall(spec: DataSpec, dataset: Any) -> GivenMeshes | None:
    """A PyVista ``dataset`` as a wall, if it is a surface and the model is for a volume.

    Its values are on its cells, except where a model in time imposes them on nodes.
    """
    if spec.walls is None or spec.walls.is_surface:
        return None
    if not isinstance(dataset, import_pyvista("Using the cells of a mesh").DataSet):
        return None
    mesh = Mesh(dataset=dataset, axes=spec.walls.axes, on_cells=True, holds_the_medium=spec.walls.medium == "inside")
    if not is_surface(mesh):
        return None
    if spec.history and spec.walls.has_points_on_walls:
        nodes = torch.from_numpy(np.array(dataset.points, dtype=np.float64)[:, mesh.axes])
        return GivenMeshes(nodes, replace(mesh, on_cells=False))
    if not spec.history:
        check_surface(mesh, spec.walls, "the mesh", is_part=len(spec.walls.regions) > 1)
    return GivenMeshes(torch.from_numpy(cell_centres(mesh)), mesh)
