"""Making the facets of a surface agree on which side is which, since many files do not."""

import numpy as np

from eddyform.fields.moments import Doubles


def consistent_signs(points: Doubles, nodes: np.ndarray) -> tuple[Doubles, np.ndarray]:
    """For lines or triangles ``nodes`` [F, 2 or 3] among ``points``: -1 for each that must be turned, and its piece.

    In each connected piece, most facets stay as they are.
    """
    from scipy.sparse import coo_array  # takes half a second to import
    from scipy.sparse.csgraph import connected_components

    count = len(nodes)
    nodes = np.unique(points, axis=0, return_inverse=True)[1].ravel()[nodes]  # exports repeat their vertices
    first, second, disagree = _neighbours(nodes)
    # Each facet is two vertices of a graph, as it is and turned. Those that fit together are joined.
    starts = np.concatenate([first, first + count])
    ends = np.concatenate([second + count * disagree, second + count * ~disagree])
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(2 * count, 2 * count))
    labels = connected_components(graph, directed=False)[1]
    as_it_is, turned = labels[:count], labels[count:]
    pieces = np.unique(np.minimum(as_it_is, turned), return_inverse=True)[1]
    signs = np.where(as_it_is <= turned, 1.0, -1.0)
    return signs * np.where(np.bincount(pieces, signs) < 0, -1, 1)[pieces], pieces


def _neighbours(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of facets that alone share a border, and whether they disagree: both run along it in one direction."""
    if nodes.shape[1] == 2:
        borders, forwards = nodes.ravel(), np.tile([True, False], len(nodes))
    else:
        start, end = nodes.ravel().astype(np.int64), np.roll(nodes, -1, axis=1).ravel().astype(np.int64)
        borders, forwards = np.minimum(start, end) * (nodes.max(initial=0) + 1) + np.maximum(start, end), start < end
    order = np.argsort(borders, kind="stable")
    _, starts, counts = np.unique(borders[order], return_index=True, return_counts=True)
    first, second = order[starts[counts == 2]], order[starts[counts == 2] + 1]
    return first // nodes.shape[1], second // nodes.shape[1], forwards[first] == forwards[second]
