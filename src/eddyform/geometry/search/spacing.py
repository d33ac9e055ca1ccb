"""How far the points of a case typically lie apart."""

import numpy as np

from eddyform.core.large import blocks
from eddyform.geometry.search.point_tree import Array, PointTree

_FEWEST_PROBES, _MOST_PROBES = 4096, 50_000  # enough for a median
_MOST_SEARCHES = 200_000  # each probe is searched for in each block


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
