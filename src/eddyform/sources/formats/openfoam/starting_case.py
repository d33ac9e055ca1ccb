"""A copy of a case from which the solver starts with other values in its cells."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.sources.formats.openfoam.field_file import FieldFile, read_field
from eddyform.sources.formats.openfoam.folders import (
    BEFORE_A_RUN,
    file_names,
    find_roots,
    has_fields,
    main_region,
    may_be_field,
    time_names,
)
from eddyform.sources.formats.openfoam.tokens import Encoding, on_disk, read_bytes

_OF_EARLIER_RUNS = ("processor*", "postProcessing", "VTK", "dynamicCode", "log", "log.*", "*.log")
# The solver would take these up, and they belong to the values that are replaced.
_OF_THE_OLD_FIELDS = ("phi", "phi.gz", "*_0", "*_0.gz", "uniform")
# A later entry replaces an earlier one, and a macro takes the value that an entry has where the macro stands.
_EXPLANATION = b"\n// Predicted. The boundary conditions above keep the value that $internalField had there.\n"
_TIME_DIGITS = 13  # fewer than a double has, so that a sum of steps is named without its rounding


class StartingCase:
    """A case that is to be copied. One whose copy could not be started is refused.

    Attributes:
        fields: The fields of its first time, which has the boundary conditions as they were written.
    """

    def __init__(self, case: Path) -> None:
        if find_roots(case) != [case]:
            remedy = "Run reconstructPar, or give the case as it was before decomposePar."
            raise DataError(f"{case} is decomposed, so its cells have another order than the solver's. {remedy}")
        self._case, self._region, self._times = case, main_region([case]), time_names(case)
        # Where a run has left only its last times, the template is nearer to what the user wrote.
        candidates = [*(name for name in self._times if float(name) == 0), *BEFORE_A_RUN, *self._times]
        if (first := next((name for name in candidates if has_fields(case / name / self._region)), None)) is None:
            raise DataError(f"{case} has no fields, and so no boundary conditions to keep. Add its folder 0.")
        if any((case / time / self._region / "polyMesh").is_dir() for time in self._times):
            remedy = "Run the mesher with -overwrite, or give the case before it has moved."
            raise DataError(f"{case} has a mesh in a time folder, which the copy would lose. {remedy}")
        self._first, folder = first, case / first / self._region
        files = {name: read_field(folder / name, case) for name in file_names(folder) if may_be_field(name)}
        self.fields: dict[str, FieldFile] = {name: field for name, field in files.items() if field}

    def write(self, copy: Path, time: float, values: Mapping[str, np.ndarray]) -> None:
        """Write the new folder ``copy``, with ``values`` [cells, 1] or [cells, 3] for some of the ``fields``."""
        left_out = shutil.ignore_patterns(*_OF_EARLIER_RUNS, *self._times, *BEFORE_A_RUN)
        _copy(self._case, copy, lambda folder, names: left_out(folder, names) if Path(folder) == self._case else ())
        start = copy / f"{time:.{_TIME_DIGITS}g}"
        _copy(self._case / self._first, start, shutil.ignore_patterns(*_OF_THE_OLD_FIELDS))
        for name, rows in values.items():
            file = start / self._region / name
            raw = read_bytes(file)
            on_disk(file).unlink()
            file.write_bytes(raw + _EXPLANATION + _entry(self.fields[name], rows, Encoding.of(raw)))
        with (copy / "system/controlDict").open("ab") as control:
            control.write(b"\n// From the prediction.\nstartFrom latestTime;\n")


def _copy(source: Path, target: Path, ignore: Callable[[str, list[str]], Iterable[str]]) -> None:
    """Copy a folder, following links and making everything writable, since the solver is to run there."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        # ignore_dangling_symlinks would look for the end of a relative link from the working directory.
        return [*ignore(folder, names), *(name for name in names if not Path(folder, name).exists())]

    shutil.copytree(source, target, ignore=left_out, copy_function=shutil.copy)
    for path in (target, *target.rglob("*")):
        path.chmod(path.stat().st_mode | 0o200)


def _entry(field: FieldFile, rows: np.ndarray, encoding: Encoding) -> bytes:
    if encoding.is_binary:
        numbers = rows.astype(f"<f{encoding.scalar_bits // 8}").tobytes()
    else:
        line = "%.12g\n" if field.kind == "scalar" else "(%.12g %.12g %.12g)\n"
        numbers = ("\n" + line * len(rows) % tuple(rows.ravel())).encode()
    keyword = "internalField" if field.has_boundary else "value"
    return f"{keyword} nonuniform List<{field.kind}>\n{len(rows)}\n(".encode() + numbers + b");\n"
