"""predict --format openfoam, with the real solver on the copy."""

import gzip
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from eddyform.generation.airfoil import Airfoil, Section
from eddyform.generation.openfoam import run as solve
from eddyform.sources.opening import open_source
from tests.support.simulations import write_waves
from tests.support.surrogates import command, from_init

SECTION = Section(camber=0.02, camber_position=0.4, thickness=0.12)


def airfoil(folder, aoa, speed, *, unsolved=False):
    (case := Path(folder)).mkdir(parents=True)
    (case / "parameters.json").write_text(json.dumps({"aoa": aoa, "speed": speed}))
    Airfoil(coarse=True, unsolved=unsolved).make_flow(SECTION, aoa, speed, 68, case)
    return case


def solved(case):
    """The iterations that it takes, and the force at the end."""
    solve(case, "simpleFoam")
    rows = np.loadtxt(re.sub(r"[()]", " ", (case / "postProcessing/forces/0/force.dat").read_text()).splitlines())
    return len(rows), rows[-1, 1:3]


@pytest.mark.slow
def test_the_solver_starts_from_the_prediction_and_ends_where_it_would_have(lab, openfoam):
    for aoa in range(7):
        airfoil(f"polar/aoa_{aoa}", 0.75 * aoa, 30)
    run, case = from_init(lab, "polar"), airfoil("new", 2.2, 30, unsolved=True)
    # As people write them: the far field refers to the initial value, and one file is compressed.
    text = (case / "0/U").read_text()
    (case / "0/U").write_text(re.sub(r"(freestreamValue|value) uniform \([^)]*\)", r"\1 $internalField", text))
    (case / "0/p.gz").write_bytes(gzip.compress((case / "0/p").read_bytes()))
    (case / "0/p").unlink()
    before = {file: file.read_bytes() for file in case.rglob("*") if file.is_file()}
    command(lab, "predict", run, case, "--format", "openfoam,npz")
    assert before == {file: file.read_bytes() for file in case.rglob("*") if file.is_file()}

    copy, predicted = Path("predictions/new.openfoam"), np.load("predictions/new.npz")
    source = open_source(copy)
    assert source.frame(source.cases[0], 0)[:, :2].numpy() == pytest.approx(predicted["U"], abs=1e-4)
    (cold, force), (warm, same) = solved(shutil.copytree(case, Path("cold"))), solved(copy)
    assert warm < 0.6 * cold and same == pytest.approx(force, abs=1e-4 * np.abs(force).max())

    # A solved case gives the same copy: binary, and with its old times left behind.
    shutil.rmtree("cold/0")
    shutil.copytree(f"cold/{cold}", "cold/0")
    command(lab, "predict", run, "cold", "--format", "openfoam")
    assert sorted(path.name for path in Path("predictions/cold.openfoam").glob("[0-9lp]*")) == ["0", "parameters.json"]
    iterations, same = solved(Path("predictions/cold.openfoam"))
    assert iterations < 0.6 * cold and same == pytest.approx(force, abs=1e-4 * np.abs(force).max())

    assert "has been solved or edited" in command(
        lab, "predict", run, case, "--format=openfoam", "--overwrite", status=1
    )
    assert (copy / "postProcessing").exists()
    again = "predict", run, case, "--format=openfoam", "--out=again"
    assert "leave out --set aoa" in command(lab, *again, "--set", "aoa=3", status=1)
    command(lab, *again)
    assert "exists already" in command(lab, *again, status=1)
    command(lab, *again, "--overwrite")


def test_other_formats_have_no_case_to_copy(lab):
    run = from_init(lab, write_waves(Path("waves"), frames=1), updates=1)
    assert "is no OpenFOAM case" in command(lab, "predict", run, "waves", "--format", "openfoam", status=1)
