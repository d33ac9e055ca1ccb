"""Setting up and running one simpleFoam case of a body in a free stream."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eddyform.core.errors import UserError
from eddyform.generation.openfoam import run, write_field, write_settings

PROGRAM = "simpleFoam"
FAR_FIELD = ("farfield", "patch")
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


@dataclass(frozen=True, kw_only=True)
class SteadyFlow:
    """A stream of density 1, so that forces are the integrals of OpenFOAM's kinematic pressure and shear stress.

    Attributes:
        wall: The name of the body's patch.
        angle: Degrees by which the stream is turned from x towards y.
        is_turbulent: Spalart-Allmaras with Spalding's wall function, or else laminar.
        is_section: The mesh is one layer of a wing, with a chord and a span of 1 and the patch ``frontAndBack``.
        relaxation: The relaxation factor of the momentum equation.
        residual: The solver stops at this residual of pressure and velocity. The forces tell whether it converged.
    """

    wall: str
    speed: float
    angle: float = 0.0
    viscosity: float
    is_turbulent: bool
    is_section: bool
    relaxation: float
    residual: float

    def write_setup(self, case: Path) -> None:
        """Write everything but the mesh."""
        model = "RAS;\nRAS { RASModel SpalartAllmaras; turbulence on; }" if self.is_turbulent else "laminar;"
        solution = _SOLUTION.format(residual=self.residual, relaxation=self.relaxation)
        write_settings(case, self._control(), _SCHEMES, solution, viscosity=self.viscosity, model=model)
        sides = {"frontAndBack": "empty"} if self.is_section else {}

        def write(name: str, dimensions: str, value: str | float, at_wall: str, far: str) -> None:
            patches = {self.wall: at_wall, "farfield": f"{far}; freestreamValue uniform {value}; value uniform {value}"}
            write_field(case, name, dimensions, value, **patches, **sides)

        write("U", "0 1 -1", _vector(self.speed * self._along()), "noSlip", "freestreamVelocity")
        write("p", "0 2 -2", 0, "zeroGradient", "freestreamPressure")
        if self.is_turbulent:
            write("nuTilda", "0 2 -1", 4 * self.viscosity, "fixedValue; value uniform 0", "freestream")
            write("nut", "0 2 -1", self.viscosity, "nutUSpaldingWallFunction; value uniform 0", "calculated")

    def solve(self, case: Path) -> dict[str, float]:
        """Solve a case that is set up and meshed, and return the loads at the one iteration that is written."""
        run(case, PROGRAM)
        history = np.loadtxt(_table(case / "postProcessing/forces/0/force.dat"), usecols=range(4), ndmin=2)
        if not (case / f"{history[-1, 0]:.0f}" / "wallShearStress").is_file():
            raise UserError(f"{PROGRAM} did not write its last iteration. Check that the disk has room.")
        forces = history[-_SETTLED_ITERATIONS:, 1:]
        drag, lift = forces @ self._along(), forces @ self._across()
        # Lift may be zero, so it is measured against the whole force.
        spread = max(np.ptp(drag) / abs(drag[-1]), np.ptp(lift) / np.linalg.norm(forces[-1]))
        if not spread < _SETTLED_SPREAD:
            raise UserError(
                f"{PROGRAM} did not converge: the force changed by {spread:.2%} in the last {len(forces)} of "
                f"{len(history)} iterations. The flow may not be steady. Use another seed in its place."
            )
        return {"drag": float(drag[-1]), "lift": float(lift[-1])} | (_coefficients(case) if self.is_section else {})

    def _along(self) -> np.ndarray:
        return np.array([np.cos(np.radians(self.angle)), np.sin(np.radians(self.angle)), 0.0])

    def _across(self) -> np.ndarray:
        """Return the direction of lift: across the stream for a section, and z in three dimensions."""
        return np.cross([0.0, 0.0, 1.0], self._along()) if self.is_section else np.array([0.0, 0.0, 1.0])

    def _control(self) -> str:
        centre = "(0.25 0 0)" if self.is_section else "(0 0 0)"
        loads = f'libs ("libforces.so"); patches ({self.wall}); rho rhoInf; rhoInf 1; CofR {centre}; log false;'
        axes = f"dragDir {_vector(self._along())}; liftDir {_vector(self._across())}; pitchAxis (0 0 -1);"
        coefficients = f"forceCoeffs {{ type forceCoeffs; {loads} {axes} magUInf {self.speed}; lRef 1; Aref 1; }}"
        return _CONTROL.format(end=_MOST_ITERATIONS, loads=loads, more=coefficients if self.is_section else "")


def _vector(values: Iterable[float]) -> str:
    return f"({' '.join(str(float(value)) for value in values)})"


def _table(file: Path) -> list[str]:
    """Return the lines of a function object's output, without the brackets around vectors."""
    return re.sub(r"[()]", " ", file.read_text()).splitlines()


def _coefficients(case: Path) -> dict[str, float]:
    """Read the last force coefficients by name, since their order differs between OpenFOAM's versions."""
    lines = (case / "postProcessing/forceCoeffs/0/coefficient.dat").read_text().splitlines()
    names = [line for line in lines if line.startswith("#")][-1].split()[1:]
    last = dict(zip(names, map(float, lines[-1].split()), strict=True))
    return {"drag_coefficient": last["Cd"], "lift_coefficient": last["Cl"], "moment_coefficient": last["CmPitch"]}
