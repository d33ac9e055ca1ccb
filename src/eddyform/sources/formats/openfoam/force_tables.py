"""The forces that a case's own function objects have written."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from eddyform.core.errors import DataError
from eddyform.sources.formats.openfoam.constants import CaseSettings, number_in
from eddyform.sources.formats.openfoam.dictionary import Dictionary, Unexpandable, matches
from eddyform.sources.formats.openfoam.folders import time_names
from eddyform.sources.formats.openfoam.poly_mesh import Patch
from eddyform.sources.formats.openfoam.tokens import read_bytes
from eddyform.sources.source import SolverForce

_TABLE = re.compile(r"force(s?)(_[-+.\de]+)?\.dat")
_OTHER_AXES = {"coordinateSystem", "coordinateRotation", "rotation", "e1", "e3"}


def solver_forces(settings: CaseSettings, patches: Mapping[str, Patch], time: float) -> list[SolverForce]:
    """Return the force at ``time`` of each function object that sums ``p`` and the friction along the mesh's axes."""
    forces = []
    for name, function in settings.forces.items():
        if not _is_plain(function):
            continue
        with suppress(DataError, Unexpandable, ValueError):  # our forces do not depend on these tables
            tables = _tables(settings.case / "postProcessing" / settings.region / name)
            latest = next(((table, row) for table in tables if (row := _row_at(table, time))), None)
            if latest and (named := _named_patches(function, patches)):
                table, row = latest
                is_kinematic = (function.word("rho") or function.word("rhoName")) in ("rhoInf", "")
                force = SolverForce(
                    name=name,
                    file=str(table),
                    patches=named,
                    pressure=row[:3],
                    viscous=row[3:],
                    density=(is_kinematic and number_in(function, "rhoInf", "kg/m^3")) or 1.0,
                    reference_pressure=number_in(function, "pRef", "Pa") or 0.0,
                )
                forces.append(force)
    return forces


def _is_plain(function: Dictionary) -> bool:
    has_other_fields = any((function.word(name) or function.word(f"{name}Name") or name) != name for name in ("p", "U"))
    is_direct = function.word("directForceDensity") in ("yes", "true", "on")
    has_other_axes = bool(_OTHER_AXES & function.entries.keys())
    return function.word("type") in ("forces", "") and not (has_other_fields or is_direct or has_other_axes)


def _named_patches(function: Dictionary, patches: Mapping[str, Patch]) -> tuple[str, ...]:
    wanted = [word for word in function.words("patches") if word not in ("(", ")")]
    return tuple(
        name
        for name, patch in patches.items()
        if any(matches(word, known_as) for word in wanted for known_as in (name, *patch.groups))
    )


def _tables(folder: Path) -> Iterator[Path]:
    """Yield the tables, the latest start first. A solver that starts again from one time numbers its new table."""
    for start in reversed(time_names(folder) if folder.is_dir() else []):
        tables = [file for file in (folder / start).iterdir() if _TABLE.fullmatch(file.name)]
        yield from sorted(tables, key=lambda file: len(file.name), reverse=True)


def _row_at(table: Path, time: float) -> tuple[float, ...] | None:
    """Return the three components of the pressure force, and then the three of the friction."""
    # openfoam.com's force.dat has the total first. openfoam.org's forces.dat has none.
    first = 1 if table.name.startswith("forces") else 4
    for line in reversed(read_bytes(table).splitlines()):
        words = line.replace(b"(", b" ").replace(b")", b" ").split()
        if len(words) >= first + 6 and not line.startswith(b"#") and math.isclose(float(words[0]), time, rel_tol=1e-9):
            return tuple(map(float, words[first : first + 6]))
    return None
