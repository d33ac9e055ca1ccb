"""What follows from a mesh's cells: its edges, and how much of the domain each point stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eddyform.core.errors import DataError, UserError
from eddyform.core.optional import import_pyvista
from eddyform.geometry.points import Points
from eddyform.geometry.search.nearest import nearest
from eddyform.geometry.space import Space


@dataclass(frozen=True, kw_only=True)
class Mesh:
    """The cells of a region, as its files have them.

    Attributes:
        dataset: A pyvista dataset without data, in three coordinates.
        axes: Which of these coordinates the D columns of the positions are.
        on_cells: Whether the N points of the case are the centres of its cells.
        order: [N] the dataset's index for each point of the case, where the two differ.
        faces_point_outwards: Its format says that the corners of each face wind about the way out of the volume.
        holds_the_medium: It is a surface alone, which is known to have the medium inside it, as a pipe does.
    """

    dataset: Any
    axes: tuple[int, ...]
    on_cells: bool = False
    order: np.ndarray | None = None
    faces_point_outwards: bool = False
    holds_the_medium: bool = False


def mesh_of_cells(points: np.ndarray, cells: np.ndarray, label: str) -> Mesh:
    """The mesh of ``points`` [N, D] and ``cells`` [M, corners]. ``label`` is what a message calls the cells."""
    pyvista, ndim = import_pyvista("Using the cells of a mesh"), points.shape[1]
    kinds = {2: "LINE", 3: "TRIANGLE", 4: "TETRA" if ndim == 3 else "QUAD", 8: "HEXAHEDRON"}
    if (
        cells.ndim != 2
        or cells.shape[1] not in kinds
        or not cells.size
        or cells.min() < 0
        or cells.max() >= len(points)
    ):
        raise DataError(f"{label} must be (cells, 2, 3, 4 or 8) with indices from 0 to {len(points) - 1}. Correct it.")
    padded = np.pad(points, ((0, 0), (0, 3 - ndim)))
    dataset = pyvista.UnstructuredGrid({pyvista.CellType[kinds[cells.shape[1]]]: cells.astype(np.int64)}, padded)
    return Mesh(dataset=dataset, axes=tuple(range(ndim)))


def mesh_at(positions: np.ndarray, dataset: Any) -> Mesh:
    """A PyVista ``dataset`` as the mesh of ``positions`` [N, D], which are its points or the centres of its cells."""
    if not isinstance(dataset, import_pyvista("Using the cells of a mesh").DataSet):
        raise DataError(f"the mesh must be a PyVista dataset, not {type(dataset).__name__}. See pyvista.read.")
    tolerance = 1e-3 * dataset.length
    for on_cells, places in ((False, dataset.points), (True, dataset.cell_centers().points)):
        for axes in combinations(range(3), positions.shape[1]):
            if len(places) == len(positions) and np.abs(places[:, axes] - positions).max() <= tolerance:
                return Mesh(dataset=dataset, axes=axes, on_cells=on_cells)
    raise DataError("the positions must be mesh.points or mesh.cell_centers().points, in that order. Correct them.")


def mesh_edges(mesh: Mesh) -> Tensor:
    """[2, E] each edge in both directions, in ascending order. Values on cells are joined across their faces."""
    grid = mesh.dataset.cast_to_unstructured_grid()
    pairs = _touching_cells(grid) if mesh.on_cells else _joined_points(grid)
    if mesh.order is not None:
        pairs = np.argsort(mesh.order)[pairs]
    return _both_ways(torch.from_numpy(pairs.astype(np.int64)))


def grid_edges(shape: tuple[int, ...]) -> Tensor:
    """[2, E] the edges, in both directions, of a grid whose last axis is fastest."""
    index = torch.arange(int(np.prod(shape))).reshape(shape)
    along_axes = [index.movedim(axis, 0) for axis in range(len(shape))]
    return _both_ways(torch.cat([torch.stack([own[:-1].flatten(), own[1:].flatten()]) for own in along_axes], dim=1))


def _both_ways(pairs: Tensor) -> Tensor:
    size = int(pairs.max()) + 1 if pairs.numel() else 1
    keys = torch.cat([pairs[0] * size + pairs[1], pairs[1] * size + pairs[0]]).unique()
    return torch.stack([keys // size, keys % size])


def _joined_points(grid: Any) -> np.ndarray:
    from vtkmodules.vtkFiltersCore import vtkExtractEdges

    extraction = vtkExtractEdges()
    extraction.SetInputData(grid)
    extraction.SetUseAllPoints(True)  # keeps their numbers
    extraction.Update()
    return import_pyvista("Using the cells of a mesh").wrap(extraction.GetOutput()).lines.reshape(-1, 3)[:, 1:].T


def mesh_to_draw(read_mesh: Callable[[], Mesh | None]) -> Mesh | None:
    """None also where the cells cannot be had, as without the extra that they need. The points can still be drawn."""
    try:
        return read_mesh()
    except UserError:
        return None


def corners_of_cells(grid: Any) -> Any:
    """[cells, points] of an unstructured grid, sparse, with 1 where a point is a corner of a cell."""
    from scipy.sparse import csr_array  # takes half a second to import

    corners = grid.cell_connectivity
    ones = np.ones(len(corners), np.int32)
    return csr_array((ones, corners, grid.cell_offsets), shape=(grid.n_cells, grid.n_points))


def carried_between(dataset: Any, values: np.ndarray, *, to_cells: bool) -> np.ndarray:
    """[n, k] on the points of a dataset as values on its cells, or the other way round.

    Each is the mean over the cell's corners, or over the cells at the point. Whole numbers label, so they take the
    highest instead. A point in no cell gets the mean of all, or the lowest label.
    """
    corners = corners_of_cells(dataset.cast_to_unstructured_grid())
    touching = (corners if to_cells else corners.T).tocoo()
    if values.dtype.kind != "f":
        labels = np.tile(values.min(axis=0), (touching.shape[0], 1))
        np.maximum.at(labels, touching.row, values[touching.col])
        return labels
    counts = touching.sum(axis=1)[:, None]
    means = np.where(counts > 0, touching @ values.astype(np.float64) / counts.clip(min=1), values.mean(axis=0))
    return means.astype(values.dtype)


def grid_order(shape: tuple[int, ...]) -> np.ndarray:
    """[N] VTK's index, in which x is fastest, for each point of a grid whose last axis is fastest."""
    return np.arange(np.prod(shape)).reshape(shape[::-1]).T.ravel()


