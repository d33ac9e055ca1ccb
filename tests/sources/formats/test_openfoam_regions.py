"""OpenFOAM's patches, regions and meshes, against what OpenFOAM itself makes of them."""

import json
import re
import shutil

import numpy as np
import pytest

from eddyform.core.errors import DataError
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from tests.sources.formats.test_openfoam_text import INPUTS
from tests.support.data_commands import command
from tests.support.foam_cases import box, channel, decompose, listed, meshed, moving_channel, run, write, write_field

pytestmark = pytest.mark.usefixtures("pv")
KINDS = {"Scalar": 1, "Vector": 3, "SphericalTensor": 1, "SymmTensor": 6, "Tensor": 9}
MAP_ORIGIN = (615850.0, 5846925.0, 758.0)


def field(source, name, step=0):
    channels = next(each.channels for each in source.fields if each.name == name)
    return source.frame(source.cases[0], step).numpy()[:, [source.channels.index(each) for each in channels]]


def positions(source):
    return source.positions(source.cases[0]).numpy()


def by_place(points, values):
    return values[np.lexsort(np.round(points - points.min(axis=0), 4).T)]


def assert_patches_as_exported(case, pv, *, decomposed=False):
    run(case, "foamToVTK", "-no-point-data")
    if decomposed:
        decompose(case)
    source = open_source(case, Layout(keep_flat_axes=True))
    exported = {file.stem: pv.read(file) for file in case.glob("VTK/*/boundary/*.vtp")}
    assert set(source.regions) == {name for name, surface in exported.items() if surface.n_cells}
    for name, region in source.regions.items():
        centres, surface = positions(region), exported[name]
        true_centres = surface.cell_centers().points
        assert np.allclose(by_place(centres, centres), by_place(true_centres, true_centres), atol=0.02)
        assert region.mesh(case.name).dataset.area == pytest.approx(surface.area, rel=1e-5)
        for each in source.fields:
            true = np.array(surface.cell_data[each.name]).reshape(len(centres), -1)
            found = by_place(centres, field(region, each.name))
            assert np.allclose(found, by_place(true_centres, true), atol=2e-5), (name, each.name)


@pytest.mark.parametrize("storage", ["as written", "binary", "decomposed"])
def test_patch_values_are_those_of_foam_to_vtk(tmp_path, pv, caplog, storage):
    patches = {"fixed": ("patch", "x0"), "sloped": ("patch", "x1"), "floor": ("wall", "y0")}
    patches |= {"mirror": ("symmetryPlane", "y1"), "side1": ("patch", "z0"), "side2": ("patch", "z1")}
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    case = meshed(
        tmp_path / "a", patches, (4, 3, 2), box((2, 1, 1)) @ (turn * np.linalg.det(turn)), "writeFormat binary;"
    )
    rng = np.random.default_rng(1)
    for kind, width in KINDS.items():
        name = kind[0].lower() + kind[1:]
        one = "1.5" if kind == "Scalar" else f"({' '.join(map(str, range(1, width + 1)))})"
        boundary = f"""
            ".*" {{type fixedValue; value uniform {one};}}
            "side[12]" {{type slip; value uniform {one};}}
            side2 {{type zeroGradient; value uniform {one};}}
            wall {{type {"noSlip" if kind == "Vector" else "uniformFixedValue"}; uniformValue constant {one};}}
            "fix.*" {{type fixedValue; value {listed(rng.random((6, width)), name)};}}
            sloped {{type fixedGradient; gradient {listed(rng.random((6, width)), name)};}}
            #includeEtc "caseDicts/setConstraintTypes"
        """
        write_field(case / f"0/{name}s", kind, listed(rng.random((24, width)), name), boundary)
        plain = '".*" {type fixedValue; value $internalField;} mirror {type symmetryPlane;}'
        write_field(case / f"0/one{kind}", kind, f"uniform {one}", plain)
    if storage == "binary":
        run(case, "foamFormatConvert")
    assert_patches_as_exported(case, pv, decomposed=storage == "decomposed")
    types = {each.name: each.type for each in open_source(case).fields}
    assert [types[f"one{kind}"] for kind in KINDS] == ["scalar", "vector", "scalar", "symmetric_tensor", "tensor"]
    assert not caplog.records


