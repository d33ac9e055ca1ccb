import json
import os
import signal
import sys

import numpy as np
import pytest
import torch

from eddyform.generation.scene import Scene
from eddyform.sources.opening import open_source
from eddyform.upt.sample_pack import BUNDLED_FLOWS, SamplePack
from tests.support.data_commands import command, listing, running

QUICK = ("--coarse", "--frames", 3)


def test_the_seeds_are_those_of_the_bundled_sample():
    sample = SamplePack(BUNDLED_FLOWS)
    for seed in range(24):
        assert Scene.of(seed).inflow == pytest.approx(sample.parameters(f"case_{seed}")["velocity"])


def test_all_that_is_missing_is_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "gmsh", None)
    output = command(capsys, "generate", tmp_path / "flows", "--cases", 1, status=1)
    assert "apt-get install --no-install-recommends openfoam" in output and "[generate]" in output
    assert not (tmp_path / "flows").exists()


def test_bad_requests_are_refused(tmp_path, capsys):
    assert "at least 1" in command(capsys, "generate", tmp_path, "--cases", 0, status=2)
    (tmp_path / "case_0").mkdir()
    assert "did not make" in command(capsys, "generate", tmp_path, "--cases", 1, status=1)


@pytest.mark.slow
def test_cases_are_read_as_they_are_and_kept(openfoam, tmp_path, capsys):
    folder = tmp_path / "my flows"
    command(capsys, "generate", folder, "--cases", 2, "--first_seed", 4, "--workers", 2, *QUICK)
    source = open_source(folder)
    assert (source.cases, set(source.channels)) == (["case_4", "case_5"], {"U_x", "U_y", "p"})
    for seed, case in enumerate(source.cases, 4):
        inflow = np.random.default_rng(seed).uniform(0.01, 0.06)
        assert json.loads((folder / case / "parameters.json").read_text()) == {"velocity": inflow}
        assert source.parameters(case) == {"velocity": inflow} and source.times(case) == [0, 2.5, 5, 7.5]
        at_inlet = (source.positions(case) - torch.tensor([-0.5, 0])).abs().lt(torch.tensor([0.04, 0.4])).all(dim=1)
        speed = source.frame(case, 3)[at_inlet, source.channels.index("U_x")]
        assert float(speed.mean()) == pytest.approx(inflow, rel=0.1)
    before = listing(folder / "case_4")
    assert "1 new, 2 kept" in command(capsys, "generate", folder, "--cases", 3, "--first_seed", 3, *QUICK)
    assert listing(folder / "case_4") == before
    assert "made with --frames 3" in command(capsys, "generate", folder, "--cases", 9, status=1)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_stopped_command_leaves_no_half_case_and_no_solver(openfoam, tmp_path, capsys, stop):
    with running("generate", tmp_path, "--cases", 1, "--frames", 100_000, "--coarse") as (process, until):
        until(lambda: any(tmp_path.glob(".*/*/2.5")))
        assert "another eddyform command" in command(capsys, "generate", tmp_path, "--cases", 1, status=1)
        process.send_signal(stop)
        assert process.wait(timeout=60) == (130 if stop == signal.SIGINT else -9)
    assert not any(tmp_path.glob("case_*"))
    command(capsys, "generate", tmp_path, "--cases", 1, *QUICK)
    assert sorted(os.listdir(tmp_path)) == [".eddyform_generate", "case_0"]


@pytest.mark.slow
def test_a_failing_program_is_quoted(openfoam, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("WM_PROJECT_DIR", str(tmp_path / "nowhere"))
    output = command(capsys, "generate", tmp_path, "--cases", 1, *QUICK, status=1)
    assert "case_0: gmshToFoam ended" in output and "controlDict" in output and not any(tmp_path.glob("case_*"))


@pytest.mark.slow
def test_the_sample_is_reproduced(openfoam, shared, tmp_path, capsys):
    command(capsys, "generate", tmp_path, "--cases", 1, "--first_seed", 2, "--format", "upt")
    original = shared / "data/openfoam_flows/case_2"
    assert sorted(os.listdir(tmp_path / "case_2")) == sorted(os.listdir(original))
    for file in original.iterdir():
        expected, made = torch.load(file), torch.load(tmp_path / "case_2" / file.name)
        torch.testing.assert_close(made, expected, rtol=2e-3, atol=1e-6, msg=file.name)
