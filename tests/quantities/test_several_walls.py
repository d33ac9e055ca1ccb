"""A force on a list of walls is the sum of those on each, in whatever way it is asked for."""

import json
from pathlib import Path

import numpy as np
import pytest
import pyvista

from tests.support.shapes import circle, past_a_cylinder, write_cylinders
from tests.support.surrogates import column, command, from_init

HALVES = {"upper": range(16), "lower": range(16, 32)}


def test_in_a_sweep_and_in_a_sensitivity(lab):
    for case, values in write_cylinders(Path("flows"), 6).items():
        for name, lines in HALVES.items():
            half = circle(values["radius"], 32).extract_cells(list(lines))
            half = pyvista.UnstructuredGrid(half.cells, half.celltypes, half.points)
            half["U"], half["p"] = past_a_cylinder(half.points, values["radius"], values["speed"], values["spin"])
            half.save(f"flows/{case}/wall_{name}.vtu")
    layout = {
        "files": "volume.vtu",
        "regions": {name: {"files": f"wall_{name}.vtu", "role": "wall"} for name in HALVES},
    }
    run = from_init(lab, "flows", "--layout", json.dumps(layout), updates=2, overrides=["vars.dim=16", "model.depth=1"])
    upper, lower, both = (f"{name}/pressure_force_y" for name in (*HALVES, "all_walls"))
    command(lab, "predict", run, "flows/case_0", "--set", "spin=0.4,0.6")
    assert column(both) == pytest.approx(column(upper) + column(lower))
    flags = [f"--sensitivity={name}" for name in (upper, lower, both)]
    command(lab, "predict", run, "flows/case_0", *flags, "--format", "npz", "--out", "slopes")
    found = np.load("slopes/case_0.sensitivity.npz")
    assert found[both] == pytest.approx(found[upper] + found[lower], abs=1e-4 * np.abs(found[both]).max())
