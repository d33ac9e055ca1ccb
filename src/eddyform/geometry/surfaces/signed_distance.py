"""The signed distance to a closed surface, on a grid."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from eddyform.core.optional import import_pyvista


class Surface:
    """``points`` [N, 3] joined by ``faces`` [F, 3 or 4] that face either way. With ``open_edges`` it has no inside."""

    def __init__(self, points: NDArray[np.float64], faces: NDArray[np.int64]) -> None:
        self._pyvista = import_pyvista("Computing signed distances")
        self._mesh = self._pyvista.PolyData.from_regular_faces(points, faces).clean().triangulate()
        rims = self._mesh.extract_feature_edges(non_manifold_edges=False, feature_edges=False, manifold_edges=False)
        self.open_edges = int(rims.n_cells)

    def distance_grid(self, domain: Sequence[tuple[float, float]], resolution: int) -> NDArray[np.float64]:
        """Return [R, R, R] indexed by x, y and z, negative inside. The grid includes both ends of each axis."""
        axes = [np.linspace(low, high, resolution) for low, high in domain]
        queries = self._pyvista.PolyData(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3))
        distances = np.abs(np.asarray(queries.compute_implicit_distance(self._mesh)["implicit_distance"]))
        # VTK's own sign comes from the nearest normal, which is wrong for inward faces and at sharp corners. Rays vote.
        by_rays = {"method": "cell_locator", "locator_tolerance": 1e-9, "check_surface": False}
        is_inside = queries.select_interior_points(self._mesh, **by_rays)["selected_points"]
        return np.where(is_inside, -distances, distances).reshape([resolution] * 3)
