"""The real wandb client, online, against a stand-in for its server on loopback."""

import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.support.lab import ROOT, callbacks, cb, faulty, put, updates, wait_for
from tests.support.wandb_server import ENTITY, KEY, WandbServer

pytest.importorskip("wandb")

WANDB = Path(sys.executable).with_name("wandb")
ONLINE = ["wandb={project: wakes}", "trainer.track_every_n_updates=1"]
LOSS = "loss/online/total/U1"


@pytest.fixture
def server(lab):
    """The lab's processes get a home of their own, and know no server but this one."""
    with closing(WandbServer()) as server:
        lab.env = {name: value for name, value in lab.env.items() if not name.startswith(("WANDB_", "XDG_", "NETRC"))}
        lab.env |= {"HOME": str(lab.folder), "WANDB_BASE_URL": server.url, "WANDB_API_KEY": KEY}
        lab.env |= {"WANDB_ERROR_REPORTING": "false", "WANDB_X_DISABLE_STATS": "true"}
        lab.env["WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL"] = server.url
        yield server


def train(lab, *arguments, **options):
    """In a process of its own, since the client reads its settings once in each."""
    return lab.train_in_processes(*ONLINE, *arguments, ranks=1, **options)


def test_after_a_login_at_a_host_of_ones_own_a_first_run_arrives_whole(lab, server):
    del lab.env["WANDB_BASE_URL"], lab.env["WANDB_API_KEY"]
    assert lab.spawn(WANDB, "login", "--host", server.url, KEY).wait(60) == 0
    assert server.url in (lab.folder / ".config/wandb/settings").read_text()
    run = train(lab, "tags=[a]", id="abc")
    found = server.runs["abc"]
    assert (found.about["project"], found.about["tags"], found.exit_code) == ("wakes", ["a"], 0)
    assert found.curve(LOSS) == list(run.curve(LOSS).items()) and found.config["stage_id"] == "abc"
    assert found.summary["loss/online/total/E1/min"] == run.summary["loss/online/total/E1/min"]
    assert "warning" not in run.output


def test_a_login_is_found_under_the_host_that_the_client_takes_by_default(lab, server):
    """That host is wandb's own, so this stops short of a run."""
    del lab.env["WANDB_BASE_URL"], lab.env["WANDB_API_KEY"]
    script = f"""
import wandb
from wandb.sdk.lib import wbauth
from eddyform.store.wandb_sink import has_login
host = wandb.Settings().base_url
assert not has_login(host)
wbauth.write_netrc_auth(host=host, api_key="{KEY}")
assert has_login(host)
"""
    child = lab.spawn(sys.executable, "-c", script)
    assert child.wait(60) == 0, child.log.read_text()


def test_a_resumed_run_is_one_curve_and_a_new_folder_adds_to_no_old_run(lab, server):
    train(lab, "trainer.stop_at_update=4", id="a")
    curve = list(train(lab, "--resume", "auto", id="a").curve(LOSS).items())
    assert len(curve) == 10 and server.runs["a"].curve(LOSS) == curve

    (lab.folder / "outputs").rename(lab.folder / "earlier")
    again = train(lab, "seed=1", id="a")
    (other_id,) = server.runs.keys() - {"a"}
    assert f"wandb has a run 'a' already, so this one is '{other_id}'" in again.output
    assert server.runs[other_id].curve(LOSS) == list(again.curve(LOSS).items())
    assert server.runs["a"].curve(LOSS) == curve


@pytest.mark.parametrize("trouble", ["refuses", pytest.param("hangs", marks=pytest.mark.slow)])
def test_a_server_that_cannot_be_used_leaves_an_offline_run(lab, server, trouble):
    from tests.store.test_tracking import tracked

    server.refuses, server.hangs_on = trouble == "refuses", "/" if trouble == "hangs" else None
    lab.env["WANDB_INIT_TIMEOUT"] = "2"
    run = train(lab)
    assert f"cannot go online at {server.url}" in run.output and "wandb sync" in run.output
    assert [each.curve(LOSS) for each in tracked(run)] == [list(run.curve(LOSS).items())]
    assert "Traceback" not in run.output and not server.runs


