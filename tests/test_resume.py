import errno
import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import torch

from tests.lab import ROOT, assert_same, callbacks, cb, distance, faulty, put, scaling, updates, wait_for

SCHEDULE = {"template": "${yaml:schedules/wupcos_percent}", "template.vars.end_percent": 0.3}
STATEFUL = [
    cb("ema", target_factors=[0.9]),
    cb("skip_loss_spikes", "U1", queue_size=3, tolerance_factor=0.1),
    cb("recover_from_latest_checkpoint", "U3"),
    cb("offline_loss", "U4", dataset_key="test", weights="ema"),
    cb("best_checkpoint", "U4", metric_key="loss/test/total/ema"),
    cb("gradient_monitor", "U4"),
    cb("checkpoint", "U6", save_optim=True),
]
# Ten updates per epoch, with random points, random supernodes, dropped paths and accumulation.
DEMANDING = [
    "datasets.train.dataset_wrappers=[{kind: repeat, repetitions: 2}]",
    "model.latent.drop_path_rate=0.2",
    "trainer.max_batch_size=2",
    "trainer.track_every_n_updates=1",
    put("model.optim.schedule", SCHEDULE),
    put("trainer.early_stopper", cb("metric_early_stopper", "U1", metric_key="loss/online/total/U1", tolerance=9)),
    callbacks(*STATEFUL),
]
AUTO = ["--resume", "auto"]
EVERY_UPDATE = callbacks(
    cb("checkpoint", "U1", save_optim=True, keep_last=2, save_latest_weights=True, save_latest_optim=True)
)


def assert_same_run(run, unbroken):
    for read in (
        lambda r: r.weights(),
        lambda r: r.moments(),
        lambda r: r.weights(what="ema=0.9 model"),
        lambda r: r.weights("best_model.loss.test.total.ema"),
    ):
        assert_same(read(run), read(unbroken))
    assert run.results == unbroken.results
    states = [r.load("checkpoints/trainer cp=last.th")["callbacks"] for r in (run, unbroken)]
    assert_same(*(state.pop("ema") for state in states))
    assert states[0] == states[1]


@pytest.mark.parametrize("stop", [2, 7, 10, 12], ids=["warm-up", "mid-epoch", "end of epoch", "at an evaluation"])
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(lab, stop):
    unbroken = lab.train(*DEMANDING)
    assert unbroken.summary["skipped_updates/loss_spike"] > 0
    lab.train(*DEMANDING, f"trainer.stop_at_update={stop}", "--num_workers", 2, id="first")
    assert_same_run(lab.train(*DEMANDING, "--resume_stage_id", "first"), unbroken)
    assert_same_run(lab.train(*DEMANDING, *AUTO, "--num_workers", 1, id="first"), unbroken)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_and_batch_norm_resume_exactly(lab, precision):
    model = {"kind": "tests.kinds.Mlp", "dropout": 0.3, "norm": True, "optim": {"kind": "lion", "lr": 1}}
    arguments = [put("model", model), f"trainer.precision={precision}"]
    lab.train(*arguments, "trainer.stop_at_update=3", id="first")
    assert_same(lab.train(*arguments, *AUTO, id="first").weights(), lab.train(*arguments).weights())


def test_a_rollback_after_a_resume_returns_to_a_state_from_before_it(lab):
    arguments = [*faulty("nan", [6]), callbacks(cb("recover_from_latest_checkpoint", "U3"))]
    lab.train(*arguments, "trainer.stop_at_update=5", id="first")
    assert_same(lab.train(*arguments, "--resume_stage_id", "first").weights(), lab.train(*arguments).weights())


@pytest.mark.parametrize(("selector", "update"), [("E1", 5), ("U7", 7), ("S32", 8), ("E1_U6_S24", 6), ("latest", 10)])
def test_a_selector_means_one_set_of_files(lab, selector, update):
    saving = callbacks(cb("checkpoint", "U1", save_optim=True))
    first = lab.train(saving, id="first")
    run = lab.train(saving, "--resume_stage_id", "first", "--resume_checkpoint", selector)
    assert f"at update {update}" in run.output
    assert_same(run.weights(), first.weights())
    assert run.results == first.results


def test_resume_initializer_with_and_without_the_optimizer(lab):
    first = lab.train(callbacks(cb("checkpoint", "E1"), cb("checkpoint", "U3", save_optim=True)), id="first")
    node = {"kind": "resume_initializer", "stage_id": "first", "checkpoint": {"update": 3}}
    assert_same(lab.train(put("trainer.initializer", node)).weights(), first.weights())
    node |= {"checkpoint": {"epoch": 1}}
    assert "load_optim: false" in lab.train(put("trainer.initializer", node), status=1).output
    run = lab.train(
        put("trainer.initializer", node | {"load_optim": False}), callbacks(cb("checkpoint", "E1", save_optim=True))
    )
    assert {float(value) for (_, _, name), value in run.moments().items() if name == "step"} == {5}


