import json
from pathlib import Path

import numpy as np
import pytest
import pyvista
import torch
from PIL import Image

import eddyform
from eddyform.geometry.grid import Grid
from eddyform.upt.car_preprocessing import CAR_DOMAIN
from tests.support.data_commands import listing
from tests.support.lab import ROOT, put
from tests.support.simulations import (
    LIBRARY_FNO,
    OFF_GRID,
    OPTIM,
    local_upt,
    on_particles,
    on_waves,
    surrogate,
    write_particles,
    write_waves,
)

MODEL = ROOT / "tests/fixtures/export1/model.safetensors"


def predict(lab, *arguments, status=0):
    found, output = lab.main("predict", *arguments)
    assert found == status and "Traceback" not in output, output
    return output


def series(file):
    reader = pyvista.get_reader(file)
    return reader.time_values, [reader.set_active_time_value(time) or reader.read()[0] for time in reader.time_values]


def test_a_rollout_in_every_format(lab):
    folder = write_waves(lab.folder / "data")
    case, before = np.load(folder / "case_1.npz"), listing(folder)
    predict(
        lab,
        MODEL,
        folder,
        "--case",
        "case_1",
        "--frame",
        1,
        "--steps",
        3,
        "--format",
        "pvd,npz,gif",
        "--set",
        "speed=1",
        "--device=cpu",
    )
    fields = {"p": case["p"][:2], "U": case["U"][:2], "wall": case["wall"]}
    expected = eddyform.load(MODEL, device="cpu").rollout(case["pos"], fields, {"speed": 1}, steps=3)
    arrays, (times, meshes) = np.load("predictions/case_1.npz"), series("predictions/case_1.pvd")
    assert np.array_equal(arrays["p"], [case["p"][1], *expected["p"]]) and np.array_equal(arrays["pos"], case["pos"])
    assert times == pytest.approx([0.05, 0.1, 0.15, 0.2]) and list(arrays["time"]) == times
    assert np.array_equal([mesh["U"][:, :2] for mesh in meshes], arrays["U"])
    assert np.array_equal(meshes[0].points[:, :2], case["pos"]) and Image.open("predictions/case_1.gif").n_frames == 4
    assert listing(folder) == before and lab.main("inspect", "predictions/case_1.npz")[0] == 0


def test_a_new_geometry_without_targets_and_other_points(lab):
    run = lab.train(*on_waves(write_waves(lab.folder / "data", frames=1), local_upt(point_skip=True), steady=True))
    mesh = pyvista.Plane(center=(0.5, 0.5, 0), i_resolution=5, j_resolution=5).triangulate()
    mesh.clear_data()
    mesh["wall"] = np.zeros(36)
    mesh.save("new.vtp")
    assert "Add --set speed=VALUE" in predict(lab, run.root, "new.vtp", status=1)
    assert "nothing to roll out" in predict(lab, run.root, "new.vtp", "--set", "speed=1.1", "--steps", 5, status=1)
    predict(lab, run.root, "new.vtp", "--set", "speed=1.1")
    (result,) = series("predictions/new.pvd")[1]
    assert np.array_equal(result.faces, mesh.faces) and np.abs(result["p"] - 1e5).max() < 0.1
    np.save("line.npy", mesh.points[:6, :2])
    predict(lab, run.root, "new.vtp", "--set", "speed=1.1", "--queries", "line.npy", "--format", "npz")
    np.testing.assert_allclose(np.load("predictions/new.npz")["p"], result["p"][:6], rtol=0, atol=1e-7)


def test_the_layout_of_the_training_set_reads_the_inputs(lab):
    folder = write_waves(lab.folder / "data")
    layout = {"fields": {"pressure": "p", "wall": "wall"}, "first_frame": 1}
    run = lab.train(*on_waves(folder, local_upt(), layout=layout))
    predict(lab, run.root, folder / "case_0.npz", "--format", "npz", "--out", "a")
    assert np.array_equal(np.load("a/case_0.npz")["pressure"][0], np.load(folder / "case_0.npz")["p"][1])
    np.savez("named.npz", pos=np.random.default_rng(0).random((5, 2)), pressure=[1e5] * 5, wall=[0] * 5, speed=1)
    predict(lab, run.root, "named.npz", "--format", "npz", "--out", "a", "--steps", 1)
    assert np.load("a/named.npz")["pressure"].shape == (2, 5)


