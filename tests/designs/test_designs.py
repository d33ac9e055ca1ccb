"""Sweeps, suggestions and optima, on flows whose lift has a closed form."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import pyvista
from PIL import Image

import eddyform
from eddyform.core.errors import UserError
from eddyform.designs.optimum import Goal
from eddyform.models.slice_model import SliceModel
from tests.support import wakes
from tests.support.shapes import WITH_WALL, circle, lift_of, past_a_cylinder, ring
from tests.support.surrogates import column, command, from_init, table, trained_on_cylinders

group = pytest.mark.xdist_group("designs")
LAYOUT = ("--layout", json.dumps(WITH_WALL))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with the runs `modes` and its `calibrated` copy on one mesh, and `slices` on many."""
    folder = tmp_path_factory.mktemp("designs")
    with chdir(folder):
        trained_on_cylinders("modes", 50)
        trained_on_cylinders("slices", 10, shapes=True, overrides=["vars.updates=10", "vars.dim=16", "model.depth=1"])
        eddyform.calibrate(shutil.copytree("outputs/modes/x", "outputs/modes/calibrated"))
    return folder


@group
def test_a_sweep_gives_one_table_and_a_plot_and_no_fields(lab, runs):
    arguments = "predict", runs / "outputs/modes/calibrated", runs / "modes/case_0"
    output = command(lab, *arguments, "--set", "spin=0.3:0.9:0.1", "--set", "speed=1.5,2.5")
    assert sorted(path.name for path in Path("predictions").glob("[!.]*")) == ["quantities.csv", "sweep.png"]
    assert (
        column("spin").tolist() == np.repeat([0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9], 2).tolist()
        and "warning" not in output
    )
    assert column("lift") == pytest.approx(lift_of(1, column("speed"), column("spin")), rel=2e-3)
    assert Image.open("predictions/sweep.png").width > 500
    found = eddyform.sweep(*arguments[1:], {"spin": np.arange(3, 10) / 10, "speed": [1.5, 2.5]})
    assert found["cylinder/pressure_lift"] == pytest.approx(column("cylinder/pressure_lift"), rel=1e-7)
    assert (
        found["cylinder/pressure_lift_low"] < found["cylinder/pressure_lift"]
    ).all() and "cylinder/pressure_lift_low" in table()[0]
    assert "exists already" in command(lab, *arguments, "--set", "spin=0.3,0.4", status=1)
    output = command(lab, *arguments, "--set", "spin=0.5:3:0.5", "--overwrite")
    assert output.count("spin is 0.5 to 3, and was") == 1 and "of 6 designs have a novelty" in output


@group
def test_a_batch_of_designs_gives_what_each_gives_alone(lab, runs):
    arguments = "predict", runs / "outputs/slices/x", runs / "slices"
    Path("designs.csv").write_text("case;speed;spin;note\ncase_3;1,5;0,4;a\ncase_1;2,5;0,7;b\ncase_3;2;0,9;c\n")
    command(lab, *arguments, "--designs", "designs.csv", "--out", "without_fields")
    command(lab, *arguments, "--designs", "designs.csv", "--format", "npz")
    assert [(row["case"], row["speed"]) for row in table()] == [("case_3", "1.5"), ("case_3", "2"), ("case_1", "2.5")]
    assert column("cylinder/pressure_lift", "without_fields/quantities.csv") == pytest.approx(
        column("cylinder/pressure_lift"), rel=1e-5
    )
    command(
        lab, *arguments, "--case=case_3", "--set", "speed=2", "--set", "spin=0.9", "--format", "npz", "--out", "one"
    )
    assert column("cylinder/pressure_lift", "one/quantities.csv") == pytest.approx(
        column("cylinder/pressure_lift")[1], rel=1e-5
    )
    assert np.load("predictions/case_3.1.npz")["U"] == pytest.approx(np.load("one/case_3.npz")["U"], abs=1e-5)


@group
def test_a_model_runs_once_for_designs_that_differ_only_in_their_scales(lab, runs, monkeypatch):
    """In natural units the flow does not depend on the speed, so the lift goes with its square."""
    own = ["vars.updates=2", "vars.dim=16", "model.depth=1", "model.parameters=[spin]", "trainer.callbacks=[]"]
    own += [f"vars.data.path={runs / 'slices'}", "vars.data.scales={U: speed, p: speed**2}"]
    run = eddyform.train(runs / "slices.yaml", own, flags=["--accelerator", "cpu"])
    samples, forward = [], SliceModel.forward
    monkeypatch.setattr(SliceModel, "forward", lambda model, batch: samples.append(len(batch)) or forward(model, batch))
    found = eddyform.sweep(run, runs / "slices/case_0", {"speed": [1, 2, 3], "spin": [0.3, 0.9]})
    lift = found["cylinder/pressure_lift"].reshape(3, 2)
    assert samples == [2] and lift == pytest.approx(np.outer([1, 4, 9], lift[0])) and lift[0, 0] != lift[0, 1]


