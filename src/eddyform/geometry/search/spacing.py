"""How far the points of a case typically lie apart."""

import numpy as np

from eddyform.core.large import blocks, is_large
from eddyform.geometry.search.point_tree import Array, PointTree, distinct

_MOST_PROBES, _PROBES_OF_A_LARGE_CASE = 50_000, 4096  # enough for a median


def median_spacing(positions: Array) -> float:
    """The median distance from one of the finite ``positions`` [N, D] to its nearest neighbour. 0 if all coincide."""
    if len(positions) < 2:
        return 0.0
    median = float(np.median(_gaps(positions)))
    if median == 0 and len(places := distinct(positions)) < len(positions):
        return median_spacing(places)  # exports often repeat each vertex for every cell that uses it
    return median


def _gaps(positions: Array) -> Array:
    """The distance from some of the ``positions`` to the nearest of all others."""
    large = is_large(len(positions))
    count = _PROBES_OF_A_LARGE_CASE if large else _MOST_PROBES
    # A stride could fall in step with the rows of a graded grid.
    probes = np.random.default_rng(0).choice(positions, count) if len(positions) > count else positions
    # Trees of one block each stay within the processor's cache, so their time is linear in the points.
    parts = [positions[rows] for rows in blocks(len(positions))] if large else [positions]
    found = [PointTree(part, min(2, len(part)), coarse=True).closest(probes)[0] for part in parts]
    return np.partition(np.concatenate(found, axis=1), 1, axis=1)[:, 1]  # the nearest is the probe itself
