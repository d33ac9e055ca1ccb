"""In the tables that are written, text stays text and numbers stay numbers."""

import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddyform.files.atomic import write_table
from eddyform.files.text import plain_cell
from eddyform.sources.formats.tables.table import read_table


def written(folder, rows):
    write_table(folder / "table.csv", rows)
    with (folder / "table.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["=1+1", "@SUM(1)", "+A1", "-2+3", " =1", "\t=1", "\r=1", "-1e3*A1"])
def test_a_name_is_no_formula(tmp_path, name):
    assert written(tmp_path, [[name, "drag"], [name, 1]]) == [[f"'{name}", "drag"], [f"'{name}", "1"]]


def test_numbers_and_ordinary_names_are_as_they_were(tmp_path):
    row = [-1.5, "-2.5e-07", "+3", float("-inf"), -4, "wing/drag", "a=b", "'quoted'", ""]
    assert written(tmp_path, [row]) == [list(map(str, row))]


@settings(max_examples=200)
@given(names=st.lists(st.text("=+-@'\",; \t\r\n1aé", max_size=4), min_size=2, max_size=4))
def test_any_name_is_read_back(tmp_path_factory, names):
    (cells,) = written(tmp_path_factory.getbasetemp(), [names])
    assert list(map(plain_cell, cells)) == names
    assert not any(cell.lstrip().startswith(("=", "@")) for cell in cells)


def test_the_reader_of_tables_gets_the_names_back(tmp_path):
    write_table(tmp_path / "table.csv", [["case", "-dp"], ["=1+1", -1], ["@SUM(1)", 2]])
    table = read_table(tmp_path / "table.csv", "case".__eq__, "")
    assert table.columns == {"case": ("=1+1", "@SUM(1)"), "-dp": ("-1", "2")}
