"""The files beside the cases: parameters, results, manifests and litter."""

import json
import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from eddyform.core.errors import DataError
from eddyform.sources.cases import ManifestSplits, files_in_format, find_cases, find_splits, list_folder
from eddyform.sources.layout import Layout
from eddyform.sources.memory import WarnOnce
from eddyform.sources.opening import open_source
from eddyform.sources.parameters import side_files
from eddyform.sources.parameters.of_cases import ParameterFiles
from tests.support.lab import ROOT

INPUTS = ROOT / "tests/inputs"
STEADY = "x,p\n0,1\n1,2\n"
UNSTEADY = "time,x,p\n" + "".join(f"{time},{x},{x + time}\n" for time in range(4) for x in (0, 1))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def parameters_of(path, layout=None):
    source = open_source(path, layout)
    return [source.parameters(case) for case in source.cases]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("par_octal", [{"angle": 10, "angle2": 45, "nu": 1e-5}]),
        ("par_id", [{"inflow": 1}, {"inflow": 2}]),
        ("Par_json", [{"inflow": 0}, {"inflow": 1}, {"inflow": 2}]),
        ("par_utf16", [{"inflow": 1}]),
        ("acc_cp1252", [{"inflow": 0.5}, {"inflow": 0.75}]),
        ("lock_file", [{}, {}, {}]),
    ],
)
def test_parameter_files_as_people_save_them(name, expected, caplog):
    assert parameters_of(INPUTS / "tables" / name) == expected
    assert ["end ('1:30' is not a number)" in each for each in caplog.messages] == [True] * (name == "par_octal")


def test_bad_parameter_files(tmp_path):
    with pytest.raises(DataError, match=r"parameters\.json:1: inflow: duplicate key"):
        parameters_of(INPUTS / "tables/par_dup")
    with pytest.raises(DataError, match=r"a is beyond 1\.8e308"):
        parameters_of(INPUTS / "limits/pbig")
    aliases = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))
    for text, message in [("a: 1\n" * 10**6, "512 KiB"), (aliases, "50,000 values"), ("{nu: 0,5}", "decimal comma")]:
        with pytest.raises(DataError, match=rf"parameters\.yaml.*{message}"):
            parameters_of(write(tmp_path, {"a/r.csv": STEADY, "a/parameters.yaml": text}))


@pytest.mark.parametrize("on_disk", [b"Du\xcc\x88se", b"D\xc3\xbcse", b"D\xfcse"])
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_accents_match_however_they_are_stored(tmp_path, on_disk, form):
    rows = unicodedata.normalize(form, "case,Höhe\nDüse,3\n")
    assert parameters_of(write(tmp_path, {os.fsdecode(on_disk) + ".csv": STEADY, "parameters.csv": rows})) == [
        {"Höhe": 3}
    ]


def test_a_row_without_a_name_and_a_no_break_space(tmp_path):
    write(tmp_path, {"run a.csv": STEADY, "parameters.csv": "case,u\nrun\xa0a,1\n,2\n,3\n"})
    assert parameters_of(tmp_path) == [{"u": 1}]


def test_a_running_number_can_be_asked_for(tmp_path, caplog):
    write(tmp_path, {"a.csv": STEADY, "b.csv": STEADY, "PARAMETERS.CSV": "case,ID,u\na,10,1\nb,25,2\n"})
    assert parameters_of(tmp_path) == [{"u": 1}, {"u": 2}] and "skipping ID" in caplog.text
    assert parameters_of(tmp_path, Layout(parameters=["ID"])) == [{"ID": 10}, {"ID": 25}]


def test_units_of_parameters(tmp_path):
    for split, column, value in (("train", "speed [km/h]", 18), ("test", "speed (m/s)", 10)):
        write(tmp_path / split, {"a.csv": STEADY, "parameters.csv": f"case,{column}\na,{value}\n"})
    source = open_source(tmp_path, Layout(parameters={"v": "speed"}))
    assert source.units.parameters == {"v": "m/s"} and source.parameters("train_a") == {"v": pytest.approx(5)}


@pytest.mark.parametrize(
    "files",
    [
        {"a/parameters.csv": "time,wind\n3,-2\n0,1\n2,2\n"},
        {"parameters.csv": "case,t,wind\na,0,1\nb,0,7\na,2,2\na,3,-2\n"},
    ],
)
def test_parameters_in_time_are_interpolated(tmp_path, files):
    source = open_source(write(tmp_path, {"a/r.csv": UNSTEADY, **files}))
    assert [source.parameters_at("a", step) for step in range(4)] == [{"wind": wind} for wind in (1, 1.5, 2, -2)]


