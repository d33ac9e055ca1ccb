"""Setting up and running one laminar pimpleFoam case."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from eddyform.core.errors import UserError
from eddyform.generation.scene import Scene, write_mesh

VISCOSITY = 3e-5  # m^2/s
SECONDS_PER_FRAME = 2.5
_PROGRAMS = ("gmshToFoam", "pimpleFoam")
_DEBIAN_HOME = Path("/usr/share/openfoam")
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


def openfoam_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """``environment`` with what OpenFOAM's programs need. An installation that the user has sourced comes first."""
    for program in _PROGRAMS:
        if shutil.which(program, path=environment.get("PATH")) is None:
            raise UserError(
                f"OpenFOAM's {program} is not on the PATH. On Debian or Ubuntu: sudo apt-get install "
                "--no-install-recommends openfoam. For another installation from openfoam.com, source its etc/bashrc."
            )
    return ({"WM_PROJECT_DIR": str(_DEBIAN_HOME)} if _DEBIAN_HOME.is_dir() else {}) | dict(environment)


def solve(scene: Scene, frames: int, case: Path) -> None:
    """Make the empty folder ``case`` a solved case, with ``frames`` times after the uniform start."""
    _write_setup(scene, frames, case)
    write_mesh(scene, case / "mesh.msh")
    _run(case, "gmshToFoam", "mesh.msh")
    (case / "mesh.msh").unlink()
    _set_patch_types(case / "constant/polyMesh/boundary")
    _run(case, "pimpleFoam")
    # pimpleFoam can end well after a signal or with a full disk.
    if (written := len(list(case.glob("[0-9]*/p"))) - 1) != frames:
        raise UserError(f"pimpleFoam wrote {written} of {frames} frames. Check that the disk has room.")
    (case / "parameters.json").write_text(json.dumps({"velocity": scene.inflow}) + "\n")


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
    for name, body in files.items():
        file, kind = case / name, {"0/U": "volVectorField", "0/p": "volScalarField"}.get(name, "dictionary")
        head = f"FoamFile\n{{\n    version 2.0;\n    format ascii;\n    class {kind};\n    object {file.name};\n}}"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"{head}\n{body}\n")


def _set_patch_types(boundary: Path) -> None:
    """gmshToFoam gives every patch the type ``patch``."""
    text = re.sub(r"\s*physicalType\s+patch;", "", boundary.read_text())
    for name, kind in _PATCH_TYPES:
        text = re.sub(rf"({name}\s*\{{\s*type\s+)patch", rf"\g<1>{kind}", text)
    boundary.write_text(text)


def _run(case: Path, program: str, *files: str) -> None:
    log = case / f"log.{program}"
    with log.open("w") as output, _plain_path(case) as (start, path):
        status = subprocess.call(
            [program, "-case", path, *(f"{path}/{name}" for name in files)],
            cwd=start,
            env=openfoam_environment(os.environ) | {"PWD": str(start)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    if status != 0:
        lines = [f"    {line}" for line in log.read_text(errors="replace").splitlines() if line.strip()]
        raise UserError("\n".join([f"{program} ended with the status {status}. Its last words:", *lines[-12:]]))


@contextmanager
def _plain_path(case: Path) -> Iterator[tuple[Path, str]]:
    """A folder to start in, and the way from there to ``case``. OpenFOAM refuses paths with spaces or quotes."""
    case = case.resolve()
    if re.fullmatch(r"[\w./-]+", str(case), re.ASCII):
        yield case.parent, case.name
        return
    with tempfile.TemporaryDirectory(prefix="eddyform_") as start:
        Path(start, "case").symlink_to(case)
        yield Path(start).resolve(), "case"
