"""The files of parameters and results. They are asked for with every sample, and read again only when they change."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from eddyform.sources.case_rows import CaseRows, read_case_rows
from eddyform.sources.case_tables import is_case_table, is_name_column
from eddyform.sources.cases import side_files_in
from eddyform.sources.formats.tables.column_names import is_time
from eddyform.sources.formats.tables.table import text_lines
from eddyform.sources.formats.tables.table_headers import find_header
from eddyform.sources.layout import Layout, keys_of
from eddyform.sources.memory import Notices
from eddyform.sources.parameter_mapping import read_mapping
from eddyform.sources.reading import reading

Value = TypeVar("Value")


class SideFiles:
    def __init__(self, layout: Layout, notices: Notices) -> None:
        self._layout, self._notices = layout, notices
        self._known: dict[tuple[str, Path], tuple[tuple[int, int], Any]] = {}

    def called(self, folder: Path, name: str) -> list[Path]:
        """The file of a folder that has this name in any letter case, or none. The name in lower case wins."""
        if os.path.isfile(folder / name):
            return [folder / name]
        found = self._cached("listing", folder, lambda: side_files_in(folder))
        return [file for file in found if file.name.lower() == name and file.is_file()][:1]

    def mapping(self, file: Path) -> dict[str, np.ndarray]:
        named = keys_of(self._layout.parameters)
        return self._cached("mapping", file, lambda: read_mapping(file, named, self._notices))

    def rows(self, file: Path, are_results: bool) -> CaseRows:
        return self._cached(
            "rows", file, lambda: read_case_rows(file, self._layout, self._notices, are_results=are_results)
        )

    def lists_cases(self, file: Path) -> bool:
        return self._cached("cases", file, lambda: is_case_table(file, os.listdir(file.parent), Layout()))

    def has_cases_or_times(self, file: Path) -> bool:
        def look() -> bool:
            return find_header(text_lines(file, only_head=True), 0, is_key) is not None

        def is_key(name: str) -> bool:
            return is_time(name) or (is_name_column(name) and name.lower() != "name")  # not a list of names and values

        return self._cached("keys", file, look)

    def _cached(self, what: str, path: Path, read: Callable[[], Value]) -> Value:
        with reading(path, "readable"):
            status = path.stat()
            version = status.st_mtime_ns, status.st_size
            if (what, path) not in self._known or self._known[what, path][0] != version:
                self._known[what, path] = version, read()
        value: Value = self._known[what, path][1]
        return value