def test_the_range_and_the_unit_of_a_table_in_time(tmp_path):
    write(tmp_path, {"a/r.csv": UNSTEADY, "a/parameters.csv": "time [ms],wind\n0,0\n2000,6\n"})
    files = ParameterFiles(tmp_path, {"a": tmp_path / "a"}, Layout(), WarnOnce())
    for time in np.random.default_rng(0).uniform(0, 2, 20):
        assert files.merged("a", {}, time.item, "s") == {"wind": pytest.approx(3 * time)}
    with pytest.raises(DataError, match=r"covers the times 0 to 2, but a frame has the time 2\.5"):
        files.merged("a", {}, lambda: 2.5, "s")
    write(tmp_path, {"a/parameters.csv": "time,wind\n0,0\n0,6\n"})
    with pytest.raises(DataError, match="line 3: the table has a row for the time 0 already"):
        parameters_of(tmp_path)


def test_a_time_with_one_row_a_case_is_a_parameter(tmp_path):
    write(tmp_path, {"a.csv": STEADY, "b.csv": STEADY, "parameters.csv": "case,time\na,5\nb,6\n"})
    assert parameters_of(tmp_path) == [{"time": 5}, {"time": 6}]


def test_files_are_read_once(tmp_path, monkeypatch):
    source = open_source(
        write(tmp_path, {"a/r.csv": STEADY, "a/parameters.json": '{"u": 1}', "parameters.csv": "case,v\na,2"})
    )
    source.parameters("a")
    for reader in ("read_mapping", "read_case_rows", "side_files_in"):
        monkeypatch.delattr(side_files, reader)
    assert source.parameters("a") == {"u": 1, "v": 2}


def test_results_are_never_parameters_nor_cases(tmp_path, caplog):
    results = "Name,drag [N],x\na,,\nb,n/a,\nc,1.5,\nd,2.5,0.25\n"
    write(tmp_path, {f"{name}.csv": STEADY for name in "abcde"} | {"Results.csv": results, "doe.csv": "case,u\na,1\n"})
    source = open_source(tmp_path)
    assert [source.results(case) for case in source.cases] == [{}, {}, {"drag": 1.5}, {"drag": 2.5, "x": 0.25}, {}]
    assert source.parameters("d") == {} and len(caplog.messages) == 2
    assert "skipping doe.csv" in caplog.messages[0] and "skipping 'n/a'" in caplog.messages[1]


def test_a_point_table_may_be_called_results(tmp_path):
    source = open_source(write(tmp_path, {f"{n}/results.csv": "id,case,x,p\n1,1,0,1\n2,1,1,2\n" for n in (1, 2)}))
    assert source.cases == ["1", "2"] and source.results("1") == {}


def test_airfrans(tmp_path):
    manifest = json.loads(Path(shutil.copy(INPUTS / "airfrans/air/manifest.json", tmp_path)).read_text())
    write(tmp_path, {f"{name}/r.csv": STEADY for names in manifest.values() for name in names})
    source = open_source(tmp_path)
    expected = [(31.4, -2.5), (45.1, 3), (57.8, 7.3), (77.2, 14.1)]
    assert parameters_of(tmp_path) == [{"inflow": inflow, "angle": angle} for inflow, angle in expected]
    assert source.splits == {"train": source.cases[1:], "test": source.cases[:1]}
    assert isinstance(source.splits, ManifestSplits) and source.units.parameters == {"inflow": "m/s", "angle": "deg"}


def test_manifests(tmp_path, caplog):
    def splits(**lists):
        return find_splits(write(tmp_path, {"splits.json": json.dumps(lists)}), ["a", "b", "c", "d"])

    assert splits(version=[1]) is None and not caplog.messages
    assert splits(train=["b.csv", "a", "z"], val=["c"]) == {"train": ["a", "b"], "valid": ["c"]}
    assert "not there: z" in caplog.text and "in no split: d" in caplog.text
    assert splits(aoa_train=["a"], aoa_test=["b"], full_train=["b"], full_test=["a"]) == {"train": ["b"], "test": ["a"]}
    with pytest.raises(DataError, match="lists a for both train and test"):
        splits(train=["a", "b"], test=["a"])


def test_what_a_folder_holds(tmp_path):
    write(tmp_path, dict.fromkeys(["a.zarr/zarr.json", "b.dat", "~$b.dat", "Thumbs.db", "Parameters.YML", "c/d"], ""))
    files, folders = list_folder(tmp_path)
    assert ([each.name for each in files], [each.name for each in folders]) == (["a.zarr", "b.dat"], ["c"])
    assert files_in_format(files, "csv", Layout(files="*")) == [tmp_path / "b.dat"]


@pytest.mark.parametrize("splits", [["train"], ["test", "train", "valid"]])
@pytest.mark.parametrize("start", [".", "datasets", "datasets/shear"])
def test_the_wells_download(tmp_path, splits, start):
    write(tmp_path / "datasets/shear", {f"data/{split}/a.hdf5": "" for split in splits} | {"stats.yaml": ""})
    assert list(find_cases(tmp_path / start, lambda folder: list_folder(folder)[0])) == [f"{each}_a" for each in splits]
