"""One preparation serves training, evaluation and prediction, so a prediction is what was scored."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import eddyform
from eddyform import Points
from tests.models.test_models import MODELS, write_cars
from tests.store.test_export import physical
from tests.support.lab import Run, cb, put
from tests.support.simulations import OPTIM, POOLING, local_upt, on_particles, on_waves, write_particles, write_waves

# Each is a random choice that a prediction has to make in the same way.
DRAWN = {"num_input_points": 30, "num_supernodes": 6, "neighbor_radius": 0.4, "max_neighbors": 3}


def predicted(lab, run, data, case, *flags):
    status, output = lab.main("predict", run.root, data, "--case", case, "--format", "npz", "--overwrite", *flags)
    assert status == 0 and "warning: nothing" not in output, output
    return np.load(f"predictions/{case.replace('/', '_')}.npz")


def channels(arrays):
    return np.concatenate([arrays["U"], arrays["p"][..., None]], axis=-1)


def assert_equal_in_units(found, saved, values):
    np.testing.assert_allclose((found - physical(saved, values)) / saved["normalizer"]["std"], 0, atol=2e-4)


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("flows")])
def test_a_flow_is_predicted_as_it_was_scored(lab, name):
    folder = write_waves(lab.folder / "data")
    run = lab.train(*on_waves(folder, MODELS[name], **DRAWN, grid_resolution=8), "datasets.roll.num_input_points=30")
    saved, rolled = run.load("pred/*"), run.load("rollout/*sample1*")
    step = channels(predicted(lab, run, folder, "case_4", "--frame", 2, "--steps", 1))[1]
    assert_equal_in_units(step, saved, saved["prediction"][5])
    # A rollout is scored at the points that the model is given.
    arrays = predicted(lab, run, folder, "case_4")
    places = torch.from_numpy(arrays["pos"] - arrays["pos"].min(axis=0)).float()
    spec = eddyform.load(run.root)._predictor.spec
    given = torch.cdist(rolled["positions"], spec.place(torch.from_numpy(arrays["pos"]))).argmin(dim=1)
    assert len(given) == 30 < len(places)
    assert_equal_in_units(channels(arrays)[1:, given], rolled, rolled["prediction"])


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("cars")])
def test_a_car_is_predicted_as_it_was_scored(lab, name):
    write_cars(lab.folder / "cars")
    data = {"kind": "car_dataset", "global_root": "cars", "grid_resolution": 8, "add_grid_positions": True}
    data |= {"neighbor_radius": 40, "max_neighbors": 3}
    trainer = {"objective": "fields", "max_updates": 2, "effective_batch_size": 1}
    trainer["callbacks"] = [cb("predictions", "U2", dataset_key="train")]
    run = lab.train(put("datasets", {"train": data}), put("model", MODELS[name]), put("trainer", trainer))
    saved = run.load("pred/*")
    assert_equal_in_units(predicted(lab, run, "cars", "param0/2")["pressure"][:, None], saved, saved["prediction"][2])


@pytest.mark.parametrize("name", ["velocities upt", "acceleration gns"])
def test_particles_are_predicted_as_they_were_scored(lab, name):
    write_particles(lab.folder / "data")
    keys = {"target": name.split()[0], "num_supernodes": 6, "max_neighbors": 3}
    # Walls follow their true path in an evaluation. These rest, as they do in a prediction.
    score = {"kind": "particle_rollout", "rollout": {"save_rollout": True}, "sinkhorn_stride": 0}
    arguments = on_particles(lab.folder / "data", MODELS[name], score, **keys)
    run = lab.train(*arguments, "trainer.particle_terms={constant_timestep: true}")
    rolled, spec = run.load("rollout/*sample2*"), eddyform.load(run.root)._predictor.spec
    expected = spec.locate(rolled["prediction"][:, 2:, :4].movedim(-1, 0))
    np.testing.assert_allclose(predicted(lab, run, "data", "00002", "--steps", 4)["position"][1:], expected, atol=1e-5)


class Lowest:
    """A collator as UPT's users write them: it chooses the supernodes, and makes its points anew."""

    def __init__(self, *, count: int):
        self._count = count

    def __call__(self, sample, draw):
        old = sample.inputs
        jitter = torch.rand(len(old.pos), generator=draw.generator("jitter"))
        chosen = (old.pos[:, 1] + 50 * jitter).argsort()[: self._count].sort().values
        return replace(sample, inputs=Points(old.pos, 2 * old.values, old.sizes, old.features), supernodes=chosen)


