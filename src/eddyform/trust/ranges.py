"""Whether an input is like those that a model was trained on. Each check yields a sentence for what is not."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import torch
from torch import Tensor

from eddyform.batch.natural_units import case_units
from eddyform.batch.spec import DataSpec, field_range_key
from eddyform.batch.wall_units import WallUnits
from eddyform.cases.case import MAIN
from eddyform.cases.start import Schedules, Start
from eddyform.core.errors import listed
from eddyform.core.large import blocks, spaced_indices, thinned_rows
from eddyform.datasets.fitting.common_mesh import depth_for_totals, has_another_mesh
from eddyform.datasets.fitting.constants import expected_by
from eddyform.fields.formula import parameters_in
from eddyform.fields.normalizer import Normalizer
from eddyform.geometry.search.point_tree import median_spacing
from eddyform.geometry.surfaces.boundaries import are_in_no_cell
from eddyform.geometry.surfaces.facets import Facets, directions_of
from eddyform.geometry.surfaces.surface import Surface, is_surface
from eddyform.geometry.surfaces.walls import Walls
from eddyform.trust.starts import is_restart

# As shares of the training range. A field's extremes vary more from case to case than a parameter or the domain.
_FIELD_MARGIN, _MARGIN = 0.5, 0.1
# As shares of the domain's extent: what another mesh cuts off a curve, and a cell of a training mesh that is no grid.
_MESHING, _UNKNOWN_CELL = 0.01, 0.04
_DEVIATIONS, _PINHOLE = 5, 1e-3
_MOST_QUERIES = 2000
_GAPS_BEYOND = 1.5  # of the mean distance between neighbouring values of a parameter
_OTHER_SPACING = 1.2  # times that of the training meshes
_OTHER_COUNT = 2  # times their number of points
_FOR_EACH_NODE = re.compile(r"FORC|RFL?|NFORC|.*(reaction|nodal)_?force.*", re.IGNORECASE)
_SAME_LEVEL = 0.02  # of a field's range


def unfamiliar(spec: DataSpec, start: Start, *, has_novelty: bool) -> Iterator[str]:
    """Check the points, the walls and the fields of a case.

    The box of the walls is that of a few training cases, so a model that ``has_novelty`` judges them by that instead.
    """
    pos = start.positions()
    yield from (beyond := list(_outside_the_domain(spec, "the coordinate", pos)))
    if spec.walls is not None:
        walls = start.shape.walls
        if not has_novelty:
            yield from _unfamiliar_walls(spec.walls, walls)
        if walls.openness > 2 * spec.walls.openness + _PINHOLE:
            holes = f"the walls have holes of {walls.openness:.1%} of their area"
            yield f"{holes}, and had {spec.walls.openness:.1%} in training"
    is_anywhere = spec.walls is not None and not spec.history  # around the walls, which are all that the model reads
    span = float((pos.amax(dim=0) - pos.amin(dim=0)).max())
    if not is_anywhere and span < _MARGIN * longest_side(spec):
        yield f"the points span {span:.4g}, and the training data {longest_side(spec):.4g}"
    elif not beyond and not start.is_bare and not (is_anywhere and start.source.mesh(start.name) is None):
        yield from _unfamiliar_domain(spec, start)
    main = start.case.regions[MAIN]
    past, later = range(max(1 - spec.history, -start.frame), 1), range(main.num_frames - start.frame)
    if spec.history and set(spec.fields) <= set(main.channels):
        yield from _unfamiliar_fields(spec, start, spec.fields, spec.normalizer, past)
        yield from _unfamiliar_levels(spec, start)
    if spec.input_fields:
        yield from _unfamiliar_fields(spec, start, spec.input_fields, spec.input_normalizer, later)


def unfamiliar_parameters(spec: DataSpec, parameters: Schedules) -> Iterator[str]:
    """Check all values of each parameter against its range in training.

    The many cases that have not reached a value say more against it than a few do, so the margin shrinks with them.
    """
    margin = min(_MARGIN, _GAPS_BEYOND / max(spec.num_cases - 1, 1))
    for name, values in parameters.items():
        if name in spec.ranges and name not in spec.free_loads:
            low, high = spec.ranges[name]
            yield from _outside(name, (min(values), max(values)), low, high, margin * (high - low) + 1e-6 * abs(high))


def unfamiliar_queries(spec: DataSpec, start: Start, queries: Tensor) -> Iterator[str]:
    """Check the points [Q, D] at which the model is asked."""
    yield from _outside_the_domain(spec, "the queries' coordinate", queries)
    mesh = None if start.is_bare or (spec.walls and spec.walls.regions) else start.shape.mesh(MAIN)
    if mesh is not None and mesh.dataset.GetMaxSpatialDimension() > 1:
        tried = queries[spaced_indices(len(queries), _MOST_QUERIES)].double().numpy()
        if (are_outside := are_in_no_cell(mesh, tried)).any():
            yield f"{are_outside.mean():.2%} of the queries lie in no cell of its mesh, where there are no values"
            return
    if spec.walls is None or spec.walls.is_surface:
        return
    walls = Walls(Facets.of(start.shape.walls), spec.walls.spacing)
    facets, places = walls.closest_places(queries)
    depths = ((places - queries) * directions_of(walls.facets.vectors)[facets]).sum(dim=1)
    # Beyond a sharp edge a point is about level with the nearest facet, and on either side of it.
    is_behind = depths > ((queries - places).norm(dim=1) / 2).clamp(min=spec.walls.spacing)
    if count := int(is_behind.sum()):
        yield f"{count} of the {len(queries)} queries lie behind a wall, where no training case has values"


def unfamiliar_mesh(spec: DataSpec, start: Start, *, is_calibrated: bool) -> Iterator[str]:
    """Check what never varied in training.

    Which wall is nearest changes abruptly between two walls. On one mesh, a model in time learns that by heart.
    """
    if has_another_mesh(spec, start.positions()):
        yield "its mesh is not the one that all training cases had. For other meshes, train on several"
    if is_calibrated and spec.only_depth and (depth := depth_for_totals(start.shape.mesh(MAIN))) != spec.only_depth:
        yield f"its depth is {depth:g}, and the intervals and the Gaussian process are for {spec.only_depth:g}"
    if start.is_bare or not any(spec.point_counts):  # A resumed run may lack the counts.
        return
    pos, mesh, (fewest, most) = start.positions(), start.shape.mesh(MAIN), spec.point_counts
    has_another_count = not fewest / _OTHER_COUNT <= len(pos) <= most * _OTHER_COUNT
    of_nodes = [name for name in spec.grouped(spec.fields) if _FOR_EACH_NODE.fullmatch(name)]
    if of_nodes and (fewest == most != len(pos) or any(_other_resolution(spec, pos))):
        counts = f"its mesh has {len(pos):,} points, and those in training had {fewest:,} to {most:,}"
        yield f"{listed(of_nodes)} is a load for each node, and does not add up on another mesh: {counts}"
    if spec.sharp_peaks and (difference := next(_other_resolution(spec, pos), None)):
        peaks = ", ".join(spec.sharp_peaks)
        yield f"{peaks} is too sharp for the training meshes, and so depends on the mesh: {difference}"
    elif is_calibrated and spec.quantities and has_another_count and mesh is not None and not is_surface(mesh):
        # Nothing in the training cases tells how far their meshes are from converged.
        counts = f"its mesh has {len(pos):,} points, and the intervals are for meshes of {fewest:,} to {most:,}"
        yield f"{counts}. A solver may give another answer on it"


def _other_resolution(spec: DataSpec, pos: Tensor) -> Iterator[str]:
    measures = (
        ("its number of points", len(pos), spec.point_counts, _OTHER_SPACING**2),
        ("its spacing", median_spacing(pos.numpy()), spec.spacings, _OTHER_SPACING),
    )
    for name, value, (least, most), factor in measures:
        if not least / factor <= value <= most * factor:
            yield from _outside(name, (value, value), least, most, 0)


def longest_side(spec: DataSpec) -> float:
    """Return the physical length of the domain's longest side."""
    return float(spec.physical_bounds().diff(dim=1).max())


