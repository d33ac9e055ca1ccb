"""Forces on other people's cases, against their solver's, and what a force must not depend on."""

import csv
import json
import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import pyvista
import torch
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from eddyform.cases.shapes import CaseShape
from eddyform.core.errors import DataError, SettingError
from eddyform.datasets.access import DataAccess
from eddyform.datasets.simulation_dataset import RegionChoice, SimulationDataset
from eddyform.geometry.surfaces.boundaries import cell_centres
from eddyform.inference.estimates import CaseQuantities
from eddyform.inference.inputs.arrays import CASE, GivenArrays
from eddyform.quantities.declared import Quantities
from eddyform.quantities.force import Force, main_columns
from eddyform.quantities.reductions import Flux, Integral, Maximum, Mean
from eddyform.run.units import stored_spec
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from tests.conftest import lacking
from tests.quantities.test_quantities import true_values
from tests.support.data_commands import command
from tests.support.known_inputs import unpack
from tests.support.shapes import ball, circle, mesh_of, ring, shuffled

ON_A_WALL = RegionChoice(fields=["p", "wallShearStress"])
FEW = settings(max_examples=6, phases=[Phase.generate])


def dataset_of(path, quantities, **keys):
    access = DataAccess(cache=Path(path).parent / "cache")
    return SimulationDataset(
        access=access, reference=None, supernodes=None, path=Path(path), split="all", quantities=quantities, **keys
    )


def declared_by_init(capsys):
    """Returns the forces that init declares for the folder ``cases``, and what it prints."""
    output = command(capsys, "init", "cases", "--overwrite")
    nodes = yaml.safe_load(Path("cases.yaml").read_text())["vars"]["data"].get("quantities", {})
    forces = {name: node for name, node in nodes.items() if node.pop("kind") == "force"}
    return {name: Force(**node) for name, node in forces.items()}, output


def on_case_5(forces):
    regions = {region: ON_A_WALL for force in forces.values() for region in force.regions if region}
    return true_values(dataset_of("cases", forces, regions=regions, fields=["p", "U"]), 5)


def solver_forces_of_case_5():
    """Returns x and y of the total, of the pressure's share and of the friction."""
    return [float(word) for word in Path("solver_forces.txt").read_text().splitlines()[-1].split()[1:]]


def shares(found, name):
    return [found[f"{name}/{share}force_{axis}"] for share in ("", "pressure_", "friction_") for axis in "xy"]


def edit(pattern, old, new):
    for file in Path("cases").glob(pattern):
        text, count = re.subn(old, new, file.read_text())
        assert count
        file.write_text(text)


@pytest.mark.parametrize(
    ("folder", "name", "copies"),
    [
        ("shear_sign_in_diffuser", "wall", 1),
        ("absolute_pressure_on_open_wall", "body", 2),
        ("wedge_lift", "body", 72),
        ("force_on_baffle", "all_walls", 1),
        ("baffle_exported_to_vtk", "all_walls", 1),
    ],
)
def test_what_init_declares_gives_the_solvers_force(lab, capsys, folder, name, copies):
    unpack(folder, ".")
    found, expected = on_case_5(declared_by_init(capsys)[0]), solver_forces_of_case_5()
    assert shares(found, name) == pytest.approx(expected, rel=1e-4, abs=2e-6)
    assert found[f"{name}/drag"] == pytest.approx(copies * expected[0], rel=1e-4)
    if copies > 1:
        assert main_columns(list(found)) == [f"{name}/drag"]


def test_a_force_written_by_hand_is_settled_by_the_files_too(lab):
    unpack("absolute_pressure_on_open_wall", ".")
    force = Force(region="body", pressure="p", shear="wallShearStress")
    assert shares(on_case_5({"body": force}), "body") == pytest.approx(solver_forces_of_case_5(), rel=1e-4)
    for keys, message in (
        ({"shear_factor": 1}, "Give -1"),
        ({"reference_force": 1}, r"Give \[2, 0\] if"),
        ({"reference_pressure": 1.01325}, "in the same unit"),
    ):
        with pytest.raises(SettingError, match=message):
            on_case_5({"body": Force(**vars(force) | keys)})


