"""Real processes. On two GPUs the same tests run over NCCL."""

import os
import random
import signal
import socket
import sys
import time

import psutil
import pytest
import torch

from eddyform.cluster.placement import Placement
from tests.callbacks.test_guards import WATCHED, state
from tests.run.test_resume import AUTO, DEMANDING, STATEFUL, assert_same_run
from tests.support.lab import (
    ROOT,
    SGD,
    Run,
    assert_close,
    assert_same,
    callbacks,
    cb,
    distance,
    faulty,
    put,
    updates,
    wait_for,
)

BACKENDS = pytest.mark.parametrize(
    "on",
    [
        pytest.param(["--accelerator", "cpu"], id="gloo"),
        pytest.param(["--accelerator", "gpu"], id="nccl", marks=pytest.mark.gpus(2)),
    ],
)
TWO = ["--devices", "0,1"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def mlp(**keys):
    return put("model", {"kind": "tests.support.kinds.Mlp", "optim": {"kind": "sgd", "lr": 3}} | keys)


@BACKENDS
def test_ranks_agree_with_one_process_and_count_each_sample_once(lab, on):
    nodes = [
        cb("tests.support.kinds.Witness", "E1", dataset_key="test", file="seen"),
        cb("offline_loss", "U3", dataset_key="test", save_losses=True),
        cb("offline_pred", "E2", dataset_key="test"),
        cb("offline_correlation_time", "S24", dataset_key="roll"),
        cb("tests.support.kinds.Spy"),
    ]
    # There are fewer rollouts than ranks. With the seed 0, a correlation is too near zero to be compared relatively.
    arguments = [*on, SGD, "seed=1", "datasets.roll.max_num_sequences=1", callbacks(*nodes)]
    two = lab.launch(*arguments, "trainer.max_batch_size=2", "trainer.static_graph=true", "--num_workers", 1)
    assert sorted((lab.folder / "seen").read_text().splitlines()) == sorted(
        f"{u} {i} 2" for u in (5, 10) for i in range(15)
    )
    assert_same(two.load("spy/10_0.th"), two.load("spy/10_1.th"))
    one = lab.train(*arguments)
    assert_close(two.weights(), one.weights())
    expected, found = one.summary, two.summary
    for key in (key for key in expected if key.startswith(("loss/", "spatial", "rollout/", "baseline/"))):
        assert found[key] == pytest.approx(expected[key], rel=1e-4), key
    torch.testing.assert_close(*(run.load("pred/*.th")["prediction"] for run in (one, two)), atol=1e-4, rtol=0)
    assert_close(*(run.load("losses/*U9*.th")["total"] for run in (one, two)))


@BACKENDS
def test_resume_on_the_same_and_on_another_number_of_ranks(lab, on):
    # Scatter is not deterministic on GPUs, so the bitwise promise is tested there on a model without it.
    arguments = [*DEMANDING, *on, *([mlp(dropout=0.2)] if "gpu" in on else [])]
    unbroken = lab.train_in_processes(*arguments, "model.latent.drop_path_rate=0.2" if "cpu" in on else "seed=0")
    # Only rank 1 gets the signal, during backward.
    stopped = lab.train_in_processes(*arguments, *faulty("SIGUSR1", [7], on_rank=1), id="a", status=75)
    assert stopped.load("checkpoints/trainer cp=latest.th")["update"] == 7 and stopped.output.count("to continue") == 1
    assert_same_run(lab.train_in_processes(*arguments, *AUTO, "--num_workers", 1, id="a"), unbroken)

    plain = [*on, SGD]
    lab.train(*plain, "trainer.stop_at_update=3", id="b")
    assert_close(lab.train_in_processes(*plain, *AUTO, id="b").weights(), lab.train(*plain).weights())


@pytest.mark.slow
def test_four_ranks_resume_bit_for_bit(lab):
    """With more than two, the order of additions matters."""
    arguments = ["model.latent.dim=192", *updates(4)]
    lab.train_in_processes(*arguments, "trainer.stop_at_update=2", ranks=4, id="a")
    resumed = lab.train_in_processes(*arguments, *AUTO, ranks=4, id="a")
    assert_same(resumed.weights(), lab.train_in_processes(*arguments, ranks=4).weights())


@pytest.mark.slow
def test_an_epoch_is_one_pass_and_torchrun_gives_what_devices_gives(lab):
    trainer = {"kind": "cfd_simformer_trainer", "max_epochs": 2, "effective_batch_size": 4, "find_unused_params": True}
    line = {"kind": "tests.support.kinds.Line", "size": 20, "log": "reads"}
    arguments = [put("datasets", {"train": line}), mlp(dropout=0.2, norm=True, spare=True), put("trainer", trainer)]
    spawned = lab.launch(*arguments, callbacks(cb("tests.support.kinds.LastThreads")))
    assert "gloo" not in (lab.folder / "threads").read_text(), "such a thread aborts a good run now and then"
    reads = [tuple(map(int, line.split()[::2])) for line in (lab.folder / "reads").read_text().splitlines()]
    assert sorted(reads) == [(epoch, index) for epoch in range(2) for index in range(20)]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    child = lab.spawn(*torchrun, "--master-port", free_port(), ROOT / "main_train.py", *lab.arguments("t", *arguments))
    assert_same(lab.finish(child, "t").weights(), spawned.weights())


@BACKENDS
def test_all_ranks_skip_together(lab, on):
    fault = faulty(
        "each", [2, 3, 4, 6, 7, 8, 9], script=["nan", "inf", "nan_gradient", *["nan"] * 4], on_rank=1, micro=2
    )
    nodes = [cb("skip_nan_loss", max_skipped_updates_in_a_row=3), cb("tests.support.kinds.Spy"), *WATCHED]
    run = lab.train_in_processes(*on, *fault, "trainer.max_batch_size=2", callbacks(*nodes), status=1)
    assert_same(state(run, 4), state(run, 1))
    assert distance(state(run, 5)[0], state(run, 4)[0]) > 0
    assert_same(run.load("spy/8_0.th")["after"], run.load("spy/8_1.th")["after"])
    assert all(f"[rank {rank}] error: skip_nan_loss gives up" in run.output for rank in (0, 1))


def test_one_rank_runs_out_of_memory_and_one_asks_to_stop(lab):
    arguments = [SGD, "trainer.effective_batch_size=8"]
    fault = [*faulty("out_of_memory", [2], on_rank=1), "trainer.max_batch_size=auto"]
    run = lab.train_in_processes(*arguments, *fault, callbacks(cb("tests.support.kinds.StopOnOneRank", "U3")))
    assert "[rank 1] warning: out of memory" in run.output
    assert_close(run.weights(), lab.train(*arguments, *updates(3)).weights())


def test_a_fatal_monitor_on_one_rank_fails_all_and_names_the_module(lab):
    poison = cb("tests.support.kinds.Poison", at=2, parameter="decoder.pred.proj.bias", on_rank=1)
    output = lab.train_in_processes(callbacks(cb("nan_monitor"), poison), status=1).output
    assert all(f"[rank {r}] error: on rank 1: in update 2, the output of decoder.pred.proj" in output for r in (0, 1))


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [("crash", 1, "RuntimeError: the solver exploded"), ("SIGKILL", 137, "killed by SIGKILL")],
)
@pytest.mark.slow
def test_when_one_rank_dies_the_job_ends(lab, fault, status, message):
    child = lab.start("a", *TWO, *faulty(fault, [3], on_rank=1), "--num_workers", 1)
    run = lab.finish(child, "a", status)
    assert f"[rank 1] error: {message}" in run.output
    assert fault == "SIGKILL" or message in (run.root / "log.txt").read_text()
    assert run.yaml("status.yaml")["state"] == "failed"
    wait_for(lambda: not lab.left_behind(child), seconds=20)


