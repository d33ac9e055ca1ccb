"""One wrong solution among the training cases must not spoil the answers near it unnoticed."""

import json
from pathlib import Path

import numpy as np
import pytest

import eddyform
from eddyform.quantities.suspects import find_suspects
from tests.support.surrogates import command

X = np.linspace(0, 1, 24)


def drop(flow, bore):
    return flow**1.5 / bore**2 + np.sin(2 * bore)


@pytest.mark.parametrize("seed", range(5))
def test_the_wrong_values_are_found_and_no_others(seed):
    random = np.random.default_rng(seed)
    designs, names = random.uniform(1, 2, (40, 2)), list(range(40))
    values = drop(*designs.T) + 1e-3 * random.normal(size=40)
    assert find_suspects(names, designs, values) is None
    values[[3, 7]] += [2, -1]
    assert sorted(find_suspects(names, designs, values).cases) == [3, 7]


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_value_that_is_zero_in_all_cases_but_one_has_no_suspect(noise):
    random = np.random.default_rng(0)
    assert find_suspects(range(30), random.random((30, 2)), np.eye(30)[4] + noise * random.normal(size=30)) is None


def test_answers_that_rest_on_a_wrong_case_are_doubtful(lab):
    for number, (flow, bore) in enumerate(np.random.default_rng(0).uniform(1, 2, (30, 2)).tolist()):
        (case := Path(f"pipes/pipe_{number}")).mkdir(parents=True)
        np.savez(case / "fields.npz", pos=X[:, None], p=X * flow + X**2 * bore)
        (case / "parameters.json").write_text(json.dumps({"flow": flow, "bore": bore}))
        (case / "results.csv").write_text(f"drop\n{drop(flow, bore) * (3 if number == 9 else 1)}\n")
    command(lab, "init", "pipes")
    output = command(
        lab, "train", "--hp", "pipes.yaml", "--stage_id", "a", "trainer.callbacks=[]", "cross_validation=3"
    )
    assert "the other cases contradict the drop of pipe_9," in output
    values = np.linspace(1.1, 1.9, 9).tolist()
    answers = eddyform.sweep("outputs/pipes/a", "pipes/pipe_3", {"flow": values, "bore": values})
    true = drop(answers["flow"], answers["bore"])  # which passes through zero
    is_wrong = np.abs(answers["drop"] - true) > 0.2 * true.std()
    assert is_wrong.any() and answers["doubtful"][is_wrong].all()
