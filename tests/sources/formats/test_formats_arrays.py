"""NumPy, HDF5, PyTorch, The Well's and UPT's files, and what all formats share."""

import json
import multiprocessing
import os
import pickle
import re
import shutil
import tracemalloc
from dataclasses import asdict

import h5py
import numpy as np
import pytest
import torch
import yaml

from eddyform.config.kinds import REGISTRY
from eddyform.core.errors import DataError
from eddyform.schema.parser import Parser
from eddyform.sources.layout import Entry, Layout
from eddyform.sources.opening import detect_format, open_source
from eddyform.upt.flow_folder import FlowFolder
from tests.conftest import lacking
from tests.support.lab import ROOT


def arrays(points=7, frames=4, seed=0):
    random = np.random.default_rng(seed).random
    fields = {"p": random((frames, points)), "U": random((frames, points, 2)), "wall": random(points) > 0.5}
    return {"pos": random((points, 2)), **fields, "Re": np.array(100.0 + seed), "time": np.arange(frames) / 2}


def save(folder, name, values, kind="npz"):
    folder.mkdir(parents=True, exist_ok=True)
    if kind in ("npz", "compressed"):
        (np.savez if kind == "npz" else np.savez_compressed)(folder / f"{name}.npz", **values)
    elif kind == "pt":
        torch.save({key: torch.from_numpy(value) for key, value in values.items()}, folder / f"{name}.pt")
    elif kind == "h5":
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.update(values)
    else:
        (folder / name).mkdir()
        for key, value in values.items():
            np.save(folder / name / key, value)


def parsed(text):
    parser = Parser(REGISTRY)
    recipe = parser.parse_settings(yaml.safe_load(text)["layout"], Layout)
    return parser.problems or recipe.build()


def documented(name):
    page = (ROOT / "docs/formats.md").read_text()
    return parsed(re.search(rf"<!-- layout: {name} -->\n```yaml\n(.*?)```", page, re.DOTALL)[1])


def read_all(path, layout=None):
    source = open_source(path, layout)
    for case in source.cases:
        source.positions(case), source.parameters(case)
        for step in range(source.num_frames(case)):
            source.frame(case, step)
    return source


@pytest.mark.parametrize("kind", ["npz", "compressed", "pt", "h5", "npy"])
def test_the_default_layout(tmp_path, kind, caplog):
    # In case 2, frames and points are as many. Case 10 is large enough to be mapped.
    cases = {"case_1": arrays(), "case_10": arrays(3000, 5, 10), "case_2": arrays(4, 4, 2)}
    for name, values in cases.items():
        save(tmp_path, name, values, kind)
    source = pickle.loads(pickle.dumps(open_source(tmp_path)))
    assert detect_format(tmp_path) == "arrays" and source.cases == ["case_1", "case_2", "case_10"]
    assert source.vectors == {"U": ("U_x", "U_y")} and source.static_channels == ("wall",) and source.splits is None
    for name, values in cases.items():
        frame = dict(zip(source.channels, source.frame(name, 3).T.tolist(), strict=True))
        wanted = {"p": values["p"][3], "U_x": values["U"][3, :, 0], "U_y": values["U"][3, :, 1], "wall": values["wall"]}
        assert frame == {key: value.tolist() for key, value in wanted.items()}
        assert np.array_equal(source.positions(name), values["pos"]) and source.grid(name) is None
        assert source.times(name) == list(values["time"]) and source.num_frames(name) == len(values["p"])
        assert source.parameters(name) == {"Re": values["Re"]}
    assert not caplog.records


def test_reduced_order_snapshots(shared):
    folder = shared / "data/backstep_ns"
    source = open_source(folder, documented("snapshots"))
    case, snapshot = source.cases[123], np.load(folder / "snapshots.npy")[123]
    assert len(source.cases) == 500 and source.channels == ("v_x", "v_y", "p") and source.num_frames(case) == 1
    assert np.array_equal(source.frame(case, 0), np.stack(np.split(snapshot, 3), axis=1))
    assert np.array_equal(source.positions(case), np.load(folder / "coords.npy").T)
    assert source.parameters(case) == {"inflow": np.load(folder / "params.npy")[123, 0]}


