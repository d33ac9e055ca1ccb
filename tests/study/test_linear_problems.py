"""Superposition, clamps and defined fields, on sheets that a finite-element solver has solved."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import pyvista
import torch
import yaml

import eddyform
from eddyform.batch.batch import QUERIES
from eddyform.core.clock import Clock
from eddyform.fields.definitions import defined
from eddyform.generation.bracket import Bracket, BracketDesign
from eddyform.generation.plate import PlaneStress
from eddyform.models.slice_model import SliceModel
from eddyform.study.power_laws import scales_of_responses
from eddyform.tasks.fields import FieldObjective
from tests.conftest import lacking
from tests.support import decks
from tests.support.surrogates import column, command, from_init
from tests.support.upt_files import batch_of, dataset_of

SMALL = ["vars.dim=16", "model.depth=1"]
STRESSES = ("mises", "major")


def as_matrices(rows):
    return rows[:, [0, 3, 5, 3, 1, 4, 5, 4, 2]].reshape(-1, 3, 3)


def by_eigenvalues(stress):
    least, middle, greatest = np.linalg.eigvalsh(as_matrices(stress)).T
    mises = np.sqrt(((least - middle) ** 2 + (middle - greatest) ** 2 + (greatest - least) ** 2) / 2)
    return {"mises": mises, "major": greatest, "middle": middle, "minor": least}


@pytest.mark.parametrize("size", [1e-6, 1e9])
def test_the_definitions_agree_with_numpy(size):
    stress = size * np.vstack(
        [np.random.default_rng(0).normal(size=(200, 6)), np.zeros(6), np.eye(6), [1, 1, 1, 0, 0, 0]]
    )
    true = by_eigenvalues(stress)
    names = {
        "von_mises": "mises",
        "greatest_principal": "major",
        "middle_principal": "middle",
        "least_principal": "minor",
    }
    for definition, name in names.items():
        assert defined(definition, torch.from_numpy(stress)).numpy() == pytest.approx(true[name], abs=1e-7 * size)


def sheet(height, columns, load=None, stiffening=0.0):
    """A cantilever that is clamped at x = 0, with the ``load`` on its other end."""
    x, y = np.meshgrid(np.linspace(0, 4, columns), np.linspace(0, height, 4), indexing="ij")
    grid = pyvista.StructuredGrid(x, y, 0 * x).cast_to_unstructured_grid().triangulate()
    if load is None:
        return grid
    points, triangles = np.array(grid.points[:, :2], float), grid.cell_connectivity.reshape(-1, 3)
    solver = PlaneStress(points, triangles, np.full(len(triangles), 1e5), 0.3)
    load = np.array(load) / (1 + stiffening * np.abs(load))
    moved = solver.displacement((points[:, :1] == 4) * load / 4, np.column_stack([points[:, 0] == 0] * 2))
    xx, yy, xy = solver.stress(moved).T
    grid.cell_data["stress"] = np.column_stack([xx, yy, 0 * xx, xy, 0 * xx, 0 * xx])
    grid = grid.cell_data_to_point_data()
    grid.point_data["displacement"] = np.pad(moved, ((0, 0), (0, 1)))
    grid.point_data.update({name: by_eigenvalues(grid["stress"])[name] for name in STRESSES})
    return grid


def write_sheets(*, shapes, stiffening=0.0, together=False, weight=0.0):
    for number in range(24):
        random = np.random.default_rng(number)
        height, load = random.uniform(0.8, 1.2) if shapes else 1, [random.uniform(-900, 900), random.uniform(-90, -30)]
        load[0] = 3 * load[1] if together else load[0]
        (case := Path("sheets", f"case_{number}")).mkdir(parents=True)
        sheet(height, 10 + number % 3 * shapes, np.add(load, (0, weight)), stiffening).save(case / "sheet.vtu")
        parameters = {"Fx": load[0], "Fy": load[1]} | ({"height": height} if shapes else {})
        (case / "parameters.json").write_text(json.dumps(parameters))


@pytest.mark.parametrize(("shapes", "kind"), [(True, "slice_model"), (False, "pod_model")])
def test_any_load_is_a_sum_of_responses_that_obey_their_definitions(lab, shapes, kind):
    write_sheets(shapes=shapes)
    run = from_init(lab, "sheets", updates=3, overrides=SMALL if shapes else [])
    written = yaml.safe_load(Path("x.yaml").read_text())
    assert (written["model"]["kind"], written["vars"]["data"]["loads"]) == (kind, ["Fx", "Fy"])
    model, mesh = eddyform.load(run), sheet(1.0, 10)
    points = np.array(mesh.points[:, :2], float)

    def under(*load):
        return model.predict(points, {}, dict(zip(("Fx", "Fy"), load, strict=True)), mesh=mesh)

    along, across, both = under(1e-3, 0), under(0, 1), under(500, -40)
    for field in ("displacement", "stress"):
        assert both[field] == pytest.approx(
            5e5 * along[field] - 40 * across[field], abs=1e-5 * np.abs(both[field]).max()
        )
        assert np.abs(both[field]).max() > 0 and not under(0, 0)[field].any()
    assert (
        not both["displacement"][points[:, 0] == 0].any() and both["displacement"][points[:, 0] > 0].any(axis=1).all()
    )
    for name in STRESSES:
        assert both[name] == pytest.approx(by_eigenvalues(both["stress"])[name], abs=1e-5 * both["mises"].max())
    assert under(-500, 40)["peak_mises"] == pytest.approx(both["mises"].max(), rel=1e-5)
    # Only a deck could say that the problem stays linear where no case was solved.
    assert (both["doubtful"], under(-500, 40)["doubtful"]) == (0, 1)
    if not shapes:
        true = sheet(1.0, 10, (-500, 40))["displacement"][:, :2]
        assert under(-500, 40)["displacement"] == pytest.approx(true, abs=1e-4 * np.abs(true).max())


def creeping_beam(height, columns):
    """Bent under Norton's law with the exponent 10, the stress has nearly one size on both sides, and two signs."""
    beam = sheet(height, columns)
    across = 2 * beam.points[:, 1] / height - 1
    beam["stress"] = np.outer(np.sign(across) * np.abs(across) ** 0.1, [100, 0, 50, 0, 0, 0])
    beam["mises"] = by_eigenvalues(beam["stress"])["mises"]
    return beam