def test_a_latent_rollout_on_upts_layout(lab):
    case, flags = lab.flows / "tiny/case_5", ("--format", "npz", "--steps", 2, "--device=cpu")
    assert "will drift" in predict(lab, lab.train().root, case, *flags, "--latent")
    run = lab.train("trainer.reconstruct_prev_x_weight=1", "trainer.reconstruct_dynamics_weight=1")
    assert "warning" not in predict(lab, run.root, case, *flags, "--latent", "--out", "latent")
    predict(lab, run.root, case, *flags, "--out", "image")
    latent, image = (np.load(f"{name}/case_5.npz") for name in ("latent", "image"))
    assert np.array_equal(latent["U"][:2], image["U"][:2]) and not np.array_equal(latent["U"][2], image["U"][2])
    assert np.array_equal(image["U"][0], lab.physical(5)[0, :, :2])


def test_particles(lab):
    paths = write_particles(lab.folder / "data", periodic=False)
    model = {"kind": "tests.support.kinds.Accelerates", "by": [0, 0], "optim": OPTIM | {"lr": 0}}
    run = lab.train(*on_particles(lab.folder / "data", model))
    predict(lab, run.root, "data", "--trust_code", "--steps", 4, "--case", "00001", "--format", "pvd,npz,gif")
    np.testing.assert_allclose(np.load("predictions/00001.npz")["position"], paths["test", 1][2:7], atol=1e-6)
    times, clouds = series("predictions/00001.pvd")
    np.testing.assert_allclose(clouds[-1].points[:, :2], paths["test", 1][6], atol=1e-6)
    assert times[0] == pytest.approx(0.1) and Image.open("predictions/00001.gif").n_frames == 5


def test_the_signed_distance_of_a_new_surface_is_computed(lab):
    sphere = pyvista.Sphere(radius=1.0, center=(0, 1.5, 0), theta_resolution=60, phi_resolution=60)
    sphere.clear_data()
    sphere.save("sphere.vtp")
    distances = (Grid((6,) * 3, CAR_DOMAIN).positions() - torch.tensor([0, 1.5, 0])).norm(dim=1) - 1
    (car := Path("cars/preprocessed/param0/car")).mkdir(parents=True)
    points = torch.from_numpy(np.array(sphere.points))
    for name, values in {
        "mesh_points": points,
        "pressure": points[:, 0],
        "sdf_res6": distances.reshape(6, 6, 6),
    }.items():
        torch.save(values, car / f"{name}.th")
    data = {"kind": "shapenet_car", "global_root": "cars", "grid_resolution": 6, "concat_pos_to_sdf": True}
    scores = [{"kind": "offline_pred", "dataset_key": "train", "every_n_epochs": 1}]
    trainer = {"kind": "fields", "max_epochs": 1, "effective_batch_size": 1, "callbacks": scores}
    run = lab.train(
        put("datasets", {"train": data}), put("model", surrogate(None, LIBRARY_FNO, OFF_GRID)), put("trainer", trainer)
    )
    expected = run.load("pred/*")["prediction"][0][:, 0].numpy() * 48.5743 - 36.3099
    (car / "pressure.th").unlink()
    for source, tolerance in ((car, 1e-4), (Path("sphere.vtp"), 0.02 * expected.std())):
        predict(lab, run.root, source, "--format", "npz")
        np.testing.assert_allclose(np.load(f"predictions/{source.stem}.npz")["pressure"], expected, atol=tolerance)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--case", "case_7"], 1, "has no case 'case_7'"),
        (["--frame", 4], 1, "has 4 frames"),
        (["--steps", 0], 1, "at least one step"),
        (["--set", "sped=1"], 1, "Did you mean 'speed'"),
        (["--set", "speed"], 2, "NAME=NUMBER"),
        (["--format", "vtk"], 2, "pvd,npz,gif"),
        (["--out", "data/out"], 1, "never written to"),
        (["--layout", "{fields: [p]}"], 1, "lacks 'U_x'"),
        (["--checkpoint", "best"], 1, "one set of weights"),
        (["--device", "cuda:99"], 1, "not available"),
    ],
)
def test_mistakes_write_nothing(lab, flags, status, message):
    write_waves(lab.folder / "data")
    before = listing(lab.folder)
    assert message in predict(lab, MODEL, "data", *flags, status=status) and listing(lab.folder) == before


