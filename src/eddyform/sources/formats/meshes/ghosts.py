"""Leaving out the points and cells that a file marks as copies, as hidden or as invalid."""

from typing import Any

import numpy as np

from eddyform.geometry.mesh import corners_of_cells

_GHOSTS, _VALID, _ROW = "vtkGhostType", "vtkValidPointMask", "vtkRow"
# The bits of vtkGhostType. The other ones describe a cell that counts, such as one on the outside.
_COPIED_POINT, _HIDDEN_POINT = 1, 2
_COPIED_CELL, _REFINED_CELL, _HIDDEN_CELL = 1, 8, 32


def without_ghosts(dataset: Any) -> Any:
    """Return a dataset with only the points and cells whose values count, or the same dataset if all of them do."""
    from vtkmodules.vtkCommonCore import vtkIdList

    hidden = _marked(dataset.point_data, dataset.n_points, _HIDDEN_POINT)
    copied = _bits(dataset.point_data, dataset.n_points, _COPIED_POINT) & ~hidden
    dropped = _marked(dataset.cell_data, dataset.n_cells, _COPIED_CELL | _REFINED_CELL | _HIDDEN_CELL)
    if not (hidden.any() or copied.any() or dropped.any()):
        return dataset

    # Without its marks, because VTK's filters would act on them and shift the numbers of the cells.
    plain = dataset.copy(deep=False)
    for data in (plain.GetPointData(), plain.GetCellData()):
        data.RemoveArray(_GHOSTS)
        data.RemoveArray(_VALID)
    plain = plain.cast_to_unstructured_grid()
    corners = corners_of_cells(plain)
    # A point at the rim of a hole has its value, though no whole cell may be left around it.
    only_in_dropped = (corners.T @ dropped > 0) & (corners.T @ ~dropped == 0)
    wanted = ~hidden & ~only_in_dropped & ~copied
    kept = _cells(plain, ~dropped & (corners @ hidden == 0), _owners(plain.points, copied))
    loose = np.setdiff1d(np.flatnonzero(wanted), kept.point_data.get(_ROW, []))
    rows = np.concatenate([np.asarray(kept.point_data.get(_ROW, []), dtype=int), loose])

    ids = vtkIdList()
    for row in rows.tolist():
        ids.InsertNextId(row)
    kept.point_data.clear()
    kept.points = plain.points[rows]
    kept.GetPointData().CopyAllocate(plain.GetPointData(), len(rows))
    kept.GetPointData().CopyData(plain.GetPointData(), ids)
    kept.GetFieldData().ShallowCopy(dataset.GetFieldData())
    return kept


def with_seams_closed(dataset: Any) -> Any:
    """Merge the points that the pieces of a parallel file share, where nothing marks them as copies."""
    dataset = without_ghosts(dataset)
    _, first, place = np.unique(dataset.points, axis=0, return_index=True, return_inverse=True)
    owners = first[place.ravel()]
    # Some solvers give every cell corners of its own, and points whose values differ are the two sides of a jump.
    has_seams = dataset.n_points / 2 < len(first) < dataset.n_points
    if not has_seams or not all(np.array_equal(values, values[owners]) for values in dataset.point_data.values()):
        return dataset
    marked = dataset.copy(deep=False)
    marked.point_data[_GHOSTS] = (owners != np.arange(len(owners))).astype(np.uint8) * _COPIED_POINT
    return without_ghosts(marked)


def _bits(data: Any, count: int, bits: int) -> np.ndarray:
    return np.asarray(data[_GHOSTS]).astype(np.uint8) & bits > 0 if _GHOSTS in data else np.zeros(count, bool)


def _marked(data: Any, count: int, bits: int) -> np.ndarray:
    marked = _bits(data, count, bits)
    return marked | (np.asarray(data[_VALID]).astype(np.uint8) == 0) if _VALID in data else marked


def _owners(points: np.ndarray, copied: np.ndarray) -> np.ndarray:
    """Return for each point [N] the row of its original if it is a copy, and else its own row."""
    rows = np.arange(len(points))
    if not copied.any():
        return rows
    place = np.unique(points, axis=0, return_inverse=True)[1].ravel()
    owner_at = np.full(place.max() + 1, -1)
    owner_at[place[~copied]] = rows[~copied]
    return np.where(copied & (owner_at[place] >= 0), owner_at[place], rows)


def _cells(grid: Any, kept: np.ndarray, owners: np.ndarray) -> Any:
    """Return the ``kept`` cells, with each corner replaced by its owner, whose row is in the array ``_ROW``."""
    from vtkmodules.vtkFiltersCore import vtkStaticCleanUnstructuredGrid

    grid = grid.copy(deep=False)
    grid.point_data.clear()
    grid.point_data[_ROW] = owners
    part = grid.extract_cells(np.flatnonzero(kept))
    if not part.n_points or np.array_equal(owners, np.arange(len(owners))):
        return part
    merging = vtkStaticCleanUnstructuredGrid()
    merging.SetInputData(part)
    merging.SetMergingArray(_ROW)  # other points in one place may be the two sides of a crack
    merging.Update()
    return type(part)(merging.GetOutput())