def test_trajectories_on_a_grid(shared):
    source = open_source(shared / "data/burgers", documented("burgers"))
    assert {split: len(cases) for split, cases in source.splits.items()} == {"train": 800, "test": 400}
    case, stored = source.splits["test"][11], torch.load(shared / "data/burgers/burgers_test_16.pt")
    assert source.num_frames(case) == 17 and torch.equal(source.frame(case, 5)[:, 0], stored["y"][11, 5])
    assert source.positions(case)[:, 0].tolist() == [i / 16 for i in range(16)] and source.grid(case) == (16,)
    assert source.parameters(case) == {"visc": 0.01}


def test_grids_of_two_resolutions_nest(shared):
    folder, layout = shared / "data/darcy", documented("darcy")
    source, stored = open_source(folder, layout), torch.load(folder / "darcy_test_32.pt")
    coarse, fine = source.splits["train"][0], source.splits["test"][-1]
    assert (source.grid(coarse), source.grid(fine), len(source.splits["test"])) == ((16, 16), (32, 32), 100)
    assert torch.equal(source.positions(fine).view(32, 32, 2)[::2, ::2].flatten(0, 1), source.positions(coarse))
    assert torch.equal(source.frame(fine, 0).T.view(2, 32, 32), torch.stack([stored["x"][-1], stored["y"][-1]]))
    alone = open_source(folder / "darcy_test_32.pt", Layout(**json.loads(json.dumps(asdict(layout)))))
    assert len(alone.cases) == 50 and alone.splits is None


def test_a_grid_with_coordinates_in_another_order(tmp_path):
    u = np.arange(2 * 3 * 4 * 5, dtype=">f4").reshape(2, 3, 4, 5)
    save(tmp_path, "a", {"flow/u": u, "xs": np.arange(5.0), "ys": 10 + np.arange(4.0)}, "h5")
    fields = {"u": Entry(key="flow/u", axes="component time y x")}
    source = open_source(tmp_path, Layout(positions=["xs", "ys"], fields=fields, first_frame=1))
    assert source.grid("a") == (5, 4) and source.num_frames("a") == 2
    assert source.positions("a")[6].tolist() == [1, 12] and source.frame("a", 0)[6].tolist() == list(u[:, 1, 2, 1])


def test_a_bare_array_for_each_case(tmp_path):
    for number in range(3):
        np.save(tmp_path / f"run{number}.npy", np.full((2, 3), number))
    source = open_source(tmp_path, Layout(fields={"u": Entry(key="array", axes="time x")}))
    assert source.cases == ["run0", "run1", "run2"] and source.frame("run2", 1).tolist() == [[2.0]] * 3


@pytest.mark.parametrize(("axes", "message"), [("case tme", "Did you mean 'time'"), ("x x", "twice"), ("(x", "closed")])
def test_axes_are_checked_with_the_yaml(axes, message):
    (problem,) = parsed(f"layout: {{fields: {{u: {{axes: '{axes}'}}}}}}")
    assert message in problem.message and problem.path == ("fields", "u", "axes")


def test_inputs_without_targets(tmp_path):
    values, layout = arrays(), Layout(fields=["wall", "p"])
    np.save(tmp_path / "new.npy", values["pos"])
    save(tmp_path, "bare", {"pos": values["pos"], "Re": 5})
    save(tmp_path, "walls", {"pos": values["pos"], "wall": values["wall"]})
    for name, given in [("new.npy", None), ("new.npy", layout), ("bare.npz", None), ("bare.npz", layout)]:
        source = open_source(tmp_path / name, given)
        assert source.channels == () and source.frame(source.cases[0], 0).shape == (7, 0)
    assert open_source(tmp_path / "walls.npz", layout, targets_optional=True).channels == ("wall",)
    with pytest.raises(DataError, match="has no array 'p'"):
        open_source(tmp_path / "walls.npz", layout)


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        ("a", {"pos": None}, "no array 'pos'.*layout.positions"),
        ("a", {"pos": np.zeros((2, 7))}, "axes: component point"),
        ("a", {"pos": np.zeros((5, 7, 2))}, "length 4 along time, but 'pos' has 5"),
        ("a", {"pos": np.zeros((4, 7, 5))}, "what its axes are"),
        ("a", {"p": np.zeros((7, 7))}, "may be point component or time point"),
        ("a", {"p": np.zeros((4, 6))}, r"'p' has shape \(4, 6\).*N = 7"),
        ("b", {"p": None}, "has no array 'p'"),
        ("b", {"p": np.zeros((4, 6))}, "length 6 along point, but 'pos' has 7"),
        ("b", {"U": np.zeros((3, 7, 2))}, "length 3 along time, but 'p' has 4"),
        ("b", {"U": np.zeros((4, 7, 3))}, "3 components, but 2"),
        ("b", {"p": np.zeros((0, 7))}, "is empty"),
        ("b", {"pos": np.zeros((7, 3))}, "3 coordinates"),
        ("b", {"Re": np.nan}, "Re of b is nan"),
    ],
)
def test_bad_arrays_name_the_file(tmp_path, case, change, message):
    for name in "ab":
        values = arrays() | (change if name == case else {})
        save(tmp_path, name, {key: value for key, value in values.items() if value is not None})
    with pytest.raises(DataError, match=rf"{case}\.npz.*{message}"):
        read_all(tmp_path)