class Spoil:
    def __call__(self, sample, draw):
        return replace(sample, inputs=replace(sample.inputs, values=sample.inputs.values + 5))


def test_a_users_collator_is_saved_with_the_weights_unless_only_training_has_it(lab):
    folder, lowest = write_waves(lab.folder / "data"), {"kind": f"{__name__}.Lowest", "count": 5}
    arguments = on_waves(folder, local_upt() | {"encoder": POOLING}, num_supernodes=None, collators=[lowest])
    run = lab.train(*arguments, put("datasets.train.collators", [{"kind": f"{__name__}.Spoil"}, lowest]))
    saved = run.load("pred/*")
    assert lab.main("export", run.root, "-o", "model.safetensors")[0] == 0
    assert "add --trust_code" in lab.main("predict", "model.safetensors", folder)[1]
    for model in (run, Run(Path("model.safetensors"))):
        step = channels(predicted(lab, model, folder, "case_4", "--frame", 2, "--steps", 1, "--trust_code"))[1]
        assert_equal_in_units(step, saved, saved["prediction"][5])
    evaluating = "evaluate", run.root, "--data", folder, "--split", "test", "--stage_id", "e"
    assert "add --trust_code" in lab.main(*evaluating)[1] and lab.main(*evaluating, "--trust_code")[0] == 0
    assert Run(Path("outputs/evaluation/e")).summary["loss/data/total"] == pytest.approx(run.summary["loss/test/total"])


def test_sample_wrappers_of_all_datasets_are_saved_too(lab):
    shift = {"kind": "tests.upt.test_sample_wrappers.Shift", "by": 1}  # which leaves the target as it is
    run = lab.train(*on_waves(folder := write_waves(lab.folder / "data"), local_upt(), sample_wrappers=[shift]))
    step = channels(predicted(lab, run, folder, "case_3", "--steps", 1, "--trust_code"))[1]
    assert_equal_in_units(step, saved := run.load("pred/*"), saved["prediction"][0])


def test_a_category_and_a_mask_are_not_standardised_and_a_stated_tensor_is_mirrored(lab):
    for file in write_waves(Path("data")).iterdir():
        case = dict(np.load(file))
        x, y = case["pos"].T - 0.5
        np.savez(file, **case, zone=np.arange(len(x)) % 3, stress=np.column_stack([x * x, y * y, x * y]))
    layout = {"types": {"zone": "category", "wall": "mask", "stress": "symmetric_tensor"}}
    arguments = on_waves("data", local_upt(point_skip=True), layout=layout, input_fields=None)
    mirror = "datasets.train.augmentation={reflect: [x], centre: [0.5, 0.5]}"
    run = lab.train(*arguments, mirror, put("datasets.train.sample_transforms", [{"kind": f"{__name__}.Note"}]))
    spec, signs = eddyform.load(run.root)._predictor.spec, set()
    assert spec.input_dim == 2 * 3 + 4 + 3
    for points in (torch.load(file, weights_only=False) for file in Path().glob("noted*.th")):
        (x, y), features = spec.locate(points.pos).T - 0.5, spec.input_normalizer.decode(points.features.double())
        torch.testing.assert_close(features[:, 1:], torch.stack([x * x, y * y, x * y], dim=1), atol=1e-5, rtol=0)
        assert set(points.features[:, 0].tolist()) == {0, 1}
        assert points.channels[:, -3:].equal(torch.eye(3)[torch.arange(len(x)) % 3])
        signs.add(bool(x[points.features[:, 0] == 1].mean() > 0))
    assert signs == {True, False}
    step = channels(predicted(lab, run, "data", "case_3", "--steps", 1))[1]
    assert_equal_in_units(step, saved := run.load("pred/*"), saved["prediction"][0])