def test_each_side_of_a_wall_without_thickness_has_its_own_pressure(lab):
    unpack("force_on_baffle", ".")
    dataset = dataset_of("cases", {"both": Force(pressure="p")}, geometry=True, fields=["p"])
    assert true_values(dataset, 5)["both/force_x"] == pytest.approx(solver_forces_of_case_5()[2], rel=1e-4)


@pytest.mark.parametrize("winding", ["outwards", "inwards", "twins alike"])
def test_the_sides_of_an_exported_baffle_follow_the_winding_of_the_other_boundaries(lab, winding):
    files = unpack("baffle_exported_to_vtk", "source") / "cases/case_5/case_5_300"
    case = Path("cases/case")
    case.mkdir(parents=True)
    pyvista.read(files / "internal.vtu").save(case / "volume.vtu")
    roles = {"inlet": "inlet", "plate": "wall", "plate_slave": "wall"}
    for name in roles:
        patch = pyvista.read(files / f"boundary/{name}.vtp")
        is_turned = winding == "inwards" or (winding, name) == ("twins alike", "plate")
        (patch.flip_faces() if is_turned else patch).save(case / f"{name}.vtp")
    regions = {name: Layout(files=f"{name}.vtp", role=role, keep_flat_axes=True) for name, role in roles.items()}
    keys = {"layout": Layout(files="volume.vtu", regions=regions, keep_flat_axes=True), "fields": ["p"]}
    keys["regions"] = dict.fromkeys(["plate", "plate_slave"], ON_A_WALL)
    forces = {name: Force(region=name, pressure="p", shear="wallShearStress") for name in keys["regions"]}
    if winding == "twins alike":
        with pytest.raises(DataError, match="cells on both sides"):
            dataset_of("cases", forces, **keys)
        return
    found = true_values(dataset_of("cases", forces, **keys))
    assert [found["plate/force_x"], found["plate_slave/force_x"]] == pytest.approx([0.5359, 0.1656], abs=1e-4)


def test_a_pressure_in_pascals_and_a_shear_per_density_need_the_density(lab, capsys):
    unpack("pressure_in_pa_shear_kinematic", ".")
    forces = declared_by_init(capsys)[0]
    assert on_case_5(forces)["body/drag"] == pytest.approx(153.23 + 72.43, abs=0.01)
    spec = dataset_of("cases", forces, regions={"body": ON_A_WALL}).spec
    assert Quantities(spec).units["body/drag"].startswith("N ")
    edit("*/constant/transportProperties", r"rho\s[^;]*;", "")
    edit("*/system/controlDict", r"(?s)functions.*", "")
    forces, output = declared_by_init(capsys)
    assert not forces and "no force is declared on body: density" in output
    with pytest.raises(SettingError, match=r"body\.density"):
        on_case_5({"body": Force(region="body", pressure="p", shear="wallShearStress")})


def test_a_force_is_checked_against_the_table_that_the_solver_left(lab):
    unpack("shear_sign_in_diffuser", ".")
    for line in Path("solver_forces.txt").read_text().splitlines()[-6:]:
        case, *numbers = line.split()
        vectors = "\t".join(f"({x} {y} 0)" for x, y in zip(numbers[::2], numbers[1::2], strict=True))
        (folder := Path("cases", case, "postProcessing/forces/0")).mkdir(parents=True)
        header = (
            "# Time\t(total_x total_y total_z)\t(pressure_x pressure_y pressure_z)\t(viscous_x viscous_y viscous_z)"
        )
        (folder / "force.dat").write_text(f"{header}\n400\t{vectors}\n")
    keys = {"region": "wall", "pressure": "p", "shear": "wallShearStress"}
    doubled = on_case_5({"wall": Force(**keys, density=2)})
    assert doubled["wall/force_x"] == pytest.approx(2 * solver_forces_of_case_5()[0], rel=1e-4)
    with pytest.raises(SettingError, match=r"friction force of case_0 comes out as .*force\.dat has"):
        on_case_5({"wall": Force(**keys, shear_factor=-2)})


