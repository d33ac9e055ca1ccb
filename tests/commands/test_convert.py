import json
import os
import pickle
import shlex
import shutil
import sys

import numpy as np
import pytest
import pyvista
import torch

from eddyform.core.errors import DataError, UserError
from eddyform.core.parallel import run_jobs
from eddyform.sources.formats.packed import PackedSource, case_folder
from eddyform.sources.opening import open_source
from tests.support.data_commands import command, listing, running, write_case
from tests.support.lab import ROOT


@pytest.fixture
def data(tmp_path):
    for seed, name in enumerate(("train_1", "train_2", "test_1")):
        write_case(tmp_path / f"data/{name}.npz", seed, points=12 + seed, frames=3 + seed)
    return tmp_path / "data"


@pytest.fixture
def pack(tmp_path):
    return tmp_path / "pack"


@pytest.fixture
def convert(capsys):
    return lambda *arguments, status=0: command(capsys, "convert", "--workers", 1, *arguments, status=status)


def assert_same(packed, source):
    for name in ("cases", "fields", "vectors", "static_channels", "splits"):
        assert getattr(packed, name) == getattr(source, name)
    for case in source.cases:
        for name in ("num_frames", "parameters", "grid", "times"):
            assert getattr(packed, name)(case) == getattr(source, name)(case)
        torch.testing.assert_close(packed.positions(case), source.positions(case), rtol=0, atol=0)
        for step in range(source.num_frames(case)):
            torch.testing.assert_close(packed.frame(case, step), source.frame(case, step), rtol=0, atol=0)


def test_a_pack_stands_in_for_its_source(data, pack, convert, tmp_path):
    before = listing(data)
    convert(data, pack)
    assert listing(data) == before
    packed = open_source(pack.rename(tmp_path / "moved"))
    assert_same(packed, open_source(data))
    packed.frame("test_1", 0).zero_()
    assert_same(pickle.loads(pickle.dumps(packed)), open_source(data))
    assert packed.splits == {"train": ["train_1", "train_2"], "test": ["test_1"]} and packed.mesh("test_1") is None
    assert (
        packed.frame("test_1", 0)[:, packed.channels.index("p")].tolist()
        == np.load(data / "test_1.npz")["p"][0].tolist()
    )


def test_precision_and_sampling_weights(flows, pack, convert, tmp_path):
    data = shutil.copytree(flows / "tiny", tmp_path / "data")
    torch.save(weights := torch.rand(len(torch.load(data / "case_0/x.th"))), data / "case_0/sampling_weights_wake.th")
    torch.save(finer := torch.load(data / "case_1/00000002_mesh.th").double() + 1e-9, data / "case_1/00000002_mesh.th")
    convert(data, pack)
    packed = PackedSource(pack)
    assert packed.frame("case_0", 0).dtype == torch.float16 and packed.frame("case_1", 2).equal(finer.T)
    assert packed.frame("case_1", 0).equal(torch.load(data / "case_1/00000000_mesh.th").double().T)
    assert packed.sampling_weights("case_0", "wake").equal(weights)
    with pytest.raises(DataError, match="no sampling weights"):
        packed.sampling_weights("case_1", "wake")


def write_meshes(kind, folder):
    folder.mkdir()
    mesh = pyvista.Sphere() if kind == "vtp" else pyvista.ImageData(dimensions=(4, 1, 3))
    if kind == "vtu":
        mesh = mesh.triangulate()
        mesh.cell_data["p"] = np.arange(mesh.n_cells) / 3
    elif kind == "vti":
        mesh.point_data["p"] = np.arange(mesh.n_points) / 3
    else:
        mesh.clear_data()
    mesh.save(folder / f"a.{kind}")
    return folder


@pytest.mark.parametrize("kind", ["vtp", "vti", "vtu", "openfoam"])
def test_the_original_mesh_is_kept(kind, pack, convert, tmp_path, request):
    is_foam = kind == "openfoam"
    data = request.getfixturevalue("shared") / "data/openfoam_raw" if is_foam else write_meshes(kind, tmp_path / "in")
    convert(data, pack)
    packed, source = PackedSource(pack), open_source(data)
    assert_same(packed, source)
    kept, original = packed.mesh(source.cases[0]), source.mesh(source.cases[0])
    assert (type(kept.dataset), kept.axes, kept.on_cells) == (type(original.dataset), original.axes, original.on_cells)
    np.testing.assert_array_equal(kept.order, original.order)
    np.testing.assert_array_equal(kept.dataset.points, original.dataset.points)
    np.testing.assert_array_equal(kept.dataset.cell_centers().points, original.dataset.cell_centers().points)


