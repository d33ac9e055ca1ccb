"""Which blocks of a mesh are the body, and which of its arrays are fields, parameters or neither."""

import h5py
import numpy as np
import pytest
import pyvista

from eddyform.core.errors import DataError
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source, open_with_fields
from tests.support.known_inputs import unpack
from tests.support.mesh_files import dataset


def solid(**fields):
    cube = pyvista.ImageData(dimensions=(3, 3, 3), spacing=(0.5,) * 3).cast_to_unstructured_grid()
    cube.point_data.update({name: value + cube.points[:, 0] for name, value in fields.items()})
    return cube


def sheet(height, **fields):
    """Lies on top of the solid at the height 1."""
    plane = pyvista.Plane(center=(0.5, 0.5, height), i_resolution=2, j_resolution=2).cast_to_unstructured_grid()
    plane.clear_data()
    plane.point_data.update({name: np.full(plane.n_points, value, np.float32) for name, value in fields.items()})
    return plane


def opened(folder, layout=None, **blocks):
    pyvista.MultiBlock(blocks).save(folder / "a.vtm")
    return open_source(folder / "a.vtm", layout)


def test_the_peak_in_a_block_of_shells_belongs_to_the_body(tmp_path):
    source = open_source(unpack("peak_in_shell_block", tmp_path) / "cases")
    assert source.frame("case_3", 0).max() == pytest.approx(200) and source.regions["rib"].role == "volume"


@pytest.mark.parametrize(
    ("fields", "height", "is_body"),
    [(["von_mises"], 1, True), (["stress"], 2, True), (["T"], 2, True), (["T"], 1, False), (["T", "p"], 2, False)],
)
def test_shells_have_stresses_of_their_own_or_stick_out(tmp_path, fields, height, is_body):
    source = opened(tmp_path, core=solid(**dict.fromkeys(fields, 1)), wall=sheet(height, **dict.fromkeys(fields, 9)))
    assert (source.frame("a", 0).max(), source.regions["wall"].role) == ((9, "volume") if is_body else (2, "wall"))


def test_a_surface_that_was_extracted_from_the_solids_is_no_shell(tmp_path):
    source = opened(tmp_path, core=solid(stress=1), skin=solid(stress=1).extract_surface(algorithm="geometry"))
    assert len(source.positions("a")) == 27 and source.regions["skin"].role == "boundary"


def test_a_part_of_a_body_is_not_left_out_for_lack_of_a_field(tmp_path):
    blocks = {"core": solid(von_mises=1, strain=0), "rib": sheet(2, von_mises=9)}
    with pytest.raises(DataError, match=r"rib is a part of the body, but lacks the field strain.*\[von_mises\]"):
        opened(tmp_path, **blocks)
    assert opened(tmp_path, Layout(fields=["von_mises"]), **blocks).frame("a", 0).max() == 9
    assert opened(tmp_path, Layout(part="core"), **blocks).channels == ("von_mises", "strain")


@pytest.mark.parametrize("folder", ["inside", "beside"])
def test_the_scalars_of_a_sample_are_its_parameters(tmp_path, folder):
    source = open_source(unpack("scalars_of_samples", tmp_path) / folder)
    loads = [source.parameters(case)["load"] for case in source.cases]
    assert source.channels == ("stress",) and (len(loads), min(loads), max(loads)) == (5, 10, 38)


def test_a_result_among_the_scalars_of_a_sample_is_no_parameter(tmp_path):
    file = unpack("scalars_of_samples", tmp_path) / "inside/sample_000000000/meshes/mesh_000000000.cgns"
    with h5py.File(file, "r+") as root:
        root.copy("Global/load", "Global/max_stress")
        root["Global/max_stress"].attrs["name"] = np.bytes_("max_stress")
    source = open_source(file, Layout(parameters=["load"]))
    assert list(source.parameters(source.cases[0])) == ["load"] and list(source.results(source.cases[0])) == [
        "max_stress"
    ]


def test_bookkeeping_is_read_only_where_the_layout_names_it(tmp_path):
    grid, numbers = dataset(), np.arange(20.0)
    unread = {"NodeID": numbers, "element_number": numbers, "ERROR": numbers / 7, "rank": numbers // 10}
    grid.point_data.update(unread | {"MaterialId": numbers // 10, "Mach Number": numbers / 7, "solid": numbers})
    grid.save(tmp_path / "a.vtu")
    assert open_source(tmp_path).channels == ("T", "MaterialId", "Mach Number", "solid")
    assert open_with_fields(tmp_path, None, ["T", "ERROR"]).channels[-1] == "ERROR"
    assert open_source(tmp_path, Layout(fields=list(unread))).channels == tuple(unread)


def test_the_surface_beside_a_volume_is_its_wall(tmp_path):
    wall = open_source(unpack("run_folders", tmp_path) / "cases").regions["boundary"]
    assert wall.role == "wall" and "pMeanTrim" in wall.channels


def test_a_wall_that_the_first_case_lacks_is_not_left_out(tmp_path):
    for case, walls in (("a", ["wall"]), ("b", ["wall", "flap_wall"])):
        blocks = {"fluid": solid(p=0)} | {name: sheet(1, p=0) for name in walls}
        pyvista.MultiBlock(blocks).save(tmp_path / f"{case}.vtm")
    source = open_source(tmp_path)
    assert len(source.positions("b")) == 27
    with pytest.raises(DataError, match="has the wall 'flap_wall', which a lacks"):
        source.regions["wall"].positions("b")