def test_a_hollow_that_shares_no_vertices_with_its_hull_stays_a_hollow(lab, capsys):
    unpack("pocket_with_gap", ".")
    command(capsys, "init", "cases")
    command(capsys, "train", "--hp", "cases.yaml", "--stage_id", "a", "vars.updates=3", "vars.dim=16")
    for file in ("pocket.stl", "pocket_gap.stl"):
        assert "holes" not in command(capsys, "predict", "outputs/cases/a", file, "--set", "speed=36")
    with open("predictions/quantities.csv", newline="") as table:
        joined, with_gap = (float(row["body/force_x"]) for row in csv.DictReader(table))
    assert with_gap == pytest.approx(joined, rel=1e-3)


def loaded(surface, ambient=0.0):
    """Returns ``surface`` under a pressure that pushes what it encloses with (2, 0, 3) times the volume."""
    surface = surface.copy()
    surface.clear_data()
    centres = surface.cell_centers().points.astype(float)
    surface.cell_data["p"] = ambient - centres @ [2.0, 0, 3]
    surface.cell_data["wallShearStress"] = np.tile([-0.1, 0, 0], (surface.n_cells, 1)) * (1 + 1e-4 * centres[:, :1])
    return surface


def force_on(surface, **keys):
    with tempfile.TemporaryDirectory() as folder:
        surface.save(file := Path(folder, "body.vtp"))
        found = true_values(dataset_of(file, {"on": Force(pressure="p", shear="wallShearStress", **keys)}))
    return [found[f"on/force_{axis}"] for axis in "xyz"]


def dented_ball():
    body = ball(1.0, 2)
    body.points[:, 0] = np.where(body.points[:, 0] > 0.4, 0.8 - body.points[:, 0], body.points[:, 0])
    return body


def by_gauss(body):
    return pytest.approx([2 * body.volume + 0.1 * body.area, 0, 3 * body.volume], rel=1e-3, abs=2e-3)


@FEW
@given(st.integers(0, 1000), st.sampled_from([0, 101325, 2e7]), st.sampled_from([0, 1e-5]))
def test_a_force_does_not_change_with_the_ambient_pressure_the_winding_or_cracks(seed, ambient, jitter):
    surface = shuffled(body := dented_ball(), seed)
    surface.points = surface.points + jitter * np.random.default_rng(seed).normal(size=surface.points.shape)
    assert force_on(loaded(surface, ambient * (not jitter))) == by_gauss(body)


@FEW
@given(st.integers(0, 1000), st.integers(2, 4))
def test_a_force_does_not_change_with_how_a_wall_is_cut_into_patches(seed, count):
    random, body = np.random.default_rng(seed), dented_ball()
    whole, direction = loaded(shuffled(body, seed), 101325), random.normal(size=3) * [3, 1, 1]
    patches = np.array_split(np.argsort(body.cell_centers().points @ direction), count)
    with tempfile.TemporaryDirectory() as folder:
        (case := Path(folder, "cases/case")).mkdir(parents=True)
        whole.save(case / "whole.vtp")
        for number, cells in enumerate(patches):
            whole.extract_cells(cells).save(case / f"patch_{number}.vtu")
        names = [f"patch_{number}" for number in range(count)]
        layout = Layout(files="whole.vtp", regions={name: Layout(files=f"{name}.vtu", role="wall") for name in names})
        force = Force(region=names, pressure="p", shear="wallShearStress")
        regions = dict.fromkeys(names, ON_A_WALL)
        found = true_values(dataset_of(case.parent, {"on": force}, layout=layout, regions=regions))
    assert [found[f"on/force_{axis}"] for axis in "xyz"] == by_gauss(body)


