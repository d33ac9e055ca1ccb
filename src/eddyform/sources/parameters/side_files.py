"""The files of parameters and results. They are asked for with every sample, and read again only when they change."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.cases import PARAMETER_FILES, PARAMETER_TABLE, RESULTS_TABLE, case_name, is_folder, side_files_in
from eddyform.sources.formats.tables.column_names import is_time
from eddyform.sources.formats.tables.table import text_lines
from eddyform.sources.formats.tables.table_headers import find_header
from eddyform.sources.layout import Layout
from eddyform.sources.memory import LruCache, WarnOnce
from eddyform.sources.parameters.case_numbers import CaseRows, read_case_rows, read_mapping, read_one_case
from eddyform.sources.parameters.case_tables import (
    family_of,
    is_case_table,
    is_name_column,
    is_named_table,
    kind_by_name,
    name_column,
    normal_name,
    number_in,
    table_of_one_case,
)
from eddyform.sources.parameters.result_names import parameters_among
from eddyform.sources.reading import reading

Value = TypeVar("Value")


class SideFiles:
    """Finds and reads the files of the cases under ``root``. A place is a case's absolute file or folder."""

    def __init__(self, root: Path, layout: Layout, warn: WarnOnce) -> None:
        self._root, self._layout, self._warn = root, layout, warn
        self._places_by_row: dict[tuple[Path, str], Path] = {}
        self._last_folders: LruCache[list[Path]] = LruCache(1)  # one file may hold thousands of cases
        self._known: dict[tuple[str, Path], tuple[tuple[int, int], Any]] = {}

    def mappings(self, place: Path) -> list[Path]:
        folders = dict.fromkeys([*self._folders_within(place), place if is_folder(place) else place.parent])
        return [path for folder in folders for name in PARAMETER_FILES for path in self._called(folder, name)]

    def _folders_within(self, place: Path) -> list[Path]:
        """Return the folders strictly between the root and a case, from the outside in."""
        depth = len(place.parts) - len(self._root.parts)
        return list(place.parents[: depth - 1])[::-1] if depth > 1 and place.is_relative_to(self._root) else []

    def _folders(self, place: Path) -> list[Path]:
        """Return the folders whose tables may have the case, the furthest first."""

        def find() -> list[Path]:
            folder = place if is_folder(place) else place.parent
            root = self._root if is_folder(self._root) else folder
            return sorted({folder.parent, root, *self._folders_within(place), folder}, key=lambda path: len(path.parts))

        return self._last_folders.get(place, find)

    def tables(self, place: Path, name: str) -> list[Path]:
        paths = [path for folder in self._folders(place) for path in self._called(folder, name)]
        if name == PARAMETER_TABLE:
            return paths
        return [path for path in paths if self._lists_cases(path) or self._belongs_to(path, place)]

    def named_tables(self, place: Path) -> list[Path]:
        """Return the tables of other names, by family. Above the root, only a case that is opened alone has any."""
        folders = self._folders(place)
        if place != self._root:
            folders = [folder for folder in folders if folder.is_relative_to(self._root)]
        paths = [path for folder in folders for path in self._named_tables_in(folder)]
        paths = [path for path in paths if not self.is_of_one_case(path) or self._belongs_to(path, place)]
        return sorted(paths, key=lambda path: (len(family_of(path)), family_of(path)))

    def _belongs_to(self, path: Path, place: Path) -> bool:
        """Tell whether a table that names no case belongs to this case, by its folder or by its number."""
        if not self.is_of_one_case(path):
            return False
        number = number_in(path.stem)
        if path.parent == place or path.parent in self._folders_within(place):
            return number in (None, number_in(path.parent.name), number_in(case_name(place)))
        is_opened_alone = place == self._root and not is_folder(place)
        is_numbered_alike = number == number_in(case_name(place)) if number is not None else is_opened_alone
        return path.parent == place.parent and is_numbered_alike

    def names_in(self, tables: list[CaseRows], case: str, place: Path, required: bool) -> dict[Path, str | None]:
        """Return what each of the ``tables`` that has the case calls it. If it is ``required``, one must have it."""
        row_names: dict[Path, str | None] = {}
        lacking = []
        for table in tables:
            folder = table.file.parent
            is_near = folder in (place, place.parent, self._root)
            is_inside = folder.is_relative_to(self._root)
            # From further up, a table can only mean the folder that the case's file is in.
            names = (case, place.name, case_name(place), place.stem) if is_near else (place.parent.name,)
            name = next((name for name in map(normal_name, names) if name in table.rows), None)
            if name := name or self._name_by_number(table, case, place):
                row_names[table.file] = name
            elif None in table.rows and (is_near or is_inside):
                row_names[table.file] = None
            # A case that is opened alone may be a new one, which has merely been put beside the others.
            elif is_near and is_inside:
                lacking.append(table)
        if required and lacking and not row_names:
            problem = f"{lacking[0].file} has no row for the case {case}. Add one, or move the case away."
            is_accented = not (case + "".join(map(str, lacking[0].rows))).isascii()
            raise DataError(problem + (" If it is there, save the table in the encoding UTF-8." if is_accented else ""))
        return row_names

    def _name_by_number(self, table: CaseRows, case: str, place: Path) -> str | None:
        """Return the row 7 for ``run_7``, in a table that has only numbers for names."""
        rows, folder = table.names_by_number, table.file.parent
        if not rows or (place.is_file() and not case.endswith(case_name(place))):  # that file holds several cases
            return None
        if folder == place:
            return rows.get(number_in(place.name))
        below = [path for path in (place, *place.parents) if folder in path.parents]
        is_inside = folder.is_relative_to(self._root)
        numbered = [path for path in below if number_in(case_name(path)) is not None]
        if not numbered or not (is_inside or numbered[-1] == below[-1]):
            return None
        owner = numbered[0] if is_inside and number_in(case_name(numbered[0])) == number_in(case) else numbered[-1]
        number, present = number_in(case_name(owner)), self._numbers_like(owner)
        if not is_inside and present[number or 0] > 1:  # a new case, which has been put beside the others
            return None
        name = rows.get(number)
        remedy = "Write the names of the cases in its first column."
        if any({number + shift for number in present} == rows.keys() for shift in (-1, 1)):
            raise DataError(f"{table.file} counts the cases from another number than their names do. {remedy}")
        if name and (earlier := self._places_by_row.setdefault((table.file, name), owner)) != owner:
            raise DataError(f"{table.file}: the row {name} may mean both {earlier} and {owner}. {remedy}")
        return name

    def _called(self, folder: Path, name: str) -> list[Path]:
        """Return the file of a folder that has this name in any letter case, if any. The name in lower case wins."""
        if os.path.isfile(os.path.join(folder, name)):  # pathlib would triple the time
            return [folder / name]
        return [file for file in self._listing(folder) if file.name.lower() == name and file.is_file()][:1]

    def _named_tables_in(self, folder: Path) -> list[Path]:
        """Return the tables of a folder under other names than ``parameters.csv`` and ``results.csv``."""

        def find() -> list[Path]:
            names = os.listdir(folder) if self._listing(folder) else []
            tables = [file for file in self._listing(folder) if is_named_table(file, names)]
            for name in (PARAMETER_TABLE, RESULTS_TABLE):
                for plain in self._called(folder, name):  # beside it, a parameters_old.csv is not meant
                    alike = [file for file in tables if kind_by_name(file) == kind_by_name(plain)]
                    self._warn.skipped(folder, [file.name for file in alike if file != plain], f"{name} is read")
                    tables = [file for file in tables if file not in alike]
            return tables

        return self._cached("named", folder, find)

    def _numbers_like(self, place: Path) -> Counter[int]:
        """Count the numbers in the names of the folders, or of the files of one ending, beside a case."""

        def count() -> Counter[int]:
            paths = set(place.parent.iterdir()) - set(self._listing(place.parent))
            alike = [path for path in paths if (path.is_dir() if is_directory else path.suffix == place.suffix)]
            return Counter(number for path in alike if (number := number_in(case_name(path))) is not None)

        is_directory = place.is_dir()
        return self._cached("numbers" if is_directory else f"numbers in {place.suffix}", place.parent, count)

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
            table = None if self._lists_cases(file) else table_of_one_case(file)
            return table is not None and name_column(table) in (None, *table.numbers(self._layout.decimal, gaps=True))

        return self._cached("one", file, look)

    def _lists_cases(self, file: Path) -> bool:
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