def _touching_cells(grid: Any) -> np.ndarray:
    """Cells of d dimensions share a face where they share d corners or more."""
    incidence = corners_of_cells(grid)
    shared = (incidence @ incidence.T).tocoo()
    touching = (shared.data >= max(grid.GetMaxSpatialDimension(), 1)) & (shared.row < shared.col)
    return np.stack([shared.row[touching], shared.col[touching]])


def mesh_areas(mesh: Mesh) -> Tensor | None:
    """[N] the sizes up to a common factor. A cell shares its own among its corners. None if cells are only points."""
    sized = mesh.dataset.compute_cell_sizes()
    # Faces and edges that are stored beside the cells have no size in the highest dimension.
    sizes = (np.abs(sized.cell_data[name]) for name in ("Volume", "Area", "Length"))
    if (areas := next((each for each in sizes if each.any()), None)) is None:
        return None
    if not mesh.on_cells:
        grid = mesh.dataset.cast_to_unstructured_grid()
        corners = np.diff(grid.cell_offsets)
        areas = np.bincount(grid.cell_connectivity, np.repeat(areas / corners.clip(min=1), corners), grid.n_points)
    return torch.tensor((areas if mesh.order is None else areas[mesh.order]) / areas.max(), dtype=torch.float32)


def estimate_areas(points: Points, space: Space, dimensions: int | None) -> Tensor:
    """[N] sizes guessed from the nearest other points: too large on a boundary, and blind to stretched cells."""
    dimensions = dimensions or points.pos.shape[1]
    near = nearest(points, points, min(2 * dimensions + 1, *points.sizes), space)
    squares = space.offset(points.pos[:, None], points.pos[near]).square().sum(dim=2).mean(dim=1)
    relative = squares / points.mean_per_sample(squares)[points.batch_index]
    return relative.nan_to_num(1.0) ** (dimensions / 2)