def test_wedges_and_cyclic_patches(tmp_path, pv):
    corners = box((2, 1, 0), (0, 0.5, 0))
    corners[:, 2] = corners[:, 1] * np.repeat([-0.04, 0.04], 4)
    patches = {"front": ("wedge", "z1"), "back": ("wedge", "z0"), "pipe": ("wall", "y0 y1")}
    patches |= {"a": ("cyclic; neighbourPatch b", "x0"), "b": ("cyclic; neighbourPatch a", "x1")}
    case = meshed(tmp_path / "a", patches, corners=corners, grading="3 1 1")
    boundary = 'pipe {type noSlip;} #includeEtc "caseDicts/setConstraintTypes"'
    write_field(case / "0/U", "Vector", listed(np.random.default_rng(0).random((12, 3)), "vector"), boundary)
    assert_patches_as_exported(case, pv)
    source = open_source(case)
    assert positions(source).shape == (12, 2) and source.channels == ("U_x", "U_y", "U_z")


def test_a_condition_that_only_a_solver_can_compute_is_told_of(tmp_path, caplog):
    case = channel(tmp_path / "a", walls="type rotatingWallVelocity; origin (0 0 0); axis (0 0 1); omega 3;")
    assert (field(open_source(case).regions["sides"], "U") == [0.5, 0]).all()
    assert "U stores no values on sides (rotatingWallVelocity)" in caplog.text


def test_patches_of_solved_and_unsolved_cases(tmp_path):
    case = channel(tmp_path / "a", 2.0)
    run(case, "icoFoam")
    source = open_source(case)
    roles = {"left": ("inlet", "patch"), "right": ("outlet", "patch"), "sides": ("wall", "wall")}
    assert source.name == "internalMesh" and {k: (v.role, v.kind) for k, v in source.regions.items()} == roles
    assert np.array_equal(field(source.regions["right"], "U", 3), field(source, "U", 3)[3::4])
    assert field(source, "p", 3)[3::4].all() and not field(source.regions["right"], "p", 3).any()
    assert np.allclose(positions(open_source(case, Layout(part="left"))), [(0, 1 / 6), (0, 0.5), (0, 5 / 6)])

    for folder in case.glob("0.0*"):
        shutil.rmtree(folder)
    (case / "0").rename(case / "0.orig")
    values = np.arange(12)[:, None]
    write_field(case / "0.orig/T", "Scalar", listed(values, "scalar"), '".*" {type zeroGradient;}')
    inlet = open_source(case).regions["left"]
    assert (
        inlet.role == "inlet" and (field(inlet, "U") == [2, 0]).all() and np.array_equal(field(inlet, "T"), values[::4])
    )
    shutil.rmtree(case / "0.orig")
    inlet = open_source(case).regions["left"]
    assert (inlet.role, inlet.channels, positions(inlet).shape) == ("boundary", (), (3, 2))


def test_the_input_in_map_coordinates():
    centres = positions(open_source(INPUTS / "utm_offset/foam_10m"))
    assert np.unique(centres, axis=0).shape == (480, 3)
    assert np.allclose(np.unique(centres[:, 1].round(6)) - MAP_ORIGIN[1], 0.125 + 0.25 * np.arange(40), rtol=0)


