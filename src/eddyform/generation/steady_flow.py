"""What the problems of a body in a free stream share: layers of hexahedra around it, and running simpleFoam."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from scipy.optimize import brentq

from eddyform.core.errors import UserError
from eddyform.generation.openfoam import check_programs, run, write_field, write_files, write_settings
from eddyform.generation.problem import Problem

_PROGRAM = "simpleFoam"
_MOST_ITERATIONS = 800
_SETTLED_ITERATIONS = 20
_SETTLED_SPREAD = 2e-3

_CONTROL = """application simpleFoam;
endTime {end};
deltaT 1;
writeControl timeStep;
writeInterval {end};
writePrecision 10;
functions
{{
    wallShearStress
    {{
        type wallShearStress; libs ("libfieldFunctionObjects.so"); executeControl writeTime; writeControl writeTime;
    }}
    forces {{ type forces; {loads} }}
    {more}
}}"""

_SCHEMES = """ddtSchemes { default steadyState; }
divSchemes
{
    default none;
    div(phi,U) bounded Gauss linearUpwind grad(U);
    div(phi,nuTilda) bounded Gauss upwind;
    div((nuEff*dev2(T(grad(U))))) Gauss linear;
}
wallDist { method meshWave; }"""

# With less damping, nuTilda swings from one iteration to the next at a sharp trailing edge.
_SOLUTION = """solvers
{{
    p {{ solver GAMG; smoother GaussSeidel; tolerance 1e-10; relTol 0.1; }}
    "(U|nuTilda)" {{ solver smoothSolver; smoother symGaussSeidel; tolerance 1e-10; relTol 0.1; }}
}}
SIMPLE {{ consistent yes; residualControl {{ "(p|U)" {residual}; }} }}
relaxationFactors {{ equations {{ U {relaxation}; nuTilda 0.6; }} }}"""


class SteadyFlow(Problem):
    """A stream of density 1, so that forces are the integrals of OpenFOAM's kinematic pressure and shear stress.

    Attributes:
        is_wing: The mesh is one layer of a wing with a chord and a span of 1, and the flow is turbulent, by
            Spalart-Allmaras with Spalding's wall function. Otherwise it is laminar, and lift is along z.
        relaxation: The relaxation factor of the momentum equation.
        residual: The solver stops at this residual of pressure and velocity. The forces tell whether it converged.
    """

    wall: ClassVar[str]
    viscosity: ClassVar[float]
    is_wing: ClassVar[bool]
    relaxation: ClassVar[float]
    residual: ClassVar[float]

    def check_tools(self) -> None:
        check_programs([] if self.unsolved else [_PROGRAM])

    def flow_past(
        self, layers: np.ndarray, quads: np.ndarray, speed: float, angle: float, case: Path
    ) -> dict[str, float]:
        """Set up a case on the mesh of ``_write_layers``, and solve it. The stream is ``angle`` degrees off x."""
        sides = {"frontAndBack": "empty"} if self.is_wing else {}
        _write_layers(case, layers, quads, [(self.wall, "wall"), ("farfield", "patch"), *sides.items()])
        along = np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle)), 0.0])
        across = np.cross([0.0, 0.0, 1.0], along) if self.is_wing else np.array([0.0, 0.0, 1.0])
        model = "RAS;\nRAS { RASModel SpalartAllmaras; turbulence on; }" if self.is_wing else "laminar;"
        control = self._control(speed, along, across)
        solution = _SOLUTION.format(residual=self.residual, relaxation=self.relaxation)
        write_settings(case, control, _SCHEMES, solution, viscosity=self.viscosity, model=model)

        def write(name: str, dimensions: str, value: str | float, at_wall: str, far: str) -> None:
            far = f"{far}; freestreamValue uniform {value}; value uniform {value}"
            write_field(case, name, dimensions, value, **{self.wall: at_wall}, farfield=far, **sides)

        write("U", "0 1 -1", _vector(speed * along), "noSlip", "freestreamVelocity")
        write("p", "0 2 -2", 0, "zeroGradient", "freestreamPressure")
        if self.is_wing:
            write("nuTilda", "0 2 -1", 4 * self.viscosity, "fixedValue; value uniform 0", "freestream")
            write("nut", "0 2 -1", self.viscosity, "nutUSpaldingWallFunction; value uniform 0", "calculated")
        return {} if self.unsolved else self._solve(case, along, across)

    def _solve(self, case: Path, along: np.ndarray, across: np.ndarray) -> dict[str, float]:
        """Return the loads at the one iteration that is written."""
        run(case, _PROGRAM)
        table = re.sub(r"[()]", " ", (case / "postProcessing/forces/0/force.dat").read_text())  # vectors have brackets
        history = np.loadtxt(table.splitlines(), usecols=range(4), ndmin=2)
        if not (case / f"{history[-1, 0]:.0f}" / "wallShearStress").is_file():
            raise UserError(f"{_PROGRAM} did not write its last iteration. Check that the disk has room.")
        forces = history[-_SETTLED_ITERATIONS:, 1:]
        drag, lift = forces @ along, forces @ across
        # Lift may be zero, so it is measured against the whole force.
        spread = max(np.ptp(drag) / abs(drag[-1]), np.ptp(lift) / np.linalg.norm(forces[-1]))
        if not spread < _SETTLED_SPREAD:
            raise UserError(
                f"{_PROGRAM} did not converge: the force changed by {spread:.2%} in the last {len(forces)} of "
                f"{len(history)} iterations. The flow may not be steady. Use another seed in its place."
            )
        return {"drag": float(drag[-1]), "lift": float(lift[-1])} | (_coefficients(case) if self.is_wing else {})

    def _control(self, speed: float, along: np.ndarray, across: np.ndarray) -> str:
        centre = "(0.25 0 0)" if self.is_wing else "(0 0 0)"
        loads = f'libs ("libforces.so"); patches ({self.wall}); rho rhoInf; rhoInf 1; CofR {centre}; log false;'
        axes = f"dragDir {_vector(along)}; liftDir {_vector(across)}; pitchAxis (0 0 -1);"
        coefficients = f"forceCoeffs {{ type forceCoeffs; {loads} {axes} magUInf {speed}; lRef 1; Aref 1; }}"
        return _CONTROL.format(end=_MOST_ITERATIONS, loads=loads, more=coefficients if self.is_wing else "")


def _vector(values: Iterable[float]) -> str:
    return f"({' '.join(str(float(value)) for value in values)})"


def _coefficients(case: Path) -> dict[str, float]:
    """Read the last force coefficients by name, since their order differs between OpenFOAM's versions."""
    lines = (case / "postProcessing/forceCoeffs/0/coefficient.dat").read_text().splitlines()
    names = [line for line in lines if line.startswith("#")][-1].split()[1:]
    last = dict(zip(names, map(float, lines[-1].split()), strict=True))
    return {"drag_coefficient": last["Cd"], "lift_coefficient": last["Cl"], "moment_coefficient": last["CmPitch"]}


