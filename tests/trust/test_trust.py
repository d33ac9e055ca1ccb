"""Intervals and novelty: calibrate, and what predict, export, evaluate and the report then give."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import pyvista
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

import eddyform
from eddyform.cases.frames import parameter_columns
from eddyform.generation.plate import Hole, _grid
from eddyform.inference.estimates import moments_of
from eddyform.inference.inputs.cases import InputCases
from eddyform.run.opening import ModelChoice
from eddyform.trust.intervals import conformal_factor, fewest_cases
from tests.support import wakes
from tests.support.lab import ROOT, put
from tests.support.pretend_gpu import pretending
from tests.support.shapes import WITH_WALL, circle, lift_of, past_a_cylinder, ring, write_cylinders
from tests.support.surrogates import column, command, from_init, table

SMALL = ["vars.dim=16", "model.depth=1", "model.num_slices=4"]
SPLIT = "vars.data.split_sizes=[16, 0, 19]"
group = pytest.mark.xdist_group("trust")


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    """A folder with cylinders, of which 19 are held out, with two runs on them and 40 fresh cases."""
    folder = tmp_path_factory.mktemp("trust")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_cylinders(Path("flows"), 35, wall=True)
        fresh = write_cylinders(Path("fresh"), 40, first=100, wall=True)
        assert eddyform.main(["init", "flows", "--layout", json.dumps(WITH_WALL)]) == 0
        for seed in (0, 1):
            overrides = [
                "vars.updates=60",
                "vars.data.split_seed=1",
                *SMALL,
                SPLIT,
                "cross_validation=none",
                f"seed={seed}",
                "trainer.callbacks=[]",
                "datasets.valid=none",
            ]
            eddyform.train("flows.yaml", overrides, flags=["--stage_id", f"s{seed}", "--accelerator", "cpu"])
    return folder, fresh


def copied(seeds, *names):
    return [shutil.copytree(seeds[0] / "outputs/flows" / name, Path("outputs/flows", name)) for name in names]


@pytest.mark.parametrize(("level", "count"), [(0.9, 9), (0.95, 19), (0.8, 4), (0.5, 1), (0.99, 99), (0.85, 6)])
def test_how_many_cases_a_level_needs(level, count):
    assert fewest_cases(level) == count


@given(st.integers(9, 60), st.sampled_from([0.5, 0.8, 0.9]))
def test_of_all_the_ways_to_leave_one_case_out_the_level_hold(count, level):
    scores = np.random.default_rng(count).random(count + 1)
    share = np.mean([scores[case] <= conformal_factor(np.delete(scores, case), level) for case in range(count + 1)])
    assert level - 1e-9 <= share < level + 1 / (count + 1)


def remoteness_of_lift(run, folder, names):
    """By the textbook's variance of a process, with the known cases left out one by one."""
    predictor = ModelChoice(path=run).open()
    answers, process = predictor.answers, predictor.answers.processes["lift"]
    starts = list(map(InputCases(predictor=predictor, path=folder).start, names))
    moments = torch.stack([moments_of(predictor.spec, start) for start in starts])
    new = answers.inputs(parameter_columns([start.parameters for start in starts]), moments)
    rows = np.array([*answers.cases, *new.tolist()])
    for axis in np.flatnonzero(process.logged):  # Below the known values, a logarithm goes on as its tangent.
        known = np.log(np.array(answers.cases)[:, axis])
        above = np.maximum(rows[:, axis], np.exp(known.min() - 0.15 * np.ptp(known)))
        rows[:, axis] = np.log(above) + rows[:, axis] / above - 1
    places = rows / process.lengths
    distances = np.sqrt(5) * np.linalg.norm(places[:, None] - places, axis=2)
    kernel = (1 + distances + distances**2 / 3) * np.exp(-distances) + process.noise * np.eye(len(rows))
    variances, count = [], len(answers.cases)
    for row in range(len(rows)):
        others = [other for other in range(count) if other != row]
        weights = np.linalg.solve(kernel[np.ix_(others, others)], kernel[row, others])
        variances.append(kernel[row, row] - weights @ kernel[row, others])
    usual = np.quantile(variances[:count], 0.5, method="lower")
    known = np.array(answers.cases)
    inside = new.numpy().clip(known.min(axis=0), known.max(axis=0))
    cornered = np.mean(((inside - known.mean(axis=0)) / known.std(axis=0, ddof=1)) ** 2, axis=1)
    solved, answered = (process(torch.tensor(known), at).numpy() for at in (torch.tensor(known), new))
    extreme = np.abs(answered - solved.mean()) / solved.std(ddof=1)
    return np.sqrt(np.maximum([variances[count:] / usual, cornered, extreme], 1).prod(axis=0))


