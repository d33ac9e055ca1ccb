"""No command replaces what it reads, leaves its folder, shares it, or lets a table contradict the fields."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import pyvista
import safetensors.torch
from hypothesis import given
from hypothesis import strategies as st

import eddyform
from eddyform.core.names import as_file_name
from eddyform.files.destinations import Inputs, claimed_file, claimed_folder
from eddyform.inference.outputs.files import CaseFiles
from eddyform.inference.outputs.quantity_table import Columns
from eddyform.sources.formats.openfoam.starting_case import StartingCase
from tests.inference.test_predict import MODEL
from tests.support import foam_cases
from tests.support.data_commands import running
from tests.support.shapes import WITH_WALL, circle, ring, write_cylinders
from tests.support.simulations import write_waves
from tests.support.surrogates import column, command, table, trained_on_cylinders

pytestmark = pytest.mark.xdist_group("destinations")
LAYOUT = ("--layout", json.dumps(WITH_WALL))
PREDICT = ("predict", "model.safetensors", "new", "--format", "npz")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("destinations")
    with chdir(folder):
        run = trained_on_cylinders("data", 14)
        write_cylinders(Path("new"), 3, first=100, shapes=False, wall=True)
        assert eddyform.main(["export", str(run), "-o", "model.safetensors"]) == 0
        shutil.move(run, "run")
    return folder


@pytest.fixture
def desk(lab, trained):
    """A lab with a run, its export and three new cases. Its training cases are linked as `data`."""
    for name in ("run", "new"):
        shutil.copytree(trained / name, name)
    shutil.copy(trained / "model.safetensors", ".")
    Path("data").symlink_to(trained / "data")
    return lab


def contents(*folders):
    return {file: file.read_bytes() for folder in folders for file in Path(folder).rglob("*") if file.is_file()}


def with_header(file, change):
    """Edits the JSON in an export."""
    with safetensors.safe_open(file, "pt") as opened:
        header = opened.metadata()["eddyform"]
    safetensors.torch.save_file(safetensors.torch.load(Path(file).read_bytes()), file, {"eddyform": change(header)})


def assert_table_describes_the_fields(folder="predictions"):
    """The lift is the pressure's integral around the wall, whose points are evenly spaced on the unit circle."""
    lifts = {row["case"]: float(row["cylinder/pressure_lift"]) for row in table(f"{folder}/quantities.csv")}
    walls = {file.name.split(".")[0]: np.load(file) for file in Path(folder).glob("*.cylinder.npz")}
    integrals = {case: -2 * np.pi * np.mean(wall["p"].ravel() * wall["pos"][:, 1]) for case, wall in walls.items()}
    assert lifts == pytest.approx(integrals, rel=0.02)


@pytest.mark.parametrize(
    "arguments",
    [
        "init new --from model.safetensors -o model.safetensors",
        "init new --from alias -o model.safetensors",
        "init new --from run -o run/hp_resolved.yaml",
        "init new --layout layout.yaml -o layout.yaml",
        "suggest run new --count 1 -o new/results.csv",
        "suggest run new --count 1 -o data/results.csv",
        "suggest run new --count 1 -o elsewhere/notes.csv",
        "optimize run new/case_100 --maximize lift -o new/results.csv",
        "export run -o run/calibration.safetensors",
        "export run -o run/checkpoints/weights",
    ],
)
def test_an_input_is_never_replaced(desk, arguments):
    Path("alias").symlink_to("model.safetensors")
    Path("layout.yaml").write_text(LAYOUT[1])
    Path("elsewhere").mkdir()
    Path("elsewhere/notes.csv").write_text("mine")
    Path("new/case_101/linked").symlink_to("../../elsewhere")
    before = contents(".", "data/")
    assert "never written to" in command(desk, *arguments.split(), "--overwrite", status=1)
    assert contents(".", "data/") == before


def test_a_sweep_does_not_replace_its_own_designs(desk):
    command(desk, *PREDICT)
    before = contents(".")
    refusal = command(desk, *PREDICT, "--designs", "predictions/quantities.csv", "--overwrite", status=1)
    assert contents(".") == before, refusal
    command(desk, *PREDICT[:3], "--set", "speed=1.5,2", "--out", "sweep")
    before = contents(".")
    again = *PREDICT[:3], "--designs", "sweep/quantities.csv", "--out", "sweep", "--overwrite"
    assert "never written to" in command(desk, *again, status=1) and contents(".") == before


def test_an_export_may_lie_in_its_run_and_follows_no_link(desk):
    Path("thesis").write_text("mine")
    for name in ("run/model.safetensors.partial", "run/model.safetensors"):
        Path(name).symlink_to("../thesis")
    for _ in range(2):
        command(desk, "export", "run", "-o", "run/model.safetensors", "--overwrite")
    assert Path("thesis").read_text() == "mine"


