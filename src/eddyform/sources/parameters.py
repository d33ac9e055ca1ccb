"""Case parameters from the files beside a simulation, for every format."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from eddyform.core.errors import DataError, listed
from eddyform.core.text import decode_text
from eddyform.sources.cases import PARAMETER_FILES, PARAMETER_TABLE
from eddyform.sources.formats.tables import read_table
from eddyform.sources.layout import Layout, entries_of
from eddyform.sources.memory import Notices, Recent
from eddyform.sources.reading import reading
from eddyform.sources.registry import format_of

_NAME_COLUMNS = ("case", "name", "file", "folder", "id")
Rows = dict[str, dict[str, float]]


class ParameterFiles:
    """``parameters.json`` or ``.yaml`` in a case's folder, and ``parameters.csv`` beside the cases."""

    def __init__(self, root: Path, layout: Layout, notices: Notices) -> None:
        self._root, self._layout, self._notices = Path(os.path.abspath(root)), layout, notices
        self._tables: Recent[Rows] = Recent(4)

    def paths(self, place: Path) -> list[Path]:
        """The files, existing or not, that may have parameters for the case in this file or folder."""
        place = Path(os.path.abspath(place))
        folder = place if place.is_dir() else place.parent
        table_folders = dict.fromkeys([folder.parent, self._root if self._root.is_dir() else folder, place.parent])
        return [*(each / PARAMETER_TABLE for each in table_folders), *(folder / name for name in PARAMETER_FILES)]

    def units(self, case: str, place: Path) -> dict[str, str]:
        """The unit of each parameter for which the files of this case state one."""
        return {}

    def results(self, case: str, place: Path) -> dict[str, float]:
        return {}

    def merged(
        self, case: str, place: Path, stored: Mapping[str, Any], time: Callable[[], float] | None = None
    ) -> dict[str, float]:
        """The parameters that the layout asks for. Those in the files win over those ``stored`` with the results."""
        written: dict[str, Any] = {}
        for path in filter(Path.exists, self.paths(place)):
            written |= self._row(path, case, place) if path.name == PARAMETER_TABLE else self._mapping(path)
        found = {**stored, **written}
        if self._layout.parameters is not None:
            selected = {}
            for name, entry in entries_of(self._layout.parameters).items():
                keys = entry.keys_or(name)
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

    def _mapping(self, path: Path) -> dict[str, np.ndarray]:
        with reading(path, "valid JSON or YAML"):
            # JSON is YAML, but for the tabs that may indent it.
            values = yaml.safe_load(decode_text(path.read_bytes()).expandtabs(2))
        if not isinstance(values, dict):
            raise DataError(f'{path} must map names to numbers, as in {{"velocity": 0.5}}.')
        numbers = {}
        for name, value in values.items():
            try:
                # By way of float(), because YAML 1.1 takes 1e-5 for text.
                numbers[str(name)] = np.array([float(each) for each in (value if isinstance(value, list) else [value])])
            except OverflowError:
                raise DataError(f"{path}: {name} is beyond 1.8e308, the largest number. Correct it.") from None
            except (TypeError, ValueError):
                self._notices.skipped(path, [str(name)], "not a number")
        return numbers

    def _row(self, path: Path, case: str, place: Path) -> dict[str, float]:
        rows = self._tables.get(path, lambda: self._table(path))
        place = Path(os.path.abspath(place))
        near = path.parent in (place.parent, self._root)
        # From further up, a table can only mean the folder that the case's file is in.
        names = (case, place.name, place.stem) if near else (place.parent.name,)
        if name := next((name for name in names if name in rows), None):
            return rows[name]
        # A case that is opened alone may be a new one, which has merely been put beside the others.
        if not near or not path.is_relative_to(self._root):
            return {}
        raise DataError(f"{path} has no row for the case {case}. Add one, or move the case away.")

    def _table(self, path: Path) -> Rows:
        table = read_table(path, lambda name: name.lower() in _NAME_COLUMNS, "the cases. Call their column 'case'.")
        key = next(name for wanted in _NAME_COLUMNS for name in table.columns if name.lower() == wanted)
        numbers = table.numbers(self._layout.decimal, without=key)
        self._notices.skipped(path, [name for name in table.columns if name not in (key, *numbers)], "not numbers")
        rows: Rows = {}
        for row, name in enumerate(table.columns[key]):
            name = Path(name).stem if format_of(Path(name)) else name
            if name in rows:
                raise DataError(f"{path}, line {table.lines[row]}: {name} has a row already. Remove one of the two.")
            rows[name] = {column: float(values[row]) for column, values in numbers.items()}
        return rows


def picked(values: list[Any], components: list[int] | None) -> np.ndarray:
    """Numbers and lists of them in a row, or the chosen ones among them."""
    row = np.concatenate([np.ravel(value) for value in values])
    if components and max(components) >= len(row):
        raise DataError(f"layout.parameters asks for component {max(components)} of {len(row)}. They count from 0.")
    return row[components] if components else row