@pytest.mark.parametrize("control", ["", "writeFormat binary;", "writeCompression on;"])
def test_positions_far_from_the_origin(tmp_path, control):
    case = channel(tmp_path / "a", corners=box((0.2, 0.3, 0.01), MAP_ORIGIN), control=control)
    true = np.array([(0.025 + 0.05 * x, 0.05 + 0.1 * y) for y in range(3) for x in range(4)])
    for _ in ("whole", "decomposed"):
        source = open_source(case)
        for found in (positions(source), source.mesh("a").dataset.cell_centers().points[:, :2]):
            assert np.allclose(by_place(found, found) - MAP_ORIGIN[:2], true, rtol=0, atol=1e-7)
        assert np.allclose(positions(source.regions["left"]) - MAP_ORIGIN[:2], true[::4] * [0, 1], rtol=0, atol=1e-7)
        if (case / "0").exists():
            decompose(case)


@pytest.mark.parametrize(("tilt", "cells", "ndim"), [(1e-4, (4, 3, 1), 2), (0.5, (4, 3, 1), 3), (0, (4, 1, 1), 2)])
def test_empty_patches_state_the_dimension(tmp_path, tilt, cells, ndim):
    turn = np.array([[np.cos(tilt), 0, np.sin(tilt)], [0, 1, 0], [-np.sin(tilt), 0, np.cos(tilt)]])
    assert positions(open_source(meshed(tmp_path / "a", cells=cells, corners=box() @ turn))).shape[1] == ndim


def split_case(case, border):
    """The cells left of ``border`` are the region solid, and the others fluid. T is 300 and 400 in them."""
    meshed(case)
    write_field(case / "0/T", "Scalar", "uniform 1", '".*" {type zeroGradient;} flat {type empty;}')
    zones = {"solid": f"(-1 -1 -1) ({border} 9 9)", "fluid": f"({border} -1 -1) (9 9 9)"}
    actions = (
        f"{{name {name}; type cellSet; action new; source boxToCell; box {corners};}}"
        f"{{name {name}; type cellZoneSet; action new; source setToCellZone; set {name};}}"
        for name, corners in zones.items()
    )
    write(case / "system/topoSetDict", f"actions ({' '.join(actions)});")
    write(case / "constant/regionProperties", "regions (fluid (fluid) solid (solid));")
    run(case, "topoSet")
    run(case, "splitMeshRegions", "-cellZones", "-overwrite")
    for region, level, count in (("solid", 300, int(6 * border)), ("fluid", 400, 12 - int(6 * border))):
        for time in (0, 1):
            values = listed(level + time + np.zeros((count, 1)), "scalar")
            write_field(case / f"{time}/{region}/T", "Scalar", values, '".*" {type zeroGradient;} flat {type empty;}')
    return case


def test_several_regions(tmp_path):
    case = split_case(tmp_path / "a", 0.5)
    split_case(tmp_path / "b", 1.5)
    source = open_source(tmp_path)
    assert source.name == "fluid" and source.frame("b", 1).tolist() == [[401]] * 3
    for _ in ("whole", "decomposed"):
        source = open_source(case)
        patches = {"right", "sides", "fluid_to_solid", "solid/left", "solid/sides", "solid/solid_to_fluid"}
        assert set(source.regions) == {"solid", *patches} and source.regions["solid"].role == "volume"
        assert field(source, "T", 1).tolist() == [[401]] * 9 and source.regions["fluid_to_solid"].role == "wall"
        assert field(source.regions["solid/left"], "T", 1).tolist() == [[301]] * 3
        assert np.allclose(positions(open_source(case, Layout(part="solid")))[:, 0], 0.25)
        if (case / "0").exists():
            decompose(case, "-allRegions")


