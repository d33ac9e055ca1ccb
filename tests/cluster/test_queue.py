import os
import signal
import sys

import pytest

from tests.support.lab import ROOT, Run, assert_same, wait_for


@pytest.fixture
def queue(lab):
    (lab.folder / "q").mkdir()
    return lab.folder / "q"


def worker(lab, *arguments, **options):
    return lab.spawn(
        sys.executable, ROOT / "main_run_folder.py", "--folder", "q", "--accelerator", "cpu", *arguments, **options
    )


def names(folder):
    return sorted(path.name for path in folder.glob("*.y*ml"))


def runs(lab):
    return [Run(path) for path in lab.folder.glob("outputs/s/*")]


@pytest.mark.slow
def test_two_workers_run_each_file_once_and_set_failures_aside(lab, queue):
    for name, extra in (
        ("a.yaml", "seed: 1"),
        ("b.yaml", "sead: 2"),
        ("c.yml", "seed: 3\nstage_id: mine"),
        ("d.yaml", "seed: 4"),
    ):
        (queue / name).write_text(lab.file.read_text() + extra)
    assert sorted(child.wait(300) for child in [worker(lab, "--devices", "0"), worker(lab, "--devices", "1")]) == [0, 1]
    assert sorted(run.yaml("hp_resolved.yaml")["seed"] for run in runs(lab)) == [1, 3, 4]
    assert (names(queue), names(queue / "finished"), names(queue / "failed")) == (
        [],
        ["a.yaml", "c.yml", "d.yaml"],
        ["b.yaml"],
    )
    assert "Did you mean 'seed'?" in (queue / "failed/b.yaml.errors.txt").read_text()
    assert lab.run("mine").root.exists() and not list((queue / "running").iterdir())


@pytest.mark.slow
def test_the_next_worker_continues_an_interrupted_file(lab, queue):
    child = worker(lab, "--forever")
    (queue / "a.yaml").write_text(
        lab.file.read_text() + "  callbacks: [{kind: tests.support.kinds.Pause, seconds: 0.3}]"
    )
    wait_for(lambda: list(lab.folder.glob("outputs/s/*/marks/update2")))
    child.send_signal(signal.SIGTERM)
    assert child.wait(300) == 75
    (queue / "b.yaml").write_text("not run")
    assert worker(lab, "--single").wait(300) == 0
    (run,) = runs(lab)
    assert "continuing" in (run.root / "log.txt").read_text() and names(queue) == ["b.yaml"]
    assert_same(run.weights(), lab.train().weights())


@pytest.mark.slow
def test_start_on_idle_waits_for_the_gpu(lab, queue):
    tool = lab.folder / "nvidia-smi"
    tool.write_text('#!/bin/sh\necho "$@" >> asked\ncat busy\n')
    tool.chmod(0o755)
    (lab.folder / "busy").write_text("4242")
    (queue / "a.yaml").write_text("")
    env = lab.env | {"PATH": f"{lab.folder}{os.pathsep}{lab.env['PATH']}"}
    child, asked = worker(lab, "--start_on_idle", "--devices", "3", env=env), lab.folder / "asked"
    wait_for(lambda: asked.exists() and asked.read_text().count("--id=3") >= 3)
    assert names(queue) == ["a.yaml"]
    (lab.folder / "busy").write_text("")
    assert child.wait(300) == 1 and names(queue / "failed") == ["a.yaml"]


def test_mistakes(lab):
    status, output = lab.main("queue", "--folder", "absent", "--stage_id", "x", "--device", "0")
    assert status == 2 and all(
        text in output for text in ("'absent' is not a folder", "--stage_id is for one run", "'--devices'")
    )
