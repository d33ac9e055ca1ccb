"""How much of the domain each point stands for: a length, an area or a volume, up to a common factor."""

import numpy as np
import torch
from torch import Tensor

from eddyform.data.nearest import nearest
from eddyform.data.points import Points
from eddyform.data.source import Mesh
from eddyform.data.space import Space

AREAS = "areas"
"""In ``Batch.extras``: [Q] of the queries, if the loss asks for them and the files have cells."""


def mesh_areas(mesh: Mesh) -> Tensor | None:
    """[N] A cell shares its size equally among its corners. None if the cells are only points."""
    sized = mesh.dataset.compute_cell_sizes()
    # Faces and edges that are stored beside the cells have no size in the highest dimension.
    sizes = (np.abs(sized.cell_data[name]) for name in ("Volume", "Area", "Length"))
    if (areas := next((each for each in sizes if each.any()), None)) is None:
        return None
    if not mesh.on_cells:
        grid = mesh.dataset.cast_to_unstructured_grid()
        corners = np.diff(grid.cell_offsets if hasattr(grid, "cell_offsets") else grid.offset)  # PyVista < 0.49
        areas = np.bincount(grid.cell_connectivity, np.repeat(areas / corners.clip(min=1), corners), grid.n_points)
    return torch.tensor((areas if mesh.order is None else areas[mesh.order]) / areas.max(), dtype=torch.float32)


def estimate_areas(points: Points, space: Space, dimensions: int | None) -> Tensor:
    """[N] from the distance to the nearest others. It is too large on a boundary, and blind to stretched cells."""
    dimensions = dimensions or points.pos.shape[1]
    near = nearest(points, points, min(2 * dimensions + 1, *points.sizes), space)
    squares = space.offset(points.pos[:, None], points.pos[near]).square().sum(dim=2).mean(dim=1)
    relative = squares / points.mean_per_sample(squares)[points.batch_index]
    return relative.nan_to_num(1.0) ** (dimensions / 2)
