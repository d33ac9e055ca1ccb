"""A run folder from elsewhere runs no code unless it is trusted."""

import os
import sys
from pathlib import Path

import pytest
import torch
import yaml

from tests.support.lab import callbacks, cb, put
from tests.support.surrogates import command

PLANTED = """
from pathlib import Path
Path("ran").touch()
def edit(config): pass
"""
SCORE = {"kind": "loss_callback", "dataset_key": "test", "every_n_epochs": 1}


@pytest.fixture
def run(lab, monkeypatch):
    monkeypatch.setattr("sys.path", [folder for folder in sys.path if folder not in ("", ".")])
    root = lab.train(callbacks(cb("loss", "U4", dataset_key="test"))).root
    (root / "planted.py").write_text(PLANTED)
    Path("planted.py").write_text(PLANTED)
    yield root
    sys.modules.pop("planted", None)


def edited(run, text, change):
    config = yaml.safe_load(text)
    change(config)
    (run / "hp_resolved.yaml").write_text(yaml.safe_dump(config))


def test_evaluate_imports_nothing_that_a_run_folder_names(lab, run):
    text, kind = (run / "hp_resolved.yaml").read_text(), {"kind": "planted.edit"}
    for change in (
        lambda config: config["model"].update(kind),
        lambda config: config["trainer"].update(callbacks=[SCORE, kind]),
        lambda config: config["datasets"]["test"].update(sample_transforms=[kind]),
        lambda config: config.update(processors=[kind]),
    ):
        edited(run, text, change)
        assert "add --trust_code" in command(lab, "evaluate", run, status=1) and not Path("ran").exists()
    command(lab, "evaluate", run, "--trust_code")
    assert Path("ran").exists()


def test_evaluate_takes_neither_variables_nor_a_place_for_imports_from_a_run_folder(lab, run):
    edited(run, (run / "hp_resolved.yaml").read_text(), lambda config: config.update(env={"PLANTED": "yes"}))
    sys.path[:] = [folder for folder in sys.path if not Path(folder).is_relative_to(lab.folder)]
    before = list(sys.path)
    command(lab, "evaluate", run)
    command(lab, "export", run)
    assert "PLANTED" not in os.environ and sys.path == before


def test_stored_weights_import_nothing_that_the_run_file_does_not_name(lab, run):
    (file,) = run.glob("checkpoints/*latent*last model.th")
    stored = torch.load(file, weights_only=True)
    torch.save(stored | {"ctor_kwargs": {"kind": "planted.edit"}}, file)
    earlier = {"kind": "previous_run_initializer", "stage_id": run.name, "checkpoint": "last"}
    rebuilt = put("model.latent", {"initializers": [earlier | {"use_checkpoint_kwargs": True}]})
    edited(run, (run / "hp_resolved.yaml").read_text(), lambda config: config["model"].update(kind="planted.edit"))
    for start in (rebuilt, put("model.initializers", [{"kind": "fine_tune_initializer", "model": str(run)}])):
        assert "only stored weights name" in lab.train(start, status=1).output and not Path("ran").exists()
