"""Callbacks that only observe."""

import os
import pty
import re
import sys

import numpy as np
import pytest
import torch

from eddyform.optim import indicators
from tests.support.lab import ROOT, assert_same, callbacks, cb, put, scaling, scripted, updates

SPY = cb("tests.support.kinds.Spy")
WEIGHT = "decoder.pred.proj.weight"


def test_online_loss_is_the_mean_of_each_interval(lab):
    run = lab.train(
        *scripted([1, 2, 3, 4, 5, 9]),
        "trainer.log_every_n_samples=12",
        callbacks(cb("online_loss", "U2", verbose=True)),
    )
    assert run.curve("loss/online/total/U2") == pytest.approx({2: 1.5, 4: 3.5, 6: 7})
    assert run.curve("loss/online/x_hat/S12") == pytest.approx({3: 2, 6: 6})
    assert "loss/online/total/U2: 3.5" in run.output


def test_update_output_and_num_supernodes(lab):
    nodes = [
        cb("update_output", "U1", patterns=["degree"]),
        cb("update_output", "U3", keys=["degree/input"], reduce="last", save_output=True),
        cb("num_supernodes", "U2"),
    ]
    run = lab.train(
        "trainer.radius_graph_r=1000", "trainer.radius_graph_max_num_neighbors=none", *updates(4), callbacks(*nodes)
    )
    # Every point is a neighbour, and the counts of a pair of samples add up to 30 + 60.
    assert run.curve("degree/input/U1") == pytest.approx(dict.fromkeys((1, 2, 3, 4), 45))
    assert (run.curve("num_nodes/U2"), run.curve("num_supernodes/U2")) == ({2: 45, 4: 45}, {2: 6, 4: 6})
    run = lab.train(*updates(4), callbacks(*nodes))
    each = run.curve("degree/input/U1")
    assert run.curve("degree/input/U3") == {3: each[3]} and each[2] != each[3]
    assert run.load("update_outputs/*.th")["values"].tolist() == pytest.approx([each[1], each[2], each[3]])


def test_the_tables(lab):
    run = lab.train("model.latent.is_frozen=true")
    summary, sizes = run.summary, {name: value.numel() for name, value in run.weights().items()}
    assert [summary[f"ds_stats/{key}/len"] for key in ("train", "test", "roll")] == [20, 15, 3]
    frozen = sum(size for name, size in sizes.items() if name.startswith("latent."))
    assert summary["param_count/latent.transformer_model/frozen"] == summary["param_count/total/frozen"] == frozen
    trained = sum(size for name, size in sizes.items() if name.endswith(("weight", "bias"))) - frozen
    assert summary["param_count/total/trainable"] == trained and f"{trained:,}" in run.output


def test_default_callbacks_can_be_switched_off(lab):
    run = lab.train("trainer.add_default_callbacks=false", "trainer.add_trainer_callbacks=false")
    assert run.records == [] and run.tags() == {"last"}


def test_progress_eta_and_train_time_follow_the_clock(lab, monkeypatch):
    (lab.folder / "ticking.py").write_text(
        "from eddyform import Dataset\nfrom tests.support.kinds import Line\nnow = [0.0]\n"
        "class Slow(Line):\n"
        "    def sample(self, index, draw):\n        now[0] += 0.5\n        return super().sample(index, draw)\n"
    )
    monkeypatch.syspath_prepend(lab.folder)
    import ticking

    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(f"time.{clock}", lambda: ticking.now[0])
    trainer = {
        "kind": "cfd_simformer_trainer",
        "max_epochs": 3,
        "effective_batch_size": 4,
        "callbacks": [cb("eta", "U4")],
    }
    run = lab.train(
        put("datasets", {"train": {"kind": "ticking.Slow", "size": 20}}), scaling(1), put("trainer", trainer)
    )
    assert re.search(r"epoch 1/3  update 5/15  sample 20/60  loss \S+  2 samples/s  0:00:20 left", run.output)
    assert "update 4/15  2 samples/s  0:00:22 left" in run.output
    assert run.curve("profiling/time_since_last_log/epoch") == {5: 10, 10: 10, 15: 10}
    assert run.curve("profiling/train_data_time/0/epoch") == {5: 2, 10: 2, 15: 2}
    assert (run.summary["profiling/train_data_time/0/total"], run.summary["profiler/data"]) == (30, 30)


@pytest.mark.slow
def test_a_terminal_gets_a_live_bar(lab):
    ours, theirs = pty.openpty()
    command = [
        sys.executable,
        ROOT / "main_train.py",
        *lab.arguments("x", callbacks(cb("tests.support.kinds.Pause", seconds=0.15))),
    ]
    child = lab.spawn(
        "sh",
        "-c",
        f'exec "$@" >/dev/fd/{theirs}',
        "sh",
        *command,
        pass_fds=[theirs],
        env=lab.env | {"TERM": "xterm", "COLUMNS": "120"},
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):  # noqa: PT012 - how a terminal reports its end
        while True:
            shown += os.read(ours, 4096)
    os.close(ours)
    lab.finish(child, "x")
    assert "━" in shown.decode() and re.search(r"update [1-46-9]/10", shown.decode())


