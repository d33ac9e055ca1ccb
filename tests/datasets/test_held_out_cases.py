"""Scored and calibrating cases are as good as new ones: from init, through fine-tuning, to calibrate and evaluate."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from tests.support.known_inputs import unpack
from tests.support.lab import put
from tests.support.simulations import GNS, on_particles, write_particles
from tests.support.surrogates import command, from_init

SMALL = ["vars.dim=8", "model.depth=1", "model.num_slices=2"]
HALF = "--level", 0.5


def write_cases(folder, numbers, name="case_{}", power=1):
    """Each case has its own points, so that init chooses a network."""
    Path(folder).mkdir(exist_ok=True)
    for number in numbers:
        rng = np.random.default_rng(number)
        pos, speed = rng.random((20, 2)), rng.uniform(1, 2) ** power
        np.savez(Path(folder, f"{name.format(number)}.npz"), pos=pos, p=np.sin(speed * pos.sum(axis=1)), speed=speed)


def splits_of(run):
    return {key: record["cases"] for key, record in yaml.safe_load((run / "primitive/data.yaml").read_text()).items()}


def numbers(run, *keys):
    return {int(name.rpartition("_")[2]) for key in keys for name in splits_of(run)[key]}


def trained(lab, *overrides, count=10):
    write_cases("flows", range(count))
    return from_init(lab, "flows", updates=2, overrides=[*SMALL, *overrides])


def without_digests(stored):
    if isinstance(stored, dict):
        return {key: without_digests(value) for key, value in stored.items() if key != "trained_on"}
    return type(stored)(map(without_digests, stored)) if isinstance(stored, list | tuple) else stored


def as_before_digests(run):
    """Takes from a run folder what earlier releases did not write."""
    for file in run.glob("checkpoints/*.th"):
        torch.save(without_digests(torch.load(file)), file)
    records = yaml.safe_load((run / "primitive/data.yaml").read_text())
    for record in records.values():
        del record["digest"]
    (run / "primitive/data.yaml").write_text(yaml.safe_dump(records, sort_keys=False))


@pytest.mark.parametrize("keys", [[], ["vars.data.split_seed=none", "vars.data.hold_out=interior"]])
def test_the_held_out_cases_are_a_draw_that_is_blind_to_the_parameters(lab, keys):
    random.Random(0).shuffle(order := [f"case_{number}" for number in range(20)])
    assert splits_of(trained(lab, *keys, count=20)) == {"train": order[:16], "valid": order[16:18], "test": order[18:]}


@pytest.mark.slow
def test_no_case_of_a_chain_of_models_is_held_out(lab):
    first = trained(lab, count=20)
    command(lab, "export", first, "-o", "first.safetensors")
    write_cases("others", range(20, 30))
    second = from_init(lab, "others", "--from", "first.safetensors", updates=1, id="second")
    write_cases("all", range(34), name="renamed_{}")
    third = from_init(lab, "all", "--from", second, updates=1, id="third")
    seen = numbers(first, "train") | numbers(second, "train")
    assert len(numbers(third, "valid", "test") - seen) == 6 and "28 train, 3 valid" in Path("third.yaml").read_text()

    command(lab, "evaluate", second, "--data", "all", "--stage_id", "on_all")
    assert numbers(Path("outputs/evaluation/on_all"), "data") == set(range(34)) - seen
    assert "fitted on 10 cases" in command(lab, "calibrate", second, "--data", "all")


def test_a_run_that_starts_from_a_checkpoint_does_not_hold_out_its_cases(lab):
    first = trained(lab)
    start = put("model.initializers", [{"kind": "previous_run_initializer", "stage_id": "x", "checkpoint": "last"}])
    second = from_init(lab, "flows", updates=1, id="second", overrides=[*SMALL, start, "vars.data.split_seed=7"])
    assert numbers(second, "valid", "test") == numbers(first, "valid", "test")


def test_a_copy_in_another_folder_is_not_scored(lab):
    write_cases("other", [*range(10), 50], name="copy_{}")
    run = trained(lab, put("datasets.other", {"kind": "simulation_dataset", "path": "other", "split": "all"}))
    assert numbers(run, "other") == numbers(run, "valid", "test") | {50}
    leaking = put("datasets.test", {"kind": "simulation_dataset", "path": "flows", "cases": splits_of(run)["train"]})
    assert "is trained on the same data" in command(lab, "train", "--hp", "x.yaml", leaking, status=2)


def test_cases_that_were_replaced_do_not_pass_for_the_runs_own(lab):
    run = trained(lab, "trainer.callbacks=[{kind: error_callback, dataset_key: test, every_n_updates: 2}]")
    write_cases("flows", numbers(run, "train"), power=3)
    assert "have changed since" in command(lab, "calibrate", run, *HALF, status=1)
    assert "there are no baselines" in command(lab, "evaluate", run)
    write_cases("flows", numbers(run, "test"), power=3)
    assert "are not those that" in command(lab, "evaluate", run, status=1)
    write_cases("flows", range(12))
    command(lab, "calibrate", run, *HALF)
    as_before_digests(run)
    write_cases("flows", numbers(run, "train"), power=3)
    assert "have changed since" in command(lab, "calibrate", run, *HALF, status=1)


def test_cases_that_chose_the_weights_do_not_calibrate_them(lab):
    scored = {"kind": "loss_callback", "dataset_key": "valid", "every_n_updates": 1}
    best = {"kind": "best_checkpoint_callback", "metric_key": "loss/valid/total", "every_n_updates": 1}
    run = trained(lab, put("trainer.callbacks", [scored, best]), "vars.data.split_sizes=[4, 4, 2]")
    assert "fitted on 2 cases" in command(lab, "calibrate", run, *HALF, "--checkpoint", "best")
    assert "best_model.loss.valid.total" in (run / "report.html").read_text()
    assert "'valid' chose the weights" in command(lab, "calibrate", run, "--checkpoint", "best", status=1)


def test_a_report_loses_the_coverage_of_earlier_weights(lab):
    run = trained(lab, "trainer.stop_at_update=1")
    command(lab, "calibrate", run, *HALF)
    assert "intervals were fitted" in (run / "report.html").read_text()
    command(lab, "train", "--hp", run / "hp_resolved.yaml", "--resume", "auto", "trainer.stop_at_update=none")
    assert "intervals were fitted" not in (run / "report.html").read_text()


@pytest.mark.slow
def test_a_stored_run_that_held_out_its_interior(lab):
    """Its split is here that of another seed, which today's draw does not repeat either."""
    run = trained(lab, "vars.data.split_seed=5", "vars.data.hold_out=interior", "trainer.stop_at_update=1")
    as_before_digests(run)
    resolved, before = run / "hp_resolved.yaml", splits_of(run)
    resolved.write_text(resolved.read_text().replace("split_seed: 5", "split_seed: 0"))
    command(lab, "train", "--hp", resolved, "--resume", "auto", "trainer.stop_at_update=none")
    assert {key: set(cases) for key, cases in splits_of(run).items()} == {key: set(before[key]) for key in before}

    assert "held out its easiest cases" in command(lab, "calibrate", run, *HALF, status=1)
    write_cases("fresh", range(50, 53))
    assert "fitted on 3 cases" in command(lab, "calibrate", run, *HALF, "--data", "fresh")
    command(lab, "evaluate", run, "--data", "flows", "--split", "test", "--stage_id", "again")
    assert splits_of(Path("outputs/evaluation/again"))["data"] == before["test"]
    shutil.copytree("flows", "moved")
    tuned = from_init(lab, "moved", "--from", run, updates=1, id="tuned")
    assert numbers(tuned, "train") == numbers(run, "train")


def test_a_diverged_case_is_in_no_split(lab):
    unpack("diverged_case", ".")
    everything = put("datasets.everything", {"template": "${vars.data}", "split": "all"})
    run = from_init(lab, "cases", updates=1, overrides=[everything])
    assert "case_4 seems to have diverged" in (run / "log.txt").read_text()
    assert 4 not in numbers(run, "train", "valid", "test", "everything")


@pytest.mark.parametrize("setting", ["hold_out=interior", "queries_are_inputs=true"])
def test_particles_refuse_the_keys_that_they_would_ignore(lab, setting):
    write_particles(Path("particles"))
    data = put("datasets", {"train": {"kind": "simulation_dataset", "path": "particles"}})
    output = lab.refused(*on_particles("particles", GNS), data, f"datasets.train.{setting}")
    assert f"datasets.train.{setting.partition('=')[0]}" in output and "holds particles" in output