def test_a_resume_reads_no_consumed_sample(lab):
    trainer = {"kind": "cfd_simformer_trainer", "max_epochs": 1, "effective_batch_size": 4}
    arguments = [
        put("datasets", {"train": {"kind": "tests.kinds.Line", "size": 40, "log": "reads"}}),
        scaling(1),
        put("trainer", trainer),
    ]
    lab.train(*arguments, "trainer.stop_at_update=9", id="first")
    (lab.folder / "reads").unlink()
    lab.train(*arguments, *AUTO, id="first")
    assert [line.split()[1] for line in (lab.folder / "reads").read_text().splitlines()] == ["36", "37", "38", "39"]


@pytest.mark.parametrize("change", ["seed=1", "trainer.effective_batch_size=2", "vars.flows.max_num_timesteps=5"])
def test_other_batches_are_refused_within_an_epoch_and_allowed_between_two(lab, change):
    lab.train(callbacks(cb("checkpoint", "U1", save_optim=True)), id="first")
    resume = [change, "--resume_stage_id", "first", "--resume_checkpoint"]
    assert "cannot continue" in lab.train(*resume, "U7", status=1).output
    run = lab.train(*resume, "E1")
    assert "from the end of epoch 1" in run.output and run.summary["epoch"] == 2


def test_one_command_starts_continues_and_then_does_nothing(lab):
    arguments = [*faulty("SIGTERM", [3]), *AUTO]
    assert "to continue: eddyform train --hp" in lab.train(*arguments, id="a", status=75).output
    run = lab.train(*arguments, id="a")
    assert_same(run.weights(), lab.train().weights())
    before = {path: path.stat().st_mtime_ns for path in run.root.rglob("*") if path.is_file()}
    assert "nothing to do" in lab.train(*arguments, id="a").output
    assert {path: path.stat().st_mtime_ns for path in run.root.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["trainer.stop_at_update=3"], 0), *((faulty(name, [3]), 75) for name in ("SIGINT", "SIGUSR1"))],
)
def test_the_printed_command_continues_the_run(lab, arguments, status):
    found, output = lab.main("train", "--hp", lab.file, "--accelerator", "cpu", "--name", "it's $mine", *arguments)
    assert found == status
    (root,) = lab.folder.glob("outputs/s/*")
    assert lab.run(root.name).load("checkpoints/trainer cp=latest.th")["update"] == 3
    assert lab.main(*shlex.split(re.search("to continue: eddyform (.*)", output)[1]))[0] == 0
    assert_same(lab.run(root.name).weights(), lab.train().weights())


def test_a_stopped_run_stays_at_its_stop_until_that_is_lifted(lab):
    lab.train("trainer.stop_at_epoch=1", *AUTO, id="a")
    run = lab.train("trainer.stop_at_epoch=1", *AUTO, id="a")
    assert "has reached its stop" in run.output and run.yaml("status.yaml")["update"] == 5


def test_a_crash_resumes_from_the_wall_clock_checkpoint_or_from_the_start(lab):
    unbroken = lab.train()
    for stage_id, minutes, notice in (("a", 1e-9, "at update 7"), ("b", 30, "starts again")):
        crashed = lab.train(
            *faulty("crash", [8]), f"trainer.checkpoint_every_n_minutes={minutes}", id=stage_id, status=1
        )
        assert "the solver exploded" in (crashed.root / "log.txt").read_text()
        run = lab.train(*AUTO, id=stage_id)
        assert notice in run.output and run.results == unbroken.results
        assert_same(run.weights(), unbroken.weights())


def test_a_signal_abandons_an_evaluation_which_is_then_repeated(lab):
    arguments = [
        callbacks(cb("tests.kinds.Witness", "E1", dataset_key="test", file="seen"), cb("debug_monitor", "E1")),
        *AUTO,
    ]
    (lab.folder / "slow").touch()
    child = lab.start("a", *arguments, "--num_workers", 2)
    wait_for((lab.folder / "seen").exists)
    assert "another job is running" in lab.train(*arguments, id="a", status=1).output
    os.killpg(child.pid, signal.SIGTERM)  # the workers get it too, as under SLURM
    stopped = lab.finish(child, "a", status=75)
    assert len((lab.folder / "seen").read_text().splitlines()) == 4  # it did not sit out the first of four batches
    assert stopped.curve("witness/seen") == {} and not lab.left_behind(child)
    (lab.folder / "slow").unlink()
    run, unbroken = lab.train(*arguments, id="a"), lab.train(*arguments)
    assert run.curve("witness/seen") == {5: 7, 10: 7} and run.results == unbroken.results


def test_a_truncated_checkpoint_gives_way_to_the_one_before(lab):
    first = lab.train(EVERY_UPDATE, *faulty("crash", [8]), id="a", status=1)
    for name in ("resume.th", "*.latent cp=latest model.th", "*.encoder cp=E1_U7_S28 optim.th"):
        (file,) = first.root.glob(f"checkpoints/{name}")
        file.write_bytes(file.read_bytes()[:-100])
    run = lab.train(EVERY_UPDATE, *AUTO, id="a")
    assert run.output.count("passing over a checkpoint") == 3 and "at update 6" in run.output
    assert_same(run.weights(), lab.train().weights())