def test_a_mesh_that_moves(tmp_path, caplog):
    def assert_moves(source):
        assert [each.name for each in source.fields] == ["U", "p", "mesh_displacement"]
        for step in (3, 0, 1):
            for region in (source, source.regions["sides"]):
                assert np.allclose(field(region, "mesh_displacement", step), [0, 0.02 * step])
        assert np.allclose(field(source.regions["sides"], "U", 2), [0, 2])

    case = moving_channel(tmp_path / "a")
    assert_moves(open_source(case))
    assert not caplog.records
    # decomposePar leaves the moved points behind, which a parallel run would write.
    decompose(case)
    with pytest.raises(DataError, match="meshPhi says that the mesh moved"):
        open_source(case)
    for root in case.glob("processor*"):
        rows = re.findall(r"\((\S+) (\S+) (\S+)\)", (root / "constant/polyMesh/points").read_text())
        for time in (0.01, 0.02, 0.03):
            moved = " ".join(f"({x} {float(y) + 2 * time} {z})" for x, y, z in rows)
            write(root / f"{time}/polyMesh/points", f"{len(rows)} ({moved})", "vectorField")
    assert_moves(open_source(case))


def test_a_mesh_that_is_only_moved(tmp_path):
    case = meshed(tmp_path / "a")
    solver = "dynamicFvMesh dynamicMotionSolverFvMesh; motionSolver displacementLaplacian; diffusivity uniform;"
    write(case / "constant/dynamicMeshDict", f"{solver} motionSolverLibs (fvMotionSolvers);")
    shift = '".*" {type uniformFixedValue; uniformValue table ((0 (0 0 0)) (1 (1 0 0)));} flat {type empty;}'
    body = f"dimensions [0 1 0 0 0 0 0]; internalField uniform (0 0 0); boundaryField {{{shift}}}"
    write(case / "0/pointDisplacement", body, "pointVectorField")
    run(case, "moveDynamicMesh")
    source = open_source(case)
    assert source.times("a") == [0, 0.01, 0.02, 0.03] and [each.name for each in source.fields] == ["mesh_displacement"]
    assert np.allclose(field(source, "mesh_displacement", 3), [0.03, 0], atol=1e-7)


def test_a_mesh_that_was_refined_into_a_time_folder(tmp_path):
    case = channel(tmp_path / "a")
    run(case, "refineMesh")
    with pytest.raises(DataError, match=r"0\.01/polyMesh is a newer mesh.*-overwrite"):
        open_source(case)
    for name in ("U", "p"):
        shutil.copy(case / "0" / name, case / "0.01")
    control = case / "system/controlDict"
    control.write_text(control.read_text().replace("startTime 0;", "startTime 0.01;"))
    run(case, "icoFoam")
    with pytest.raises(DataError, match=r"topology must not change.*-overwrite.*first_frame: 1"):
        open_source(case)
    source = open_source(case, Layout(first_frame=1))
    assert source.frame("a", 2).shape == (48, 3) and field(source.regions["left"], "U", 2).tolist() == [[1, 0]] * 6


@pytest.mark.slow
@pytest.mark.parametrize("moves", [False, True])
def test_a_study_is_learned_and_an_unsolved_case_predicted(tmp_path, monkeypatch, capsys, pv, moves):
    monkeypatch.chdir(tmp_path)
    for number, speed in enumerate((1.0, 1.2, 1.4, 1.6, 1.8, 1.5)):
        case = tmp_path / ("study" if number < 5 else "new") / f"case_{number}"
        if number == 5:
            channel(case, speed)
        elif moves:
            moving_channel(case, speed)
        else:
            run(channel(case, speed), "icoFoam")
        (case / "parameters.json").write_text(json.dumps({"speed": speed}))
    command(capsys, "init", "study", "-o", "run.yaml")
    command(capsys, "train", "--hp", "run.yaml", "--testrun", "--stage_id", "x", "--accelerator", "cpu")
    (trained,) = tmp_path.glob("outputs/*/x")
    command(capsys, "predict", trained, "new", "--out", "predicted")
    (index,) = (tmp_path / "predicted").rglob("*.pvd")
    mesh = pv.read(index)[0]
    assert mesh.n_cells == 12 and np.isfinite(mesh.cell_data["U"]).all()
    assert ("mesh_displacement" in mesh.cell_data) == moves
