"""Runs that would end in a wrong number or a leak are refused, with the keys that put them right."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from eddyform.core.errors import ConfigError, SettingError
from tests.support.lab import put, updates
from tests.support.shapes import write_cylinders
from tests.support.simulations import write_waves
from tests.support.upt_files import dataset_of

NO_TRAINING = ("trainer.max_epochs=0",)


def remedy_in(message):
    """Return the overrides of the flows that a message about units asks for."""
    mean, std = re.search(r"mean: (\[.*?\]), std: (\[.*?\])", message).groups()
    return f"vars.flows.mean={mean}", f"vars.flows.std={std}"


def from_weights_of(stage_id):
    return put("model.initializers", [{"kind": "previous_run_initializer", "stage_id": stage_id, "checkpoint": "last"}])


def test_two_flows_are_not_both_trained_on_and_held_out(flows, tmp_path):
    for case in ("case_0", "case_1"):
        shutil.copytree(flows / "tiny" / case, tmp_path / "two" / case)
    node = {"kind": "flow_dataset", "version": "two", "global_root": str(tmp_path), "input_frames": 1}
    assert dataset_of(node, tmp_path).record["cases"] == ["case_0", "case_1"]
    with pytest.raises(ConfigError, match="too few cases to hold any out"):
        dataset_of(node | {"split": "test"}, tmp_path)
    assert dataset_of(node | {"split": "test", "split_sizes": [1, 0, 1]}, tmp_path).record["cases"] == ["case_1"]


def test_a_mirror_needs_to_know_which_scalars_make_a_vector(tmp_path):
    for file in write_waves(tmp_path / "data").iterdir():
        stored = dict(np.load(file))
        np.savez(file, pos=stored["pos"], first=stored["U"][..., 0], second=stored["U"][..., 1])
    node = {"kind": "simulation_dataset", "path": str(tmp_path / "data"), "split": "all"}
    with pytest.raises(SettingError, match="components of a vector"):
        dataset_of(node | {"augmentation": {"reflect": ["y"]}}, tmp_path)
    for vectors in ([], [["first", "second"]]):
        dataset_of(node | {"augmentation": {"reflect": ["y"], "vectors": vectors}}, tmp_path)


def test_a_mirror_needs_to_know_that_a_result_does_not_change(tmp_path):
    write_cylinders(tmp_path / "data", 4)
    node = {"kind": "simulation_dataset", "path": str(tmp_path / "data"), "split": "all"}
    node |= {"quantities": {"lift": {"kind": "result"}}}
    with pytest.raises(SettingError, match=r"add invariant: \[lift\]"):
        dataset_of(node | {"augmentation": {"reflect": ["y"]}}, tmp_path)
    dataset_of(node | {"augmentation": {"reflect": ["y"], "invariant": ["lift"]}}, tmp_path)


def test_a_dataset_is_not_scored_in_other_units_than_the_model_has(lab):
    other_units = ("datasets.test.split_sizes=[2, 2, 3]", *updates(1))
    message = lab.refused(*other_units)
    assert "datasets.test" in message and "normalised differently" in message
    lab.train(*other_units, *remedy_in(message))


def test_weights_are_not_evaluated_in_other_units_than_they_were_trained_in(lab):
    lab.train(*updates(1), id="first")
    evaluation = (from_weights_of("first"), "vars.flows.split_sizes=[2, 2, 3]", *NO_TRAINING)
    refused = lab.train(*evaluation, status=1)
    assert "normalised differently" in refused.output and not refused.root.exists()
    lab.train(*evaluation, *remedy_in(refused.output))


def test_weights_of_upt_need_the_statistics_that_it_used(lab):
    shutil.copytree(lab.flows / "tiny", Path("data/v2-2500sims"))
    upts_data = ("vars.flows.version=v2-2500sims", f"vars.flows.global_root={Path('data').resolve()}")
    first = lab.train(*upts_data, *updates(1), id="first")
    for file in first.root.glob("checkpoints/* model.th"):  # UPT's files do not describe their data
        torch.save({key: value for key, value in torch.load(file).items() if key != "spec"}, file)
    evaluation = (from_weights_of("first"), *upts_data, *NO_TRAINING)
    assert "statistics of UPT's" in lab.train(*evaluation, status=1).output
    assert "statistics of UPT's" in lab.main("export", first.root, "-o", "model.safetensors")[1]
    lab.train(*evaluation, "vars.flows.mean=[0, 0, 0]", "vars.flows.std=[1, 1, 1]")
