"""Quantities of true fields, against closed forms and the solvers' own numbers."""

from pathlib import Path

import numpy as np
import pytest
import pyvista
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from eddyform.core.errors import DataError, SettingError
from eddyform.core.seeding import WHOLE_DRAW, Draw
from eddyform.datasets.access import DataAccess
from eddyform.datasets.simulation_dataset import RegionChoice, SimulationDataset
from eddyform.fields.formula import computed, parameters_in, written_name
from eddyform.metrics.quantities import quantity_scores
from eddyform.quantities.declared import Quantities, Result
from eddyform.quantities.force import Force
from eddyform.quantities.in_batches import true_quantities
from eddyform.quantities.reductions import Flux, Integral, Maximum, Mean, Minimum, PointValue
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from eddyform.study.power_laws import formula_of, power_law, proportional_to
from tests.support.shapes import ball, lift_of, shuffled, write_cylinders
from tests.support.simulations import write_waves


def dataset_of(path, quantities, **keys):
    access = DataAccess(cache=Path("cache"))
    return SimulationDataset(
        access=access, reference=None, supernodes=None, path=Path(path), split="all", quantities=quantities, **keys
    )


def true_values(dataset, index=0, draw=WHOLE_DRAW):
    declared = Quantities(dataset.spec)
    return dict(zip(declared.columns, true_quantities(declared, dataset.sample(index, draw))[0].tolist(), strict=True))


@pytest.mark.parametrize("on_cells", [False, True])
def test_a_pressure_that_falls_with_height_lifts_a_ball_and_shear_turns_it(lab, on_cells):
    body = ball(2.0).translate((5, 0, 0))
    surface = shuffled(body, 0)
    places, data = (
        (surface.cell_centers().points, surface.cell_data) if on_cells else (surface.points, surface.point_data)
    )
    data["p"] = 1e5 - 3 * places[:, 2].astype(float)
    data["tau"] = np.cross([0, 0, 1], places - [5, 0, 0]) + np.array([0.1, 0, 0])
    surface.save("ball.vtp")
    force = Force(pressure="p", shear="tau", density=2, centre=[5, 1, 0], reference_pressure=1e5, reference_force=10)
    found = true_values(dataset_of("ball.vtp", {"ball": force}))
    buoyancy, friction = 2 * 3 * body.volume, 2 * 0.1 * body.area
    assert [found[f"ball/pressure_force_{axis}"] for axis in "xyz"] == pytest.approx([0, 0, buoyancy], abs=1e-3)
    assert [found[f"ball/friction_force_{axis}"] for axis in "xyz"] == pytest.approx([friction, 0, 0], abs=1e-3)
    assert found["ball/force_z_coefficient"] == pytest.approx(buoyancy / 10, rel=1e-5)
    turning = 2 * 8 / 3 * np.pi * 2**4
    assert [found[f"ball/moment_{axis}"] for axis in "xyz"] == pytest.approx(
        [-buoyancy, 0, turning + friction], rel=0.015, abs=1e-3
    )


@pytest.mark.parametrize("has_wall", [False, True])
def test_a_spinning_cylinder_has_the_lift_of_kutta_and_joukowski(lab, has_wall):
    cases = write_cylinders(Path("flows"), 3, wall=has_wall)
    keys = {"scales": {"p": "speed**2", "lift": "speed**2"}}
    if has_wall:
        layout = Layout(files="volume.vtu", regions={"cylinder": Layout(files="wall.vtp", role="wall")})
        keys |= {"layout": layout, "regions": {"cylinder": RegionChoice(fields=["p"])}}
    force = Force(
        region="cylinder" if has_wall else None, pressure="p", flow_direction=[2, 0], reference_force="speed**2"
    )
    dataset = dataset_of("flows", {"body": force, "lift": Result()}, **keys)
    for index, own in enumerate(cases.values()):
        found, lift = true_values(dataset, index), lift_of(own["radius"], own["speed"], own["spin"])
        polygon = np.sinc(2 / own["around"])  # its area over the circle's
        assert [found["body/lift"], found["body/drag"]] == pytest.approx([lift * polygon, 0], rel=1e-5, abs=1e-4)
        assert found["body/lift_coefficient"] == pytest.approx(lift * polygon / own["speed"] ** 2, rel=1e-5)
        assert found["lift"] == pytest.approx(lift, rel=1e-5)