def _outside_the_domain(spec: DataSpec, subject: str, pos: Tensor) -> Iterator[str]:
    for axis, column, (low, high) in zip("xyz", pos.T, spec.physical_bounds().tolist(), strict=False):
        yield from _outside(f"{subject} {axis}", column.aminmax(), low, high, _MARGIN * longest_side(spec))


def _unfamiliar_domain(spec: DataSpec, start: Start) -> Iterator[str]:
    """Check where the points begin and end along each axis, and how far they extend.

    Points may keep up to one cell from the boundary. So the cells of this case can explain that it seems smaller than
    the training cases, and their cells that it seems larger.
    """
    pos, ranges = start.positions(), spec.domain_ranges
    if not ranges and spec.grid and spec.grid.is_mesh:  # All training cases had this grid.
        ranges = tuple(((low,) * 2, (high,) * 2, (high - low,) * 2) for low, high in spec.physical_bounds().tolist())
    spacing = cache(lambda: median_spacing(pos.numpy()))
    for axis, trained in enumerate(ranges):
        first, last, extent = float(pos[:, axis].min()), float(pos[:, axis].max()), trained[2][0]
        measures = (("start", first, [-1]), ("end", last, [1]), ("extent", last - first, [-1, 1]))
        for (name, value, sides), (low, high) in zip(measures, trained, strict=True):
            excess = max(low - value, value - high) - (high - low) / 2
            if (unexplained := excess - min(_MARGIN * extent, _MESHING * extent + 2 * (high - low))) <= 0:
                continue
            layers = [] if is_surface(start.shape.mesh(MAIN)) else [_outer_layer(pos, axis, side) for side in sides]
            cell = max(spacing(), min(max(layers, default=0), 2 * _MARGIN * extent))  # a longer step may span a hole
            if (value > high) == (sides[-1] > 0):
                cell = _training_cell(spec, axis, extent, cell / spacing() if spacing() else 1)
            if unexplained > cell:
                yield from _outside(f"the {name} of its domain along {'xyz'[axis]}", (value, value), low, high, 0)