@group
def test_an_interval_is_the_error_that_ranks_as_the_level_says(lab, seeds):
    (run,) = copied(seeds, "s0")
    held_out = yaml.safe_load((run / "primitive/data.yaml").read_text())["test"]["cases"]
    output = command(lab, "calibrate", run)
    assert "fitted on 19 cases" in output and "The intervals of s0" in (run / "report.html").read_text()
    command(lab, "predict", run, seeds[0] / "flows", "--format", "npz", *(f"--case={case}" for case in held_out))
    known = write_cylinders(Path("again"), 35, solved=False)
    cases = [known[row["case"]] for row in table()]
    truth = np.array([lift_of(own["radius"], own["speed"], own["spin"]) for own in cases])
    units = np.array([own["speed"] ** 2 * own["spin"] for own in cases])
    units *= remoteness_of_lift(run, seeds[0] / "flows", [row["case"] for row in table()])
    factor = np.sort(np.abs(column("lift") - truth) / units)[17]  # the 18th of 19
    widened = factor * units * np.maximum(column("novelty"), 1)
    assert column("lift_high") - column("lift") == pytest.approx(widened, rel=1e-4)
    assert column("lift") - column("lift_low") == pytest.approx(widened, rel=1e-4)
    shares = []
    for row, own in zip(table(), cases, strict=True):
        found = np.load(f"predictions/{row['case']}.npz")
        pressure = past_a_cylinder(found["pos"], own["radius"], own["speed"], own["spin"])[1]
        shares.append(np.mean((found["p_low"] - 1e-6 <= pressure) & (pressure <= found["p_high"] + 1e-6)))
    assert sum(share >= 0.9 for share in shares) in (18, 19) and min(shares) < 1


@group
def test_a_sweep_of_an_ensemble_has_the_same_table_with_and_without_fields(lab, seeds):
    runs = copied(seeds, "s0", "s1")
    command(lab, "calibrate", *runs)
    sweep = "predict", runs[0], seeds[0] / "fresh/case_100", "--set", "speed=1.5,2", "--set", "spin=0.4,0.7"
    command(lab, *sweep, "--format", "npz", "--out", "framed")
    with pretending():
        command(lab, *sweep)
    for name in (
        "lift",
        "lift_low",
        "cylinder/pressure_lift",
        "cylinder/pressure_lift_high",
        "cylinder/pressure_force_x_high",
    ):
        assert column(name) == pytest.approx(column(name, "framed/quantities.csv"), rel=1e-5, abs=1e-6), name
    refusal = command(lab, *sweep[:3], "--set", "speed=2,1e200", "--out", "overflow", status=1)
    assert "is not a finite number" in refusal