def test_sums_over_drawn_points_estimate_those_over_all(lab):
    write_cylinders(Path("flows"), 1)
    dataset = dataset_of("flows", {"flow": Integral(field="U_x")}, num_query_points=100)
    drawn = [true_values(dataset, 0, Draw(0, "train", epoch, 0))["flow"] for epoch in range(60)]
    assert np.std(drawn) > 0 and np.mean(drawn) == pytest.approx(true_values(dataset)["flow"], rel=0.03)


def test_the_reductions_of_a_linear_field_on_a_graded_mesh(lab):
    grid = pyvista.RectilinearGrid([0, 0.1, 0.3, 1, 2], [0, 1, 3], [0, 0.2, 1]).cast_to_unstructured_grid()
    grid.point_data["T"], grid.point_data["U"] = 1 + grid.points @ [2, 1, 0], grid.points * [1, 2, 3]
    grid.save("block.vtu")
    quantities = {
        **{"sum": Integral(field="T"), "mean": Mean(field="U"), "high": Maximum(field="U"), "low": Minimum(field="T")},
        **{"out": Flux(field="U"), "probe": PointValue(field="T", position=[0.6, 1.4, 0.5])},
    }
    found = true_values(dataset_of("block.vtu", quantities))
    assert found.pop("out") == pytest.approx(6 * 6, rel=1e-5)  # the divergence times the volume
    expected = {"sum": 6 * 4.5, "mean/U_x": 1, "mean/U_y": 3, "mean/U_z": 1.5, "high": 7, "low": 1, "probe": 3.6}
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("x", [0.1, 3.3, 7.5, 9.9])
def test_a_probe_on_the_face_of_a_thin_bent_plate_has_the_value_between_its_nodes(lab, x):
    grid = pyvista.RectilinearGrid(np.linspace(0, 10, 41), np.linspace(0, 0.2, 7), [0]).cast_to_unstructured_grid()
    along, across, _ = grid.points.T
    grid.point_data["mises"] = (1 + along) * np.abs(1 - across / 0.1)
    grid.save("plate.vtu")
    found = true_values(dataset_of("plate.vtu", {"probe": PointValue(field="mises", position=[x, 0])}))
    assert found["probe"] == pytest.approx(1 + x, rel=2e-3)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(("problem", "wall"), [("airfoil", "airfoil"), ("body3d", "body")])
def test_forces_are_those_of_openfoam(lab, openfoam, problem, wall, is_packed):
    assert lab.main("generate", "cases", "--problem", problem, "--cases", 1, "--coarse", "--workers", 1)[0] == 0
    if is_packed:
        assert lab.main("convert", "cases", "pack", "--workers", 1)[0] == 0
    keys = {"flow_direction": [1, 0, 0], "lift_direction": [0, 0, 1]}
    if problem == "airfoil":
        keys = {"flow_direction": ["cos(radians(aoa))", "sin(radians(aoa))"], "centre": [0.25, 0]}
        keys |= {"reference_force": "0.5 * speed**2", "reference_length": 1}
    force = Force(region=wall, pressure="p", shear="wallShearStress", **keys)
    regions = {wall: RegionChoice(fields=["p", "wallShearStress"])}
    found = true_values(dataset_of("pack" if is_packed else "cases", {"on": force}, regions=regions, fields=["p"]))
    for name, value in open_source(Path("cases")).results("case_0").items():
        # The solver's moment is positive with the nose up, which is about -z.
        own = -found["on/moment_z_coefficient"] if name == "moment_coefficient" else found[f"on/{name}"]
        assert own == pytest.approx(value, rel=1e-4), name


