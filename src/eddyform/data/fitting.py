"""Taking a ``DataSpec`` from training cases, and holding other data to it."""

import logging
import math
import statistics
from collections.abc import Sequence

import torch
from torch import Tensor

from eddyform.core.errors import DataError, SettingError, suggest
from eddyform.core.seeding import derive_generator
from eddyform.data.grid import Grid
from eddyform.data.nearest import nearest
from eddyform.data.normalizer import Normalizer
from eddyform.data.points import Points
from eddyform.data.source import Source, SourceView
from eddyform.data.space import Space
from eddyform.data.spec import DataSpec, field_range_key
from eddyform.data.survey import CaseSummary, pool

logger = logging.getLogger(__name__)

_SIDE = 200.0  # of the longest axis, which the default positional frequencies are made for
_VELOCITY_NAMES = ("u", "v", "vel", "velocity")
_NEIGHBOURS, _PROBES = 16, 256


def channels_of(source: Source, names: Sequence[str], key: str) -> tuple[str, ...]:
    """``names`` with each vector spelled out."""
    for name in names:
        if name not in source.fields and name not in source.vectors:
            hint = suggest(name, [*source.vectors, *source.fields])
            raise SettingError(key, f"{source.origin} has no field '{name}'. {hint}")
    return tuple(dict.fromkeys(channel for name in names for channel in source.vectors.get(name, (name,))))


def fit_spec(
    source: Source, cases: Sequence[CaseSummary], fields: Sequence[str] | None, input_fields: Sequence[str] | None
) -> DataSpec:
    """Positions keep their proportions. Fields and parameters get mean 0 and deviation 1."""
    pooled = pool(cases)
    ranges = dict(zip(source.fields, zip(pooled.minimum, pooled.maximum, strict=True), strict=True))
    constant = {name for name, (low, high) in ranges.items() if low == high}
    outputs = None if fields is None else channels_of(source, fields, "fields")
    inputs = tuple(name for name in source.static_fields if name not in (outputs or ()))
    if input_fields is not None:
        inputs = channels_of(source, input_fields, "input_fields")
    if outputs is None:
        outputs = tuple(name for name in source.fields if name not in (*inputs, *source.static_fields))
        moving = {name for own in source.vectors.values() if not constant.issuperset(own) for name in own}
        if left_out := [name for name in outputs if name in constant - moving]:
            logger.warning(f"{source.origin}: not predicting {', '.join(left_out)}, which never changes")
            outputs = tuple(name for name in outputs if name not in left_out)
    for key, listed, names in (("fields", fields, outputs), ("input_fields", input_fields, inputs)):
        if idle := [name for name in names if name in constant and listed is not None]:
            logger.warning(f"{source.origin}: {key} has {', '.join(idle)}, which never changes in the training cases")
    if both := set(inputs) & set(outputs):
        raise SettingError("input_fields", f"'{min(both)}' is also in fields, so it would give away the answer.")
    if not outputs:
        raise SettingError("fields", f"{source.origin} has no field left to predict. See: eddyform inspect PATH")
    if not (extent := max(high - low for low, high in zip(pooled.lower, pooled.upper, strict=True))) > 0:
        raise DataError(f"all points of {source.origin} are in one place. Check the positions.")
    if clash := {"timestep", "num_timesteps", "tick", "jump"} & pooled.parameters.keys():
        raise SettingError("layout", f"a parameter cannot be called '{min(clash)}'. Rename it under parameters.")

    stds = dict(zip(source.fields, pooled.std, strict=True))
    # The model's error in a constant is a share of this, so it must be small in the constant's own units.
    smallest = min((std for name, std in stds.items() if name not in constant), default=1.0)
    stds |= {name: 1e-3 * (abs(ranges[name][0]) or smallest) for name in constant.intersection(outputs)}

    def normalizer(names: Sequence[str]) -> Normalizer:
        return Normalizer(
            tuple(pooled.mean[source.fields.index(name)] for name in names), tuple(map(stds.__getitem__, names))
        )

    ndim, unit, given = len(pooled.lower), extent / _SIDE, pooled.parameters.values()
    vectors = {name: own for name, own in source.vectors.items() if set(own) <= set(outputs) or set(own) <= set(inputs)}
    velocities = [own for name, own in vectors.items() if name.lower() in _VELOCITY_NAMES and own[0] in outputs]
    time_steps = [case.time_step for case in cases if case.time_step]
    return DataSpec(
        fields=outputs,
        input_fields=inputs,
        parameters=tuple(pooled.parameters),
        bounds=tuple((0.0, (high - low) / unit) for low, high in zip(pooled.lower, pooled.upper, strict=True)),
        history=int(cases[0].frames > 1),
        normalizer=normalizer(outputs),
        input_normalizer=normalizer(inputs),
        parameter_normalizer=Normalizer(tuple(each[0] for each in given), tuple(each[1] for each in given)),
        position_normalizer=Normalizer(pooled.lower, (unit,) * ndim),
        axes=("x", "y", "z")[:ndim],
        velocity_fields=velocities[0] if velocities else (),
        vectors=vectors,
        ranges={field_range_key(name, pooled.parameters): ranges[name] for name in (*outputs, *inputs)}
        | {name: moments[2:] for name, moments in pooled.parameters.items()},
        space=Space((unit,) * ndim),
        time_step=statistics.median(time_steps) if time_steps else None,
    )