@group
def test_an_ensemble_travels_in_the_export_and_is_checked_on_fresh_cases(lab, seeds):
    runs, (folder, fresh) = copied(seeds, "s0", "s1"), seeds
    for number, run in enumerate(runs):
        command(
            lab, "predict", run, folder / "fresh", "--case", "case_100", "--out", f"alone_{number}", "--format", "npz"
        )
    command(lab, "calibrate", *runs)
    shutil.rmtree(runs[1])
    command(lab, "export", runs[0], "-o", "model.safetensors")
    command(lab, "predict", "model.safetensors", folder / "fresh", "--format", "npz")
    alone = [np.load(f"alone_{number}/case_100.npz")["p"] for number in (0, 1)]
    together = np.load("predictions/case_100.npz")["p"]
    assert together == pytest.approx(np.mean(alone, axis=0), rel=1e-6) and abs(alone[0] - alone[1]).max() > 1e-3
    command(lab, "predict", "model.safetensors", folder / "fresh/case_100", "--out", "series")
    wall = pyvista.read("series/case_100.cylinder/case_100.cylinder_0000.vtp")
    assert (wall["p_low"] < wall["p"]).all() and (wall["p"] < wall["p_high"]).all() and wall["U_spread"].max() > 0

    truth = np.array([lift_of(own["radius"], own["speed"], own["spin"]) for own in fresh.values()])
    is_trusted = column("novelty") <= 1
    holds = (column("lift_low") <= truth) & (truth <= column("lift_high"))
    assert holds.mean() > 0.7 and is_trusted.mean() >= 0.9
    command(lab, "evaluate", runs[0], "--data", folder / "fresh", "--stage_id", "fresh")
    found = yaml.safe_load(Path("outputs/evaluation/fresh/coverage.yaml").read_text())
    assert found["quantities"]["lift"]["coverage"] == pytest.approx(holds.mean(), abs=(~is_trusted).mean() + 1e-9)
    assert "hold on 40 other cases" in Path("outputs/evaluation/fresh/report.html").read_text()

    own, model = fresh["case_100"], eddyform.load("model.safetensors")
    volume, wall = ring(own["radius"], own["around"]), circle(own["radius"], own["around"])
    regions = {"cylinder/positions": wall.points[:, :2], "cylinder/mesh": wall}
    arguments = volume.points[:, :2], regions, {"speed": own["speed"], "spin": own["spin"]}
    answer = model.predict(*arguments, mesh=volume)
    for name in ("lift_low", "cylinder/pressure_lift_high", "novelty"):
        assert answer[name] == pytest.approx(column(name)[0], rel=1e-5)
    assert answer["p_low"] == pytest.approx(np.load("predictions/case_100.npz")["p_low"], abs=1e-5)
    with pretending():
        assert (
            eddyform.load("model.safetensors", device="cuda").predict(*arguments, mesh=volume)["lift"] == answer["lift"]
        )


@group
def test_what_is_novel_is_named(lab, seeds):
    (run,) = copied(seeds, "s0")
    eddyform.calibrate(run)
    Path("new").mkdir()
    circle(1.0, 500).save("new/finer.vtp")
    circle(1.0, 80).scale((1.3, 0.4, 1)).save("new/flat.vtp")
    output = command(lab, "predict", run, "new", "--set", "speed=2", "--set", "spin=0.6")
    assert "finer" not in output.partition("predictions/")[0] and "flat: its novelty" in output
    assert "the place of its walls" in output and column("novelty")[0] < 1 < column("novelty")[1]
    output = command(lab, "predict", run, "new/finer.vtp", "--set", "speed=2", "--set", "spin=2", "--overwrite")
    assert "unlike the training cases in the parameter spin" in output
    assert (eddyform.sweep(run, "new/finer.vtp", {"spin": 0.6, "speed": [0.79, 3.21]})["novelty"] > 1).all()
    np.save("probes.npy", [[2.0, 0.0], [0.1, 0.0], [9.0, 0.0]])
    flags = "--set", "speed=2", "--set", "spin=0.6", "--queries", "probes.npy", "--overwrite"
    output = command(lab, "predict", run, "new/finer.vtp", *flags)
    assert "1 of the 3 queries lie behind a wall" in output and "the queries' coordinate x" in output


@group
def test_mistakes_in_calibrating(lab, seeds):
    (run,), folder = copied(seeds, "s0"), seeds[0]
    output = command(lab, "calibrate", run, "--level", 0.98, status=1)
    assert "98% intervals need 49 cases" in output and "has 19. Give 30 or more" in output
    assert "write 0.9" in command(lab, "calibrate", run, "--level", 90, status=1)
    assert "same weights" in command(lab, "calibrate", run, run, status=1)
    assert "trained with noise_dim" in command(lab, "calibrate", run, "--members", 4, status=1)
    write_cylinders(Path("unsolved"), 1, first=200, wall=True, solved=False)
    assert "case_200 lacks 'U' to compare" in command(lab, "calibrate", run, "--data", "unsolved", status=1)
    assert not (run / "calibration.safetensors").exists()
    assert "fitted on 59 cases" in command(lab, "calibrate", run, "--level", 0.98, "--data", folder / "fresh")
    write_cylinders(Path("copy"), 6, wall=True)
    (other,) = copied(seeds, "s1")
    assert "leaving out 6 cases that are copies" in command(lab, "calibrate", run, other, "--data", "copy")
    assert "was an ensemble with s1" in command(lab, "calibrate", run)
    output = command(lab, "evaluate", run, "--data", "copy")
    assert "not scoring case_1, case_2, case_5" in output and "other cases" not in output
    assert "3 of the 3 cases were trained or calibrated on" in output

    shutil.copy(run / "calibration.safetensors", other)
    assert "is for other weights" in command(lab, "predict", other, "unsolved") and "novelty" not in table()[0]
    (run / "calibration.safetensors").write_bytes((run / "calibration.safetensors").read_bytes()[:-9])
    assert "Run eddyform calibrate again" in command(lab, "predict", run, "unsolved", "--overwrite", status=1)
    command(lab, "export", other, "-o", "plain.safetensors")
    assert json.loads(safe_open("plain.safetensors", "pt").metadata()["eddyform"])["format_version"] == 6


