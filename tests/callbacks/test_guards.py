import pytest

from tests.support.lab import SGD, assert_same, callbacks, cb, distance, faulty, put, scripted, updates

SPY = cb("tests.support.kinds.Spy")
WATCHED = [cb("ema", "U1", target_factors=[0.5]), cb("checkpoint", "U1", save_optim=True)]


def tag(update):
    return f"E{update // 5}_U{update}_S{4 * update}"


def state(run, update):
    return run.weights(tag(update)), run.moments(tag(update)), run.weights(tag(update), "ema=0.5 model")


def applied(run, count):
    seen = [run.load(f"spy/{update}_0.th") for update in range(1, count + 1)]
    return [distance(each["before"], each["after"]) > 0 for each in seen]


@pytest.mark.parametrize("fault", ["nan", "inf", "nan_gradient"])
def test_a_skipped_update_leaves_weights_optimizer_and_average_untouched(lab, fault):
    run = lab.train(*faulty(fault, [3]), *updates(5), callbacks(cb("skip_nan_loss"), *WATCHED))
    assert_same(state(run, 3), state(run, 2))
    assert all(distance(after, before) > 0 for after, before in zip(state(run, 4), state(run, 3), strict=True))
    assert run.summary["skipped_updates/not_finite"] == 1 and run.summary["loss/online/total/E1"] < 10


def test_too_many_skips_in_a_row_fail_the_run(lab):
    guard = callbacks(cb("skip_nan_loss", max_skipped_updates_in_a_row=2))
    lab.train(*faulty("nan", [2, 3, 5, 6]), guard)
    assert "gives up after 2 skipped updates" in lab.train(*faulty("nan", [2, 3, 4]), guard, status=1).output


def test_spikes_are_skipped_and_stay_out_of_the_baseline(lab):
    guard = cb("skip_loss_spikes", queue_size=2, tolerance_factor=0.5)
    run = lab.train(*scripted([1, 3, 2.9, 50, 5, 4.4, 1]), callbacks(guard, SPY))
    assert applied(run, 7) == [True, True, True, False, False, True, True]


def test_kill_on_loss_spike(lab):
    guard = callbacks(cb("kill_on_loss_spike", "U1", recovery_tolerance=2))
    assert "spiked to 11" in lab.train(*scripted([1, 9, 9, 9, 11, 5, 0.5, 2, 2, 2]), guard).output
    run = lab.train(*scripted([1, 11, 5, 1.5, 0.5]), guard, status=1)
    assert "is still 1.5 after 2 more intervals" in run.output


@pytest.mark.parametrize("fault", ["nan", "spike", "nan_gradient"])
def test_a_rollback_restores_weights_optimizer_and_average(lab, fault):
    guard = cb("recover_from_latest_checkpoint", "U2", save_discarded_checkpoints=True)
    run = lab.train(*faulty(fault, [4]), *updates(5), callbacks(guard, SPY, *WATCHED))
    good, after = state(run, 2), run.load("spy/5_0.th")
    assert_same(after["before"], {name: good[0][name] for name in after["before"]})
    assert {float(value) for (_, _, name), value in run.moments(tag(5)).items() if name == "step"} == {3}
    name = "decoder.pred.proj.weight"
    assert_same(state(run, 5)[2][name], good[2][name].lerp(after["after"][name], 0.5))
    assert run.curve("recoveries") == {2: 0, 4: 1}
    assert tag(4) not in run.tags() and f"discarded.{tag(4)}" in run.tags()


def test_recovery_works_from_the_start_and_at_the_end_and_has_a_limit(lab):
    guard = callbacks(cb("recover_from_latest_checkpoint", "U2", max_num_recoveries=2))
    run = lab.train(*faulty("nan", [1, 5]), *updates(5), guard)
    assert all(value.isfinite().all() for value in run.weights().values())
    assert "after 2 recoveries" in lab.train(*faulty("nan", [1, 3, 5]), guard, status=1).output


def test_nan_monitor_names_the_first_module(lab):
    poison = cb("tests.support.kinds.Poison", at=3, parameter="latent.blocks.0.mlp.fc1.weight")
    output = lab.train(callbacks(cb("nan_monitor"), poison), status=1).output
    assert "in update 3, the output of latent.blocks.0.mlp.fc1 (Linear) is not finite" in output
    assert "weight: absmax nan" in output and "latent.blocks.0.mlp.fc1 input: absmax" in output
    output = lab.train(*faulty("nan_gradient", [2]), callbacks(cb("nan_monitor")), status=1).output
    assert "in update 2, the gradient of decoder.pred.proj.bias is not finite" in output


