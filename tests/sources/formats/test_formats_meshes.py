"""VTK, in and out."""

import gzip
import os
import sys

import numpy as np
import pytest

from eddyform.core.errors import DataError, UserError
from eddyform.sources.layout import Entry, Layout
from eddyform.sources.opening import open_source
from eddyform.sources.writing import write_pvd
from tests.sources.formats.test_formats_arrays import documented, read_all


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
    mesh.cell_data["zone"] = np.array([0, 0, 2, 0, 0, 2])
    mesh.cell_data["stress"] = 10 * mesh.cell_centers().points[:, 0]
    mesh.save(tmp_path / "a.vtu")
    source = open_source(tmp_path)
    assert source.channels == ("U_x", "U_z", "p", "zone", "stress") and not caplog.text
    assert [(each.type, each.is_carried) for each in source.fields[2:]] == [("category", True), ("scalar", True)]
    x, (zone, stress) = source.positions("a")[:, 0], source.frame("a", 0)[:, 3:].T
    assert np.allclose(stress, 10 * x.clip(0.5, 2.5)) and np.array_equal(zone, 2 * (x >= 2))
    assert source.regions["cells"].frame("a", 0).T.tolist() == [[0, 0, 2, 0, 0, 2], [5, 15, 25, 5, 15, 25]]
    assert open_source(tmp_path, Layout(location="cell")).channels == ("zone", "stress")
    assert open_source(tmp_path, Layout(fields=["zone"])).frame("a", 0)[:, 0].tolist() == [0, 0, 2, 0, 0, 2]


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
        write_pvd(tmp_path, "b", source, "a", [(0, {"U": -points}), (1, {"U": points[1:]})])
    assert pv.read(tmp_path / "R&D.pvd")[0].n_verts == 9
    assert np.array_equal(open_source(tmp_path / "R&D.pvd").frame("R&D", 0), points)
    assert not (tmp_path / "b.pvd").exists()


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