def conform(
    source: Source, spec: DataSpec, fields: Sequence[str] | None = None, input_fields: Sequence[str] | None = None
) -> Source:
    """``source`` under the names of ``spec``, which ``fields`` and ``input_fields`` may repeat but not change."""
    renamed = with_names_of(source, spec)
    for key, given, wanted in (("fields", fields, spec.fields), ("input_fields", input_fields, spec.input_fields)):
        if missing := [name for name in wanted if name not in renamed.fields]:
            message = f"{source.origin} lacks '{missing[0]}' of the training data. It has {', '.join(source.fields)}."
            raise SettingError("layout", f"{message} Rename them under fields.")
        if given is not None and channels_of(renamed, given, key) != wanted:
            raise SettingError(key, f"must be those of the training data: {', '.join(wanted) or 'none'}.")
    return renamed


def warn_of_another_step(spec: DataSpec, origin: str, time_step: float | None) -> None:
    if spec.time_step and time_step and not math.isclose(spec.time_step, time_step, rel_tol=0.01):
        logger.warning(f"{origin} has a frame every {time_step:g}, but the model's step is {spec.time_step:g}")


def with_names_of(source: Source, spec: DataSpec) -> Source:
    """Formats spell components differently, so those of a vector of the same name are matched by their order."""
    theirs = {name.lower(): own for name, own in source.vectors.items()}
    names: dict[str, str] = {}
    for name, wanted in spec.vectors.items():
        if len(own := theirs.get(name.lower(), ())) == len(wanted) and not set(wanted) & set(source.fields):
            names |= dict(zip(own, wanted, strict=True))
    return SourceView(source, names) if names else source


def grid_for(
    spec: DataSpec, cases: Sequence[CaseSummary], resolution: int | tuple[int, ...] | None, *, in_order: bool
) -> Grid | None:
    """The grid asked for; else the one that all cases lie on; else that of ``spec``, to be interpolated onto."""
    if resolution is not None:
        shape = (resolution,) * spec.ndim if isinstance(resolution, int) else resolution
        if len(shape) != spec.ndim:
            raise SettingError("grid_resolution", f"needs one number, or one for each of the {spec.ndim} axes.")
        return Grid.asked_for(shape, spec.bounds)
    if len({(case.grid, case.lower, case.upper) for case in cases}) == 1 and (own := cases[0].grid):
        return mesh_grid(spec, own, torch.tensor([cases[0].lower, cases[0].upper], dtype=torch.float64), in_order)
    return spec.grid and Grid(spec.grid.shape, spec.grid.bounds)


def mesh_grid(spec: DataSpec, shape: tuple[int, ...], physical: Tensor, in_order: bool) -> Grid:
    """The grid of ``shape`` that the ``physical`` positions [N, D] span."""
    lower, upper = (ends.tolist() for ends in spec.place(physical).aminmax(dim=0))
    return Grid(shape, tuple(zip(lower, upper, strict=True)), is_mesh=in_order)


def choose_radius(source: Source, cases: Sequence[CaseSummary], spec: DataSpec, supernodes: int | None) -> float:
    """In physical units: wide enough that about two supernodes see each point, or that a grid has no gaps."""
    reaches = []
    for case in cases[:3]:
        pos = source.positions(case.name).double()
        share = (
            2 * case.points / supernodes if supernodes else _NEIGHBOURS * case.points / (spec.num_inputs or math.inf)
        )
        count = min(max(round(share), 2 * spec.ndim + 1 if supernodes else _NEIGHBOURS), case.points)
        probes = pos[torch.randperm(len(pos), generator=derive_generator("radius"))[:_PROBES]]
        farthest = nearest(Points(pos, None, (len(pos),)), Points(probes, None, (len(probes),)), count)[:, -1]
        reaches.append(float((pos[farthest] - probes).norm(dim=1).median()))
    radius = 1.01 * statistics.median(reaches)  # not exactly at a grid's spacing, where rounding would decide
    if spec.grid is not None and not supernodes:
        cell = [(high - low) / (size - 1) for (low, high), size in zip(spec.grid.bounds, spec.grid.shape, strict=True)]
        radius = max(radius, 0.75 * float(spec.space.stretch(torch.tensor(cell)).norm()))
    return radius or float(spec.space.stretch(torch.ones(spec.ndim)).norm())