def test_an_upload_that_hangs_is_given_up(lab, server):
    server.hangs_on, lab.env["WANDB_FINISH_TIMEOUT"] = "file_stream", "1"
    run = train(lab)
    assert run.yaml("status.yaml")["state"] == "finished"
    assert "wandb may lack the end of this run" in run.output and "Traceback" not in run.output


@pytest.mark.slow
def test_a_job_is_saved_and_requeued_while_its_upload_hangs(lab, server):
    """SLURM answers a requeue with SIGTERM, and so does this scontrol, once it has copied the run's status."""
    server.hangs_on, lab.env["WANDB_FINISH_TIMEOUT"] = "file_stream", "3600"
    scontrol = lab.folder / "scontrol"
    scontrol.write_text('#!/bin/sh\necho "$@" > asked\ncp outputs/s/a/status.yaml .\nkill -TERM $PPID\n')
    scontrol.chmod(0o755)
    lab.env |= {"PATH": f"{lab.folder}{os.pathsep}{lab.env['PATH']}", "SLURM_JOB_ID": "7"}
    run = lab.finish(lab.start("a", *ONLINE, "--resume", "auto", *faulty("SIGUSR1", [3])), "a", -signal.SIGTERM)
    assert (lab.folder / "asked").read_text() == "requeue 7\n" and run.tags() == {"latest"}
    assert "state: interrupted" in (lab.folder / "status.yaml").read_text()


@pytest.mark.slow
def test_sigterm_to_every_process_of_a_job_prints_no_traceback(lab, server):
    child = lab.start("a", *ONLINE, *updates(5000), callbacks(cb("tests.support.kinds.Pause", seconds=0.05)))
    wait_for((lab.run("a").root / "marks/update5").exists)
    own = psutil.Process(child.pid)
    services = own.children(recursive=True)
    assert any("wandb" in each.name() for each in services)
    for process in (own, *services):
        process.terminate()
    run = lab.finish(child, "a", status=75)
    assert run.tags() == {"latest"} and "Traceback" not in run.output


@pytest.mark.slow
def test_a_sweep_agent_sets_the_values_and_the_id_of_its_run(lab, server):
    command = ["${interpreter}", "${program}", "--hp", str(lab.file), "--accelerator", "cpu", "${args}"]
    server.sweep = {"program": str(ROOT / "main_train.py"), "method": "grid", "command": command}
    server.sweep_runs = {"given": {"model.optim.lr": 1e-05, "seed": 3}}
    lab.env["PATH"] = f"{WANDB.parent}{os.pathsep}{lab.env['PATH']}"
    agent = lab.spawn(WANDB, "agent", "--count", 1, f"{ENTITY}/wakes/sweep1")
    run = lab.finish(agent, "given")
    (found,), key = server.runs.values(), "loss/online/total/E1"
    assert (found.about["name"], found.about["sweep"], found.about["project"]) == ("given", "sweep1", "wakes")
    assert dict(found.curve(key)) == run.curve(key) == lab.train("model.optim.lr=1e-5", "seed=3").curve(key)


def test_overrides_may_have_dashes(lab):
    dashed = lab.train("--model.optim.lr=1e-3", "--seed=2")
    assert dashed.results == lab.train("model.optim.lr=1e-3", "seed=2").results != lab.train().results


@pytest.mark.parametrize(
    ("setting", "key"),
    [
        (put("tags", ["fine", "x" * 65]), "tags[1]"),
        (put("tags", [""]), "tags[0]"),
        (put("group_tags", {"size": "x" * 65}), "group_tags.size"),
        (put("wandb", {"project": "a/b"}), "wandb.project"),
        (put("wandb", {"host": "no address"}), "wandb.host"),
    ],
)
def test_what_wandb_would_refuse_is_refused_by_the_check(lab, setting, key):
    assert f"{key}: wandb refuses this" in lab.refused("--check", "--wandb_mode", "offline", setting)
    lab.train("--check", "--wandb_mode", "disabled", setting)