@FEW
@given(
    st.sampled_from([("m", 1), ("mm", 1e-3), ("inch", 0.0254)]),
    st.sampled_from([("Pa", 1), ("bar", 1e5), ("psi", 6894.757), ("m^2/s^2", 1.2)]),
    st.sampled_from([("Pa", 1), ("kPa", 1e3), ("m^2/s^2", 1.2)]),
)
def test_a_force_does_not_change_with_the_unit_system(length, pressure, shear):
    surface = loaded(body := dented_ball())
    arrays = {"p": surface["p"] / pressure[1], "wallShearStress": surface["wallShearStress"] / shear[1]}
    surface.points = surface.points.astype(float) / length[1]
    surface.cell_data.update(arrays)
    units = {"positions": length[0], "p": pressure[0], "wallShearStress": shear[0]}
    density = 1.2 if "m^2/s^2" in units.values() else None
    with tempfile.TemporaryDirectory() as folder:
        from vtkmodules.vtkCommonCore import vtkDataArray

        for array in (surface.GetPoints().GetData(), *map(surface.GetCellData().GetArray, arrays)):
            array.GetInformation().Set(vtkDataArray.UNITS_LABEL(), units.get(array.GetName(), length[0]))
        surface.save(file := Path(folder, "body.vtp"))
        force = Force(pressure="p", shear="wallShearStress", density=density, centre=[0, 1 / length[1], 0])
        dataset = dataset_of(file, {"on": force})
        found = true_values(dataset)
    assert [found[f"on/force_{axis}"] for axis in "xyz"] == by_gauss(body)
    assert found["on/moment_x"] == pytest.approx(-3 * body.volume, rel=0.01)
    assert [Quantities(dataset.spec).units[name] for name in ("on/force_x", "on/moment_x")] == ["N", "N*m"]


def write_block_in_a_box(case, axes, ambient):
    """Writes a cube of side 2 in a box, of which only the positive side along ``axes`` is meshed."""
    edges = [np.arange(0 if axis in axes else -3, 4, 1.0) for axis in range(3)]
    grid = pyvista.RectilinearGrid(*edges).cast_to_unstructured_grid()
    volume = grid.extract_cells(np.abs(grid.cell_centers().points).max(axis=1) > 1)
    skin = volume.extract_surface(algorithm="dataset_surface")
    centres = skin.cell_centers().points
    on_planes = (centres[:, axes] == 0).any(axis=1)
    parts = {"volume": volume, "body": skin.extract_cells((np.abs(centres).max(axis=1) <= 1) & ~on_planes)}
    parts |= {"outlet": skin.extract_cells(centres[:, 0] == 3)} | (
        {"mirror": skin.extract_cells(on_planes)} if axes else {}
    )
    case.mkdir(parents=True)
    for name, part in parts.items():
        part.clear_data()
        x, y, z = part.cell_centers().points.astype(float).T
        part.cell_data["p"] = ambient + (3 - x) * (1 + y**2 + z**2)
        part.cell_data["U"] = np.outer(4 + z, [1, 0, 0])
        part.save(case / f"{name}.vtu")
    roles = {"body": "wall", "outlet": "outlet", "mirror": "symmetry"}
    regions = {
        name: Layout(files=f"{name}.vtu", role=roles[name], keep_flat_axes=True) for name in roles.keys() & parts
    }
    return Layout(files="volume.vtu", regions=regions, keep_flat_axes=True)


@pytest.mark.parametrize("ambient", [0, 101325])
@pytest.mark.parametrize("axes", [[], [1], [1, 2]])
def test_the_drag_of_a_half_or_a_quarter_is_that_of_the_whole(lab, axes, ambient):
    layout = write_block_in_a_box(Path("cases/case"), axes, ambient)
    force = Force(region="body", pressure="p", flow_direction=[1, 0, 0], lift_direction=[0, 1, 0])
    found = true_values(dataset_of("cases", {"on": force}, layout=layout, regions={"body": RegionChoice(fields=["p"])}))
    assert found["on/drag"] == pytest.approx(4 * 2 * 1.5) and ("on/lift" in found) == (not axes)
    assert found["on/force_x"] == pytest.approx(12 / 2 ** len(axes))
    if axes == [1]:  # the mean of p over the side y = 1 is 3 * 2.25
        assert found["on/force_y"] == pytest.approx(-4 * 3 * 2.25)


