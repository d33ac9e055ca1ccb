"""Decks whose loads follow the parameters by a sum or a power, on a bar that CalculiX solves."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

from eddyform.fields.laws import exact_law
from tests.conftest import lacking
from tests.support.surrogates import column, command, from_init

CELLS = 6
OF_A_SOLID = """*ELASTIC\n70000,0.3\n*DENSITY\n2.7e-9\n*SOLID SECTION,ELSET=EALL,MATERIAL=M\n*BOUNDARY\nROOT,1,3
*STEP\n*STATIC\n*DLOAD\n{pressures}\nEALL,CENTRIF,{spin},0,0,0,0,0,1\n*NODE FILE\nU\n*END STEP\n"""
OF_HEAT = """*CONDUCTIVITY\n20\n*SOLID SECTION,ELSET=EALL,MATERIAL=M\n*INITIAL CONDITIONS,TYPE=TEMPERATURE\nNALL,20
*STEP\n*HEAT TRANSFER,STEADY STATE\n*CFLUX\n5,11,{P1}\n25,11,{P2}
*FILM\nEALL,F2,{ambient},1\n*NODE FILE\nNT\n*END STEP\n"""


def write_bar(folder, physics, parameters, *, solved):
    if shutil.which("ccx") is None:
        lacking("CalculiX")
    corners = [(x, y, z) for x in range(CELLS + 1) for y, z in ((0, 0), (1, 0), (0, 1), (1, 1))]
    nodes = "".join(f"{number},{x},{y},{z}\n" for number, (x, y, z) in enumerate(corners, start=1))
    rows = [[cell + 1, *(4 * cell + corner for corner in (1, 5, 6, 2, 3, 7, 8, 4))] for cell in range(CELLS)]
    elements = "".join(",".join(map(str, row)) + "\n" for row in rows)
    mesh = f"*NODE,NSET=NALL\n{nodes}*ELEMENT,TYPE=C3D8,ELSET=EALL\n{elements}*NSET,NSET=ROOT\n1,2,3,4\n"
    (folder := Path(folder)).mkdir(parents=True)
    (folder / "job.inp").write_text(f"{mesh}*MATERIAL,NAME=M\n{physics}")
    (folder / "parameters.json").write_text(json.dumps(parameters))
    if solved:
        subprocess.run(["ccx", "job"], cwd=folder, capture_output=True, check=True)


def solid(pressures, rpm):
    return OF_A_SOLID.format(pressures="\n".join(f"EALL,P2,{p}" for p in pressures), spin=(rpm * np.pi / 30) ** 2)


def test_two_sources_are_loads_and_a_deck_that_contradicts_them_is_doubted(lab):
    for seed in range(12):
        values = np.random.default_rng(seed).uniform([1, 1, 10], [4, 4, 50]).round(2).tolist()
        parameters = dict(zip(("P1", "P2", "ambient"), values, strict=True))
        write_bar(f"bars/{seed}", OF_HEAT.format(**parameters), parameters, solved=True)
    run = from_init(lab, "bars", updates=2)
    data = yaml.safe_load(Path("x.yaml").read_text())["vars"]["data"]
    assert data["references"] == {"NDTEMP": "ambient"} and data["loads"][:2] == ["P1", "P2"]
    stated = {"P1": 1.5, "P2": 3, "ambient": 30}
    for name, change in {"a_sound": {}, "b_stronger": {"P1": 2.5}, "c_swapped": {"P1": 3, "P2": 1.5}}.items():
        write_bar(f"new/{name}", OF_HEAT.format(**stated | change), stated, solved=False)
    command(lab, "predict", run, "new")
    assert column("doubtful").tolist() == [0, 1, 1]


def test_a_spin_acts_by_its_square_and_repeated_lines_add_up(lab):
    for seed in range(12):
        pressure, rpm = np.random.default_rng(seed).uniform([1, 2e4], [4, 6e4]).round(2).tolist()
        write_bar(f"bars/{seed}", solid([pressure], rpm), {"p": pressure, "rpm": rpm}, solved=True)
    run = from_init(lab, "bars", updates=2)
    assert yaml.safe_load(Path("x.yaml").read_text())["vars"]["data"]["loads"] == ["p", "rpm**2"]
    write_bar("new/a_once", solid([3], 4e4), {"rpm": 4e4}, solved=False)
    write_bar("new/b_in_two_lines", solid([1.5, 1.5], 4e4), {"rpm": 4e4}, solved=False)
    write_bar("new/c_faster_than_stated", solid([3], 5e4), {"rpm": 4e4}, solved=False)
    write_bar("new/d_spin_alone", solid([0], 4e4), {"rpm": 4e4}, solved=False)
    write_bar("new/e_other_elements", solid([3], 4e4), {"rpm": 4e4}, solved=False)
    deck = Path("new/e_other_elements/job.inp")
    deck.write_text(deck.read_text().replace("C3D8", "C3D8I"))
    command(lab, "predict", run, "new")
    assert column("largest_displacement")[1] == column("largest_displacement")[0]
    # The spin stretches the bar by about a thousandth of what the pressure bends it.
    assert column("doubtful").tolist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize("seed", range(5))
def test_a_law_is_found_where_there_is_one(seed):
    speed, angle, length = np.random.default_rng(seed).uniform([1, -8, 0.5], [9, 15, 2], size=(20, 3)).T
    parameters = {"speed": speed, "angle": angle, "length": length}
    laws = {
        "speed * sin(radians(angle))": speed * np.sin(np.radians(angle)),
        "speed**2 * length**-1": speed**2 / length,
        "speed": speed,
    }
    for term, values in laws.items():
        assert exact_law(3 * values, parameters).terms == pytest.approx({term: 3})
    assert exact_law(speed + 273.15, parameters).terms == pytest.approx({"1": 273.15, "speed": 1})
    assert exact_law(np.exp(length) * speed, parameters) is None