def contradicted_domain(spec: DataSpec, start: Start) -> Iterator[str]:
    """Check where the points begin and end, and how far they extend, against what the parameters stand for."""
    if not spec.domain_laws or start.is_bare:
        return
    pos, mesh = start.positions(), start.source.mesh(start.name)
    if mesh is None and spec.walls is not None and not spec.history:  # Such points may lie anywhere.
        return
    read_off = spec.shape_law.tolerances if spec.shape_law else {}
    unstated = start.parameters.keys() - start.stated_parameters.keys()
    unsure = {name: error for name, error in read_off.items() if name in unstated}
    for axis, measure, formula, tolerance in reversed(spec.domain_laws):
        if not set(parameters_in(formula)) <= set(start.parameters):
            continue
        first, last = float(pos[:, axis].min()), float(pos[:, axis].max())
        name, value = (("start", first), ("end", last), ("extent", last - first))[measure]
        expected, leeway = expected_by(formula, start.parameters, unsure)
        tolerance += leeway
        if abs(value - expected) > tolerance and (mesh is None or mesh.on_cells):  # Centres keep off the boundary.
            tolerance += max(spec.spacing, *(_outer_layer(pos, axis, side) for side in (-1, 1)))
        if abs(value - expected) > tolerance:
            meant = f"{expected:.4g} by {listed(parameters_in(formula))}. State what it was meshed with"
            yield f"the {name} of its domain along {'xyz'[axis]} is {value:.4g}, but should be {meant}"
            return


def _outer_layer(pos: Tensor, axis: int, side: int) -> float:
    """Return the step along ``axis`` from the outermost point on one ``side`` to the nearest point behind it."""
    offsets = pos - pos[(side * pos[:, axis]).argmax()]
    steps, distances = offsets[:, axis].abs(), offsets.norm(dim=1)
    is_behind = steps > distances / 2**0.5
    return float(steps[is_behind][distances[is_behind].argmin()]) if is_behind.any() else 0.0


def _training_cell(spec: DataSpec, axis: int, extent: float, stretch: float) -> float:
    """Return the length of the outer training cells. Off a grid, that is a guess: ``stretch`` times their spacing."""
    if spec.grid and spec.grid.is_mesh:
        return extent / max(int(spec.along_positions(torch.tensor(spec.grid.shape))[axis]) - 1, 1)
    return max(spec.spacing, min(stretch * spec.spacing, 2 * _MARGIN * extent), _UNKNOWN_CELL * extent)