def test_a_run_whose_only_checkpoint_is_damaged_is_not_overwritten(lab):
    first = lab.train(*faulty("SIGTERM", [7]), id="a", status=75)
    for file in first.root.glob("checkpoints/*"):
        file.write_bytes(b"")
    assert "choose another --stage_id" in lab.train(*AUTO, id="a", status=1).output
    assert list(first.curve("loss/online/total/E1")) == [5]


def test_a_full_disk_costs_no_checkpoint(lab, monkeypatch):
    fsync = os.fsync

    def full(descriptor):
        if "decoder cp=E0_U4_S16 model" in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        first = lab.train(EVERY_UPDATE, id="a", status=1)
    assert "No space left on device. Earlier checkpoints are intact" in first.output
    assert first.tags() == {"E0_U2_S8", "E0_U3_S12", "latest"} and not list(first.root.glob("checkpoints/*U4*"))
    assert_same(lab.train(EVERY_UPDATE, *AUTO, id="a").weights(), lab.train().weights())


def test_a_kill_in_the_middle_of_saving(lab):
    (lab.folder / "dying.py").write_text(
        "import os, pathlib, signal\nfrom eddyform import Callback\n"
        "class Dying(Callback):\n"
        "    def on_interval(self, ctx):\n"
        "        replace = pathlib.Path.replace\n"
        "        def dying(path, target):\n"
        "            if 'latent cp=latest model' in path.name: os.kill(os.getpid(), signal.SIGKILL)\n"
        "            return replace(path, target)\n"
        "        pathlib.Path.replace = dying\n"
    )
    latest = cb("checkpoint", "U1", save_weights=False, save_latest_weights=True, save_latest_optim=True)
    killed = lab.finish(lab.start("a", callbacks(latest, cb("dying.Dying", "U4"))), "a", status=-9)
    moments = {
        killed.load(f"checkpoints/*.{part} cp=latest model.th")["abs_ckpt"]["update"] for part in ("encoder", "latent")
    }
    assert moments == {3, 4}
    assert "running, or killed" in (lab.main("report", killed.root), (killed.root / "report.html").read_text())[1]
    run = lab.train(callbacks(latest), *AUTO, id="a")
    assert "at update 4" in run.output and not list(run.root.glob("checkpoints/*.partial"))
    assert_same(run.weights(), lab.train().weights())


def test_every_file_opens_without_an_allow_list_and_has_a_version(lab):
    nodes = [cb("offline_pred", "E1", dataset_key="test"), cb("offline_cfd_rollout", "E1", dataset_key="roll")]
    nodes += [
        cb("offline_loss", "E1", dataset_key="test", save_losses=True),
        *STATEFUL,
        cb("gradient_spike_monitor", factor=1e9),
    ]
    run = lab.train("trainer.precision=fp16", "trainer.stop_at_update=9", callbacks(*nodes))
    files = list(run.root.rglob("*.th"))
    assert {file.parent.name for file in files} == {"checkpoints", "pred", "rollout", "losses"}
    assert {torch.load(file, weights_only=True)["format_version"] for file in files} == {1}


class _Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("contents", "expected"), [({"x": _Trap()}, "could run code"), ({"format_version": 2}, "Upgrade")]
)
def test_a_foreign_checkpoint_is_refused_and_runs_no_code(lab, contents, expected):
    first = lab.train(callbacks(cb("checkpoint", "E1", save_optim=True)), id="first")
    torch.save(contents, first.root / "checkpoints/trainer cp=E1_U5_S20.th")
    assert expected in lab.train("--resume_stage_id", "first", "--resume_checkpoint", "E1", status=1).output
    assert not (lab.folder / "sprung").exists()


def test_a_run_folder_of_format_1_resumes(lab):
    """Never regenerate this fixture: it stands for what users have on their disks."""
    stored = ROOT / "tests/fixtures/format1"
    shutil.copytree(stored / "stopped", lab.run("old").root)
    run = lab.train(*(stored / "arguments.txt").read_text().splitlines(), *AUTO, id="old")
    expected = torch.load(stored / "final.th", weights_only=True)
    assert distance(expected["weights"], run.weights()) < 1e-4
    assert distance(expected["average"], run.weights(what="ema=0.9 model")) < 1e-4
    assert run.curve("loss/online/total/E1") == pytest.approx(expected["curve"], rel=1e-4)


def test_a_finished_run_can_be_made_longer(lab):
    lab.train(callbacks(cb("checkpoint", "E1", save_optim=True)), id="first")
    assert_same(lab.train(*updates(13), "--resume_stage_id", "first").weights(), lab.train(*updates(13)).weights())
