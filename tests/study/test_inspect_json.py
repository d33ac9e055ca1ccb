import json
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from eddyform.commands.cli import main
from eddyform.commands.fact_sheet import fact_sheet
from eddyform.fields.types import Field
from eddyform.fields.units import StatedUnits
from eddyform.sources.source import MissingRegion
from eddyform.study.findings import examine_source
from tests.support.data_commands import command, write_case
from tests.support.simulations import write_particles
from tests.support.studies import Study, noise

KEYS = {"cases", "frames", "points", "dimensions", "fields", "parameters", "regions", "warnings", "problems"}


@pytest.fixture
def inspect(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(["inspect", "--json", *map(str, arguments)]) == status
        found = json.loads(capfd.readouterr().out, parse_constant=pytest.fail)
        assert set(found) >= KEYS and bool(found["problems"]) == bool(status)
        return found

    return run


def test_the_object_describes_the_data(inspect):
    more = {"nu": 2.0, "time": [1, 1.5, 2]}
    cases = [write_case(Path(f"data/run_{n}.npz"), n, points=20 + n, **more) for n in range(3)]
    found = inspect("data")
    assert [found[key] for key in ("cases", "frames", "points", "dimensions")] == [3, [3, 3], [20, 22], 2]
    assert (found["time_step"], found["times"], found["regions"], found["warnings"]) == ([0.5, 0.5], [1, 2], [], [])
    p = np.concatenate([case["p"].ravel() for case in cases])
    assert found["fields"]["p"] == pytest.approx({"min": p.min(), "max": p.max(), "mean": p.mean(), "std": p.std()})
    assert found["parameters"]["nu"] == {"min": 2, "max": 2, "mean": 2, "std": 0}
    assert found["field_details"]["u"]["type"] == "vector" and len(found["field_details"]["u"]["channels"]) == 2
    assert not list(Path().glob("*.png")) and Path(inspect("data", "--picture", "a.png")["picture"]).exists()


def test_every_failure_is_a_problem_of_the_object(inspect, monkeypatch):
    write_case(Path("data/a.npz"), p=np.full((3, 12), np.nan))
    found = inspect("data", status=1)
    assert found["fields"]["p"] == dict.fromkeys(("min", "max", "mean", "std")) and "36 values" in found["problems"][0]
    for arguments, cause in (
        (["lost"], "does not exist"),
        (["data", "--layout", "{feilds: [p]}"], "Did you mean 'fields'"),
        (["data", "--colour"], "unknown flag"),
    ):
        assert cause in (failed := inspect(*arguments, status=1))["problems"][0] and failed.keys() == found.keys()
    monkeypatch.setattr("eddyform.study.findings.open_source", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in inspect("data", status=1)["problems"][0]


def test_particles(inspect):
    write_particles(Path("drops"), frames=6)
    found = inspect("drops")
    assert (found["frames"], found["dimensions"], list(found["splits"])) == ([6, 6], 2, ["train", "valid", "test"])


def test_what_compiled_code_prints_stays_out_of_the_object():
    script = """
import ctypes
from eddyform.commands.inspect import output_diverted, print_json
with output_diverted():
    ctypes.CDLL(None).puts(b"from C")
    print("from Python")
print_json({"a": float("inf")})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == {"a": None} and "from C" in done.stderr and "from Python" in done.stderr


def test_the_warnings_of_readers_are_listed(inspect):
    write_case(Path("data/a.npz"))
    (warning,) = inspect("data", "--layout", "{location: cell}")["warnings"]
    assert "skipping layout.location" in warning


def test_the_text_counts_the_warnings_of_readers_and_outlives_the_picture(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("eddyform.study.findings.draw_case", lambda *_: 1 / 0)
    write_case(Path("data/a.npz"))
    output = command(capsys, "inspect", "data", "--layout", "{location: cell}")
    assert "1 warning\n" in output and output.count("layout.location") == 1
    assert "no problems" in output and "cannot draw data" in output and not logging.getLogger("eddyform").handlers


def test_a_case_in_two_of_the_files_own_splits_is_a_problem(inspect):
    for name, seed in (("train_a", 0), ("train_b", 1), ("test_a", 1)):
        write_case(Path(f"data/{name}.npz"), seed)
    assert "test_a (test), train_b (train)" in inspect("data", status=1)["problems"][0]


class Patchy(Study):
    def positions(self, case):
        if case == "c1":
            raise MissingRegion(f"{case} lacks it")
        return super().positions(case)


def test_regions_that_are_missing_or_faulty_only_warn_unless_they_are_named():
    source, faulty = Study(speed=[1, 2, 3]), noise(3)
    faulty[2, 0, 0] = np.nan
    source.name, source.regions = "fluid", {"flap": Patchy(noise(3)), "slat": Patchy(noise(3)), "wall": Study(faulty)}
    found = examine_source(source, "memory")
    assert found.facts["regions"] == ["fluid", "flap", "slat", "wall"] and not found.problems
    lacking, fault = found.warnings
    assert "no flap, slat in c1" in lacking and "wall" in fault and "NaN" in fault
    assert found.facts["region_details"]["flap"]["cases"] == 2
    named = examine_source(source, "memory", ["wall"])
    assert "NaN" in named.problems[0] and named.warnings == [lacking]


def test_a_carried_field_is_described_where_it_is_unchanged():
    on_cells = noise(2)
    source = Study(on_cells / 2, [Field("p", ("p",), is_carried=True)], speed=[1, 2])
    source.regions = {"cells": Study(on_cells)}
    assert examine_source(source, "memory").facts["fields"]["p"]["max"] == on_cells.max()


def test_the_text_shows_units_types_schedules_results_and_a_line_for_each_region():
    fields = ("p", Field("zone", ("zone",), "category"))
    source = Study(noise(2, frames=2, channels=2), fields, wind=[[1, -1], [2, -2]])
    source.units = StatedUnits(length="mm", fields={"p": "Pa"}, parameters={"wind": "m/s"})
    source.results = lambda case: {"drag": 3.0 + int(case[1:])}
    source.regions = {f"patch{number}": Study(noise(2, frames=2)) for number in range(50)}
    lines = fact_sheet(examine_source(source, "memory").facts)
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in lines if line}
    assert rows["p"].endswith(" Pa") and rows["zone"].endswith("category (recognised)") and len(lines) < 75
    assert (rows["wind"], rows["drag"]) == ("-2 2 0 1.581 m/s, changes in time", "3 4 3.5 0.5")
    assert (rows["bounds"], rows["region"]) == ("[0, 1] mm", "patch49 volume, with p 7 points")
