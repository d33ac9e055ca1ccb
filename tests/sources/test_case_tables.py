"""Tables and lists beside the cases, under the names and in the forms that public data sets give them."""

import csv
import json
import random

import pytest

from eddyform.core.errors import DataError
from eddyform.sources.cases import find_splits
from eddyform.sources.formats.tables import table_headers
from eddyform.sources.formats.tables.csv_points import recognises
from eddyform.sources.formats.tables.table import read_table
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from tests.sources.test_side_files import STEADY, parameters_of, write
from tests.support.known_inputs import unpack

RUNS = {f"run_{number}/field.csv": STEADY for number in (1, 2, 10)}
NAMES = ["car_1", "car_2", "car_3", "car_4"]


def results_of(path, layout=None):
    source = open_source(path, layout)
    return [source.results(case) for case in source.cases]


@pytest.mark.parametrize("removed", ["nothing", "*_all.csv", "*/*.csv"])
def test_run_folders_have_their_geometry_and_forces_in_tables(tmp_path, caplog, removed):
    cases = unpack("run_folders", tmp_path) / "cases"
    for file in cases.glob(removed):
        file.unlink()
    source = open_source(cases)
    assert source.parameters("run_4") == {"length": 4.7089, "width": 1.5068, "height": 1.5857}
    assert {name.lower(): value for name, value in source.results("run_1").items()} == {"cd": 0.220513, "cl": 0.430817}
    assert ".csv" not in caplog.text


def test_one_file_of_a_run_finds_its_tables(tmp_path):
    cases = unpack("run_folders", tmp_path) / "cases"
    assert parameters_of(cases / "run_4/volume_4.vtu") == [{"length": 4.7089, "width": 1.5068, "height": 1.5857}]


def test_rows_are_matched_by_number_and_not_by_order(tmp_path):
    write(tmp_path, RUNS | {"parameters.csv": "Run,u\n10,7\n3,0\n01,5\n2,6\n", "results.csv": "id,cd\n2,0.3\n10,0.4\n"})
    assert parameters_of(tmp_path) == [{"u": 5}, {"u": 6}, {"u": 7}]
    assert results_of(tmp_path) == [{}, {"cd": 0.3}, {"cd": 0.4}]
    write(tmp_path, {"new_2/field.csv": STEADY, "more/design_1.csv": STEADY})
    alone = [parameters_of(tmp_path / name) for name in ("run_1", "new_2", "more/design_1.csv")]
    assert alone == [[{"u": 5}], [{}], [{}]]


@pytest.mark.parametrize(
    ("names", "cause"), [(["a_1", "a_2"], "counts the cases from another"), (["a_0", "a_1", "b_1"], "may mean both")]
)
def test_numbers_that_leave_a_doubt_are_refused(tmp_path, names, cause):
    write(tmp_path, {f"{name}.csv": STEADY for name in names} | {"results.csv": "run,cd\n0,0.3\n1,0.4\n"})
    with pytest.raises(DataError, match=cause):
        results_of(tmp_path)


def test_tables_that_share_a_name(tmp_path):
    forces = {"force_mom_all.csv": "run,cd\n1,0.3\n", "force_mom_constref_all.csv": "run,cd\n1,0.4\n"}
    write(tmp_path, RUNS | forces | {"params_train.csv": "run,u\n1,5\n2,6\n", "params_test.csv": "run,u\n10,7\n"})
    assert results_of(tmp_path)[0] == {"cd": 0.3, "force_mom_constref_cd": 0.4}
    assert parameters_of(tmp_path) == [{"u": 5}, {"u": 6}, {"u": 7}]
    with pytest.raises(DataError, match="both give u for run_1"):
        parameters_of(write(tmp_path, {"params_old.csv": "run,u\n1,0\n2,0\n10,0\n"}))
    assert parameters_of(write(tmp_path, {"parameters.csv": "run,v\n1,1\n2,1\n10,1\n"})) == [{"v": 1}] * 3


@pytest.mark.parametrize("name", ["parameters.csv", "inputs.csv", "scalars.csv"])
@pytest.mark.parametrize(
    "text",
    ["load,nu\n10,0.3\n", "load;nu\n10;0,3\n", "load,10\nnu,0.3\n", "name,value,unit\nload,10,N\nnu,0.3,-\n"],
)
def test_the_table_of_one_case(tmp_path, name, text):
    assert parameters_of(write(tmp_path, {"a/field.csv": STEADY, f"a/{name}": text})) == [{"load": 10, "nu": 0.3}]


def test_tables_that_are_not_needed_are_not_read(tmp_path):
    broken = "run,cd\n1,0.3\n2,about 1\n"
    write(tmp_path, {"cases/c_1.csv": STEADY, "cases/forces_all.csv": broken, "params.csv": broken})
    assert parameters_of(tmp_path / "cases") == [{}]


