"""Values at scattered 2D points as pixels."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import Delaunay, KDTree, QhullError

Array = NDArray[np.floating]

# A triangle spans a hole, such as an obstacle, if the empty circle around it is this large for its neighbourhood.
_HOLE_RADIUS = 1.15
_NEIGHBOURS = 6


class Raster:
    """Linear interpolation over a triangulation of ``points`` [N, 2], which are (horizontal, vertical).

    ``size`` is the longer side in pixels, or (height, width).
    """

    def __init__(self, points: Array, size: int | tuple[int, int]) -> None:
        points = points.astype(np.float64)
        low, high = points.min(axis=0), points.max(axis=0)
        if isinstance(size, int):
            width, height = (max(round(size * side / max(*(high - low), 1e-30)), 2) for side in high - low)
            size = (height, width)
        self.shape, self.num_points = size, len(points)
        pixels = np.stack(np.meshgrid(np.linspace(low[0], high[0], size[1]), np.linspace(high[1], low[1], size[0])), -1)
        pixels = pixels.reshape(-1, 2)
        tree = KDTree(points)
        # Outside the triangulation, at the rim, the nearest point gives the value.
        self._corners = np.repeat(tree.query(pixels)[1][:, None], 3, axis=1)
        self._weights = np.full((len(pixels), 3), 1 / 3)
        try:
            mesh = Delaunay(points)
        except QhullError:  # fewer than three points, or all on a line
            return
        triangle = mesh.find_simplex(pixels)
        inside = triangle >= 0
        transform = mesh.transform[triangle[inside]]
        two = np.einsum("pij,pj->pi", transform[:, :2], pixels[inside] - transform[:, 2])
        self._corners[inside] = mesh.simplices[triangle[inside]]
        self._weights[inside] = np.column_stack([two, 1 - two.sum(axis=1)])
        self._weights[inside & _spans_hole(mesh, tree)[triangle]] = np.nan

    def __call__(self, values: Array) -> Array:
        """[N] -> [height, width], with NaN in the holes."""
        return (values[self._corners] * self._weights).sum(axis=1).reshape(self.shape)


def _spans_hole(mesh: Delaunay, tree: KDTree) -> NDArray[np.bool_]:
    """Meshes are fine along walls, so a triangle across an obstacle is large beside the spacing at all its corners."""
    spacing = tree.query(mesh.points, k=[min(_NEIGHBOURS + 1, len(mesh.points))])[0][:, 0]
    a, b, c = mesh.points[mesh.simplices].transpose(1, 0, 2)
    u, v = b - a, c - a
    area = np.abs(u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0]) / 2
    sides = np.linalg.norm(u, axis=1) * np.linalg.norm(v, axis=1) * np.linalg.norm(c - b, axis=1)
    radius = sides / (4 * area + 1e-300)
    centre = (a + b + c) / 3
    to_rim = np.minimum(centre - mesh.min_bound, mesh.max_bound - centre).min(axis=1)
    # Slivers along the outer boundary have huge circles too, but those reach out of the domain.
    return (radius > _HOLE_RADIUS * spacing[mesh.simplices].max(axis=1)) & (radius < to_rim)
