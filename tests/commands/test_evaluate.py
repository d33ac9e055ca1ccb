import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.data_commands import listing
from tests.support.lab import Run, callbacks, cb
from tests.support.simulations import GNS, local_upt, on_particles, on_waves, write_particles, write_waves

SCORES = ("loss/test/", "loss/roll/", "spatial_correlation", "rollout/", "delta/", "baseline/")
MODEL = local_upt(point_skip=True, residual_output=True)


def evaluate(lab, run, *flags, id="scored"):
    status, output = lab.main("evaluate", run, "--stage_id", id, "--accelerator", "cpu", *flags)
    assert status == 0, output
    return Run(Path("outputs/evaluation") / id, output=output)


def scores(run):
    return {key: value for key, value in run.records[-1].items() if key.startswith(SCORES)}


def test_a_run_folder_alone_reproduces_its_scores(lab, monkeypatch):
    write_waves(lab.folder / "data")
    run = lab.train(*on_waves(Path("data"), MODEL, num_input_points=30), id="first")
    write_waves(lab.folder / "more", cases=8)
    shutil.copy("more/case_7.npz", "data/case_00.npz")  # which would shift every split
    (lab.folder / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    before = listing(run.root)
    again = evaluate(lab, run.root)
    assert len(scores(run)) > 100 and scores(again) == scores(run) and listing(run.root) == before
    record = again.yaml("evaluation.yaml")
    assert (record["run"], record["checkpoint"], record["update"]) == ("first", "last", 4)
    assert record["datasets"]["roll"] == {"path": str(lab.folder / "data"), "split": "test", "trajectories": 2}
    assert set(record["horizons"].values()) == {3}


def test_an_earlier_checkpoint_and_the_average(lab):
    losses = [cb("offline_loss", "E1", dataset_key="test", weights=weights) for weights in ("live", "ema")]
    run = lab.train(callbacks(*losses, cb("checkpoint", "E1"), cb("ema", target_factors=[0.9])))
    early = evaluate(lab, run.root, "--checkpoint", "E1", id="early")
    assert early.summary["loss/test/total"] == run.curve("loss/test/total")[5] and "add --ema" in early.output
    assert evaluate(lab, run.root, "--ema").summary["loss/test/total"] == run.summary["loss/test/total/ema"]


def test_new_data_is_scored_in_the_units_of_the_training_set(lab):
    folder = write_waves(lab.folder / "data")
    run = lab.train(*on_waves(folder, MODEL))
    for number in range(3):
        (folder / f"case_{number}.npz").unlink()
    again = evaluate(lab, run.root, "--data", shutil.move(folder, "new"))
    assert again.summary["loss/data_rollout/rollout"] == pytest.approx(run.summary["loss/roll/rollout"], rel=0.05)
    assert again.summary["baseline/data/persistence"] == pytest.approx(run.summary["baseline/test/persistence"])
    assert again.yaml("evaluation.yaml")["datasets"]["data"]["samples"] == 6


def test_a_run_on_upts_layout_that_scored_nothing(lab):
    run = lab.train("trainer.reconstruct_dynamics_weight=1", "datasets.train.num_input_points=none")
    assert "--data PATH" in lab.main("evaluate", run.root)[1]
    held = [((frames := lab.normalised(case))[1:] - frames[:-1]) ** 2 for case in range(7)]
    found = evaluate(lab, run.root, "--data", lab.flows / "tiny").summary["baseline/data/persistence"]
    assert found == pytest.approx(sum(errors.mean() for errors in held) / 7, rel=1e-4)


def test_particles_keep_the_units_of_the_model(lab):
    write_particles(lab.folder / "data", frames=24)
    run = lab.train(*on_particles(lab.folder / "data", GNS, {"kind": "offline_lagrangian_rollout_mesh_loss"}))
    assert scores(evaluate(lab, run.root)) == scores(run)
    metadata = shutil.copytree("data", Path("new")) / "metadata.json"
    metadata.write_text(metadata.read_text().replace("[0.01, 0.01]", "[0.5, 0.5]"))
    key = "delta/{}/full_rollout/0to20/overall/mse"
    found = evaluate(lab, run.root, "--data", "new", id="new").summary[key.format("data_rollout")]
    assert found == pytest.approx(run.summary[key.format("roll")])


def test_other_kinds_of_dataset_warn_that_their_cases_have_changed(lab):
    shutil.copytree(lab.flows, "own")
    run = lab.train("vars.flows.global_root=own", callbacks(cb("offline_loss", "E2", dataset_key="test")))
    assert "warning" not in evaluate(lab, run.root, id="same").output
    Path("own/tiny/case_0").rename("own/tiny/case_9")
    again = evaluate(lab, run.root)
    assert "other cases than it had" in again.output
    assert again.yaml("hp_resolved.yaml")["datasets"]["test"]["mean"] == pytest.approx(lab.moments()[0], rel=1e-4)


def test_data_that_the_layout_of_the_training_set_does_not_fit_is_read_without_it(lab):
    for file in write_waves(Path("data")).iterdir():
        case = dict(np.load(file))
        np.savez(file, xy=case.pop("pos"), **case)
    run = lab.train(*on_waves("data", MODEL, layout={"positions": "xy"}))
    losses = [
        evaluate(lab, run.root, "--data", path, id=path).summary["loss/data/total"]
        for path in ("data", write_waves(Path("plain")).name)
    ]
    assert losses[0] == losses[1]
