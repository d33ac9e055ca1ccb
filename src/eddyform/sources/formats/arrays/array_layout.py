"""Completing a layout from the first file: by its convention if it has one, and otherwise by the shapes."""

from dataclasses import replace
from pathlib import Path

from eddyform.core.errors import DataError, listed, suggest
from eddyform.fields.types import MESH_DISPLACEMENT
from eddyform.sources.formats.arrays.archives import FIELD_PREFIX, HDF5_SUFFIXES, LONE_KEY, PARAMETER_PREFIX
from eddyform.sources.formats.arrays.array_plan import CELL_KEYS, POSITION_KEYS, TIME_KEYS, Convention, Plan
from eddyform.sources.formats.arrays.benchmarks import PDEBENCH_TIMES, recognised
from eddyform.sources.formats.arrays.named_dimensions import named_convention
from eddyform.sources.formats.arrays.variables import Archive, Variable
from eddyform.sources.formats.arrays.views import spelled
from eddyform.sources.layout import GRID_AXES, Entry, Layout, Place, entries_of, entry_of, keys_of, parse_axes

_PARAMETERS = ("params", "parameters")
_CONNECTIVITY = (*CELL_KEYS, "edges", "edge_index")
_MOST_COMPONENTS_BY_CHANCE = 9  # a parameter with more entries, and one for each frame, leaves no doubt


def named_axes(layout: Layout) -> set[str]:
    """Every axis that the layout mentions."""
    entries = [*entries_of(layout.fields or []).values(), *entries_of(layout.parameters or []).values()]
    entries.append(entry_of(layout.positions or "pos"))
    return {name for entry in entries for group in parse_axes(entry.axes or "") for name in group}


def complete(file: Path, archive: Archive, layout: Layout, targets_optional: bool) -> Plan:
    convention = _convention(file, archive, layout)
    own = convention or Convention()
    numeric = {key: each for key, each in archive.items() if each.is_numeric and _is_offered(key, each)}
    times = layout.times or own.times
    if times is None and own.parameters is None:
        times = next((key for key in (*TIME_KEYS, PDEBENCH_TIMES) if key in numeric and numeric[key].size > 1), None)
    layout = replace(layout, times=times)
    positions = _positions(file, archive, layout, convention)
    position_keys = positions.keys_or("pos") if positions else []

    taken = {times, layout.cells, *position_keys, *keys_of_regions(layout), *own.silent}
    free = {key: variable for key, variable in numeric.items() if key not in taken}
    scalars = [key for key, variable in free.items() if variable.size == 1 or key in _PARAMETERS]
    offered = (
        scalars if own.parameters is None else [key for key in own.parameters if key not in keys_of(layout.fields)]
    )
    parameters = _by_name(offered, PARAMETER_PREFIX) if layout.parameters is None else entries_of(layout.parameters)
    taken |= {*scalars, *keys_of(parameters)}
    candidates = {key: free[key] for key in free if key not in taken and key not in _CONNECTIVITY}

    points = _count_points(archive, positions)
    if layout.fields is None:
        fields = _by_name(_spatial(candidates, points), FIELD_PREFIX) if convention is None else dict(own.fields)
        fields = {name: entry for name, entry in fields.items() if not set(entry.keys_or(name)) & taken}
    else:
        fields = entries_of(layout.fields)
        if MESH_DISPLACEMENT not in archive and fields.get(MESH_DISPLACEMENT) == Entry():
            del fields[MESH_DISPLACEMENT]  # it follows from the positions
        if positions and not candidates:
            fields = {}
        elif targets_optional:
            fields = {name: entry for name, entry in fields.items() if set(entry.keys_or(name)) <= set(archive)}
    frames = archive[times].size if times in archive and _has_only_times(archive, candidates, times) else None
    whole: dict[str, Place] = {}
    for name, entry in fields.items():
        key = entry.keys_or(name)[0]
        if not entry.axes and key not in own.axes:
            entry = replace(entry, axes=_field_axes(file, key, array_of(file, archive, key), points, frames))
        whole[name] = entry
    layout = replace(layout, positions=positions, fields=whole)

    frames = _count_along("time", archive, layout, own)
    if layout.parameters is not None and frames:
        cases = _count_along("case", archive, layout, own)
        for name, entry in parameters.items():
            if not entry.axes and (key := entry.keys_or(name)[0]) in archive and key not in own.axes:
                parameters[name] = _over_time(file, key, archive[key], entry, (cases, frames))
    dimensions = {key: variable.dimensions for key, variable in archive.items() if variable.dimensions}
    layout = replace(layout, parameters=dict(parameters))
    return Plan(layout=layout, convention=own, dimensions=dimensions)