def test_gradient_spike_monitor_names_the_module(lab):
    monitor = callbacks(cb("gradient_spike_monitor", factor=100))
    lab.train(SGD, monitor)
    output = lab.train(SGD, *faulty("huge_gradient", [6]), monitor, status=1).output
    assert "in update 6, the gradient of decoder.pred.proj spiked" in output


def series(values, **keys):
    return cb("tests.support.kinds.Series", "U1", key="score", values=list(map(str, values)), **keys)


@pytest.mark.parametrize(("keys", "end"), [({}, 5), ({"mode": "max"}, 3)])
def test_metric_early_stopper_counts_checks_without_strict_improvement(lab, keys, end):
    stopper = put("trainer.early_stopper", cb("metric_early_stopper", "U1", metric_key="score", tolerance=2, **keys))
    run = lab.train(stopper, callbacks(series([5, 5, 4, 4, "nan", 1, 1, 1, 1, 1])))
    assert (run.yaml("status.yaml")["update"], run.yaml("status.yaml")["state"]) == (end, "finished")
    assert run.load("checkpoints/trainer cp=last.th")["update"] == end


def test_loss_divergence_early_stopper(lab):
    node = cb("loss_divergence_early_stopper", "U1", reference_window=2, tolerance_window=2, tolerance_factor=2)
    run = lab.train(*scripted([1, 1, 1, 2.9, 2, 9, 9, 9]), put("trainer.early_stopper", node))
    assert run.yaml("status.yaml")["update"] == 5  # (2.9 + 2) / 2 against (1 + 1) / 2; one earlier it was 1.95


def test_best_checkpoint_and_its_tolerances(lab):
    best = cb("best_checkpoint", "U1", metric_key="score", tolerances=[1, 2, 3], save_frozen_weights=False)
    run = lab.train(
        "model.encoder.is_frozen=true", callbacks(best, series([9, 8, 8, 7, 7.5, 7.2, 3, "nan", 4, 5]), SPY)
    )
    for suffix, update in (("", 7), (".tolerance1", 2), (".tolerance2", 4), (".tolerance3", 7)):
        weights, name = run.weights(f"best_model.score{suffix}"), "decoder.pred.proj.weight"
        assert_same(weights[name], run.load(f"spy/{update}_0.th")["after"][name])
        assert not any(name.startswith("encoder") for name in weights)


def test_checkpoint_tags_and_pruning(lab):
    nodes = [cb("checkpoint", "U1", keep_last=2), cb("checkpoint", "U4", save_latest_weights=True, model_name="latent")]
    run = lab.train(callbacks(*nodes))
    assert run.tags() == {tag(4), tag(8), tag(9), tag(10), "latest", "last"}
    stored = run.load("checkpoints/* cp=latest model.th")
    assert stored["ctor_kwargs"] == run.yaml("hp_resolved.yaml")["model"]["latent"]
    assert (stored["abs_ckpt"], stored["ckpt"]) == ({"epoch": 1, "update": 8, "sample": 32}, "latest")
    assert "will need about" in run.output


def test_the_average_follows_its_formula(lab):
    run = lab.train(
        *updates(4), callbacks(SPY, cb("ema", "U4", target_factors=[0.9], model_paths=["latent", "decoder.pred"]))
    )
    for path, name in (("latent", "input_proj.proj.weight"), ("decoder.pred", "proj.bias")):
        expected = run.load("spy/1_0.th")["before"][f"{path}.{name}"].double()
        for update in range(1, 5):
            expected = 0.9 * expected + 0.1 * run.load(f"spy/{update}_0.th")["after"][f"{path}.{name}"]
        stored = run.load(f"checkpoints/cfd_simformer_model.{path} cp={tag(4)} ema=0.9 model.th")["state_dict"]
        assert stored[name].flatten().tolist() == pytest.approx(expected.flatten().tolist(), abs=1e-6)


def test_a_skipped_update_leaves_batch_statistics_untouched(lab):
    model = put("model", {"kind": "tests.support.kinds.Mlp", "norm": True, "optim": {"kind": "sgd", "lr": 1}})
    run = lab.train(model, *faulty("nan", [3]), *updates(3), callbacks(cb("skip_nan_loss"), cb("checkpoint", "U1")))
    assert_same(run.weights(tag(3)), run.weights(tag(2)))
    assert run.weights(tag(2))["norm.num_batches_tracked"] == 2


def test_spoilt_weights_that_await_a_rollback_replace_and_prune_nothing(lab):
    nodes = callbacks(cb("recover_from_latest_checkpoint", "E2"), cb("checkpoint", "U1", keep_last=1))
    arguments = [*faulty("nan", [4]), nodes, "--resume", "auto"]
    assert lab.train(*arguments, "trainer.stop_at_update=6", id="a").tags() == {tag(3), "latest"}
    assert all(value.isfinite().all() for value in lab.train(*arguments, id="a").weights().values())
