"""A k-d tree that stays fast where many points coincide."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eddyform.core.large import thinned_rows

Array = NDArray[np.floating]
Rows = NDArray[np.int64]

_FEW = 8192  # points: to measure all of them from each costs no more than a tenth of a second
_COARSE: dict[str, Any] = {"balanced_tree": False, "compact_nodes": False, "leafsize": 64}
_ONE_IN, _SEEN_IN_A_CROWD = 32, 8  # which finds the places with more than about 250 points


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
    """Return the rows that are left with ``most`` points at each crowded place, or None if there is no such place."""
    if len(points) <= _FEW:
        return None
    seen, counts = np.unique(_as_items(points[thinned_rows(len(points), len(points) // _ONE_IN)]), return_counts=True)
    if not len(crowded := seen[counts >= _SEEN_IN_A_CROWD]):
        return None
    items = _as_items(points)
    place = np.searchsorted(crowded, items).clip(max=len(crowded) - 1)
    members = np.flatnonzero(crowded[place] == items)
    members = members[np.argsort(place[members], kind="stable")]
    number_in_crowd = np.arange(len(members)) - np.searchsorted(place[members], place[members])
    return np.delete(np.arange(len(points)), members[number_in_crowd >= most])


def _as_items(points: Array) -> NDArray[np.void]:
    """Return items [N] that are equal where the ``points`` [N, D] are. Adding 0 turns -0 into 0."""
    return np.ascontiguousarray(points + 0.0).view(f"V{points.shape[1] * points.itemsize}")[:, 0]