def test_a_region_cannot_lead_out_of_the_folder(desk):
    def renamed(header):
        return json.dumps(json.loads(header.replace('"cylinder"', '"/../../escaped"')) | {"layout": None})

    with_header("model.safetensors", renamed)
    pyvista.MultiBlock({"volume": ring(1, 32), "/../../escaped": circle(1, 32)}).save("case_100.vtm")
    Path("predictions/case_100.").mkdir(parents=True)
    Path("escaped.npz").write_text("mine")
    command(desk, "predict", "model.safetensors", "case_100.vtm", "--format=npz", "--set=speed=2", "--set=spin=0.5")
    assert Path("escaped.npz").read_text() == "mine" and Path("predictions/case_100._.._.._escaped.npz").is_file()


@given(name=st.text("./\\\n\0a ", max_size=6))
def test_any_name_is_one_visible_entry_of_its_folder(name):
    path = Path("out", as_file_name(name))
    assert path.resolve().parent == Path("out").resolve() and path.name.isprintable() and path.name[0] != "."


def test_a_file_is_a_prediction_only_while_it_is_as_written(desk):
    shutil.move("new/case_101", "new/a\nthesis")
    command(desk, *PREDICT)
    for name in ("case_100.npz", "quantities.csv"):
        file, kept = Path("predictions", name), Path("kept")
        file.rename(kept)
        file.write_text("mine")
        assert "is data" in command(desk, *PREDICT, "--overwrite", status=1) and file.read_text() == "mine"
        kept.replace(file)
    command(desk, *PREDICT, "--overwrite")
    shutil.move("new/a\nthesis", "new/thesis")
    Path("predictions/thesis.npz").write_text("mine")
    assert "is data" in command(desk, *PREDICT, "--overwrite", status=1)


def test_two_commands_cannot_share_a_destination(desk):
    with claimed_folder(Path("predictions"), Inputs(), "--out"):
        assert "another eddyform command" in command(desk, *PREDICT, status=1)
        assert "another eddyform command" in command(desk, "convert", "new", "predictions", *LAYOUT, status=1)
    with claimed_file(Path("taken"), Inputs(), "--output", overwrite=False):
        for arguments in ("export run", "init new", "suggest run new --count 1", "report run"):
            assert "another eddyform command" in command(desk, *arguments.split(), "-o", "taken", status=1)
    assert not list(Path().glob(".eddyform*")) and not Path("predictions").exists()


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_the_table_agrees_with_the_fields_after_a_failure(desk, monkeypatch, failure):
    command(desk, *PREDICT, "--set", "speed=1.2")
    slow, write = column("cylinder/pressure_lift"), CaseFiles.write

    def until_the_last_case(files, folder, start, *arguments):
        write(files, folder, start, *arguments)
        if start.name == "case_102":
            raise failure

    monkeypatch.setattr(CaseFiles, "write", until_the_last_case)
    assert desk.main(*PREDICT, "--set", "speed=2.4", "--overwrite")[0] != 0
    assert_table_describes_the_fields()
    lifts = {row["case"]: float(row["cylinder/pressure_lift"]) for row in table()}
    assert [lifts[case] for case in sorted(lifts)] == pytest.approx(slow * [4, 4, 1], rel=0.1)


@pytest.mark.parametrize("moves", [0, 3, 5, 7])
def test_a_failure_while_files_take_their_place_changes_nothing(desk, monkeypatch, moves):
    arguments = *PREDICT, "--case", "case_100", "--overwrite"
    command(desk, *arguments, "--set", "speed=1.2")
    before, rename, count = contents("predictions"), Path.rename, iter(range(100))

    def failing_once(source, target):
        if next(count) == moves:
            raise OSError(5, "Input/output error")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing_once)
    assert "Input/output error" in command(desk, *arguments, status=1) and contents("predictions") == before


def test_earlier_files_stay_only_beside_their_own_numbers(desk):
    command(desk, *PREDICT, "--set", "speed=1.2")
    one = *PREDICT[:3], "--case", "case_100"
    assert "exists already" in command(desk, *one, "--set", "speed=2.4", status=1)
    command(desk, *one, "--set", "speed=1.2")
    assert Path("predictions/case_100.npz").exists() and Path("predictions/case_100.pvd").exists()
    command(desk, *one, "--set", "speed=2.4", "--format", "npz", "--overwrite")
    assert not Path("predictions/case_100.pvd").exists() and len(table()) == 3
    assert_table_describes_the_fields()


def test_a_shorter_sweep_leaves_no_design_of_a_longer_one(desk):
    for speeds in ("1.2,1.4,1.6", "2,2.2"):
        command(desk, *PREDICT, "--case", "case_100", "--set", f"speed={speeds}", "--overwrite")
    assert len(list(Path("predictions").glob("*.cylinder.npz"))) == len(table()) == 2


