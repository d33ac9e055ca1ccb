"""What the commands write is whole, is what its name says, and costs nothing that was there."""

import resource
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import eddyform
from eddyform.inference.inputs.cases import InputCases
from eddyform.sources.formats.vtk_writing import write_vtk
from eddyform.sources.opening import open_source
from tests.inference.test_predict import MODEL, predict, series
from tests.support.data_commands import listing
from tests.support.lab import callbacks, cb
from tests.support.simulations import local_upt, on_waves, write_waves

pyvista = pytest.importorskip("pyvista")


def test_a_prediction_decodes_in_chunks_and_leaves_the_callers_gradients_on(lab):
    run = lab.train(*on_waves(write_waves(Path("data")), local_upt() | {"queries_at_once": 10}))
    case, rows = np.load("data/case_0.npz"), []

    def note(module, inputs, output):
        if type(module).__name__ == "LocalDecoder":
            rows.append(len(output))

    with torch.nn.modules.module.register_module_forward_hook(note):
        predict(lab, run.root, "data/case_0.npz", "--steps", 2)
        fields = {"p": case["p"][0], "U": case["U"][0], "wall": case["wall"]}
        eddyform.load(run.root).predict(case["pos"], fields, {"speed": 1})
    assert rows == [10] * 12 and torch.is_grad_enabled()


@pytest.mark.parametrize("suffix", ["pvd", "npz", "gif"])
@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_prediction_as_it_was(lab, suffix):
    arguments = [MODEL, write_waves(Path("data"), cases=1), "--format", suffix, "--overwrite", "--steps"]
    predict(lab, *arguments, 2)
    files = {file: file.read_bytes() for file in Path("predictions").rglob("*") if file.is_file()}
    child = lab.spawn(
        *(sys.executable, "-B", "-m", "eddyform", "predict", *arguments, 3),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500)),
    )
    assert child.wait(120) == 1 and "Free some space" in child.log.read_text()
    assert {file: file.read_bytes() for file in Path("predictions").rglob("*") if file.is_file()} == files


def test_a_series_that_fails_half_way_leaves_nothing(lab, monkeypatch):
    def full_after_two_frames(folder):
        return SimpleNamespace(free=0 if any(Path(folder).glob("*_0001.vt?")) else 2**40)

    monkeypatch.setattr(shutil, "disk_usage", full_after_two_frames)
    assert "No space left" in predict(lab, MODEL, write_waves(Path("data"), cases=1), "--steps", 4, status=1)
    assert not Path("predictions").exists()


def test_a_report_replaces_only_a_report(lab):
    run = lab.train()
    Path("thesis.html").write_text("<!doctype html><p>mine")
    before = listing(lab.folder)
    for target in ("thesis.html", run.root / "metrics.jsonl", run.root):
        status, output = lab.main("report", run.root, "--output", target)
        assert status == 1 and "is not a report" in output
    assert listing(lab.folder) == before
    assert [lab.main("report", run.root, *flags)[0] for flags in ([], ["-o", "new.html"], ["-o", "new.html"])] == [
        0
    ] * 3


@pytest.mark.parametrize("name", ["x.pt2", "x.PT", "x.h5"])
def test_an_export_does_not_pose_as_another_format(lab, name):
    run = lab.train()
    status, output = lab.main("export", run.root, "-o", name)
    assert status == 1 and output.endswith("--output x.safetensors\n") and not Path(name).exists()
    assert lab.main("export", run.root, *output.split()[-2:])[0] == 0


@given(names=st.lists(st.text("ab&<>\"' é温/", min_size=1).filter(str.strip), min_size=1, max_size=3, unique=True))
def test_vtk_reads_any_name_back(tmp_path_factory, names):
    cloud = pyvista.PolyData(np.eye(3))
    cloud.point_data.update({name: np.arange(3.0) + number for number, name in enumerate(names)})
    found = pyvista.read(write_vtk(cloud, tmp_path_factory.getbasetemp(), "names"))
    assert {name: found[name][0] for name in found.point_data} == dict(zip(names, range(3), strict=False))
    assert cloud.point_data.keys() == names


def test_a_small_vtk_file_is_compressed(tmp_path):
    image = pyvista.ImageData(dimensions=(40, 40, 40))
    image["p"] = np.ones(image.n_points)
    file = write_vtk(image, tmp_path, "ones")
    assert file.stat().st_size < image["p"].nbytes / 10 and (pyvista.read(file)["p"] == 1).all()


@pytest.mark.parametrize("share", [0, 0.01, 0.1, 0.5, 0.999])
def test_a_vtk_file_that_is_cut_short_raises(tmp_path, share):
    size = write_vtk(pyvista.Sphere(), tmp_path, "whole").stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * size), limits[1]))
    try:
        with pytest.raises(OSError, match="No space"):
            write_vtk(pyvista.Sphere(), tmp_path, "cut")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def write_tables(fields, parameters):
    """Each field is 100 times its place plus x, and each parameter the number of its case."""
    Path("data").mkdir()
    for number in range(5):
        pos = np.random.default_rng(number).random((30, 2))
        values = pos[:, :1] + 100 * np.arange(1, len(fields) + 1)
        header = ",".join(["x", "y", *fields])
        np.savetxt(f"data/c{number}.csv", np.hstack([pos, values]), delimiter=",", header=header, comments="")
    rows = [["case", *parameters], *([f"c{number}", *[str(number)] * len(parameters)] for number in range(5))]
    Path("data/parameters.csv").write_text("\n".join(map(",".join, rows)))


