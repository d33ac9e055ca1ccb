"""What init finds in heated ducts, against OpenFOAM's own numbers."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

import eddyform
from eddyform.generation.duct import Duct, DuctDesign
from eddyform.study.references import formula_for
from tests.support.surrogates import column, command, from_init

SMALL = ["vars.updates=2", "vars.dim=16", "model.depth=1", "--stage_id=x", "--accelerator=cpu"]


def test_the_zeros_and_the_quantities_of_ducts_at_other_temperatures_and_pressures(lab, openfoam):
    solved = {}
    for seed in range(8):
        celsius = 60.0 + 7 * seed
        design = replace(DuctDesign.draw(seed), inlet_temperature=celsius + 273.15, outlet_pressure=8e4)
        solved[f"case_{seed}"] = Duct(coarse=True).make_design(design, case := Path("ducts", f"case_{seed}"))
        parameters = json.loads((case / "parameters.json").read_text()) | {"inlet": celsius}
        (case / "parameters.json").write_text(json.dumps(parameters))
    command(lab, "init", "ducts")
    data = yaml.safe_load(Path("ducts.yaml").read_text())["vars"]["data"]
    assert data["references"] == {"T": "inlet + 273.15", "p": 8e4, "p_rgh": 8e4}
    scoring = "trainer.callbacks=[{kind: quantity_callback, dataset_key: train, num_pictures: 0, every_n_updates: 2}]"
    command(lab, "train", "--hp", "ducts.yaml", *SMALL, "datasets.train.num_query_points=none", scoring)
    with next(Path("outputs/ducts/x/quantities").glob("*.csv")).open() as file:
        true = {(row["case"], row["quantity"]): float(row["true"]) for row in csv.DictReader(file)}
    for case in {case for case, _ in true}:
        assert true[case, "pressure_drop"] == pytest.approx(solved[case]["dp"], rel=1e-4)
        # The solver weights by the fluxes of its faces, which on this coarse mesh differ a little from the velocity.
        rise = solved[case]["T_out"] - json.loads(Path("ducts", case, "parameters.json").read_text())["inlet"] - 273.15
        assert true[case, "outlet_temperature"] == pytest.approx(solved[case]["T_out"], abs=0.005 * rise)
        assert true[case, "hottest_point"] == pytest.approx(solved[case]["T_max"], abs=1e-3)

    command(lab, "predict", "outputs/ducts/x", "ducts", "--format", "npz")
    assert column("pressure_drop") == pytest.approx(column("inlet_pressure") - 8e4, abs=1e-6)
    # After two updates the model knows only the typical rise, which it adds to each case's own inlet.
    assert np.abs(column("outlet_temperature") - [row["T_out"] for row in solved.values()]).max() < 10


@pytest.mark.parametrize(
    ("values", "formula"),
    [([300, 300, 300], 300), ([2e5, 3e5, 7e5], "100000 * bar"), ([2, 3, 7], "bar"), ([300, 310, 305], None)],
)
def test_a_boundary_value_as_a_formula(values, formula):
    assert formula_for(np.array(values, float), {"bar": np.array([2.0, 3.0, 7.0])}) == formula


def test_the_hottest_point_over_time_and_a_formula_of_it(lab):
    points = np.random.default_rng(0).random((40, 2))
    Path("rods").mkdir()
    for number in range(4):
        rises = (5 + number) * np.sin(np.linspace(0.3, 3, 6))[:, None] * np.sin(np.pi * points[:, 0])
        np.savez(f"rods/case_{number}.npz", pos=points, T=300 + rises)
    rise = "vars.data.quantities.rise={kind: formula, formula: hottest_point_so_far - 300}"
    run = from_init(lab, "rods", updates=2, overrides=[rise, "vars.data.references={T: 300}", "vars.dim=16"])
    frames = eddyform.load(run).rollout(points, {"T": 300 + rises[2]}, steps=5)
    assert frames["hottest_point"] == pytest.approx(frames["T"].max(axis=1), abs=1e-9)
    since_the_start = np.maximum.accumulate(frames["T"].max(axis=1).clip(min=300 + rises[2].max()))
    assert frames["rise"] == pytest.approx(since_the_start - 300, abs=1e-4)
    hot = eddyform.load(run).rollout(points, {"T": 300 + rises[2] + 50 * np.eye(40)[7]}, steps=2)
    assert hot["hottest_point_so_far"].min() >= 350 + rises[2, 7] - 1e-4
    output = command(lab, "train", "--hp", "x.yaml", rise.replace("so_far", "sofar"), status=2)
    assert "rise.formula: 'hottest_point_sofar' is no parameter" in output