def test_a_full_disk_under_the_plot_leaves_the_earlier_sweep(desk, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    command(desk, *PREDICT, "--set", "speed=1.2,1.4")
    before = contents("predictions")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", full)
    assert "No space left" in command(desk, *PREDICT, "--set", "speed=2,3", "--overwrite", status=1)
    assert contents("predictions") == before


def test_names_stay_text_and_serve_as_designs_again(desk):
    shutil.move("new/case_101", "new/=1+1")
    command(desk, *PREDICT[:3], "--set", "speed=1.5,2")
    command(desk, *PREDICT[:3], "--designs", "predictions/quantities.csv", "--out", "again")
    assert {row["case"] for row in table()} == {"'=1+1", "case_100", "case_102"}
    assert table("again/quantities.csv") == table()


def test_a_last_column_states_the_units_that_are_known():
    columns = Columns(["case", "drag", "ratio", "peak"], {"drag": "N", "peak": "K"})
    assert columns.header == ["case", "drag", "ratio", "peak", "units"]
    assert columns.cells({"case": "a", "drag": -2.5})["units"] == "drag [N]; peak [K]"
    assert Columns(["case", "ratio"], {}).header == ["case", "ratio"]


def test_a_model_without_quantities_has_a_table_only_while_a_case_is_doubtful(lab):
    arguments = "predict", MODEL, write_waves(Path("data"), cases=1), "--steps", 1, "--format", "npz", "--overwrite"
    command(lab, *arguments, "--set", "speed=1000")
    assert {row["case"] for row in table()} == {"case_0"} and column("doubtful").any()
    command(lab, *arguments)
    assert not Path("predictions/quantities.csv").exists()


def test_rows_of_other_cases_keep_their_columns(desk):
    command(desk, *PREDICT)
    before = table()
    with_header("model.safetensors", lambda header: header.replace('"lift"', '"upforce"'))
    assert "exists already" in command(desk, *PREDICT[:3], "--case", "case_102", status=1)
    command(desk, *PREDICT, "--case", "case_102", "--overwrite")
    assert [row["lift"] for row in table()] == [before[0]["lift"], before[1]["lift"], ""]
    assert table()[2]["upforce"] == before[2]["lift"]


@pytest.mark.slow
def test_a_second_process_is_refused_and_a_killed_one_is_in_nobodys_way(lab):
    arguments = "predict", MODEL, write_waves(Path("data"), cases=1), "--steps"
    with running(*arguments, 10**5) as (_, until):
        until(lambda: any(Path("predictions").rglob("*_0002.vtp")))
        assert "another eddyform command" in command(lab, *arguments, 2, status=1)
    command(lab, *arguments, 2)
    assert len(list(Path("predictions").rglob("*.vtp"))) == 3


@pytest.mark.parametrize(
    "arguments",
    ["predict m i --set load=0:1e999999:1e-999999", "predict m i --set a=0:inf:1", "generate x --cases 1000000000000"],
)
def test_absurd_numbers_are_refused_at_once(lab, arguments):
    command(lab, *arguments.split(), status=2)


PLATES = ("generate", "plates", "--problem", "plate", "--coarse", "--workers", 1, "--cases")


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(
        "eddyform.commands.generate.run_jobs", lambda _, work, cases, *__, **___: list(map(work, cases))
    )


def test_generate_leaves_a_users_table_alone(lab, in_process):
    Path("plates").mkdir()
    Path("plates/results.csv").write_text("case,drag\nmine,1\n")
    assert "did not make" in command(lab, *PLATES, 1, status=1)
    assert contents("plates") == {Path("plates/results.csv"): b"case,drag\nmine,1\n"}


def test_generate_keeps_what_was_added_to_its_table(lab, in_process):
    command(lab, *PLATES, 1)
    file = Path("plates/results.csv")
    header, row = file.read_bytes().splitlines()
    edited = header + b",note\n" + row + b",=B2*2\nmine,1,2,D\xfcse\n"
    file.write_bytes(edited)
    command(lab, *PLATES, 2)
    added = file.read_bytes().removeprefix(edited).decode().split(",")
    assert added[0] == "case_1" and float(added[1]) > 0 and added[3] == "\n"
    file.write_text("case;mass\ncase_0;1,5\n")
    assert "cannot be added" in command(lab, *PLATES, 3, status=1) and not Path("plates/case_2").exists()


@pytest.mark.slow
def test_the_solver_starts_from_a_copy_with_its_links_and_its_exact_time(tmp_path):
    case, copy = foam_cases.channel(tmp_path / "case"), tmp_path / "out/copy"
    for name in ("constant/polyMesh", "0/p"):
        shutil.move(case / name, tmp_path)
        (case / name).symlink_to(f"../../{Path(name).name}")
    pressure = (tmp_path / "p").read_bytes()
    StartingCase(case).write(copy, 1000003.5, {"p": np.ones((12, 1))})
    assert (copy / "1000003.5/p").is_file() and (tmp_path / "p").read_bytes() == pressure
    with (copy / "system/controlDict").open("a") as control:
        control.write("endTime 1000003.52;\n")
    assert "Time = 1000003.52" in foam_cases.run(copy, "icoFoam")
