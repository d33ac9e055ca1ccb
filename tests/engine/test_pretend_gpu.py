"""No shipped model, callback or prediction mixes host and device tensors."""

import numpy as np
import pytest
import torch
from torch import nn

import eddyform
from eddyform.config.document import load_document
from eddyform.config.kinds import REGISTRY
from tests.engine.test_gpu_readiness import LARGE
from tests.engine.test_speed import RECONSTRUCTING
from tests.models.test_models import MODELS, dataset_for
from tests.support.lab import ROOT, callbacks, cb, put, updates
from tests.support.pretend_gpu import pretending
from tests.support.simulations import OPTIM, on_particles, on_waves, write_particles, write_waves

EXPORT = ROOT / "tests/fixtures/export1/model.safetensors"
FOR_PARTICLES = [name for name in REGISTRY.roles["callback"].kinds if "lagrangian" in name]
PLANTED = {
    "add mixes host and device": lambda values: values + torch.zeros(values.shape[1]),
    "cat mixes host and device": lambda values: torch.cat([values, torch.zeros(0, values.shape[1])]),
    "__getitem__ mixes host and device": lambda values: torch.ones(2)[(values > 0).long()],
    "numpy on the device": lambda values: values.detach().numpy(),
    "randn with a generator of the host": lambda values: torch.randn(
        1, device=values.device, generator=torch.Generator()
    ),
}


class Careless(nn.Module):
    def __init__(self, *, spec, fault: str):
        super().__init__()
        self.layer, self.fault = nn.Linear(spec.input_dim, spec.output_dim), fault

    def forward(self, batch):
        PLANTED[self.fault](values := self.layer(batch.queries.values))
        return values


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_found_in_training_and_in_prediction(lab, fault):
    model = put("model", {"kind": f"{__name__}.Careless", "fault": fault, "optim": OPTIM})
    with pretending() as training:
        run = lab.train(model, *updates(1))
    with pretending() as predicting:
        predict(lab, run, lab.flows / "tiny/case_0", "--steps", 1, "--trust_code")
    for gpu in (training, predicting):
        (found,) = gpu.faults
        assert found.startswith(__file__) and found.endswith(fault)


def predict(lab, run, *arguments):
    status, output = lab.main("predict", run.root, *arguments, "--format", "npz", "--overwrite")
    assert status == 0, output


def assert_sound(gpu):
    assert not gpu.faults and gpu.operations > 100


@pytest.mark.parametrize("name", MODELS)
def test_every_model_trains_is_scored_and_predicts(lab, name):
    family = name.split()[0]
    if family == "flows":
        write_waves(lab.folder / "data")
        overrides = on_waves("data", MODELS[name], grid_resolution=16, num_supernodes=8)
        inputs = ["data/case_0.npz", "--steps", 2]
    elif family == "cars":
        dataset_for("cars", None, lab.folder / "data")
        data = {"kind": "shapenet_car", "global_root": "data", "grid_resolution": 8, "concat_pos_to_sdf": True}
        trainer = {"kind": "fields", "effective_batch_size": 2, "radius_graph_r": 40}
        overrides = [put("datasets", {"train": data}), put("model", MODELS[name]), put("trainer", trainer)]
        overrides.append(callbacks(*(cb(kind, "U2", dataset_key="train") for kind in ("offline_loss", "error"))))
        inputs = ["data/preprocessed/param0/0"]
    else:
        write_particles(lab.folder / "data")
        score = {"kind": "offline_lagrangian_rollout_mesh_loss"}
        overrides = on_particles("data", MODELS[name], score, target=family, n_supernodes=6)
        inputs = ["data", "--case", "00000", "--steps", 2]
    with pretending() as gpu:
        predict(lab, lab.train(*overrides, "trainer.max_updates=4"), *inputs)
    assert_sound(gpu)


@pytest.mark.slow
def test_every_callback_for_meshes(lab):
    with pretending() as gpu:
        status, output = lab.main("train", "--hp", "all_callbacks", "--accelerator", "cpu")
    assert status == 0, output
    assert_sound(gpu)


def test_every_callback_for_particles(lab):
    write_particles(lab.folder / "data")
    scores = [{"kind": kind} for kind in FOR_PARTICLES]
    with pretending() as gpu:
        lab.train(*on_particles("data", MODELS["velocities upt"], *scores, target="velocities", n_supernodes=6))
    assert_sound(gpu)


@pytest.mark.parametrize(
    "settings",
    [
        ["trainer.loss_balancer={kind: mgda}", *RECONSTRUCTING],
        ["trainer.loss_balancer={kind: gradnorm}", *RECONSTRUCTING],
        ["trainer.loss_balancer={kind: max_mean}", *RECONSTRUCTING],
        ["trainer.loss_balancer={kind: mgda_ub}", *RECONSTRUCTING],
        ["trainer.unroll={steps: 3}", "trainer.search_on_device=true", "model.optim={kind: muon, lr: 0.01}"],
        ["trainer.max_batch_size=auto", *LARGE],
    ],
    ids=lambda settings: settings[0].removeprefix("trainer."),
)
def test_ways_to_train_and_a_resume(lab, settings):
    with pretending() as gpu:
        lab.train(*settings, *updates(2), "trainer.stop_at_update=1", id="a")
        lab.train(*settings, *updates(2), "--resume", "auto", id="a")
    assert_sound(gpu)


def test_the_python_interface_gives_the_values_of_the_host(lab):
    case = np.load(write_waves(lab.folder / "data") / "case_0.npz")
    given = case["pos"], {"p": case["p"][0], "U": case["U"][0], "wall": case["wall"]}, {"speed": 1}
    with pretending() as gpu:
        found = eddyform.load(EXPORT).rollout(*given, steps=2, queries=case["pos"][:5])
    assert_sound(gpu)
    np.testing.assert_allclose(found["U"], eddyform.load(EXPORT).rollout(*given, steps=2)["U"][:, :5], atol=1e-5)


def test_no_shipped_class_is_left_out_above():
    def kinds_in(node):
        own = {node["kind"]} if isinstance(node, dict) and "kind" in node else set()
        children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        return own.union(*map(kinds_in, children))

    used = kinds_in([*MODELS.values(), load_document(ROOT / "yamls/all_callbacks.yaml").plain()]) | {*FOR_PARTICLES}
    used |= {"slice_model", "pod_model", "quantity_callback"}  # test_steady.py holds these to the same rules
    used |= {"graph_model"}  # and test_boundaries.py this
    used |= {"mlp_model"}  # and test_physics_terms.py this
    for role in ("model", "conditioner", "encoder", "latent", "decoder", "callback"):
        kinds = REGISTRY.roles[role].kinds
        assert {kind.target for kind in kinds.values()} == {kinds[name].target for name in used & kinds.keys()}
