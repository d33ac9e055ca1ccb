"""Making the facets of a surface agree on which side is which, since many files do not."""

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.geometry.search.point_tree import PointTree

_RIMS_COMPARED = 6
_WIDEST_GAP = 0.6  # of the longer of two borders: the distance of their middles, which need not be opposite
_PARALLEL = 0.7  # the cosine between them

Links = tuple[np.ndarray, np.ndarray, np.ndarray]
"""[L] each: pairs of facets, and whether one of the two must be turned for them to agree."""


def consistent_signs(points: Doubles, nodes: np.ndarray, *, bridges_gaps: bool = False) -> tuple[Doubles, np.ndarray]:
    """Return the sign and the piece of each line or triangle in ``nodes`` [F, 2 or 3]. -1 means it must be turned.

    In each connected piece, most facets stay as they are. With ``bridges_gaps``, pieces whose rims run side by side
    are one, as the patches of a CAD model are even where they share no vertex.
    """
    points, numbers = np.unique(points, axis=0, return_inverse=True)  # exports repeat their vertices
    nodes = numbers.ravel()[nodes]
    links, rims = _neighbours(nodes)
    signs, pieces = _agreeing(len(nodes), links)
    if bridges_gaps and len(rims) and pieces.max() > 0:
        bridges = _bridges(points[nodes], rims, signs, pieces)
        first, second, disagree = map(np.concatenate, zip(links, bridges, strict=True))
        return _agreeing(len(nodes), (first, second, disagree))
    return signs, pieces


def connected_groups(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    """Return [count] the connected group of each vertex of a graph, whose edges join ``starts`` and ``ends``."""
    from scipy.sparse import coo_array  # takes half a second to import
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _agreeing(count: int, links: Links) -> tuple[Doubles, np.ndarray]:
    """Return the sign and the piece of each of ``count`` facets."""
    first, second, disagree = links
    # Each facet is two vertices of a graph, as it is and turned. Those that fit together are joined.
    starts = np.concatenate([first, first + count])
    ends = np.concatenate([second + count * disagree, second + count * ~disagree])
    labels = connected_groups(starts, ends, 2 * count)
    as_it_is, turned = labels[:count], labels[count:]
    pieces = np.unique(np.minimum(as_it_is, turned), return_inverse=True)[1]
    signs = np.where(as_it_is <= turned, 1.0, -1.0)
    return signs * np.where(np.bincount(pieces, signs) < 0, -1, 1)[pieces], pieces


def _neighbours(nodes: np.ndarray) -> tuple[Links, np.ndarray]:
    """Return the pairs of facets that alone share a border, and the borders that no other facet has.

    Two facets disagree if both run along their border in one direction. A border is numbered as the corner of
    ``nodes.ravel()`` at which it begins.
    """
    if nodes.shape[1] == 2:
        borders, forwards = nodes.ravel(), np.tile([True, False], len(nodes))
    else:
        start, end = nodes.ravel().astype(np.int64), np.roll(nodes, -1, axis=1).ravel().astype(np.int64)
        borders, forwards = np.minimum(start, end) * (nodes.max(initial=0) + 1) + np.maximum(start, end), start < end
    order = np.argsort(borders, kind="stable")
    _, starts, counts = np.unique(borders[order], return_index=True, return_counts=True)
    first, second = order[starts[counts == 2]], order[starts[counts == 2] + 1]
    links = first // nodes.shape[1], second // nodes.shape[1], forwards[first] == forwards[second]
    return links, order[starts[counts == 1]]


def _bridges(corners: Doubles, rims: np.ndarray, signs: Doubles, pieces: np.ndarray) -> Links:
    """Link the pieces whose ``rims`` lie side by side. Where the links contradict each other, the closest ones win."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    facets, corner = np.divmod(rims, corners.shape[1])
    start, end = corners[facets, corner], corners[facets, (corner + 1) % corners.shape[1]]
    lengths = np.linalg.norm(end - start, axis=1).clip(min=np.finfo(float).tiny)
    if corners.shape[1] == 2:  # the border of a line is a point, at which the line begins or ends
        middles, directions = start, np.where(corner == 0, 1.0, -1.0)[:, None]
    else:
        middles, directions = (start + end) / 2, (end - start) / lengths[:, None]
    directions = directions * signs[facets, None]

    distances, others = PointTree(middles, min(_RIMS_COMPARED, len(rims))).closest(middles)
    gaps = distances / np.maximum(lengths[:, None], lengths[others])
    cosines = (directions[:, None] * directions[others]).sum(axis=2)
    piece, other_piece = np.broadcast_arrays(pieces[facets][:, None], pieces[facets[others]])
    fits = (piece != other_piece) & (gaps < _WIDEST_GAP) & (np.abs(cosines) > _PARALLEL)
    fits &= fits.cumsum(axis=1) == 1  # the nearest border that fits

    pairs = np.sort([piece[fits], other_piece[fits]], axis=0)
    count = int(pieces.max()) + 1
    disagreement = coo_array((cosines[fits] / (gaps[fits] + 1e-3), tuple(pairs)), shape=(count, count)).tocsr()
    disagreement.eliminate_zeros()
    first, second = minimum_spanning_tree(abs(disagreement).power(-1.0)).nonzero()
    first, second = np.minimum(first, second), np.maximum(first, second)
    are_opposed = (disagreement[first, second] > 0) if len(first) else np.zeros(0, dtype=bool)
    first_facets = np.unique(pieces, return_index=True)[1]
    first, second = first_facets[first], first_facets[second]
    return first, second, are_opposed != (signs[first] != signs[second])
