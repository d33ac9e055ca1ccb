"""A k-d tree that stays fast where many points coincide, and the typical distance between points."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddyform.core.large import blocks, thinned_rows

Array = NDArray[np.floating]
Rows = NDArray[np.int64]

_FEW = 8192  # points: to measure all of them from each costs no more than a tenth of a second
_COARSE: dict[str, Any] = {"balanced_tree": False, "compact_nodes": False, "leafsize": 64}
_ONE_IN, _SEEN_IN_A_CROWD = 32, 8  # which finds the places with more than about 250 points
_FEWEST_PROBES, _MOST_PROBES = 4096, 50_000  # enough for a median
_MOST_SEARCHES = 200_000  # each probe is searched for in each block


class PointTree:
    """Finds the ``k`` closest of ``points`` [N, D]. ``box`` [D] has the period of each axis, or 0.

    A tree cannot part points that coincide, so each search that comes near them would measure them all. Since no more
    than ``k`` of them can be an answer, the others are left out.

    A ``coarse`` tree is built in half the time, and is quicker to search from far off a surface.
    """

    def __init__(self, points: Array, k: int = 1, *, box: Array | None = None, coarse: bool = False) -> None:
        from scipy.spatial import KDTree  # takes half a second to import

        self._k, self._kept = k, _without_crowds(points, k)
        shape = _COARSE if coarse else {}
        self._tree = KDTree(points if self._kept is None else points[self._kept], boxsize=box, **shape)

    def closest(self, centres: Array) -> tuple[NDArray[np.float64], Rows]:
        """Return the distances [Q, k] from ``centres`` [Q, D] and the rows [Q, k] of the points, closest first."""
        distances, rows = self._tree.query(centres, k=range(1, self._k + 1))
        return distances, rows if self._kept is None else self._kept[rows]


def _without_crowds(points: Array, most: int) -> Rows | None:
    """Return the rows that are left with ``most`` points at each place, or None if a sample shows no crowded place."""
    if len(points) <= _FEW:
        return None
    sample = points[thinned_rows(len(points), len(points) // _ONE_IN)]
    has_crowds = len(_surplus(sample, _SEEN_IN_A_CROWD - 1)) > 0
    return np.delete(np.arange(len(points)), _surplus(points, most)) if has_crowds else None


def _surplus(points: Array, most: int) -> Rows:
    """Return the rows of the ``points`` [N, D] that come after the first ``most`` at their place."""
    order = np.lexsort(points.T)
    ordered = points[order]
    return order[most:][(ordered[most:] == ordered[:-most]).all(axis=1)]


def median_spacing(positions: Array) -> float:
    """Return the median distance from the finite ``positions`` [N, D] to their nearest neighbours, or 0."""
    if len(positions) < 2:
        return 0.0
    median = float(np.median(_gaps(positions)))
    if median == 0 and len(places := np.unique(positions, axis=0)) < len(positions):
        return median_spacing(places)  # exports often repeat each vertex for every cell that uses it
    return median


def _gaps(positions: Array) -> Array:
    """Return the distance from a sample of the ``positions`` to their nearest neighbours."""
    # Trees of one block each stay within the processor's cache, so their time is linear in the points.
    parts = [positions[rows] for rows in blocks(len(positions))]
    count = np.clip(_MOST_SEARCHES // len(parts), _FEWEST_PROBES, _MOST_PROBES)
    # A stride could fall in step with the rows of a graded grid.
    probes = np.random.default_rng(0).choice(positions, count) if len(positions) > count else positions
    distances = [PointTree(part, min(2, len(part)), coarse=True).closest(probes)[0] for part in parts]
    return np.partition(np.concatenate(distances, axis=1), 1, axis=1)[:, 1]  # the nearest is the probe itself