def test_a_half_model_whose_plane_has_no_telling_name_gets_no_drag_until_that_is_settled(lab, capsys):
    layout = write_block_in_a_box(Path("cases/case"), [1], 0)
    layout.regions["mirror"] = replace(layout.regions["mirror"], role="boundary")
    keys = {"layout": layout, "regions": {"body": RegionChoice(fields=["p"])}}
    force = Force(region="body", pressure="p", flow_direction=[1, 0, 0])
    with pytest.raises(SettingError, match=r"slides along mirror.*Give \[2, 0, 2\] if.*else \[1, 1, 1\]"):
        dataset_of("cases", {"on": force}, **keys)
    whole = replace(force, whole_body=[2, 0, 2])
    assert true_values(dataset_of("cases", {"on": whole}, **keys))["on/drag"] == pytest.approx(12)


def test_a_pipes_wall_alone_is_refused_until_the_side_and_the_ambient_pressure_are_given(lab):
    pipe = pyvista.Cylinder(radius=1, height=40, resolution=60, capping=False).triangulate().subdivide(1)
    pipe = loaded(shuffled(pipe, 0))
    with pytest.raises(SettingError, match=r"on\.fluid.*inside for a pipe"):
        force_on(pipe)
    weight = 3 * 40 * 30 * np.sin(np.pi / 30)  # of the fluid, which the pressure lays on the wall
    assert force_on(pipe, fluid="inside")[2] == pytest.approx(-weight, rel=1e-4)
    pipe.save("pipe.vtp")
    with pytest.raises(SettingError, match="the way out is not known"):
        dataset_of("pipe.vtp", {"out": Flux(field="wallShearStress")})
    box = pyvista.Box((0, 1, 0, 1, -1, 0))
    lid = loaded(box.remove_cells(box.cell_centers().points[:, 2] == -1), 101325)
    with pytest.raises(SettingError, match=r"on\.reference_pressure"):
        force_on(lid, fluid="outside")
    assert force_on(lid, fluid="outside", reference_pressure=101000)[2] == pytest.approx(-324)


def test_a_ducts_wall_alone_is_predicted_from_the_inside_as_in_training(lab, capsys):
    for number in range(4):
        (case := Path(f"cases/case_{number}")).mkdir(parents=True)
        volume = pyvista.ImageData(dimensions=(5, 3, 3), spacing=(1, 1 + number / 5, 1)).cast_to_unstructured_grid()
        skin = volume.extract_surface(algorithm="dataset_surface")
        wall = skin.extract_cells(skin.cell_centers().points[:, 0] % 4 != 0)
        for name, part in (("volume", volume), ("wall", wall)):
            part.clear_data()
            part.cell_data["p"] = part.cell_centers().points @ [1.0, 2, 0] - 3
            part.save(case / f"{name}.vtu")
    command(capsys, "init", "cases", "--layout", "{files: volume.vtu, regions: {duct: {files: wall.vtu, role: wall}}}")
    command(capsys, "train", "--hp", "cases.yaml", "--stage_id", "a", "vars.updates=10", "vars.dim=16")
    shutil.copy(case / "wall.vtu", "alone.vtu")
    command(capsys, "predict", "outputs/cases/a", "cases", "--case", case.name)
    command(capsys, "predict", "outputs/cases/a", "alone.vtu")
    with open("predictions/quantities.csv", newline="") as table:
        meshed, alone = (float(row["duct/pressure_force_y"]) for row in csv.DictReader(table))
    assert alone == pytest.approx(meshed, rel=1e-3) and abs(meshed) > 0.1


def test_a_model_of_wedges_or_of_halves_gives_no_force_on_a_whole_outline(lab):
    for folder, reason in (("wedge_lift", "wedges of 5 degrees"), ("absolute_pressure_on_open_wall", "a whole body")):
        force = Force(region="body", pressure="p")
        cases = unpack(folder, folder) / "cases"
        spec = dataset_of(cases, {"on": force}, geometry=True, regions={"body": ON_A_WALL}).spec
        mesh = mesh_of(circle(0.5), 2, on_cells=True)
        wall = GivenArrays(torch.from_numpy(cell_centres(mesh)), mesh)
        source = GivenArrays(wall.positions(CASE))
        source.regions = {"body": wall}
        shape = CaseShape(source, CASE, ["body"])
        assert reason in CaseQuantities(spec, shape, is_bare=True).lacking["on"]


