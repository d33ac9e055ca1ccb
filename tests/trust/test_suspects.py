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


def write_run_file(name, **keys):
    dataset = {"kind": "simulation_dataset", "path": name, **keys}
    trainer = {"objective": "fields", "max_updates": 0, "effective_batch_size": 1, "log_every_n_updates": 1}
    parts = {"datasets": {"train": dataset}, "model": {"kind": "pod_model"}, "trainer": trainer}
    Path(f"{name}.yaml").write_text(json.dumps({"stage_name": name, **parts}))


@pytest.mark.parametrize("seed", range(5))
def test_the_wrong_values_are_found_and_no_others(seed):
    random = np.random.default_rng(seed)
    designs, names = random.uniform(1, 2, (40, 2)), list(range(40))
    values = drop(*designs.T) + 1e-3 * random.normal(size=40)
    assert find_suspects(names, designs, values) is None
    values[[3, 7]] += [2, -1]
    assert sorted(find_suspects(names, designs, values).cases) == [3, 7]


@pytest.mark.parametrize("seed", range(5))
def test_a_steep_corner_hides_no_wrong_value(seed):
    designs = np.vstack([np.random.default_rng(seed).uniform(0, 1, (38, 3)), [0.5, 0.5, 0.5], [1, 1, 1]])
    values = np.sin(2 * designs[:, 0]) - 0.5 + designs[:, 1] * designs[:, 2] - designs.prod(axis=1) ** 2
    values[38] += values.std()
    assert set(find_suspects(range(40), designs, values).cases) - {39} == {38}


def test_a_far_worse_value_does_not_end_the_search():
    designs = np.random.default_rng(0).uniform(1, 2, (40, 2))
    values = drop(*designs.T)
    values[[3, 7]] += [5, 0.3]
    assert find_suspects(range(40), designs, values).cases == [3, 7]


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


@pytest.mark.parametrize("stale", [2, 23])  # one to train on, and one to hold out
def test_a_case_whose_shape_contradicts_its_parameters_is_refused(lab, stale):
    lengths = np.random.default_rng(0).permutation(np.linspace(1, 2, 24))
    lengths[stale] = 1.5
    for number, length in enumerate(lengths.tolist()):
        (case := Path(f"bars/bar_{number:02}")).mkdir(parents=True)
        np.savez(case / "fields.npz", pos=length * X[:, None], u=length * X**2)
        (case / "parameters.json").write_text(json.dumps({"length": 1.75 if number == stale else length}))
    write_run_file("bars")
    for arguments in (["train", "--hp", "bars.yaml"], ["init", "bars", "--output", "new.yaml"], ["inspect", "bars"]):
        status, output = lab.main(*arguments)
        assert status and f"bar_{stale:02} states length = 1.75, but its shape is like one with 1.5" in output
    command(lab, "train", "--hp", "bars.yaml", f"datasets.train.cases={[f'bar_{number:02}' for number in range(24)]}")


def test_a_stale_thickness_is_told_by_the_points_that_it_moves(lab):
    designs = np.random.default_rng(0).uniform((50, 0.1, 0), (150, 0.2, 1), (24, 3))
    thinnest = int(designs[:, 1].argmin())
    for number, (span, thickness, bow) in enumerate(designs.tolist()):
        (case := Path(f"blades/blade_{number:02}")).mkdir(parents=True)
        sides = [np.column_stack([span * X, 10 * bow * X**2 + side * thickness]) for side in (0, 1)]
        np.savez(case / "fields.npz", pos=np.vstack(sides), u=np.tile(span * X, 2))
        stated = {"span": span, "thickness": 0.15 if number == thinnest else thickness, "bow": bow}
        (case / "parameters.json").write_text(json.dumps(stated))
    assert f"blade_{thinnest:02} states thickness = 0.15" in command(lab, "inspect", "blades", status=1)


def test_swapped_rows_of_results_are_told_by_the_fields_of_their_cases(lab):
    designs = np.random.default_rng(0).uniform(1, 2, (40, 2))
    peaks = designs[:, 0] + np.sin(6 * designs[:, 0] * designs[:, 1])  # too rough to tell from the parameters
    sensors = 0.9 * peaks + 0.1 * designs[:, 1]
    first, second = np.argsort(sensors[:30])[[12, 17]].tolist()
    sensors[[first, second]] = sensors[[second, first]]
    for number, (flow, bore) in enumerate(designs.tolist()):
        (case := Path(f"wells/well_{number:02}")).mkdir(parents=True)
        np.savez(case / "fields.npz", pos=X[:, None], T=peaks[number] - X * bore)
        (case / "parameters.json").write_text(json.dumps({"flow": flow, "bore": bore}))
        (case / "results.csv").write_text(f"sensor\n{sensors[number]}\n")
    quantities = {"peak": {"kind": "maximum", "field": "T"}, "sensor": {"kind": "result"}}
    write_run_file("wells", quantities=quantities, split_sizes=[30, 10, 0])
    term = "trainer.terms={sensor: {kind: quantity_error, quantity: sensor}}"
    held_out = "datasets.valid={kind: simulation_dataset, path: wells, split: valid, split_sizes: [30, 10, 0]}"
    command(lab, "train", "--hp", "wells.yaml", "--stage_id", "a", term, held_out)
    output = command(lab, "calibrate", "outputs/wells/a")
    swapped = ", ".join(f"well_{number:02}" for number in sorted([first, second]))
    assert f"The other cases contradict {swapped}." in output
    assert f"contradict {swapped}." in Path("outputs/wells/a/report.html").read_text()