@group
@pytest.mark.parametrize(
    ("flags", "rows", "status", "message"),
    [
        ("--set spin=1:0:0.1", "", 2, "steps of 0.1 do not lead from 1 to 0"),
        ("--set spin=0:1", "", 2, "NAME=FIRST:LAST:STEP"),
        ("--set spin=0:1:1e-30", "", 2, "the limit of 100,000"),
        ("--set spin=0:1:1e-3 --set speed=1:2:1e-3", "", 1, "1,002,001 designs"),
        ("--set spinn=1,2", "", 1, "Did you mean 'spin'"),
        ("--set spin=1,2 --format openfoam", "", 2, "is for one design"),
        ("--designs d.csv", "speed,spinn\n1,2", 1, "d.csv: the model has no parameter 'spinn'"),
        ("--designs d.csv", "speed,spin\n1,2\n1,nan", 1, "line 3"),
        ("--designs d.csv", "speed,spin\n1,high\n1,low", 1, "spin is no finite number"),
        ("--designs d.csv", "case,spin\ncase_77,1", 1, "name the case 'case_77'"),
        ("--designs d.csv --set spin=1", "spin\n1\n2", 1, "both a column"),
    ],
)
def test_mistakes_in_a_sweep(lab, runs, flags, rows, status, message):
    Path("d.csv").write_text(rows + "\n")
    assert message in command(lab, "predict", runs / "outputs/modes/x", runs / "modes", *flags.split(), status=status)
    assert not Path("predictions/quantities.csv").exists()


@pytest.mark.slow
def test_a_mesh_that_moves_with_a_parameter_moves_in_a_sweep(lab):
    for number, (radius, spin) in enumerate(np.random.default_rng(0).uniform((0.7, 0.2), (1.3, 1), (24, 2))):
        (case := Path("flows", f"case_{number}")).mkdir(parents=True)
        (case / "parameters.json").write_text(json.dumps({"radius": radius, "spin": spin}))
        for name, dataset in {"volume.vtu": ring(radius, 64), "wall.vtp": circle(radius, 64)}.items():
            dataset.point_data["U"], dataset.point_data["p"] = past_a_cylinder(dataset.points, radius, 1, spin)
            dataset.save(case / name)
    run = from_init(lab, "flows", *LAYOUT)
    output = command(
        lab, "predict", run, "flows/case_0", "--set", "radius=0.8,1.2", "--set", "spin=0.5", "--format=pvd"
    )
    assert column("cylinder/pressure_lift") == pytest.approx(lift_of(np.array([0.8, 1.2]), 1, 0.5), rel=0.01)
    wall = pyvista.read("predictions/case_0.1.cylinder/case_0.1.cylinder_0000.vtu")
    assert np.linalg.norm(wall.points, axis=1) == pytest.approx(1.2, rel=1e-3) and "warning" not in output
    best = eddyform.optimize(
        run, minimize="radius", constraints=["cylinder/pressure_lift >= 3"], parameters={"spin": 0.5}
    )
    assert best["radius"] == pytest.approx(3 / np.pi, rel=0.01)


def test_a_sweep_of_rollouts_has_a_row_for_each_time(lab):
    wakes.write_wakes(Path("wakes"), frames=4)
    quantities = {"cylinder": {"kind": "force", "region": "cylinder", "pressure": "p"}}
    run = lab.train(*wakes.on_wakes("wakes", wakes.unet(), grid_resolution=8, quantities=quantities)).root
    command(lab, "predict", run, "wakes", "--case=case_0", "--set", "speed=1.5,2", "--steps", 2)
    command(lab, "predict", run, "wakes", "--case=case_0", "--set", "speed=2", "--steps", 2, "--out", "one")
    assert column("time").tolist() == [0, 1, 2] * 2 and Path("predictions/sweep.png").exists()
    assert column("cylinder/force_x")[3:] == pytest.approx(column("cylinder/force_x", "one/quantities.csv"))


@group
def test_the_optimum_is_the_one_of_the_closed_form(lab, runs):
    """The least speed that lifts 15 has the most spin."""
    goal = "--minimize", "speed", "--constraint", "lift>=15", "--bounds", "spin=0.3:0.8", "--bounds", "speed=0:9"
    output = command(lab, "optimize", runs / "outputs/modes/calibrated", *goal, "-o", "best.csv")
    best = {name: float(value) for name, value in table("best.csv")[0].items() if name != "case"}
    assert (best["spin"], best["speed"]) == pytest.approx((0.8, (15 / (2 * np.pi * 0.8)) ** 0.5), rel=2e-3)
    assert 15 <= best["lift_low"] < 15.01 and best["novelty"] <= 1 and "speed is kept within" in output
    output = command(lab, "predict", runs / "outputs/modes/calibrated", runs / "modes/case_49", "--designs", "best.csv")
    assert "but all are predicted on" in output
    whole = eddyform.optimize(
        runs / "outputs/modes/calibrated", minimize="speed", constraints="lift>=15", integers=["speed"]
    )
    assert whole["speed"] == 2
    assert column("lift") == pytest.approx(best["lift"], rel=1e-6)
    assert "exists already" in command(lab, "optimize", runs / "outputs/modes/x", *goal, "-o", "best.csv", status=1)


