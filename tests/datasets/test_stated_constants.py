"""What a case states beside its fields: its fluid, the pressure around it, and which boundaries are walls."""

import pytest

from eddyform.sources.opening import open_source
from tests.support.data_commands import command
from tests.support.foam_cases import write
from tests.support.known_inputs import unpack


def test_the_density_and_the_ambient_pressure_are_read_also_from_a_pack(tmp_path, capsys):
    cases = unpack("absolute_pressure_on_open_wall", tmp_path) / "cases"
    command(capsys, "convert", cases, tmp_path / "pack", "--workers", 1)
    for source in (open_source(cases), open_source(tmp_path / "pack")):
        expected = {"density": 1, "kinematic_viscosity": 0.05, "ambient_p": 101325, "reference_pressure": 101325}
        expected |= {"U on inlet [0]": 1.1, "p on outlet": 101325, "'U on body is fixed'": 1, "'p on body is fixed'": 0}
        assert source.constants("case_5") == source.regions["body"].constants("case_5")
        assert {name: source.constants("case_5")[name] for name in expected} == expected
        assert not expected.keys() & source.parameters("case_5").keys()
        assert [source.regions[name].kind for name in ("body", "top")] == ["wall", "symmetryPlane"]
        assert source.regions["body"].units.fields["wallShearStress"] == "m^2/s^2"


@pytest.mark.parametrize(
    ("properties", "functions", "density"),
    [
        ("rho [1 -3 0 0 0 0 0] 998;", "f {type forces; rho rhoInf; rhoInf 1;}", 998),
        ("", "#includeFunc residuals(p, U)\n air 1.2; f {type forces; rho rhoInf; rhoInf $air;}", 1.2),
        ("", "f {type forceCoeffs; rho rho; rhoInf 1.2;}", None),
        ("", "f {rho rhoInf; rhoInf 1.2;} g {rho rhoInf; rhoInf 1;}", None),
        ("water {rho 1000;} air {rho 1;}", "", None),
    ],
)
def test_the_density_is_that_of_the_fluid_or_else_that_of_the_forces(tmp_path, properties, functions, density):
    case = unpack("pressure_in_pa_shear_kinematic", tmp_path) / "cases/case_0"
    write(case / "constant/transportProperties", properties)
    write(case / "system/controlDict", f"functions {{ {functions} }}")
    assert open_source(case).constants("case_0").get("density") == density


def test_the_walls_of_an_export_are_known_by_their_values(tmp_path):
    source = open_source(unpack("baffle_exported_to_vtk", tmp_path) / "cases")
    assert [name for name, region in source.regions.items() if region.role == "wall"] == ["plate", "plate_slave"]
    assert source.regions["plate"].mesh("case_5").faces_point_outwards
    assert source.constants("case_5") == {"ambient_p": 0}


@pytest.mark.parametrize("table", ["force.dat", "forces.dat"])
def test_the_forces_of_the_solver_are_those_of_the_last_frame_and_the_latest_start(tmp_path, table):
    case = unpack("absolute_pressure_on_open_wall", tmp_path) / "cases/case_0"
    write(case / "system/controlDict", 'functions { f {type forces; patches ("b.*y"); rho rhoInf; rhoInf 2; pRef 8;} }')
    row = "300 (5 7 9) (1 2 3) (4 5 6)" if table == "force.dat" else "300 ((1 2 3) (4 5 6)) ((0 0 0) (0 0 0))"
    for start, text in (("0", row.replace("2", "0")), ("200", f"# Time\n{row}\n301 (0")):
        (folder := case / "postProcessing/f" / start).mkdir(parents=True)
        (folder / table).write_text(text)
    source = open_source(case)
    (force,) = source.solver_forces("case_0")
    assert (force.patches, force.pressure, force.viscous) == (("body",), (1, 2, 3), (4, 5, 6))
    assert (force.density, force.reference_pressure, source.constants("case_0")["reference_pressure"]) == (2, 8, 4)
