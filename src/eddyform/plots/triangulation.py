"""Values at scattered 2D points as pixels, for data that comes without cells."""

import numpy as np
from scipy.spatial import Delaunay, QhullError

from eddyform.geometry.search.point_tree import PointTree
from eddyform.geometry.surfaces.outlines import circle_radii
from eddyform.geometry.surfaces.winding import connected_groups
from eddyform.plots.scanlines import cover
from eddyform.plots.view import Array, Mask, View, Window

# A triangle spans a hole, such as an obstacle, if the empty circle around it is this large for its neighbourhood,
_HOLE_RADIUS = 1.15
_NEIGHBOURS = 6
# and this large beside the smallest such circle at each of its corners.
_HOLE_CONTRAST = 2.0
# A hole goes on through the triangles next to it while their circles are this large beside the smallest ones.
_GAP = 1.5
_FEWEST_TRIANGLES = 6  # of a hole. Fewer are a sudden change in the size of the cells.
_DENSEST = 0.15  # the share of the points that a close-up shows
_CROWDED = 0.2  # the radius of their circles, as a share of the spacing if all points were spread evenly


class Triangulation:
    """Linear interpolation between ``points`` [N, 2], which are (horizontal, vertical)."""

    def __init__(self, points: Array) -> None:
        self.points = points.astype(np.float64)
        # Qhull loses the digits that an offset takes up.
        self._origin = self.points.min(axis=0)
        shifted = self.points - self._origin
        self._tree = PointTree(shifted)
        try:
            self._mesh = Delaunay(shifted)
        except QhullError:  # fewer than three points, or all on a line
            self._mesh = None
        else:
            radii = circle_radii(shifted[self._mesh.simplices])
            # At each point, the smallest circle through it. That tells the longer side of a stretched cell.
            self._smallest = np.full(len(points), np.inf)
            np.minimum.at(self._smallest, self._mesh.simplices.ravel(), radii.repeat(3))
            spacing = PointTree(shifted, min(_NEIGHBOURS + 1, len(points))).closest(shifted)[0][:, -1]
            self._is_hole = _spans_hole(self._mesh, radii, spacing, self._smallest)

    def view(self, window: Window) -> View:
        """Return the view of a ``window``. Outside the triangles, at the rim, the nearest point gives the value."""
        view, is_outside = View(window.shape), np.ones(window.shape, dtype=bool)
        if self._mesh is not None:
            pixels, triangles, weights = cover(window, self.points, self._mesh.simplices)
            is_outside.ravel()[pixels] = False
            shown = ~self._is_hole[triangles]
            view.show(pixels[shown], self._mesh.simplices[triangles[shown]], weights[shown])
        rows, columns = np.nonzero(is_outside)
        pixel_size = (window.upper - window.lower) / window.shape[::-1]
        from_lower_left = np.column_stack([columns + 0.5, window.shape[0] - rows - 0.5])
        places = window.lower - self._origin + pixel_size * from_lower_left
        return view.show(np.flatnonzero(is_outside), self._tree.closest(places)[1], np.ones((len(places), 1)))

    def densest(self) -> Array | None:
        """Return places [K, 2] around where the points crowd, as they do at walls, or None if they crowd nowhere."""
        if self._mesh is None:
            return None
        limit = np.quantile(self._smallest[np.isfinite(self._smallest)], _DENSEST)
        if limit >= _CROWDED * np.sqrt(np.ptp(self.points, axis=0).prod() / len(self.points)):
            return None
        crowd = np.quantile(self.points[self._smallest <= limit], [0.01, 0.99], axis=0)
        # The crowd may be at the nose of a body, all of which should be seen.
        with_holes = np.concatenate([crowd, self.points[self._mesh.simplices[self._is_hole].ravel()]])
        return with_holes if np.ptp(with_holes, axis=0).max() < 3 * np.ptp(crowd, axis=0).max() else crowd


def _spans_hole(mesh: Delaunay, radius: Array, spacing: Array, smallest: Array) -> Mask:
    """Meshes are fine along walls, so a triangle across an obstacle is large beside the spacing at all its corners."""
    # A stretched cell is large beside the spacing too, but so are the cells on the other side of its corners.
    limit = np.maximum(_HOLE_RADIUS * spacing, _HOLE_CONTRAST * smallest)[mesh.simplices].max(axis=1)
    centre = mesh.points[mesh.simplices].mean(axis=1)
    to_rim = np.minimum(centre - mesh.min_bound, mesh.max_bound - centre).min(axis=1)
    # Slivers along the outer boundary have huge circles too, but those reach out of the domain.
    is_inner = radius < to_rim
    is_hole = is_inner & (radius > limit)
    # A hole also takes the wide triangles that it leads to, such as those in the thin end of an airfoil.
    may_be = is_hole | (is_inner & (radius > _GAP * smallest[mesh.simplices].max(axis=1)))
    triangle, side = np.nonzero(may_be[:, None] & may_be[mesh.neighbors] & (mesh.neighbors >= 0))
    patches = connected_groups(triangle, mesh.neighbors[triangle, side], len(may_be))
    return np.isin(patches, patches[is_hole]) & (np.bincount(patches)[patches] >= _FEWEST_TRIANGLES)
