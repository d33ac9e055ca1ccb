"""Setting up and running one laminar pimpleFoam case."""

import re
from pathlib import Path

from eddyform.core.errors import UserError
from eddyform.generation.openfoam import run, write_files
from eddyform.generation.problem import write_parameters
from eddyform.generation.scene import Scene, write_mesh

VISCOSITY = 3e-5  # m^2/s
SECONDS_PER_FRAME = 2.5
PROGRAMS = ("gmshToFoam", "pimpleFoam")
_PATCH_TYPES = (("frontAndBack", "empty"), ("sides", "wall"), ("obstacles", "wall"))

_CONTROL = """application pimpleFoam;
startFrom startTime;
startTime 0;
stopAt endTime;
endTime {end};
deltaT 0.02;
adjustTimeStep yes;
maxCo 0.9;
maxDeltaT 0.25;
writeControl adjustableRunTime;
writeInterval {interval};
writeFormat binary;
writePrecision 7;
timePrecision 8;
runTimeModifiable false;"""

_SCHEMES = """ddtSchemes { default backward; }
gradSchemes { default Gauss linear; }
divSchemes
{
    default none;
    div(phi,U) Gauss linearUpwind grad(U);
    div((nuEff*dev2(T(grad(U))))) Gauss linear;
}
laplacianSchemes { default Gauss linear corrected; }
interpolationSchemes { default linear; }
snGradSchemes { default corrected; }"""

_SOLUTION = """solvers
{
    p { solver GAMG; smoother DICGaussSeidel; tolerance 1e-6; relTol 0.05; }
    pFinal { solver GAMG; smoother DICGaussSeidel; tolerance 1e-6; relTol 0; }
    "U.*" { solver smoothSolver; smoother symGaussSeidel; tolerance 1e-6; relTol 0; }
}
PIMPLE { nOuterCorrectors 1; nCorrectors 2; nNonOrthogonalCorrectors 0; }"""

_VELOCITY = """dimensions [0 1 -1 0 0 0 0];
internalField uniform (INFLOW 0 0);
boundaryField
{
    inlet { type fixedValue; value uniform (INFLOW 0 0); }
    outlet { type inletOutlet; inletValue uniform (0 0 0); value uniform (INFLOW 0 0); }
    sides { type noSlip; }
    obstacles { type noSlip; }
    frontAndBack { type empty; }
}"""

_PRESSURE = """dimensions [0 2 -2 0 0 0 0];
internalField uniform 0;
boundaryField
{
    inlet { type zeroGradient; }
    outlet { type fixedValue; value uniform 0; }
    sides { type zeroGradient; }
    obstacles { type zeroGradient; }
    frontAndBack { type empty; }
}"""


def solve(scene: Scene, frames: int, case: Path) -> None:
    """Make the empty folder ``case`` a solved case, with ``frames`` times after the uniform start."""
    _write_setup(scene, frames, case)
    write_mesh(scene, case / "mesh.msh")
    run(case, "gmshToFoam", "mesh.msh")
    (case / "mesh.msh").unlink()
    _set_patch_types(case / "constant/polyMesh/boundary")
    run(case, "pimpleFoam")
    # pimpleFoam can report success after a signal or with a full disk.
    written = len(list(case.glob("[0-9]*/p"))) - 1
    if written != frames:
        raise UserError(f"pimpleFoam wrote {written} of {frames} frames. Check that the disk has room.")
    write_parameters(case, {"velocity": scene.inflow})


def _write_setup(scene: Scene, frames: int, case: Path) -> None:
    files = {
        "system/controlDict": _CONTROL.format(end=frames * SECONDS_PER_FRAME, interval=SECONDS_PER_FRAME),
        "system/fvSchemes": _SCHEMES,
        "system/fvSolution": _SOLUTION,
        "constant/transportProperties": f"transportModel Newtonian;\nnu [0 2 -1 0 0 0 0] {VISCOSITY};",
        "constant/turbulenceProperties": "simulationType laminar;",
        "0/U": _VELOCITY.replace("INFLOW", str(scene.inflow)),
        "0/p": _PRESSURE,
    }
    write_files(case, files)


def _set_patch_types(boundary: Path) -> None:
    """Mark the walls and the empty sides, since gmshToFoam gives every patch the type ``patch``."""
    text = re.sub(r"\s*physicalType\s+patch;", "", boundary.read_text())
    for name, kind in _PATCH_TYPES:
        text = re.sub(rf"({name}\s*\{{\s*type\s+)patch", rf"\g<1>{kind}", text)
    boundary.write_text(text)
