"""Turbulent flow past an airfoil of NACA's four-digit family, on an O-grid."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eddyform.generation.problem import write_parameters, write_shape
from eddyform.generation.steady_flow import SteadyFlow, growing_steps

_NOSE_CROWDING = 0.3
# Steps in the logarithm of the radius around the circle that the airfoil is mapped to.
_FIRST_STEP = 0.0035  # the first cells are about 2 mm high at half chord, as wall functions need
_ALL_STEPS = 6.0  # 110 chords: any nearer, and the airfoil's circulation would add to its drag


@dataclass(frozen=True, kw_only=True)
class Section:
    """An airfoil with its chord from (0, 0) to (1, 0), and its largest ``camber`` at x = ``camber_position``."""

    camber: float
    camber_position: float
    thickness: float

    def outline(self, count: int) -> np.ndarray:
        """Return [count] points x + iy, anticlockwise from the sharp trailing edge, and dense at both edges."""
        turn = 2 * np.pi * np.arange(count) / count
        turn += _NOSE_CROWDING * np.sin(turn)
        x = (1 + np.cos(turn)) / 2
        half = 5 * self.thickness * (0.2969 * np.sqrt(x) - 0.126 * x - 0.3516 * x**2 + 0.2843 * x**3 - 0.1036 * x**4)
        offset = x - self.camber_position
        bend = self.camber / np.where(offset < 0, self.camber_position, 1 - self.camber_position) ** 2
        upward = 1j * np.exp(-1j * np.arctan(2 * bend * offset))
        return x + 1j * (self.camber - bend * offset**2) + np.sign(np.sin(turn)) * half * upward

    def rings(self, count: int, layers: int) -> np.ndarray:
        """Return [layers + 1, count] points x + iy, from the outline to the far field.

        The inverse of Karman and Trefftz's map opens the airfoil into nearly a circle. Rays and rings around that are
        nearly orthogonal, and stay so when they are mapped back, because the map is conformal.
        """
        outline = self.outline(count)
        # Halfway from the nose to its centre of curvature, and the power that straightens the trailing edge.
        focus = 0.55 * self.thickness**2 * np.exp(1j * np.arctan(2 * self.camber / self.camber_position))
        power = 2 - 2 * np.arctan(1.211 * self.thickness) / np.pi
        ratio = (outline[1:] - 1) / (outline[1:] - focus)
        phase = np.unwrap(np.angle(ratio))
        phase -= 2 * np.pi * np.round(phase[count // 2] / (2 * np.pi))  # the branch that is 0 at the nose
        root = np.append(0, np.abs(ratio) ** (1 / power) * np.exp(1j * phase / power))
        circle = (1 + root) / (1 - root)
        centre = _centre(circle)
        around = centre + (circle - centre) * np.exp(growing_steps(_FIRST_STEP, _ALL_STEPS, layers))[1:, None]
        ratios = ((around - 1) / (around + 1)) ** power
        return np.vstack([outline, (1 - ratios * focus) / (1 - ratios)])


class Airfoil(SteadyFlow):
    name = wall = "airfoil"
    viscosity = 1.5e-5  # m^2/s
    is_wing = True
    relaxation = 0.88  # with less damping, the start can stall a thin section for good
    residual = 1e-7

    def make(self, seed: int, case: Path) -> dict[str, float]:
        rng = np.random.default_rng(seed)
        # Thinner or more cambered sections separate at the nose within these angles.
        section = Section(
            camber=rng.uniform(0, 0.05), camber_position=rng.uniform(0.3, 0.6), thickness=rng.uniform(0.1, 0.18)
        )
        aoa, speed = rng.uniform(-4, 10), rng.uniform(20, 60)
        faces_per_side = int(rng.integers(62, 71))
        write_shape(case, section)
        write_parameters(case, {"aoa": aoa, "speed": speed})
        if self.coarse:
            faces_per_side = faces_per_side * 5 // 9
        return self.make_flow(section, aoa, speed, 2 * faces_per_side, case)

    def make_flow(self, section: Section, aoa: float, speed: float, wall_faces: int, case: Path) -> dict[str, float]:
        """Mesh any section with one layer of cells across a span of 1, and solve it. ``aoa`` is in degrees."""
        rings = section.rings(wall_faces, 24 if self.coarse else 40)
        sides = [np.stack([rings.real, rings.imag, np.full(rings.shape, z)], axis=-1) for z in (-0.5, 0.5)]
        current = np.arange(wall_faces)
        following = np.roll(current, -1)
        quads = np.column_stack([current, following, following + wall_faces, current + wall_faces])
        return self.flow_past(np.concatenate(sides, axis=1), quads, speed, aoa, case)


def _centre(points: np.ndarray) -> complex:
    """Return the centre of the circle that fits the points x + iy best."""
    terms = np.column_stack([2 * points.real, 2 * points.imag, np.ones(len(points))])
    x, y, _ = np.linalg.lstsq(terms, np.abs(points) ** 2, rcond=None)[0]
    return complex(x, y)
