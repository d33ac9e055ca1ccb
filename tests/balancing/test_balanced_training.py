import math

import numpy as np
import pytest
import torch

from eddyform.models.encoder import SupernodeEncoder
from tests.report.test_report import Page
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

THREE_TERMS = [SGD, "trainer.reconstruct_prev_x_weight=0.5", "trainer.reconstruct_dynamics_weight=1"]
TERMS = ("x_hat", "prev_x_hat", "dynamics_hat")
EVERY_UPDATE = "trainer.track_every_n_updates=1"
SPY = cb("tests.support.kinds.Spy")
KINDS = {
    "upgrad": {"kind": "upgrad"},
    "pcgrad": {"kind": "pcgrad"},
    "famo": {"kind": "torchjd", "name": "FAMO"},
    "gradnorm": {"kind": "gradnorm"},
    "kurtosis": {"kind": "kurtosis", "every": 2},
    "mgda_ub": {"kind": "mgda_ub"},
    "gradnorm there": {"kind": "gradnorm", "at_representation": True},
}


def balancer(name):
    return put("trainer.loss_balancer", KINDS.get(name, {"kind": name}))


def weights_of(run, update, terms=TERMS):
    return [run.curve(f"loss_weight/{term}/U1")[update] for term in terms]


def gradient_of(run):
    return torch.cat([value.flatten() for value in run.load("spy/1_0.th")["gradients"].values()]).double().numpy()


def term_gradients(lab):
    """Unweighted, each from an ordinary run that trains on that term alone."""
    alone = [
        put("trainer.loss_weights", {t: (t == term) / (0.5 if t == "prev_x_hat" else 1) for t in TERMS})
        for term in TERMS
    ]
    return np.stack([gradient_of(lab.train(*THREE_TERMS, only, *updates(1), callbacks(SPY))) for only in alone])


def test_the_gradient_the_logged_weights_and_the_conflicts_agree_with_separate_runs(lab):
    rows = term_gradients(lab)
    nodes = callbacks(SPY, cb("gradient_conflict", "U1"))
    run = lab.train(*THREE_TERMS, balancer("mgda"), *updates(1), EVERY_UPDATE, "trainer.max_batch_size=2", nodes)
    weights, gradient, summary = weights_of(run, 1), gradient_of(run), run.summary
    assert gradient == pytest.approx(weights @ rows, abs=1e-5) and np.dot(weights, [1, 2, 1]) == pytest.approx(1)

    def cosine(a, b):
        return pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), abs=1e-4)

    assert summary["loss_balancer/cosine_to_mean/U1"] == cosine(gradient, [1, 0.5, 1] @ rows)
    assert summary["gradient_conflict/cosine/x_hat/dynamics_hat"] == cosine(rows[0], rows[2])
    row = rows[1]
    expected = {
        "norm": np.linalg.norm(row),
        "std": row.std(ddof=1),
        "absmax": abs(row).max(),
        "absmean": abs(row).mean(),
    }
    for name, value in (expected | {"kurtosis": np.mean(((row - row.mean()) / row.std(ddof=1)) ** 4)}).items():
        assert summary[f"gradient_conflict/prev_x_hat/{name}"] == pytest.approx(value, rel=1e-3)
    text = Page(run.root / "report.html").text
    assert all(f": {title}" in text for title in ("weights", "cosines between gradients"))
    assert "prediction/state_reconstruction" in text


def test_persistence_stands_beside_the_prediction_loss_and_not_the_total(lab):
    run = lab.train(*THREE_TERMS, callbacks(cb("offline_loss", "E2", dataset_key="test")))
    rows = {row[0]: row[2] for row in Page(run.root / "report.html").rows if row[0].startswith("test: ")}
    persistence = f"{run.summary['baseline/test/persistence']:.4g}"
    assert rows == {"test: loss": "", "test: loss without its extra terms": persistence}


