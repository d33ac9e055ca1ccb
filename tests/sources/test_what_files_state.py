"""Parameters in time, units, flags and cell fields, from the files through training to the prediction."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import eddyform
from eddyform.batch.collating import collate
from eddyform.batch.needs import Demand
from eddyform.core.seeding import Draw
from eddyform.datasets.access import DataAccess
from eddyform.datasets.simulation_dataset import SimulationDataset
from eddyform.fields.units import conversion
from eddyform.sources.opening import open_source
from tests.support.lab import ROOT, Run
from tests.support.mesh_files import dataset

INPUTS = ROOT / "tests/inputs"


def run(lab, *arguments):
    status, output = lab.main(*arguments)
    assert status == 0, output
    return output


def trained(lab, data, *overrides):
    run(lab, "init", data, "-o", "run.yaml")
    run(lab, "train", "--hp", "run.yaml", "--stage_id", "x", "--accelerator", "cpu", *overrides)
    return Run(next(lab.folder.glob("outputs/*/x"))).root


@pytest.mark.parametrize(
    ("stated", "wanted", "expected"),
    [
        ("kPa", "Pa", (1000, 0)),
        ("m s^-1", "km/h", (3.6, 0)),
        ("m2 s-2", "m^2/s^2", (1, 0)),
        ("C", "K", (1, 273.15)),
        ("°C", "F", (1.8, 32)),
        ("rpm", "Hz", (1 / 60, 0)),
        ("Hz", "rad/s", (2 * np.pi, 0)),
        ("µm", "mm", (0.001, 0)),
    ],
)
def test_units_as_solvers_spell_them(stated, wanted, expected):
    assert conversion(stated, wanted) == pytest.approx(expected)


@pytest.mark.parametrize(("stated", "wanted"), [("Pa", "m"), ("wall units", "m"), ("(", "m")])
def test_units_that_do_not_convert(stated, wanted):
    with pytest.raises(ValueError, match="cannot be converted"):
        conversion(stated, wanted)


@pytest.mark.usefixtures("pv")
def test_a_parameter_that_reverses_is_read_at_each_frame_also_from_a_pack(lab):
    run(lab, "convert", INPUTS / "parameter_in_time/wind", "pack", "--workers", "1")
    for source in (open_source(INPUTS / "parameter_in_time/wind"), open_source(Path("pack"))):
        assert [source.parameters_at("case0", step)["wind"] for step in range(4)] == [1, 1, -1, -1]


def write_driven(file, drive, frames=None):
    """u grows in each step by x times the drive at the end of that step."""
    file.parent.mkdir(parents=True, exist_ok=True)
    x, total = np.linspace(0, 1, 8), np.cumsum([0, *drive[1:]])
    rows = [f"{step},{place},{place * total[step]}" for step in range(frames or len(drive)) for place in x]
    file.write_text("\n".join(["time,x,u", *rows]))
    (file.parent / "parameters.csv").write_text("time,drive\n" + "".join(f"{t},{v}\n" for t, v in enumerate(drive)))
    return x, total


@pytest.mark.slow
def test_a_parameter_in_time_drives_a_rollout(lab):
    generator = np.random.default_rng(0)
    for case in range(20):
        write_driven(Path(f"data/case_{case}/a.csv"), generator.uniform(-1, 1, 7))
    folder = trained(lab, "data", "vars.updates=400")
    drive = [0, 0.8, 0.8, -0.8, -0.8, 0.8]
    x, total = write_driven(Path("new/case/a.csv"), drive, frames=1)
    expected = total[1:, None] * x

    rollout = eddyform.load(folder).rollout(x, {"u": 0 * x}, {"drive": drive}, steps=5)["u"]
    assert np.abs(rollout - expected).max() < 0.3  # of 1.6. A drive that stayed at any one value would be off by 0.8
    assert "warning" not in run(lab, "predict", folder, "new", "--steps", "5", "--format", "npz", "--out", "driven")
    with np.load("driven/case.npz") as written:
        assert np.allclose(written["u"][1:], rollout, atol=1e-5) and written["drive"].tolist() == drive
    output = run(lab, "predict", folder, "new", "--steps", "7", "--format", "npz", "--out", "longer")
    assert "drive stays as it last was" in output


def test_schedules_follow_their_samples_through_a_batch(lab):
    write_driven(Path("data/case/a.csv"), [0, 1, 4, 9])
    access, demand = DataAccess(cache=Path("cache")), Demand(lookahead=2)
    data = SimulationDataset(access=access, reference=None, supernodes=None, demand=demand, path=Path("data"))
    batch = collate([data.sample(index, Draw(0, "train", 0, index)) for index in range(3)])

    def physical(batch, key):
        return data.spec.parameter_normalizer.decode(batch.conditions[key][:, None].double())[:, 0].round().tolist()

    assert (physical(batch, "previous drive"), physical(batch, "drive")) == ([0, 1, 4], [1, 4, 9])
    later = batch.samples(0, 2).later(1)
    assert (physical(later, "previous drive"), physical(later, "drive")) == ([1, 4], [4, 9])


def write_table(file, load, length="m", pressure="Pa"):
    file.parent.mkdir(exist_ok=True)
    x, y, _ = dataset().points.T
    per_metre, per_pascal = {"m": 1, "mm": 1000}[length], {"Pa": 1, "kPa": 0.001}[pressure]
    rows = np.column_stack([x * per_metre, y * per_metre, load * (1 + x) * 1000 * per_pascal, load * y, load * x])
    header = f"X [{length}],Y [{length}],p [{pressure}],x-velocity,y-velocity"
    np.savetxt(file, rows, delimiter=",", header=header, comments="")


def tables(folder, loads, **units):
    for load in loads:
        write_table(Path(folder, f"load_{load}.csv"), load, **units)
    Path(folder, "parameters.csv").write_text("case,load\n" + "".join(f"load_{load},{load}\n" for load in loads))
    return folder


@pytest.mark.usefixtures("pv")
def test_units_are_converted_for_a_model_and_written_out_again(lab):
    folder = trained(lab, tables("data", range(1, 6)), "vars.updates=2")
    formats = ("--format", "npz,pvd")
    run(lab, "predict", folder, tables("same", [3]), "--out", "from_same", *formats)
    output = run(lab, "predict", folder, tables("other", [3], length="mm"), "--out", "from_other", *formats)
    assert "the position is in mm, and is converted to the model's m" in output
    with np.load("from_same/load_3.npz") as same, np.load("from_other/load_3.npz") as other:
        assert np.allclose(same["p"], other["p"]) and json.loads(str(other["units"]))["fields"] == {"p": "Pa"}
    for file in ("load_3.pvd", "load_3.npz"):
        assert open_source(Path("from_other", file)).units.fields == {"p": "Pa"}


def test_a_run_file_may_still_name_the_columns_of_a_vector(lab):
    run(lab, "init", tables("data", range(1, 6)), "-o", "run.yaml")
    assert yaml.safe_load(Path("run.yaml").read_text())["vars"]["data"]["fields"] == ["p", "velocity"]
    overrides = ("vars.updates=2", "vars.data.fields=[x-velocity, p]")
    run(lab, "train", "--hp", "run.yaml", "--stage_id", "x", "--accelerator", "cpu", *overrides)
    folder = next(lab.folder.glob("outputs/*/x"))
    assert "error/test/mse/x-velocity" in Run(folder).summary
    run(lab, "predict", folder, "data", "--format", "npz", "--out", "predicted")
    assert {"x-velocity", "p"} <= set(np.load("predicted/load_1.npz"))


def write_fem(folder, loads, with_cell_data=True):
    Path(folder).mkdir(exist_ok=True)
    for load in loads:
        grid = dataset(load)
        if with_cell_data:
            grid.cell_data["material"] = np.arange(12, dtype=np.int32) % 2 * 1001 + 1001
            grid.cell_data["stress"] = load * (1.0 + grid.cell_centers().points[:, 0])
        grid.field_data["load"] = [load]
        grid.save(f"{folder}/load_{load}.vtu")
    return folder


def test_cell_fields_are_predicted_and_flags_are_given(lab, pv):
    folder = trained(lab, write_fem("data", range(1, 6)), "vars.updates=2")
    model = eddyform.load(folder)
    assert (model.fields, model.input_fields) == (
        ("T", "stress", "cells/stress"),
        ("material", "cells/positions", "cells/material"),
    )
    run(lab, "predict", folder, write_fem("new", [2.5]), "--out", "predicted")
    plate = pv.read("predicted/load_2.5.pvd")[0]
    on_cells = pv.read("predicted/load_2.5.cells.pvd")[0].cell_data["stress"]
    assert np.array_equal(plate.cell_data["stress"], on_cells) and "T" not in plate.cell_data
    # Without that region, the cells get the means of their corners.
    without = ("vars.data.regions=none", "trainer.terms=none", "--stage_id", "points")
    run(lab, "train", "--hp", "run.yaml", "--accelerator", "cpu", "vars.updates=2", *without)
    run(lab, "predict", folder.with_name("points"), "new", "--out", "means")
    means = pv.read("means/load_2.5.pvd")[0]
    corners = means.point_data["stress"][means.cell_connectivity].reshape(12, 4)
    assert np.allclose(means.cell_data["stress"], corners.mean(axis=1))
    assert plate.field_data["load"] == [2.5]
    with pytest.raises(
        eddyform.UserError, match=r"value 7 in the category material\. The training cases have 1001, 2002"
    ):
        model.predict(plate.points[:, :2], {"material": np.full(20, 7)}, {"load": 2}, mesh=plate)


@pytest.mark.usefixtures("pv")
def test_a_run_goes_on_with_its_own_fields_where_more_are_read_now(lab):
    run(lab, "init", write_fem("data", range(1, 6), with_cell_data=False), "-o", "run.yaml")
    lines = Path("run.yaml").read_text().splitlines()
    Path("run.yaml").write_text("\n".join(line for line in lines if "fields: [" not in line))
    train = ("train", "--hp", "run.yaml", "--accelerator", "cpu", "vars.updates=4")
    run(lab, *train, "--stage_id", "first", "trainer.stop_at_update=2")
    shutil.rmtree("data")
    write_fem("data", range(1, 6))
    Path("data/parameters.csv").write_text("case,angle\n" + "".join(f"load_{n},{n % 3}\n" for n in range(1, 6)))
    run(lab, *train, "--stage_id", "second", "--resume_stage_id", "first", "--resume_checkpoint", "latest")
    model = eddyform.load(next(lab.folder.glob("outputs/*/second")))
    assert (model.fields, model.input_fields) == (("T",), ()) and "angle" not in model.parameters


def test_a_model_that_reads_a_result_is_refused(lab):
    tables("data", range(1, 6))
    rows = "".join(f"load_{load},{load},{load % 3 + load / 7}\n" for load in range(1, 6))
    Path("data/parameters.csv").write_text("case,load,drag\n" + rows)
    run(lab, "init", "data", "-o", "run.yaml")
    train = ("train", "--hp", "run.yaml", "--accelerator", "cpu", "vars.updates=1")
    assert "drag" not in run(lab, *train)
    status, output = lab.main(*train, "model.parameters=[load, drag]")
    assert status == 2 and "the model reads the parameter drag" in output
