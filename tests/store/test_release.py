"""What the released commit stores, today's code resumes and predicts from. That commit is taken from git and run."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import lacking
from tests.support.lab import ROOT, TINY, Run, assert_close, callbacks, cb, put
from tests.support.simulations import (
    FNO,
    GNS,
    OFF_GRID,
    ONTO_GRID,
    local_upt,
    on_particles,
    on_waves,
    surrogate,
    write_particles,
    write_waves,
)

RELEASE = "303c0a7"
FAMILIES = ("flows", "steady", "grid", "particles")
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("release")]

_RUN_COMMANDS = """
import json, sys, eddyform
assert eddyform.__file__.startswith(sys.argv[1]), eddyform.__file__
for command in json.loads(sys.argv[2]):
    assert eddyform.main(command) == 0, command
"""


def data_of(family):
    """A pack, except for particles, of which the release makes none."""
    return "data/particles" if family == "particles" else f"packs/{family}"


def training(family, stage_id):
    """Six updates, with the random choices and the state that a resume has to get right."""
    data = data_of(family)
    overrides = {
        "flows": [put("vars.flows.version", family), "vars.flows.global_root=packs", "trainer.max_epochs=none"],
        "steady": on_waves(data, local_upt(point_skip=True), steady=True, num_input_points=30, num_query_points=20),
        "grid": [
            *on_waves(data, surrogate(ONTO_GRID, FNO, OFF_GRID)),
            *("datasets.train.augmentation={reflect: [y]}", "trainer.unroll={steps: 2}"),
        ],
        "particles": on_particles(data, GNS, train={"noise_std": 1e-4}),
    }[family]
    kept = callbacks(cb("offline_loss", "U2", dataset_key="test"), cb("ema", target_factors=[0.9]))
    place = ["--stage_id", stage_id, f"stage_name={family}", "--accelerator", "cpu"]
    return ["train", "--hp", "tiny.yaml", *overrides, kept, "trainer.max_updates=6", *place]


def prediction(family, model, out):
    steps = [] if family == "steady" else ["--steps", "2"]
    return ["predict", model, data_of(family), *steps, "--format", "npz", "--out", f"{out}/{family}"]


def commands_of_the_release(family):
    if family != "particles":
        yield ["convert", f"data/{family}", data_of(family), "--workers", "1"]
    yield training(family, "unbroken")
    yield [*training(family, "stopped"), "trainer.stop_at_update=3"]
    yield ["export", f"outputs/{family}/unbroken", "-o", f"{family}.safetensors"]
    yield prediction(family, f"{family}.safetensors", "expected")
    yield ["init", f"data/{family}", "--output", f"{family}.yaml"]


@pytest.fixture(scope="session")
def stored_by_release(tmp_path_factory, flows):
    code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("stored")
    archive = subprocess.run(["git", "archive", RELEASE, "src", "templates", "yamls"], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        lacking(f"the commit {RELEASE} in the checkout's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(code, filter="data")
    shutil.copytree(flows / "tiny", folder / "data/flows")
    write_waves(folder / "data/steady", frames=1)
    write_waves(folder / "data/grid", side=6)
    write_particles(folder / "data/particles")
    (folder / "tiny.yaml").write_text(TINY)
    commands = json.dumps([command for family in FAMILIES for command in commands_of_the_release(family)])
    ran = subprocess.run(
        [sys.executable, "-c", _RUN_COMMANDS, code, commands],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(code / "src")},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return folder


@pytest.fixture
def today(lab, stored_by_release):
    """Runs a command of today's code in a copy of what the release has stored."""
    shutil.copytree(stored_by_release, lab.folder, dirs_exist_ok=True)

    def run(*command):
        status, output = lab.main(*command)
        assert status == 0, output
        return output

    return run


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stopped_run_ends_as_the_releases_unbroken_one(today, family):
    output = today(*training(family, "stopped"), "--resume", "auto")
    assert "at update 3" in output and "warning" not in output
    resumed, unbroken = (Run(Path("outputs", family, name)) for name in ("stopped", "unbroken"))
    for what in ("model", "ema=0.9 model"):
        assert_close(resumed.weights(what=what), unbroken.weights(what=what))
    assert_close(resumed.moments(), unbroken.moments())
    assert resumed.curve("loss/test/total") == pytest.approx(unbroken.curve("loss/test/total"), rel=1e-4)


@pytest.mark.parametrize("model", ["{}.safetensors", "outputs/{}/unbroken"], ids=["export", "run"])
@pytest.mark.parametrize("family", FAMILIES)
def test_predictions_are_the_releases(today, family, model):
    today(*prediction(family, model.format(family), "found"))
    files = sorted(Path("expected", family).glob("*.npz"))
    assert len(files) >= 3
    for file in files:
        expected, found = np.load(file), np.load(Path("found", family, file.name))
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, rtol=0, atol=1e-4 * np.ptp(values), err_msg=name)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_releases_run_is_evaluated_to_its_logged_score(today, family):
    today("evaluate", f"outputs/{family}/unbroken", "--stage_id", "again")
    logged, again = Run(Path("outputs", family, "unbroken")).summary, Run(Path("outputs/evaluation/again")).summary
    assert again["loss/test/total"] == pytest.approx(logged["loss/test/total"], rel=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_what_init_wrote_still_trains(today, family):
    today("train", "--hp", f"{family}.yaml", "--testrun", "--accelerator", "cpu", "--stage_id", "first", "stage_name=s")
    run = Run(Path("outputs/s/first"))
    assert run.yaml("status.yaml")["state"] == "finished" and all(
        each.isfinite().all() for each in run.weights().values()
    )