def keys_of_regions(layout: Layout) -> set[str | None]:
    keys: set[str | None] = set()
    for own in (layout.regions or {}).values():
        entries = entries_of(own.fields or []) | ({"": entry_of(own.positions)} if own.positions else {})
        keys |= {own.cells, *keys_of(entries)}
    return keys


def array_of(file: Path, archive: Archive, key: str) -> Variable:
    """The array of numbers that has this key."""
    if key not in archive:
        remedy = "Add it, or say under layout which arrays to read."
        raise DataError(f"{file} has no array '{key}'. It has {listed(archive) or 'none'}. {remedy}")
    if not archive[key].is_numeric:
        raise DataError(f"{file}: '{key}' holds {archive[key].dtype}, not real numbers. Save it as floats.")
    return archive[key]


def _convention(file: Path, archive: Archive, layout: Layout) -> Convention | None:
    has_positions = bool(layout.positions) or any(key in archive for key in POSITION_KEYS)
    is_hdf5 = file.suffix.lower() in HDF5_SUFFIXES
    # Any vector of HDF5 may be marked as a scale, without an array that uses it.
    has_names = any(len(each.dimensions or ()) >= (2 if is_hdf5 else 1) for each in archive.values())
    # In a plain HDF5 file, the layout or the default keys say all that there is to say, as they do in a .npz.
    is_described = has_positions or bool(named_axes(layout))
    if has_names and not (is_described and is_hdf5):
        return named_convention(file, archive, layout)
    is_group = any("*/" in key for key in archive)
    if not is_group and (named_axes(layout) or (has_positions and not layout.positions)):
        return None
    convention = recognised(file, archive)
    given = entry_of(layout.positions).keys_or("pos") if layout.positions else None
    return convention if convention and given in (None, convention.positions) else None


def _is_offered(key: str, variable: Variable) -> bool:
    """The attributes of a group are read unasked only where the group is the case."""
    group = key.rpartition("/")[0]
    return not (variable.is_attribute and group and "*" not in group.rpartition("/")[2])


def _by_name(keys: list[str], prefix: str) -> dict[str, Entry]:
    names = {key: key.rpartition("*")[2].partition("/")[2] if "*/" in key else key.removeprefix(prefix) for key in keys}
    return {name: Entry() if name == key else Entry(key=key) for key, name in names.items()}


def _positions(file: Path, archive: Archive, layout: Layout, convention: Convention | None) -> Entry | None:
    on_grid = bool(named_axes(layout) & set(GRID_AXES))
    if layout.positions is None and convention is not None:
        return Entry(key=convention.positions) if convention.positions else None
    if layout.positions is None and on_grid:
        return None
    key = next((key for name in POSITION_KEYS for key in archive if name in (key, key.partition("*/")[2])), None)
    if layout.positions is None and key is None:
        raise _without_positions(file, archive, layout)
    entry = entry_of(layout.positions or str(key))
    if list(archive) == [LONE_KEY]:
        entry = replace(entry, key=LONE_KEY)
    keys = entry.keys_or("pos")
    if keys[0] not in archive:
        raise DataError(f"{file} has no array '{keys[0]}' for layout.positions. {suggest(keys[0], archive)}")
    variable = array_of(file, archive, keys[0])
    shape = variable.shape
    if entry.axes or (convention and keys[0] in convention.axes):
        return entry
    if variable.is_vector:
        # Several arrays without axes stay so on a grid, where each runs along an axis of its own.
        return replace(entry, axes=("x" if len(keys) == 1 else None) if on_grid else "point")
    if len(shape) == 2 and (shape[1] <= 3 or entry.components):
        return replace(entry, axes="point component")
    if len(shape) in (3, 4) and shape[-1] <= 3 and not on_grid:
        leading = "case time" if len(shape) == 4 else _leading_axis(archive, layout, shape[0])
        return replace(entry, axes=f"{leading} point component")
    if len(shape) == 2 and shape[0] <= 3:
        remedy = f"For another order, write layout: {{positions: {{key: {keys[0]}, axes: component point}}}}."
    else:
        remedy = "Say in layout.positions what its axes are: case, time, component, and point or x, y, z."
    raise DataError(f"{file}: '{keys[0]}' has shape {shape}, not (points, 1 to 3). {remedy}")


def _leading_axis(archive: Archive, layout: Layout, length: int) -> str:
    """What the first of the three axes of the positions is. As for a field it is time, unless the fields have cases."""
    return "case" if _count_along("case", archive, layout, Convention()) == length else "time"


