"""From OpenFOAM to ParaView, by the commands of docs/simulations.md, word for word in an empty folder."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import pyvista

from tests.lab import ROOT, Run


@pytest.mark.slow
@pytest.mark.long
def test_from_simulations_to_a_surrogate(lab, openfoam):
    def shell(script):
        environment = {key: value for key, value in lab.env.items() if key not in ("PYTHONPATH", "WM_PROJECT_DIR")}
        environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
        child = lab.spawn("bash", "-ec", script, cwd=folder, env=environment)
        assert child.wait(timeout=1800) == 0 and "warning" not in child.log.read_text(), child.log.read_text()

    (folder := lab.folder / "empty").mkdir()
    shell("".join(re.findall(r"```bash\n(.*?)```", (ROOT / "docs/simulations.md").read_text(), re.DOTALL)))
    scored = Run(next(folder.glob("outputs/evaluation/*"))).summary
    assert scored["loss/data/total"] < scored["baseline/data/persistence"] / 2

    (stub := folder / "new/case_100/case.foam").touch()
    solved, predicted = pyvista.OpenFOAMReader(stub), pyvista.get_reader(folder / "predictions/case_100.pvd")
    assert predicted.time_values == solved.time_values[1:12]
    frames = []
    for time in predicted.time_values:
        solved.set_active_time_value(time)
        predicted.set_active_time_value(time)
        true, own = solved.read()["internalMesh"], predicted.read()[0]
        assert np.array_equal(own.points, true.points) and np.array_equal(own.cells, true.cells)
        frames.append((np.array(true.cell_data["U"]), np.array(own.cell_data["U"])))
    np.testing.assert_allclose(frames[0][1], frames[0][0], atol=1e-9)
    true, own = frames[1]
    assert np.linalg.norm(own - true) < np.linalg.norm(frames[0][0] - true) < np.linalg.norm(true)

    for name in ("outputs", "flows"):
        shutil.rmtree(folder / name)
    shell("eddyform predict flows.safetensors new/case_100 --steps 1 --out again --format npz")
    assert np.array_equal(np.load(folder / "again/case_100.npz")["U"][1], own[:, :2])
