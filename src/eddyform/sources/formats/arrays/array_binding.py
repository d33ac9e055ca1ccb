"""The arrays of one file under the plan for all, checked against each other."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from eddyform.core.errors import DataError, listed
from eddyform.sources.formats.arrays.array_layout import array_of, keys_of_regions
from eddyform.sources.formats.arrays.array_plan import CELL_KEYS, Plan
from eddyform.sources.formats.arrays.benchmarks import PDEBENCH_TIMES
from eddyform.sources.formats.arrays.dimension_roles import labels_of
from eddyform.sources.formats.arrays.variables import Archive, Variable
from eddyform.sources.formats.arrays.views import Axes, Contents, View
from eddyform.sources.layout import GRID_AXES, Entry, Place, entries_of, entry_of, parse_axes


def bind(file: Path, archive: Archive, plan: Plan) -> Contents:
    layout = plan.layout

    def views_of(name: str, entry: Entry, known: dict[str, int], otherwise: Iterable[str] = ()) -> list[View]:
        found, defaults = [], iter(otherwise)
        for key in entry.keys_or(name):
            variable = array_of(file, archive, key)
            axes = _axes(plan, key, variable, entry.axes, next(defaults, "point"))
            found.append(View(file, key, variable, axes, known, entry.components))
        return found

    positions = views_of("pos", _own_positions(archive, layout.positions), {}, GRID_AXES) if layout.positions else []
    known = _sizes(positions)
    fields = {name: views_of(name, entry, known) for name, entry in entries_of(layout.fields or []).items()}
    views = [*positions, *(view for each in fields.values() for view in each)]
    sizes = _sizes(views)
    parameters = {}
    for name, entry in entries_of(layout.parameters or []).items():
        # One that is absent may be in a parameter file, and is reported when the parameters are asked for.
        if all(key in archive for key in entry.keys_or(name)):
            axes = [_parameter_axes(archive[key], "case" in sizes) for key in entry.keys_or(name)]
            parameters[name] = views_of(name, entry, sizes, axes)
    scalars = [view for each in parameters.values() for view in each]
    times = _times(file, archive, plan, sizes)
    contents = Contents(
        where=file,
        sizes=_sizes([*views, *scalars, *filter(None, [times])]),
        positions=positions,
        fields=fields,
        parameters=parameters,
        times=times,
        cells=_cells(file, archive, plan, positions, sizes),
        types={name: "scalar" for name, own in fields.items() if own[0].key in plan.convention.scalars},
        sorts_axes=plan.convention.sorts_axes,
    )
    _check_space(contents, scalars)
    _check_cases(contents)
    _check_labels(file, archive, plan)
    used = {layout.times, layout.cells, *(view.key for view in (*views, *scalars)), *keys_of_regions(layout)}
    used |= {*plan.convention.silent, contents.cells.key if contents.cells else None}
    # What a further region does not read is the main one's to report.
    rest = [key for key in archive if key not in used and layout.role is None]
    rest = [key for key in rest if not (archive[key].is_attribute and "/" in key)]
    for why, keys in plan.convention.skipped.items():
        contents.unused[why], rest = [key for key in rest if key in keys], [key for key in rest if key not in keys]
    contents.unused["not plain numbers"] = [key for key in rest if not archive[key].is_numeric]
    contents.unused["not among the fields or parameters"] = [key for key in rest if archive[key].is_numeric]
    return contents


def _own_positions(archive: Archive, place: Place) -> Entry:
    """A mesh at rest may be stored once, although the first file has it for each frame."""
    entry = entry_of(place)
    variable = archive.get(entry.keys_or("pos")[0])
    if entry.axes == "time point component" and variable is not None and len(variable.shape) == 2:
        return replace(entry, axes="point component")
    return entry


def _axes(plan: Plan, key: str, variable: Variable, given: str | None, otherwise: str) -> Axes:
    """The axes of a key, in the order in which this file has its dimensions."""
    axes = parse_axes(given) if given is not None else plan.convention.axes.get(key, parse_axes(otherwise))
    first, own = plan.dimensions.get(key), variable.dimensions
    if first is None or own is None or first == own:
        return axes
    by_name = dict(zip(first, axes, strict=False))
    if len(own) == len(first) and all(
        name == other or name not in first for name, other in zip(own, first, strict=True)
    ):
        return axes  # some have merely been renamed
    return [by_name.get(name, []) for name in own]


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
        return View(file, key, Variable(View(file, key, variable, "time", {}).read(0, slice(-1))[:, 0]), "time", {})
    otherwise = "case time" if variable.size > max(variable.shape, default=1) else "time"
    return View(file, key, variable, _axes(plan, key, variable, None, otherwise), {})


def _cells(file: Path, archive: Archive, plan: Plan, positions: list[View], sizes: dict[str, int]) -> View | None:
    """Those that the layout names, or else triangles under one of the usual keys."""
    if (key := plan.layout.cells) is not None:
        return _cell_view(file, key, archive[key], sizes) if key in archive else None
    if plan.layout.role is not None or "point" not in sizes or sum(view.width for view in positions) < 2:
        return None
    for key in (key for key in archive if key.rpartition("*/")[2] in CELL_KEYS):
        variable = archive[key]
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
    if (dimensions := sum(view.width for view in contents.positions)) > 3:
        raise DataError(f"{contents.positions[0].label} gives {dimensions} coordinates, not 1 to 3. Check its axes.")
    for view in (view for views in contents.fields.values() for view in views):
        if not view.space or view.space != contents.space:
            raise DataError(f"{view.label} needs the axes {' '.join(contents.space) or 'point'}. Correct the layout.")
    for view in scalars:
        if view.space:
            raise DataError(f"{view.label} is a parameter, so its axes can only be case, time and component.")


def _check_cases(contents: Contents) -> None:
    """Refuses a layout under which each frame of the positions would be a case, with all frames of the fields."""
    fields = [view for views in contents.fields.values() for view in views]
    if contents.sizes.get("case", 1) == 1 or any("case" in view.sizes for view in fields):
        return
    in_cases = [view for view in contents.positions if "case" in view.sizes]
    if in_cases and contents.sizes["case"] == contents.sizes.get("time"):
        problem = "has the axis case, but the fields have time in its place, so all cases would be copies of one"
        remedy = "If the positions are stored for each frame, write time for case. If not, give the fields case too."
        raise DataError(f"{in_cases[0].label} {problem}. {remedy}")


def _check_labels(file: Path, archive: Archive, plan: Plan) -> None:
    for key, labels in plan.convention.labels.items():
        if key in archive and (own := labels_of(archive[key])) != labels:
            problem = f"'{key}' names the components {listed(own)}, but in the first case {listed(labels)}"
            raise DataError(f"{file}: {problem}. Write them in one order.")
