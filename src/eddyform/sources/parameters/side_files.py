"""The files of parameters and results. They are asked for with every sample, and read again only when they change."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from eddyform.sources.cases import PARAMETER_TABLE, RESULTS_TABLE, case_name, side_files_in
from eddyform.sources.formats.tables.column_names import is_time
from eddyform.sources.formats.tables.table import text_lines
from eddyform.sources.formats.tables.table_headers import find_header
from eddyform.sources.layout import Layout
from eddyform.sources.memory import WarnOnce
from eddyform.sources.parameters.case_rows import CaseRows, read_case_rows, read_one_case
from eddyform.sources.parameters.case_tables import is_case_table, is_name_column, name_column, number_in
from eddyform.sources.parameters.named_tables import is_named_table, kind_by_name, table_of_one_case
from eddyform.sources.parameters.parameter_mapping import read_mapping
from eddyform.sources.parameters.result_names import parameters_among
from eddyform.sources.reading import reading

Value = TypeVar("Value")


class SideFiles:
    def __init__(self, layout: Layout, warn: WarnOnce) -> None:
        self._layout, self._warn = layout, warn
        self._known: dict[tuple[str, Path], tuple[tuple[int, int], Any]] = {}

    def called(self, folder: Path, name: str) -> list[Path]:
        """Return the file of a folder that has this name in any letter case, if any. The name in lower case wins."""
        if os.path.isfile(os.path.join(folder, name)):  # pathlib would triple the time
            return [folder / name]
        return [file for file in self._listing(folder) if file.name.lower() == name and file.is_file()][:1]

    def named_tables(self, folder: Path) -> list[Path]:
        """Return the tables of a folder under other names than ``parameters.csv`` and ``results.csv``."""

        def find() -> list[Path]:
            names = os.listdir(folder) if self._listing(folder) else []
            tables = [file for file in self._listing(folder) if is_named_table(file, names)]
            for name in (PARAMETER_TABLE, RESULTS_TABLE):
                for plain in self.called(folder, name):  # beside it, a parameters_old.csv is not meant
                    alike = [file for file in tables if kind_by_name(file) == kind_by_name(plain)]
                    self._warn.skipped(folder, [file.name for file in alike if file != plain], f"{name} is read")
                    tables = [file for file in tables if file not in alike]
            return tables

        return self._cached("named", folder, find)

    def numbers_like(self, place: Path) -> Counter[int]:
        """Count the numbers in the names of the folders, or of the files of one ending, beside a case."""

        def count() -> Counter[int]:
            paths = set(place.parent.iterdir()) - set(self._listing(place.parent))
            alike = [path for path in paths if (path.is_dir() if is_folder else path.suffix == place.suffix)]
            return Counter(number for path in alike if (number := number_in(case_name(path))) is not None)

        is_folder = place.is_dir()
        return self._cached("numbers" if is_folder else f"numbers in {place.suffix}", place.parent, count)

    def inputs_of(self, table: CaseRows) -> list[str]:
        """Return the columns that are parameters, of a table that may hold results too."""
        return self._cached("inputs", table.file, lambda: parameters_among(list(table.values), table.file))

    def mapping(self, file: Path) -> dict[str, np.ndarray]:
        return self._cached("mapping", file, lambda: read_mapping(file, self._layout, self._warn))

    def rows(self, file: Path, are_results: bool) -> CaseRows:
        def read() -> CaseRows:
            if self.is_of_one_case(file) and (table := table_of_one_case(file)):
                return read_one_case(table, self._layout, self._warn, are_results=are_results)
            return read_case_rows(file, self._layout, self._warn, are_results=are_results)

        return self._cached("rows", file, read)

    def is_of_one_case(self, file: Path) -> bool:
        """Tell whether a table has one number for each name, and does not say of which case."""

        def look() -> bool:
            table = None if self.lists_cases(file) else table_of_one_case(file)
            return table is not None and name_column(table) in (None, *table.numbers(self._layout.decimal, gaps=True))

        return self._cached("one", file, look)

    def lists_cases(self, file: Path) -> bool:
        return self._cached("cases", file, lambda: is_case_table(file, os.listdir(file.parent), Layout()))

    def has_cases_or_times(self, file: Path) -> bool:
        def is_key(name: str) -> bool:
            return is_time(name) or (is_name_column(name) and name.lower() != "name")  # not a list of names and values

        return self._cached("keys", file, lambda: find_header(text_lines(file, only_head=True), 0, is_key) is not None)

    def _listing(self, folder: Path) -> list[Path]:
        return self._cached("listing", folder, lambda: side_files_in(folder))

    def _cached(self, what: str, path: Path, read: Callable[[], Value]) -> Value:
        with reading(path, "readable"):
            status = path.stat()
            version = status.st_mtime_ns, status.st_size
            if (what, path) not in self._known or self._known[what, path][0] != version:
                self._known[what, path] = version, read()
        value: Value = self._known[what, path][1]
        return value
