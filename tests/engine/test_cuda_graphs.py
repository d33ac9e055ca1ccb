"""Replayed updates and rollouts must give what the ordinary ones do."""

import pytest
import torch
from torch import nn

from eddyform import LossTerm
from eddyform.core.cuda_graphs import Recorder
from tests.support.lab import callbacks, put
from tests.support.pretend_graphs import pretending_graphs
from tests.support.simulations import OFF_GRID, ONTO_GRID, OPTIM, on_waves, surrogate, write_waves

TRANSOLVER = {"kind": "transolver_model", "dim": 8, "depth": 1, "attention_heads": 2, "num_slices": 4}
UNET = surrogate(ONTO_GRID, {"kind": "latent.unet", "dim": 8, "depth": 2}, OFF_GRID)
FAMILIES = {"unet": (UNET, "latent", {"grid_resolution": 12}), "transolver": (TRANSOLVER, "autoregressive", {})}
DESCENT = {"kind": "sgd", "lr": 0.02, "lr_scaler": {"kind": "constant"}}
UPDATES, STEPS = 10, 7


def on_fixed_shapes(lab, family, *, graphs):
    """The horizon, a term's weight and the counts all change while the shapes stay."""
    model, mode, keys = FAMILIES[family]
    if not (lab.folder / "waves").exists():
        write_waves(lab.folder / "waves", frames=STEPS + 1)
    rollout = {"mode": mode, "cuda_graphs": graphs}
    scores = {"kind": "rollout_scores", "dataset_key": "roll", "every_n_updates": UPDATES, "rollout": rollout}
    return [
        *on_waves("waves", model | {"optim": DESCENT}, num_input_points=32, queries_are_inputs=True, **keys),
        put("trainer.unroll", {"steps": 2, "mode": mode, "ramp_updates": [4, 5]}),
        put("trainer.loss_weights", {"unrolled": {"kind": "linear_increasing_schedule"}}),
        *(f"trainer.{each}" for each in (f"max_updates={UPDATES}", "max_batch_size=1", f"cuda_graphs={graphs}")),
        callbacks(scores),
    ]


def assert_alike(replayed, ordinary, tolerance):
    torch.testing.assert_close(replayed.weights(), ordinary.weights(), rtol=tolerance, atol=tolerance / 10)
    scores = {key: value for key, value in ordinary.summary.items() if "/roll/" in key}
    assert scores and {key: replayed.summary[key] for key in scores} == pytest.approx(scores, rel=10 * tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_on_a_pretended_gpu(lab, family):
    with pretending_graphs() as replays:
        ordinary = lab.train(*on_fixed_shapes(lab, family, graphs=False))
        assert not replays
        replayed = lab.train(*on_fixed_shapes(lab, family, graphs=True))
    assert_alike(replayed, ordinary, 1e-5)
    # A graph for each of two horizons and two rollouts, each of which is recorded at its third call.
    # The first step of a rollout is unlike the others.
    in_training, in_a_rollout = 2 * UPDATES - 2 * 3, STEPS - 1 - 3
    assert len(set(replays)) == 4 and len(replays) == in_training + 2 * in_a_rollout


@pytest.mark.gpus(1)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_on_a_gpu(lab, monkeypatch, family, precision):
    replays, replay = [], Recorder.replay
    monkeypatch.setattr(Recorder, "replay", lambda recorder: replays.append(replay(recorder)))
    settings = ("--accelerator", "gpu", f"trainer.precision={precision}")
    # A recording caches no casts. A cast that is cached sums its gradients in bf16, which rounds differently.
    with torch.autocast("cuda", enabled=False, cache_enabled=False):
        replayed, ordinary = (lab.train(*on_fixed_shapes(lab, family, graphs=on), *settings) for on in (True, False))
    assert_alike(replayed, ordinary, 1e-3)
    assert len(replays) > UPDATES


class Waiting(nn.Module):
    def __init__(self, *, spec):
        super().__init__()
        self.layer = nn.Linear(spec.input_dim, spec.output_dim)

    def forward(self, batch):
        return self.layer(batch.queries.channels) * batch.queries.pos.max().item()


class Late(LossTerm):
    def __call__(self, forward):
        return forward.batch.queries.sum_per_sample(forward.prediction[:, 0]) * forward.clock.update


def test_a_model_that_waits_for_the_gpu_ends_the_run_with_the_remedy(lab):
    model = put("model", {"kind": f"{__name__}.Waiting", "optim": OPTIM})
    with pretending_graphs():
        run = lab.train(*on_fixed_shapes(lab, "transolver", graphs=True), model, status=1)
    assert "Remove cuda_graphs" in run.output


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (put("trainer.terms", {"late": {"kind": f"{__name__}.Late"}}), "only with the built-in objectives and terms"),
        ("trainer.max_batch_size=auto", "cannot be combined with max_batch_size: auto"),
        ("trainer.activation_checkpointing=true", "cannot be combined with activation_checkpointing"),
    ],
)
def test_what_a_replay_would_get_wrong_is_refused(lab, setting, message):
    output = lab.refused(*on_fixed_shapes(lab, "transolver", graphs=True), setting)
    assert "trainer.cuda_graphs" in output and message in output
