import os

import numpy as np
import pytest
import pyvista

from eddyform.core.errors import UserError
from eddyform.generation import steady_flow
from eddyform.generation.airfoil import Airfoil, Section
from eddyform.generation.body import Body, cubed_sphere
from eddyform.generation.openfoam import run
from eddyform.generation.plate import PlaneStress
from eddyform.sources.opening import open_source
from tests.support.data_commands import command, listing

WALLS = {"airfoil": "airfoil", "body3d": "body"}


def generate(capsys, folder, problem, *flags, cases=1, status=0):
    flags = ("--problem", problem, "--cases", cases, "--workers", 1, *flags)
    return command(capsys, "generate", folder, *flags, status=status)


def shape_of(case):
    return {line.split()[0]: float(line.split()[-1]) for line in (case / "shape.txt").read_text().splitlines()}


def wall_of(case, patch):
    """The wall at the last time, by VTK's reader, which shares nothing with the writer."""
    (case / "case.foam").touch()
    reader = pyvista.OpenFOAMReader(case / "case.foam")
    reader.set_active_time_value(reader.time_values[-1])
    return reader.read()["boundary"][patch]


def integrated_force(wall):
    a, b, c, d = wall.points.astype(float)[wall.regular_faces.T]
    into_body = np.cross(c - a, d - b) / 2
    return wall.cell_data["p"] @ into_body - np.linalg.norm(into_body, axis=1) @ wall.cell_data["wallShearStress"]


def test_flags_of_another_problem_are_refused(tmp_path, capsys):
    assert "Leave out --frames" in generate(capsys, tmp_path, "airfoil", "--frames", 3, status=1)
    assert "Leave out --format" in generate(capsys, tmp_path, "plate", "--format", "upt", status=1)
    assert "steady problems" in generate(capsys, tmp_path, "flow", "--unsolved", status=1)
    assert not os.listdir(tmp_path)


def test_a_folder_of_flows_keeps_its_record(tmp_path, capsys):
    (tmp_path / "case_0").mkdir()
    (tmp_path / ".eddyform_generate").write_text('{"format_version": 1, "flags": "--frames 40 --format openfoam"}')
    assert "0 new, 1 kept" in command(capsys, "generate", tmp_path, "--cases", 1)
    assert "made with --frames 40" in generate(capsys, tmp_path, "plate", status=1)


@pytest.mark.parametrize("problem", WALLS)
def test_only_solving_needs_openfoam(tmp_path, capsys, monkeypatch, problem):
    monkeypatch.setenv("PATH", str(tmp_path))
    output = generate(capsys, tmp_path / "cases", problem, status=1)
    assert "simpleFoam is not on the PATH" in output and "gmsh" not in output
    generate(capsys, tmp_path / "cases", problem, "--unsolved", "--coarse")
    source = open_source(tmp_path / "cases")
    assert source.results("case_0") == {} and "speed" in source.parameters("case_0")


