"""A small drop on a large pressure, from each format that can hold it to the numbers that a user reads."""

import numpy as np
import pytest

from eddyform.sources.formats.openfoam.dimensions import unit_of
from eddyform.sources.opening import open_source
from tests.support import mesh_files
from tests.support.data_commands import command
from tests.support.foam_cases import listed, write_field
from tests.support.known_inputs import unpack

AMBIENT, DROP, PASCAL = 101325, 0.1988, "[1 -1 -2 0 0 0 0]"
OUTLET = '".*" {type zeroGradient;} outlet {type fixedValue; value uniform %s;}'


@pytest.fixture
def foam_case(tmp_path):
    return unpack("absolute_pressure_on_open_wall", tmp_path) / "cases/case_0"


@pytest.mark.parametrize("is_binary", [False, True])
def test_openfoam_and_its_pack(foam_case, tmp_path, capsys, is_binary):
    pressure = AMBIENT + np.linspace(DROP, 0, len(open_source(foam_case).positions("case_0")))
    write_field(foam_case / "300/p", "Scalar", listed(pressure[:, None], "scalar"), OUTLET % 101325.01, PASCAL)
    if is_binary:
        head, _, rest = (foam_case / "300/p").read_bytes().replace(b"ascii", b"binary").partition(b"(")
        (foam_case / "300/p").write_bytes(head + b"(" + pressure.astype("<f8").tobytes() + rest[rest.index(b")") :])
    command(capsys, "convert", foam_case, tmp_path / "pack", "--workers", 1)
    for source in (open_source(foam_case), open_source(tmp_path / "pack")):
        volume, wall, outlet = (
            region.frame("case_0", 0)[:, region.channels.index("p")].numpy()
            for region in (source, source.regions["body"], source.regions["outlet"])
        )
        assert np.array_equal(volume, pressure) and np.isin(wall, pressure).all() and (outlet == 101325.01).all()


@pytest.mark.parametrize("kind", ["vtk", "vtkhdf", "exodus", "xdmf", "tecplot"])
def test_the_formats_with_a_mesh(tmp_path, monkeypatch, kind):
    points, quads, values = mesh_files.plate()
    pressure = AMBIENT + DROP * values / values.max()
    monkeypatch.setattr(mesh_files, "plate", lambda *_: (points, quads, pressure))
    mesh_files.WRITERS[kind](tmp_path / "a", 1.0)
    assert np.array_equal(np.sort(open_source(tmp_path).frame("a", 0)[:, 0]), np.sort(pressure))


@pytest.mark.parametrize(
    ("interior", "expected"),
    [("uniform 1 [bar]", 1e5), ("uniform [kPa] 2", 2e3), ("uniform 3 [Pa]", 3), ("uniform 1 [atm]", 101325)],
)
def test_a_value_of_openfoam_with_a_unit(foam_case, interior, expected):
    write_field(foam_case / "300/p", "Scalar", interior, OUTLET % "0.5 [bar]", "[pressure]")
    source = open_source(foam_case)
    assert np.allclose(source.frame("case_0", 0)[:, source.channels.index("p")], expected, rtol=1e-12)
    assert source.constants("case_0")["ambient_p"] == pytest.approx(5e4)


def test_the_names_of_dimensions_in_openfoam_13():
    stated = ["[energy/mass]", "[force/area]", "[power/area]", "[dynamicViscosity]"]
    assert [unit_of(dimensions) for dimensions in stated] == ["m^2/s^2", "Pa", "kg/s^3", "kg/(m*s)"]
