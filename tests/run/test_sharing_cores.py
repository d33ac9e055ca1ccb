"""Beside busy programs a run's threads wait differently, but they stay as many, so it rounds alike."""

import os
import sys

import pytest

from eddyform.core.process import importing_torch
from tests.support.lab import callbacks, cb, updates

WITH_TWO_THREADS = """
import os, sys, eddyform, torch
os.sched_setaffinity(0, {cores})
torch.set_num_threads(2)
torch.set_num_threads = lambda count: sys.exit(f"the threads changed to {{count}}")
sys.exit(eddyform.main())
"""


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_busy_program_does_not_change_the_number_of_threads(lab):
    cores = sorted(os.sched_getaffinity(0))[:2]
    lab.spawn(sys.executable, "-c", "while True: pass", preexec_fn=lambda: os.sched_setaffinity(0, cores[:1]))
    arguments = lab.arguments("a", *updates(6), callbacks(cb("tests.support.kinds.Pause", seconds=0.6)))
    env = {name: value for name, value in lab.env.items() if not name.endswith("_NUM_THREADS")}
    script = WITH_TWO_THREADS.format(cores=cores)
    lab.finish(lab.spawn(sys.executable, "-c", script, "train", *arguments, env=env), "a")


@pytest.mark.parametrize(
    ("given", "spins"), [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, None)]
)
def test_threads_spin_briefly_unless_the_user_has_chosen(monkeypatch, given, spins):
    monkeypatch.setattr(os, "environ", dict(given))
    with importing_torch():
        assert os.environ.get("GOMP_SPINCOUNT") == spins
