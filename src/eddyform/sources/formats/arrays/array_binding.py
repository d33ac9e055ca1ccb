"""Applying the plan to the arrays of one file, and checking them against each other."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from eddyform.core.errors import DataError, listed
from eddyform.sources.formats.arrays.array_layout import Plan, array_of, keys_of_regions
from eddyform.sources.formats.arrays.conventions import CELL_KEYS, PDEBENCH_TIMES
from eddyform.sources.formats.arrays.named_dimensions import labels_of
from eddyform.sources.formats.arrays.variables import Archive, Variable
from eddyform.sources.formats.arrays.views import Axes, Contents, View, all_views
from eddyform.sources.layout import GRID_AXES, Entry, Place, entries_of, entry_of, parse_axes


def bind(file: Path, archive: Archive, plan: Plan) -> Contents:
    layout = plan.layout

    def views_of(name: str, entry: Entry, known: dict[str, int], default_axes: Iterable[str] = ()) -> list[View]:
        views, defaults = [], iter(default_axes)
        for key in entry.keys_or(name):
            variable = array_of(file, archive, key)
            axes = _axes(plan, key, variable, entry.axes, next(defaults, "point"))
            views.append(View(file, key, variable, axes, known, entry.components))
        return views

    positions = views_of("pos", _positions_entry(archive, layout.positions), {}, GRID_AXES) if layout.positions else []
    known = _sizes(positions)
    fields = {name: views_of(name, entry, known) for name, entry in entries_of(layout.fields or []).items()}
    views = positions + all_views(fields)
    sizes = _sizes(views)
    parameters = {}
    for name, entry in entries_of(layout.parameters or []).items():
        # One that is absent may be in a parameter file, and is reported when the parameters are asked for.
        if all(key in archive for key in entry.keys_or(name)):
            axes = [_parameter_axes(archive[key], "case" in sizes) for key in entry.keys_or(name)]
            parameters[name] = views_of(name, entry, sizes, axes)
    scalars = all_views(parameters)
    times = _times(file, archive, plan, sizes)
    all_sizes = _sizes([*views, *scalars, *filter(None, [times])])
    cells = _cells(file, archive, plan, positions, sizes)
    contents = Contents(file, all_sizes, positions, fields, parameters, times, cells)
    contents.types.update({name: "scalar" for name in fields if fields[name][0].key in plan.convention.scalars})
    _check_space(contents, scalars)
    _check_cases(contents)
    _check_labels(file, archive, plan)
    used = {layout.times, layout.cells, *(view.key for view in (*views, *scalars)), *keys_of_regions(layout)}
    used |= {*plan.convention.silent, cells.key if cells else None}
    # What a further region does not read is the main one's to report.
    rest = [key for key in archive if key not in used and layout.role is None]
    rest = [key for key in rest if not (archive[key].is_attribute and "/" in key)]
    for why, keys in plan.convention.skipped.items():
        contents.unused[why] = [key for key in rest if key in keys]
        rest = [key for key in rest if key not in keys]
    contents.unused["not plain numbers"] = [key for key in rest if not archive[key].is_numeric]
    contents.unused["not among the fields or parameters"] = [key for key in rest if archive[key].is_numeric]
    return contents


def _positions_entry(archive: Archive, place: Place) -> Entry:
    """Adapt the entry to this file, which may store a mesh at rest once although the first file has it per frame."""
    entry = entry_of(place)
    variable = archive.get(entry.keys_or("pos")[0])
    if entry.axes == "time point component" and variable is not None and len(variable.shape) == 2:
        return replace(entry, axes="point component")
    return entry


def _axes(plan: Plan, key: str, variable: Variable, given: str | None, default: str) -> Axes:
    """Return the axes of a key, in the order in which this file has its dimensions."""
    axes = parse_axes(given) if given is not None else plan.convention.axes.get(key, parse_axes(default))
    planned, stored = plan.dimensions.get(key), variable.dimensions
    if planned is None or stored is None:
        return axes
    is_reordered = any(name in planned and planned[index : index + 1] != (name,) for index, name in enumerate(stored))
    if len(stored) == len(planned) and not is_reordered:  # though some may have been renamed
        return axes
    by_name = dict(zip(planned, axes, strict=False))
    return [by_name.get(name, []) for name in stored]


def _parameter_axes(variable: Variable, many_cases: bool) -> str:
    if not variable.is_numeric or variable.size == 1:
        return ""
    if not many_cases:
        return "component"
    return "case" if variable.is_vector else "case component"


def _times(file: Path, archive: Archive, plan: Plan, sizes: dict[str, int]) -> View | None:
    key = plan.layout.times
    if key is None or ("time" not in sizes and key not in plan.convention.axes):
        return None
    variable = array_of(file, archive, key)
    if key.endswith(PDEBENCH_TIMES) and variable.shape == (sizes.get("time", 0) + 1,):
        all_but_last = View(file, key, variable, "time", {}).read(0, slice(-1))[:, 0]
        return View(file, key, Variable(all_but_last), "time", {})
    default = "case time" if variable.size > max(variable.shape, default=1) else "time"
    return View(file, key, variable, _axes(plan, key, variable, None, default), {})


def _cells(file: Path, archive: Archive, plan: Plan, positions: list[View], sizes: dict[str, int]) -> View | None:
    """Return the cells that the layout names, or else triangles under one of the usual keys."""
    if (key := plan.layout.cells) is not None:
        return _cell_view(file, key, archive[key], sizes) if key in archive else None
    if plan.layout.role is not None or "point" not in sizes or sum(view.width for view in positions) < 2:
        return None
    for key, variable in archive.items():
        if key.rpartition("*/")[2] not in CELL_KEYS:
            continue
        # Four corners may be a quadrilateral or a tetrahedron, and a surface has about two triangles for each point.
        is_triangles = variable.dtype.kind in "iu" and len(variable.shape) in (2, 3) and variable.shape[-1] == 3
        is_repeated = len(variable.shape) == 3 and variable.shape[0] == sizes.get("time")
        if is_triangles and (len(variable.shape) == 2 or is_repeated) and 0 < variable.shape[-2] < 20 * sizes["point"]:
            view = _cell_view(file, key, variable, sizes)
            corners = view.read(0)
            if key not in keys_of_regions(plan.layout) and corners.min() >= 0 and corners.max() == sizes["point"] - 1:
                return view
    return None


def _cell_view(file: Path, key: str, variable: Variable, sizes: dict[str, int]) -> View:
    leading = [axis for axis in ("case", "time") if axis in sizes]
    if len(variable.shape) == 3 and len(leading) == 2:
        leading = [axis for axis in leading if sizes[axis] == variable.shape[0]][:1]
    leading = leading[: max(len(variable.shape) - 2, 0)]
    view = View(file, key, variable, " ".join([*leading, "point", "component"]), {})
    for axis in leading:
        if view.sizes[axis] != sizes[axis]:
            raise DataError(f"{view.label} must have length {sizes[axis]} along {axis}, or no such axis. Correct it.")
    return view


def _sizes(views: Iterable[View]) -> dict[str, int]:
    """Return the length of each axis but the components. All arrays must agree on them."""
    first: dict[str, View] = {}
    for view in views:
        for axis, size in view.sizes.items():
            earlier = first.setdefault(axis, view)
            if size == 0:
                raise DataError(f"{view.label} is empty. Write the file again, or move it away.")
            if axis != "component" and size != earlier.sizes[axis]:
                lengths = f"has length {size} along {axis}, but '{earlier.key}' has {earlier.sizes[axis]}"
                raise DataError(f"{view.label} {lengths}. Correct the file, or axes in the layout.")
    return {axis: view.sizes[axis] for axis, view in first.items() if axis != "component"}


def _check_space(contents: Contents, scalars: list[View]) -> None:
    if (dimensions := sum(view.width for view in contents.positions)) > 3:
        raise DataError(f"{contents.positions[0].label} gives {dimensions} coordinates, not 1 to 3. Check its axes.")
    for view in all_views(contents.fields):
        if not view.space or view.space != contents.space:
            raise DataError(f"{view.label} needs the axes {' '.join(contents.space) or 'point'}. Correct the layout.")
    for view in scalars:
        if view.space:
            raise DataError(f"{view.label} is a parameter, so its axes can only be case, time and component.")


def _check_cases(contents: Contents) -> None:
    """Refuse a layout under which each frame of the positions would be a case, with all frames of the fields."""
    if contents.sizes.get("case", 1) == 1 or any("case" in view.sizes for view in all_views(contents.fields)):
        return
    in_cases = [view for view in contents.positions if "case" in view.sizes]
    if in_cases and contents.sizes["case"] == contents.sizes.get("time"):
        problem = "has the axis case, but the fields have time in its place, so all cases would be copies of one"
        remedy = "If the positions are stored for each frame, write time for case. If not, give the fields case too."
        raise DataError(f"{in_cases[0].label} {problem}. {remedy}")


def _check_labels(file: Path, archive: Archive, plan: Plan) -> None:
    for key, labels in plan.convention.labels.items():
        if key in archive and (stored := labels_of(archive[key])) != labels:
            problem = f"'{key}' names the components {listed(stored)}, but in the first case {listed(labels)}"
            raise DataError(f"{file}: {problem}. Write them in one order.")
