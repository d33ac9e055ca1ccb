"""Predicting from a CalculiX deck that is not solved, for a model that has learnt from results."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from eddyform.core.errors import DataError
from eddyform.datasets.fitting.constants import other_constants, parameters_in_deck
from eddyform.sources.formats.meshes.calculix_deck import deck_settings
from eddyform.sources.formats.meshes.deck_cards import Deck
from eddyform.sources.opening import open_source
from tests.datasets.test_changed_settings import SMALL, dataset, doubts_about, spec_of
from tests.support.data_commands import command
from tests.support.decks import block, pull, solve, steps, write

pytestmark = pytest.mark.usefixtures("pv")


def post(folder, height, *loads, **parameters):
    deck = write(folder, block((1, 1, height), (1, 1, 4)) + steps(*loads))
    if parameters:
        deck.with_name("parameters.json").write_text(json.dumps(parameters))
    return deck


def posts(folder):
    """Solve posts whose force turns by eighths, so that a component is sometimes left out. Its table is in kN."""
    for number in range(8):
        force = (5 + number) * np.exp(0.25j * np.pi * number)
        table = {"Fx": force.real / 1000, "Fy": force.imag / 1000}
        solve(post(f"{folder}/post_{number}", 3 + number * 3 % 8 / 8, pull(force.real, force.imag), **table))


def trained(capsys, name):
    command(capsys, "init", name)
    command(capsys, "train", "--hp", f"{name}.yaml", *SMALL, "vars.dim=8", "model.depth=1")

    def predict(path, *flags):
        shutil.rmtree("out", ignore_errors=True)
        printed = command(capsys, "predict", f"outputs/{name}/a", path, "--format", "npz", "--out", "out", *flags)
        return printed, {file.stem: np.load(file)["DISP"] for file in Path("out").glob("*.npz")}

    return predict


def test_a_deck_without_parameters_is_predicted_as_its_result_with_them(lab, capsys):
    posts("posts")
    predict = trained(capsys, "posts")
    deck = post("new/a", 3.3, pull(-4, 0))
    printed, unsolved = predict("new")
    assert "doubtful" not in printed
    assert np.array_equal(predict(deck)[1]["job"], unsolved["a"])
    assert not np.array_equal(predict("new/a", "--set", "Fx=0.004")[1]["a"], unsolved["a"])
    solve(post("new/a", 3.3, pull(-4, 0), Fx=-0.004, Fy=1e-19))
    printed, solved = predict("new/a")
    assert "doubtful" not in printed and np.allclose(solved["a"], unsolved["a"], rtol=1e-5, atol=0)
    assert "*CLOAD 3 in total = 2" in predict(post("lifted", 3.3, pull(-4, 0, 2)))[0]
    assert "its parameter Fx stands for 4" in predict(post("contrary", 3.3, pull(-4, 0), Fx=0.004))[0]


def test_a_training_case_without_its_deck_is_refused(lab):
    posts("posts")
    Path("posts/post_2/job.inp").unlink()
    with pytest.raises(DataError, match=r"but not post_2.*Put job.inp beside"):
        dataset("posts")
    for deck in Path("posts").glob("*/job.inp"):
        deck.unlink()
    assert not dataset("posts").spec.constants


def job(folder, number, first="", second=""):
    loads = (
        f"{pull(2 + number)}\n{first}",
        f"{pull(0, 9 - number * 5 % 6)}\n*DLOAD\nROOF,P2,{1 + number % 4}\n{second}",
    )
    return post(folder, 3 + number * 3 % 8 / 8, *loads)


def test_jobs_with_several_steps_are_learnt_from_their_loads(lab, capsys):
    for number in range(6):
        solve(job(f"jobs/job_{number}", number))
    predict = trained(capsys, "jobs")
    assert "parameters: [step, force_x, force_y, pressure]" in Path("jobs.yaml").read_text()
    deck = job("new", 1.5)
    printed, unsolved = predict("new")
    solve(deck)
    solved = predict("new")[1]
    assert "doubtful" not in printed and unsolved.keys() == solved.keys() == {"new_step1", "new_step2"}
    assert all(np.array_equal(unsolved[case], solved[case]) for case in solved)
    assert "force_z" in predict(job("lifted", 1.5, second="*CLOAD\nTOP,3,1"))[0]


def test_what_only_the_number_of_a_step_tells_a_model_is_checked_for_that_step(lab):
    weight = "*DLOAD\nE,GRAV,2,0,0,1"
    for number in range(3):
        solve(job(f"jobs/job_{number}", number, second=weight))
    spec = spec_of("jobs")
    assert not doubts_about(job("same", 1.5, second=weight), spec)
    assert "in step 1: *DLOAD GRAV" in doubts_about(job("early", 1.5, first=weight), spec)


def test_a_model_that_knows_the_settings_of_whole_jobs_is_still_checked_by_them(lab):
    deck = job("job", 1)
    spec = replace(spec_of(solve(deck)), constants=deck_settings(Deck(deck)), tied_constants={}, constant_ranges={})
    assert not other_constants(spec, open_source(deck).constants("job_step2"), {})
    other = open_source(job("other", 1, second="*DLOAD\nROOF,P2,1")).constants("job_step1")
    assert "step 2 *DLOAD P [1]" in " ".join(other_constants(spec, other, {}))


def test_a_couple_does_not_tell_the_sign_of_its_parameter(lab):
    for number, twist in enumerate((1, -2, 3)):
        solve(post(f"posts/post_{number}", 3, f"*CLOAD\n5,1,{twist}\n10,1,{-twist}", twist=twist))
    spec, deck = spec_of("posts"), post("new", 3, "*CLOAD\n5,1,-1\n10,1,1", twist=-1)
    assert spec.tied_constants and not doubts_about(deck, spec)
    assert not parameters_in_deck(spec, deck_settings(Deck(deck)))
