"""The commands around a trained model, as a user gives them."""

import csv
from pathlib import Path

import numpy as np


def command(lab, *arguments, status=0):
    found, output = lab.main(*arguments)
    assert found == status and "Traceback" not in output, output
    return output


def from_init(lab, data, *flags, updates=None, id="x", overrides=()):
    """The run folder of what init writes for ``data``, without its evaluations."""
    command(lab, "init", data, *flags, "--output", f"{id}.yaml", "--overwrite")
    shortened = [f"vars.updates={updates}"] if updates else []
    own = ["--stage_id", id, "--accelerator", "cpu", "trainer.callbacks=[]", *shortened, *overrides]
    command(lab, "train", "--hp", f"{id}.yaml", *own)
    return next(Path("outputs").glob(f"*/{id}"))


def table(file="predictions/quantities.csv"):
    with open(file, newline="") as opened:
        return list(csv.DictReader(opened))


def column(name, file="predictions/quantities.csv"):
    return np.array([float(row[name] or "nan") for row in table(file)])