def test_loose_files_find_their_tables_by_number(tmp_path):
    write(tmp_path, {"c_1.csv": STEADY, "c_2.csv": STEADY, "params_1.csv": "u\n5\n", "params_2.csv": "u\n6\n"})
    assert parameters_of(tmp_path) == [{"u": 5}, {"u": 6}]


def test_scalars_that_are_results_are_never_parameters(tmp_path):
    samples, scalars = tmp_path / "dataset/samples", "s_0/scalars.csv"
    write(samples, {"s_0/field.csv": STEADY, scalars: "load,max_von_mises\n10,200\n"})
    assert (parameters_of(samples), results_of(samples)) == ([{"load": 10}], [{"max_von_mises": 200}])
    write(samples, {scalars: "P,max_q,max_von_mises\n10,3,200\n"})
    with pytest.raises(DataError, match=r"whether P.* max_q is set before.*layout: \{parameters"):
        parameters_of(samples)
    expected, named = ([{"P": 10}], [{"max_q": 3, "max_von_mises": 200}]), Layout(parameters=["P"])
    assert (parameters_of(samples, named), results_of(samples, named)) == expected
    write(tmp_path, {"problem_definition/problem_infos.yaml": "input_scalars: [P]\n"})
    assert (parameters_of(samples), results_of(samples)) == expected


def test_a_fill_value_is_no_parameter_and_no_result(tmp_path):
    write(tmp_path, {"a.csv": STEADY, "parameters.csv": "case,u\na,-9999\n", "results.csv": "case,cd\na,-999\n"})
    for read in (parameters_of, results_of):
        with pytest.raises(DataError, match="stands for a missing one"):
            read(tmp_path)
    assert parameters_of(tmp_path, Layout(accept_fill_values=True)) == [{"u": -9999}]


def test_lists_of_design_ids_give_the_splits(tmp_path):
    splits = open_source(unpack("named_split_lists", tmp_path) / "cases").splits
    numbers = {split: [int(name[-1]) for name in names] for split, names in splits.items()}
    assert numbers == {"train": [0, 1, 3, 5, 6, 9], "valid": [2, 7], "test": [4, 8]}


@pytest.mark.parametrize(
    "files",
    [
        {"ids_train.lst": "1\n3\n4\n", "ids_test.lst": "2\n", "train_log.txt": "epoch 1\nepoch 2\n"},
        {"train_val_test_splits/train.txt": "d/car_1/\ncar_3.vtk\ncar_4", "train_val_test_splits/test.txt": "car_2"},
        {"train.csv": 'Design\n"car_1"\ncar_3\ncar_4\n', "test.csv": "Design\ncar_2\n"},
        {"train.csv": "case,u\ncar_1,1\ncar_3,1\ncar_4,1\n", "test.csv": "case,u\ncar_2,1\n"},
        {"test_cases.txt": "# kept back\ncar_2\n"},
        {"train.json": json.dumps(["car_1", "car_3", "car_4"])},
        {"split.json": json.dumps({"train_ids": [1, 3, 4], "test_ids": [2]})},
        {"parameters.csv": "case,split,u\ncar_1,train,1\ncar_2,Test,1\ncar_3,train,1\ncar_4,train,1\n"},
    ],
)
def test_other_ways_to_list_splits(tmp_path, caplog, files):
    assert find_splits(write(tmp_path, files), NAMES) == {"train": ["car_1", "car_3", "car_4"], "test": ["car_2"]}
    assert not caplog.messages


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"splits.json": '{"train": ["car_1",], "test": ["car_2"]}'}, "not valid JSON"),
        ({"train.txt": "0\n1\n2\n", "test.txt": "3\n"}, "may count otherwise"),
    ],
)
def test_splits_that_cannot_be_followed_are_refused(tmp_path, files, cause):
    with pytest.raises(DataError, match=cause):
        find_splits(write(tmp_path, files), NAMES)


@pytest.mark.parametrize("seed", range(4))
def test_quoted_cells_may_hold_anything(tmp_path, seed):
    rng = random.Random(seed)
    notes = ["a" + "".join(rng.choices('b ,;"\n\u2028', k=8)) + "z" for _ in range(150)]
    write(tmp_path, {"c0.csv": STEADY, "c149.csv": STEADY})
    with (tmp_path / "results.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [(f"c{number}", note, number) for number, note in enumerate(notes)]
        csv.writer(file, delimiter=",;"[seed % 2]).writerows([("case", "note", "drag\n[N]"), *rows])
    assert list(read_table(tmp_path / "results.csv", "case".__eq__, "").columns["note"]) == notes
    assert results_of(tmp_path) == [{"drag": 0}, {"drag": 149}]


def test_a_history_of_forces_is_passed_over_without_trying_each_row_as_a_header(tmp_path, monkeypatch):
    tried, columns_of = [], table_headers.columns_of
    monkeypatch.setattr(table_headers, "columns_of", lambda *cells: tried.append(cells) or columns_of(*cells))
    assert not recognises(next(unpack("postprocessing_folders", tmp_path).rglob("force.dat")))
    assert len(tried) < 50
