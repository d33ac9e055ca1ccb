"""The model multiplies the newest frame by a factor, so every score has a closed form in the raw files."""

import gc
import math
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from eddyform.callbacks import latent_probe
from eddyform.callbacks.latent_probe import probe_scores
from eddyform.tasks.rollout import RolloutSettings
from tests.support.lab import TEST_CASES, assert_same, callbacks, cb, put, scaling, updates

FIELDS = ("ux", "uy", "p")


def evaluate(lab, *nodes, factor=0.8, extra=()):
    return lab.train(scaling(factor), "trainer.max_epochs=0", callbacks(*nodes), *extra)


def on_rollouts(kind, **keys):
    return cb(kind, "E1", dataset_key="roll", **keys)


def rollouts(lab, factor):
    """(prediction, truth), [T, N, C] each, for every test case."""
    cases = [lab.normalised(case) for case in TEST_CASES]
    return [(frames[0] * factor ** np.arange(1, 6)[:, None, None], frames[1:]) for frames in cases]


def one_step_losses(lab, factor):
    return [np.mean((factor * f[t] - f[t + 1]) ** 2) for f in map(lab.normalised, TEST_CASES) for t in range(5)]


def test_offline_loss(lab):
    node = cb("offline_loss", "E1", dataset_key="test", save_losses=True, output_patterns_to_log=["x_hat/gt1"])
    run = lab.train(scaling(0.8), "trainer.max_epochs=1", callbacks(node))
    summary, expected = run.summary, one_step_losses(lab, 0.8)
    assert summary["loss/test/total"] == pytest.approx(np.mean(expected), rel=1e-5)
    assert summary["baseline/test/persistence"] == pytest.approx(np.mean(one_step_losses(lab, 1)), rel=1e-5)
    assert summary["lossdiff/test/x_hat"] == pytest.approx(summary["loss/test/x_hat"] - summary["loss/online/x_hat/E1"])
    np.testing.assert_allclose(run.load("losses/test_E1_U5_S20.th")["total"], expected, rtol=1e-4)
    large = [np.mean((0.8 * f[t] - f[t + 1]) ** 2 > 1) for f in map(lab.normalised, TEST_CASES) for t in range(5)]
    assert summary["loss_stats/x_hat/gt1/test"] == pytest.approx(np.mean(large))


def test_offline_pred(lab):
    stored = evaluate(lab, cb("offline_pred", "E1", dataset_key="test")).load("pred/test_E0_U0_S0.th")
    frames = [(f[t], f[t + 1]) for f in map(lab.normalised, TEST_CASES) for t in range(5)]
    for prediction, target, (now, later) in zip(stored["prediction"], stored["target"], frames, strict=True):
        np.testing.assert_allclose(prediction, 0.8 * now, atol=1e-5)
        np.testing.assert_allclose(target, later, atol=1e-5)
    np.testing.assert_allclose(stored["normalizer"]["std"], lab.moments()[1])


def correlation(a, b, axis):
    a, b = a - a.mean(axis, keepdims=True), b - b.mean(axis, keepdims=True)
    return (a * b).mean(axis) / (a.std(axis) * b.std(axis))


def first_drop(curve, threshold):
    return next((step for step, value in enumerate(curve) if value < threshold), len(curve))