@pytest.mark.slow
def test_mistakes_are_reported_once_and_with_their_remedy(lab):
    assert lab.launch("sead=1", status=2).output.count("Did you mean 'seed'?") == 1
    assert "'spare.weight'. Set trainer.find_unused_params" in lab.train_in_processes(mlp(spare=True), status=1).output


@pytest.mark.slow
def test_ctrl_c_reaches_every_process_and_still_saves(lab):
    child = lab.start(
        "a", *TWO, "--num_workers", 1, *updates(5000), callbacks(cb("tests.support.kinds.Pause", seconds=0.05))
    )
    wait_for((lab.run("a").root / "marks/update2").exists)
    os.killpg(child.pid, signal.SIGINT)
    run = lab.finish(child, "a", status=75)
    assert run.tags() == {"latest"} and "Traceback" not in run.output and not lab.left_behind(child)


def test_data_is_staged_once_per_node(lab):
    (lab.folder / "counting.py").write_text(
        "import shutil\nfrom tests.support.kinds import note\ncopytree = shutil.copytree\n"
        "def count(config):\n"
        "    shutil.copytree = lambda *a, **k: note('copies', a[0]) or copytree(*a, **k)\n"
    )
    lab.train_in_processes("vars.flows.local_root=scratch", "processors=[{kind: counting.count}]", *updates(1))
    assert len(list(lab.folder.glob("scratch/tiny/case_*/x.th"))) == 7
    assert (lab.folder / "copies").read_text().splitlines().count(str(lab.flows / "tiny")) == 1