@pytest.mark.parametrize("kind", ["npz", "compressed", "pt", "h5", "npy"])
def test_a_truncated_file_is_named_once_it_is_read(tmp_path, kind):
    save(tmp_path, "a", arrays(), kind)
    save(tmp_path, "b", arrays(), kind)
    file = tmp_path / "b/U.npy" if kind == "npy" else next(tmp_path.glob("b.*"))
    os.truncate(file, file.stat().st_size // 2)
    assert open_source(tmp_path).cases == ["a", "b"]
    with pytest.raises(DataError, match=f"{file}.*cut short"):
        read_all(tmp_path)


class Trap:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_nothing_is_unpickled(tmp_path, caplog):
    trap = np.array([Trap(tmp_path / "sprung")])
    np.save(tmp_path / "a.npy", trap)
    torch.save({"pos": trap[0]}, tmp_path / "b.pt")
    for name in ("a.npy", "b.pt"):
        with pytest.raises(DataError, match="pickled Python objects"):
            open_source(tmp_path / name)
    for name in "cd":
        save(tmp_path / "some", name, arrays() | {"notes": trap, "drag": np.zeros(4)})
    read_all(tmp_path / "some")
    assert [re.search(r"skipping (\w+)", text)[1] for text in caplog.messages] == ["notes", "drag"]
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("kind", ["npz", "pt", "h5", "npy"])
def test_a_frame_is_read_without_the_others_and_after_a_fork(tmp_path, kind):
    values = {"pos": np.zeros((1000, 2)), "p": np.arange(500_000.0).reshape(500, 1000)}
    save(tmp_path, "a", values, kind)
    tracemalloc.start()
    source = open_source(tmp_path)
    source.frame("a", 400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values["p"].nbytes / 2
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(int(source.frame("a", 0)[7, 0])))
    child.start()
    child.join(30)
    assert child.exitcode == 7


def test_parameter_files_and_fingerprints(tmp_path):
    for name in ("a", "b"):
        save(tmp_path / name, "results", arrays())
    source = open_source(tmp_path)
    before = {case: source.fingerprint(case) for case in "ab"}
    (tmp_path / "a/parameters.json").write_text('{\n\t"nu": 1e-5, "g": [0, -9.81], "solver": "piso"}')
    assert source.fingerprint("a") != before["a"] and source.fingerprint("b") == before["b"]
    assert open_source(tmp_path, Layout(first_frame=1)).fingerprint("b") != before["b"]
    (tmp_path / "parameters.csv").write_text("Case;angle [deg];Re\na;2,5;7\n")
    assert source.parameters("a") == {"Re": 7, "angle": 2.5, "nu": 1e-5, "g_0": 0, "g_1": -9.81}
    alone = open_source(tmp_path / "a", Layout(parameters={"alpha": "angle"}))
    assert alone.parameters("results") == {"alpha": 2.5}
    with pytest.raises(DataError, match=r"parameters\.csv has no row for the case b"):
        source.parameters("b")
    with pytest.raises(DataError, match="no parameter 'mach'"):
        open_source(tmp_path, Layout(parameters=["mach"])).parameters("a")


def test_splits_come_from_names(tmp_path):
    for split in ("train", "val", "test"):
        save(tmp_path / "folders" / split, "a", arrays())
        save(tmp_path / "files", f"flow_{split}", arrays())
        save(tmp_path / "experiments", f"test_{len(split)}", arrays())
    assert open_source(tmp_path / "folders").splits == {"train": ["train_a"], "valid": ["val_a"], "test": ["test_a"]}
    assert open_source(tmp_path / "files").splits["valid"] == ["flow_val"]
    assert open_source(tmp_path / "experiments").splits is None
    save(tmp_path / "files", "extra", arrays())
    with pytest.raises(DataError, match="but extra does not"):
        open_source(tmp_path / "files")


def test_the_well(tmp_path, caplog):
    try:
        from the_well.utils.dummy_data import write_dummy_data
    except ImportError:
        lacking("the_well")
    write_dummy_data(tmp_path / "dummy.hdf5")
    with h5py.File(tmp_path / "dummy.hdf5", "a") as file:
        stress = np.random.default_rng(0).random((10, 32, 1, 2, 2), dtype=np.float32)
        file["t2_fields"].attrs["field_names"] = ["stress"]
        file["t2_fields/stress"] = stress
        file["t2_fields/stress"].attrs.update(dim_varying=[True, False], sample_varying=False, time_varying=True)
        expected = [file["t0_fields/constant_field"][1, 5, 9], *file["t1_fields/field"][1, 3, 5, 9]]
    source = read_all(tmp_path)
    assert detect_format(tmp_path) == "well" and source.cases == ["dummy_0", "dummy_1"]
    assert source.channels[:4] == ("constant_field", "field_x", "field_y", "stress_0")
    assert source.frame("dummy_1", 3)[5 * 32 + 9].tolist() == [*expected, *stress[3, 5, 0].ravel()]
    assert source.positions("dummy_1")[5 * 32 + 9].tolist() == pytest.approx([5 / 31, 9 / 31])
    assert source.grid("dummy_1") == (32, 32) and source.static_channels == ("constant_field",)
    assert source.times("dummy_1") == pytest.approx(np.linspace(0, 1, 10))
    assert source.parameters("dummy_1") == {"a": 0.25, "b": 0.75}
    assert len(caplog.messages) == 1 and "time_varying_scalar" in caplog.text


def test_upt_folders(flows, tmp_path):
    case = shutil.copytree(flows / "tiny/case_1", tmp_path / "case_1")
    assert open_source(case).parameters("case_1") == {"velocity": float(torch.load(case / "U_init.th"))}
    later = open_source(tmp_path, Layout(first_frame=2))
    assert torch.equal(later.frame("case_1", 0), torch.load(case / "00000002_mesh.th").T)
    (case / "U_init.th").unlink()
    assert read_all(tmp_path).parameters("case_1") == {}
    with pytest.raises(DataError, match=r"U_init\.th is missing"):
        FlowFolder(tmp_path).parameters("case_1")
    for file in case.glob("*_mesh.th"):
        file.unlink()
    assert read_all(case).channels == ()


def test_upts_tutorial_and_particles(shared):
    source = open_source(shared / "data/upt_tutorial")
    assert source.num_frames("case_000000") == 20 and source.frame("case_000000", 19).shape == (32392, 3)
    assert detect_format(shared / "data/lagrangebench_lj3") == "lagrangebench"
    with pytest.raises(DataError, match=r"particles.*fixed mesh"):
        open_source(shared / "data/lagrangebench_lj3")


def test_what_cannot_be_recognised(tmp_path):
    with pytest.raises(DataError, match="no files of the formats"):
        open_source(tmp_path)
    save(tmp_path, "flow", arrays())
    with pytest.raises(DataError, match=r"Did you mean 'flow\.npz'"):
        open_source(tmp_path / "flows.npz")
    (tmp_path / "flow.vtu").touch()
    with pytest.raises(DataError, match=r"holds vtk \(flow.vtu\) and arrays.*format:"):
        open_source(tmp_path)
    assert open_source(tmp_path, Layout(format="arrays")).cases == ["flow"]
    (tmp_path / "eddyform_pack.json").touch()
    assert detect_format(tmp_path) == "packed"
