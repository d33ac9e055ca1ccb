"""OpenFOAM and VTK, in and out."""

import gzip
import multiprocessing
import os
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from eddyform.core.errors import DataError, UserError
from eddyform.sources.layout import Entry, Layout
from eddyform.sources.opening import detect_format, open_source
from eddyform.sources.writing import write_pvd
from tests.conftest import lacking
from tests.test_formats_arrays import documented, read_all


@pytest.fixture
def pv():
    try:
        import pyvista
    except ImportError:
        lacking("pyvista")
    return pyvista


@pytest.fixture
def foam(shared, tmp_path, pv):
    """Writable copies of the cases ascii and binary."""
    folder = shutil.copytree(shared / "data/openfoam_raw", tmp_path / "foam", copy_function=shutil.copyfile)
    for each in (folder, *folder.rglob("*/")):
        each.chmod(0o755)
    return folder


def run(case, *command):
    if not shutil.which(command[0]):
        lacking("OpenFOAM")
    environment = {"WM_PROJECT_DIR": "/usr/share/openfoam", **os.environ, "PWD": str(case)}
    subprocess.run(command, cwd=case, env=environment, check=True, capture_output=True, timeout=60)


def edit(file, old, new):
    file.write_text(re.sub(old, new, file.read_text(), count=1))


def state(folder):
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_openfoam_equals_the_preprocessed_frames(foam, shared, capfd, caplog):
    before, source = state(foam), pickle.loads(pickle.dumps(read_all(foam)))
    assert detect_format(foam) == "openfoam" and source.cases == ["ascii", "binary"]
    assert source.channels == ("U_x", "U_y", "p") and source.vectors == {"U": ("U_x", "U_y")}
    for number, case in enumerate(source.cases):
        folder = shared / f"data/openfoam_flows/case_{number}"
        assert source.times(case) == [0, 97.5, 100] and source.fingerprint(case)
        expected = torch.stack([torch.load(folder / f"{axis}.th") for axis in "xy"], dim=1)
        assert np.allclose(source.positions(case), expected.double(), rtol=2**-10, atol=1e-6)
        for step in (2, 1):
            expected = torch.load(folder / f"{37 + step:08d}_mesh.th").T
            assert np.allclose(source.frame(case, step), expected.double(), rtol=2**-10, atol=2**-24)
        assert np.allclose(source.frame(case, 0), [float(torch.load(folder / "U_init.th")), 0, 0], rtol=2**-10)
    assert state(foam) == before and capfd.readouterr() == ("", "") and not caplog.records


def test_a_case_is_read_after_a_fork(foam):
    source = read_all(foam)
    last = source.frame("binary", 2).numpy()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(np.array_equal(source.frame("binary", 2), last)) + 10)
    )
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 11


def test_a_compressed_case(foam):
    case = foam / "ascii"
    expected = open_source(case).frame("ascii", 2)
    edit(case / "system/controlDict", "writeFormat", "writeCompression on; writeFormat")
    run(case, "foamFormatConvert")
    assert (case / "100/U.gz").exists() and not (case / "constant/polyMesh/points").exists()
    assert torch.equal(read_all(case).frame("ascii", 2), expected)
    os.truncate(case / "100/U.gz", 20_000)
    with pytest.raises(DataError, match=r"100/U.*cut short"):
        read_all(case)


def test_a_decomposed_case(foam, tmp_path, pv):
    case = foam / "binary"
    whole = open_source(case)
    expected = torch.cat([whole.positions("binary"), whole.frame("binary", 2)], dim=1).numpy()
    header = "FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }"
    method = "numberOfSubdomains 3; method simple; simpleCoeffs { n (3 1 1); delta 0.001; }"
    (case / "system/decomposeParDict").write_text(f"{header}\n{method}\n")
    run(case, "decomposePar", "-time", "0:")
    for time in ("97.5", "100"):
        shutil.rmtree(case / time)
    before, source = state(case), read_all(case)
    found = torch.cat([source.positions("binary"), source.frame("binary", 2)], dim=1).numpy()
    assert source.times("binary") == [0, 97.5, 100] and state(case) == before
    assert np.allclose(*(rows[np.argsort(rows[:, 0] + np.pi * rows[:, 1])] for rows in (found, expected)), atol=1e-7)
    written = write_pvd(tmp_path, "out", source, "binary", [(0, {"p": found[:, 4]})])
    assert np.array_equal(pv.read(written)[0].cell_data["p"], found[:, 4])
    os.truncate(case / "processor1/100/p", 2000)
    with pytest.raises(DataError, match=r"processor1/100/p"):
        read_all(case)
    (case / "processor1/100/p").unlink()
    with pytest.raises(DataError, match="processor1/100/p is missing"):
        read_all(case)
    shutil.rmtree(case / "processor2")
    with pytest.raises(DataError, match="processor2/constant/polyMesh is missing"):
        read_all(case)