def growing_steps(first: float, total: float, count: int) -> np.ndarray:
    """Return [count + 1] distances from 0 to ``total``, in steps that grow from ``first`` by a constant factor."""
    powers = np.arange(count)
    factor = brentq(lambda factor: first * np.sum(factor**powers) - total, 1, 10)
    return np.append(0, first * np.cumsum(factor**powers))


def _write_layers(case: Path, layers: np.ndarray, quads: np.ndarray, patches: Sequence[tuple[str, str]]) -> None:
    """Write the mesh that a surface sweeps out on its way from the wall to the far field.

    Args:
        layers: [L + 1, P, 3], the points of the surface at each step, the wall first.
        quads: [Q, 4], the faces of the surface, anticlockwise as seen from the fluid.
        patches: The name and type of the wall, of the far field and, if the surface is open, of what its rim sweeps.
    """
    steps, size = len(layers) - 1, layers.shape[1]
    shells = quads + size * np.arange(steps + 1)[:, None, None]  # [L + 1, Q, 4]
    cells = np.arange(steps * len(quads)).reshape(steps, -1)
    edges, left, right = _edges(quads)
    sides = np.hstack([edges, edges[:, ::-1] + size]) + size * np.arange(steps)[:, None, None]  # [L, E, 4]
    shared = right >= 0

    inner = np.concatenate([shells[1:-1].reshape(-1, 4), sides[:, shared].reshape(-1, 4)])
    owners = np.concatenate([cells[:-1].ravel(), cells[:, left[shared]].ravel()])
    neighbours = np.concatenate([cells[1:].ravel(), cells[:, right[shared]].ravel()])
    order = np.lexsort((neighbours, owners))  # OpenFOAM's matrices are in this order
    faces = [inner[order], shells[0, :, ::-1], shells[-1], sides[:, ~shared].reshape(-1, 4)]
    owner = np.concatenate([owners[order], cells[0], cells[-1], cells[:, left[~shared]].ravel()])

    starts = np.cumsum([len(group) for group in faces])
    boundary = [
        f"{name} {{ type {kind}; nFaces {len(group)}; startFace {start}; }}"
        for (name, kind), group, start in zip(patches, faces[1:], starts, strict=False)
    ]
    lists = {
        "points": [f"({x!r} {y!r} {z!r})" for x, y, z in layers.reshape(-1, 3).tolist()],
        "faces": [f"4({a} {b} {c} {d})" for a, b, c, d in np.concatenate(faces).tolist()],
        "owner": [str(cell) for cell in owner.tolist()],
        "neighbour": [str(cell) for cell in neighbours[order].tolist()],
        "boundary": boundary,
    }
    texts = {name: "\n".join([str(len(rows)), "(", *rows, ")"]) for name, rows in lists.items()}
    write_files(case / "constant/polyMesh", texts)


def _edges(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the edges [E, 2], the face [E] that runs along each, and the face [E] across it, or -1 on the rim."""
    directed = np.stack([quads, np.roll(quads, -1, axis=1)], axis=-1).reshape(-1, 2)
    _, first, which = np.unique(np.sort(directed, axis=1), axis=0, return_index=True, return_inverse=True)
    last = np.zeros_like(first)
    np.maximum.at(last, which.ravel(), np.arange(len(directed)))
    return directed[first], first // 4, np.where(last > first, last // 4, -1)