@pytest.mark.slow
def test_a_plate_without_a_hole_and_one_with_a_notch_are_flagged(lab):
    command(lab, "generate", "plates", "--problem", "plate", "--cases", 50, "--workers", 1)
    command(lab, "generate", "new", "--problem", "plate", "--cases", 20, "--first_seed", 500, "--unsolved")
    run = from_init(lab, "plates", updates=1, overrides=SMALL)
    command(lab, "calibrate", run)
    whole = pyvista.Plane(i_size=0.1, j_size=0.06, i_resolution=24, j_resolution=16).triangulate()
    points, triangles = Hole(a=0.01, b=0.011, angle=0, x=0, y=0).mesh(12, 9)
    points[np.linalg.norm(points - (0, 0.03), axis=1) < 1e-6] -= (0, 0.004)
    plates = {"whole": _grid(np.array(whole.points[:, :2], float), whole.regular_faces, 0)}
    for name, plate in (plates | {"notched": _grid(points, triangles, 48)}).items():
        Path("new", name).mkdir()
        plate.save(f"new/{name}/plate.vtu")
        Path(f"new/{name}/parameters.json").write_text('{"load": 5e7}')
    output = command(lab, "predict", run, "new", "--format", "npz")
    flagged = {row["case"] for row in table() if float(row["novelty"]) > 1}
    assert {"whole", "notched"} <= flagged and len(flagged) <= 3
    assert "whole: its novelty" in output and "unlike the training cases in its outline" in output


def test_each_step_of_a_model_with_members_has_an_interval_of_its_own(lab):
    made = wakes.write_wakes(Path("wakes"), 8, frames=4)
    trainer = {"loss_function": {"kind": "crps"}}
    quantities = {"cylinder": {"kind": "force", "region": "cylinder", "pressure": "p"}}
    keys = {"grid_resolution": 8, "split_sizes": [4, 0, 4], "quantities": quantities}
    run = lab.train(*wakes.on_wakes("wakes", wakes.unet(noise_dim=4), trainer=trainer, **keys), put("seed", 1)).root
    assert "90% intervals need 9 cases" in command(lab, "calibrate", run, status=1)
    command(lab, "calibrate", run, "--level", 0.8, "--members", 3)
    held_out = [f"--case=case_{number}" for number in range(4, 8)]
    output = command(lab, "predict", run, "wakes", *held_out, "--format", "npz", "--steps", 4)
    assert "calibrated for 3 steps" in output
    shares = []
    for number in range(4, 8):
        found = np.load(f"predictions/case_{number}.npz")
        assert (found["p_low"][0] == found["p"][0]).all() and np.isnan(found["p_low"][4]).all()
        true = np.stack([wakes.pulsing(found["pos"], step=step, **made[f"case_{number}"])[1] for step in (1, 2, 3)])
        shares.append(((found["p_low"][1:4] - 1e-6 <= true) & (true <= found["p_high"][1:4] + 1e-6)).mean(axis=1))
    assert np.min(shares) >= 0.8  # with four cases the largest score counts
    assert np.isnan(column("cylinder/force_x_low")).reshape(4, 5).tolist() == [[False] * 4 + [True]] * 4
    output = command(lab, "predict", run, "wakes", "--case=case_4", "--members", 2, "--out", "other")
    assert "has no intervals" in output and np.isnan(column("cylinder/force_x_low", "other/quantities.csv")).all()


def test_a_stored_calibration_opens_as_it_was_written():
    fixtures = ROOT / "tests/fixtures/calibration1"
    expected, wall = json.loads((fixtures / "answer.json").read_text()), circle(1.1, 40)
    for model in ("model.safetensors", "run"):
        found = eddyform.load(fixtures / model).predict([[2.0, 0.5]], {}, {"speed": 2, "spin": 0.5}, mesh=wall)
        assert {name: found[name].item() for name in expected} == pytest.approx(expected, rel=1e-4)
