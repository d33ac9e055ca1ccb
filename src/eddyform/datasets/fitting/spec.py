"""Taking a ``DataSpec`` from training cases."""

import logging
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from eddyform.batch.batch import AREAS, LATER_FEATURES, LATER_FRAMES, TARGET
from eddyform.batch.spec import DataSpec, field_range_key, with_tuples
from eddyform.cases.conforming import as_named, spelled_out
from eddyform.core.draws import draw_rows
from eddyform.core.errors import DataError, SettingError
from eddyform.core.large import thinned_rows
from eddyform.core.seeding import PREDICTION_DRAW
from eddyform.datasets.fitting.constant_laws import constant_laws, domain_laws
from eddyform.datasets.fitting.constants import constant_ranges, shared_constants, tied_constants
from eddyform.datasets.fitting.deviations import deviations_of
from eddyform.datasets.fitting.periods import periods_of
from eddyform.fields.normalizer import Normalizer
from eddyform.fields.types import MOST_CATEGORIES, Field, channels_of
from eddyform.geometry.grid import Grid
from eddyform.geometry.points import FEATURES, VALUES
from eddyform.geometry.search.nearest import nearest_rows
from eddyform.geometry.space import Space
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, pool

logger = logging.getLogger(__name__)

_SIDE = 200.0  # of the longest axis, which the default positional frequencies are made for
_VELOCITY_NAMES = ("u", "v", "vel", "velocity")
_NEIGHBOURS, _PROBES, _ENOUGH_NEIGHBOURS = 16, 256, 1024
_TAKEN_NAMES = (VALUES, FEATURES, TARGET, AREAS, LATER_FEATURES, LATER_FRAMES)


def fit_spec(
    source: Source, cases: Sequence[CaseSummary], fields: Sequence[str] | None, input_fields: Sequence[str] | None
) -> DataSpec:
    """Fit a spec in which positions keep their proportions, and fields and parameters are standardised."""
    pooled = pool(cases)
    spec = _fit_fields(source, cases, fields, input_fields)
    if not spec.fields:
        raise SettingError("fields", f"{source.origin} has no field left to predict. See: eddyform inspect PATH")
    if not (extent := max(high - low for low, high in zip(pooled.lower, pooled.upper, strict=True))) > 0:
        raise DataError(f"all points of {source.origin} are in one place. Check the positions.")
    if clash := {"timestep", "num_timesteps"} & pooled.parameters.keys():
        raise SettingError("layout", f"a parameter cannot be called '{min(clash)}'. Rename it under parameters.")
    ndim, unit = len(pooled.lower), extent / _SIDE
    velocities = [channels for name, channels in spec.vectors.items() if name.lower() in _VELOCITY_NAMES]
    means = tuple(figures[0] for figures in pooled.parameters.values())
    deviations = tuple(figures[1] for figures in pooled.parameters.values())
    periods, varying = periods_of(source, cases), constant_ranges(cases)
    time_steps = [case.time_step for case in cases if case.time_step]
    lower, upper = torch.tensor([(case.lower, case.upper) for case in cases], dtype=torch.float64).unbind(dim=1)
    domains = torch.stack(torch.stack([lower, upper, upper - lower], dim=2).aminmax(dim=0), dim=2)
    return replace(
        spec,
        domain_ranges=with_tuples(domains.tolist()),
        domain_laws=domain_laws(cases),
        spacing=pooled.spacing,
        spacings=(min(case.spacing for case in cases), max(case.spacing for case in cases)),
        point_counts=(min(case.points for case in cases), max(case.points for case in cases)),
        parameters=tuple(pooled.parameters),
        changing_parameters=pooled.changing,
        constants=shared_constants(cases),
        tied_constants=tied_constants(cases),
        constant_ranges=varying,
        constant_laws=constant_laws(cases, list(varying)),
        bounds=tuple((0.0, (high - low) / unit) for low, high in zip(pooled.lower, pooled.upper, strict=True)),
        history=int(cases[0].frames > 1),
        parameter_normalizer=Normalizer(means, deviations),
        position_normalizer=Normalizer(pooled.lower, (unit,) * ndim),
        axes=("x", "y", "z")[:ndim],
        velocity_fields=next((channels for channels in velocities if channels[0] in spec.fields), ()),
        ranges={field_range_key(name, pooled.parameters): ends for name, ends in spec.ranges.items()}
        | {name: moments[2:] for name, moments in pooled.parameters.items()},
        space=Space((unit,) * ndim, periods and tuple(period / unit for period in periods)),
        time_step=statistics.median(time_steps) if time_steps else None,
    )


