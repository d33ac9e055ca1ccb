"""What COMSOL adds to a table: lines above it such as ``% Dimension: 2``, and names such as ``T (K) @ t=0.5``."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.fields.units import converted
from eddyform.sources.formats.tables.table_headers import name_and_unit

_STATEMENT = re.compile(r'"?%\s*(dimension|nodes|length unit)"?[\s:,;|]+"?([^\s",;|]+)', re.IGNORECASE)
_SETTING = re.compile(
    r"([^\W\d][\w.]*)\s*=\s*([-+]?(?:\d+[.,]\d+|\d+\.?|\.\d+)(?:[eE][-+]?\d+)?)([^=]*?)(?:[,;]\s*|\s+|$)(?=[\w.]+\s*=|$)"
)


@dataclass(frozen=True)
class Solution:
    """The solution that a column is from.

    Attributes:
        quantity: The name of the column without its unit and the solution.
        settings: The values of the parameters of a sweep.
        units: The units of the settings, and the unit of the time under ``t``.
    """

    quantity: str
    unit: str | None
    time: float | None
    settings: dict[str, float]
    units: dict[str, str]


def statements_in(titles: Sequence[str]) -> dict[str, str]:
    """Return ``dimension``, ``nodes`` and ``length unit``, as far as the lines above a table state them."""
    return {match[1].lower(): match[2] for match in map(_STATEMENT.match, titles) if match}


def solutions_of(file: Path, names: Iterable[str]) -> dict[str, Solution]:
    """Return the solution of each column that names one. All must be of one point of a sweep, as a case is."""
    solutions = {name: solution for name in names if (solution := _solution(file, name))}
    first = next(iter(solutions), "")
    for name, solution in solutions.items():
        if solution.settings != solutions[first].settings or (solution.time is None) != (solutions[first].time is None):
            problem = f"'{first}' and '{name}' are of different solutions of a sweep, and so of different cases"
            raise DataError(f"{file}: {problem}. Export a file for each, or name one's columns in layout.fields.")
    # COMSOL writes each time in the unit that suits it, as in t=500 ms beside t=1 s.
    common = next((solution.units["t"] for solution in solutions.values() if "t" in solution.units), None)
    for name, solution in solutions.items():
        if solution.time is not None and common is not None:
            try:
                time = float(converted(np.array(solution.time), solution.units.get("t"), common))
            except ValueError as error:
                raise DataError(f"{file}: the time of '{name}' in {error}. Export all times in one unit.") from None
            solutions[name] = replace(solution, time=float(f"{time:.12g}"), units=solution.units | {"t": common})
    return solutions


def _solution(file: Path, name: str) -> Solution | None:
    quantity, _, label = name.partition("@")
    if not quantity or "=" not in label:
        return None
    stated = [("t" if key.lower() == "time" else key, number, unit) for key, number, unit in _SETTING.findall(label)]
    units = {key: unit.strip(" []()") for key, _, unit in stated if unit.strip()}
    if len(stated) != label.count("=") or not all(re.match(r"[^\W\d]|[°%]|1/", unit) for unit in units.values()):
        problem = f"'{name}' does not give a real number after each ="
        raise DataError(f"{file}: {problem}. Name the columns in layout.fields.")
    settings = {key: float(number.replace(",", ".")) for key, number, _ in stated}
    time = settings.pop("t", None)
    return Solution(*name_and_unit(quantity.strip()), time, settings, units)