def test_correlations_and_their_times(lab):
    run = evaluate(lab, on_rollouts("offline_correlation_time", batch_size=2))
    summary, pairs = run.summary, rollouts(lab, 0.8)
    spatial = np.array([correlation(p, y, 1) for p, y in pairs])
    channel = np.array([correlation(p, y, 2).mean(axis=1) for p, y in pairs])
    pooled = np.mean([correlation(p, y, (1, 2)) for p, y in pairs], axis=0)
    expected = {
        "spatial_correlation/roll": spatial.mean(),
        "spatial_correlation/roll/uy": spatial[..., 1].mean(),
        "correlation/roll": channel.mean(),
        "pdearena_correlation/roll": pooled.mean(),
        "pdearena_correlation_time/thresh09/roll": (pooled > 0.9).sum(),
        "baseline/roll/persistence/spatial_correlation": spatial.mean(),
    }
    for digit in range(1, 10):
        curves = {"correlation_time/{}/roll": channel, "spatial_correlation_time/{}/roll": spatial.mean(axis=2)}
        for key, rows in (curves | {"spatial_correlation_time/{}/roll/p": spatial[..., 2]}).items():
            expected[key.format(f"thresh0{digit}")] = np.mean([first_drop(row, digit / 10) for row in rows])
    assert {key: summary[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert len({expected[f"spatial_correlation_time/thresh0{digit}/roll"] for digit in range(1, 10)}) > 2
    assert "spatial_correlation/roll/max" in summary and "rollout/roll/mse/p/physical/min" in summary
    stored = run.yaml("curves/roll.yaml")["curves"]["spatial correlation"]["model"]
    assert stored == pytest.approx(spatial.mean(axis=(0, 2)), abs=1e-4)


def test_rollout_errors_in_both_units_with_the_log_clamp_undone(lab):
    clamped = ["vars.flows.clamp=0", "vars.flows.clamp_mode=log"]
    summary = evaluate(lab, on_rollouts("offline_correlation_time"), extra=clamped).summary
    mean, std = lab.moments()
    compressed = [np.sign(f) * np.log1p(np.abs(f)) for f in map(lab.normalised, TEST_CASES)]
    for prefix, factor in (("rollout/roll", 0.8), ("baseline/roll/persistence/rollout", 1.0)):
        pairs = [(f[0] * factor ** np.arange(1, 6)[:, None, None], f[1:]) for f in compressed]
        physical = [[np.sign(v) * np.expm1(np.abs(v)) * std + mean for v in pair] for pair in pairs]
        for unit, cases in (("normalized", pairs), ("physical", physical)):
            for name, formula in {
                "mse": lambda p, y: ((p - y) ** 2).mean(1),
                "mae": lambda p, y: np.abs(p - y).mean(1),
                "relative_l2": lambda p, y: np.linalg.norm(p - y, axis=1) / np.linalg.norm(y, axis=1),
                "vrmse": lambda p, y: np.sqrt(((p - y) ** 2).mean(1) / (y.var(1, ddof=1) + 1e-7)),
            }.items():
                by_field = np.mean([formula(*pair) for pair in cases], axis=(0, 1))
                found = [summary[f"{prefix}/{name}/{field}/{unit}"] for field in (*FIELDS, "overall")]
                assert found == pytest.approx([*by_field, by_field.mean()], rel=1e-4)
    assert summary["baseline/roll/persistence"] == pytest.approx(np.mean([np.mean((p - y) ** 2) for p, y in pairs]))


def test_a_diverging_rollout_gives_a_finite_time_and_a_warning(lab):
    nodes = [on_rollouts(kind) for kind in ("offline_correlation_time", "offline_rollout_mesh_gif")]
    run = evaluate(lab, *nodes, factor=1e15)  # the third frame overflows
    assert "100% of the rollouts diverged" in run.output
    assert run.summary["spatial_correlation_time/thresh01/roll"] == 2
    assert (run.summary["rollout/roll/diverged"], run.summary["loss/roll/rollout"]) == (1, math.inf)


@pytest.mark.parametrize("kind", ["offline_cfd_rollout_mesh_loss", "offline_rollout_mesh_loss"])
def test_delta_is_labelled_with_its_true_horizon(lab, kind):
    summary = evaluate(lab, on_rollouts(kind), on_rollouts(kind, num_rollout_timesteps=3)).summary
    for steps in (3, 5):
        expected = np.mean([np.abs(p - y)[:steps].mean() for p, y in rollouts(lab, 0.8)])
        assert summary[f"delta/roll/0to{steps}/overall/normalized"] == pytest.approx(expected, rel=1e-5)


def test_long_rollouts_also_report_their_first_steps(lab):
    real = ["vars.flows={kind: cfd_dataset, version: openfoam_sample, num_input_points: 50, num_supernodes: 6}"]
    summary = evaluate(lab, on_rollouts("offline_rollout_mesh_loss"), factor=1, extra=real).summary
    horizons = {key.split("/")[2] for key in summary if key.startswith("delta/")}
    assert horizons == {"0to10", "0to20", "0to39"}
    assert summary["delta/roll/0to10/p/physical"] == summary["baseline/roll/persistence/delta/0to10/p/physical"]


def test_rollout_tensors(lab):
    run = evaluate(lab, on_rollouts("offline_cfd_rollout", batch_size=2, rollout_kwargs={"clip": 0.5}))
    for index, (prediction, truth) in enumerate(rollouts(lab, 0.8)):
        stored = run.load(f"rollout/roll_sample{index}_E0_U0_S0.th")
        np.testing.assert_allclose(stored["target"].permute(2, 0, 1), truth, atol=1e-5)
        np.testing.assert_allclose(stored["first_frame"] * 0.8, prediction[0], atol=1e-5)
        np.testing.assert_allclose(stored["prediction"][..., 0], prediction[0], atol=1e-5)
        np.testing.assert_allclose(stored["prediction"][..., 1], prediction[1].clip(-0.5, 0.5), atol=1e-5)


@pytest.mark.parametrize("kind", ["offline_cfd_rollout_mesh_gif", "offline_rollout_mesh_gif"])
def test_the_gif_has_one_colour_scale_for_both_panels_and_all_frames(lab, kind):
    one_step_behind = {"teacher_forcing": True}
    run = evaluate(
        lab, on_rollouts(kind, resolution=[100, 200], max_samples=2, rollout_kwargs=one_step_behind), factor=1
    )
    assert len(list(run.root.glob("rollout/*.gif"))) == 2
    panels = []
    with Image.open(run.root / "rollout/roll_teacher_forced_sample1_speed_E0_U0_S0.gif") as gif:
        for frame in range(gif.n_frames):
            gif.seek(frame)
            panels.append([np.asarray(gif.convert("RGB"))[54:154, left : left + 200] for left in (16, 248)])
    assert len(panels) == 5
    for (truth, _), (next_truth, next_prediction) in zip(panels, panels[1:], strict=False):  # noqa: RUF007
        assert np.array_equal(next_prediction, truth) and not np.array_equal(next_truth, truth)


def test_rollout_mesh_with_teacher_forcing_movement_and_pictures(lab):
    files = {"save_gif": True, "save_pngs": True, "save_plots": True, "visualize_pressure": True, "max_samples": 1}
    node = on_rollouts("offline_rollout_mesh", use_teacher_forcing=True, resolution=40, duration_per_frame=70, **files)
    run = evaluate(lab, node, on_rollouts("offline_rollout_mesh"))
    forced = np.mean([np.abs(0.8 * f[:-1] - f[1:]).mean() for f in map(lab.normalised, TEST_CASES)])
    for name in ("normalized", "normalized_masked"):
        assert run.summary[f"delta/roll/0to5/overall/{name}/teacher_forced"] == pytest.approx(forced, rel=1e-5)
    movement = np.mean([np.abs(p * (1 - 1 / 0.8) * lab.moments()[1]).mean() for p, _ in rollouts(lab, 0.8)])
    assert run.summary["movement/roll/0to5/physical"] == pytest.approx(movement, rel=1e-4)
    found = Counter(path.suffix for path in run.root.glob("rollout/**/*.*"))
    assert found == {".gif": 2, ".png": 2 * 5 + 2}
    with Image.open(next(run.root.glob("rollout/*_p_*.gif"))) as gif:
        assert gif.info["duration"] == 70


def test_rollout_speed_leaves_out_the_warm_up(lab, monkeypatch):
    calls = lab.folder / "calls"
    monkeypatch.setenv("CALL_LOG", str(calls))
    # A clock that moves one second with each call of the model.
    monkeypatch.setattr("time.perf_counter", lambda: len(calls.read_text().split()) if calls.exists() else 0)
    summary = evaluate(lab, on_rollouts("offline_rollout_speed", batch_size=3)).summary
    assert summary["profiling/rollout_seconds/roll"] == pytest.approx(5 / 3)
    assert len(calls.read_text().split()) == 5 + 2


def test_callbacks_on_one_dataset_and_stepper_share_a_rollout(lab, monkeypatch):
    monkeypatch.setenv("CALL_LOG", str(lab.folder / "calls"))
    kinds = ("offline_correlation_time", "offline_rollout_mesh_loss", "offline_cfd_rollout")
    nodes = [on_rollouts(kind, num_rollout_timesteps=steps) for kind, steps in zip(kinds, (5, 2, 4), strict=True)]
    evaluate(lab, *nodes, on_rollouts(kinds[0], rollout_kwargs={"clip": 1}, label="clipped"))
    assert (lab.folder / "calls").read_text().split() == ["3"] * (5 + 5)


def test_scoring_a_rollout_keeps_no_frames(lab, monkeypatch):
    frames, alive = RolloutSettings.frames, []

    def counting(self, model, spec, batch, steps):
        for frame in frames(self, model, spec, batch, steps):
            tensors = (value for value in gc.get_objects() if type(value) is torch.Tensor)
            alive.append(sum(tensor.shape == frame.shape for tensor in tensors))
            yield frame

    monkeypatch.setattr(RolloutSettings, "frames", counting)
    evaluate(lab, *(on_rollouts(kind) for kind in ("offline_correlation_time", "offline_rollout_mesh")))
    assert len(alive) == 5 and len(set(alive[2:])) == 1


def test_the_latent_probe_labels_cases_and_sees_resampling(lab, monkeypatch):
    given = []
    monkeypatch.setattr(latent_probe, "probe_scores", lambda *seen: given.append(seen) or probe_scores(*seen))
    probe = cb("latent_probe", "E1", dataset_key="test", k=2, num_views=3)
    # With fixed points, all of them supernodes, there is nothing to resample.
    fixed = ["datasets.test.num_input_points=64", "datasets.test.seed=0", "datasets.test.num_supernodes=64"]
    fixed += ["datasets.test.num_input_timesteps=2", "trainer.radius_graph_max_num_neighbors=none"]
    same = lab.train("trainer.max_epochs=0", callbacks(probe), *fixed).summary
    assert same["probe/test/invariance"] == pytest.approx(1, abs=1e-9)
    latents, classes, k, temperature = given[0]
    assert (latents.shape, k, temperature) == ((15, 3, 8), 2, 0.07)
    inflows = [float(torch.load(lab.flows / f"tiny/case_{case}/U_init.th")) for case in TEST_CASES]
    assert classes.tolist() == [sorted(inflows).index(inflow) for inflow in inflows for _ in range(5)]
    assert same["probe/test/knn_accuracy"] == probe_scores(*given[0])["knn_accuracy"]
    assert lab.train("trainer.max_epochs=0", callbacks(probe)).summary["probe/test/invariance"] < 0.9999


def test_each_callback_gets_exactly_its_own_data_at_any_mix_of_intervals(lab):
    nodes = [
        cb("tests.support.kinds.Witness", "E1", dataset_key="roll", file="a"),
        cb("tests.support.kinds.Witness", "U4", dataset_key="test", file="b", batch_size=7),
        cb("tests.support.kinds.Witness", "S18", dataset_key="train", file="c", every_n_updates=2),
    ]
    lab.train("trainer.max_batch_size=2", "--num_workers", 2, callbacks(*nodes))
    for file, due, size, ndim in (("a", (5, 10), 3, 3), ("b", (4, 8, 10), 15, 2), ("c", (2, 4, 5, 6, 8, 9, 10), 20, 2)):
        assert (lab.folder / file).read_text().splitlines() == [f"{u} {i} {ndim}" for u in due for i in range(size)]


def test_evaluation_on_averaged_weights(lab):
    scoring = [cb("offline_loss", "U3", dataset_key="test", weights=weights) for weights in ("ema=0.5", "live")]
    arguments = [scaling(0.2, lr=0.05), *updates(6)]
    run = lab.train(*arguments, callbacks(cb("ema", target_factors=[0.5, 0.9]), *scoring))
    for key, what in (("loss/test/total/ema=0.5", "ema=0.5 model"), ("loss/test/total", "model")):
        factor = float(run.weights(what=what)["layer.weight"])
        assert run.summary[key] == pytest.approx(np.mean(one_step_losses(lab, factor)), rel=1e-5)
    assert run.summary["loss/test/total/ema=0.5"] != pytest.approx(run.summary["loss/test/total"], rel=1e-3)
    assert_same(run.weights(), lab.train(*arguments).weights())


def test_an_average_initialises_the_next_stage(lab):
    first = lab.train(callbacks(cb("ema", target_factors=[0.9])), id="first")
    node = {"kind": "previous_run_initializer", "stage_id": "first", "checkpoint": "last", "model_info": "ema=0.9"}
    start = lab.train(put("model.initializers", [node]), callbacks(cb("tests.support.kinds.Spy"))).load("spy/1_0.th")[
        "before"
    ]
    assert_same(start, {name: first.weights(what="ema=0.9 model")[name] for name in start})


def test_an_evaluation_run_never_passes_live_weights_off_as_the_average(lab):
    nodes = callbacks(cb("ema", target_factors=[0.9]), cb("offline_loss", "E1", dataset_key="test", weights="ema"))
    first, key = lab.train(nodes, id="first"), "loss/test/total/ema"
    loading = put(
        "model.initializers", [{"kind": "previous_run_initializer", "stage_id": "first", "checkpoint": "last"}]
    )
    assert "model_info: ema=0.9" in lab.train(nodes, loading, "trainer.max_epochs=0", status=1).output
    assert lab.train(nodes, "trainer.max_epochs=0", "--resume_stage_id", "first").summary[key] == first.summary[key]