def test_init_does_not_guess_the_sign_of_a_shear_that_no_solver_names_so(lab, capsys):
    Path("cases").mkdir()
    for number in range(3):
        surface = loaded(ball(1.0 + number, 1))
        surface.rename_array("wallShearStress", "wall_shear")
        surface.save(f"cases/body_{number}.vtp")
    forces, output = declared_by_init(capsys)
    assert not forces and "neither the name of wall_shear" in output


def test_the_mean_over_hexahedra_of_27_nodes(lab):
    unpack("mean_on_quadratic_cells", ".")
    assert true_values(dataset_of("cases", {"mean": Mean(field="von_mises")}))["mean"] == pytest.approx(10 + 100 / 3)


def quadratic(dataset):
    from vtkmodules.vtkFiltersGeometry import vtkLinearToQuadraticCellsFilter

    raising = vtkLinearToQuadraticCellsFilter()
    raising.SetInputData(dataset.cast_to_unstructured_grid())
    raising.Update()
    return pyvista.wrap(raising.GetOutput())


@pytest.mark.parametrize("kind", ["hexahedra", "tetrahedra", "wedges", "quadrilaterals", "triangles"])
def test_quadratic_cells_integrate_a_parabola_exactly(lab, kind):
    is_plane = kind in ("quadrilaterals", "triangles")
    grid = pyvista.RectilinearGrid([0, 0.5, 2.0], [0, 1.0], [0.0] if is_plane else [0, 1.0]).cast_to_structured_grid()
    grid = grid.cast_to_unstructured_grid()
    if kind == "wedges":
        corners = grid.cell_connectivity.reshape(-1, 8)[:, [0, 1, 2, 4, 5, 6, 0, 2, 3, 4, 6, 7]]
        grid = pyvista.UnstructuredGrid({pyvista.CellType.WEDGE: corners.reshape(-1, 6)}, grid.points)
    grid = quadratic(grid.triangulate() if kind in ("tetrahedra", "triangles") else grid)
    grid.point_data["T"] = grid.points[:, 0] ** 2 + grid.points[:, 1] ** 2
    grid.save("block.vtu")
    assert true_values(dataset_of("block.vtu", {"sum": Integral(field="T")}))["sum"] == pytest.approx(8 / 3 + 2 / 3)


def test_a_force_on_quadratic_faces(lab):
    box = quadratic(pyvista.Box((0, 2, 0, 1, 0, 1)))
    box.point_data["p"] = box.points[:, 2] * box.points[:, 0] ** 2
    box.save("box.vtu")
    found = true_values(dataset_of("box.vtu", {"on": Force(pressure="p")}))
    assert [found[f"on/force_{axis}"] for axis in "xyz"] == pytest.approx([-2, 0, -8 / 3], abs=1e-5)


def test_a_mean_over_solids_and_shells_is_refused(lab):
    solid = pyvista.ImageData(dimensions=(3, 3, 3)).cast_to_unstructured_grid()
    both = solid.merge(pyvista.Plane(center=(2.5, 1, 1), i_resolution=1, j_resolution=1))
    both.clear_data()
    both.point_data["T"] = both.points[:, 0]
    both.save("ribbed.vtu")
    with pytest.raises(SettingError, match="shells or beams beside its solids"):
        dataset_of("ribbed.vtu", {"mean": Mean(field="T")})


def test_a_peak_is_not_taken_from_the_means_of_cells_at_the_points(lab):
    block = pyvista.ImageData(dimensions=(4, 3, 3)).cast_to_unstructured_grid()
    block.point_data["T"], block.cell_data["stress"] = block.points[:, 0], np.eye(12)[5] * 200
    block.save("block.vtu")
    with pytest.raises(SettingError, match=r"peak\.region.*Give cells"):
        dataset_of("block.vtu", {"peak": Maximum(field="stress")})
    on_cells = {"peak": Maximum(field="stress", region="cells")}
    found = true_values(dataset_of("block.vtu", on_cells, regions={"cells": RegionChoice(fields=["stress"])}))
    assert found["peak"] == pytest.approx(200)


