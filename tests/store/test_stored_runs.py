"""Runs, packs, exports and calibrations that the released commits wrote, which stand for what users have on disk.

Never write ``tests/fixtures/<commit>.tar.xz`` again. For each name it holds the run file, ``outputs/<name>/unbroken``
after four updates, ``outputs/<name>/stopped`` after two, the export, and that commit's predictions in ``expected``.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from eddyform.store.migrations import upgrade_names
from tests.support.data_commands import command
from tests.support.lab import ROOT, Run, assert_same

# The data of each run, and the steps to predict. These runs draw no points, and each batch holds all samples.
WITHOUT_DRAWS = {
    "303c0a7/grid": ("grid", 2),  # a pack
    "303c0a7/manifest": ("manifest", None),  # that commit passed over splits.json, which holds out a training case
    "303c0a7/particles": ("particles", 2),
    "f87e57d/names_on_grid": ("grid", 1),
    "f87e57d/particles": ("particles", 2),
    "f87e57d/wakes": ("wakes", 2),  # with boundaries and a calibration
}
WITH_DRAWS = {"303c0a7/steady": ("steady", None), "f87e57d/names": ("waves", 1)}
RUNS = WITHOUT_DRAWS | WITH_DRAWS
QUICK = ("303c0a7/manifest", "f87e57d/names", "f87e57d/wakes")


def on_runs(names):
    marked = [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in names]
    return pytest.mark.parametrize("stored", marked, indirect=True)


class Stored:
    def __init__(self, key, capsys):
        self.key, self._capsys = key, capsys
        self.name = key.partition("/")[2]
        self.stopped = Run(Path("outputs", self.name, "stopped"))
        self.unbroken = Run(Path("outputs", self.name, "unbroken"))

    def command(self, *arguments, status=0):
        return command(self._capsys, *arguments, status=status)

    def train(self, *arguments, status=0):
        return self.command("train", "--hp", f"{self.name}.yaml", "--accelerator", "cpu", *arguments, status=status)

    def predict(self, model, out):
        data, steps = RUNS[self.key]
        flags = [] if steps is None else ["--steps", steps]
        self.command("predict", model, f"data/{data}", *flags, "--format", "npz", "--out", out, "--device", "cpu")
        return arrays_in(out)


@pytest.fixture
def stored(request, lab, capsys):
    commit, name = request.param.split("/")
    wanted = (f"{name}.", f"outputs/{name}/", f"expected/{name}/", f"data/{RUNS[request.param][0]}/")
    with tarfile.open(ROOT / f"tests/fixtures/{commit}.tar.xz") as archive:
        archive.extractall(lab.folder, [member for member in archive if member.name.startswith(wanted)], filter="data")
    if request.param == "f87e57d/wakes":
        request.getfixturevalue("pv")
    return Stored(request.param, capsys)


def arrays_in(folder):
    return {(file.name, name): values for file in Path(folder).glob("*.npz") for name, values in np.load(file).items()}


def cases_of(run):
    return {key: record.get("cases") for key, record in run.yaml("primitive/data.yaml").items()}


def metric_keys(run):
    return {key for record in run.results for key in record}


@on_runs(RUNS)
def test_weights_optimizers_clock_and_split_load_exactly(stored):
    stored.train("--stage_id", "loaded", "--resume_stage_id", "stopped", "trainer.max_updates=2")
    loaded = Run(stored.stopped.root.with_name("loaded"))
    for what in ("model", "ema=0.9 model"):
        assert_same(loaded.weights(what=what), stored.stopped.weights(what=what))
    assert_same(loaded.moments(), stored.stopped.moments())
    now, then = loaded.yaml("status.yaml"), stored.stopped.yaml("status.yaml")
    assert all(now[counter] == then[counter] for counter in ("epoch", "update", "sample"))
    assert cases_of(loaded) == cases_of(stored.stopped)


@on_runs(RUNS)
def test_a_stopped_run_ends_as_the_unbroken_one_did(stored):
    output = stored.train("--stage_id", "stopped", "--resume", "auto")
    resumed, unbroken = stored.stopped, stored.unbroken
    assert "at update 2" in output and "afresh" not in output
    assert cases_of(resumed) == cases_of(unbroken)
    assert metric_keys(resumed) >= metric_keys(unbroken)
    assert resumed.weights().keys() == unbroken.weights().keys()
    if stored.key in WITHOUT_DRAWS:
        for what in ("model", "ema=0.9 model"):
            torch.testing.assert_close(resumed.weights(what=what), unbroken.weights(what=what), rtol=1e-4, atol=1e-5)
        assert resumed.curve("loss/test/total") == pytest.approx(unbroken.curve("loss/test/total"), rel=1e-4)


@on_runs(WITHOUT_DRAWS)
def test_the_export_and_the_run_predict_what_they_did(stored):
    expected = arrays_in(f"expected/{stored.name}")
    assert len(expected) > 3
    for number, model in enumerate((f"{stored.name}.safetensors", stored.unbroken.root)):
        predicted = stored.predict(model, f"predicted{number}")
        for key, values in expected.items():
            np.testing.assert_allclose(predicted[key], values, rtol=0, atol=1e-4 * np.ptp(values), err_msg=str(key))


@on_runs(WITH_DRAWS)
def test_the_export_and_the_run_predict_alike(stored):
    of_export = stored.predict(f"{stored.name}.safetensors", "of_export")
    assert np.isfinite(of_export["case_0.npz", "U"]).all()
    np.testing.assert_equal(stored.predict(stored.unbroken.root, "of_run"), of_export)


@on_runs(RUNS)
def test_the_run_is_evaluated_on_the_cases_that_it_held_out(stored):
    stored.command("evaluate", stored.unbroken.root, "--stage_id", "again", "--accelerator", "cpu")
    again = Run(Path("outputs/evaluation/again"))
    assert cases_of(again)["test"] == cases_of(stored.unbroken)["test"]
    if stored.key in WITHOUT_DRAWS:
        assert again.summary["loss/test/total"] == pytest.approx(stored.unbroken.summary["loss/test/total"], rel=1e-4)


@on_runs(["f87e57d/names"])
@pytest.mark.parametrize("flags", [(), ("--stage_id", "new", "--resume", "auto")])
def test_a_fresh_run_is_told_todays_names(stored, flags):
    output = stored.train(*flags, status=2)
    for line in (
        "trainer.kind: is now called fields.",
        "trainer.radius_graph_selection: is now called neighbor_selection.",
        "model.encoder.pos_cycles: is now called position_cycles.",
        "model.conditioner.kind: is now called conditioners.parameters.",
        "model.latent.kind: is now called latent.local_transformer.",
        "trainer.callbacks[2].kind: is now called error_callback.",
        "trainer.callbacks[3].kind: is now called latent_probe_callback.",
    ):
        assert line in output


def test_the_keys_of_a_users_class_keep_their_names():
    config = {
        "model": {"kind": "mine.Model", "pos_cycles": 2, "part": {"kind": "latent.unet_model", "pos_cycles": 3}},
        "datasets": {"train": {"kind": "mine:Data", "radius_graph_selection": "nearest"}},
        "trainer": {"objective": "FieldTrainer", "callbacks": [{"kind": "offline_error"}]},
    }
    upgrade_names(config)
    assert config == {
        "model": {"kind": "mine.Model", "pos_cycles": 2, "part": {"kind": "latent.unet", "position_cycles": 3}},
        "datasets": {"train": {"kind": "mine:Data", "neighbor_selection": "nearest"}},
        "trainer": {"objective": "fields", "callbacks": [{"kind": "error_callback"}]},
    }


@on_runs(["303c0a7/manifest"])
def test_a_split_that_the_run_did_not_record_has_none_of_its_training_cases(stored):
    Path("data/manifest/splits.json").write_text('{"train": ["case_1", "case_2", "case_3"], "valid": ["case_0"]}')
    stored.command("evaluate", stored.unbroken.root, "--data", "data/manifest", "--split", "valid", "--stage_id", "a")
    assert cases_of(Run(Path("outputs/evaluation/a")))["data"] == ["case_3"]