def test_von_mises_error_does_not_hold_a_stress_at_the_wrong_sign(tmp_path):
    for number, height in enumerate(np.linspace(0.8, 1.2, 6).tolist()):
        creeping_beam(height, 10).save(tmp_path / f"beam_{number}.vtu")
    dataset = dataset_of({"kind": "simulation_dataset", "path": str(tmp_path)}, tmp_path / ".cache")
    spec, batch = dataset.spec, batch_of(dataset, [0])
    model = SliceModel(spec=spec, dim=16, depth=1)
    rows = (-0.5 * batch.target).requires_grad_()
    model._own_answer = lambda _: {QUERIES: rows}  # in place of a network that has begun with the wrong sign
    FieldObjective(spec=spec).forward(model, batch, Clock(0, 1, 1)).sums["x_hat"].sum().backward()
    assert "mises" in spec.definitions
    towards_the_truth = -rows.grad * batch.target.sign()
    assert (towards_the_truth[:, spec.fields.index("stress_0")] > 0).all()


@pytest.mark.parametrize("keys", [{"stiffening": 0.02}, {"together": True}])
def test_init_does_not_superpose_what_the_cases_do_not_show(lab, keys):
    write_sheets(shapes=True, **keys)
    command(lab, "init", "sheets", "--layout", "{parameters: [Fx, Fy, height]}")
    assert "loads" not in yaml.safe_load(Path("sheets.yaml").read_text())["vars"]["data"]
    if "together" in keys:
        output = command(lab, "train", "--hp", "sheets.yaml", "vars.data.loads=[Fx, Fy]", status=2)
        assert "Fx, Fy do not vary independently" in output or "Fx and Fy do not vary independently" in output


def test_a_load_that_all_cases_share_is_found_too(lab):
    write_sheets(shapes=False, weight=-20)
    answer = eddyform.load(from_init(lab, "sheets")).predict(sheet(1, 10).points[:, :2], {}, {"Fx": 0, "Fy": 20})
    assert np.abs(answer["displacement"]).max() < 1e-3 * np.abs(sheet(1, 10, (0, 20))["displacement"]).max()