@pytest.mark.parametrize("quantity", [Force(pressure="p"), Mean(field="p")])
def test_sums_over_a_flat_section_of_a_body_of_revolution_are_refused(lab, quantity):
    section = pyvista.RectilinearGrid([0, 1.0, 2], [0, 1.0]).cast_to_unstructured_grid()
    blocks = pyvista.MultiBlock({"fluid": section, "axis": pyvista.Line((0, 0, 0), (2, 0, 0), resolution=2)})
    for block in blocks:
        block.clear_data()
        block.point_data["p"] = block.points[:, 0]
    blocks.save("pipe.vtm")
    with pytest.raises(SettingError, match="body of revolution about 'axis'"):
        dataset_of("pipe.vtm", {"sum": quantity})


@pytest.mark.parametrize(("turn", "expected"), [(8, ["cos(radians(aoa))", "sin(radians(aoa))"]), (0, None)])
def test_the_flows_direction_is_found_where_few_cases_turn_it_and_never_rounded_to_an_axis(lab, capsys, turn, expected):
    for number in range(12):
        (case := Path(f"cases/case_{number}")).mkdir(parents=True)
        aoa, volume = 1.0 + turn * (number % 5 == 0), ring(1.0, 16, 2)
        stream = (1 + number) * np.array([np.cos(np.radians(aoa)), np.sin(np.radians(aoa)), 0])
        volume.point_data["U"] = np.outer(np.linalg.norm(volume.points, axis=1), stream)
        volume.point_data["p"] = volume.points @ stream
        volume.save(case / "volume.vtu")
        (case / "parameters.json").write_text(json.dumps({"aoa": aoa, "speed": 1 + number}))
    assert declared_by_init(capsys)[0]["body"].flow_direction == expected


def test_a_signed_equivalent_stress_gets_no_peak_and_keeps_the_sign_of_its_load(lab, capsys):
    for number in range(8):
        (case := Path(f"cases/case_{number}")).mkdir(parents=True)
        block = pyvista.ImageData(dimensions=(4, 3, 3)).cast_to_unstructured_grid()
        block.point_data["STRESS_sgMises"] = (1 + number) * (0.5 - block.points[:, 0])
        block.point_data["STRESS_Mises"] = np.abs(block["STRESS_sgMises"])
        block.save(case / "block.vtu")
        (case / "parameters.json").write_text(json.dumps({"load": 1 + number}))
    command(capsys, "init", "cases")
    data = yaml.safe_load(Path("cases.yaml").read_text())["vars"]["data"]
    assert list(data["quantities"]) == ["peak_STRESS_Mises"] and data["scales"]["STRESS_sgMises"] == "load"


def test_wedges_of_another_angle_are_refused_in_training_and_in_scoring(lab, capsys):
    unpack("wedge_lift", ".")
    shutil.copytree("cases", "alike")
    edit(
        "case_2/constant/polyMesh/points",
        r"\((\S+) (\S+) (\S+)\)",
        lambda at: f"({at[1]} {at[2]} {0.8 * float(at[3])})",
    )
    keys = {"quantities": {"on": Force(region="body", pressure="p")}, "regions": {"body": ON_A_WALL}}
    with pytest.raises(DataError, match="case_0 is a wedge of 5 degrees, and case_2 is not"):
        dataset_of("cases", **keys)
    spec, access = dataset_of("alike", **keys).spec, DataAccess(cache=Path("cache"))
    scored = SimulationDataset(access=access, reference=spec, supernodes=None, path=Path("cases"), split="all")
    with pytest.raises(DataError, match="for wedges of 5 degrees, and this is one of 4"):
        true_values(scored, 2)


