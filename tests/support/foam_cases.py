"""Small cases for OpenFOAM's own programs to mesh and solve."""

import os
import shutil
import subprocess

import numpy as np

from tests.conftest import lacking

SIDES = {"x0": "0 4 7 3", "x1": "2 6 5 1", "y0": "1 5 4 0", "y1": "3 7 6 2", "z0": "0 3 2 1", "z1": "4 5 6 7"}
CHANNEL = {"left": ("patch", "x0"), "right": ("patch", "x1"), "sides": ("wall", "y0 y1"), "flat": ("empty", "z0 z1")}
VELOCITY, PRESSURE = "[0 1 -1 0 0 0 0]", "[0 2 -2 0 0 0 0]"
_SCHEMES = """ddtSchemes {default Euler;} gradSchemes {default Gauss linear;} divSchemes {default Gauss linear;}
laplacianSchemes {default Gauss linear corrected;} interpolationSchemes {default linear;}
snGradSchemes {default corrected;}"""
_SOLUTION = """solvers {"(p|pcorr|cellDisplacement|cellMotionU).*" {solver PCG; preconditioner DIC; tolerance 1e-9;}
"U.*" {solver smoothSolver; smoother symGaussSeidel; tolerance 1e-9;}}
PISO {nCorrectors 2; pRefCell 0; pRefValue 0;} PIMPLE {nCorrectors 2; pRefCell 0; pRefValue 0;}"""


def run(case, *command):
    """The output of one of OpenFOAM's programs."""
    if not shutil.which(command[0]):
        lacking("OpenFOAM")
    environment = {"WM_PROJECT_DIR": "/usr/share/openfoam", **os.environ, "PWD": str(case)}
    done = subprocess.run(command, cwd=case, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout[-1500:] + done.stderr[-1500:]
    return done.stdout


def write(file, body, kind="dictionary"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"FoamFile {{ version 2.0; format ascii; class {kind}; object {file.name}; }}\n{body}\n")


def write_field(file, kind, interior, boundary, dimensions="[0 0 0 0 0 0 0]", before=""):
    body = f"{before}\ndimensions {dimensions};\ninternalField {interior};\nboundaryField\n{{\n{boundary}\n}}"
    write(file, body, f"vol{kind}Field")


def listed(values, kind):
    rows = (" ".join(map(str, row)) for row in values)
    return f"nonuniform List<{kind}> {len(values)}({' '.join(row if kind == 'scalar' else f'({row})' for row in rows)})"


def box(size=(2, 1, 0.1), origin=(0, 0, 0)):
    """[8, 3] the corners of a block, in blockMesh's order."""
    square = [(0, 0), (1, 0), (1, 1), (0, 1)]
    return np.array([(x, y, z) for z in (0, 1) for x, y in square]) * size + np.array(origin, dtype=float)


def meshed(case, patches=CHANNEL, cells=(4, 3, 1), corners=None, control="", grading="1 1 1"):
    """One block. ``patches`` has the type and the sides of each."""
    steps = "startFrom startTime; startTime 0; stopAt endTime; endTime 0.03; deltaT 0.01;"
    write(case / "system/controlDict", f"{steps} writeControl timeStep; writeInterval 1; writePrecision 15; {control}")
    write(case / "system/fvSchemes", _SCHEMES)
    write(case / "system/fvSolution", _SOLUTION)
    write(case / "constant/transportProperties", "transportModel Newtonian; nu 0.05;")
    vertices = " ".join(f"({x} {y} {z})" for x, y, z in (box() if corners is None else corners))
    boundary = " ".join(
        f"{name} {{type {kind}; faces ({' '.join(f'({SIDES[side]})' for side in sides.split())});}}"
        for name, (kind, sides) in patches.items()
    )
    block = f"hex (0 1 2 3 4 5 6 7) ({' '.join(map(str, cells))}) simpleGrading ({grading})"
    write(case / "system/blockMeshDict", f"vertices ({vertices}); blocks ({block}); boundary ({boundary});")
    run(case, "blockMesh")
    return case


def channel(case, speed=1.0, walls="type noSlip;", **mesh):
    """A flow from left to right that is ready to be solved."""
    meshed(case, **mesh)
    inflow = f"left {{type fixedValue; value uniform ({speed} 0 0);}}"
    rest = f"right {{type zeroGradient;}} sides {{{walls}}} flat {{type empty;}}"
    write_field(case / "0/U", "Vector", "uniform (0.5 0 0)", f"{inflow} {rest}", VELOCITY)
    outflow = '".*" {type zeroGradient;} right {type fixedValue; value uniform 0;} flat {type empty;}'
    write_field(case / "0/p", "Scalar", "uniform 0", outflow, PRESSURE)
    return case


def moving_channel(case, speed=1.0, motion=(0, 2, 0)):
    """A channel whose whole mesh moves with the velocity ``motion``, solved by pimpleFoam."""
    channel(case, speed, walls="type movingWallVelocity; value uniform (0 0 0);")
    write(case / "constant/turbulenceProperties", "simulationType laminar;")
    solver = "dynamicFvMesh dynamicMotionSolverFvMesh; motionSolver solidBody; solidBodyMotionFunction linearMotion;"
    write(case / "constant/dynamicMeshDict", f"{solver} velocity ({' '.join(map(str, motion))});")
    run(case, "pimpleFoam")
    return case


def decompose(case, *options):
    """Into two halves along x. Only the processor folders keep the results."""
    method = "numberOfSubdomains 2; method simple; simpleCoeffs { n (2 1 1); delta 0.001; }"
    write(case / "system/decomposeParDict", method)
    for region in (folder for folder in (case / "system").iterdir() if folder.is_dir()):
        write(region / "decomposeParDict", method)
    run(case, "decomposePar", "-time", "0:", *options)
    for folder in case.glob("[0-9]*"):
        shutil.rmtree(folder)