def test_a_linear_deck_is_trusted_under_any_load_and_its_surface_has_the_peak(lab):
    if shutil.which("ccx") is None:
        lacking("CalculiX")
    for seed in range(9):
        Bracket(coarse=True).make_design(BracketDesign.draw(seed), Path("brackets", f"case_{seed}"))
    run = from_init(lab, "brackets", updates=60, overrides=SMALL)
    quantities = yaml.safe_load(Path("x.yaml").read_text())["vars"]["data"]["quantities"]
    assert quantities["largest_displacement"] == {"kind": "maximum", "field": "DISP"}
    seen = next(iter(yaml.safe_load((run / "primitive/data.yaml").read_text()).values()))["cases"][0]
    design = BracketDesign.draw(int(seen.removeprefix("case_")))
    turned = replace(design, Fx=-10 * design.Fx, Fy=-10 * design.Fy, Fz=-10 * design.Fz)
    for name, bracket in {"a": design, "b": turned}.items():
        Bracket(coarse=True, unsolved=True).make_design(bracket, Path("new", name))
    command(lab, "predict", run, "new")
    peaks = column("peak_STRESS_Mises")
    assert peaks[1] == pytest.approx(10 * peaks[0], rel=1e-4) and not column("doubtful").any()

    solid = pyvista.get_reader("predictions/a.pvd").read()[0]
    assert not solid["DISP"][solid.points[:, 0] == 0].any()
    solid.extract_surface(algorithm="dataset_surface").triangulate().save("new/a/part.stl")
    command(lab, "predict", run, "new/a/part.stl", "--out", "surface")
    assert column("peak_STRESS_Mises", "surface/quantities.csv") == pytest.approx(peaks[0], rel=0.1)


@pytest.mark.parametrize(
    ("pressures", "is_linear"),
    [
        (lambda heights, a, b: a * (8 - heights), True),
        (lambda heights, a, b: np.where(heights < 4, a, b + 10), True),
        (lambda heights, a, b: (a - heights).clip(min=0), False),
        (lambda heights, a, b: np.where(heights < a, a, 0), False),
        (lambda heights, a, b: a * np.exp(-(((heights - 0.25) / a) ** 2)), False),
    ],
    ids=["density", "two pressures", "level", "longer", "wider"],
)
def test_a_parameter_that_moves_or_reshapes_a_pressure_is_no_load(lab, pressures, is_linear):
    for number, (a, b) in enumerate(np.random.default_rng(0).uniform(3, 7.5, (12, 2)).tolist()):
        faces = enumerate(pressures(np.arange(0.25, 8, 0.5), a, b), start=1)
        load = "\n".join(["*DLOAD", *(f"{element},P6,{pressure:.7e}" for element, pressure in faces if pressure)])
        decks.solve(decks.write(f"walls/wall_{number}", decks.block((1, 1, 8), (1, 1, 16)) + decks.steps(load)))
        Path(f"walls/wall_{number}/parameters.json").write_text(json.dumps({"a": a, "b": b}))
    command(lab, "init", "walls")
    assert ("a" in yaml.safe_load(Path("walls.yaml").read_text())["vars"]["data"].get("loads", ())) == is_linear


def test_a_rough_power_of_an_angle_that_comes_near_to_zero_is_no_scale():
    random = np.random.default_rng(0)
    parameters = {"angle": np.linspace(0.25, 60, 40), "thickness": random.uniform(1, 3, 40)}
    stress = (0.1 + np.cos(np.radians(parameters["angle"])) ** 8) / parameters["thickness"] ** 1.5
    assert scales_of_responses(parameters, {"STRESS": stress}, np.ones((40, 1))) == {"STRESS": "thickness**-1.5"}


def test_a_result_of_several_loads_is_not_scaled_by_the_largest(lab):
    for number, (weight, wind, height) in enumerate(np.random.default_rng(0).uniform(1, 4, (24, 3)).tolist()):
        text = decks.block((1, 1, height), (1, 1, 6)) + decks.steps(decks.pull(wind, 0, weight))
        decks.solve(deck := decks.write(f"posts/post_{number}", text))
        deck.with_name("parameters.json").write_text(json.dumps({"weight": weight, "wind": wind, "height": height}))
        deck.with_name("results.csv").write_text(f"reaction\n{weight / 2 + wind / 20}\n")
    command(lab, "init", "posts")
    data = yaml.safe_load(Path("posts.yaml").read_text())["vars"]["data"]
    assert data["loads"] == ["weight", "wind"] and "reaction" not in data.get("scales", {})


def test_the_round_off_in_a_component_is_not_scored(lab):
    x = np.linspace(0, 1, 20)
    for number, size in enumerate(np.linspace(1, 2, 12).tolist()):
        (case := Path(f"flat/case_{number}")).mkdir(parents=True)
        noise = 1e-11 * np.random.default_rng(number).normal(size=20)
        np.savez(case / "a.npz", pos=np.column_stack([x, x**2, x**3]), u=np.column_stack([size * x, x**size, noise]))
        (case / "parameters.json").write_text(json.dumps({"size": size}))
    command(lab, "init", "flat")
    command(lab, "train", "--hp", "flat.yaml", "--stage_id", "a")
    summary = yaml.safe_load(Path("outputs/flat/a/primitive/summary.yaml").read_text())
    assert [f"error/test/centred_l2/u_{axis}" in summary for axis in "xyz"] == [True, True, False]
    assert summary["error/test/centred_l2/overall"] < 0.01