@pytest.mark.parametrize(
    ("keys", "status", "message"),
    [
        ("pseudo: [wall]", 2, "wall turns as the pseudovector that layout.types calls it"),
        ("vectors: [[p, speed]]", 2, "is not a vector"),
        ("vectors: [[g_x, g_y]]", 2, "does not turn [U_x, U_y]"),
    ],
)
def test_nothing_is_mirrored_twice_or_left_out_in_silence(lab, keys, status, message):
    for file in write_waves(Path("data")).iterdir():
        np.savez(file, **np.load(file), g=np.load(file)["pos"])
    arguments = on_waves("data", local_upt(), layout={"types": {"wall": "pseudovector"}}, input_fields=None)
    mirror = f"datasets.train.augmentation={{reflect: [x], {keys}}}"
    assert message in lab.train(*arguments, mirror, status=status).output


class Shuffle:
    def __init__(self, *, inputs: bool = True):
        self._inputs = inputs

    def __call__(self, sample, draw):
        order = torch.randperm(len(sample.target), generator=draw.generator("order"))
        queries = sample.queries.map(lambda rows: rows[order])
        return replace(
            sample, inputs=queries if self._inputs else sample.inputs, queries=queries, target=sample.target[order]
        )


@pytest.mark.parametrize("inputs", [True, False], ids=["all points", "queries"])
def test_a_prediction_stays_on_its_points_when_a_transform_reorders_them(lab, inputs):
    folder, shuffle = write_waves(Path("data"), frames=1), {"kind": f"{__name__}.Shuffle", "inputs": inputs}
    model = MODELS["cars transolver"] if inputs else local_upt()
    run = lab.train(*on_waves(folder, model, steady=True, sample_transforms=[shuffle]))
    saved, arrays = run.load("pred/*"), predicted(lab, run, folder, "case_3", "--trust_code")
    places = eddyform.load(run.root, trust_code=True)._predictor.spec.place(torch.from_numpy(arrays["pos"]))
    order = torch.cdist(saved["positions"][0], places).argmin(dim=1)
    assert not order.equal(order.sort().values)
    assert_equal_in_units(channels(arrays)[order], saved, saved["prediction"][0])


class HalveTarget:
    def __call__(self, sample, draw):
        return replace(sample, target=sample.target / 2)


def test_what_a_prediction_cannot_repeat_is_said(lab):
    halve = [{"kind": f"{__name__}.HalveTarget"}]
    arguments = on_waves(write_waves(Path("data")), local_upt(), sample_transforms=halve)
    run = lab.train(*arguments)
    assert "will not run" not in run.output
    status, output = lab.main("predict", run.root, "data/case_3.npz", "--trust_code")
    assert status == 1 and "cannot be changed back" in output
    assert "predictions would not run it" in lab.refused(*arguments, "datasets.roll.sample_transforms=[]")
    output = lab.train(*arguments, "datasets.train.sample_transforms=[]").output
    assert "HalveTarget of 'test', since 'train' lacks it" in output


class MarkQueries:
    def __call__(self, sample, draw):
        return replace(sample, queries=sample.queries.with_field("r", sample.queries.pos[:, :1] / 200, "scalar"))


class ReadsMark(torch.nn.Module):
    def __init__(self, *, spec):
        super().__init__()
        self.out = torch.nn.Linear(1, spec.output_dim)

    def forward(self, batch):
        return self.out(batch.queries.fields["r"])


def test_a_field_that_a_transform_puts_on_the_queries_reaches_a_rollout(lab):
    model, mark = {"kind": f"{__name__}.ReadsMark", "optim": OPTIM}, {"kind": f"{__name__}.MarkQueries"}
    run = lab.train(*on_waves(write_waves(Path("data")), model, sample_transforms=[mark]))
    assert np.isfinite(run.summary["loss/roll/rollout"])


class Note:
    def __call__(self, sample, draw):
        torch.save(sample.inputs, f"noted{draw.position}.th")
        return sample


@pytest.mark.gpus(1)
def test_a_gpu_predicts_what_the_cpu_does(lab):
    folder = write_waves(lab.folder / "data")
    run = lab.train(*on_waves(folder, MODELS["flows unet"], **DRAWN, grid_resolution=8))
    on_cpu, on_gpu = (channels(predicted(lab, run, folder, "case_4", "--device", name)) for name in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-5)
    assert torch.backends.cudnn.allow_tf32, "the setting of the process is put back"
