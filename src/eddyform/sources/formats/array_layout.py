"""Give meaning to the arrays of a file, from a layout and from their shapes."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from eddyform.core.errors import DataError, listed, suggest
from eddyform.sources.formats.archives import LONE_KEY, Archive, is_numeric
from eddyform.sources.formats.views import Contents, View
from eddyform.sources.layout import GRID_AXES, Entry, Layout, Place, entries_of, entry_of, parse_axes

# Before the key of an array whose own name is taken, as when a field and a parameter are both called T.
FIELD_PREFIX, PARAMETER_PREFIX = "field:", "parameter:"
_POSITIONS = ("pos", "positions", "points", "coords", "coordinates", LONE_KEY)
_TIMES = ("time", "times", "t")
_PARAMETERS = ("params", "parameters")
_CONNECTIVITY = ("cells", "triangles", "faces", "elements", "connectivity", "edges", "edge_index")


def named_axes(layout: Layout) -> set[str]:
    """Every axis that the layout mentions."""
    entries = [*entries_of(layout.fields or []).values(), *entries_of(layout.parameters or []).values()]
    entries.append(entry_of(layout.positions or "pos"))
    return {name for entry in entries for group in parse_axes(entry.axes or "") for name in group}


def complete(file: Path, archive: Archive, layout: Layout, targets_optional: bool) -> Layout:
    """The layout with every key and axis spelled out, as this file suggests.

    The other files are held to it. So a field that one of them lacks is noticed, and a later case that happens to
    have as many frames as points is not ambiguous.
    """
    numeric = {key: array for key, array in archive.items() if is_numeric(array)}
    positions = _positions(file, archive, layout)
    views = _views(file, archive, "pos", positions, {}) if positions else []
    times = layout.times or next((key for key in _TIMES if key in numeric and _size(numeric[key]) > 1), None)
    taken = {times, layout.cells, *(view.key for view in views), *_keys_of_regions(layout)}
    free = {key: array for key, array in numeric.items() if key not in taken}
    scalars = [key for key, array in free.items() if _size(array) == 1 or key in _PARAMETERS]
    parameters = _by_name(scalars, PARAMETER_PREFIX) if layout.parameters is None else entries_of(layout.parameters)
    taken |= {*scalars, *(key for name, entry in parameters.items() for key in entry.keys_or(name))}
    candidates = [key for key in free if key not in taken and key not in _CONNECTIVITY]

    points = views[0].sizes.get("point") if views else None
    if layout.fields is None:
        # A quantity over time alone, such as the drag, is no field.
        frames = {free[key].shape[0] for key in candidates if free[key].shape[1:2] == (points,)} - {points}
        over_time = [key for key in candidates if len(shape := free[key].shape) == 1 and shape[0] in frames]
        fields = _by_name([key for key in candidates if key not in over_time], FIELD_PREFIX)
    else:
        fields = entries_of(layout.fields)
        if positions and not candidates:
            fields = {}
        elif targets_optional:
            fields = {name: entry for name, entry in fields.items() if set(entry.keys_or(name)) <= set(archive)}
    spelled: dict[str, Place] = {}
    for name, entry in fields.items():
        key = entry.keys_or(name)[0]
        spelled[name] = replace(entry, axes=entry.axes or _field_axes(file, key, _array(file, archive, key), points))
    return replace(layout, positions=positions, fields=spelled, parameters=dict(parameters), times=times)


def bind(file: Path, archive: Archive, layout: Layout) -> Contents:
    """The arrays of one file under a complete layout, checked against each other."""
    positions = _views(file, archive, "pos", entry_of(layout.positions), {}) if layout.positions else []
    if len(positions) > 1 and not entry_of(layout.positions or "pos").axes:
        positions = [
            View(file, view.key, archive[view.key], axis, {}) for view, axis in zip(positions, "xyz", strict=False)
        ]
    known = _sizes(positions)
    fields = {
        name: _views(file, archive, name, entry, known) for name, entry in entries_of(layout.fields or []).items()
    }
    views = [*positions, *(view for each in fields.values() for view in each)]
    sizes = _sizes(views)
    parameters = {}
    for name, entry in entries_of(layout.parameters or []).items():
        # One that is absent may be in a parameter file, and is reported when the parameters are asked for.
        if all(key in archive for key in entry.keys_or(name)):
            axes = entry.axes or _parameter_axes(archive[entry.keys_or(name)[0]], "case" in sizes)
            parameters[name] = _views(file, archive, name, replace(entry, axes=axes), sizes)
    times = cells = None
    if layout.times and "time" in sizes:
        array = _array(file, archive, layout.times)
        times = View(file, layout.times, array, "case time" if _size(array) > max(array.shape) else "time", {})
    if layout.cells and layout.cells in archive:
        cells = View(file, layout.cells, archive[layout.cells], "point component", {})
    scalars = [view for each in parameters.values() for view in each]
    contents = Contents(
        sizes=_sizes([*views, *scalars, *filter(None, [times])]),
        positions=positions,
        fields=fields,
        parameters=parameters,
        times=times,
        cells=cells,
    )
    _check_space(contents, scalars)
    used = {layout.times, layout.cells, *(view.key for view in (*views, *scalars)), *_keys_of_regions(layout)}
    # What a further region does not read is the main one's to report.
    rest = [key for key in archive if key not in used and layout.role is None]
    contents.unused["not plain numbers"] = [key for key in rest if not is_numeric(archive[key])]
    contents.unused["not among the fields or parameters"] = [key for key in rest if is_numeric(archive[key])]
    return contents


def _keys_of_regions(layout: Layout) -> set[str | None]:
    keys: set[str | None] = set()
    for own in (layout.regions or {}).values():
        entries = entries_of(own.fields or []) | ({"": entry_of(own.positions)} if own.positions else {})
        keys |= {own.cells, *(key for name, entry in entries.items() for key in entry.keys_or(name))}
    return keys


def _by_name(keys: list[str], prefix: str) -> dict[str, Entry]:
    return {key.removeprefix(prefix): Entry(key=key) if key.startswith(prefix) else Entry() for key in keys}


def _size(array: Any) -> int:
    return math.prod(array.shape)


def _array(file: Path, archive: Archive, key: str) -> Any:
    if key not in archive:
        remedy = "Add it, or say under layout which arrays to read."
        raise DataError(f"{file} has no array '{key}'. It has {listed(archive) or 'none'}. {remedy}")
    if not is_numeric(archive[key]):
        raise DataError(f"{file}: '{key}' holds {archive[key].dtype}, not real numbers. Save it as floats.")
    return archive[key]


def _views(file: Path, archive: Archive, name: str, entry: Entry, known: dict[str, int]) -> list[View]:
    axes = "point" if entry.axes is None else entry.axes
    return [View(file, key, _array(file, archive, key), axes, known, entry.components) for key in entry.keys_or(name)]


def _positions(file: Path, archive: Archive, layout: Layout) -> Entry | None:
    on_grid = bool(named_axes(layout) & set(GRID_AXES))
    if layout.positions is None and on_grid:
        return None
    key = next((key for key in _POSITIONS if key in archive), None)
    if layout.positions is None and key is None:
        shapes = listed(f"{key} {tuple(array.shape or ())}" for key, array in archive.items()) or "no arrays"
        remedy = "Name the coordinates in layout.positions, or give layout.fields the axes of a grid (docs/formats.md)."
        raise DataError(f"{file} has no array 'pos' of shape (points, dimensions). It has {shapes}. {remedy}")
    entry = entry_of(layout.positions or str(key))
    if list(archive) == [LONE_KEY]:
        entry = replace(entry, key=LONE_KEY)
    keys = entry.keys_or("pos")
    if keys[0] not in archive:
        raise DataError(f"{file} has no array '{keys[0]}' for layout.positions. {suggest(keys[0], archive)}")
    shape = tuple(_array(file, archive, keys[0]).shape)
    if entry.axes:
        return entry
    if len(shape) == 1:
        # Several arrays without axes stay so on a grid, where each runs along an axis of its own.
        return replace(entry, axes=("x" if len(keys) == 1 else None) if on_grid else "point")
    if len(shape) == 2 and (shape[1] <= 3 or entry.components):
        return replace(entry, axes="point component")
    axes = "component point" if len(shape) == 2 else "case point component"
    remedy = f"For another order, write layout: {{positions: {{key: {keys[0]}, axes: {axes}}}}}."
    moving = " A mesh that moves cannot be read." if len(shape) == 3 else ""
    raise DataError(f"{file}: '{keys[0]}' has shape {shape}, not (points, 1 to 3).{moving} {remedy}")


def _field_axes(file: Path, key: str, array: Any, points: int | None) -> str:
    shape = tuple(array.shape)
    options = {1: ["point"], 2: ["point component", "time point"], 3: ["time point component"]}.get(len(shape), [])
    fitting = [axes for axes in options if shape[axes.split().index("point")] == points]
    if len(fitting) == 1:
        return fitting[0]
    example = f"layout: {{fields: {{{key}: {{axes: time point}}}}}}"
    if fitting:
        raise DataError(f"{file}: '{key}' of shape {shape} may be {' or '.join(fitting)}. Say which: {example}.")
    shapes = f"not (N,), (N, C), (T, N) or (T, N, C) for N = {points} points" if points else "and no axes in the layout"
    remedy = f"Correct the file, or list the fields to read with their axes, as in {example}."
    raise DataError(f"{file}: '{key}' has shape {shape}, {shapes}. {remedy}")


def _parameter_axes(array: Any, many_cases: bool) -> str:
    if not is_numeric(array) or _size(array) == 1:
        return ""
    return " ".join(["case", "component"][: len(array.shape)]) if many_cases else "component"


def _sizes(views: Iterable[View]) -> dict[str, int]:
    """The length of each axis but the components, on which all arrays must agree."""
    first: dict[str, View] = {}
    for view in views:
        for axis, size in view.sizes.items():
            other = first.setdefault(axis, view)
            if size == 0:
                raise DataError(f"{view.label} is empty. Write the file again, or move it away.")
            if axis != "component" and size != other.sizes[axis]:
                lengths = f"has length {size} along {axis}, but '{other.key}' has {other.sizes[axis]}"
                raise DataError(f"{view.label} {lengths}. Correct the file, or axes in the layout.")
    return {axis: view.sizes[axis] for axis, view in first.items() if axis != "component"}


def _check_space(contents: Contents, scalars: list[View]) -> None:
    for view in contents.positions:
        if "time" in view.sizes:
            raise DataError(f"{view.label} has a time axis. A mesh that moves cannot be read; resample onto one mesh.")
    if (dimensions := sum(view.width for view in contents.positions)) > 3:
        raise DataError(f"{contents.positions[0].label} gives {dimensions} coordinates, not 1 to 3. Check its axes.")
    for view in (view for views in contents.fields.values() for view in views):
        if not view.space or view.space != contents.space:
            raise DataError(f"{view.label} needs the axes {' '.join(contents.space) or 'point'}. Correct the layout.")
    for view in scalars:
        if view.space or "time" in view.sizes:
            raise DataError(f"{view.label} is a parameter, so its axes can only be case and component.")
