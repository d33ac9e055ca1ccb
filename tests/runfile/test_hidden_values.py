"""The values of ``env`` reach the run's process, and none of its files."""

import os

import pytest

from eddyform.runfile.hidden_values import hidden_in_text
from tests.support.lab import assert_same

WRITTEN = """
vars: {lr: 1e-3, key: hunter2, later: ???}  # the key
env:
  PLAIN: abc  # stays
  ANCHORED: &a "two words"
  AGAIN: *a
  BLOCK: |
    first
    second
  HEADER: Bearer ${vars.key}
  EMPTY:
name: abc
"""
RECORDED = """
vars: {lr: 1e-3, key: '???', later: ???}  # the key
env:
  PLAIN: null  # stays
  ANCHORED: &a null
  AGAIN: *a
  BLOCK: null
  HEADER: null
  EMPTY:
name: abc
"""
VARIABLES = ("IN_FILE", "ON_LINE", "BY_VARIABLE")


def test_a_run_file_loses_nothing_but_the_values():
    assert hidden_in_text(WRITTEN, {"PLAIN": "abc", "HEADER": "Bearer hunter2"}) == RECORDED


@pytest.fixture
def with_secrets(lab, monkeypatch):
    for name in VARIABLES:
        monkeypatch.setenv(name, "")
    lab.file.write_text(lab.file.read_text() + "\nenv:\n  IN_FILE: s3cret-1\n  BY_VARIABLE: ${vars.key}\n")
    return "env.ON_LINE=s3cret-2", "vars.key=s3cret-3"


def files_with_a_secret(folder):
    return [file for file in folder.rglob("*") if file.is_file() and b"s3cret" in file.read_bytes()]


def test_a_run_records_no_value_and_can_be_resumed_and_repeated(lab, with_secrets):
    stopped = lab.train(*with_secrets, "trainer.stop_at_update=2", id="a")
    assert "env.ON_LINE=???" in stopped.output and "s3cret" not in stopped.output
    run = lab.train(*with_secrets, "--resume", "auto", id="a")
    assert not files_with_a_secret(run.root)
    lab.file = run.root / "hp_resolved.yaml"
    assert_same(lab.train().weights(), run.weights())
    assert [os.environ[name] for name in VARIABLES] == ["s3cret-1", "s3cret-2", "s3cret-3"]


@pytest.mark.slow
def test_wandb_gets_no_value_from_the_command_line(lab, with_secrets, monkeypatch):
    monkeypatch.setattr("sys.argv", ["eddyform", "train", *with_secrets])
    run = lab.train(*with_secrets, "--wandb_mode", "offline")
    assert any(run.root.glob("wandb/offline-run-*")) and not files_with_a_secret(run.root)