def _without_positions(file: Path, archive: Archive, layout: Layout) -> DataError:
    shapes = listed(f"{key} {variable.shape}" for key, variable in archive.items()) or "no arrays"
    remedy = "Name the coordinates in layout.positions, or give layout.fields the axes of a grid (docs/formats.md)."
    if "u" in archive and len(archive["u"].shape) == 4 and archive["u"].is_matrix:
        axes = "layout: {fields: {u: {axes: case x y time}}}"
        remedy += f" If u is (cases, x, y, times), as in the FNO benchmarks, write {axes}."
    return DataError(f"{file} has no array 'pos' of shape (points, dimensions). It has {shapes}. {remedy}")


def _count_points(archive: Archive, positions: Entry | None) -> int | None:
    if positions is None or ["point"] not in (axes := parse_axes(positions.axes or "")):
        return None
    variable = archive[positions.keys_or("pos")[0]]
    if len(axes) == 1 and variable.shape[:1] == (1,):  # a row vector
        return variable.size
    return variable.shape[axes.index(["point"])] if len(axes) <= len(variable.shape) else None


def _count_along(axis: str, archive: Archive, layout: Layout, convention: Convention) -> int | None:
    """The length of an axis, in the first field that has it."""
    for name, entry in entries_of(layout.fields or []).items():
        key = entry.keys_or(name)[0]
        axes = parse_axes(entry.axes) if entry.axes else convention.axes.get(key, [])
        if key in archive and [axis] in axes[: len(archive[key].shape)]:
            return archive[key].shape[axes.index([axis])]
    return None


def _spatial(candidates: Archive, points: int | None) -> list[str]:
    """The keys without those of quantities over time alone, such as a drag or a force."""
    frames = {each.shape[0] for each in candidates.values() if each.shape[1:2] == (points,)} - {points}
    frames |= {each.shape[1] for each in candidates.values() if each.is_matrix and each.shape[0] == points} - {points}

    def is_over_time(variable: Variable) -> bool:
        if variable.is_vector:
            return variable.size in frames
        shape = variable.shape
        return len(shape) == 2 and shape[0] in frames and shape[1] <= 3 and shape[1] != points

    return [key for key, variable in candidates.items() if not is_over_time(variable)]


def _has_only_times(archive: Archive, candidates: Archive, times: str) -> bool:
    """Whether nothing but the times themselves begins with an axis of their length."""
    frames = archive[times].size
    return all(each.is_vector or each.shape[:1] != (frames,) for each in candidates.values())


def _field_axes(file: Path, key: str, variable: Variable, points: int | None, unexplained_times: int | None) -> str:
    shape = variable.shape
    if variable.is_vector and variable.size == points:
        return "point"
    if shape == (points, unexplained_times) and shape[1] > 3:  # a matrix with a snapshot in each column
        return "point time"
    options = {2: ["point component", "time point"], 3: ["time point component"]}.get(len(shape), [])
    fitting = [axes for axes in options if shape[axes.split().index("point")] == points]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        choice = f"layout: {{fields: {{{key}: {{axes: ...}}}}}}"
        raise DataError(f"{file}: '{key}' of shape {shape} may be {' or '.join(fitting)}. Say which in {choice}.")
    shapes = f"not (N,), (N, C), (T, N) or (T, N, C) for N = {points} points" if points else "and no axes in the layout"
    remedy = "Correct the file, or list the fields to read in layout.fields, each with its axes (docs/formats.md)."
    raise DataError(f"{file}: '{key}' has shape {shape}, {shapes}. {remedy}")


def _over_time(file: Path, key: str, variable: Variable, entry: Entry, sizes: tuple[int | None, int]) -> Entry:
    """A parameter that the layout names, with a time axis if its shape has one. ``sizes`` are the cases and frames."""
    cases, frames = sizes
    shape = (variable.size,) if variable.is_vector else variable.shape
    if cases is not None and shape[:2] == (cases, frames):
        axes = [["case"], ["time"], ["component"]][: len(shape)]
    elif shape[:1] == (frames,) and frames != cases:
        axes = [["time"], ["component"]][: len(shape)]
    else:
        return entry
    if frames == 1 or key in _PARAMETERS or (entry.components and ["component"] not in axes):
        return entry
    if ["component"] in axes or frames > _MOST_COMPONENTS_BY_CHANCE:
        return replace(entry, axes=spelled(axes))
    over_time, constant = spelled(axes), spelled(axes).replace("time", "component")
    problem = f"the parameter '{key}' has as many entries as there are frames, so it may change in time or not"
    raise DataError(f"{file}: {problem}. Give it the axes '{over_time}' or '{constant}' in layout.parameters.")