def fit_region(
    main: DataSpec,
    source: Source,
    cases: Sequence[CaseSummary],
    fields: Sequence[str] | None,
    input_fields: Sequence[str] | None,
) -> DataSpec:
    """Fit the spec of a further region, which has its own fields and the ``main`` region's coordinates."""
    if main.history and fields:
        raise SettingError("fields", "a further region of transient data is only given. List these as input_fields.")
    spec = _fit_fields(source, cases, () if main.history else fields, input_fields)
    return replace(
        spec, bounds=main.bounds, position_normalizer=main.position_normalizer, axes=main.axes, space=main.space
    )


def _fit_fields(
    source: Source, cases: Sequence[CaseSummary], fields: Sequence[str] | None, input_fields: Sequence[str] | None
) -> DataSpec:
    """Return a spec of what is predicted and what is given. It says nothing of time or place yet."""
    pooled = pool(cases)
    source = as_named(source, (*(fields or ()), *(input_fields or ())))
    ranges = dict(zip(source.channels, zip(pooled.minimum, pooled.maximum, strict=True), strict=True))
    constant = {name for name, (low, high) in ranges.items() if low == high}
    source = as_named(source, _unlikely_flags(source, ranges, constant))
    outputs, inputs = _choose_channels(source, constant, fields, input_fields)
    types = {channel: field.type for field in source.fields for channel in field.channels}
    labels = {name: _labels(source, cases, name, ranges[name]) for name in inputs if types[name] == "category"}
    categories = {name: len(numbers) for name, numbers in labels.items()}
    inputs = tuple(name for name in inputs if name not in categories)

    means = dict(zip(source.channels, pooled.mean, strict=True))
    stds = dict(zip(source.channels, pooled.std, strict=True))
    stds |= {name: std for name, std in deviations_of(source, pooled, source.channels).items() if name in outputs}
    for name in source.channels:
        if types[name] == "mask":
            means[name], stds[name] = 0.0, 1.0

    def normalizer(names: Sequence[str]) -> Normalizer:
        return Normalizer(tuple(means[name] for name in names), tuple(stds[name] for name in names))

    whole = [field for field in source.fields if {*field.channels} <= {*outputs} or {*field.channels} <= {*inputs}]
    return DataSpec(
        fields=outputs,
        input_fields=inputs,
        categories=categories,
        category_labels={name: numbers for name, numbers in labels.items() if numbers != tuple(range(len(numbers)))},
        bounds=(),
        history=0,
        normalizer=normalizer(outputs),
        input_normalizer=normalizer(inputs),
        vectors={field.name: field.channels for field in whole if field.name in source.vectors},
        types={field.name: field.type for field in whole if field.is_type_stated},
        ranges={name: ranges[name] for name in (*outputs, *inputs)},
        role=source.role,
        stated_units=replace(source.units, fields=_units_by_name(source, whole, (*outputs, *inputs))),
        carried_fields=tuple(field.name for field in whole if field.is_carried and field.channels[0] in outputs),
    )


def _unlikely_flags(source: Source, ranges: Mapping[str, tuple[float, float]], constant: set[str]) -> list[str]:
    """Return the fields that look like flags in the first case, but not over all cases or beside the other fields."""
    flags = [field.name for field in source.fields if field.type == "category" and not field.is_type_stated]
    if all(field.type == "category" for field in source.fields):  # something must be left to predict
        return flags
    usable = [name for name in flags if all(end.is_integer() for end in ranges[name])]
    return [name for name in flags if name in constant or name not in usable or name in _TAKEN_NAMES]


