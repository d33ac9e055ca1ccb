import numpy as np
import pytest
import torch

from tests.support.lab import (
    SGD,
    TRAIN_CASES,
    assert_close,
    assert_same,
    callbacks,
    cb,
    distance,
    faulty,
    put,
    scaling,
    updates,
)

SPY = callbacks(cb("tests.support.kinds.Spy"))
RECONSTRUCTING = ["trainer.reconstruct_prev_x_weight=0.5", "trainer.reconstruct_dynamics_weight=2"]
BATCH_OF_8 = [SGD, *RECONSTRUCTING, "trainer.effective_batch_size=8", *updates(2)]
ALL_POINTS = "datasets.train.num_input_points=none"


def windows(lab):
    frames = [lab.normalised(case) for case in TRAIN_CASES]
    return (np.concatenate([f[part].ravel() for f in frames]) for part in (slice(0, -1), slice(1, None)))


def test_the_loss_and_its_gradient_weigh_every_point_alike(lab):
    arguments = [scaling(0.5, lr=0.1), ALL_POINTS, "trainer.effective_batch_size=20", "trainer.max_batch_size=5"]
    run, (x, y) = lab.train(*arguments, *updates(1)), windows(lab)
    assert run.summary["loss/online/total/E1"] == pytest.approx(np.mean((0.5 * x - y) ** 2), rel=1e-5)
    assert float(run.weights()["layer.weight"]) == pytest.approx(0.5 - 0.2 * np.mean((0.5 * x - y) * x), rel=1e-5)


def test_the_loss_mask_drops_large_errors_from_its_start_on(lab):
    keys = [
        "trainer.mask_loss_threshold=0.3",
        "trainer.mask_loss_start_checkpoint={epoch: 1}",
        "trainer.loss_function={kind: l1}",
    ]
    run, (x, y) = lab.train(scaling(0.5), ALL_POINTS, "trainer.effective_batch_size=20", *keys), windows(lab)
    errors = np.abs(0.5 * x - y)
    assert run.curve("loss/online/total/E1") == pytest.approx({1: errors.mean(), 2: (errors * (errors <= 0.3)).mean()})


def test_a_batch_of_8_gives_the_same_weights_in_every_layout(lab):
    whole = lab.train(*BATCH_OF_8, SPY)
    before = whole.load("spy/1_0.th")["before"]
    assert distance(before, whole.weights()) > 1e-2
    for other in (
        lab.train(*BATCH_OF_8, "trainer.max_batch_size=2"),
        lab.train(*BATCH_OF_8, "max_batch_size=1"),
        lab.train_in_processes(*BATCH_OF_8, "trainer.max_batch_size=4"),
    ):
        assert other.yaml("primitive/config.yaml")["trainer/accumulation_steps"] > 1
        assert_close(other.weights(), whole.weights())
        assert other.curve("loss/online/total/E1") == pytest.approx(whole.curve("loss/online/total/E1"), rel=1e-5)


def test_running_out_of_memory_in_backward_redoes_the_update(lab):
    fault = faulty("out_of_memory", [1])
    run = lab.train(*BATCH_OF_8, *fault, "trainer.max_batch_size=auto")
    assert "micro-batches of 2" in run.output
    assert_same(run.weights(), lab.train(*BATCH_OF_8, "trainer.max_batch_size=2").weights())
    assert "set it to auto" in lab.train(*BATCH_OF_8, *fault, status=1).output


def test_a_term_that_no_sample_of_a_batch_has_is_zero(lab):
    run = lab.train(*RECONSTRUCTING, "vars.flows.max_num_timesteps=2")
    assert run.summary["loss/online/prev_x_hat/E1"] == run.summary["loss/online/dynamics_hat/E1"] == 0
    assert run.summary["loss/online/total/E1"] == run.summary["loss/online/x_hat/E1"] > 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["trainer.max_epochs=3"], (3, 15, 60, "finished")),
        (updates(7), (1, 7, 28, "finished")),
        (["trainer.max_epochs=none", "trainer.max_samples=10"], (0, 3, 12, "finished")),
        (["trainer.effective_batch_size=6"], (2, 6, 36, "finished")),
        (["trainer.start_at_epoch=1", "trainer.stop_at_update=7"], (1, 7, 28, "stopped")),
        (["trainer.stop_at_epoch=1"], (1, 5, 20, "stopped")),
        (["trainer.stop_at_sample=9"], (0, 3, 12, "stopped")),
    ],
)
def test_the_length_of_a_run(lab, arguments, expected):
    status = lab.train(*arguments).yaml("status.yaml")
    assert tuple(status[key] for key in ("epoch", "update", "sample", "state")) == expected


def test_the_seed_decides_the_run_and_workers_do_not(lab):
    noisy = ["model.latent.drop_path_rate=0.3"]
    run = lab.train(*noisy)
    assert_same(lab.train(*noisy, "--num_workers", 2).weights(), run.weights())
    assert distance(lab.train(*noisy, "seed=1").weights(), run.weights()) > 0.01


