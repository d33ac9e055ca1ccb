import os
import re
import shlex
import signal

import numpy as np
import pytest

from eddyform.batch.spec import NORMALIZERS
from tests.support.lab import assert_same, callbacks, cb, faulty, put, scaling, updates, wait_for
from tests.support.simulations import OPTIM, on_waves, write_waves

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
    model = {"kind": "tests.support.kinds.Mlp", "dropout": 0.3, "norm": True, "optim": {"kind": "lion", "lr": 1}}
    arguments = [put("model", model), f"trainer.precision={precision}"]
    lab.train(*arguments, "trainer.stop_at_update=3", id="first")
    assert_same(lab.train(*arguments, *AUTO, id="first").weights(), lab.train(*arguments).weights())


def test_a_rollback_after_a_resume_returns_to_a_state_from_before_it(lab):
    arguments = [*faulty("nan", [6]), callbacks(cb("recover_from_latest_checkpoint", "U3"))]
    lab.train(*arguments, "trainer.stop_at_update=5", id="first")
    assert_same(lab.train(*arguments, "--resume_stage_id", "first").weights(), lab.train(*arguments).weights())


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
        put("datasets", {"train": {"kind": "tests.support.kinds.Line", "size": 40, "log": "reads"}}),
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


@pytest.mark.slow
def test_a_signal_abandons_an_evaluation_which_is_then_repeated(lab):
    arguments = [
        callbacks(cb("tests.support.kinds.Witness", "E1", dataset_key="test", file="seen"), cb("debug_monitor", "E1")),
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


def test_a_finished_run_can_be_made_longer(lab):
    lab.train(*faulty("SIGTERM", [2]), id="first", status=75)  # leaves an early `latest` behind
    lab.train(*AUTO, id="first")
    assert "at update 10" in lab.train("trainer.max_epochs=0", "--resume_stage_id", "first").output
    assert_same(lab.train(*updates(13), "--resume_stage_id", "first").weights(), lab.train(*updates(13)).weights())


@pytest.mark.parametrize("other", ["trainer.max_epochs=0", "--mindurationrun"])
def test_runs_of_another_purpose_do_not_share_a_folder(lab, other):
    first = lab.train(*faulty("SIGTERM", [7]), id="a", status=75)
    before = first.records
    assert "belongs to a training run" in lab.train(other, *AUTO, id="a", status=1).output
    assert (first.records, first.yaml("status.yaml")["state"]) == (before, "interrupted")
    lab.train(other, id="b")
    assert "needs another --stage_id" in lab.train(*AUTO, id="b", status=1).output


def test_a_smoke_test_continues_only_a_smoke_test(lab):
    lab.train(id="full")
    assert "has the full size" in lab.train("--testrun", "--resume_stage_id", "full", status=1).output
    lab.train("--testrun", "trainer.stop_at_update=3", id="small")
    assert_same(lab.train("--testrun", "--resume_stage_id", "small").weights(), lab.train("--testrun").weights())


def test_a_crash_in_the_last_evaluation_or_hook_does_not_cost_the_training(lab):
    arguments = [callbacks(cb("tests.support.kinds.Witness", "E2", dataset_key="test", file="seen")), *AUTO]
    unbroken = lab.train(*arguments)
    (lab.folder / "full").touch()
    assert "Give it a lower batch_size" in lab.train(*arguments, id="a", status=1).output
    (lab.folder / "full").unlink()
    run = lab.train(*arguments, id="a")
    assert "at update 10" in run.output and run.results == unbroken.results
    assert_same(
        lab.train(callbacks(cb("tests.support.kinds.Crash", "E2")), status=1).weights("rescued"), unbroken.weights()
    )


def test_a_callback_keeps_its_state_when_its_interval_changes(lab):
    def nodes(every):
        series = cb("tests.support.kinds.Series", "U1", key="score", values=list("5199999999"))
        return callbacks(
            series, cb("best_checkpoint", every, metric_key="score"), cb("ema", every, target_factors=[0.9])
        )

    lab.train(nodes("U2"), "trainer.stop_at_update=3", id="a")
    run = lab.train(nodes("U4"), *AUTO, id="a")
    assert run.load("checkpoints/trainer cp=best_model.score.th")["update"] == 2
    assert_same(run.weights(what="ema=0.9 model"), lab.train(nodes("U4")).weights(what="ema=0.9 model"))


def test_other_normalisation_is_refused_on_a_resume_and_pointed_out_to_a_later_stage(lab):
    lab.train("trainer.stop_at_epoch=1", id="first")
    fewer = "vars.flows.split_sizes=[2, 2, 3]"
    assert "normalised differently" in lab.train(fewer, "--resume_stage_id", "first", status=1).output
    loading = put(
        "model.initializers", [{"kind": "previous_run_initializer", "stage_id": "first", "checkpoint": "last"}]
    )
    mean, std = re.search(
        r"give the datasets mean: (\[.*?\]), std: (\[.*?\])", lab.train(fewer, loading).output
    ).groups()
    assert (
        "normalised differently"
        not in lab.train(fewer, loading, f"vars.flows.mean={mean}", f"vars.flows.std={std}").output
    )


@pytest.mark.parametrize("change", ["amsgrad=true", "kind=adamax", "kind=lion"])
def test_another_optimizer_cannot_take_over_the_state(lab, change):
    lab.train("trainer.stop_at_update=1", id="first")
    output = lab.train(f"model.optim.{change}", "--resume_stage_id", "first", status=1).output
    assert "load_optim: false" in output and "Traceback" not in output


def test_a_resumed_run_keeps_its_stored_units_and_refuses_changed_cases(lab):
    folder = write_waves(lab.folder / "waves", frames=1)
    model = {"kind": "mlp_model", "dim": 4, "optim": OPTIM}
    arguments = [*on_waves(folder, model, steady=True, split_sizes=None), callbacks()]
    first = lab.train(*arguments, "trainer.stop_at_update=2", id="first")
    arguments += ["--resume_stage_id", "first"]

    assert "under datasets.train.scales" in lab.train(*arguments, "datasets.train.scales={U: speed}", status=1).output
    arrays = dict(np.load(folder / "case_1.npz"))
    for name in ("p", "speed"):
        np.savez(folder / "case_1.npz", **arrays | {name: arrays[name] / 1000})
        assert "hold other numbers than it was trained on" in lab.train(*arguments, status=1).output

    write_waves(folder, frames=1, cases=8)
    grown = lab.train(*arguments, "trainer.max_updates=7")
    assert len(grown.yaml("primitive/data.yaml")["train"]["cases"]) == 6
    before, after = (run.load("checkpoints/* cp=last model.th")["spec"] for run in (first, grown))
    assert all(after[key] == before[key] for key in (*NORMALIZERS, "bounds", "ranges", "radius"))