def _units_by_name(source: Source, whole: Sequence[Field], channels: Sequence[str]) -> dict[str, str]:
    """Return the stated unit of each field that a model has whole, and of each channel that it has without the rest."""
    units: dict[str, str] = {}
    for field in source.fields:
        if unit := source.units.fields.get(field.name):
            names = [field.name] if field in whole else [name for name in field.channels if name in channels]
            units |= dict.fromkeys(names, unit)
    return units


def _choose_channels(
    source: Source, constant: set[str], fields: Sequence[str] | None, input_fields: Sequence[str] | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the channels that are predicted, and those that are only given."""
    flags = channels_of([field for field in source.fields if field.type in ("category", "mask")])
    given_by_default = [name for name in source.channels if name in (*source.static_channels, *flags)]
    outputs = None if fields is None else spelled_out(source, fields, "fields")
    inputs = tuple(name for name in given_by_default if name not in (outputs or ()))
    if input_fields is not None:
        inputs = spelled_out(source, input_fields, "input_fields")
    # A component that a plane leaves at zero is no mistake beside the others of its field.
    moving = {name for channels in source.vectors.values() if not constant.issuperset(channels) for name in channels}
    if outputs is None:
        outputs = tuple(name for name in source.channels if name not in (*inputs, *given_by_default))
        if left_out := [name for name in outputs if name in constant - moving]:
            logger.warning(f"{source.origin}: not predicting {', '.join(left_out)}, which never changes")
            outputs = tuple(name for name in outputs if name not in left_out)
    for key, listed, names in (("fields", fields, outputs), ("input_fields", input_fields, inputs)):
        if listed is None:
            continue
        if idle := [name for name in names if name in constant and (name in listed or name not in moving)]:
            logger.warning(f"{source.origin}: {key} has {', '.join(idle)}, which never changes in the training cases")
    if both := set(inputs) & set(outputs):
        raise SettingError("input_fields", f"'{min(both)}' is also in fields, so it would give away the answer.")
    for field in source.fields:
        if field.type == "category" and field.channels[0] in outputs:
            problem = f"'{field.name}' is a category, which can only be given"
            raise SettingError("fields", f"{problem}. Move it to input_fields.")
    return outputs, inputs


def _labels(source: Source, cases: Sequence[CaseSummary], name: str, ends: tuple[float, float]) -> tuple[int, ...]:
    """Return the files' number for each value of a category: all from 0 if they are small, else those that occur."""
    if name in _TAKEN_NAMES:
        raise SettingError("layout", f"a category cannot be called '{name}'. Rename it under fields.")
    if all(float(end).is_integer() and 0 <= end < MOST_CATEGORIES for end in ends):
        return tuple(range(int(ends[1]) + 1))
    column = source.channels.index(name)
    values = torch.cat([source.frame(case.name, 0)[:, column].double().unique() for case in cases]).unique()
    if len(values) > MOST_CATEGORIES or (values != values.round()).any():
        problem = f"{source.origin}: the category {name} has {len(values)} values from {ends[0]:g} to {ends[1]:g}"
        raise SettingError("layout", f"{problem}. It may have {MOST_CATEGORIES} whole numbers; else make it a scalar.")
    return tuple(values.long().tolist())


def grid_for(
    spec: DataSpec, cases: Sequence[CaseSummary], resolution: int | tuple[int, ...] | None, *, in_order: bool
) -> Grid | None:
    """Return the grid asked for; else the one that all cases lie on; else that of ``spec``, to be interpolated onto."""
    if resolution is not None:
        shape = (resolution,) * spec.ndim if isinstance(resolution, int) else resolution
        if len(shape) != spec.ndim:
            raise SettingError("grid_resolution", f"needs one number, or one for each of the {spec.ndim} axes.")
        bounds = list(spec.bounds)
        for axis in spec.space.periodic_axes:
            bounds[axis] = _one_period(spec, axis, bounds[axis][0], shape[axis])
        return Grid.asked_for(shape, tuple(bounds))
    if len({(case.grid, case.lower, case.upper) for case in cases}) == 1 and cases[0].grid:
        return _grid_of_case(spec, cases[0], in_order)
    return spec.grid and Grid(spec.grid.shape, spec.grid.bounds)


def grids_of_samples(
    spec: DataSpec, cases: Sequence[CaseSummary], steps: Mapping[str, int], *, in_order: bool
) -> list[Grid]:
    """Return each sample's own grid, where cases on different grids meet a ``spec`` that has one. Else it is empty."""
    if spec.grid is None or spec.grid.is_mesh or not all(case.grid for case in cases):
        return []
    grids: list[Grid] = []
    for case in cases:
        grids += [_grid_of_case(spec, case, in_order)] * spec.samples_in(steps[case.name])
    return grids if len(set(grids)) > 1 else []


def _grid_of_case(spec: DataSpec, case: CaseSummary, in_order: bool) -> Grid:
    assert case.grid is not None
    return mesh_grid(spec, case.grid, torch.tensor([case.lower, case.upper], dtype=torch.float64), in_order)


def mesh_grid(spec: DataSpec, shape: tuple[int, ...], physical: Tensor, in_order: bool) -> Grid:
    """Return the grid of ``shape`` that the ``physical`` positions [N, D] span."""
    lower, upper = (ends.tolist() for ends in spec.place(physical).aminmax(dim=0))
    sizes = list(shape)
    for axis in spec.space.periodic_axes:
        last = _one_period(spec, axis, lower[axis], shape[axis])[1]
        if round((upper[axis] - last) / (upper[axis] - lower[axis]) * shape[axis]) == 1:  # It ends as it begins.
            sizes[axis], in_order = shape[axis] - 1, False
            upper[axis] = _one_period(spec, axis, lower[axis], sizes[axis])[1]
    return Grid(tuple(sizes), tuple(zip(lower, upper, strict=True)), is_mesh=in_order)


def _one_period(spec: DataSpec, axis: int, start: float, count: int) -> tuple[float, float]:
    """Return the first and the last of ``count`` points along a periodic axis. One cell later comes the first again."""
    assert spec.space.period is not None
    return start, start + spec.space.period[axis] * (count - 1) / count


def neighbours_per_supernode(points: int, supernodes: int, ndim: int) -> int:
    """Return how many of the ``points`` the default radius around a supernode is meant to hold."""
    return min(max(round(2 * points / supernodes), 2 * ndim + 1), points)


def choose_radius(source: Source, cases: Sequence[CaseSummary], spec: DataSpec, supernodes: int | None) -> float:
    """Return a physical radius at which about two supernodes see each point, or a grid has no gaps."""
    reaches = []
    for case in cases[:3]:
        pos = source.positions(case.name)
        if supernodes:
            count = neighbours_per_supernode(case.points, supernodes, spec.ndim)
        else:
            points_per_input = max(case.points / (spec.num_inputs or case.points), 1)
            count = min(round(_NEIGHBOURS * points_per_input), case.points)
        if count > _ENOUGH_NEIGHBOURS:
            # A share of the points has that share of the neighbours within the same reach.
            pos = pos[thinned_rows(len(pos), len(pos) * _ENOUGH_NEIGHBOURS // count)]
            count = round(count * len(pos) / case.points)
        pos = pos.double()
        probes = pos[draw_rows([len(pos)], [_PROBES], [PREDICTION_DRAW], "radius")[0]]
        farthest = nearest_rows(pos, probes, count)[:, -1]
        reaches.append(float((pos[farthest] - probes).norm(dim=1).median()))
    radius = 1.01 * statistics.median(reaches)  # not exactly at a grid's spacing, where rounding would decide
    if spec.grid is not None and not supernodes:
        cell = [(high - low) / (size - 1) for (low, high), size in zip(spec.grid.bounds, spec.grid.shape, strict=True)]
        radius = max(radius, 0.75 * float(spec.space.stretch(torch.tensor(cell)).norm()))
    return radius or float(spec.space.stretch(torch.ones(spec.ndim)).norm())
