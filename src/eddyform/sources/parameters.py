"""Case parameters and results from the files beside a simulation, for every format."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eddyform.core.errors import DataError, listed
from eddyform.sources.case_rows import CaseRows
from eddyform.sources.case_tables import comparable, number_in
from eddyform.sources.cases import PARAMETER_FILES, PARAMETER_TABLE, RESULTS_TABLE, case_name, is_folder
from eddyform.sources.fill_values import fill_value_problem, stands_for_nothing
from eddyform.sources.layout import Layout, entries_of, keys_of
from eddyform.sources.memory import Notices
from eddyform.sources.named_tables import family_of, kind_by_name
from eddyform.sources.side_files import SideFiles
from eddyform.sources.unit_agreement import in_common_unit

# The NACA digits that follow differ in number between cases, and the geometry says them.
_AIRFRANS = re.compile(r"airFoil2D_SST_(?P<inflow>\d+\.?\d*)_(?P<angle>-?\d+\.?\d*(?:e-\d+)?)(?:_-?\d+\.?\d*){3,4}")
_AIRFRANS_UNITS = {"inflow": "m/s", "angle": "deg"}


class _Row(NamedTuple):
    """What a table has for one case: ``name`` is what it calls the case, and ``keys`` the key of each column read."""

    table: CaseRows
    name: str | None
    keys: dict[str, str]


class ParameterFiles:
    """``parameters.json`` or ``.yaml`` in a case's folder, and the tables of parameters and results in or above it.

    The first table to be read decides the unit of each column, so ask for the ``units`` of the first case first.
    """

    def __init__(self, root: Path, layout: Layout, notices: Notices) -> None:
        self._root, self._layout, self._notices = Path(os.path.abspath(root)), layout, notices
        self._files = SideFiles(layout, notices)
        self._named = keys_of(layout.parameters)
        self._common_units: dict[tuple[str, str], str | None] = {}
        self._places_by_row: dict[tuple[Path, str], Path] = {}

    def paths(self, place: Path) -> list[Path]:
        """The files that may have parameters or results for the case in this file or folder."""
        place = Path(os.path.abspath(place))
        plain = [*self._tables(place, PARAMETER_TABLE), *self._mappings(place), *self._tables(place, RESULTS_TABLE)]
        return [*plain, *self._named_tables(place)]

    def units(self, case: str, place: Path) -> dict[str, str]:
        """The unit of each parameter for which the files of this case state one."""
        place = Path(os.path.abspath(place))
        stated: dict[str, str | None] = {}
        for table, _, keys in self._parameter_rows(case, place, required=False):
            stated |= {key: self._common_unit(table, column) for column, key in keys.items()}
        for path in self._mappings(place):
            stated |= dict.fromkeys(self._files.mapping(path))
        if _AIRFRANS.search(case) and (not stated or self._named):
            stated = _AIRFRANS_UNITS | stated
        if self._layout.parameters is not None:
            entries = entries_of(self._layout.parameters).items()
            stated = {name: stated.get(entry.keys_or(name)[0]) for name, entry in entries}
        return {name: unit for name, unit in stated.items() if unit}

    def results(self, case: str, place: Path) -> dict[str, float]:
        """The rows of the case in the tables of results, without their empty cells."""
        found: dict[str, float] = {}
        for row in self._result_rows(case, Path(os.path.abspath(place))):
            found |= self._under_keys(row, row.table.first(row.name))
        self._check_for_fill_values(place, "result", found)
        return {name: value for name, value in found.items() if math.isfinite(value)}

    def merged(
        self,
        case: str,
        place: Path,
        stored: Mapping[str, Any],
        time: Callable[[], float] | None = None,
        time_unit: str | None = None,
    ) -> dict[str, float]:
        """The parameters that the layout asks for. Those in the files win over those ``stored`` with the results.

        ``time`` gives that of the frame, in ``time_unit``. It is called only for a table with a row for each time.
        """
        written = self._written(case, Path(os.path.abspath(place)), time, time_unit)
        if (match := _AIRFRANS.search(case)) and (self._named or not written):
            written = {name: float(text) for name, text in match.groupdict().items() if name not in stored} | written
        found = {**stored, **written}
        if self._layout.parameters is not None:
            selected = {}
            for name, entry in entries_of(self._layout.parameters).items():
                keys = [key if key in written else comparable(key) for key in entry.keys_or(name)]
                if set(keys) <= set(written):
                    selected[name] = picked([written[key] for key in keys], entry.components)
                elif name in found:
                    selected[name] = found[name]
                else:
                    remedy = "Add it to the case or to a parameters.json, or correct layout.parameters."
                    raise DataError(f"{place} has no parameter '{keys[0]}'. It has {listed(found) or 'none'}. {remedy}")
            found = selected
        flat: dict[str, float] = {}
        for name, value in found.items():
            values = np.ravel(value)
            flat |= {name if len(values) == 1 else f"{name}_{i}": float(each) for i, each in enumerate(values)}
        if bad := [name for name, value in flat.items() if not math.isfinite(value)]:
            raise DataError(f"{place}: the parameter {bad[0]} of {case} is {flat[bad[0]]}. Give it a finite value.")
        self._check_for_fill_values(place, "parameter", flat)
        return flat

    def _check_for_fill_values(self, place: Path, kind: str, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            if stands_for_nothing(value) and not self._layout.accept_fill_values:
                raise DataError(f"{place}: {fill_value_problem(f'the {kind} {name}', value)}")

    def _written(self, case: str, place: Path, time: Callable[[], float] | None, unit: str | None) -> dict[str, Any]:
        written: dict[str, Any] = {}
        for row in self._parameter_rows(case, place, required=True):
            table, name = row.table, row.name
            if not table.varies(name):
                values = table.first(name)
            elif time is None:
                raise DataError(f"{table.file} has rows for several times, but {case} has no times. Keep one row.")
            else:
                if unit is None and table.time_unit not in (None, "s"):
                    problem = f"has its times in {table.time_unit}, but the frames of {case} state no unit"
                    raise DataError(f"{table.file} {problem}. Write the times as the frames have them, without a unit.")
                values = table.at(name, time(), unit)
            written |= self._under_keys(row, values)
        for path in self._mappings(place):
            written |= self._files.mapping(path)
        return written

    def _mappings(self, place: Path) -> list[Path]:
        folders = dict.fromkeys([*self._folders_within(place), place if is_folder(place) else place.parent])
        return [path for folder in folders for name in PARAMETER_FILES for path in self._files.called(folder, name)]

    def _folders_within(self, place: Path) -> list[Path]:
        """Return the folders between the root and a case, from the outside in."""
        return [folder for folder in reversed(place.parents) if self._root in folder.parents]

    def _folders(self, place: Path) -> list[Path]:
        """Return the folders whose tables may have the case. The further from the case, the earlier."""
        folder = place if is_folder(place) else place.parent
        root = self._root if is_folder(self._root) else folder
        return sorted({folder.parent, root, *self._folders_within(place), folder}, key=lambda path: len(path.parts))

    def _tables(self, place: Path, name: str) -> list[Path]:
        paths = [path for folder in self._folders(place) for path in self._files.called(folder, name)]
        if name == PARAMETER_TABLE:
            return paths
        return [path for path in paths if self._files.lists_cases(path) or self._is_own(path, place)]

    def _named_tables(self, place: Path) -> list[Path]:
        paths = [path for folder in self._folders(place) for path in self._files.named_tables(folder)]
        paths = [path for path in paths if not self._files.is_of_one_case(path) or self._is_own(path, place)]
        return sorted(paths, key=lambda path: (len(family_of(path)), family_of(path)))

    def _is_own(self, path: Path, place: Path) -> bool:
        """Tell whether a table that names no case is that of this one, by its folder or by its number."""
        if not self._files.is_of_one_case(path):
            return False
        number = number_in(path.stem)
        if path.parent == place or path.parent in self._folders_within(place):
            return number in (None, number_in(path.parent.name), number_in(case_name(place)))
        is_opened_alone = place == self._root and not is_folder(place)
        is_numbered_alike = number == number_in(case_name(place)) if number is not None else is_opened_alone
        return path.parent == place.parent and is_numbered_alike

    def _parameter_rows(self, case: str, place: Path, required: bool) -> Iterator[_Row]:
        """Yield the rows with parameters of a case. A later one wins."""
        tables_by_key: dict[str, CaseRows] = {}
        for table, name, keys in self._named_rows(case, place, required):
            keys = {column: key for column, key in keys.items() if self._is_parameter(table, column)}
            for key in keys.values():
                other = tables_by_key.setdefault(key, table).file
                if other != table.file and (
                    other.parent == table.file.parent or family_of(other) != family_of(table.file)
                ):
                    raise DataError(f"{other} and {table.file} both give {key} for {case}. Move one of them away.")
            yield _Row(table, name, keys)
        for path in self._tables(place, PARAMETER_TABLE):
            if path.parent == place and not (self._files.has_cases_or_times(path) or self._files.is_of_one_case(path)):
                forms = "one row under its header, a name and a number on each line, or a column 'time'"
                raise DataError(f"{path} does not give the parameters of one case. It needs {forms}.")
            table = self._files.rows(path, are_results=False)
            for name in self._names_in([table], case, place, required).values():
                yield _Row(table, name, {column: self._key(table, column) for column in table.values})

    def _result_rows(self, case: str, place: Path) -> Iterator[_Row]:
        """Yield the rows with results of a case. A name that two kinds of table use is told apart by the later's."""
        families_by_key: dict[str, str] = {}
        for table, name, keys in self._named_rows(case, place, required=False):
            family, results = family_of(table.file), {}
            for column, key in keys.items():
                if kind_by_name(table.file) != "parameters" and not self._is_parameter(table, column):
                    is_first = families_by_key.setdefault(key.lower(), family) == family
                    results[column] = key if is_first else f"{family}_{key}"
            yield _Row(table, name, results)
        for path in self._tables(place, RESULTS_TABLE):
            table = self._files.rows(path, are_results=True)
            for name in self._names_in([table], case, place, required=False).values():
                yield _Row(table, name, {column: column for column in table.values})

    def _named_rows(self, case: str, place: Path, required: bool) -> Iterator[_Row]:
        """Yield the rows of a case in tables of other names. Those of one family agree on how a column is spelled."""
        for _, paths in groupby(self._named_tables(place), family_of):
            tables = {path: self._files.rows(path, are_results=kind_by_name(path) != "parameters") for path in paths}
            is_needed = required and self._layout.parameters is None and kind_by_name(min(tables)) != "results"
            spellings: dict[str, str] = {}
            for path, name in self._names_in(list(tables.values()), case, place, is_needed).items():
                keys = {column: spellings.get(column.lower(), column) for column in tables[path].values}
                spellings = {column.lower(): column for column in keys} | spellings
                yield _Row(tables[path], name, keys)

    def _is_parameter(self, table: CaseRows, column: str) -> bool:
        if self._layout.parameters is not None:
            return column.lower() in map(str.lower, self._named)
        kind = kind_by_name(table.file)
        return kind == "parameters" or (kind == "mixed" and column in self._files.inputs_of(table))

    def _names_in(self, tables: list[CaseRows], case: str, place: Path, required: bool) -> dict[Path, str | None]:
        """Return what each of the ``tables`` that has the case calls it. If it is ``required``, one must have it."""
        found: dict[Path, str | None] = {}
        lacking = []
        for table in tables:
            folder = table.file.parent
            is_near, is_inside = folder in (place, place.parent, self._root), folder.is_relative_to(self._root)
            # From further up, a table can only mean the folder that the case's file is in.
            names = (case, place.name, case_name(place), place.stem) if is_near else (place.parent.name,)
            name = next((name for name in map(comparable, names) if name in table.rows), None)
            if name := name or self._name_by_number(table, case, place):
                found[table.file] = name
            elif None in table.rows and (is_near or is_inside):
                found[table.file] = None
            # A case that is opened alone may be a new one, which has merely been put beside the others.
            elif is_near and is_inside:
                lacking.append(table)
        if required and lacking and not found:
            is_accented = not (case + "".join(map(str, lacking[0].rows))).isascii()
            advice = " If it is there, save the table in the encoding UTF-8." if is_accented else ""
            raise DataError(
                f"{lacking[0].file} has no row for the case {case}. Add one, or move the case away.{advice}"
            )
        return found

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
        number, present = number_in(case_name(owner)), self._files.numbers_like(owner)
        if not is_inside and present[number or 0] > 1:  # a new case, which has been put beside the others
            return None
        name, remedy = rows.get(number), "Write the names of the cases in its first column."
        if any({other + shift for other in present} == rows.keys() for shift in (-1, 1)):
            raise DataError(f"{table.file} counts the cases from another number than their names do. {remedy}")
        if name and (other := self._places_by_row.setdefault((table.file, name), owner)) != owner:
            raise DataError(f"{table.file}: the row {name} may mean both {other} and {owner}. {remedy}")
        return name

    def _key(self, table: CaseRows, name: str) -> str:
        """The name of a column, or the earlier one if the layout asks for that."""
        earlier = table.columns[name].earlier_name
        return earlier if earlier in self._named else name

    def _common_unit(self, table: CaseRows, name: str) -> str | None:
        return self._common_units.setdefault((family_of(table.file), name), table.columns[name].unit)

    def _under_keys(self, row: _Row, values: Mapping[str, float]) -> dict[str, float]:
        """Return the ``values`` that are read of a row, in the units of the first case."""
        agreed = {}
        for column, key in row.keys.items():
            units = row.table.columns[column].unit, self._common_unit(row.table, column)
            value = np.array(values[column])
            agreed[key] = float(in_common_unit(value, *units, what=column, where=row.table.file, notices=self._notices))
        return agreed


def picked(values: list[Any], components: list[int] | None) -> np.ndarray:
    """Numbers and lists of them in a row, or the chosen ones among them."""
    row = np.concatenate([np.ravel(value) for value in values])
    if components and max(components) >= len(row):
        raise DataError(f"layout.parameters asks for component {max(components)} of {len(row)}. They count from 0.")
    return row[components] if components else row