@pytest.mark.parametrize("case", ["ascii", "binary"])
@pytest.mark.parametrize("name", ["97.5/U", "100/p", "constant/polyMesh/faces", "constant/polyMesh/points"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_openfoam_file(foam, capfd, case, name, share):
    os.truncate(foam / case / name, int((foam / case / name).stat().st_size * share))
    with pytest.raises(DataError, match=f"{case}/{name}"):
        read_all(foam / case)
    assert capfd.readouterr() == ("", "")


def test_other_bad_openfoam_cases(foam):
    shutil.copy(foam / "ascii/100/p", foam / "binary/100/p")
    with pytest.raises(DataError, match="binary/100/p"):
        read_all(foam)
    (foam / "binary/97.5/U").unlink()
    with pytest.raises(DataError, match=r"binary/97\.5 has no field 'U'"):
        read_all(foam)
    for time in ("102.5", "107.5"):
        shutil.copytree(foam / "ascii/100", foam / "ascii" / time)
    with pytest.raises(DataError, match="ascii: the frame with time 105 is missing"):
        read_all(foam)
    shutil.copytree(foam / "ascii/constant/polyMesh", foam / "ascii/100/polyMesh")
    with pytest.raises(DataError, match="100/polyMesh/points: a mesh that moves"):
        read_all(foam)


def test_choosing_frames_and_fields_of_openfoam(foam, caplog):
    case = foam / "ascii"
    assert open_source(case, Layout(first_frame=1)).times("ascii") == [97.5, 100]
    source = open_source(case, Layout(fields={"p": "p", "height": "Cy"}))
    assert source.static_channels == ("height",) and "skipping U" in caplog.text
    assert np.allclose(source.frame("ascii", 2)[:, 1], source.positions("ascii")[:, 1], atol=1e-6)
    edit(case / "system/fvSchemes", "backward", "steadyState")
    assert open_source(case).times("ascii") == [100] and "solver is steady" in caplog.text
    for time in ("0", "97.5", "100"):
        shutil.rmtree(case / time)
    source = open_source(case)
    assert source.channels == () and source.positions("ascii").shape == (3550, 2)


def test_predictions_on_an_openfoam_mesh(foam, tmp_path, pv):
    source = open_source(foam / "binary")
    values = [source.frame("binary", step).numpy() for step in (1, 2)]
    frames = ((2.5 * step, {"U": each[:, :2], "p": each[:, 2]}) for step, each in enumerate(values))
    file = write_pvd(tmp_path / "out", "flow", source, "binary", frames)
    reader = pv.get_reader(file)
    reader.set_active_time_value(2.5)
    mesh = reader.read()[0]
    assert set(mesh.celltypes) == {pv.CellType.WEDGE} and mesh.bounds == pytest.approx((-0.5, 1, -0.5, 0.5, 0, 0.1))
    assert np.array_equal(mesh.cell_data["U"], values[1] * [1, 1, 0]) and set(mesh.array_names) == {"U", "p"}
    again = open_source(tmp_path / "out")
    assert again.channels == source.channels and again.times("flow") == [0, 2.5]
    assert np.array_equal(again.frame("flow", 1), values[1])
    assert torch.equal(again.positions("flow"), source.positions("binary"))


def plate(pv, location="point", level=0.0):
    """Six squares in the plane y = 2, with p = x + level and U = (z, 0, -x)."""
    mesh = pv.RectilinearGrid(np.arange(4.0), [2.0], np.array([0.0, 1, 3])).cast_to_unstructured_grid()
    x, _, z = (mesh.cell_centers() if location == "cell" else mesh).points.T
    getattr(mesh, f"{location}_data").update({"U": np.stack([z, 0 * x, -x], axis=1), "p": x + level})
    mesh.field_data["Re"] = [40.0]
    return mesh


@pytest.mark.parametrize("location", ["point", "cell"])
@pytest.mark.parametrize(("suffix", "binary"), [("vtu", True), ("vtu", False), ("vtp", True), ("vtk", 1), ("vtk", 0)])
def test_vtk_files(tmp_path, pv, capfd, location, suffix, binary):
    for number in (2, 10):
        mesh = plate(pv, location, number)
        mesh = mesh.extract_surface(algorithm="dataset_surface") if suffix == "vtp" else mesh
        mesh.save(tmp_path / f"case_{number}.{suffix}", binary=bool(binary))
    source = open_source(tmp_path)
    x, z = source.positions("case_10").T
    assert source.cases == ["case_2", "case_10"] and len(x) == (6 if location == "cell" else 12)
    found = dict(zip(source.channels, source.frame("case_10", 0).T.tolist(), strict=True))
    assert found == {"U_x": z.tolist(), "U_z": (-x).tolist(), "p": (x + 10).tolist()}
    assert source.parameters("case_2") == {"Re": 40}

    written = pv.read(write_pvd(tmp_path / "out", "a", source, "case_2", [(0, {"V": np.stack([x, z], 1)})]))[0]
    centres = (written.cell_centers() if location == "cell" else written).points
    assert written.n_cells == 6 and np.array_equal(getattr(written, f"{location}_data")["V"], centres * [1, 0, 1])

    file = tmp_path / f"case_10.{suffix}"
    for share in (0.9, 0.5, 0):
        os.truncate(file, int(file.stat().st_size * share))
        with pytest.raises(DataError, match=file.name):
            read_all(tmp_path)
    assert capfd.readouterr() == ("", "")


def test_point_and_cell_data_together(tmp_path, pv, caplog):
    mesh = plate(pv)
    mesh.cell_data["zone"] = np.arange(6)
    mesh.save(tmp_path / "a.vtu")
    assert open_source(tmp_path).channels == ("U_x", "U_z", "p") and "skipping zone" in caplog.text
    assert open_source(tmp_path, Layout(location="cell")).channels == ("zone",)
    assert open_source(tmp_path, Layout(fields=["zone"])).frame("a", 0)[:, 0].tolist() == [0, 1, 2, 3, 4, 5]


def test_flow_through_a_flat_mesh_is_not_dropped(tmp_path, pv):
    mesh = plate(pv)
    mesh.save(tmp_path / "a.vtu")
    mesh["U"][:, 1] = 1
    mesh.save(tmp_path / "b.vtu")
    assert open_source(tmp_path / "b.vtu").vectors == {"U": ("U_x", "U_y", "U_z")}
    with pytest.raises(DataError, match=r"b\.vtu: U points out of the flat mesh"):
        read_all(tmp_path)
    assert len(read_all(tmp_path, Layout(fields={"U": Entry(components=[0, 1, 2])})).channels) == 3
    mesh.rotate_x(30).save(tmp_path / "b.vtu")
    with pytest.raises(DataError, match=r"b\.vtu spans x, y, z.*keep_flat_axes"):
        read_all(tmp_path)
    assert read_all(tmp_path, Layout(keep_flat_axes=True)).positions("a").shape == (12, 3)


def test_bad_series(tmp_path, pv):
    plate(pv).save(tmp_path / "a.vtu")
    frames = [(time, {"p": np.zeros(12)}) for time in range(4)]
    file = write_pvd(tmp_path / "out", "flow", open_source(tmp_path), "a", frames)
    third = tmp_path / "out/flow/flow_0002.vtu"
    pv.read(third).translate((0.1, 0, 0)).save(third)
    with pytest.raises(DataError, match=r"flow_0002\.vtu has other positions"):
        read_all(file)
    third.unlink()
    with pytest.raises(DataError, match=r"flow_0002\.vtu is missing, though flow\.pvd lists it"):
        read_all(file)


@pytest.mark.parametrize("shape", [(5,), (4, 3), (2, 3, 4)])
def test_grids_are_written_as_grids(tmp_path, pv, shape):
    np.savez(tmp_path / "a.npz", u=np.zeros(shape))
    source = open_source(tmp_path, Layout(fields={"u": Entry(axes=" ".join("xyz"[: len(shape)]))}))
    positions, weights = source.positions("a").numpy(), np.array([1, 10, 100])
    values = positions @ weights[: len(shape)]
    file = write_pvd(tmp_path / "out", "b", source, "a", [(0, {"u": values})])
    image, again = pv.read(file)[0], open_source(file)
    assert isinstance(image, pv.ImageData) and np.allclose(image["u"], image.points @ weights)
    assert again.grid("b") == shape and np.allclose(again.positions("b"), positions)
    assert np.array_equal(again.frame("b", 0)[:, 0], values)


def test_bare_points_and_a_rollout_that_fails(tmp_path, pv):
    points = np.random.default_rng(0).random((9, 2))
    np.save(tmp_path / "a.npy", points)
    source = open_source(tmp_path / "a.npy")
    write_pvd(tmp_path, "R&D", source, "a", [(0, {"U": points})])
    with pytest.raises(DataError, match="U has 8 values, but a has 9 points"):
        write_pvd(tmp_path, "R&D", source, "a", [(0, {"U": -points}), (1, {"U": points[1:]})])
    assert pv.read(tmp_path / "R&D.pvd")[0].n_verts == 9
    assert np.array_equal(open_source(tmp_path / "R&D.pvd").frame("R&D", 0), points)
    with pytest.raises(UserError, match="cannot be written"):
        write_pvd(tmp_path / "a.npy", "b", source, "a", [])


def test_triangles_beside_arrays_make_a_mesh(shared, tmp_path, pv):
    source = open_source(shared / "data/backstep_ns", documented("snapshots"))
    mesh = pv.read(write_pvd(tmp_path, "a", source, source.cases[0], [(0, {"p": np.zeros(1639)})]))[0]
    assert np.array_equal(mesh.cells_dict[pv.CellType.TRIANGLE], np.load(shared / "data/backstep_ns/triangles.npy"))


def test_without_pyvista(tmp_path, monkeypatch):
    (tmp_path / "a.vtu").touch()
    (tmp_path / "case/constant/polyMesh").mkdir(parents=True)
    for name in ("points", "faces", "owner", "neighbour", "boundary"):
        (tmp_path / f"case/constant/polyMesh/{name}.gz").write_bytes(gzip.compress(b""))
    for name in ("pyvista", "vtkmodules.vtkCommonCore"):
        monkeypatch.setitem(sys.modules, name, None)
    for name in ("a.vtu", "case"):
        with pytest.raises(UserError, match=r'needs pyvista.*pip install ".\[vtk\]"'):
            open_source(tmp_path / name)
