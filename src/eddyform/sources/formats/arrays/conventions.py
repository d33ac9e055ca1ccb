"""What a file of arrays says of itself by the usual keys, or by shapes that leave no doubt.

Those are PDEBench's files, the FNO paper's, and plain grids.
"""

from dataclasses import dataclass, field
from pathlib import Path

from eddyform.sources.formats.arrays.variables import Archive
from eddyform.sources.formats.arrays.views import Axes
from eddyform.sources.layout import GRID_AXES, Entry, parse_axes

POSITION_KEYS = ("pos", "positions", "points", "coords", "coordinates", "array", "mesh_pos")
TIME_KEYS = ("time", "times", "t")
CELL_KEYS = ("cells", "triangles", "faces", "elements", "connectivity")
PDEBENCH_TIMES = "t-coordinate"
"""PDEBench's solvers write one time more than they write frames."""


@dataclass(frozen=True, kw_only=True)
class Convention:
    """What a file says of itself, by named dimensions or by being a known benchmark. The layout wins over it.

    Attributes:
        positions: The keys of the coordinates. A bare grid has none.
        fields: The fields that are read if the layout lists none.
        parameters: The keys of the parameters. None stands for all single numbers.
        axes: The axes of each key that the convention understands.
        scalars: The keys whose components are unrelated to the axes of space.
        labels: The names that an array of text gives to components, by its key.
        silent: The keys that only describe others, and are left out without a warning.
        skipped: The keys that could be fields, by the reason why they are not.
        sorts_axes: Whether the coordinates of a grid are put in ascending order.
    """

    positions: list[str] = field(default_factory=list)
    times: str | None = None
    fields: dict[str, Entry] = field(default_factory=dict)
    parameters: list[str] | None = None
    axes: dict[str, Axes] = field(default_factory=dict)
    scalars: tuple[str, ...] = ()
    labels: dict[str, list[str]] = field(default_factory=dict)
    silent: tuple[str, ...] = ()
    skipped: dict[str, list[str]] = field(default_factory=dict)
    sorts_axes: bool = False


def benchmark_convention(file: Path, archive: Archive) -> Convention | None:
    numeric = {key: array for key, array in archive.items() if array.is_numeric and not array.is_attribute}
    return _pdebench(numeric) or _pdebench_group(numeric) or _fno(file, numeric) or _coordinate_vectors(numeric)


def _pdebench(archive: Archive) -> Convention | None:
    """Recognise PDEBench (Takamoto et al., 2022): ``tensor``, or ``Vx`` and others, as (case, time, x, y, z)."""
    keys = [f"{axis}-coordinate" for axis in GRID_AXES]
    positions = [key for key in keys if key in archive and archive[key].size > 1]
    if not positions:
        return None
    grid, space = tuple(archive[key].size for key in positions), " ".join(GRID_AXES[: len(positions)])
    times = archive[PDEBENCH_TIMES].size if PDEBENCH_TIMES in archive else None
    axes = {key: [[axis]] for key, axis in zip(positions, GRID_AXES, strict=False)}
    for key, variable in archive.items():
        leading = variable.shape[: -len(grid)]
        if key.endswith("-coordinate") or variable.shape[-len(grid) :] != grid or not 1 <= len(leading) <= 2:
            continue
        if times is not None and leading[-1] in (times, times - 1):
            axes[key] = parse_axes(f"case time {space}" if len(leading) == 2 else f"time {space}")
        elif times is None and leading[1:] in ((), (1,)):  # Darcy flow
            axes[key] = parse_axes(f"case () {space}" if len(leading) == 2 else f"case {space}")
        else:
            return None
    fields = {key: Entry() for key in axes if key not in positions}
    velocity = [f"V{axis}" for axis in space.split()]
    if len(velocity) > 1 and set(velocity) <= set(fields):
        fields = {"V": Entry(key=velocity)} | {key: entry for key, entry in fields.items() if key not in velocity}
    flat = tuple(key for key in keys if key not in positions)
    time_key = PDEBENCH_TIMES if times else None
    return Convention(positions=positions, times=time_key, fields=fields, axes=axes, silent=flat)


def _pdebench_group(archive: Archive) -> Convention | None:
    """Recognise a group of PDEBench: ``data`` (time, x, y, quantity) beside ``grid/x``, ``grid/y`` and ``grid/t``."""
    group = next((key.removesuffix("/grid/x") for key in archive if key.endswith("/grid/x") and "*" in key), None)
    if group is None:
        return None
    positions = [key for axis in GRID_AXES if (key := f"{group}/grid/{axis}") in archive]
    data = f"{group}/data"
    fields = {"data": Entry(key=data)} if data in archive else {}
    times = f"{group}/grid/t" if f"{group}/grid/t" in archive else None
    axes = {key: [[axis]] for key, axis in zip(positions, GRID_AXES, strict=False)}
    axes[data] = parse_axes(" ".join(["time", *GRID_AXES[: len(positions)], "component"]))
    return Convention(positions=positions, times=times, fields=fields, axes=axes, scalars=(data,))


def _fno(file: Path, archive: Archive) -> Convention | None:
    """Recognise FNO's files (Li et al., 2021): ``a`` and ``u``, or ``coeff`` and ``sol``, with the case first."""
    shapes = {key: variable.shape for key, variable in archive.items()}
    start, is_matlab = shapes.get("a", ()), file.suffix.lower() == ".mat"
    if len(start) == 3 and "t" in archive and shapes.get("u") == (*start, archive["t"].size):
        axes = {"a": "case x y", "u": "case x y time"}
    elif not is_matlab or any(key in archive for key in (*TIME_KEYS, "x", "y")):
        return None
    elif len(start) == 2 and shapes.get("u") == start and not archive["a"].is_vector:
        axes = {"a": "case x", "u": "case x"}
    elif len(darcy := shapes.get("coeff", ())) == 3 and shapes.get("sol") == darcy and darcy[1] == darcy[2]:
        axes = {"coeff": "case x y", "sol": "case x y"}
    else:
        return None
    return Convention(fields={key: Entry() for key in axes}, axes={key: parse_axes(axes[key]) for key in axes})


def _coordinate_vectors(archive: Archive) -> Convention | None:
    """Recognise vectors such as ``x``, ``y`` and ``t`` whose lengths all differ, and so tell the other arrays' axes."""
    spellings = (("x", "lon", "longitude"), ("y", "lat", "latitude"), ("z",), TIME_KEYS)
    vectors = [key for key, variable in archive.items() if variable.is_vector and variable.size > 1]
    *space, times = (next((key for key in vectors if key.lower() in names), None) for names in spellings)
    positions = [key for key in space if key]
    axis_of = {archive[key].size: axis for key, axis in zip(positions, GRID_AXES, strict=False)}
    axis_of |= {archive[times].size: "time"} if times else {}
    if not positions or len(axis_of) != len(positions) + bool(times):
        return None
    axes = {key: [[axis]] for key, axis in zip(positions, GRID_AXES, strict=False)}
    for key, variable in archive.items():
        if key in (*positions, times) or variable.size == 1:
            continue
        names = [axis_of.get(length) for length in variable.shape if length > 1]
        if None in names or len(set(names)) < len(names):
            return None
        if set(names) >= set(GRID_AXES[: len(positions)]):
            axes[key] = [[axis_of[length]] if length > 1 else [] for length in variable.shape]
    fields = {key: Entry() for key in axes if key not in positions}
    return Convention(positions=positions, times=times, fields=fields, axes=axes) if fields else None
