"""A steel plate with an elliptic hole and an aluminium end, clamped on the left and pulled on the right. SI units."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.linalg import spsolve

from eddyform.core.optional import import_pyvista
from eddyform.generation.problem import Problem, write_parameters, write_shape
from eddyform.sources.formats.vtk_writing import write_vtk

_HALF_WIDTH, _HALF_HEIGHT, _THICKNESS = 0.05, 0.03, 0.002
_CLAMPED, _LOADED, _HOLE = 1, 2, 3  # bc_type
_STEEL, _ALUMINIUM = 1, 2  # material_id
_ALUMINIUM_FROM = 0.035
_STIFFNESS, _DENSITY, _POISSON = (210e9, 70e9), (7850, 2700), 0.3
_PURPOSE = "Writing plates"


@dataclass(frozen=True, kw_only=True)
class Hole:
    """An ellipse around (``x``, ``y``), whose half-axis ``a`` is turned by ``angle`` from the x axis."""

    a: float
    b: float
    angle: float
    x: float
    y: float

    def mesh(self, per_side: int, layers: int) -> tuple[np.ndarray, np.ndarray]:
        """Return points [P, 2] in rings from the hole to the plate's rim, and triangles [T, 3]."""
        corners = np.array([[1, -1], [1, 1], [-1, 1], [-1, -1]]) * [_HALF_WIDTH, _HALF_HEIGHT]
        sides = np.linspace(corners, np.roll(corners, -1, axis=0), per_side, endpoint=False, axis=1)
        rim = sides.reshape(-1, 2)
        bearing = np.arctan2(rim[:, 1] - self.y, rim[:, 0] - self.x)
        turned = bearing - self.angle
        radius = self.a * self.b / np.hypot(self.b * np.cos(turned), self.a * np.sin(turned))
        edge = np.array([self.x, self.y]) + radius[:, None] * np.column_stack([np.cos(bearing), np.sin(bearing)])
        shares = np.linspace(0, 1, layers + 1)[:, None, None] ** 1.7  # dense at the hole, where the stress peaks
        points = (edge * (1 - shares) + rim * shares).reshape(-1, 2)
        current = np.arange(len(points)).reshape(layers + 1, -1)
        following = np.roll(current, -1, axis=1)
        pairs = [current[:-1], current[1:], following[1:], current[:-1], following[1:], following[:-1]]
        return points, np.stack(pairs, axis=-1).reshape(-1, 3)


class Plate(Problem):
    name = "plate"

    def check_tools(self) -> None:
        import_pyvista(_PURPOSE)

    def make(self, seed: int, case: Path) -> dict[str, float]:
        rng = np.random.default_rng(seed)
        a, b, angle = rng.uniform(0.006, 0.016), rng.uniform(0.006, 0.016), rng.uniform(0, np.pi)
        hole = Hole(a=a, b=b, angle=angle, x=rng.uniform(-0.015, 0.015), y=rng.uniform(-0.006, 0.006))
        load = rng.uniform(20e6, 100e6)
        per_side = int(rng.integers(10, 14))
        write_shape(case, hole)
        write_parameters(case, {"load": load})
        per_side, layers = (per_side // 2, 5) if self.coarse else (per_side, 9)
        grid = _grid(*hole.mesh(per_side, layers), on_hole=4 * per_side)
        results = {} if self.unsolved else _solve(grid, load)
        write_vtk(grid, case, "plate")
        return results


def _grid(points: np.ndarray, triangles: np.ndarray, on_hole: int) -> Any:
    """Return a pyvista grid with conditions and materials. The first ``on_hole`` points are the hole's edge."""
    pyvista = import_pyvista(_PURPOSE)
    grid = pyvista.UnstructuredGrid({pyvista.CellType.TRIANGLE: triangles}, np.pad(points, ((0, 0), (0, 1))))
    x = points[:, 0]
    places = [np.isclose(x, -_HALF_WIDTH), np.isclose(x, _HALF_WIDTH), np.arange(len(x)) < on_hole]
    grid.point_data["bc_type"] = np.select(places, [_CLAMPED, _LOADED, _HOLE]).astype(np.int32)
    is_aluminium = x[triangles].mean(axis=1) > _ALUMINIUM_FROM
    grid.cell_data["material_id"] = np.where(is_aluminium, _ALUMINIUM, _STEEL).astype(np.int32)
    return grid


def _solve(grid: Any, load: float) -> dict[str, float]:
    """Add the fields under a pull of ``load`` pascals to ``grid``, and return the results."""
    points, triangles = np.asarray(grid.points[:, :2]), grid.cell_connectivity.reshape(-1, 3)
    conditions = np.asarray(grid.point_data["bc_type"])
    is_steel = np.asarray(grid.cell_data["material_id"]) == _STEEL
    sheet = PlaneStress(points, triangles, np.where(is_steel, *_STIFFNESS), _POISSON)
    loaded = np.flatnonzero(conditions == _LOADED)  # from the bottom of that edge to its top
    halves = load * np.diff(points[loaded, 1]) / 2
    forces = np.zeros_like(points)
    forces[loaded, 0] = np.append(halves, 0) + np.append(0, halves)
    displacement = sheet.displacement(forces, is_held=np.column_stack([conditions == _CLAMPED] * 2))
    xx, yy, xy = sheet.stress(displacement).T
    von_mises = np.sqrt(xx**2 - xx * yy + yy**2 + 3 * xy**2)
    zero = np.zeros_like(xx)
    grid.point_data["displacement"] = np.pad(displacement, ((0, 0), (0, 1)))
    grid.cell_data["stress"] = np.column_stack([xx, yy, zero, xy, zero, zero])  # VTK's order of a symmetric tensor
    grid.cell_data["von_mises"] = von_mises
    mass = _THICKNESS * sheet.areas @ np.where(is_steel, *_DENSITY)
    return {"peak_stress": float(von_mises.max()), "mass": float(mass)}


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
