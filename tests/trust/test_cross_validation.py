"""A small study is cross-validated, and each quantity gets its best answer. The truth is Kutta and Joukowski's."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import pyvista
import yaml

import eddyform
from tests.onnx.test_onnx import lines_around, run_onnx
from tests.support.data_commands import running
from tests.support.lab import Run
from tests.support.shapes import WITH_WALL, circle, lift_of, ring, write_cylinders
from tests.support.simulations import write_waves
from tests.support.surrogates import column, command, from_init

group = pytest.mark.xdist_group("cross_validation")
FLOW = {"speed": 2.0, "spin": 0.6}
SET = "--set", "speed=2", "--set", "spin=0.6"
UNTRAINED = ["vars.updates=2", "vars.dim=16", "model.depth=1", "trainer.callbacks=[]"]


def write_study(folder, cases, first=0, *, told=True):
    for case, values in write_cylinders(Path(folder), cases, first, wall=True).items():
        stated = {name: values[name] for name in ("speed", "spin", "radius")[: 2 + told]}
        Path(folder, case, "parameters.json").write_text(json.dumps(stated))


def cases_of(run):
    return {key: record["cases"] for key, record in yaml.safe_load((run / "primitive/data.yaml").read_text()).items()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its network has learnt nothing, so a right answer is the Gaussian process's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cross_validation"))
        write_study("flows", 20)
        assert eddyform.main(["init", "flows", "--layout", json.dumps(WITH_WALL)]) == 0
        assert yaml.safe_load(Path("flows.yaml").read_text())["cross_validation"] == 5
        flags = ["--stage_id", "x", "--accelerator", "cpu"]
        return eddyform.train("flows.yaml", [*UNTRAINED, "cross_validation=3"], flags=flags).resolve()


@group
def test_each_case_is_held_out_once_and_the_closing_table_says_what_answers(run):
    everything = {f"case_{number}" for number in range(20)}
    held_out = [everything - set(cases_of(folder)["train"]) for folder in (run, *run.glob("folds/*"))]
    assert sorted(case for cases in held_out for case in cases) == sorted(everything) and len(held_out) == 3
    coverage = yaml.safe_load((run / "coverage.yaml").read_text())
    assert (coverage["cases"], coverage["answers"]["lift"]["share"]) == (20, 1)
    (row,) = [line for line in (run / "log.txt").read_text().splitlines() if line.split()[:1] == ["lift"]][-1:]
    assert row.endswith("the process") and "the process" in (run / "report.html").read_text()


@group
def test_predict_an_export_and_evaluate_give_that_answer(lab, run):
    write_study("new", 6, 100)
    true = column("lift", "new/results.csv")
    command(lab, "export", run, "--output", "model.safetensors")
    for model, out in ((run, "a"), ("model.safetensors", "b")):
        command(lab, "predict", model, "new", "--out", out, "--format", "npz")
        assert column("lift", f"{out}/quantities.csv") == pytest.approx(true, rel=1e-3)
    assert np.load("a/case_100.npz")["p"] == pytest.approx(np.load("b/case_100.npz")["p"], abs=1e-9)
    command(lab, "evaluate", run, "--data", "new", "--stage_id", "new")
    scores = Run(Path("outputs/evaluation/new")).summary
    assert scores["quantity/data/cylinder/pressure_lift/worst_error"] < 0.005
    assert scores["baseline/data/without_process/quantity/cylinder/pressure_lift/worst_error"] > 0.5
    assert "trained on the same data" in command(lab, "evaluate", run, "--data", run.parents[2] / "flows", status=2)


@group
def test_the_fields_are_the_mean_of_the_folds(run):
    points, parameters, wall = [[2.0, 0.5], [0.0, 3.0]], FLOW | {"radius": 1.0}, circle(1.0)
    own = run.parent / "uncalibrated"
    shutil.copytree(run, own, ignore=shutil.ignore_patterns("calibration.*", "folds"))
    alone = [
        eddyform.load(folder).predict(points, {}, parameters, mesh=wall)["U"] for folder in (own, *run.glob("folds/*"))
    ]
    assert eddyform.load(run).predict(points, {}, parameters, mesh=wall)["U"] == pytest.approx(
        np.mean(alone, 0), abs=1e-5
    )
    assert np.ptp(alone, axis=0).min() > 1e-4


@group
def test_the_mesh_gives_a_parameter_that_is_missing_or_wrong(run):
    model, wall = eddyform.load(run), circle(0.9, 36)
    for stated, doubtful in (({}, 0), ({"radius": 0.9}, 0), ({"radius": 1.1}, 1)):
        answer = model.predict([[3.0, 0.0]], {}, FLOW | stated, mesh=wall)
        assert (answer["lift"], answer["doubtful"]) == (pytest.approx(lift_of(0.9, **FLOW), rel=0.005), doubtful)


@group
def test_an_oval_is_not_taken_for_one_of_the_circles(run):
    model, oval = eddyform.load(run), circle(1.0)
    oval.points = oval.points * [1.01, 0.99, 1]
    for wall, doubtful in ((circle(1.0), 0), (circle(1.0, 96), 0), (oval, 1)):
        assert model.predict([[3.0, 0.0]], {}, FLOW | {"radius": 1.0}, mesh=wall)["doubtful"] == doubtful


@group
def test_a_sensitivity_is_the_whole_derivative(run):
    found = eddyform.load(run).sensitivity("lift", [[3.0, 0.0]], {}, FLOW | {"radius": 1.0}, mesh=circle(1.0, 40))
    assert found["lift"] @ found["area"] == pytest.approx(lift_of(1.0, **FLOW), rel=0.03)  # it is linear in the radius


@group
def test_sweeps_and_optima_change_the_shape_without_a_mesh(lab, run):
    case = run.parents[2] / "flows/case_0"
    command(lab, "predict", run, case, *SET, "--set", "radius=0.8:1.2:0.2")
    assert column("lift") == pytest.approx(lift_of(np.array([0.8, 1.0, 1.2]), **FLOW), rel=1e-3)
    assert (column("cylinder/pressure_lift_low") < column("cylinder/pressure_lift")).all() and not column(
        "doubtful"
    ).any()
    flags = "--set", "radius=0.8,0.9", "--format", "npz", "--out", "fields"
    assert "it describes the shape" in command(lab, "predict", run, case, *flags, status=1)
    for cases, bounds in ((None, None), (case, {"radius": (0.7, 1.3)})):
        best = eddyform.optimize(
            run, cases, minimize="radius", constraints="lift >= 15", bounds=bounds, parameters=FLOW
        )
        assert best["radius"] == pytest.approx(15 / lift_of(1, **FLOW), rel=0.005)


@group
def test_new_cases_refute_the_intervals(lab, run):
    write_study("new", 12, 100)
    for file in Path("new").glob("*/wall.vtp"):
        wall = pyvista.read(file)
        wall["p"] = 1.3 * wall["p"]
        wall.save(file)
    output = command(lab, "evaluate", run, "--data", "new", status=1)
    assert "the intervals of cylinder/pressure_lift" in output and "hold far too seldom" in output


@group
def test_calibrating_again_uses_the_folds_as_they_are(lab, run):
    copy = run.parent / "again"
    shutil.copytree(run, copy)
    output = command(lab, "calibrate", copy, "--level", "0.95")
    assert "fitted on 20 cases, in 3 folds" in output and "training" not in output


@group
def test_a_run_whose_folds_are_not_finished_says_so(lab, run):
    copy = shutil.copytree(run, run.parent / "unfinished", ignore=shutil.ignore_patterns("calibration.*", "folds"))
    assert "folds are not finished" in command(lab, "export", copy, "--output", "early.safetensors")
    assert "folds are not finished" not in command(lab, "export", run, "--output", "late.safetensors")


def test_without_such_parameters_the_process_reads_the_walls(lab):
    write_study("flows", 40, told=False)
    sizes = "vars.data.split_sizes=[28, 0, 12]", "datasets.valid=none"
    run = from_init(lab, "flows", "--layout", json.dumps(WITH_WALL), overrides=[*UNTRAINED, *sizes])
    eddyform.calibrate(run)
    for radius in (0.8, 1.2):
        answer = eddyform.load(run).predict([[3.0, 0.0]], {}, FLOW, mesh=circle(radius, 36))
        assert answer["lift"] == pytest.approx(lift_of(radius, **FLOW), rel=0.01)
    with pytest.raises(eddyform.UserError, match="needs a geometry"):
        eddyform.optimize(run, maximize="lift")


@pytest.mark.slow
@group
def test_onnx_gives_that_answer_and_none_for_a_wrong_shape(lab, run):
    command(lab, "export", run, "--format", "onnx", "--output", "model.onnx")
    corners = np.array(circle(0.9, 36).points[:, :2], float)
    feeds = FLOW | {"positions": [[3.0, 0.0]], "cylinder/positions": corners, "cylinder/facets": lines_around(corners)}
    feeds["outline/facets"] = lines_around(np.array(ring(0.9, 36).points[-36:, :2], float)[::-1])
    right, wrong = run_onnx(feeds | {"radius": 0.9}, {"radius": 1.1})["lift"]
    assert right == pytest.approx(lift_of(0.9, **FLOW), rel=1e-3) and np.isnan(wrong)


@pytest.mark.slow
def test_a_committees_peak_is_the_mean_of_its_networks_peaks(lab):
    write_cylinders(Path("cylinders"), 20)
    peak = "vars.data.quantities.fastest={kind: maximum, field: U}"
    run = from_init(lab, "cylinders", updates=20, overrides=[peak, "cross_validation=3"])
    mesh, written = ring(0.9, 36), run / "calibration.safetensors"
    case = {"positions": np.array(mesh.points[:, :2], float), "parameters": FLOW, "mesh": mesh}
    committee = eddyform.load(run)
    committee._predictor.answers = None  # the networks alone
    together = committee.predict(**case)
    written.unlink()
    alone = [eddyform.load(folder).predict(**case) for folder in (run, run / "folds/1", run / "folds/2")]
    assert together["U"] == pytest.approx(np.mean([answer["U"] for answer in alone], axis=0), abs=1e-5)
    assert together["fastest"] == pytest.approx(np.mean([answer["fastest"] for answer in alone]), rel=1e-5)
    assert together["fastest"] > 1.001 * np.linalg.norm(together["U"], axis=1).max()


@pytest.mark.slow
def test_twenty_cases_in_time_are_calibrated_also_after_an_interruption(lab):
    write_waves(Path("waves"), 20)
    run = from_init(lab, "waves", updates=2, overrides=["vars.dim=16"])
    with running("calibrate", run) as (process, until):
        until((run / "folds/1/status.yaml").exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 1 and b"To continue: eddyform calibrate" in process.stderr.read()
    assert "fitted on 20 cases, in 5 folds" in command(lab, "calibrate", run)
    command(lab, "predict", run, "waves", "--case", "case_0", "--format", "npz", "--steps", "2")
    predicted = np.load("predictions/case_0.npz")
    (name, *_) = [name for name in predicted if name.endswith("_low")]
    assert (predicted[name][1:] < predicted[name.removesuffix("_low")][1:]).all()


@pytest.mark.slow
def test_a_fold_imports_no_code_without_trust(lab):
    write_study("flows", 20)
    run = from_init(lab, "flows", "--layout", json.dumps(WITH_WALL), overrides=UNTRAINED)
    (run / "planted.py").write_text("open('ran', 'w').close()")
    config = yaml.safe_load((run / "hp_resolved.yaml").read_text())
    config["model"]["optim"]["kind"] = "planted.Optimizer"
    (run / "hp_resolved.yaml").write_text(yaml.safe_dump(config))
    assert "--trust_code" in command(lab, "calibrate", run, status=1) and not Path("ran").exists()
