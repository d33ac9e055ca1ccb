"""Predicting from a CalculiX deck that is not solved, for a model that has learnt from results."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import eddyform
from eddyform.core.errors import DataError
from eddyform.datasets.fitting.constants import doubts_of_constants, other_constants, parameters_in_deck
from eddyform.sources.formats.meshes.calculix_deck import deck_settings
from eddyform.sources.formats.meshes.deck_cards import Deck
from eddyform.sources.opening import open_source
from eddyform.sources.survey.cases import sound_cases
from eddyform.sources.survey.odd_cases import diverged_cases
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
    best = eddyform.optimize("outputs/jobs/a", "new", minimize="(step - 1.4)**2 + largest_displacement / 1000")
    assert best["step"] == 1


def test_what_only_the_number_of_a_step_tells_a_model_is_checked_for_that_step(lab):
    weight = "*DLOAD\nE,GRAV,2,0,0,1"
    for number in range(3):
        solve(job(f"jobs/job_{number}", number, second=weight))
    spec = spec_of("jobs")
    assert not doubts_about(job("same", 1.5, second=weight), spec)
    assert "in step 1: *DLOAD GRAV" in doubts_about(job("early", 1.5, first=weight), spec)


def stretched(folder, load, size, stated=None, *, is_plastic=True):
    """Write a post that is stretched by a ``load`` of some ``size``, and let go in a second step."""
    release = "*CLOAD,OP=NEW\n*BOUNDARY,OP=NEW\nFOOT,1,3"
    deck = post(folder, 3, load.format(size, size**2), release, size=stated or size)
    if is_plastic:
        deck.write_text(deck.read_text().replace("*DENSITY", "*PLASTIC\n1,0\n101,1\n*DENSITY"))
    return deck


@pytest.mark.parametrize(
    ("load", "is_plastic"),
    [
        ("*BOUNDARY\nTOP,3,3,{0:.6f}e-2", True),
        ("*BOUNDARY\nTOP,3,3,{0:.6f}e-2", False),
        ("*CLOAD\nTOP,3,{0:.6f}", True),
        ("*CLOAD\nTOP,3,{1:.6f}", True),
    ],
)
def test_the_load_of_one_step_is_checked_against_its_parameter_in_each_step_that_it_bears_on(lab, load, is_plastic):
    for number, size in enumerate(np.linspace(0.5, 1.2, 8).tolist()):
        solve(stretched(f"jobs/job_{number}", load, size, is_plastic=is_plastic))
    spec = spec_of("jobs")

    def are_doubted(deck):
        source = open_source(deck)
        told = [(source.constants(case), source.parameters(case)) for case in source.cases]
        return [bool(doubts_of_constants(spec, constants, parameters, {})) for constants, parameters in told]

    assert are_doubted(stretched("new", load, 0.75, is_plastic=is_plastic)) == [False, False]
    assert are_doubted(stretched("edited", load, 0.85, stated=0.75, is_plastic=is_plastic)) == [True, is_plastic]


def test_a_training_job_whose_first_step_contradicts_its_parameter_is_odd(lab):
    for number, size in enumerate(np.linspace(0.5, 1.2, 8).tolist()):
        solve(stretched(f"jobs/job_{number}", "*BOUNDARY\nTOP,3,3,{0:.6f}e-2", size, 0.65 if number == 4 else None))
    source = open_source(Path("jobs"))
    assert list(diverged_cases(source, sound_cases(source, source.cases, None))) == ["job_4_step1", "job_4_step2"]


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


def test_the_cases_after_a_refused_one_are_predicted(lab, capsys):
    posts("posts")
    trained(capsys, "posts")
    for name in "abcd":
        deck = post(f"new/{name}", 3.3, pull(-4, 1), Fx=-0.004, Fy=0.001)
        if name in "bc":
            deck.write_text("*SYSTEM\n1,0,0\n" + deck.read_text())
    assert eddyform.main(["predict", "outputs/posts/a", "new", "--format", "npz", "--out", "out"]) != 0
    assert "Of 4 cases, these are refused: b, c." in "".join(capsys.readouterr())
    assert sorted(file.stem for file in Path("out").glob("*.npz")) == ["a", "d"]


def test_the_interval_of_a_reaction_holds_at_the_supports(lab, capsys):
    for number, (height, force) in enumerate(np.random.default_rng(0).uniform(2, 4, (24, 2)).tolist()):
        text = block((1, 1, height), (1, 1, 24)) + steps(pull(0, 0, force)).replace("FILE\nU", "FILE\nU,RF")
        solve(deck := write(f"posts/post_{number}", text.replace("1000,0", "1000,0.3")))
        deck.with_name("parameters.json").write_text(json.dumps({"height": height, "force": force}))
    command(capsys, "init", "posts")
    command(capsys, "train", "--hp", "posts.yaml", "--stage_id", "a", "trainer.callbacks=[]", "cross_validation=3")
    command(capsys, "predict", "outputs/posts/a", "posts", "--format", "npz", "--out", "out")
    holds = []
    for case in Path("posts").iterdir():
        found, force = np.load(f"out/{case.name}.npz"), json.loads((case / "parameters.json").read_text())["force"]
        low, high = (found[f"FORC_{end}"][found["pos"][:, 2] == 0, 2] for end in ("low", "high"))
        holds.append((low - 1e-4 < -force / 4).all() and (-force / 4 < high + 1e-4).all() and (high - low).min() > 1e-7)
    assert np.mean(holds) >= 0.9


def test_reactions_are_doubtful_on_another_mesh(lab, capsys):
    def deck(folder, height, across=1):
        load = "*DLOAD\nROOF,P2,1"
        return write(folder, block((1, 1, height), (across, 1, 4)) + steps(load).replace("FILE\nU", "FILE\nU,RF"))

    for number in range(6):
        solve(deck(f"posts/post_{number}", 3 + number / 6))
    predict = trained(capsys, "posts")
    assert "doubtful" not in predict(deck("same", 3.4))[0]
    assert "FORC is a load for each node" in predict(deck("finer", 3.4, across=2))[0]
