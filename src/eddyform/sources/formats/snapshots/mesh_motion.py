"""Telling a mesh that moves from one that stays, and from one that is meshed anew."""

import zlib

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.formats.snapshots.series import Snapshot


def points_digest(snapshot: Snapshot) -> tuple[int, int]:
    """Return enough of a frame's points to tell whether another frame has the same ones."""
    points = snapshot.points.astype(np.float64) + 0.0  # adding 0 turns -0 into 0
    return len(points), zlib.crc32(points.tobytes())


def displacement(start: Snapshot, later: Snapshot) -> np.ndarray:
    """Return the displacement [N, 3] of each point from ``start`` to ``later``, or 0 if only the rounding differs."""
    remedy = "Resample the frames onto one mesh."
    if len(later.points) != len(start.points):
        counts = f"{len(later.points)} points, but the first frame has {len(start.points)}"
        raise DataError(f"{later.where} has {counts}. A mesh may move, but must keep its points and cells. {remedy}")
    moves = later.points.astype(np.float64) - start.points
    if np.abs(moves).max() <= 1e-7 * np.ptp(start.points, axis=0).max() or _differ_by_narrowing(start, later):
        return np.zeros_like(moves)
    if not _have_the_same_cells(start, later):
        cause = "A mesh that moves can be read only with its cells, which must stay the same."
        raise DataError(f"{later.where} has other positions than the first frame, or another order. {cause} {remedy}")
    return moves


def _differ_by_narrowing(start: Snapshot, later: Snapshot) -> bool:
    """Tell whether one frame has in single precision the points that the other has in double."""
    if start.points.dtype == later.points.dtype:
        return False
    return np.array_equal(start.points.astype(np.float32), later.points.astype(np.float32))


def _have_the_same_cells(start: Snapshot, later: Snapshot) -> bool:
    if start.mesh is None or later.mesh is None:
        return False
    first, second = (mesh.dataset.cast_to_unstructured_grid() for mesh in (start.mesh, later.mesh))
    # A cloud of single vertices has the same cells in whatever order its points are.
    joins_points = len(first.cell_connectivity) > first.n_cells
    return joins_points and np.array_equal(first.cell_connectivity, second.cell_connectivity)
