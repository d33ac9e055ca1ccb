import numpy as np
import pytest
import pyvista
import torch

from eddyform.commands.cli import main

CENTRE, HALF = np.array([0.3, 1.1, -0.7]), np.array([0.9, 1.4, 2.6])
UNUSED = np.array([[50.0, 0, 0], [0, 0, 0]])


def box():
    mesh = pyvista.Box(level=2).clean()
    return np.array(mesh.points, dtype=np.float64) * HALF + CENTRE, np.array(mesh.regular_faces)


def grid(resolution):
    axes = [np.linspace(*ends, resolution) for ends in ((-2, 2), (-1, 4.5), (-4.5, 6))]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)


def box_distance(resolution):
    beyond = np.abs(grid(resolution) - CENTRE) - HALF
    return np.linalg.norm(beyond.clip(min=0), axis=-1) + beyond.max(axis=-1).clip(max=0)


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "mlcfd_data/training_data"


def write_car(folder, points, quads):
    """As in the download, there are vertices that no quad uses. The pressure is ten times x."""
    folder.mkdir(parents=True, exist_ok=True)
    points = np.concatenate([UNUSED, points, UNUSED])
    mesh = pyvista.UnstructuredGrid({pyvista.CellType.QUAD: quads + len(UNUSED)}, points)
    mesh.save(folder / "quadpress_smpl.vtk", binary=False)
    np.save(folder / "press.npy", 10 * points[:, 0])
    return folder


@pytest.fixture
def preprocess(tmp_path, capsys):
    def run(*resolutions, workers=1, status=0, out=tmp_path / "out"):
        arguments = [tmp_path, out, "--workers", workers, "--resolutions", *resolutions]
        found, output = main(["preprocess", *map(str, arguments)]), "".join(capsys.readouterr())
        assert found == status, output
        return output

    return run


def load(tmp_path, name, car="param0/a"):
    return torch.load(tmp_path / "out/preprocessed" / car / f"{name}.th", weights_only=True)


@pytest.mark.parametrize("flipped", [slice(0), slice(None), slice(None, None, 3)], ids=["outward", "inward", "mixed"])
def test_a_box_off_centre(raw, preprocess, tmp_path, flipped):
    points, quads = box()
    quads[flipped] = quads[flipped, ::-1]
    write_car(raw / "param0/a", points, quads)
    assert "warning" not in preprocess(17)
    assert load(tmp_path, "sdf_res17").dtype == load(tmp_path, "pressure").dtype == torch.float32
    np.testing.assert_allclose(load(tmp_path, "sdf_res17"), box_distance(17), atol=1e-5)
    np.testing.assert_allclose(load(tmp_path, "mesh_points"), points, atol=1e-6)
    np.testing.assert_allclose(load(tmp_path, "pressure"), 10 * points[:, 0], atol=1e-5)


def test_a_sphere(raw, preprocess, tmp_path):
    cube = pyvista.Box(level=11).clean()
    directions = cube.points / np.linalg.norm(cube.points, axis=1, keepdims=True)
    write_car(raw / "param0/a", CENTRE + 1.5 * directions, cube.regular_faces)
    preprocess(14)
    expected = np.linalg.norm(grid(14) - CENTRE, axis=-1) - 1.5
    np.testing.assert_allclose(load(tmp_path, "sdf_res14"), expected, atol=0.012)


def test_only_what_is_missing_or_outdated_is_made(raw, preprocess, tmp_path):
    points, quads = box()
    write_car(raw / "param0/a", points, quads)
    preprocess(4)
    first = tmp_path / "out/preprocessed/param0/a/sdf_res4.th"
    written = first.stat().st_mtime_ns
    assert "0 new, 1 kept" in preprocess(4) and "1 new" in preprocess(4, 5)
    assert first.stat().st_mtime_ns == written and load(tmp_path, "sdf_res5").shape == (5, 5, 5)
    write_car(raw / "param0/a", points / 2, quads)
    assert "1 new" in preprocess() and not first.exists()
    np.testing.assert_allclose(load(tmp_path, "mesh_points"), points / 2, atol=1e-6)


def test_every_bad_car_is_named_and_the_good_ones_are_made(raw, preprocess, tmp_path):
    points, quads = box()
    cars = {name: write_car(raw / "param2" / name, points, quads) for name in ("good", "bare", "cut", "short", "nan")}
    (cars["bare"] / "press.npy").unlink()
    (mesh := cars["cut"] / "quadpress_smpl.vtk").write_bytes(mesh.read_bytes()[:-400])
    np.save(cars["short"] / "press.npy", np.ones(3))
    np.save(cars["nan"] / "press.npy", np.full(len(points) + 4, np.nan))
    write_car(raw / "param2/huge", points * 9, quads)
    write_car(raw / "param2/open", points, quads[1:])
    output = preprocess(3, status=1)
    for part in (
        "bare, which lacks press.npy",
        "cut/quadpress_smpl.vtk is",
        "short/press.npy has the shape (3,)",
        "nan/press.npy holds NaN",
        "huge/quadpress_smpl.vtk has points outside",
        "open/quadpress_smpl.vtk has 4 open edges",
    ):
        assert part in output
    assert sorted(car.name for car in (tmp_path / "out").glob("*/*/*")) == ["good"]


def test_wrong_folders_are_refused(raw, preprocess):
    assert "holds no param<n>/<id> folders" in preprocess(status=1)
    write_car(raw / "param0/a", *box())
    assert "never written to" in preprocess(out=raw, status=1)
    assert "at least 2 points" in preprocess(1, status=2)


@pytest.mark.slow
def test_in_parallel(raw, preprocess, tmp_path):
    for number in range(3):
        write_car(raw / f"param{number}/a", *box())
    (raw / "param2/empty").mkdir()
    assert "3 new, 0 kept, 1 skipped" in preprocess(8, workers=2)
    for number in range(3):
        np.testing.assert_allclose(load(tmp_path, "sdf_res8", f"param{number}/a"), box_distance(8), atol=1e-5)