def test_a_case_in_another_fluid_is_doubtful_and_never_scored_and_results_are_converted(lab, capsys):
    unpack("shear_sign_in_diffuser", ".")
    Path("cases/results.csv").write_text("case,gap [mm]\n" + "".join(f"case_{n},{n + 1}\n" for n in range(6)))
    command(capsys, "init", "cases")
    small = ("vars.updates=1", "vars.dim=8", "model.depth=1", "trainer.callbacks=[]", "--stage_id", "a")
    command(capsys, "train", "--hp", "cases.yaml", *small)
    spec, access = stored_spec(Path("outputs/cases/a")), DataAccess(cache=Path("cache"))
    keys = {"access": access, "reference": spec, "supernodes": None, "path": Path("cases"), "split": "all"}
    Path("cases/results.csv").write_text("case,gap [m]\n" + "".join(f"case_{n},0.004\n" for n in range(6)))
    assert true_values(SimulationDataset(**keys))["gap"] == pytest.approx(4)

    edit("case_5/constant/transportProperties", r"nu\s[^;]*;", "nu 7;")
    with pytest.raises(SettingError, match="case_5: its files state kinematic_viscosity = 7"):
        SimulationDataset(**keys)
    assert "kinematic_viscosity = 7" in command(capsys, "predict", "outputs/cases/a", "cases", "--case", "case_5")
    with open("predictions/quantities.csv", newline="") as table:
        (row,) = csv.DictReader(table)
    assert row["doubtful"] == "1" and "gap [mm]" in row["units"]

    edit("case_4/400/U", r"noSlip", "slip")
    edit("case_3/parameters.json", r"[\d.]+", "2.5")
    for case, doubt in (
        ("case_4", "only the training cases state 'U on wall is fixed'"),
        ("case_3", "parameter speed stands for 2.5"),
    ):
        assert doubt in command(capsys, "predict", "outputs/cases/a", "cases", "--case", case)
    assert "files state" not in command(
        capsys, "predict", "outputs/cases/a", "cases", "--case", "case_2", "--set=speed=3"
    )


def test_a_coefficient_needs_the_density_where_the_cases_state_one(lab):
    unpack("shear_sign_in_diffuser", ".")
    edit("*/system/controlDict", "rhoInf 1;", "rhoInf 1.225;")
    force = Force(region="wall", pressure="p", shear="wallShearStress", reference_force="0.5 * 1.225")
    with pytest.raises(SettingError, match=r"Give 1\.225 if reference_force includes it"):
        on_case_5({"on": force})
    found = on_case_5({"on": replace(force, density=1.225)})
    assert found["on/force_x_coefficient"] == pytest.approx(2 * solver_forces_of_case_5()[0], rel=1e-4)


def test_a_wall_that_may_turn_with_a_rotating_frame_is_not_read_as_at_rest(lab):
    case = unpack("shear_sign_in_diffuser", ".") / "cases/case_0"
    assert "U_x" in open_source(case).regions["wall"].channels
    (case / "constant/MRFProperties").write_text("rotor { cellZone all; omega 10; }")
    assert "U_x" not in open_source(case).regions["wall"].channels


def test_a_mean_over_axisymmetric_elements_of_calculix_is_refused(lab):
    if not shutil.which("ccx"):
        lacking("CalculiX")
    deck = """*NODE,NSET=ALL
1,1,0\n2,2,0\n3,2,1\n4,1,1
*ELEMENT,TYPE=CAX4,ELSET=RING
1,1,2,3,4
*MATERIAL,NAME=M\n*ELASTIC\n1000,0.3
*SOLID SECTION,ELSET=RING,MATERIAL=M
*BOUNDARY\n1,2\n2,2
*STEP\n*STATIC\n*CLOAD\n3,2,1\n*NODE FILE,OUTPUT=2D\nU\n*END STEP
"""
    Path("job.inp").write_text(deck)
    subprocess.run(["ccx", "job"], check=True, capture_output=True)
    with pytest.raises(SettingError, match="flat section of a body of revolution"):
        dataset_of("job.frd", {"mean": Mean(field="DISP")})