def test_searching_in_the_loader_equals_searching_on_the_device(lab):
    moved = [
        f"{at}.{key}={v}"
        for key, n in (("radius_graph_r", 60), ("radius_graph_max_num_neighbors", 5))
        for at, v in (("vars.flows", n), ("trainer", "none"))
    ]
    assert_same(lab.train(*moved).weights(), lab.train().weights())


@pytest.mark.parametrize("precision", ["bf16", 16])
def test_low_precision_is_close_but_not_equal(lab, precision):
    exact = lab.train(SGD, *updates(1), SPY).load("spy/1_0.th")["gradients"]
    scaled = lab.train(SGD, *updates(8), "model.optim.lr=0", "trainer.precision=" + str(precision), SPY)
    rough = scaled.load("spy/1_0.th")["gradients"]
    size = max(float(value.abs().max()) for value in exact.values())
    assert 0 < distance(exact, rough) < 0.1 * size


def test_an_overflow_in_fp16_skips_all_parts_and_halves_the_scale_once(lab):
    arguments = ["trainer.precision=fp16", *faulty("nan_gradient", [2]), *updates(2), SPY]
    run = lab.train(*arguments)
    first, second = run.load("spy/1_0.th"), run.load("spy/2_0.th")
    assert distance(first["before"], first["after"]) > 0
    assert_same(second["after"], second["before"])
    assert run.load("checkpoints/trainer cp=last.th")["grad_scaler"]["scale"] == 2.0**15


@pytest.mark.parametrize("fault", ["nan", "inf"])
def test_a_loss_that_is_not_finite_fails_the_run(lab, fault):
    run = lab.train(*faulty(fault, [7]), status=1)
    assert f"the loss of update 7 is {fault}" in run.output and "Traceback" not in run.output
    assert run.yaml("status.yaml")["state"] == "failed" and list(run.curve("loss/online/total/E1")) == [5]


def test_spoilt_weights_never_replace_a_checkpoint(lab):
    saving = callbacks(cb("checkpoint", "U1", save_weights=False, save_latest_weights=True))
    run = lab.train(*faulty("nan_gradient", [3]), saving, status=1)
    assert run.load("checkpoints/trainer cp=latest.th")["update"] == 2
    assert all(value.isfinite().all() for value in run.weights("latest").values())


@pytest.mark.parametrize(
    "option", ["relative_positions=true", "position_cycles=5", "point_skip=true", "residual_output=true"]
)
def test_each_option_beyond_upt_changes_the_model_and_trains(lab, option):
    part = "encoder" if option.startswith(("relative", "pos")) else "decoder"
    scoring = callbacks(cb("offline_loss", "E4", dataset_key="train"))

    def loss(epochs, *options):
        return lab.train(*options, f"trainer.max_epochs={epochs}", scoring).summary["loss/train/total"]

    assert loss(4, f"model.{part}.{option}") < loss(0, f"model.{part}.{option}") != loss(0)


def previous(**keys):
    return [{"kind": "previous_run_initializer", "stage_id": "first", "checkpoint": "last"} | keys]


def test_an_evaluation_run_rebuilds_the_model_and_reproduces_the_score(lab):
    scoring = cb("offline_loss", "E1", dataset_key="test")
    first = lab.train(callbacks(scoring, cb("checkpoint", "E1")), id="first")
    model = {
        "kind": "cfd_simformer_model",
        "initializers": previous(checkpoint={"epoch": 1}, use_checkpoint_kwargs=True),
    }
    model |= {part: {} for part in ("conditioner", "encoder", "latent", "decoder")}
    run = lab.train(put("model", model), "trainer.max_epochs=0", "seed=5", callbacks(scoring | {"every_n_epochs": 9}))
    assert run.curve("loss/test/total") == {0: first.curve("loss/test/total")[5]}
    assert run.tags() == set()


def test_an_initializer_loads_one_part_less_what_is_removed(lab):
    first = lab.train(id="first").weights()
    node = previous(model_name="cfd_simformer_model.decoder", patterns_to_remove=["pred."])
    start = lab.train(put("model.decoder.initializers", node), SPY).load("spy/1_0.th")["before"]
    loaded = {name for name, value in start.items() if torch.equal(value, first[name])}
    assert loaded == {name for name in start if name.startswith("decoder.") and "pred." not in name}


@pytest.mark.parametrize(
    ("keys", "arguments", "expected"),
    [
        ({"stage_id": "frist"}, [], "Did you mean 's/first'?"),
        ({"checkpoint": "lsat"}, [], "Did you mean 'last'?"),
        ({"keys_to_remove": ["x"]}, [], "matches no weight"),
        ({}, ["model.latent.dim=16"], "is (8, 8) there and (16, 8) in the model"),
    ],
)
def test_an_initializer_that_does_not_fit_says_why(lab, keys, arguments, expected):
    lab.train(id="first")
    run = lab.train(put("model.latent.initializers", previous(**keys)), *arguments, status=1)
    assert expected in run.output and not run.root.exists()
