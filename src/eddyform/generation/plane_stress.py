"""Linear elasticity in plane stress, on linear triangles."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.linalg import spsolve


class PlaneStress:
    """A sheet of unit thickness on ``points`` [P, 2] and ``triangles`` [T, 3], each with its Young's modulus."""

    def __init__(self, points: np.ndarray, triangles: np.ndarray, stiffness: np.ndarray, poisson: float) -> None:
        corners = np.concatenate([np.ones((len(triangles), 3, 1)), points[triangles]], axis=2)
        self.areas = np.abs(np.linalg.det(corners)) / 2
        _, by_x, by_y = np.linalg.inv(corners).transpose(1, 0, 2)  # the slopes [T, 3] of the shape functions
        # [T, 3, 6]: from the corners' displacements (x, y, x, y, x, y) to xx, yy and the engineering shear.
        self._strain = np.zeros((len(triangles), 3, 6))
        self._strain[:, 0, 0::2] = self._strain[:, 2, 1::2] = by_x
        self._strain[:, 1, 1::2] = self._strain[:, 2, 0::2] = by_y
        hooke = np.array([[1, poisson, 0], [poisson, 1, 0], [0, 0, (1 - poisson) / 2]]) / (1 - poisson**2)
        self._stress = stiffness[:, None, None] * hooke @ self._strain
        self._unknowns = (2 * triangles[:, :, None] + np.arange(2)).reshape(-1, 6)

    def displacement(self, forces: np.ndarray, is_held: np.ndarray) -> np.ndarray:
        """Return the displacement [P, 2] under ``forces`` [P, 2]. It is 0 where ``is_held`` [P, 2] is set."""
        blocks = self.areas[:, None, None] * self._strain.transpose(0, 2, 1) @ self._stress
        rows, columns = np.repeat(self._unknowns, 6, axis=1), np.tile(self._unknowns, 6)
        matrix = coo_array((blocks.ravel(), (rows.ravel(), columns.ravel())), shape=(forces.size, forces.size)).tocsr()
        free = np.flatnonzero(~is_held)
        values = np.zeros(forces.size)
        values[free] = spsolve(matrix[free][:, free], forces.ravel()[free])
        return values.reshape(-1, 2)

    def stress(self, displacement: np.ndarray) -> np.ndarray:
        """Return the stress [T, 3] in each triangle, as xx, yy and xy."""
        return np.einsum("tij,tj->ti", self._stress, displacement.ravel()[self._unknowns])
