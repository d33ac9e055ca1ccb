"""Beside a busy program, a run computes with fewer threads. What that saves, `make bench` says."""

import os
import re
import sys
from itertools import accumulate
from types import SimpleNamespace

import pytest
import torch

from eddyform.callbacks import cores
from eddyform.core.world import World
from tests.lab import callbacks, cb, updates


@pytest.mark.parametrize(
    ("taken", "threads"),
    [
        ([0.1, 0.3, 0.2, 0.0], [4, 4, 4, 4]),
        ([0, 3, 0, 2, 0], [4, 4, 4, 4, 4]),
        ([0.5, 0.5, 1, 1, 0, 0], [4, 3, 3, 3, 3, 4]),
        ([9, 9, 2, 2], [4, 1, 1, 2]),
    ],
    ids=["light", "brief", "one core", "all"],
)
def test_the_threads_follow_the_cores_that_stay_free(monkeypatch, taken, threads):
    readings = (cores._Reading(-100.0 + second, 4, total) for second, total in enumerate(accumulate([0, *taken])))
    monkeypatch.setattr(cores, "_read", readings.__next__)
    torch.set_num_threads(4)
    callback, ctx, found = cores.ShareCores(), SimpleNamespace(clock=SimpleNamespace(update=0)), []
    try:
        callback.on_start(ctx)
        for _ in taken:
            callback.after_update(ctx)
            found.append(torch.get_num_threads())
        callback.close()
        assert found == threads and torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(1)


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_beside_a_busy_program(lab):
    own = sorted(os.sched_getaffinity(0))[:2]
    lab.spawn(sys.executable, "-c", "while True: pass", preexec_fn=lambda: os.sched_setaffinity(0, own[:1]))
    script = f"import os, sys, eddyform, torch; os.sched_setaffinity(0, {own}); torch.set_num_threads(2); "
    script += "sys.exit(eddyform.main())"
    arguments = lab.arguments("a", *updates(40), callbacks(cb("tests.kinds.Pause", seconds=0.1)))
    del lab.env["OMP_NUM_THREADS"]
    run = lab.finish(lab.spawn(sys.executable, "-c", script, "train", *arguments), "a")
    assert re.findall(r"(\d+) threads from update", (run.root / "log.txt").read_text()) == ["1"]
    assert "set OMP_NUM_THREADS" in run.output


def test_a_chosen_number_of_threads_stands_and_so_does_that_of_ranks(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    alone, one_of_two = (SimpleNamespace(world=World(size=size)) for size in (1, 2))
    assert not cores.ShareCores.applies(alone)
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    assert cores.ShareCores.applies(alone) and not cores.ShareCores.applies(one_of_two)