def test_fields_have_fixed_or_scheduled_weights_of_their_own(lab):
    factors = {"x_hat": 2, "x_hat.p": 0, "x_hat.uy": [{"schedule": 3, "end_update": 1}, {"schedule": 5}]}
    arguments = [scaling(0.5), "datasets.train.num_input_points=none", "trainer.effective_batch_size=20", EVERY_UPDATE]
    run = lab.train(
        *arguments, "trainer.split_losses_by_field=true", put("trainer.loss_weights", factors), callbacks(SPY)
    )
    fields = ("x_hat.ux", "x_hat.uy", "x_hat.p")
    assert (weights_of(run, 1, fields), weights_of(run, 2, fields)) == ([2, 6, 0], [2, 10, 0])
    x, y = (
        np.concatenate([lab.normalised(c)[part].reshape(-1, 3) for c in TRAIN_CASES])
        for part in (slice(-1), slice(1, None))
    )
    assert gradient_of(run) == pytest.approx(np.mean([2, 6, 0] * (2 * (0.5 * x - y) * x)), rel=1e-4)
    assert run.summary["loss/online/total/E1"] == pytest.approx(np.mean((0.5 * x - y) ** 2), rel=1e-5)


@pytest.mark.parametrize("name", KINDS)
def test_accumulation_agrees_and_a_resume_is_exact(lab, name):
    arguments = [
        *THREE_TERMS,
        balancer(name),
        "trainer.split_losses_by_field=true",
        *updates(4),
        "trainer.log_every_n_updates=4",
    ]
    whole = lab.train(*arguments)
    assert distance(whole.weights(), lab.train(*THREE_TERMS, *updates(4)).weights()) > 1e-4
    assert_close(lab.train(*arguments, "trainer.max_batch_size=1").weights(), whole.weights())
    noisy = [*arguments, "model.latent.drop_path_rate=0.3", "trainer.max_batch_size=2", "--resume", "auto"]
    lab.train(*noisy, "trainer.stop_at_update=3", id="a")
    resumed, unbroken = lab.train(*noisy, id="a"), lab.train(*noisy)
    assert_same(resumed.weights(), unbroken.weights())
    assert resumed.results == unbroken.results and "loss_weight/x_hat.p/U4" in resumed.summary


@pytest.mark.parametrize("name", ["upgrad", "mgda_ub", pytest.param("kurtosis", marks=pytest.mark.slow)])
def test_two_processes_agree_with_one(lab, name):
    arguments = [*THREE_TERMS, balancer(name), *updates(3), EVERY_UPDATE, callbacks(SPY)]
    two, one = lab.train_in_processes(*arguments), lab.train(*arguments)
    assert_close(two.weights(), one.weights())
    assert weights_of(two, 3) == pytest.approx(weights_of(one, 3), rel=1e-3, abs=1e-5)
    assert_same(two.load("spy/3_0.th"), two.load("spy/3_1.th"))


@pytest.mark.slow
def test_two_processes_resume_exactly_and_watching_conflicts_changes_nothing(lab):
    arguments = [*THREE_TERMS, balancer("gradnorm"), "model.latent.drop_path_rate=0.3", "--resume", "auto"]
    lab.train_in_processes(*arguments, "trainer.stop_at_update=3", id="a")
    assert_same(lab.train_in_processes(*arguments, id="a").weights(), lab.train_in_processes(*arguments).weights())
    watched = lab.train_in_processes(*THREE_TERMS, callbacks(cb("gradient_conflict", "U2")))
    assert_same(watched.weights(), lab.train_in_processes(*THREE_TERMS).weights())


@pytest.mark.parametrize("name", ["gradnorm", "gradnorm there"])
def test_the_loss_scale_does_not_reach_the_balancer(lab, name, monkeypatch):
    monkeypatch.setattr(
        "eddyform.engine.precision.Precision.autocast", lambda self: torch.autocast("cpu", enabled=False)
    )
    arguments = [*THREE_TERMS, balancer(name), *updates(3)]
    assert_same(lab.train(*arguments, "trainer.precision=fp16").weights(), lab.train(*arguments).weights())