def _unfamiliar_walls(trained: WallUnits, walls: Surface) -> Iterator[str]:
    corners = torch.from_numpy(walls.corners).flatten(0, 1)
    for axis, column, (low, high) in zip("xyz", corners.T, trained.box, strict=False):
        yield from _outside(f"the walls' coordinate {axis}", column.aminmax(), low, high, _MARGIN * 2 * trained.size)
    area = float(walls.areas.sum()) / walls.depth
    least, most = trained.areas
    if not least / 2 <= area <= 2 * most:
        yield f"the walls measure {area:.4g}, and did {least:.4g} to {most:.4g} in training"
    for value, (low, high) in zip(walls.asymmetries(), trained.asymmetries, strict=False):
        middle, leeway = (low + high) / 2, (high - low) / 2 + max((high - low) / 2, _MARGIN)
        if abs(-value - middle) <= leeway < abs(value - middle):
            yield "the walls are like a mirror image of those in training"
            return


def _unfamiliar_fields(
    spec: DataSpec, start: Start, channels: Sequence[str], normalizer: Normalizer, steps: range
) -> Iterator[str]:
    """Check the extremes of the ``channels`` over some ``steps``, or their medians where training kept no ranges."""
    size, (references, units) = len(start.positions()), case_units(spec, channels, start.parameters)
    extremes: list[Tensor] = []
    for step in steps:
        for block in blocks(size):
            values = start.values(channels, torch.arange(block.start, block.stop), step)
            extremes += ((values - references) / units).aminmax(dim=0)
    for number, (name, ends) in enumerate(zip(channels, torch.stack(extremes).T, strict=True)):
        subject = _in_natural_units(spec, name)
        if (key := field_range_key(name, spec.parameters)) in spec.ranges:
            low, high = spec.ranges[key]
            yield from _outside(subject, ends.aminmax(), low, high, _FIELD_MARGIN * (high - low) + 1e-7 * abs(high))
        elif normalizer.mean and normalizer.std:
            mean, std = normalizer.mean[number], normalizer.std[number]
            values = (start.values([name], torch.from_numpy(thinned_rows(size))) - references[number]) / units[number]
            if (values - mean).abs().median() > _DEVIATIONS * std:
                typical = float(values.median())
                yield f"{subject} is typically {typical:.6g}, and was {mean:.6g} +- {std:.4g} in training"


def _unfamiliar_levels(spec: DataSpec, start: Start) -> Iterator[str]:
    """Check the first frame where it was uniform in training. No case has begun from other values in the same range."""
    if not spec.start_levels or start.timestep > min(spec.start_frame, start.frame):
        return
    channels, rows = list(spec.start_levels), torch.from_numpy(thinned_rows(len(start.positions())))
    references, units = case_units(spec, channels, start.parameters)
    first = (start.values(channels, rows, -start.timestep) - references) / units
    is_a_snapshot = spec.time_step is not None and not start.source.times(start.name)  # of an unknown time
    for (name, (low, high, others)), values in zip(spec.start_levels.items(), first.T, strict=True):
        least, most = spec.ranges[field_range_key(name, spec.parameters)]
        subject, level = f"at the start, {_in_natural_units(spec, name)}", values.median()
        alike = _SAME_LEVEL * (most - least) + 1e-6 * abs(high)
        # A coarser mesh has more of its points on the boundaries.
        if ((values - level).abs() > alike).double().mean() <= min(2 * others, (1 + others) / 2):
            yield from _outside(subject, (level, level), low, high, _MARGIN * (high - low) + alike)
        elif not is_a_snapshot and not is_restart(spec, start):
            yield f"{subject} is {values.min():.6g} to {values.max():.6g}, and was uniform in training"


def _in_natural_units(spec: DataSpec, name: str) -> str:
    subject = f"{name} less {spec.references[name]}" if name in spec.references else name
    return f"in units of {spec.scales[name]}, {subject}" if name in spec.scales else subject


def _outside(name: str, ends: Sequence[float | Tensor], low: float, high: float, margin: float) -> Iterator[str]:
    least, most = map(float, ends)
    if least < low - margin or most > high + margin:
        span = f"{least:.6g} to {most:.6g}" if most > least else f"{least:.6g}"
        yield f"{name} is {span}, and was {low:.6g} to {high:.6g} in training"
