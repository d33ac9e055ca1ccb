"""Arrays as public benchmarks store them: MATLAB's files, PDEBench, MeshGraphNets and The Well."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import yaml

from eddyform.core.errors import DataError
from eddyform.sources.layout import Entry, Layout
from eddyform.sources.opening import open_source
from tests.conftest import lacking
from tests.sources.formats.test_formats_netcdf import weather, write
from tests.support.data_commands import command
from tests.support.lab import ROOT

INPUTS = ROOT / "tests/inputs"
FLOW = np.arange(432).reshape(4, 6, 6, 3)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path_factory, monkeypatch):
    """inspect draws into the working directory."""
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))


def save_matlab(file, version, **arrays):
    file.parent.mkdir(parents=True, exist_ok=True)
    if version == 5:
        scipy.io.savemat(file, arrays)
        return file
    with h5py.File(file, "w", userblock_size=512) as root:
        root.update({key: np.atleast_2d(values).T for key, values in arrays.items()})
    with file.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    return file


def save_hdf5(file, arrays, **attributes):
    file.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(file, "w") as root:
        root.update(arrays)
        root.attrs.update(attributes)
    return file


def all_values(source, channel):
    """[cases, frames, points]"""
    column = source.channels.index(channel)
    return np.array(
        [
            [source.frame(case, step)[:, column].numpy() for step in range(source.num_frames(case))]
            for case in source.cases
        ]
    )


@pytest.mark.parametrize(
    ("path", "axes"),
    [
        ("mat5", None),
        ("mat73", None),
        ("mat5/ns.mat", "case x y time"),
        ("mat73/ns.mat", "case x y time"),
        ("mat73/ns.mat", "time y x case"),
    ],
)
def test_the_fno_benchmark(path, axes, capsys):
    path = INPUTS / "matlab" / path
    source = open_source(path, axes and Layout(format="arrays", fields={"u": Entry(axes=axes)}))
    assert np.array_equal(all_values(source, "u"), FLOW.transpose(0, 3, 1, 2).reshape(4, 3, 36))
    assert source.grid("ns_3") == (6, 6) and source.times("ns_3") == [1, 2, 3]
    assert source.static_channels == (() if axes else ("a",))
    flags = ["--layout", f"{{format: arrays, fields: {{u: {{axes: {axes}}}}}}}"] if axes else []
    assert "215.5" in command(capsys, "inspect", path, *flags)


@pytest.mark.parametrize("version", [5, 73])
def test_other_matlab_files(tmp_path, version):
    random = np.random.default_rng(0).random
    darcy = save_matlab(tmp_path / "d.mat", version, coeff=random((3, 4, 4)), sol=(sol := random((3, 4, 4))))
    assert np.array_equal(all_values(open_source(darcy), "sol"), sol.reshape(3, 1, 16))
    shock = save_matlab(tmp_path / "s.mat", version, x=np.arange(5.0), t=np.arange(4.0), usol=(u := random((5, 4))))
    assert np.array_equal(all_values(open_source(shock), "usol")[0], u.T)
    arrays = {
        "pos": random((5, 2)),
        "u": u,
        "t": np.arange(4.0),
        "drag": random(4),
        "triangles": [[1.0, 2, 5]],
        "nu": 2,
    }
    source = open_source(save_matlab(tmp_path / "m.mat", version, **arrays), Layout(cells="triangles"))
    assert np.array_equal(all_values(source, "u")[0], u.T) and source.parameters("m") == {"nu": 2}
    assert source.mesh("m").dataset.cell_connectivity.tolist() == [0, 1, 4]
    with pytest.raises(DataError, match="axes: case x y time"):
        open_source(save_matlab(tmp_path / "u.mat", version, u=FLOW))


def test_structs_text_and_complex_numbers(tmp_path, caplog):
    file = save_matlab(tmp_path / "a.mat", 5, run={"pos": np.eye(3), "p": [1.0, 2, 3]}, note="hi", q=np.ones(3) * 1j)
    source = open_source(file, Layout(positions="run/pos", fields={"p": "run/p"}))
    assert source.frame("a", 0).tolist() == [[1], [2], [3]] and "skipping note" in caplog.text
    with pytest.raises(DataError, match="'q' is complex"):
        open_source(file, Layout(positions="run/pos", fields=["q"])).frame("a", 0)


def test_a_matlab_file_that_is_cut_short(tmp_path):
    os.truncate(file := save_matlab(tmp_path / "a.mat", 5, pos=np.eye(400, 2)), 3000)
    with pytest.raises(DataError, match=r"a\.mat.*cut short"):
        open_source(file).positions("a")


def test_where_the_shapes_allow_both_orders_the_format_decides(tmp_path, caplog):
    file, expected = save_matlab(tmp_path / "a.mat", 73, w=FLOW), FLOW.transpose(0, 3, 1, 2).reshape(4, 3, 36)
    as_shown = open_source(file, Layout(format="matlab", fields={"w": Entry(axes="case x y time")}))
    assert np.array_equal(all_values(as_shown, "w"), expected) and not caplog.messages
    as_stored = open_source(file, Layout(format="arrays", fields={"w": Entry(axes="time y x case")}))
    assert np.array_equal(all_values(as_stored, "w"), expected) and "format: matlab" in caplog.text


@pytest.mark.parametrize("is_given", [True, False])
def test_pdebench(is_given, capsys):
    layout = Layout(fields={"data": Entry(key="*/data", axes="time x y component")})
    source = open_source(INPUTS / "pdebench/groups", layout if is_given else None)
    expected = np.arange(4)[:, None, None] + np.arange(3)[:, None] / 10 + np.zeros(16)
    assert all_values(source, "data") == pytest.approx(expected) and source.times("2D_rdb_0003") == [0, 0.5, 1]
    assert source.positions("2D_rdb_0003")[1].tolist() == pytest.approx([-1, -1 / 3])
    fields = {"tensor": Entry(axes="case time x")}
    layout = Layout(positions="x-coordinate", times="t-coordinate", fields=fields)
    source = open_source(INPUTS / "pdebench/burgers", layout if is_given else None)
    assert np.array_equal(all_values(source, "tensor"), np.arange(160).reshape(4, 5, 8))
    assert source.times(case := source.cases[3]) == pytest.approx(np.arange(5) / 100)
    assert source.parameters(case) == {"Nu": 0.01} and source.positions(case)[0] == -0.875


@pytest.mark.parametrize(
    ("path", "layout"),
    [
        ("pdebench/groups", '{fields: {h: {key: "*/data", axes: time x y component}}}'),
        (
            "pdebench/burgers",
            "{positions: x-coordinate, times: t-coordinate, fields: {u: {key: tensor, axes: case time x}}}",
        ),
        ("mesh_pos_per_frame/mgn", "{positions: mesh_pos}"),
    ],
)
def test_the_documented_commands(path, layout, capsys):
    assert "no problems" in command(capsys, "inspect", INPUTS / path, "--layout", layout)


def test_pdebenchs_other_files(tmp_path):
    random = np.random.default_rng(0).random
    grid = {"x-coordinate": np.arange(4.0), "y-coordinate": np.arange(4.0)}
    flow = {name: random((2, 3, 4, 4)) for name in ("Vx", "Vy", "density", "pressure")}
    source = open_source(save_hdf5(tmp_path / "cfd.hdf5", grid | flow | {"t-coordinate": np.arange(4.0)}, M=0.1))
    assert source.channels == ("V_x", "V_y", "density", "pressure") and source.parameters("cfd_1") == {"M": 0.1}
    assert np.array_equal(all_values(source, "V_y"), flow["Vy"].reshape(2, 3, 16))
    darcy = {"nu": random((3, 4, 4)), "tensor": random((3, 1, 4, 4))}
    source = open_source(save_hdf5(tmp_path / "darcy.hdf5", grid | darcy))
    assert np.array_equal(all_values(source, "tensor"), darcy["tensor"].reshape(3, 1, 16))

    group = {"data": random((3, 4, 4, 2)), "grid/x": np.arange(4.0), "grid/y": np.arange(4.0)}
    file = save_hdf5(tmp_path / "react.h5", {f"{seed}/{key}": group[key] for seed in (10, 9) for key in group})
    with h5py.File(file, "a") as root:
        root["9"].attrs["k"], root["10"].attrs["k"] = 0.9, 1.0
    source = open_source(file)
    assert source.cases == ["react_9", "react_10"] and source.parameters("react_10") == {"k": 1}
    assert source.channels == ("data_0", "data_1") and source.fields[0].type == "scalar"


def test_the_attributes_of_other_groups_are_no_parameters(tmp_path, caplog):
    with h5py.File(save_hdf5(tmp_path / "a.h5", {"pos": np.eye(3), "flow/u*": np.ones(3)}), "a") as root:
        root["flow"].attrs["version"] = 2
    assert open_source(tmp_path, Layout(fields={"u": "flow/u*"})).parameters("a") == {} and not caplog.messages


@pytest.mark.parametrize("layout", [None, Layout(positions="mesh_pos")])
def test_a_fixed_mesh_that_is_repeated_for_each_frame(layout, caplog):
    source, stored = (
        open_source(INPUTS / "mesh_pos_per_frame/mgn", layout),
        np.load(INPUTS / "mesh_pos_per_frame/mgn/t0.npz"),
    )
    assert all_values(source, "pressure").shape == (3, 4, 12) and np.array_equal(
        source.positions("t0"), stored["mesh_pos"][0]
    )
    assert {each.name: each.type for each in source.fields} == {
        "node_type": "category",
        "velocity": "vector",
        "pressure": "scalar",
    }
    assert (
        np.array_equal(source.mesh("t0").dataset.cell_connectivity, stored["cells"][0].ravel()) and not caplog.messages
    )


def test_a_layout_that_turns_frames_into_cases_is_caught():
    folder, positions = INPUTS / "mesh_pos_per_frame/mgn", Entry(key="mesh_pos", axes="case point component")
    with pytest.raises(DataError, match="all cases would be copies"):
        open_source(folder, Layout(positions=positions))
    with pytest.raises(DataError, match="4 cases look like the frames of one simulation"):
        open_source(folder, Layout(positions=positions, fields={"velocity": Entry(axes="case point component")}))


def test_a_mesh_that_moves(tmp_path):
    start = 5_000_000 + np.random.default_rng(0).random((6, 2))
    moves = np.arange(4)[:, None, None] * np.array([0.125, -0.25]) + np.zeros((6, 2))
    common = {"p": np.ones((4, 6)), "time": np.arange(4.0), "cells": np.tile([[0, 1, 5]], (4, 1, 1))}
    np.savez(tmp_path / "b.npz", pos=start + moves, **common)
    source = open_source(tmp_path, Layout(first_frame=1))
    assert source.channels == ("p", "mesh_displacement_x", "mesh_displacement_y")
    assert np.array_equal(source.positions("b"), start + moves[1]) and np.array_equal(
        source.frame("b", 2)[:, 1:], moves[2]
    )

    np.savez(tmp_path / "d.npz", pos=start, **common)
    assert not open_source(tmp_path).frame("d", 3)[:, 1:].any()

    np.savez(tmp_path / "a.npz", pos=start + 0 * moves, **common)
    with pytest.raises(DataError, match="seems to be at rest"):
        open_source(tmp_path).frame("b", 1)
    assert np.array_equal(
        open_source(tmp_path, Layout(fields=["p", "mesh_displacement"])).frame("b", 3)[:, 1:], moves[3]
    )
    common["cells"][2] = [0, 2, 5]
    np.savez(tmp_path / "c.npz", pos=start + moves, **common)
    with pytest.raises(DataError, match="other cells in frame 2"):
        open_source(tmp_path / "c.npz").frame("c", 2)


def test_whole_coordinates_keep_their_digits(tmp_path):
    np.savez(tmp_path / "a.npz", pos=np.array([[540_000_001, 1], [540_000_002, 2], [540_000_003, 4]]))
    assert open_source(tmp_path).positions("a")[:, 0].tolist() == [540_000_001, 540_000_002, 540_000_003]


def test_parameters_with_a_time_axis(tmp_path, caplog):
    inflow, force = np.arange(12.0) ** 2, np.arange(24.0).reshape(12, 2)
    np.savez(tmp_path / "a.npz", pos=np.eye(5, 2), p=np.ones((12, 5)), inflow=inflow, force=force, g=[0, -9.0])
    source = open_source(tmp_path, Layout(parameters=["inflow", "force", "g"], first_frame=2))
    assert source.parameters_at("a", 3) == {"inflow": 25, "force_0": 10, "force_1": 11, "g_0": 0, "g_1": -9}
    assert source.parameters("a")["inflow"] == 4 and not caplog.messages
    assert (
        open_source(tmp_path, Layout(parameters=["g"])).channels == ("p",) and "skipping inflow, force" in caplog.text
    )


@pytest.mark.parametrize(
    ("name", "size"),
    [("huge.h5", "10,000,000,000 points"), ("huge.npz", "10,000,000,000 points"), ("hugeT.h5", "1,000,000,000 frames")],
)
def test_absurd_sizes_are_refused(name, size, capsys):
    assert size in command(capsys, "inspect", INPUTS / "limits" / name, status=1)


def test_triangles_are_cells_without_a_layout(shared, caplog):
    folder = shared / "data/shapenet_car_20/cases"
    cells = open_source(folder).mesh("test_car_3").dataset.cell_connectivity
    assert np.array_equal(cells, np.load(folder / "test/car_3.npz")["triangles"].ravel()) and not caplog.messages


def download_the_well(folder):
    try:
        from the_well.utils.dummy_data import write_dummy_data
    except ImportError:
        lacking("the_well")
    for split in ("train", "valid", "test"):
        (folder / "data" / split).mkdir(parents=True)
        write_dummy_data(file := folder / "data" / split / "dummy.hdf5")
        with h5py.File(file, "a") as root:
            root["t2_fields"].attrs["field_names"] = ["D"]
            root["t2_fields/D"] = np.random.default_rng(len(split)).random((2, 10, 32, 32, 2, 2), dtype=np.float32)
            root["t2_fields/D"].attrs.update(dim_varying=[True, True], sample_varying=True, time_varying=True)
    (folder / "stats.yaml").write_text(yaml.safe_dump({"mean": {"field": [0.5, 0.5]}}))
    return folder


def test_the_wells_download(tmp_path):
    folder = download_the_well(tmp_path / "datasets/dummy")
    source = open_source(folder, Layout(parameters=["a", "time_varying_scalar"]))
    assert source.splits["valid"] == ["valid_dummy_0", "valid_dummy_1"]
    assert [(each.type, each.is_type_stated) for each in source.fields[1:]] == [("vector", True), ("tensor", True)]
    with h5py.File(folder / "data/valid/dummy.hdf5") as root:
        expected = {"a": 0.25, "time_varying_scalar": root["scalars/time_varying_scalar"][7]}
    assert source.parameters_at("valid_dummy_1", 7) == expected


def write_study(kind, folder):
    if kind == "well":
        download_the_well(folder)
    elif kind in ("nc", "zarr"):
        for number in range(4):
            write(weather(frames=5, shift=number), folder / f"run_{number}.{kind}")
    else:
        shutil.copytree(INPUTS / kind, folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["nc", "zarr", "matlab/mat5", "matlab/mat73", "pdebench/groups", "mesh_pos_per_frame/mgn", "well"]
)
def test_from_the_files_to_a_prediction(lab, kind):
    write_study(kind, folder := Path("study"))
    case = open_source(folder).cases[-1]
    for arguments in (
        ("init", folder, "-o", "run.yaml"),
        ("train", "--hp", "run.yaml", "--testrun", "--stage_id", "x", "--accelerator", "cpu"),
    ):
        status, output = lab.main(*arguments)
        assert status == 0, output
    run = next(lab.folder.glob("outputs/*/x"))
    status, output = lab.main("predict", run, folder, "--case", case, "--steps", 1, "--format", "npz,pvd")
    assert status == 0, output
    assert open_source(Path(f"predictions/{case}.npz")).units == open_source(folder).units
    predicted = np.load(f"predictions/{case}.npz")
    assert np.array_equal(predicted["pos"], open_source(folder).positions(case))
    assert (
        all(np.isfinite(values).all() for values in predicted.values() if values.dtype.kind == "f")
        and len(predicted["time"]) == 2
    )