@pytest.mark.parametrize(
    ("fault", "guard"),
    [("nan", cb("skip_nan_loss")), ("spike", cb("skip_loss_spikes", queue_size=1, tolerance_factor=50))],
)
def test_a_skipped_update_leaves_the_balancer_as_it_was(lab, fault, guard):
    run = lab.train(
        *THREE_TERMS, balancer("gradnorm"), *faulty(fault, [3]), *updates(4), callbacks(guard, cb("checkpoint", "U1"))
    )
    states = [run.load(f"checkpoints/trainer cp=*_U{update}_*")["balancer"]["GradNorm"] for update in (2, 3, 4)]
    assert [state["steps"] for state in states] == [2, 2, 3]
    assert states[0]["standing"].equal(states[1]["standing"]) and not states[1]["standing"].equal(states[2]["standing"])


def test_a_rollback_restores_the_balancer(lab):
    guard = callbacks(cb("recover_from_latest_checkpoint", "U2"))
    run = lab.train(*THREE_TERMS, balancer("gradnorm"), *faulty("spike", [4]), *updates(5), EVERY_UPDATE, guard)
    assert weights_of(run, 5) == weights_of(run, 3) != weights_of(run, 4)


def test_a_term_that_is_masked_out_or_bypasses_the_encoder_keeps_its_fixed_weight(lab):
    arguments = [*THREE_TERMS, *updates(1), EVERY_UPDATE]
    detached = lab.train(*arguments, balancer("sqrt_scale"), "trainer.detach_reconstructions=true")
    assert weights_of(detached, 1) == pytest.approx([math.sqrt(0.5), 0.5, math.sqrt(0.5)])
    masked = ["vars.flows.max_num_timesteps=2"]  # no sample has a frame before or after it
    assert_close(lab.train(*arguments, *masked, balancer("mgda")).weights(), lab.train(*arguments, *masked).weights())


@pytest.mark.parametrize(
    ("extra", "passes"),
    [([], 1), ([balancer("mgda_ub")], 1), ([balancer("upgrad")], 2), ([callbacks(cb("gradient_conflict", "U4"))], 1.5)],
)
def test_how_often_the_encoder_is_differentiated(lab, monkeypatch, extra, passes):
    pool, calls = SupernodeEncoder.pool, []

    def counting(self, batch):
        pooled = pool(self, batch)
        pooled.register_hook(calls.append)
        return pooled

    monkeypatch.setattr(SupernodeEncoder, "pool", counting)
    lab.train("trainer.reconstruct_prev_x_weight=1", *updates(4), *extra)
    assert len(calls) == 4 * passes


def test_watching_conflicts_changes_no_weight(lab):
    for extra in ([], [balancer("upgrad")], [balancer("kurtosis")]):
        arguments = [*THREE_TERMS, *extra, "model.latent.drop_path_rate=0.3", *updates(4)]
        assert_same(
            lab.train(*arguments, callbacks(cb("gradient_conflict", "U2"))).weights(), lab.train(*arguments).weights()
        )


def test_a_missing_solver_is_reported_by_check(lab, monkeypatch):
    monkeypatch.setattr("torchjd._mixins.find_spec", lambda name: None)
    assert "pip install 'torchjd[quadprog-projector]'" in lab.refused(balancer("upgrad"), "--check")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([balancer("upgard")], "Did you mean 'upgrad'?"),
        (["trainer.loss_balancer={kind: torchjd, name: ConFog}"], "Did you mean 'ConFIG'?"),
        (["trainer.loss_balancer={kind: torchjd, name: Krum}"], "It takes: n_byzantine"),
        (
            ["trainer.loss_balancer={kind: upgrad, arguments: {pref_vector: [1, 2]}}"],
            "one number for each of the terms",
        ),
        (["trainer.loss_balancer={kind: max_mean, reference: xhat}"], "Did you mean 'x_hat'?"),
        (["trainer.loss_balancer={kind: gradnorm, block: 'encodr.*'}"], "matches no trainable parameter"),
        ([balancer("mgda_ub"), "model.encoder.is_frozen=true"], "an encoder that trains"),
        (["trainer.loss_weights={x_hat.p: 2}"], "Set split_losses_by_field"),
        (["trainer.loss_weights={x_hat.q: 2}", "trainer.split_losses_by_field=true"], "no term 'x_hat.q'"),
    ],
)
def test_refusals(lab, arguments, expected):
    assert expected in lab.refused(*THREE_TERMS, *arguments)
