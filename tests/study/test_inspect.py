import json
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from eddyform.commands.shared_flags import read_layout
from eddyform.core.errors import ConfigError
from eddyform.sources.layout import Entry, Layout
from tests.support.data_commands import command, listing, write_case


@pytest.fixture
def inspect(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, status=0: command(capsys, "inspect", *arguments, status=status)


def row(output, name):
    return re.search(rf"^{name}  +(.*)", output, re.MULTILINE)[1]


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_sound_data_is_described_and_drawn(inspect, tmp_path, dimension):
    cases = [write_case(tmp_path / f"data/run_{n}.npz", n, points=30 + n, dimension=dimension) for n in range(3)]
    before, output = listing(tmp_path / "data"), inspect("data")
    assert [row(output, name) for name in ("format", "frames", "points")] == [
        "arrays",
        "3",
        f"30 to 32 in {dimension}D",
    ]
    p = np.concatenate([case["p"].ravel() for case in cases])
    assert list(map(float, row(output, "p").split())) == pytest.approx([p.min(), p.max(), p.mean(), p.std()], abs=1e-4)
    assert row(output, "reynolds").split() == ["100", "102", "101", "0.8165"] and "no problems" in output
    with Image.open("inspect_data.png") as picture:
        assert picture.format == "PNG" and len(picture.getcolors(10**6)) > 200
    assert listing(tmp_path / "data") == before


def test_all_problems_are_listed(inspect, tmp_path):
    for seed in range(5):
        write_case(tmp_path / f"data/run_{seed}.npz", seed)
    write_case(tmp_path / "data/run_1.npz", p=np.full((3, 12), np.inf))
    write_case(tmp_path / "data/run_2.npz", p=np.ones((3, 11)))
    write_case(tmp_path / "data/run_3.npz", frames=1)
    (tmp_path / "data/run_4.npz").write_bytes((tmp_path / "data/run_0.npz").read_bytes()[:300])
    output = inspect("data", "--picture", "pictures/a.png", status=1)
    for part in ("4 problems", "run_1 holds NaN or infinity in p", "run_2.npz", "one frame in run_3", "run_4.npz"):
        assert part in output
    assert (tmp_path / "pictures/a.png").exists()


def test_the_picture_never_goes_into_the_source(inspect, tmp_path, monkeypatch):
    write_case(tmp_path / "data/a.npz")
    assert "never written to" in inspect("data", "--picture", "data/a.png", status=1)
    assert "must end in .png" in inspect("data", "--picture", "data/a.npz", status=2)
    monkeypatch.chdir(tmp_path / "data")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert Path(inspect(".").partition("picture: ")[2].strip()).exists()
    assert list(listing(tmp_path / "data")) == [tmp_path / "data/a.npz"]


def test_a_layout_reads_what_is_not_recognised(inspect, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.heat").write_text("x,y,heat\n0,0,5\n1,0,5\n0,2,5\n")
    assert "It has a.heat" in inspect("data", status=1) and "does not exist" in inspect("date", status=1)
    output = inspect("data", "--layout", "{format: csv, files: '*.heat'}")
    assert [row(output, name) for name in ("format", "frames", "bounds")] == ["csv", "1 (steady)", "[0, 1] x [0, 2]"]
    assert row(output, "heat").split() == ["5", "5", "5", "constant"]


def test_a_layout_is_text_or_a_file(tmp_path):
    text = "positions: xy\nfields: {u: {key: v, axes: time point}}"
    (tmp_path / "layout.yaml").write_text(text)
    expected = Layout(positions="xy", fields={"u": Entry(key="v", axes="time point")})
    assert read_layout(text) == read_layout(str(tmp_path / "layout.yaml")) == expected and read_layout(None) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [("{feilds: [u]}", "Did you mean 'fields'"), ("lost.yaml", "neither a file"), ("{a: [", "YAML"), ("", "neither")],
)
def test_a_bad_layout_is_explained(text, message):
    with pytest.raises(ConfigError, match=f"--layout.*{message}"):
        read_layout(text)


def test_particles(inspect, shared):
    output = inspect(shared / "data/sph_dambreak2d")
    expected = ["2 train, 1 valid, 1 test", "81", "1718 in 2D", "no"]
    assert [row(output, name) for name in ("trajectories", "frames", "particles", "periodic")] == expected
    assert Path("inspect_sph_dambreak2d.png").exists()


def test_the_problems_of_particles(inspect, tmp_path):
    (folder := tmp_path / "data").mkdir()
    metadata = {"dim": 3, "bounds": [[0, 1]] * 3, "periodic_boundary_conditions": [True] * 3}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    with h5py.File(folder / "train.h5", "w") as file:
        for name, positions in enumerate((np.ones((4, 5, 3)), np.full((4, 5, 3), np.nan), np.ones((4, 5, 2)))):
            file[f"{name}/position"], file[f"{name}/particle_type"] = positions, np.zeros(5, dtype=int)
    (folder / "test.h5").write_bytes((folder / "train.h5").read_bytes()[:900])
    output = inspect(folder, status=1)
    for part in ("no 'vel_std'", "1 holds NaN", "(4, 5, 2)", "valid.h5 is missing", "test.h5 is not a readable"):
        assert part in output


def test_help_does_not_import_torch():
    script = """
import contextlib, sys, eddyform
for name in ("generate", "inspect", "convert", "preprocess"):
    with contextlib.suppress(SystemExit):
        eddyform.main([name, "--help"])
print(sorted({"torch", "pyvista", "matplotlib", "scipy", "gmsh"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.count("usage:") == 4 and output.endswith("[]\n")
