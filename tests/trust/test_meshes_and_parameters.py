"""A mesh that is not quite the one which its parameters stand for gets no confident answer."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import pyvista
import yaml

import eddyform
from eddyform.batch.shape_law import noise_of_facets, shape_moments
from eddyform.batch.spec import DataSpec
from eddyform.datasets.fitting.constants import other_constants
from eddyform.datasets.fitting.shape_parameters import fit_shape_law
from eddyform.geometry.surfaces.facets import Facets
from eddyform.geometry.surfaces.surface import Surface, surface_of
from eddyform.sources.formats.meshes.calculix_deck import deck_settings
from eddyform.sources.formats.meshes.deck_cards import Deck
from tests.support.decks import solve, write
from tests.support.shapes import circle, mesh_of, ring
from tests.support.surrogates import column, command

pytestmark = pytest.mark.usefixtures("pv")
group = pytest.mark.xdist_group("meshes_and_parameters")
SMALL = ["vars.updates=2", "vars.dim=16", "model.depth=1", "trainer.callbacks=[]", "cross_validation=none"]


def orifice(bore, thickness=2.0, pieces=6):
    """The wall of a pipe of the radius 10 with a plate in it. Each straight part has so many ``pieces``."""
    ends = np.array([(-30, 10), (0, 10), (0, bore / 2), (thickness, bore / 2), (thickness, 10), (80, 10)])
    points = np.concatenate([*np.linspace(ends[:-1], ends[1:], pieces, endpoint=False, axis=1), ends[-1:]])
    corners, cells = np.stack([points[:-1], points[1:]], axis=1), np.arange(len(points) - 1)
    vectors = (corners[:, 1] - corners[:, 0])[:, ::-1] * [1, -1]
    return Surface(corners=corners, vectors=vectors, cells=cells, pieces=np.zeros_like(cells))


def measured(law, walls):
    return shape_moments(Facets.of(walls), law.centre, law.size).numpy(), noise_of_facets(walls, law.centre, law.size)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_change_of_flat_walls_is_told_from_another_mesh(seed):
    bores = np.random.default_rng(seed).uniform(5, 12, 24)
    law = fit_shape_law(lambda number: orifice(bores[number]), {"bore": bores})
    for pieces in (1, 6, 50):
        assert law.course.misfit(*measured(law, orifice(8, pieces=pieces)), {"bore": 8}) < 1
    stale = measured(law, orifice(7.8))
    assert law.course.misfit(*stale, {"bore": 8}) > 1
    assert law.course.nearest(*stale, {"bore": 8}, ["bore"])["bore"] == pytest.approx(7.8, abs=1e-3)
    thicker = measured(law, orifice(6, thickness=2.1))
    assert law.course.misfit(*thicker, law.course.nearest(*thicker, {"bore": 6}, ["bore"])) > 1


def test_a_training_case_with_a_stale_parameter_blunts_no_check():
    bores = np.random.default_rng(0).uniform(5, 12, 24)
    law = fit_shape_law(lambda number: orifice(bores[number]), {"bore": bores + (np.arange(24) == 7)})
    assert law.course.misfit(*measured(law, orifice(7.8)), {"bore": 8}) > 1


@pytest.mark.parametrize("around", [16, 24, 400])
def test_another_mesh_of_a_curve_is_the_same_shape(around):
    radii = np.random.default_rng(0).uniform(2, 7, 20)
    law = fit_shape_law(lambda number: surface_of(mesh_of(circle(radii[number], 48), 2)), {"radius": radii})
    walls = measured(law, surface_of(mesh_of(circle(4, around), 2)))
    assert law.course.misfit(*walls, {"radius": 4}) < 1 < law.course.misfit(*walls, {"radius": 4.2})


def write_strip(folder, brass, temperature, *, steel=1.0, cells=24, length=12):
    """Write the deck of two layers that are clamped at one end and heated from 20 degrees."""
    heights = np.r_[np.linspace(0, steel, cells // 8 + 1), np.linspace(steel, steel + brass, cells // 8 + 1)[1:]]
    numbers = 1 + np.arange((cells + 1) * len(heights)).reshape(cells + 1, -1)
    lines = [
        "*NODE,NSET=ALL",
        *(f"{n},{length * i / cells:.8f},{heights[j]:.8f},0" for (i, j), n in np.ndenumerate(numbers)),
    ]
    for name, layer, expansion in (("STEEL", 0, 12e-6), ("BRASS", cells // 8, 19e-6)):
        lines.append(f"*ELEMENT,TYPE=CPS4,ELSET={name}")
        for i, j in np.ndindex(cells, cells // 8):
            corners = [numbers[i + a, layer + j + b] for a, b in ((0, 0), (1, 0), (1, 1), (0, 1))]
            lines.append(",".join(map(str, (corners[0], *corners))))
        lines.append(f"*MATERIAL,NAME={name}\n*ELASTIC\n2e5,0.3\n*EXPANSION,ZERO=20\n{expansion}")
        lines.append(f"*SOLID SECTION,ELSET={name},MATERIAL={name}\n1")
    lines += ["*BOUNDARY", *(f"{node},1,2" for node in numbers[0]), "*INITIAL CONDITIONS,TYPE=TEMPERATURE\nALL,20"]
    lines.append(f"*STEP\n*STATIC\n*TEMPERATURE\nALL,{temperature}\n*NODE FILE\nU\n*EL FILE\nS\n*END STEP\n")
    return write(folder, "\n".join(lines))


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strips")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        designs = np.random.default_rng(0).uniform([0.5, 60], [2, 220], (30, 2)).round(2).tolist()
        for number, (brass, temperature) in enumerate(designs):
            case = Path("strips" if number < 24 else "more", f"strip_{number}")
            solve(write_strip(case, brass, temperature, cells=24 + number % 2))  # or init would choose POD
            (case / "parameters.json").write_text(json.dumps({"h": brass, "T": temperature}))
        assert eddyform.main(["init", "strips"]) == 0
        eddyform.train("strips.yaml", SMALL, flags=["--stage_id", "x", "--accelerator", "cpu"])
    return folder


@group
def test_a_thermal_stress_grows_with_the_rise_of_the_temperature(strips):
    scales = yaml.safe_load((strips / "strips.yaml").read_text())["vars"]["data"]["scales"]
    assert "(T - 20)" in scales["DISP"] and "(T - 20)" in scales["STRESS"]


@group
@pytest.mark.parametrize(
    ("change", "stated", "doubt"),
    [
        ({}, {}, ""),
        ({}, {"h": 1.2}, ""),
        ({"brass": 1.1, "steel": 1.1}, {}, "section 1 ends along y"),
        ({"brass": 1.17}, {"h": 1.2}, "its walls are those of h = 1.17"),
        ({"cells": 48}, {}, "peak_STRESS_Mises is too sharp for the training meshes"),
    ],
)
def test_an_unsolved_strip(lab, strips, change, stated, doubt):
    write_strip("new", **{"brass": 1.2, "temperature": 150} | change)
    if stated:
        Path("new/parameters.json").write_text(json.dumps(stated))
    output = command(lab, "predict", strips / "outputs/strips/x", "new")
    assert doubt in output and column("doubtful") == [bool(doubt)], output


@group
def test_the_deck_is_compared_with_its_mesh_and_not_with_what_is_set(lab, strips):
    write_strip("new", 1.2, 150)
    output = command(lab, "predict", strips / "outputs/strips/x", "new", "--set", "h=0.7")
    assert "its shape is like one with 1.2" in output and "section 1" not in output


@group
def test_a_sweep_of_the_shape_is_doubtful_on_a_mesh_of_another_family(lab, strips):
    run = shutil.copytree(strips / "outputs/strips/x", "outputs/strips/x")
    eddyform.calibrate(run, data=strips / "more", level=0.5)
    for name, length, is_doubtful in (("usual", 12, False), ("longer", 12.1, True)):
        write_strip(name, 1.2, 150, length=length)
        output = command(lab, "predict", run, name, "--set", "h=0.8,1.5", "--out", f"{name}_out")
        assert "the Gaussian process answers" in output
        assert column("doubtful", f"{name}_out/quantities.csv").tolist() == [is_doubtful] * 2


@group
def test_a_calibrated_quantity_is_doubtful_on_a_far_finer_or_coarser_mesh(lab, strips):
    smooth = ["vars.data.quantities={bending: {kind: maximum, field: DISP}}", "trainer.terms={}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(strips)
        run = eddyform.train("strips.yaml", [*SMALL, *smooth], flags=["--stage_id", "y", "--accelerator", "cpu"])
        run = run.resolve()
    eddyform.calibrate(run, data=strips / "more", level=0.5)
    for cells, is_another in ((8, True), (32, False), (48, True)):
        write_strip(f"cells_{cells}", 1.2, 150, cells=cells)
        output = command(lab, "predict", run, f"cells_{cells}", "--out", f"out_{cells}")
        assert ("the intervals are for meshes of 175" in output) == is_another, output


@group
def test_a_unit_that_training_did_not_state_is_refused(lab, strips):
    run, refusal = strips / "outputs/strips/x", "T is in degF, but the training cases stated no unit"
    write_strip("new/case", 1.2, 150)
    Path("designs.csv").write_text("T [degF]\n150\n")
    assert refusal in command(lab, "predict", run, "new/case", "--designs", "designs.csv", status=1)
    Path("new/parameters.csv").write_text("case,T [degF]\ncase,150\n")
    assert refusal in command(lab, "predict", run, "new", status=1)


def write_annulus(folder, radius, heat, stated=None, outer=4.0):
    """The temperature in the cells between a heated circle and a cold one of the radius 4."""
    mesh = ring(radius, 24, 4, outer)
    mesh.cell_data["u"] = heat * np.log(4 / np.linalg.norm(mesh.cell_centers().points, axis=1))
    Path(folder).mkdir(parents=True)
    mesh.save(f"{folder}/volume.vtu")
    Path(folder, "parameters.json").write_text(json.dumps({"radius": stated or radius, "heat": heat}))
    return mesh.cell_data["u"] @ mesh.compute_cell_sizes()["Area"]


@pytest.mark.slow
def test_modes_on_cells_that_move(lab):
    for number, design in enumerate(np.random.default_rng(0).uniform([0.6, 1], [1.6, 3], (24, 2)).tolist()):
        write_annulus(f"rings/ring_{number}", *design)
    command(lab, "init", "rings")
    assert "kind: pod_model" in Path("rings.yaml").read_text()
    total = "vars.data.quantities={total: {kind: integral, field: u}}"
    run = eddyform.train("rings.yaml", [total, "trainer.callbacks=[]"], flags=["--accelerator", "cpu"])
    eddyform.calibrate(run)

    true, wider = write_annulus("sound", 1.0, 2.0), write_annulus("wider", 1.3, 2.0)
    command(lab, "predict", run, "sound", "--set", "heat=2,2.5", "--out", "heats")
    assert column("total", "heats/quantities.csv") == pytest.approx([true, 1.25 * true], rel=0.01)
    command(lab, "predict", run, "sound", "--set", "radius=1,1.3", "--out", "radii")
    assert column("total", "radii/quantities.csv") == pytest.approx([true, wider], rel=0.01)
    assert not column("doubtful", "heats/quantities.csv").any()
    write_annulus("stale", 1.015, 2.0, stated=1.0)
    assert "not quite where its parameters put them" in command(lab, "predict", run, "stale", "--out", "stale_out")

    write_annulus("larger", 1.0, 2.0, outer=4.2)
    for flags in ("predict --set heat=2,2.5", "predict --set radius=1,1.3", "optimize --minimize total"):
        name, *rest = flags.split()
        assert "knows only the mesh of its training cases" in command(lab, name, run, "larger", *rest, status=1)
    Path("larger/parameters.json").write_text(json.dumps({"heat": 2}))
    assert "knows only the mesh" in command(lab, "predict", run, "larger", "--set", "radius=1,1.3", status=1)

    for name, x, is_in_the_hole in (("wall", 1.0, False), ("middle", 2.5, False), ("hole", 0.7, True)):
        Path("probes.csv").write_text(f"x,y\n{x},0.01\n0,3\n")
        output = command(lab, "predict", run, "sound", "--queries", "probes.csv", "--format", "npz", "--out", name)
        assert ("lie in no cell" in output) == is_in_the_hole


def write_panel(folder, pressure=0.01, *, is_held=lambda x, y: x in (0, 1) or y in (0, 1), cells=4, output="3D"):
    """Write the deck of a shell under a pressure, with which its taper grows."""
    numbers = 1 + np.arange((cells + 1) ** 2).reshape(cells + 1, -1)
    places = {node: (i / cells, j / cells) for (i, j), node in np.ndenumerate(numbers)}
    lines = [
        "*NODE",
        *(f"{node},{x * (1 + 10 * pressure * y):.8f},{y:.8f},0" for node, (x, y) in places.items()),
        "*ELEMENT,TYPE=S4,ELSET=E",
    ]
    for i, j in np.ndindex(cells, cells):
        corners = [numbers[i + a, j + b] for a, b in ((0, 0), (1, 0), (1, 1), (0, 1))]
        lines.append(",".join(map(str, (corners[0], *corners))))
    lines.append("*MATERIAL,NAME=M\n*ELASTIC\n2e5,0.3\n*SHELL SECTION,ELSET=E,MATERIAL=M\n0.02\n*BOUNDARY")
    lines += [f"{node},1,6" for node, place in places.items() if is_held(*place)]
    lines.append(f"*STEP\n*STATIC\n*DLOAD\nE,P,{pressure}\n*NODE FILE,OUTPUT={output}\nU\n*EL FILE\nS\n*END STEP\n")
    return write(folder, "\n".join(lines))


@pytest.mark.parametrize(
    ("is_held", "is_another"),
    [
        (lambda x, y: x in (0, 1) or y in (0, 1), False),
        (lambda x, y: x in (0, 1) or y == 0, True),
        (lambda x, y: x in (0, 1) or y == 0 or (y == 1 and x != 0.5), True),
        (lambda x, y: x in (0, 0.5, 1) or y in (0, 1), True),
        (lambda x, y: min(x, y, 1 - x, 1 - y) < 0.15, True),
    ],
    ids=["finer", "free edge", "gap", "rib", "wide clamp"],
)
def test_a_support_that_holds_more_or_less_within_its_box(tmp_path, is_held, is_another):
    spec = DataSpec(fields=(), bounds=(), constants=deck_settings(Deck(write_panel(tmp_path))))
    doubts = other_constants(spec, deck_settings(Deck(write_panel(tmp_path, is_held=is_held, cells=10))), {})
    assert any("holds" in doubt for doubt in doubts) == bool(doubts) == is_another


@pytest.mark.parametrize(("output", "name"), [("3D", "peak_STRESS_Mises"), ("2D", "peak_STRESS_Mises_without_bending")])
def test_the_mean_stress_through_a_shell_is_not_called_its_peak(lab, output, name):
    for pressure in (1, 2, 3, 5):
        solve(write_panel(f"panels/panel_{pressure}", pressure / 100, output=output))
        Path(f"panels/panel_{pressure}/parameters.json").write_text(json.dumps({"pressure": pressure / 100}))
    assert ("lacks the bending stress" in command(lab, "init", "panels")) == (output == "2D")
    quantities = yaml.safe_load(Path("panels.yaml").read_text())["vars"]["data"]["quantities"]
    assert [quantity for quantity in quantities if "Mises" in quantity] == [name]


def train_on_steep_rings(lab, *overrides):
    """The stated radius is the inverse of the real one, so the points follow it steeply at its low end."""
    for number, (stated, heat) in enumerate(np.random.default_rng(0).uniform([0.45, 1], [2, 3], (24, 2)).tolist()):
        write_annulus(f"rings/ring_{number}", 1 / stated, heat, stated=stated)
    command(lab, "init", "rings")
    assert "kind: pod_model" in Path("rings.yaml").read_text()
    assert "kind: pod_model" in Path("rings.yaml").read_text()
    overrides = ["vars.data.quantities={total: {kind: integral, field: u}}", "trainer.callbacks=[]", *overrides]
    return eddyform.train("rings.yaml", overrides, flags=["--accelerator", "cpu"])


def test_a_stale_parameter_is_noticed_where_the_points_hardly_follow_it(lab):
    run = train_on_steep_rings(lab, "cross_validation=none")
    for number, stated in enumerate((0.5, 1.0, 1.5, 1.8)):
        write_annulus(f"new/sound_{number}", 1 / stated, 2.0, stated=stated)
    write_annulus("new/stale", 1 / 1.8, 2.0, stated=1.65)
    assert "not quite where its parameters put them" in command(lab, "predict", run, "new")
    assert column("doubtful").tolist() == [0, 0, 0, 0, 1]


@pytest.mark.slow
def test_a_cross_validated_pod_has_learnt_from_the_cases_that_the_run_held_out(lab):
    run = train_on_steep_rings(lab, "cross_validation=3")
    held_out = yaml.safe_load((run / "primitive/data.yaml").read_text())["test"]["cases"]
    command(lab, "export", run, "--output", "rings.safetensors")
    own = shutil.copytree(run, run.parent / "own", ignore=shutil.ignore_patterns("calibration.*", "folds"))
    errors = {}
    for model in (own, run, "rings.safetensors"):
        errors[model] = 0
        for case in held_out:
            mesh = pyvista.read(f"rings/{case}/volume.vtu")
            parameters = json.loads(Path(f"rings/{case}/parameters.json").read_text())
            found = eddyform.load(model).predict(mesh.cell_centers().points[:, :2], {}, parameters)["u"]
            errors[model] += np.abs(found.ravel() - mesh.cell_data["u"]).mean()
    assert errors[run] == errors["rings.safetensors"] < errors[own] / 3


def write_blade(folder, span, thick, *, taper=0.5, stated=None):
    """A thin blade, whose thickness moves its points a hundredth as far as its span does."""
    along, across = np.meshgrid(np.linspace(0, 1, 20), np.linspace(-0.5, 0.5, 4))
    mesh = pyvista.StructuredGrid(span * along, thick * across * (1 - taper * along), 0 * along)
    mesh.point_data["u"] = mesh.points[:, 0] ** 2 / thick
    Path(folder).mkdir(parents=True)
    mesh.cast_to_unstructured_grid().save(f"{folder}/volume.vtu")
    Path(folder, "parameters.json").write_text(json.dumps({"span": span, "thick": thick} | (stated or {})))


def test_modes_notice_a_parameter_that_hardly_moves_the_points(lab):
    rng = np.random.default_rng(0)
    for number, design in enumerate(rng.uniform([150, 5], [260, 9], (24, 2)).tolist()):
        write_blade(f"blades/blade_{number}", *design)
    command(lab, "init", "blades")
    assert "kind: pod_model" in Path("blades.yaml").read_text()
    run = eddyform.train("blades.yaml", ["trainer.callbacks=[]"], flags=["--accelerator", "cpu"])
    for number, design in enumerate(rng.uniform([160, 5.5], [250, 8.5], (8, 2)).tolist()):
        write_blade(f"sound/blade_{number}", *design)
    assert "doubtful" not in command(lab, "predict", run, "sound", "--out", "of_sound")

    write_blade("thinner", 200, 6.8, stated={"thick": 7})
    assert "as for a smaller thick" in command(lab, "predict", run, "thinner", "--out", "of_thinner")
    write_blade("tapered", 200, 7, taper=0.55)
    assert "marked as doubtful" in command(lab, "predict", run, "tapered", "--out", "of_tapered")
    write_blade("longer", 230, 7, stated={"span": 200})
    assert "as for a greater span" in command(lab, "predict", run, "longer", status=1)


def test_a_pod_that_f87e57d_exported_from_these_blades_answers(lab):
    model = Path(__file__).parents[1] / "fixtures/pod/model.safetensors"
    write_blade("blade", 200, 7)
    assert "doubtful" not in command(lab, "predict", model, "blade", "--format", "npz")
    found = np.load("predictions/volume.npz")
    assert found["u"].ravel() == pytest.approx(found["pos"][:, 0] ** 2 / 7, rel=0.005, abs=1)


@pytest.mark.slow
def test_a_rough_quantity_is_doubted_far_beyond_its_solved_values(lab):
    rng, lines = np.random.default_rng(0), ["case,sway,mass"]
    for number, (span, thick) in enumerate(rng.uniform([150, 5], [260, 9], (40, 2)).tolist()):
        if span / thick < 36:
            write_blade(f"blades/blade_{number}", span, thick)
            lines.append(f"blade_{number},{span / thick - 27 + rng.normal(0, 0.6)},{span / thick}")
    Path("blades/results.csv").write_text("\n".join(lines))
    command(lab, "init", "blades")
    run = eddyform.train("blades.yaml", ["trainer.callbacks=[]", "cross_validation=3"], flags=["--accelerator", "cpu"])
    write_blade("stout", 200, 7)
    assert "doubtful" not in command(lab, "predict", run, "stout", "--out", "of_stout")
    write_blade("slender", 240, 5.6)
    assert "its sway is beyond that of any solved case" in command(lab, "predict", run, "slender")
    assert "its sway is beyond" in command(lab, "optimize", run, "stout", "--maximize", "sway")


def holed_sheet(height, hole):
    """Its walls are the square hole alone, which the height does not move."""
    x, y = np.meshgrid([-3, -2, -hole, hole, 2, 3], np.array([-1, -0.8, 0, 0, 0.8, 1]) * height, indexing="ij")
    y[:, 2:4] = -hole, hole
    sheet = pyvista.StructuredGrid(x, y, 0 * x).cast_to_unstructured_grid()
    sheet = sheet.extract_cells(np.linalg.norm(sheet.cell_centers().points, axis=1) > 1e-6)
    sheet.clear_data()
    sheet["u"] = (sheet.points[:, 0] + 4) ** hole / height
    return sheet


def test_a_height_that_moves_no_wall_is_checked_against_the_mesh(lab):
    for number, (height, hole) in enumerate(np.random.default_rng(0).uniform((2, 0.4), (4, 0.8), (20, 2)).tolist()):
        (case := Path(f"sheets/sheet_{number:02}")).mkdir(parents=True)
        holed_sheet(height, hole).save(case / "sheet.vtu")
        (case / "parameters.json").write_text(json.dumps({"height": height, "hole": hole}))
    dataset = {"kind": "simulation_dataset", "path": "sheets", "geometry": True}
    model = {"kind": "slice_model", "dim": 8, "depth": 1, "optim": {"kind": "adamw", "lr": 1e-3}}
    trainer = {"objective": "fields", "max_updates": 1, "effective_batch_size": 2, "log_every_n_updates": 1}
    run_file = {"stage_name": "sheets", "datasets": {"train": dataset}, "model": model, "trainer": trainer}
    Path("sheets.yaml").write_text(json.dumps(run_file))
    command(lab, "train", "--hp", "sheets.yaml", "--stage_id", "a")
    holed_sheet(3, 0.6).save("new.vtu")
    predict = "predict", "outputs/sheets/a", "new.vtu", "--set", "hole=0.6", "--set"
    assert "doubtful" not in command(lab, *predict, "height=3", "--out", "true")
    assert "along y is 6, but should be 6.2 by height" in command(lab, *predict, "height=3.1", "--out", "stale")
    assert "it describes the shape" in command(lab, *predict, "height=3,3.5", "--format", "npz", status=1)

    stated = json.loads((file := Path("sheets/sheet_05/parameters.json")).read_text())
    file.write_text(json.dumps(stated | {"height": 6 - stated["height"]}))
    assert "sheet_05 states height" in lab.main("train", "--hp", "sheets.yaml", "--stage_id", "b")[1]
