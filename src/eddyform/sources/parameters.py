"""Case parameters and results from the files beside a simulation, for every format."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError, listed
from eddyform.sources.case_rows import CaseRows
from eddyform.sources.case_tables import comparable
from eddyform.sources.cases import PARAMETER_FILES, PARAMETER_TABLE, RESULTS_TABLE, case_name, is_folder
from eddyform.sources.layout import Layout, entries_of, keys_of
from eddyform.sources.memory import Notices
from eddyform.sources.side_files import SideFiles
from eddyform.sources.unit_agreement import in_common_unit

# The NACA digits that follow differ in number between cases, and the geometry says them.
_AIRFRANS = re.compile(r"airFoil2D_SST_(?P<inflow>\d+\.?\d*)_(?P<angle>-?\d+\.?\d*(?:e-\d+)?)(?:_-?\d+\.?\d*){3,4}")
_AIRFRANS_UNITS = {"inflow": "m/s", "angle": "deg"}


class ParameterFiles:
    """``parameters.json`` or ``.yaml`` in a case's folder, and ``parameters.csv`` and ``results.csv`` beside the cases.

    The first table to be read decides the unit of each column, so ask for the ``units`` of the first case first.
    """

    def __init__(self, root: Path, layout: Layout, notices: Notices) -> None:
        self._root, self._layout, self._notices = Path(os.path.abspath(root)), layout, notices
        self._files = SideFiles(layout, notices)
        self._named = keys_of(layout.parameters)
        self._common_units: dict[tuple[str, str], str | None] = {}

    def paths(self, place: Path) -> list[Path]:
        """The files that may have parameters or results for the case in this file or folder."""
        place = Path(os.path.abspath(place))
        return [*self._tables(place, PARAMETER_TABLE), *self._mappings(place), *self._tables(place, RESULTS_TABLE)]

    def units(self, case: str, place: Path) -> dict[str, str]:
        """The unit of each parameter for which the files of this case state one."""
        place = Path(os.path.abspath(place))
        stated: dict[str, str | None] = {}
        for table, _ in self._rows(case, place, PARAMETER_TABLE, required=False):
            stated |= {self._key(table, name): self._common_unit(table, name) for name in table.values}
        for path in self._mappings(place):
            stated |= dict.fromkeys(self._files.mapping(path))
        if _AIRFRANS.search(case) and (not stated or self._named):
            stated = _AIRFRANS_UNITS | stated
        if self._layout.parameters is not None:
            entries = entries_of(self._layout.parameters).items()
            stated = {name: stated.get(entry.keys_or(name)[0]) for name, entry in entries}
        return {name: unit for name, unit in stated.items() if unit}

    def results(self, case: str, place: Path) -> dict[str, float]:
        """The row of the case in ``results.csv``, without its empty cells."""
        found: dict[str, float] = {}
        for table, name in self._rows(case, Path(os.path.abspath(place)), RESULTS_TABLE, required=False):
            found |= self._in_common_units(table, table.first(name))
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
        return flat

    def _written(self, case: str, place: Path, time: Callable[[], float] | None, unit: str | None) -> dict[str, Any]:
        written: dict[str, Any] = {}
        for table, name in self._rows(case, place, PARAMETER_TABLE, required=True):
            if not table.varies(name):
                values = table.first(name)
            elif time is None:
                raise DataError(f"{table.file} has rows for several times, but {case} has no times. Keep one row.")
            else:
                if unit is None and table.time_unit not in (None, "s"):
                    self._notices.once(table.file, f"the times of the frames are taken to be in {table.time_unit} too")
                values = table.at(name, time(), unit)
            written |= {self._key(table, key): value for key, value in self._in_common_units(table, values).items()}
        for path in self._mappings(place):
            written |= self._files.mapping(path)
        return written

    def _mappings(self, place: Path) -> list[Path]:
        folder = place if is_folder(place) else place.parent
        return [path for name in PARAMETER_FILES for path in self._files.called(folder, name)]

    def _tables(self, place: Path, name: str) -> list[Path]:
        """The further from the case, the earlier."""
        folder = place if is_folder(place) else place.parent
        folders = dict.fromkeys([folder.parent, self._root if is_folder(self._root) else folder, place.parent, folder])
        paths = [path for each in folders for path in self._files.called(each, name)]
        return [path for path in paths if name == PARAMETER_TABLE or self._files.lists_cases(path)]

    def _rows(self, case: str, place: Path, kind: str, required: bool) -> Iterator[tuple[CaseRows, str | None]]:
        """Each table that has the case, and what it calls the case."""
        for path in self._tables(place, kind):
            is_own, is_inside = path.parent == place, path.is_relative_to(self._root)
            is_near = is_own or path.parent in (place.parent, self._root)
            if is_own and not self._files.has_cases_or_times(path):
                self._notices.skipped(path.parent, [path.name], "it has neither a column 'case' nor a column 'time'")
                continue
            table = self._files.rows(path, are_results=kind == RESULTS_TABLE)
            # From further up, a table can only mean the folder that the case's file is in.
            names = (case, place.name, case_name(place), place.stem) if is_near else (place.parent.name,)
            if name := next((name for name in map(comparable, names) if name in table.rows), None):
                yield table, name
            elif None in table.rows and (is_near or is_inside):
                yield table, None
            # A case that is opened alone may be a new one, which has merely been put beside the others.
            elif required and is_near and is_inside:
                is_accented = not (case + "".join(map(str, table.rows))).isascii()
                advice = " If it is there, save the table in the encoding UTF-8." if is_accented else ""
                raise DataError(f"{path} has no row for the case {case}. Add one, or move the case away.{advice}")

    def _key(self, table: CaseRows, name: str) -> str:
        """The name of a column, or the earlier one if the layout asks for that."""
        earlier = table.columns[name].earlier_name
        return earlier if earlier in self._named else name

    def _common_unit(self, table: CaseRows, name: str) -> str | None:
        return self._common_units.setdefault((table.file.name.lower(), name), table.columns[name].unit)

    def _in_common_units(self, table: CaseRows, values: Mapping[str, float]) -> dict[str, float]:
        agreed = {}
        for name, value in values.items():
            units = table.columns[name].unit, self._common_unit(table, name)
            agreed[name] = float(
                in_common_unit(np.array(value), *units, what=name, where=table.file, notices=self._notices)
            )
        return agreed


def picked(values: list[Any], components: list[int] | None) -> np.ndarray:
    """Numbers and lists of them in a row, or the chosen ones among them."""
    row = np.concatenate([np.ravel(value) for value in values])
    if components and max(components) >= len(row):
        raise DataError(f"layout.parameters asks for component {max(components)} of {len(row)}. They count from 0.")
    return row[components] if components else row
