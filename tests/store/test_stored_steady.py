"""Stopped runs and exports with a force, whose checkpoints have format versions 2 and 3.

Never write ``tests/fixtures/forces2`` or ``forces3`` again. The first read its absolute pressure in single precision.
"""

import csv
import shutil

import pytest

from tests.support.data_commands import command
from tests.support.known_inputs import unpack
from tests.support.lab import ROOT


def forces_in(file):
    with open(file, newline="") as table:
        (row,) = csv.DictReader(table)
    return {column: float(value) for column, value in row.items() if column.startswith("body/")}


@pytest.mark.parametrize("version", [2, 3])
def test_the_export_predicts_what_it_did_and_the_run_goes_on(lab, capsys, version):
    unpack("absolute_pressure_on_open_wall", ".")
    shutil.copytree(ROOT / f"tests/fixtures/forces{version}", ".", dirs_exist_ok=True)
    command(capsys, "predict", "model.safetensors", "cases", "--case", "case_5")
    assert forces_in("predictions/quantities.csv") == pytest.approx(forces_in("quantities.csv"), rel=1e-4, abs=1e-6)
    shutil.copytree("stopped", "outputs/cases/old")
    output = command(capsys, "train", "--hp", "cases.yaml", "--stage_id", "old", "--resume", "auto")
    assert "at update 2" in output
    command(capsys, "predict", "outputs/cases/old", "cases", "--case", "case_5", "--out", "later")
    assert forces_in("later/quantities.csv").keys() == forces_in("quantities.csv").keys()