def test_earlier_files_are_replaced_only_if_asked(lab):
    arguments = (MODEL, write_waves(lab.folder / "data", cases=1), "--steps")
    predict(lab, *arguments, 3)
    assert "--overwrite" in predict(lab, *arguments, 1, status=1) and len(series("predictions/case_0.pvd")[0]) == 4
    predict(lab, *arguments, 1, "--overwrite")
    assert len(series("predictions/case_0.pvd")[0]) == 2
    assert len(list(Path("predictions/case_0").iterdir())) == 2


@pytest.mark.parametrize(("source", "out"), [("data/case_0.npz", "data"), ("predictions/case_0.npz", "predictions")])
def test_data_is_never_replaced(lab, source, out):
    predict(lab, MODEL, write_waves(Path("data"), cases=1), "--format", "npz")
    Path("predictions/case_0.npz").write_bytes(Path("data/case_0.npz").read_bytes())
    Path("data/case_0").mkdir()
    before = listing(lab.folder)
    assert "is data" in predict(lab, MODEL, source, "--out", out, "--format", "npz", "--overwrite", status=1)
    assert "is data" in predict(lab, MODEL, source, "--out", "data", "--overwrite", status=1)
    assert listing(lab.folder) == before


@pytest.mark.parametrize("trained_on", ["data", "pack"])
def test_a_pack_and_its_source_start_alike_and_other_files_stay_out(lab, trained_on):
    folder, layout = write_waves(Path("data")), {"first_frame": 1, "files": "case_*"}
    (folder / "old.npz").write_bytes((folder / "case_0.npz").read_bytes())
    assert lab.main("convert", "data", "pack", "--workers", 1, "--layout", json.dumps(layout))[0] == 0
    run = lab.train(*on_waves(trained_on, local_upt(), **({"layout": layout} if trained_on == "data" else {})))
    for source in ("data", "pack"):
        predict(lab, run.root, source, "--format", "npz", "--steps", 1, "--out", f"of_{source}")
        assert np.load(f"of_{source}/case_0.npz")["time"] == pytest.approx([0.05, 0.1])
        assert len(list(Path(f"of_{source}").glob("*.npz"))) == 5


def test_probes_and_slices_keep_the_axes_of_the_model(lab):
    arguments = (
        MODEL,
        write_waves(Path("data"), cases=1),
        "--steps",
        1,
        "--format",
        "npz,pvd",
        "--overwrite",
        "--queries",
    )
    for rows in ([[0.2, 0.5]], [[0.2, 0.5], [0.4, 0.5]]):
        Path("probes.csv").write_text("\n".join(["x,y", *(f"{x},{y}" for x, y in rows)]))
        predict(lab, *arguments, "probes.csv")
        assert np.load("predictions/case_0.npz")["pos"].tolist() == rows
    pyvista.Plane(direction=(0, 1, 0)).save("across.vtp")
    assert "extends along z" in predict(lab, *arguments, "across.vtp", status=1)

    run = lab.train(*on_waves(write_waves(Path("cubes"), ndim=3, frames=1), local_upt(), steady=True))
    predict(lab, run.root, "cubes/case_1.npz", "--queries", "across.vtp")
    assert series("predictions/case_1.pvd")[1][0]["p"].shape == (121,)


def test_a_component_that_starts_at_zero_and_a_parameter_that_is_not_read(lab):
    for file in write_waves(Path("data")).iterdir():
        case = dict(np.load(file))
        np.savez(file, **case | {"U": case["U"][..., [0, 1, 0]]})
    run = lab.train(*on_waves("data", local_upt() | {"conditioner": None}))
    mesh = pyvista.Plane(center=(0.5, 0.5, 0))
    mesh.clear_data()
    mesh.point_data.update({"U": np.tile([1.0, 0, 0], (121, 1)), "p": np.full(121, 1e5), "wall": np.zeros(121)})
    mesh.save("calm.vtp")
    assert "warning" not in predict(lab, run.root, "calm.vtp", "--format", "npz", "--steps", 1)
    assert np.load("predictions/calm.npz")["U"].shape == (2, 121, 3) and eddyform.load(run.root).parameters == ()
    assert "has no effect" in predict(lab, run.root, "calm.vtp", "--set", "speed=1.1")


def test_another_time_step_gets_a_warning(lab):
    case = dict(np.load(write_waves(Path("data")) / "case_0.npz"))
    np.savez("slow.npz", **case | {"time": case["time"] * 10})
    assert "a frame every 0.5, but the model's step is 0.05" in predict(lab, MODEL, "slow.npz", "--frame", 2)