def test_changes_to_the_source_and_the_layout_are_noticed(data, pack, convert):
    convert(data, pack)
    before = {case: PackedSource(pack).fingerprint(case) for case in ("train_1", "train_2")}
    assert "0 packed, 3 kept" in convert(data, pack)
    write_case(data / "train_2.npz", seed=7)
    (data / "test_1.npz").rename(data / "test_2.npz")
    assert "2 packed, 1 kept, 1 dropped" in convert(data, pack)
    assert_same(packed := PackedSource(pack), open_source(data))
    assert [packed.fingerprint(case) == old for case, old in before.items()] == [True, False]
    assert "3 packed" in convert(data, pack, "--layout", "fields: [p]") and PackedSource(pack).channels == ("p",)


def test_a_bad_case_leaves_a_pack_that_says_how_to_finish_it(data, pack, convert, capsys, monkeypatch):
    write_case(data / "train_2.npz", p=np.full((3, 12), np.nan))
    monkeypatch.chdir(data.parent)
    assert "frame 0 of train_2 holds NaN or infinity in p" in convert(
        "data", "pack", "--layout", "fields: [p]", status=1
    )
    with pytest.raises(DataError, match="unfinished") as refusal:
        open_source(pack)
    write_case(data / "train_2.npz")
    monkeypatch.chdir(pack)
    assert "1 packed, 2 kept" in command(capsys, *shlex.split(str(refusal.value).partition("with: eddyform")[2]))


def test_damage_to_a_pack_is_named_and_repaired(data, pack, convert):
    convert(data, pack)
    os.truncate(case_folder(pack, "test_1") / "frames.npy", 200)
    with pytest.raises(DataError, match=r"frames\.npy, of the case test_1, has 200 bytes"):
        PackedSource(pack).frame("test_1", 0)
    assert "1 packed" in convert(data, pack)
    index = pack / "eddyform_pack.json"
    index.write_text(json.dumps({"format_version": 3}))
    assert "newer eddyform" in convert(data, pack, status=1)
    for text, message in ((index.read_text(), "newer eddyform"), ("{", "is damaged")):
        index.write_text(text)
        with pytest.raises(DataError, match=message):
            PackedSource(pack)


def test_nothing_is_written_over(data, pack, convert, tmp_path):
    convert(data / "test_1.npz", pack)
    (tmp_path / "link").symlink_to(data)
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/draft.tex").touch()
    before = listing(tmp_path)
    for out in ("data", "data/pack", "link/pack", "."):
        assert "never written to" in convert(data, tmp_path / out, status=1)
    for out in ("thesis", "thesis/draft.tex"):
        assert "neither a pack nor an empty folder" in convert(data, tmp_path / out, status=1)
    assert "is a pack of" in convert(data, pack, status=1)
    assert "cannot write" in convert(data, tmp_path / "thesis/draft.tex/pack", status=1)
    assert listing(tmp_path) == before


def test_a_stored_pack_of_format_1_opens():
    packed = open_source(ROOT / "tests/fixtures/pack1")
    assert (packed.cases, packed.splits) == (["test", "train"], {"train": ["train"], "test": ["test"]})
    assert (packed.channels, packed.vectors, packed.static_channels) == (
        ("u_x", "u_y", "k"),
        {"u": ("u_x", "u_y")},
        ("k",),
    )
    assert (packed.parameters("train"), packed.times("train"), packed.grid("train")) == ({"re": 2}, [0, 0.5], (2, 2))
    assert packed.positions("test").tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert packed.frame("train", 1).tolist() == [[16, 18, 0], [20, 22, 1], [24, 26, 2], [28, 30, 3]]
    assert packed.mesh("test").dataset.cell_connectivity.tolist() == [0, 2, 3, 0, 3, 1]


@pytest.mark.slow
def test_it_goes_on_after_being_killed(pack, convert, tmp_path):
    data = tmp_path / "data"
    for seed in range(80):
        write_case(data / f"case_{seed}.npz", seed, frames=20)
    with running("convert", data, pack, "--workers", 2) as (_, until):
        until(lambda: len(list(pack.glob("cases/*"))) >= 10)
    finished = listing(pack / "cases")
    with pytest.raises(DataError, match="unfinished"):
        PackedSource(pack)
    convert(data, pack)
    assert finished.items() < listing(pack / "cases").items()
    assert sorted(os.listdir(pack)) == ["cases", "eddyform_pack.json"]
    assert_same(PackedSource(pack), open_source(data))


def test_a_crashed_worker_is_blamed_on_its_job_and_replaced():
    with pytest.raises(UserError, match=r"(?s)2 of 2 failed.*first: its process ended.*second: its process ended"):
        run_jobs("ending", sys.exit, ["first", "second"], 1, isolated=True)