@pytest.mark.slow
def test_weights_move_between_compiled_ranks_and_an_eager_process(lab):
    compiled = [mlp(), "trainer.use_torch_compile=true"]
    lab.train_in_processes(*compiled, "trainer.stop_at_update=3", id="a")
    lab.train(mlp(), "trainer.stop_at_update=6", *AUTO, id="a")
    assert_close(lab.train_in_processes(*compiled, *AUTO, id="a").weights(), lab.train(mlp()).weights())


@pytest.mark.slow
def test_every_mesh_callback_scores_alike_on_one_and_two_processes(lab):
    command = [sys.executable, ROOT / "main_train.py", "--hp", "all_callbacks", "--accelerator", "cpu"]
    for stage_id, devices in (("one", "0"), ("two", "0,1")):
        lab.finish(lab.spawn(*command, "--stage_id", stage_id, "--devices", devices), stage_id)
    one, two = (Run(lab.folder / "outputs/all_callbacks" / name) for name in ("one", "two"))
    expected, found = one.summary, two.summary
    keys = [key for key in expected if "test" in key and not key.startswith("profil")]
    assert len(keys) > 300
    assert [key for key in keys if found[key] != pytest.approx(expected[key], rel=1e-3, abs=1e-6)] == []
    assert {p.relative_to(one.root) for p in one.root.rglob("*")} == {
        p.relative_to(two.root) for p in two.root.rglob("*")
    }


@pytest.mark.slow
def test_kills_at_random_moments_change_nothing(lab):
    """EDDYFORM_KILL_ROUNDS sets the number of kills. Every second one waits for a save to be under way."""
    rounds, generator = int(os.environ.get("EDDYFORM_KILL_ROUNDS", 4)), random.Random(0)
    saving = cb("checkpoint", "U2", save_optim=True, keep_last=1, save_latest_weights=True, save_latest_optim=True)
    arguments = [*DEMANDING, callbacks(*STATEFUL[:-1], saving, cb("tests.support.kinds.Pause", seconds=0)), *AUTO]
    unbroken = lab.train_in_processes(*arguments, id="unbroken")
    last, during_saves = unbroken.yaml("status.yaml")["update"], 0
    for number in range(rounds):
        run, child = lab.run(f"k{number}"), lab.start(f"k{number}", *TWO, *arguments)
        wait_for((run.root / f"marks/update{generator.randint(1, last - 4)}").exists)
        victims = psutil.Process(child.pid).children()
        victims = generator.choice([victims, victims[:1], victims[1:], [psutil.Process(child.pid)]])
        if number % 2:
            while child.poll() is None and not any(run.root.glob("checkpoints/*.partial")):
                pass
        time.sleep(generator.uniform(0, 0.01 if number % 2 else 0.1))
        during_saves += any(run.root.glob("checkpoints/*.partial"))
        for victim in victims:
            victim.kill()
        assert child.wait() != 0
        wait_for(lambda child=child: not lab.left_behind(child), seconds=30)
        assert_same_run(lab.train_in_processes(*arguments, id=f"k{number}"), unbroken)
    (lab.folder / "kills.txt").write_text(
        f"{rounds} kills, {during_saves} of them while a checkpoint was being written"
    )


def test_placement(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32))
    script = {"SLURM_PROCID": "0", "SLURM_NTASKS": "11", "SLURM_JOB_ID": "5"}
    assert Placement.of(script) == Placement(cpus=32)
    task = script | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "11", "SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}
    task |= {"SLURM_PROCID": "9", "SLURM_LOCALID": "1", "SLURM_NODEID": "2"}
    assert Placement.of(task) == Placement("srun", 9, 11, 1, 3, 10)
    under_torchrun = task | {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}
    assert Placement.of(under_torchrun) == Placement("torchrun", 5, 8, 1, 4, 8)


@pytest.mark.gpus(2)
def test_synchronised_batch_norm_equals_one_gpu(lab):
    arguments = [mlp(norm=True), "--accelerator", "gpu"]
    assert_close(lab.train_in_processes(*arguments).weights(), lab.train(*arguments).weights())


@pytest.mark.gpus(1)
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_every_callback_runs_on_a_gpu(lab, precision):
    arguments = [
        "--accelerator",
        "gpu",
        "--cuda_profiling",
        f"trainer.precision={precision}",
        "trainer.backup_precision=fp16",
    ]
    status, output = lab.main("train", "--hp", "all_callbacks", "--stage_id", "x", *arguments)
    assert status == 0, output
    assert Run(lab.folder / "outputs/all_callbacks/x").summary["memory/device_peak_gb"] > 0


@pytest.mark.slow
def test_a_rank_reports_a_missing_gpu_itself(lab, monkeypatch):
    for name, value in {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    child = lab.spawn(
        sys.executable,
        ROOT / "main_train.py",
        *lab.arguments("a", "--accelerator", "gpu", "--devices", "0,99"),
        env=os.environ,
    )
    assert "[rank 1] error: GPU 99 is needed" in lab.finish(child, "a", status=2).output