def test_the_search_stays_near_the_training_cases(lab):
    """They lie along a diagonal, so the corners beside it are within each parameter's range and yet unknown."""
    for number, share in enumerate(np.linspace(0, 1, 30)):
        speed, spin = 1 + 2 * share, 0.2 + 0.8 * share + 0.03 * (-1) ** number
        (case := Path("flows", f"case_{number}")).mkdir(parents=True)
        (case / "parameters.json").write_text(json.dumps({"speed": speed, "spin": spin}))
        volume = ring(1, 32)
        volume.point_data["U"], volume.point_data["p"] = past_a_cylinder(volume.points, 1, speed, spin)
        volume.save(case / "volume.vtu")
    run = from_init(lab, "flows")
    best = eddyform.optimize(run, maximize="speed / spin**3 * (speed - 1.9)")
    assert best["novelty"] == pytest.approx(1, abs=0.01) and best["spin"] > 0.45
    command(lab, "export", run, "-o", "model.safetensors")
    output = command(
        lab, "optimize", "model.safetensors", "flows/case_0", "--maximize", "speed / spin**3", "-o", "b.csv"
    )
    assert "not calibrated" in output and column("spin", "b.csv") < 0.25 and "edge of the training range" in output


@group
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ("--maximize", "cylinder/pressure_lif"),
            "no quantity or parameter 'cylinder/pressure_lif'. Did you mean 'cylinder/pressure_lift'",
        ),
        (("--maximize", "lift", "--constraint", "lift = 3"), "needs one >= or <="),
        (("--maximize", "lift > 3"), "no objective"),
        (("--maximize", "lift^2"), "writes a power with **"),
        (("--maximize", "lift", "--constraint", "lift >= 1000"), "meets lift >= 1000"),
        (("--maximize", "lift", "--bounds", "speed=7:9"), "leaves nothing"),
        (("--maximize", "lift", "--bounds", "sped=1:2"), "Did you mean 'speed'"),
        (("--maximize", "lift", "--set", "speed=2", "--set", "spin=0.5"), "no parameter left"),
    ],
)
def test_mistakes_in_a_search(lab, runs, flags, message):
    assert message in command(lab, "optimize", runs / "outputs/modes/calibrated", *flags, status=1)


def test_a_goal_reads_names_with_slashes_and_holds_at_both_ends_of_an_interval():
    names = ["wing/lift", "wing/drag", "lift", "drag", "inlet speed"]
    assert Goal.objective("wing/lift/wing/drag", names).names == ["wing/lift", "wing/drag"]
    assert Goal.objective("lift/drag * inlet speed", names).names == ["inlet speed", "lift", "drag"]
    columns = {"lift": 10, "lift_low": 9, "lift_high": 11, "drag": 2, "drag_low": 1, "drag_high": 3}
    columns = {name: np.array([value], dtype=float) for name, value in columns.items()}
    assert Goal.constraint("lift / drag >= 2", names).least(columns) == 9 / 3 - 2
    assert Goal.constraint("lift / drag < 20", names).least(columns) == 20 - 11 / 1
    with pytest.raises(UserError, match="has no '__import__'"):
        Goal.objective("__import__('os')", names)


@group
def test_suggestions_are_far_from_what_is_known_and_from_each_other(lab, runs):
    Path("new").mkdir()
    for name, radius in {"usual": 1.0, "large": 1.9, "large_too": 1.88, "small": 0.35}.items():
        circle(radius, 40).save(f"new/{name}.vtp")
    flow = "--set", "speed=2", "--set", "spin=0.6"
    output = command(lab, "suggest", runs / "outputs/slices/x", "new", "--count", 2, *flow, "-o", "next.csv")
    assert [row["case"] for row in table("next.csv")] == ["large", "small"] and "1     large" in output
    assert "--count can be 1 to that" in command(
        lab, "suggest", runs / "outputs/slices/x", "new", "--count", 5, *flow, status=1
    )

    Path("designs.csv").write_text("name,speed,spin\nmiddle,2,0.6\nfast,5,0.6\nfast too,4.9,0.6\nspun,2,1.6\n")
    command(lab, "export", runs / "outputs/modes/calibrated", "-o", "model.safetensors")
    found = eddyform.suggest("model.safetensors", "designs.csv", 2)
    assert found["design"].tolist() == ["fast", "spun"] and (found["novelty"] > 1).all()
    command(lab, "export", runs / "outputs/modes/x", "-o", "plain.safetensors")
    assert "does not know the cases" in command(
        lab, "suggest", "plain.safetensors", "designs.csv", "--count", 1, status=1
    )