def test_the_config_summary_and_curves_of_an_earlier_stage(lab):
    first = lab.train("seed=3", id="first")
    node = {"kind": "previous_run_initializer", "stage_id": "first", "checkpoint": "last"}
    run = lab.train(put("model.initializers", [node]), *updates(2), callbacks(cb("copy_previous_entries")))
    config, key = run.yaml("primitive/config.yaml")["s"], "loss/online/total/E1"
    assert config["seed"] == 3 and "device" not in config
    assert run.summary[f"s/{key}/min"] == first.summary[f"{key}/min"]
    assert not [key for key in run.summary if key.startswith("s/profil")]
    entries = run.yaml("primitive/entries.yaml")
    assert (entries[f"s/{key}"], entries["s/sample"][10]) == (first.curve(key), 40)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_gradient_weight_and_debug_monitors(lab, precision):
    nodes = [cb(f"{kind}_monitor", "U3") for kind in ("gradient", "weight", "debug")]
    run = lab.train(f"trainer.precision={precision}", *updates(4), callbacks(SPY, *nodes))
    seen = run.load("spy/3_0.th")
    for prefix, source in (("gradient", "gradients"), ("weight", "after"), ("param", "before")):
        values = seen[source][WEIGHT].double().numpy()
        expected = {"norm": np.linalg.norm(values), "absmax": np.abs(values).max(), "mean": np.abs(values).mean()}
        for name, value in (expected | ({} if prefix == "param" else {"std": values.std(ddof=1)})).items():
            assert run.curve(f"{prefix}/{WEIGHT}/{name}") == pytest.approx({3: value}, rel=1e-5)
    assert run.summary[f"gradient/{WEIGHT}/absmax"] < 10  # the loss scale is 65536


def test_indicator_monitor(lab):
    node = cb("indicator_monitor", "U1", include=["decoder.pred.*"], exclude=["*.bias"], histograms=True)
    run = lab.train(*updates(1), callbacks(SPY, node))
    seen = run.load("spy/1_0.th")
    gradient = seen["gradients"][WEIGHT].double().numpy()
    expected = {}
    sources = {
        "parameter": seen["after"][WEIGHT].numpy(),
        "gradient": gradient,
        "exp_avg": 0.1 * gradient,
        "exp_avg_sq": 0.001 * gradient**2,
    }
    for what, values in sources.items():
        numbers = {
            "mean": values.mean(),
            "absmean": np.abs(values).mean(),
            "rms": np.sqrt((values**2).mean()),
            "var": values.var(ddof=1),
        }
        expected |= {f"indicator/{what}/{WEIGHT}/{name}": value for name, value in numbers.items()}
    expected |= {f"indicator/step/{WEIGHT}/{name}": int(name != "var") for name in numbers}
    assert {k: v for k, v in run.summary.items() if k.startswith("indicator/")} == pytest.approx(expected, rel=1e-3)


def test_activation_monitor(lab):
    arguments = [scaling(0.5), "datasets.train.num_input_points=none", "trainer.effective_batch_size=20", *updates(2)]
    run = lab.train(*arguments, callbacks(cb("activation_monitor", "U2", model_paths=["layer"])))
    values = 0.5 * np.concatenate([lab.normalised(case)[:-1].ravel() for case in range(4)])
    expected = {"norm": np.linalg.norm(values), "avgnorm": np.abs(values).mean(), "absmax": np.abs(values).max()}
    for name, value in (
        expected | {"absmin": np.abs(values).min(), "mean": values.mean(), "std": values.std(ddof=1)}
    ).items():
        assert run.curve(f"act/layer/{name}") == pytest.approx({2: value}, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("kind", ["gradient", "weight", "debug", "indicator", "activation"])
def test_a_monitor_works_only_when_due_and_reads_the_device_once(lab, monkeypatch, kind):
    measured, reads = [], []
    absmax, mean = indicators.STATISTICS["absmax"], indicators.STATISTICS["mean"]
    monkeypatch.setitem(indicators.STATISTICS, "absmax", lambda values: measured.append(1) or absmax(values))
    monkeypatch.setitem(indicators.STATISTICS, "mean", lambda values: measured.append(1) or mean(values))
    for name in ("tolist", "item", "__float__", "__bool__", "cpu"):
        original = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda self, original=original: reads.append(1) or original(self))

    def cost(*nodes):
        measured.clear(), reads.clear()
        lab.train(*updates(4), callbacks(*nodes))
        return np.array([len(measured), len(reads)])

    cost()  # fills the cache of statistics
    plain, once, twice = cost(), cost(cb(f"{kind}_monitor", "U3")), cost(cb(f"{kind}_monitor", "U2"))
    assert (once - plain)[0] > 20 and (once - plain)[1] == 1
    assert (twice - plain).tolist() == (2 * (once - plain)).tolist()


def test_memory_monitor_counts_tensors_and_warns_of_a_leak(lab):
    monitor = cb("memory_monitor", "U1", patience=2)
    lab.train(*updates(4))  # fills the normaliser's cache, whose tensors would be counted too
    run = lab.train(*updates(4), callbacks(monitor, cb("tests.support.kinds.Leak")))
    assert np.diff(list(run.curve("memory/live_tensors").values())).tolist() == [1000] * 3
    assert "memory/live_tensors keeps growing" in run.output and run.summary["memory/process_gb"] > 0.1
    assert "live_tensors keeps growing" not in lab.train(*updates(4), callbacks(monitor)).output


def test_observers_do_not_change_the_weights(lab):
    noisy = ["model.latent.drop_path_rate=0.3", "trainer.max_batch_size=2"]
    nodes = [cb(f"{kind}_monitor", "U2") for kind in ("gradient", "weight", "debug", "indicator", "activation")]
    nodes += [cb("nan_monitor"), cb("ema", "E1", target_factors=[0.5]), cb("checkpoint", "U3")]
    nodes += [
        cb("offline_loss", "U3", dataset_key="train", weights="ema"),
        cb("latent_probe", "S12", dataset_key="test"),
    ]
    nodes += [cb("offline_correlation_time", "U4", dataset_key="roll", rollout_kwargs={"mode": "latent"})]
    assert_same(
        lab.train(*noisy, callbacks(*nodes)).weights(),
        lab.train(*noisy, "trainer.add_default_callbacks=false").weights(),
    )