def test_fields_and_parameters_survive_whatever_they_are_called(lab):
    fields, parameters = ("T", "k&eps", "y+>30", "file", "allow_pickle", "pos"), ("T", "pos")
    write_tables(fields, parameters)
    run = lab.train(*on_waves("data", local_upt(), steady=True, input_fields=None))
    assert "warning" not in predict(lab, run.root, "data", "--case", "c1", "--format", "pvd,npz")
    arrays, (mesh,) = open_source(Path("predictions/c1.npz")), series("predictions/c1.pvd")[1]
    assert arrays.channels == fields and arrays.parameters("c1") == dict.fromkeys(parameters, 1)
    np.testing.assert_array_equal(arrays.frame("c1", 0), np.stack([mesh[name] for name in fields], axis=1))
    np.testing.assert_allclose(arrays.frame("c1", 0).mean(dim=0), 100 * np.arange(1, 7), atol=2)


def test_a_field_is_not_held_to_the_range_of_its_namesake(lab):
    write_tables(("p", "T"), ("T",))
    run = lab.train(*on_waves("data", local_upt(), steady=True, input_fields=["T"]))
    assert "warning" not in predict(lab, run.root, "data", "--case", "c1")
    assert "T is 200, and was 0 to 2" in predict(lab, run.root, "data", "--case", "c2", "--set", "T=200")


def test_cases_that_would_share_a_file_are_refused(lab, monkeypatch):
    monkeypatch.setattr(InputCases, "names", ["a/b", "a_b"])
    output = predict(lab, MODEL, write_waves(Path("data")), status=1)
    assert "a/b and a_b would both be written as a_b" in output and not Path("predictions").exists()


def with_a_third_component(values_of):
    for file in write_waves(Path("data")).iterdir():
        case = dict(np.load(file))
        third = values_of(file.stem, case["U"][..., :1])
        np.savez(file, **case | {"U": np.concatenate([case["U"], third], axis=-1)})
    layout = {"keep_flat_axes": True}
    scores = cb("error", "U4", dataset_key="test"), cb("offline_correlation_time", "U4", dataset_key="roll")
    return *on_waves("data", local_upt(), layout=layout), callbacks(
        *scores, cb("offline_pred", "U4", dataset_key="test")
    )


def test_a_component_that_is_always_zero_is_left_out_of_relative_errors_and_correlations(lab):
    summary = lab.train(*with_a_third_component(lambda _, first: 0 * first)).summary
    others = ("U_x", "U_y", "p")
    for key in ("error/test/relative_l2/{}", "rollout/roll/relative_l2/{}/physical"):
        assert summary[key.format("overall")] == pytest.approx(np.mean([summary[key.format(name)] for name in others]))
        assert key.format("U_z") not in summary
    assert max(value for key, value in summary.items() if "relative_l2" in key and "profil" not in key) < 10
    key = "baseline/roll/persistence/spatial_correlation"
    assert summary[key] == pytest.approx(np.mean([summary[f"{key}/{name}"] for name in others]))
    assert summary["error/test/mae/U_z"] > 0


def test_a_component_that_is_zero_in_one_case_is_scored_on_the_others(lab):
    run = lab.train(*with_a_third_component(lambda case, first: (first + 3) * (case != "case_3")))
    saved = run.load("pred/*")
    mean, std = (saved["normalizer"][key][2] for key in ("mean", "std"))
    pairs = list(zip(saved["prediction"], saved["target"], strict=True))[3:]  # the three steps of case_4
    expected = np.mean([std * (own - true)[:, 2].norm() / (true[:, 2] * std + mean).norm() for own, true in pairs])
    assert run.summary["error/test/relative_l2/U_z"] == pytest.approx(expected, rel=1e-4)


def test_a_field_called_overall_does_not_replace_the_mean_of_all_fields(lab):
    for file in write_waves(Path("data")).iterdir():
        arrays = dict(np.load(file))
        np.savez(file, overall=arrays.pop("p"), **arrays)
    scores = callbacks(
        *(cb(kind, "U4", dataset_key=key) for kind, key in (("error", "test"), ("rollout_error", "roll")))
    )
    summary = lab.train(*on_waves("data", local_upt()), scores).summary
    for key in ("error/test/mae/{}", "delta/roll/0to3/{}/physical"):
        each = [summary[key.format(name)] for name in ("U_x", "U_y", "field:overall")]
        assert summary[key.format("overall")] == pytest.approx(np.mean(each))


def test_all_missing_parameters_are_asked_for_as_a_shell_takes_them(lab):
    for number, file in enumerate(write_waves(Path("data")).iterdir()):
        np.savez(file, **np.load(file), **{"inflow m/s": number})
    run, arrays = lab.train(*on_waves("data", local_upt())), np.load("data/case_0.npz")
    Path("frames").mkdir()
    for step in range(2):
        np.savez(
            f"frames/f_{step}.npz", pos=arrays["pos"], wall=arrays["wall"], U=arrays["U"][step], p=arrays["p"][step]
        )
    output = lab.main("predict", run.root, "frames")[1]
    assert "If they are frames, add --layout" in output
    flags = shlex.split(output.rpartition("Add ")[2].strip().removesuffix(".").replace("VALUE", "1"))
    assert len(flags) == 4 and lab.main("predict", run.root, "frames", *flags)[0] == 0
