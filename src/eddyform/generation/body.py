"""Steady laminar flow past a bluff body in three dimensions, on a cubed-sphere grid."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eddyform.generation.problem import write_parameters, write_shape
from eddyform.generation.steady_flow import SteadyFlow, growing_steps

_TAIL_SQUARENESS = 2.5
_FIRST_LAYER, _ALL_LAYERS = 0.02, 10.0  # metres
_STL_DIVISIONS = (32, 26)


@dataclass(frozen=True, kw_only=True)
class Shape:
    """A superellipsoid around the origin, with its nose towards -x and its top towards +z.

    Attributes:
        nose_squareness: The exponent of the nose's profile. 2 is an ellipse, and larger is more like a box.
        section_squareness: The exponent of the cross-section's outline.
        taper: The share by which the cross-section has shrunk at the tail's end.
        tail_drop: How far the tail's end is below the axis, in half heights. Without it there would be no lift.
    """

    length: float
    width: float
    height: float
    nose_squareness: float
    section_squareness: float
    taper: float
    tail_drop: float

    def surface(self, directions: np.ndarray) -> np.ndarray:
        """Map points [P, 3] of the unit sphere to points [P, 3] of the body."""
        x, y, z = np.abs(directions.T)
        along = np.where(directions[:, 0] < 0, self.nose_squareness, _TAIL_SQUARENESS)
        across = (y**self.section_squareness + z**self.section_squareness) ** (1 / self.section_squareness)
        x, y, z = directions.T / (x**along + across**along) ** (1 / along)
        tail = np.maximum(x, 0) ** 2
        y, z = y * (1 - self.taper * tail), z * (1 - self.taper * tail) - self.tail_drop * tail
        return np.column_stack([self.length * x, self.width * y, self.height * z]) / 2


class Body(SteadyFlow):
    name = "body3d"
    wall = "body"
    viscosity = 0.01  # m^2/s: Reynolds numbers of at most 240 across the body, at which its wake is steady
    is_wing = False
    relaxation = 0.9
    residual = 1e-5

    def make(self, seed: int, case: Path) -> dict[str, float]:
        rng = np.random.default_rng(seed)
        shape = Shape(
            length=rng.uniform(1.0, 3.0),
            width=rng.uniform(0.4, 1.2),
            height=rng.uniform(0.4, 1.2),
            nose_squareness=rng.uniform(2, 5),
            section_squareness=rng.uniform(2, 5),
            taper=rng.uniform(0, 0.5),
            tail_drop=rng.uniform(0, 0.4),
        )
        speed = rng.uniform(1, 2)
        along, across = int(rng.integers(14, 17)), int(rng.integers(11, 13))
        write_shape(case, shape)
        write_parameters(case, {"speed": speed})
        _write_stl(shape, case / "constant/triSurface/body.stl")
        if self.coarse:
            along, across = along * 5 // 8, across * 5 // 8
        directions, quads = cubed_sphere(along, across)
        return self.make_flow(shape.surface(directions), directions, quads, speed, case)

    def make_flow(
        self, wall: np.ndarray, directions: np.ndarray, quads: np.ndarray, speed: float, case: Path
    ) -> dict[str, float]:
        """Mesh and solve any nearly convex ``wall`` [P, 3] that is the image of a ``cubed_sphere``."""
        distances = growing_steps(_FIRST_LAYER, _ALL_LAYERS, 10 if self.coarse else 14)[:, None, None]
        # The lines leave the wall at right angles, and turn so as to spread evenly over the far field.
        headings = _unit(_normals(wall, quads) + distances * directions)
        return self.flow_past(wall + distances * headings, quads, speed, 0.0, case)


def cubed_sphere(along: int, across: int) -> tuple[np.ndarray, np.ndarray]:
    """Return points [P, 3] on the unit sphere, and quadrilaterals [Q, 4] that are anticlockwise from outside.

    They come from a cube with ``along`` divisions in x, and ``across`` in y and z.
    """
    divisions = np.array([along, across, across])
    nodes = np.arange(np.prod(divisions + 1)).reshape(divisions + 1)
    sides = []
    for axis in range(3):
        for end, sense in ((0, -1), (-1, 1)):
            side = nodes.transpose(np.roll(range(3), -axis))[end]
            corners = np.stack([side[:-1, :-1], side[1:, :-1], side[1:, 1:], side[:-1, 1:]], axis=-1)
            sides.append(corners.reshape(-1, 4)[:, ::sense])
    used, quads = np.unique(np.concatenate(sides), return_inverse=True)
    cube = 2 * np.column_stack(np.unravel_index(used, nodes.shape)) / divisions - 1
    return _unit(np.tan(np.pi / 4 * cube)), quads.reshape(-1, 4)  # equal angles give faces of similar size


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _normals(points: np.ndarray, quads: np.ndarray) -> np.ndarray:
    """Return the outward normal [P, 3] at each point."""
    a, b, c, d = points[quads.T]
    sums = np.zeros_like(points)
    np.add.at(sums, quads, _unit(np.cross(c - a, d - b))[:, None])
    return _unit(sums)


def _write_stl(shape: Shape, file: Path) -> None:
    """Write a binary STL that is finer than the wall of the mesh, as a CAD program would export it."""
    directions, quads = cubed_sphere(*_STL_DIVISIONS)
    corners = shape.surface(directions)[quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)]
    facets = np.zeros(len(corners), dtype=[("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])
    facets["normal"] = _unit(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    facets["corners"] = corners
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(b"body".ljust(80) + len(facets).to_bytes(4, "little") + facets.tobytes())
