"""Training for rollouts, with a model whose k-th prediction is factor^k times the frame that it starts from."""

import numpy as np
import pytest

from eddyform import Clock, Draw
from eddyform.batch.needs import Demand
from eddyform.tasks.unrolling import Unrolling
from tests.support.lab import FRAMES, TRAIN_CASES, assert_close, put, scaling, updates
from tests.support.upt_files import batch_of, dataset_of

WHOLE_EPOCH = ("datasets.train.num_input_points=none", "trainer.effective_batch_size=20", *updates(1))


def unrolled_loss(lab, factor, horizon, last_only, start=None):
    """``start`` is the factor of all steps but the last, where pushforward has no gradient."""
    total = count = 0
    for frames in map(lab.normalised, TRAIN_CASES):
        for now in range(FRAMES - 2):
            steps = [k for k in range(horizon if last_only else 2, horizon + 1) if now + k < FRAMES]
            errors = [((start or factor) ** (k - 1) * factor * frames[now] - frames[now + k]) ** 2 for k in steps]
            total, count = (
                total + (np.mean(errors, axis=0).sum() if steps else 0),
                count + frames[now].size * bool(steps),
            )
    return total / count


def one_step_loss(lab, factor):
    return np.concatenate([((factor * f[:-1] - f[1:]) ** 2).ravel() for f in map(lab.normalised, TRAIN_CASES)]).mean()


@pytest.mark.parametrize(
    ("unroll", "horizon"),
    [({"steps": 3}, 3), ({"steps": 3, "pushforward": True}, 3), ({"steps": 5}, 5)],
)
def test_the_loss_and_its_gradient(lab, unroll, horizon):
    run, last_only = (
        lab.train(scaling(0.8, lr=0.1), put("trainer.unroll", unroll), *WHOLE_EPOCH),
        "pushforward" in unroll,
    )

    def loss(factor):
        return one_step_loss(lab, factor) + unrolled_loss(lab, factor, horizon, last_only, 0.8 if last_only else None)

    assert run.summary["loss/online/total/E1"] == pytest.approx(loss(0.8), rel=1e-4)
    slope = (loss(0.801) - loss(0.799)) / 0.002
    assert float(run.weights()["layer.weight"]) == pytest.approx(0.8 - 0.1 * slope, rel=1e-4)


@pytest.mark.parametrize("mode", ["image", "latent"])
def test_accumulation_changes_nothing_and_evaluation_takes_one_step(lab, mode):
    scored = put("trainer.callbacks", [{"kind": "offline_loss", "dataset_key": "test", "every_n_epochs": 2}])
    overrides = (put("trainer.unroll", {"steps": 3, "mode": mode}), "datasets.train.input_noise=0.1", scored)
    overrides += ("model.optim={kind: sgd, lr: 0.01, lr_scaler: {kind: constant}}",)
    run = lab.train(*overrides)
    assert_close(lab.train(*overrides, "trainer.max_batch_size=1").weights(), run.weights())
    assert (
        run.summary["loss/test/total"] == run.summary["loss/test/x_hat"] and run.summary["loss/online/unrolled/E1"] > 0
    )


def test_predictions_must_be_at_the_inputs(lab):
    output = lab.refused("trainer.unroll={steps: 2}", "datasets.train.couple_query_with_input=false")
    assert "trainer.unroll" in output and "queries_are_inputs" in output


def test_noise_is_on_the_inputs_alone(flows, tmp_path):
    node = {"kind": "cfd_dataset", "version": "tiny", "global_root": str(flows), "num_input_timesteps": 2}
    clean, noisy = (batch_of(dataset_of(node | {"input_noise": size}, tmp_path), range(8)) for size in (0, 0.2))
    assert float((noisy.inputs.values - clean.inputs.values).std()) == pytest.approx(0.2, rel=0.05)
    assert noisy.queries.values.equal(noisy.inputs.values) and noisy.target.equal(clean.target)


def test_the_horizon_doubles_in_equal_times():
    unrolling = Unrolling(steps=16, ramp_updates=(10, 50))
    assert [unrolling.horizon(Clock(update, 1, 100)) for update in range(0, 70, 10)] == [1, 1, 2, 4, 8, 16, 16]


def test_training_follows_the_horizon(lab):
    unroll = put("trainer.unroll", {"steps": 4, "ramp_updates": [0, 2]})
    run = lab.train(scaling(0.8), unroll, *WHOLE_EPOCH, *updates(3))
    expected = [0, *(unrolled_loss(lab, 0.8, horizon, False) for horizon in (2, 4))]
    assert list(run.curve("loss/online/unrolled/E1").values()) == pytest.approx(expected, rel=1e-4)


def test_a_share_of_the_samples_starts_with_the_first_frame(flows, tmp_path):
    node = {"kind": "cfd_dataset", "version": "tiny", "global_root": str(flows), "num_input_timesteps": 1}
    dataset, first = (
        dataset_of(node, tmp_path, demand=Demand(from_start=0.3)),
        batch_of(dataset_of(node, tmp_path), [0]),
    )
    samples = [dataset.sample(3, Draw(seed, "", 0, 0)) for seed in range(200)]
    restarted = [sample for sample in samples if sample.conditions["timestep"] == 0]
    assert len(restarted) == pytest.approx(60, abs=20) and restarted[0].target.equal(first.target)