def test_an_airfoil_has_the_forces_of_its_fields(openfoam, tmp_path, capsys):
    generate(capsys, tmp_path, "airfoil", "--coarse", "--first_seed", 3)
    source, case = open_source(tmp_path), tmp_path / "case_3"
    parameters, results = source.parameters("case_3"), source.results("case_3")
    assert set(parameters) == {"aoa", "speed"} and source.num_frames("case_3") == 1
    assert len(list(case.glob("[0-9]*"))) == 2
    x, y, _ = integrated_force(wall_of(case, "airfoil"))
    force, pressure = complex(x, y) * np.exp(-1j * np.radians(parameters["aoa"])), parameters["speed"] ** 2 / 2
    expected = {"drag": force.real, "lift": force.imag}
    expected |= {f"{name}_coefficient": value / pressure for name, value in expected.items()}
    assert set(results) == {*expected, "moment_coefficient"}
    assert {name: results[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_body_has_the_forces_of_its_fields_and_its_stl(openfoam, tmp_path, capsys):
    generate(capsys, tmp_path, "body3d", "--coarse")
    source, case = open_source(tmp_path), tmp_path / "case_0"
    assert set(source.parameters("case_0")) == {"speed"} and source.num_frames("case_0") == 1
    drag, _, lift = integrated_force(wall := wall_of(case, "body"))
    assert source.results("case_0") == pytest.approx({"drag": drag, "lift": lift}, rel=1e-5)
    assert lift > 0.005 * drag  # the tail turns the flow down
    stl, shape = pyvista.read(case / "constant/triSurface/body.stl"), shape_of(case)
    assert stl.n_open_edges == 0 and stl.n_cells > 4 * wall.n_cells
    assert np.ptp(stl.points, axis=0) == pytest.approx(
        [shape[name] for name in ("length", "width", "height")], rel=0.01
    )
    assert np.linalg.det(stl.points[stl.regular_faces]).sum() > 0  # the volume, if the normals point outward
    assert np.abs(wall.compute_implicit_distance(stl)["implicit_distance"]).max() < 0.005


def test_forces_that_still_change_are_an_error(openfoam, tmp_path, monkeypatch):
    monkeypatch.setattr(steady_flow, "_MOST_ITERATIONS", 40)
    with pytest.raises(UserError, match=r"did not converge.* of 40 iterations"):
        Airfoil(coarse=True).make(0, tmp_path)


def test_a_sheet_in_uniform_tension_is_exact():
    points = np.array([[0, 0], [2, 0], [2, 1], [0, 1], [0.7, 0.4]])
    triangles = np.array([[0, 1, 4], [1, 2, 4], [4, 3, 2], [3, 0, 4]])
    sheet = PlaneStress(points, triangles, np.full(4, 200.0), 0.25)
    forces, is_held = np.zeros((5, 2)), np.zeros((5, 2), dtype=bool)
    forces[[1, 2], 0], is_held[[0, 0, 3], [0, 1, 0]] = 5, True
    displacement = sheet.displacement(forces, is_held)
    assert displacement == pytest.approx(points * [1, -0.25] * 10 / 200)
    assert sheet.stress(displacement) == pytest.approx(np.tile([10, 0, 0], (4, 1)))
    sheared = np.column_stack([0.01 * points[:, 1], np.zeros(5)])
    assert sheet.stress(sheared) == pytest.approx(np.tile([0, 0, 0.01 * 200 / 2.5], (4, 1)))


def test_plates_agree_with_scikit_fem_and_are_kept(tmp_path, capsys):
    solved, unsolved = tmp_path / "solved", tmp_path / "unsolved"
    generate(capsys, solved, "plate", "--first_seed", 1000)
    before = listing(solved / "case_1000")
    (solved / "results.csv").unlink()  # as a killed command leaves it
    assert "1 new, 1 kept" in generate(capsys, solved, "plate", "--first_seed", 999, cases=2)
    assert listing(solved / "case_1000") == before
    source = open_source(solved)
    assert source.parameters("case_1000") == pytest.approx({"load": 35282902.4064631})
    assert source.results("case_1000") == pytest.approx({"peak_stress": 112899191.35413, "mass": 0.07769045764749})
    assert set(source.results("case_999")) == {"peak_stress", "mass"}

    assert "made with --problem plate." in generate(capsys, solved, "plate", "--unsolved", status=1)
    generate(capsys, unsolved, "plate", "--first_seed", 1000, "--unsolved")
    full, bare = (pyvista.read(folder / "case_1000/plate.vtu") for folder in (solved, unsolved))
    assert set(bare.array_names) == {"bc_type", "material_id"} and not (unsolved / "results.csv").exists()
    assert np.array_equal(bare.points, full.points) and np.array_equal(bare["bc_type"], full["bc_type"])


@pytest.mark.slow
@pytest.mark.parametrize("problem", WALLS)
def test_an_unsolved_case_is_the_start_of_the_solved_one(openfoam, tmp_path, capsys, problem):
    generate(capsys, tmp_path / "solved", problem, "--coarse")
    generate(capsys, tmp_path / "unsolved", problem, "--coarse", "--unsolved")
    solved, unsolved = tmp_path / "solved/case_0", tmp_path / "unsolved/case_0"
    files = [file.relative_to(unsolved) for file in unsolved.rglob("*") if file.is_file()]
    assert {file.parts[0] for file in files} == {"0", "constant", "system", "parameters.json", "shape.txt"}
    assert all((solved / file).read_bytes() == (unsolved / file).read_bytes() for file in files)
    start, end = (open_source(case, targets_optional=True).constants("case_0") for case in (unsolved, solved))
    assert start.keys() <= end.keys()
    run(unsolved, "checkMesh")
    faults = [line for line in (unsolved / "log.checkMesh").read_text().splitlines() if "***" in line]
    assert all("skewness" in fault and problem == "airfoil" for fault in faults)  # at the sharp trailing edge


@pytest.mark.slow
def test_the_results_of_finished_cases_survive_a_failure(openfoam, tmp_path, capsys, monkeypatch):
    generate(capsys, tmp_path, "airfoil", "--coarse")
    (tmp_path / "results.csv").unlink()
    monkeypatch.setenv("WM_PROJECT_DIR", str(tmp_path / "nowhere"))
    assert "case_1: simpleFoam ended" in generate(capsys, tmp_path, "airfoil", "--coarse", cases=2, status=1)
    source = open_source(tmp_path)
    assert source.cases == ["case_0"] and source.results("case_0")["drag"] > 0


@pytest.mark.slow
def test_an_airfoil_follows_thin_airfoil_theory(openfoam, tmp_path):
    """A parabolic camber line of height h gives the lift 2 pi (angle + 2 h), and the moment -pi h."""
    section = Section(camber=0.03, camber_position=0.5, thickness=0.1)
    results = Airfoil().make_flow(section, 3, 40, 130, tmp_path)
    assert results["lift_coefficient"] == pytest.approx(2 * np.pi * (np.radians(3) + 0.06), rel=0.05)
    assert results["moment_coefficient"] == pytest.approx(-np.pi * 0.03, rel=0.15)
    friction = 2 * 0.074 / (40 / 1.5e-5) ** 0.2  # Prandtl's turbulent plate, on both sides
    assert friction < results["drag_coefficient"] < 1.6 * friction


@pytest.mark.slow
def test_a_sphere_has_its_known_drag(openfoam, tmp_path):
    directions, quads = cubed_sphere(15, 11)
    results = Body().make_flow(directions / 2, directions, quads, 100 * Body.viscosity, tmp_path)
    schiller_naumann = 24 / 100 * (1 + 0.15 * 100**0.687)
    assert results["drag"] / ((100 * Body.viscosity) ** 2 * np.pi / 8) == pytest.approx(schiller_naumann, rel=0.04)
    assert abs(results["lift"]) < 1e-5
