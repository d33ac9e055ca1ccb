"""What VTK's files say of themselves: indices, stored times, ghosts, units, tensors and motion."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eddyform.core.errors import DataError
from eddyform.sources.coordinates import spanned_axes
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from eddyform.sources.source import MissingRegion
from tests.sources.formats.test_formats_arrays import read_all
from tests.support.data_commands import command
from tests.support.lab import ROOT
from tests.support.mesh_files import dataset

pytestmark = pytest.mark.usefixtures("pv")
INPUTS = ROOT / "tests/inputs"


@pytest.mark.parametrize("name", ["VTK", "VTKlegacy"])
@pytest.mark.parametrize("how", ["as written", "series", "no index", "in a case's folder"])
def test_what_foamtovtk_writes_is_one_run(tmp_path, caplog, name, how):
    folder = shutil.copytree(INPUTS / "foamtovtk" / name, tmp_path / "run/VTK")
    if how == "no index":
        next(folder.glob("*.series")).unlink()
    source = read_all(tmp_path if how == "in a case's folder" else folder, Layout(series=how == "series"))
    (case,) = source.cases
    assert source.times(case) == [0, 0.01, 0.02, 0.03, 0.04] and source.positions(case).shape == (16, 2)
    assert set(source.regions) == {"lid", "walls"} and source.regions["walls"].role == "wall" and not caplog.text
    lid = source.regions["lid"]
    assert lid.frame(case, 3)[:, lid.channels.index("U_x")].tolist() == [1, 1, 1, 1]
    assert np.allclose(lid.positions(case)[:, 1], 0.1)


def with_time(time, load=1):
    grid = dataset(load, time)
    grid.field_data["TimeValue"] = [time]
    return grid


def test_stored_times_tell_runs_from_steady_cases(tmp_path, caplog):
    for folder, files in {
        "two": {f"{run}_{step}": 0.5 * step for run in "ab" for step in range(3)},
        "equal": {f"case_{number}": 500 for number in range(3)},
        "converged": {"case_0": 212, "case_1": 240, "case_2": 301},
    }.items():
        (tmp_path / folder).mkdir()
        for name, time in files.items():
            with_time(time).save(tmp_path / folder / f"{name}.vtu")
    runs = read_all(tmp_path / "two")
    assert runs.cases == ["a", "b"] and runs.times("b") == [0, 0.5, 1]
    assert len(open_source(tmp_path / "two", Layout(series="never")).cases) == 6
    assert len(open_source(tmp_path / "equal").cases) == 3 and not caplog.text
    assert len(open_source(tmp_path / "converged").cases) == 3 and "steady cases that ended there" in caplog.text


def pvd(file, entries):
    lines = "".join(f'<DataSet timestep="{time}" part="{part}" file="{name}"/>' for time, part, name in entries)
    file.write_text(f'<VTKFile type="Collection"><Collection>{lines}</Collection></VTKFile>')


def test_an_index_overrules_the_names_and_may_list_parts(tmp_path):
    for name, time, shift in (("f_1", 7, 0), ("f_2", 1, 0), ("g_1", 7, 1), ("g_2", 1, 1)):
        dataset(1, time).translate((shift, 0, 0)).save(tmp_path / f"{name}.vtu")
    pvd(tmp_path / "f.pvd", [(7, 0, "f_1.vtu"), (7, 1, "g_1.vtu"), (1, 0, "f_2.vtu"), (1, 1, "g_2.vtu")])
    source = read_all(tmp_path / "f.pvd")
    assert source.times("f") == [1, 7] and len(source.positions("f")) == 40 and source.frame("f", 0).min() == 1
    pvd(tmp_path / "f.pvd", [(7, 0, "f_1.vtu"), (7, 0, "f_2.vtu")])
    with pytest.raises(DataError, match=r"both f_1\.vtu and f_2\.vtu for the time 7"):
        open_source(tmp_path / "f.pvd")


def test_ghost_and_hidden_cells_are_left_out(tmp_path):
    source = read_all(INPUTS / "ghost_cells/ghost")
    values = np.concatenate([source.frame("sol", step) for step in range(3)])
    assert values.shape == (24, 1) and (values.min(), values.max(), values.mean()) == (300.125, 302.875, 301.5)
    assert values.std() == pytest.approx(0.863, abs=1e-3)
    assert open_source(INPUTS / "ghost_cells/hidden").frame("a", 0).tolist() == [[300]] * 14

    folder = shutil.copytree(INPUTS / "ghost_cells/ghost", tmp_path / "ghost")
    before = open_source(folder).fingerprint("sol")
    (folder / "sol_1_1.vtu").touch()
    assert open_source(folder).fingerprint("sol") != before
    (folder / "sol.pvd").unlink()
    assert open_source(folder).cases == ["sol_0", "sol_1", "sol_2"]
    (folder / "sol_1_1.vtu").unlink()
    with pytest.raises(DataError, match=r"sol_1_1\.vtu is missing, though sol_1\.pvtu lists it"):
        read_all(folder)


@given(st.lists(st.booleans(), min_size=20, max_size=20).filter(any), st.sampled_from(["vtkValidPointMask", "ghost"]))
def test_exactly_the_valid_points_are_read(tmp_path_factory, valid, mark):
    grid, valid, folder = dataset(), np.array(valid), tmp_path_factory.mktemp("valid")
    expected = sorted(np.column_stack([grid.points, grid["T"]])[valid].tolist())
    grid["T"][~valid] = 0
    grid["vtkGhostType" if mark == "ghost" else mark] = (2 * ~valid if mark == "ghost" else valid).astype(np.uint8)
    grid.save(folder / "a.vtu")
    source = open_source(folder, Layout(keep_flat_axes=True))
    assert sorted(np.hstack([source.positions("a"), source.frame("a", 0)]).tolist()) == expected
    assert source.mesh("a").dataset.n_cells == valid[grid.cell_connectivity].reshape(-1, 4).all(axis=1).sum()


def test_a_point_that_two_ranks_have_counts_once(tmp_path, pv):
    left, right = dataset(), dataset().translate((1, 0, 0))
    right["T"] = np.where(right.points[:, 0] == 1, 0, right["T"] + 1)
    left["vtkGhostType"], right["vtkGhostType"] = np.zeros(20, np.uint8), (right.points[:, 0] == 1).astype(np.uint8)
    left.merge(right, merge_points=False).save(tmp_path / "a.vtu")
    source = open_source(tmp_path)
    x, y = source.positions("a").T
    assert len(x) == 36 and np.allclose(source.frame("a", 0)[:, 0], x + 2 * y)
    assert source.mesh("a").dataset.n_cells == 24 and source.mesh("a").dataset.area == pytest.approx(1.5)


def test_a_grid_in_map_coordinates():
    source = open_source(INPUTS / "utm_offset/vti_4m")
    points = source.positions("a").numpy()
    assert len(np.unique(points, axis=0)) == 60 and np.array_equal(source.frame("a", 0)[:, 0], points[:, 1] - 5846925)


@given(st.floats(-1e8, 1e8), st.floats(0.01, 1e4), st.sets(st.integers(0, 2), min_size=1))
def test_the_dimension_does_not_depend_on_the_offset(offset, size, axes):
    points = np.random.default_rng(0).random((30, 3)) * size * np.isin(range(3), list(axes))
    assert spanned_axes(points + offset) == tuple(sorted(axes))


def test_points_that_single_precision_has_rounded_are_refused(tmp_path):
    grid = dataset().scale(40).translate((615850, 5846925, 0))
    grid.points = grid.points.astype(np.float32)
    grid.save(tmp_path / "a.vtu")
    with pytest.raises(DataError, match=r"rounded to steps of 0\.5"):
        open_source(tmp_path)


def test_the_names_of_components_give_a_tensors_order(tmp_path):
    grid = dataset()
    grid["S"] = np.tile([11.0, 22, 33, 12, 13, 23], (20, 1))
    for index, name in enumerate(["S11", "S22", "S33", "S12", "S13", "S23"]):
        grid.GetPointData().GetArray("S").SetComponentName(index, name)
    grid.save(tmp_path / "a.vtu")
    source = open_source(tmp_path)
    assert source.frame("a", 0)[0, 1:].tolist() == [11, 22, 33, 12, 23, 13]
    assert source.fields[1].type == "symmetric_tensor"


def test_a_mesh_that_moves_has_a_displacement(tmp_path):
    for case, speed in (("moving", 0.1), ("resting", 0)):
        (tmp_path / case).mkdir()
        for step in range(3):
            dataset(1, step).translate((speed * step, 0, 0)).save(tmp_path / case / f"f_{step}.vtu")
    source = read_all(tmp_path)
    assert source.channels == ("T", "mesh_displacement_x", "mesh_displacement_y")
    assert np.allclose(source.frame("moving", 2)[:, 1:], [0.2, 0]) and not source.frame("resting", 2)[:, 1:].any()
    (tmp_path / "resting").rename(tmp_path / "at rest")
    with pytest.raises(DataError, match="with mesh_displacement among them"):
        read_all(tmp_path)
    assert read_all(tmp_path, Layout(fields=["T", "mesh_displacement"])).channels == source.channels


def test_points_in_another_order_are_not_taken_for_motion(tmp_path, pv):
    grid, order = dataset(), np.arange(20)[::-1]
    grid.save(tmp_path / "f_0.vtu")
    turned = pv.UnstructuredGrid({pv.CellType.QUAD: order[grid.cells_dict[pv.CellType.QUAD]]}, grid.points[order])
    turned["T"] = grid["T"][order]
    turned.save(tmp_path / "f_1.vtu")
    with pytest.raises(DataError, match=r"f_1\.vtu has other positions than the first frame, or another order"):
        read_all(tmp_path, Layout(series=True))


def test_airfrans_has_its_surfaces_as_regions():
    source = read_all(INPUTS / "airfrans/air")
    assert [source.parameters(case)["inflow"] for case in source.cases] == [31.4, 45.1, 57.8, 77.2]
    assert {name: own.role for name, own in source.regions.items()} == {"aerofoil": "wall", "freestream": "boundary"}
    assert open_source(INPUTS / "airfrans/air" / source.cases[0]).cases == source.cases[:1]


def test_two_volumes_in_a_cases_folder_are_not_guessed_at(tmp_path):
    (tmp_path / "run").mkdir()
    dataset(1).save(tmp_path / "run/initial.vtu")
    dataset(2).save(tmp_path / "run/final.vtu")
    with pytest.raises(DataError, match=r"final\.vtu and initial\.vtu are not frames of one series.*layout\.files"):
        read_all(tmp_path)


def test_a_case_without_a_region_is_packed_and_says_so_where_that_is_used(tmp_path, pv, capsys):
    (tmp_path / "data").mkdir()
    edge = pv.Line((0, 0, 0), (1, 0, 0), resolution=4)
    pv.MultiBlock({"plate": dataset(), "wall": edge}).save(tmp_path / "data/a.vtm")
    pv.MultiBlock({"plate": dataset(2)}).save(tmp_path / "data/b.vtm")
    command(capsys, "convert", tmp_path / "data", tmp_path / "pack", "--workers", 1)
    for source in (read_all(tmp_path / "data"), read_all(tmp_path / "pack")):
        assert source.name == "plate" and source.regions["wall"].positions("a").shape == (5, 2)
        with pytest.raises(MissingRegion, match=r"b\.vtm has no region 'wall'"):
            source.regions["wall"].positions("b")


def test_loose_tables_with_a_time_each_are_frames(tmp_path):
    for run in "ab":
        for step in range(3):
            (tmp_path / f"{run}_{step}.csv").write_text(f"Time,x,u\n{step / 2},0,{step}\n{step / 2},1,7\n")
    source = read_all(tmp_path)
    assert source.cases == ["a", "b"] and source.times("b") == [0, 0.5, 1] and source.frame("b", 2)[0, 0] == 2


def test_a_tecplot_file_that_only_lists_points_is_a_table(tmp_path):
    (tmp_path / "a.dat").write_text('VARIABLES = "X", "Y", "P"\nZONE I=2, F=POINT\n615850.01 0 1\n615850.5 1 2\n')
    assert open_source(tmp_path).positions("a").tolist() == [[615850.01, 0], [615850.5, 1]]


@pytest.mark.parametrize(("jump", "points"), [(0, 36), (1, 40)])
def test_the_pieces_of_a_parallel_file_are_joined_where_their_values_agree(tmp_path, jump, points):
    dataset().save(tmp_path / "a_0.vtu")
    dataset(time=1 + jump).translate((1, 0, 0)).save(tmp_path / "a_1.vtu")
    (tmp_path / "a.pvtu").write_text(
        '<VTKFile type="PUnstructuredGrid"><PUnstructuredGrid><PPointData><PDataArray type="Float64" Name="T"/>'
        '</PPointData><PPoints><PDataArray type="Float64" NumberOfComponents="3"/></PPoints>'
        '<Piece Source="a_0.vtu"/><Piece Source="a_1.vtu"/></PUnstructuredGrid></VTKFile>'
    )
    assert len(open_source(tmp_path).positions("a")) == points


def write_grids(folder, names):
    for number, name in enumerate(names, 1):
        (folder / name).parent.mkdir(exist_ok=True)
        dataset(number).save(folder / f"{name}.vtu")


def test_the_folders_of_processors_are_not_cases(tmp_path):
    write_grids(tmp_path, ["processor0/a", "processor1/a"])
    with pytest.raises(DataError, match="pieces of one parallel run"):
        open_source(tmp_path)


def test_a_sweep_within_folders_is_refused_and_can_be_read_as_cases_or_frames(tmp_path):
    write_grids(tmp_path, ["a/Re_100", "a/Re_200", "b/Re_100", "b/Re_200"])
    with pytest.raises(DataError, match="numbered by 'Re'"):
        open_source(tmp_path)
    assert open_source(tmp_path, Layout(series=True, first_frame=0)).num_frames("b") == 2
    assert read_all(tmp_path, Layout(series="never")).cases == ["a_Re_100", "a_Re_200", "b_Re_100", "b_Re_200"]


def test_frames_without_numbers_are_in_the_order_of_their_times(tmp_path, caplog):
    for name, time in {"early": 0.1, "late": 0.3, "middle": 0.2}.items():
        with_time(time).save(tmp_path / f"{name}.vtu")
    assert len(open_source(tmp_path).cases) == 3 and "series: true" in caplog.text
    source = read_all(tmp_path, Layout(series=True))
    assert source.times(tmp_path.name) == [0.1, 0.2, 0.3] and source.frame(tmp_path.name, 2).min() == 0.3


def test_lists_of_cases_give_the_splits(tmp_path):
    write_grids(tmp_path, "abc")
    (tmp_path / "train.txt").write_text("c.vtu\r\na\r\n\r\n")
    (tmp_path / "test.txt").write_text("b")
    assert open_source(tmp_path).splits == {"train": ["a", "c"], "test": ["b"]}


def test_a_field_that_the_first_frame_lacks_is_left_out(tmp_path, caplog):
    for step in range(3):
        grid = dataset(1, step)
        grid.point_data.update({"rho": 2 * grid["T"]} if step else {})
        grid.save(tmp_path / f"f_{step}.vtu")
    assert read_all(tmp_path, Layout(series=True)).channels == ("T",) and len(caplog.messages) == 1
    assert "skipping rho (not in the first frame; layout.first_frame" in caplog.text
    assert read_all(tmp_path, Layout(series=True, first_frame=1)).channels == ("T", "rho")


def test_an_unsolved_case_among_steady_ones_is_a_problem(tmp_path, capsys):
    for name in ("solved", "crashed"):
        shutil.copytree(INPUTS / "foam_macros/symdim", tmp_path / name)
    for time in ("0.01", "0.02"):
        shutil.rmtree(tmp_path / "crashed" / time)
    output = command(capsys, "inspect", tmp_path, "--json", "--layout", "{first_frame: -1}", status=1)
    assert "only the initial state at time 0 is in crashed" in output


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("x,p\n0,1\n1,-9999\n", "has the value -9999, which stands for a missing one"),
        ("step,x,p\n0,0,1\n0,1,2\n1,0,3\n1,1,4\n", "layout: {times: step}"),
        ("time,x,p\n0,0,1\n0,1,2\n20,0,3\n20,1,4\n21,0,5\n21,1,7\n", "layout: {first_frame: -1}"),
    ],
)
def test_what_may_be_misread_is_a_problem(tmp_path, capsys, text, problem):
    (tmp_path / "a.csv").write_text(text)
    assert problem in command(capsys, "inspect", tmp_path, "--json", status=1)


def test_times_in_headers_are_brought_to_one_unit(tmp_path):
    (tmp_path / "a.csv").write_text("% x,T (K) @ t=0 s,T (K) @ t=500 ms,T (K) @ t=1 s\n0,1,2,3\n1,4,5,6\n")
    source = open_source(tmp_path)
    assert source.times("a") == [0, 0.5, 1] and source.frame("a", 1)[:, 0].tolist() == [2, 5]