@pytest.mark.parametrize("file", ["surface.vtu", "vol_solution.vtu"])
def test_forces_are_those_of_su2(lab, shared, file):
    force = Force(pressure="Pressure_Coefficient", flow_direction=["cos(radians(1.5))", "sin(radians(1.5))"])
    found = true_values(dataset_of(shared / "data/su2_airfoil" / file, {"foil": force}))
    assert [found["foil/lift"], found["foil/drag"]] == pytest.approx([0.6387, 0.02534], rel=1e-3)


@pytest.mark.parametrize(
    ("quantity", "message"),
    [
        (Force(pressure="P"), "q.pressure: 'P' is not predicted on this region"),
        (Force(pressure="U"), "needs a field with one component"),
        (Force(pressure="p", flow_direction=[1, 0, 0]), "needs 2 components"),
        (Force(pressure="p", density="rho"), "no parameter 'rho'"),
        (Force(pressure="p", region="hull"), "has no 'hull'"),
        (PointValue(field="p", position=[100, 0]), "lies outside the data"),
        (Result(column="lft"), "Did you mean 'lift'"),
    ],
)
def test_a_quantity_that_does_not_fit_is_refused(lab, quantity, message):
    write_cylinders(Path("flows"), 2)
    with pytest.raises(SettingError, match=message):
        dataset_of("flows", {"q": quantity})


def test_points_without_cells_have_no_integral(lab):
    write_waves(Path("waves"), frames=1)
    with pytest.raises(DataError, match=r"quantity q cannot be computed for case_0: its region has no cells"):
        dataset_of("waves", {"q": Integral(field="p")})


@given(st.text(st.characters(exclude_characters="`", exclude_categories=["Cs"]), min_size=1, max_size=8))
def test_a_formula_can_read_a_parameter_of_any_name(name):
    formula, values = f"2 * {written_name(name)}**2 + cos(pi)", torch.tensor([3.0, 4.0], dtype=torch.float64)
    assert parameters_in(formula) == [name] and computed(formula, {name: values}, values).tolist() == [17, 31]


@given(st.integers(0, 1000), st.sampled_from([-1, 1, 1.5, 2]), st.sampled_from([-1, 0, 1]))
def test_a_power_law_is_found_under_the_noise_of_shapes(seed, first, second):
    random = np.random.default_rng(seed)
    given = {"speed": random.uniform(5, 30, 60), "load": -random.uniform(1, 9, 60), "angle": random.uniform(-4, 9, 60)}
    sizes = (
        given["speed"] ** first * (-given["load"]) ** second * np.exp(0.1 * given["angle"] + random.normal(0, 0.03, 60))
    )
    law = power_law(given | {"reynolds": 1e5 * given["speed"]}, [sizes])
    assert law == {"speed": first} | ({"load": second} if second else {})
    assert ("(-load)" in formula_of(law, given)) == bool(second)
    # An absolute pressure: its deviation follows the law, and its size does not.
    assert power_law(given, [1e5 + sizes, sizes]) == {}


def test_a_load_is_told_from_one_that_stiffens():
    random = np.random.default_rng(0)
    given, noise = {"load": random.uniform(1, 5, 100)}, np.exp(random.normal(0, 0.05, 100))
    assert proportional_to(given, [given["load"] * noise]) == ["load"]
    assert proportional_to(given, [given["load"] * noise, given["load"] ** 0.9 * noise]) == []
    assert proportional_to(given, [given["load"] * noise**10]) == []


def test_scores_are_those_of_scipy():
    true, noise = np.random.default_rng(0).normal(size=(2, 30))
    predicted = np.round(true + 0.3 * noise, 1)
    scores = quantity_scores(predicted, true)
    assert scores["rank_correlation"] == pytest.approx(stats.spearmanr(predicted, true).statistic)
    assert scores["r2"] == pytest.approx(1 - np.sum((predicted - true) ** 2) / np.sum((true - true.mean()) ** 2))
    assert quantity_scores(np.array([1.0, -4.0]), np.array([1.0, -3.0])) == {
        "relative_error": 0.25,
        "worst_error": 0.5,
        "mae": 0.5,
    }
