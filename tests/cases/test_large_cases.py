"""What is done otherwise for large cases, on small ones for which the limit is lowered."""

import hashlib
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from scipy.spatial.distance import cdist

from eddyform.core import large
from eddyform.datasets.fitting.spec import choose_radius, fit_spec
from eddyform.geometry.search.point_tree import PointTree, median_spacing
from eddyform.sources.formats.vtk_writing import write_vtk
from eddyform.sources.opening import open_source
from eddyform.sources.survey.case_summary import summarize
from tests.support.lab import Run
from tests.support.shapes import WITH_WALL, write_cylinders
from tests.support.simulations import wave
from tests.support.surrogates import command, from_init


@pytest.fixture
def large_from(monkeypatch):
    def lower(points, block):
        monkeypatch.setattr(large, "_MOST_POINTS_OF_A_SMALL_CASE", points)
        monkeypatch.setattr(large, "_ROWS_AT_ONCE", block)

    return lower


def write_clouds(folder, positions, *, cases=3, frames=1):
    """Cases in single precision that share their ``positions``."""
    folder.mkdir()
    for number in range(cases):
        fields = wave(positions, 1 + number / 10, 0.05 * np.arange(frames))
        arrays = {"U": fields["U"], "p": 100 * (fields["p"] - 1e5)}
        arrays = {name: (own if frames > 1 else own[0]).astype(np.float32) for name, own in arrays.items()}
        np.savez(folder / f"case_{number}.npz", pos=positions.astype(np.float32), speed=1 + number / 10, **arrays)
    return folder


def cloud(points, ndim=3):
    return np.random.default_rng(0).random((points, ndim))


def data_of(file):
    return yaml.safe_load(Path(file).read_text())["vars"]["data"]


def test_a_tree_keeps_as_many_points_of_a_crowd_as_can_be_an_answer():
    points = cloud(10_000)
    points[::2], points[1:2000:2] = 0.5, (0.0, 0.25, -0.0)
    tree, centres = PointTree(points, 3), np.concatenate([points[:20], cloud(20) + 1e-3])
    distances, rows = tree.closest(centres)
    assert np.allclose(distances, np.sort(cdist(centres, points), axis=1)[:, :3])
    assert np.allclose(distances, np.linalg.norm(points[rows] - centres[:, None], axis=2))
    assert all(len(set(own)) == 3 for own in rows) and tree._tree.n == 4000 + 2 * 3


@pytest.mark.parametrize("copies", [1, 3])
def test_the_spacing_of_a_large_case_is_measured_across_its_blocks(large_from, copies):
    points = cloud(1001) ** 3
    expected = np.median(np.sort(cdist(points, points), axis=1)[:, 1])
    large_from(500, 100)
    assert median_spacing(np.tile(points, (copies, 1))) == pytest.approx(expected)


def test_the_summary_of_a_large_case_is_that_of_a_small_one(tmp_path, large_from, monkeypatch, caplog):
    source = open_source(write_clouds(tmp_path / "clouds", cloud(1000), cases=1, frames=3), None)
    small, stored = summarize(source, "case_0"), np.load(tmp_path / "clouds/case_0.npz")
    large_from(500, 300)
    monkeypatch.setattr(large, "_SECONDS_PER_LINE", -1)
    with caplog.at_level("INFO", "eddyform"):
        assert summarize(source, "case_0") == small
    assert "surveying case_0: 2 of 3 frames" in caplog.text
    assert small.variance[-1] == pytest.approx(stored["p"].astype(float).var(), rel=1e-12)
    assert small.content.positions == hashlib.sha256(stored["pos"].astype(float).tobytes()).hexdigest()[:16]


def test_the_radius_of_a_large_case_holds_its_share_of_the_points(tmp_path, large_from):
    source = open_source(write_clouds(tmp_path / "line", cloud(100_000, 1), cases=1), None)
    cases = [summarize(source, "case_0")]
    large_from(1000, 300)
    # Two of 50 supernodes see each point, so one sees 4% of the line: 2% on either side.
    assert choose_radius(source, cases, fit_spec(source, cases, None, None), 50) == pytest.approx(0.02, rel=0.05)


def test_init_limits_the_points_of_a_transient_plane(lab):
    command(lab, "init", write_clouds(Path("plane"), cloud(33_000, 2), cases=1, frames=2))
    assert data_of("plane.yaml")["num_input_points"] == 32_768


@pytest.mark.parametrize(("grading", "limit"), [(1, None), (1000, 64)])
def test_init_limits_the_neighbours_on_a_graded_mesh_only(lab, grading, limit):
    positions = cloud(5000) if grading == 1 else grading ** cloud(5000) / grading
    command(lab, "init", write_clouds(Path("mesh"), positions, cases=1, frames=2))
    assert data_of("mesh.yaml").get("max_neighbors") == limit


