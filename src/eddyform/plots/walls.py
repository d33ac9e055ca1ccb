"""Which parts of a mesh's boundary are worth a closer look: the bodies in the flow."""

import numpy as np
from scipy.spatial import KDTree

from eddyform.geometry.surfaces.surface import sums_by
from eddyform.geometry.surfaces.winding import connected_groups
from eddyform.plots.facets import Facets
from eddyform.plots.view import Array, Indices, Mask

_SAME_PLACE = 2e-7  # of the domain's size, which allows for single precision
_ON_BOX = 1e-5  # of the domain's size
_LEAST_VOLUME = 1e-6  # of the cube around a body
_FLAT = 0.9999  # the mean cosine between the normals of a piece and their mean


def find_walls(boundary: Facets, is_named: Mask | None) -> tuple[Facets, Facets] | None:
    """Return the bodies among the whole ``boundary`` of a domain, and the one that has the most facets.

    ``is_named`` [P] has the points of the regions that are known to be walls. Then only those count, and if they
    enclose the domain instead of a body, they are the result all the same.
    """
    if not len(boundary):
        return None
    used = boundary.used_points()
    lower, upper = used.min(axis=0), used.max(axis=0)
    tolerance = _SAME_PLACE * float((upper - lower).max())
    # Mirrored cells have all their faces turned inwards.
    outwards = np.sign(_volumes(boundary, np.zeros(len(boundary), dtype=np.int64))[0])
    named = None if is_named is None else boundary.where(np.asarray(is_named[boundary.corners].all(axis=1)))
    candidates = named or boundary
    # Without the sides of the domain's box, a half model or a car on the ground is a piece of its own.
    inner = candidates.where(~_lies_on_box(candidates, lower, upper))
    apart = inner.where(~_is_seam(inner, tolerance)) if inner else inner
    if apart:
        pieces = _pieces(apart, tolerance)
        lows, highs = _boxes(apart, pieces)
        # The boundary of a body faces into it, so the volume that it encloses is negative.
        is_hollow = outwards * _volumes(apart, pieces) < -_LEAST_VOLUME * (highs - lows).max(axis=1) ** len(lower)
        is_body = (is_hollow & ~_is_flat(apart, pieces))[pieces]
        if is_body.any():
            return _with_largest(apart.where(is_body), pieces[is_body])
    if not named:
        return None
    return _with_largest(inner or named, _pieces(inner or named, tolerance))


def _with_largest(walls: Facets, pieces: Indices) -> tuple[Facets, Facets]:
    return walls, walls.where(pieces == np.bincount(pieces).argmax())


def named_points(boundary: Facets, at_rest: Array, walls: Array | None) -> Mask | None:
    """Mark [P] the points of the ``boundary`` whose places ``at_rest`` [P, D] are among ``walls`` [W, D]."""
    if walls is None or not len(boundary):
        return None
    used, is_named = boundary.used(), np.zeros(len(at_rest), dtype=bool)
    tolerance = _SAME_PLACE * float(np.ptp(at_rest[used], axis=0).max())
    is_named[used] = np.isfinite(KDTree(walls).query(at_rest[used], distance_upper_bound=tolerance)[0])
    return is_named


def _lies_on_box(facets: Facets, lower: Array, upper: Array) -> Mask:
    places, tolerance = facets.points[facets.corners], _ON_BOX * (upper - lower).max()
    on_side = [(np.abs(places - side) <= tolerance).all(axis=1).any(axis=1) for side in (lower, upper)]
    return np.asarray(on_side[0] | on_side[1])


def _is_seam(facets: Facets, tolerance: float) -> Mask:
    """Mark [T] the faces that another lies against, as between blocks or along the cut in the wake of a C-grid."""
    faces = np.unique(facets.faces, return_inverse=True)[1]
    # The middle of a face's box does not depend on how it was cut into triangles.
    middles = np.mean(_boxes(facets, faces), axis=0)
    is_seam = np.zeros(len(middles), dtype=bool)
    is_seam[KDTree(middles).query_pairs(tolerance, output_type="ndarray")] = True
    # Faces that are triangles go by their centres instead, since the two halves of a square have the same box.
    whole = np.bincount(faces)[faces] > 1
    twins = np.zeros(len(facets), dtype=bool)
    twins[KDTree(facets.points[facets.corners].mean(axis=1)).query_pairs(tolerance, output_type="ndarray")] = True
    return np.where(whole, is_seam[faces], twins)


def _pieces(facets: Facets, tolerance: float) -> Indices:
    """Number [T] the connected pieces from 0. Facets are joined by corners that are in the same place."""
    used = facets.used()
    same = used[KDTree(facets.points[used]).query_pairs(tolerance, output_type="ndarray")]
    links = np.concatenate([same, facets.corners[:, :2], facets.corners[:, -2:]])
    labels = connected_groups(links[:, 0], links[:, 1], len(facets.points))
    return np.unique(labels[facets.corners[:, 0]], return_inverse=True)[1]


def _boxes(facets: Facets, groups: Indices) -> tuple[Array, Array]:
    """Return the lower and upper corners [G, D] around the ``groups`` [T], which are numbered from 0."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1)) * facets.corners.shape[1]
    places = facets.points[facets.corners[order].ravel()]
    return np.minimum.reduceat(places, starts), np.maximum.reduceat(places, starts)


def _is_flat(facets: Facets, pieces: Indices) -> Mask:
    """Mark [G] the flat pieces, such as a stretch of the far field that is a little off the domain's box."""
    normals = facets.normals()
    areas = sums_by(pieces, np.linalg.norm(normals, axis=1))
    return np.asarray(np.linalg.norm(sums_by(pieces, normals), axis=1) > _FLAT * areas)


def _volumes(facets: Facets, pieces: Indices) -> Array:
    """Return the signed volume [G] between each piece and its centre, up to a constant factor."""
    centres, normals = facets.points[facets.corners].mean(axis=1), facets.normals()
    means = sums_by(pieces, centres) / np.bincount(pieces)[:, None]
    return sums_by(pieces, ((centres - means[pieces]) * normals).sum(axis=1))
