import numpy as np
import pytest
import torch

from tests.support.data_commands import listing
from tests.support.lab import assert_same, put
from tests.support.simulations import local_upt, on_waves, write_waves
from tests.support.upt_files import batch_of, dataset_of

MODEL = local_upt(point_skip=True, residual_output=True)


def node(folder, **keys):
    return {"kind": "simulation_dataset", "path": str(folder), "input_fields": ["wall"], **keys}


def change(file, **arrays):
    np.savez(file, **{name: values for name, values in (dict(np.load(file)) | arrays).items() if values is not None})


def test_the_units_come_from_the_training_cases_and_travel_in_the_checkpoint(lab):
    folder = write_waves(lab.folder / "data")
    before = listing(folder)
    spec = lab.train(*on_waves(folder, MODEL)).load("checkpoints/*.decoder cp=last model.th")["spec"]
    cases = [np.load(folder / f"case_{number}.npz") for number in range(3)]
    pressure = np.concatenate([case["p"].ravel() for case in cases])
    assert spec["fields"] == ("U_x", "U_y", "p") and spec["input_fields"] == ("wall",)
    assert spec["normalizer"]["mean"][2] == pytest.approx(pressure.mean(), abs=1e-9)
    assert spec["normalizer"]["std"][2] == pytest.approx(pressure.std(), rel=1e-7)
    assert spec["ranges"]["speed"] == pytest.approx((1.0, 1.2)) and spec["time_step"] == pytest.approx(0.05)
    assert listing(folder) == before


def test_changed_data_is_noticed(tmp_path):
    folder = write_waves(tmp_path / "data", cases=1)
    before = dataset_of(node(folder), tmp_path).spec.normalizer.mean[2]
    change(folder / "case_0.npz", p=np.load(folder / "case_0.npz")["p"] + 5)
    assert dataset_of(node(folder), tmp_path).spec.normalizer.mean[2] == pytest.approx(before + 5, abs=1e-6)


def test_a_sample_holds_its_frames_and_cases_may_differ_in_length(tmp_path):
    folder = write_waves(tmp_path / "data", cases=2, frames=5)
    case = dict(np.load(folder / "case_0.npz"))
    change(folder / "case_0.npz", **{name: case[name][:3] for name in ("p", "U", "time")})
    dataset = dataset_of(node(folder, split="all", num_input_timesteps=2), tmp_path)
    case, batch, spec = np.load(folder / "case_1.npz"), batch_of(dataset, [4]), dataset.spec
    frames = torch.cat([batch.inputs.values, batch.target], dim=1).reshape(-1, 3, 3).double()
    expected = np.concatenate([case["U"], case["p"][..., None]], axis=2)[1:4].swapaxes(0, 1)
    np.testing.assert_allclose(spec.normalizer.decode(frames), expected, rtol=0, atol=1e-6)
    np.testing.assert_allclose(spec.locate(batch.inputs.pos), case["pos"], atol=1e-6)
    assert len(dataset) == 2 + 4


@pytest.mark.parametrize("keys", [{}, {"split_seed": 3}, {"split_sizes": [0.5, 0.2, 0.3]}, {"split_sizes": [5, 1, 4]}])
def test_every_case_is_in_one_split(tmp_path, keys):
    folder = write_waves(tmp_path / "data", cases=10, frames=3)
    splits = [dataset_of(node(folder, split=split, **keys), tmp_path) for split in ("train", "valid", "test")]
    sizes = [size for each in splits for size in set(batch_of(each, range(len(each))).inputs.sizes)]
    assert sorted(sizes) == list(range(40, 70, 3)) and sum(map(len, splits)) == 20


def test_the_units_of_length_do_not_change_the_run(lab):
    first = lab.train(*on_waves(write_waves(lab.folder / "metres"), MODEL))
    for file in write_waves(lab.folder / "other").iterdir():
        change(file, pos=np.load(file)["pos"] * 1024 + 4096)
    second = lab.train(*on_waves(lab.folder / "other", MODEL))
    assert second.summary["loss/test/total"] == pytest.approx(first.summary["loss/test/total"], rel=1e-4)
    assert 2 < first.summary["degree/input/E1"] < 20


def test_a_pack_trains_like_its_source(lab):
    folder = write_waves(lab.folder / "data")
    assert lab.main("convert", folder, "pack", "--workers", 1)[0] == 0
    assert_same(
        lab.train(*on_waves(lab.folder / "pack", MODEL)).weights(), lab.train(*on_waves(folder, MODEL)).weights()
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"p": np.full((4, 52), np.nan)}, "NaN"),
        ({"p": None}, "'p'"),
        ({"p": np.zeros((4, 51))}, "51"),
        ({"speed": None}, "parameters"),
    ],
)
def test_a_bad_test_case_stops_the_run_before_it_starts(lab, arrays, message):
    change(write_waves(lab.folder / "data") / "case_4.npz", **arrays)
    run = lab.train(*on_waves(lab.folder / "data", MODEL), status=1)
    assert "case_4" in run.output and message in run.output and not run.root.exists()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.fields", ["P"], "has no field 'P'"),
        ("train.fields", ["p", "wall"], "give away the answer"),
        ("train.split_sizes", [9, 0, 2], "asks for 11 cases"),
        ("test.split", "valid", "has no case for 'valid'"),
        ("test.fields", ["p"], "must be those of the training data"),
    ],
)
def test_settings_that_do_not_fit_the_data(lab, key, value, message):
    assert message in lab.refused(*on_waves(write_waves(lab.folder / "data"), MODEL), put(f"datasets.{key}", value))


def test_a_constant_field_is_left_out_or_else_has_a_scale_of_its_own_size(tmp_path, caplog):
    for file in write_waves(tmp_path / "data").iterdir():
        change(file, nu=np.full_like(np.load(file)["p"], 1.5e-5))
    assert "nu" not in dataset_of(node(tmp_path / "data"), tmp_path).spec.fields and "not predicting nu" in caplog.text
    normalizer = dataset_of(node(tmp_path / "data", fields=["nu"]), tmp_path).spec.normalizer
    assert float(normalizer.decode(torch.ones(1))) == pytest.approx(1.5e-5, rel=2e-3)