def test_init_has_large_cases_scored_on_some_points_and_fits_no_modes(lab, large_from):
    write_clouds(Path("clouds"), cloud(600), cases=6)
    large_from(300, 200)
    command(lab, "init", "clouds")
    text = Path("clouds.yaml").read_text()
    assert "POD" not in text and yaml.safe_load(text)["datasets"]["test"]["num_query_points"] == 200_000
    flags = ("--stage_id", "x", "--accelerator", "cpu", "vars.updates=1")
    scores = "trainer.callbacks=[{kind: loss_callback, dataset_key: test, every_n_updates: 1}]"
    output = command(lab, "train", "--hp", "clouds.yaml", *flags, scores)
    assert output.count("the baselines take 300 of the 600 points") == 1
    assert "baseline/test/regression" in Run(Path("outputs/clouds/x")).summary


@pytest.mark.parametrize("frames", [1, 4])
def test_a_prediction_in_pieces_is_that_of_the_whole(lab, pv, large_from, monkeypatch, frames):
    clouds = write_clouds(Path("clouds"), cloud(700), frames=frames)
    run = from_init(lab, clouds, updates=1, overrides=["vars.data.num_input_points=200", "vars.dim=16"])
    np.save("probes.npy", cloud(650)[::-1] * 0.9)
    asked = {"own": ["--case", "case_1"], "probes": ["--case", "case_1", "--queries", "probes.npy"]}
    for name, flags in asked.items():
        command(lab, "predict", run, clouds, *flags, "--format", "npz", "--out", f"whole_{name}")
    large_from(500, 300)
    monkeypatch.setattr(large, "_SECONDS_PER_LINE", -1)
    for name, flags in asked.items():
        assert "predicting case_1: 3 of 3 pieces" in command(lab, "predict", run, clouds, *flags, "--out", name)
        whole, files = np.load(f"whole_{name}/case_1.npz"), sorted(Path(name, "case_1").iterdir())
        for field in ("U", "p"):
            found = np.stack([pv.read(file)[field] for file in files])
            assert np.allclose(found.reshape(whole[field].shape), whole[field], rtol=0, atol=1e-5)
        assert np.array_equal(pv.read(files[0]).points, whole["pos"])
        assert np.array_equal(pv.read(files[0]).verts[1::2], np.arange(len(whole["pos"])))
    monkeypatch.setattr(tempfile, "tempdir", str(lab.folder / "missing"))
    assert "set TMPDIR" in command(lab, "predict", run, clouds, status=1)


def test_walls_regions_and_forces_are_the_same_in_pieces(lab, pv, large_from, monkeypatch):

    write_cylinders(Path("flows"), 3, wall=True)
    run = from_init(
        lab, "flows", "--layout", yaml.safe_dump(WITH_WALL), updates=1, overrides=["model.parameters=[speed]"]
    )
    command(lab, "predict", run, "flows", "--format", "npz", "--out", "whole")
    sweep = ("predict", run, "flows/case_1", "--set", "speed=1.5,2", "--format", "npz", "--out")
    command(lab, *sweep, "whole_sweep")
    large_from(100, 70)
    monkeypatch.setattr(large, "_SECONDS_PER_LINE", -1)
    assert "pieces" in command(lab, "predict", run, "flows", "--format", "npz", "--out", "pieces")
    assert "pieces" in command(lab, *sweep, "pieces_sweep")
    for file in (*Path("whole").glob("*.npz"), *Path("whole_sweep").glob("*.npz")):
        for name, values in np.load(file).items():
            assert np.allclose(np.load(str(file).replace("whole", "pieces"))[name], values, rtol=0, atol=1e-5)


def test_a_vtk_file_has_any_names_and_leaves_the_dataset_as_it_was(tmp_path, pv):
    mesh, names = pv.ImageData(dimensions=(3, 3, 3)).cast_to_unstructured_grid(), ["p", 'a "long" <náme> & more']
    for number, name in enumerate(names):
        mesh.cell_data[name] = np.arange(8.0) + number
    mesh.field_data["units"] = ["p: Pa"]
    found = pv.read(write_vtk(mesh, tmp_path, "mesh"))
    assert list(found.cell_data) == list(mesh.cell_data) == names and list(found.field_data["units"]) == ["p: Pa"]
    assert np.array_equal(found[names[1]], np.arange(1, 9)) and np.array_equal(found.cells, mesh.cells)


def test_a_vtk_file_is_not_begun_on_a_full_disk(tmp_path, pv, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10))
    with pytest.raises(OSError, match="No space"):
        write_vtk(pv.PolyData(cloud(50)), tmp_path, "mesh")
    assert not list(tmp_path.iterdir())
