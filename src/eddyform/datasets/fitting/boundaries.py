"""The ``boundaries`` of a run file, with what the training cases show of them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from eddyform.batch.boundaries import FROM_FILES, Patch
from eddyform.batch.natural_units import case_factors
from eddyform.batch.point_features import BOUNDARY_TYPES
from eddyform.batch.spec import DataSpec, with_tuples
from eddyform.cases.bounded_shape import HOLES, OUTLINE
from eddyform.cases.shapes import CaseShape, fit_wall_units
from eddyform.core.errors import DataError, SettingError, suggest
from eddyform.fields.formula import Formula, parameters_in
from eddyform.fields.types import MESH_DISPLACEMENT
from eddyform.geometry.surfaces.facets import Facets
from eddyform.geometry.surfaces.surface import Surface, is_surface, sums_by
from eddyform.geometry.surfaces.walls import Walls
from eddyform.sources.source import MissingRegion, Source

logger = logging.getLogger(__name__)

GivenValues = Mapping[str, Formula | Sequence[Formula]]
"""By field or channel. ``from_files`` reads as a formula too."""

_MOST_FACETS_KEPT = 256
_CONTRADICTION = 0.1  # of a field's largest value
_SAME_PLACE = 0.05  # of a facet's length, which allows for another mesh of a curve


def with_boundaries(
    spec: DataSpec, source: Source, cases: Sequence[str], declared: Mapping[str, GivenValues | None] | None
) -> DataSpec:
    """Return ``spec`` with the boundaries of a few training ``cases``: those ``declared``, or all in the files."""
    if declared is None:
        declared = dict.fromkeys(boundary_regions(source, cases[0]))
    for name in declared:
        if name not in source.regions:
            hint = suggest(name, source.regions) if source.regions else "Leave this out, and its cells are asked."
            raise SettingError("boundaries", f"{source.origin} has no region '{name}'. {hint}")
    if any(field.name == MESH_DISPLACEMENT for field in source.fields):
        logger.warning(f"the mesh in {source.origin} moves, and geometry shows its walls only where they are at first")
    shapes = [CaseShape(source, case, is_in_medium=True) for case in cases]
    patches = {name: _patch(spec, source, cases, shapes, name, given or {}) for name, given in declared.items()}
    walls = [name for name, patch in patches.items() if patch.role == "wall"]
    whole = [case for case, shape in zip(cases, shapes, strict=True) if all(_surface(shape, name) for name in walls)]
    units = fit_wall_units(source, whole or cases, walls)
    if not walls:
        if not patches and any(shape.has_holes() for shape in shapes):  # or else the outline is the wall
            patches = {OUTLINE: Patch(role="boundary")}
        patches = {HOLES: Patch(role="wall")} | patches
    return replace(spec, walls=replace(units, regions=tuple(walls or [HOLES])), boundaries=patches)


def boundary_regions(source: Source, case: str) -> list[str]:
    """Return the regions that are surfaces with the role of a boundary."""
    return [
        name
        for name in source.regions
        if source.regions[name].role in BOUNDARY_TYPES and is_surface(source.regions[name].mesh(case))
    ]


def _patch(
    spec: DataSpec, source: Source, cases: Sequence[str], shapes: Sequence[CaseShape], name: str, declared: GivenValues
) -> Patch:
    region = source.regions[name]
    given = _by_channel(spec, name, declared)
    stored = [channel for channel, value in given.items() if value == FROM_FILES]
    if missing := [channel for channel in stored if channel not in region.channels]:
        raise SettingError("boundaries", f"{name}: the files have no '{missing[0]}' there. Give it as a formula.")
    read = {parameter for value in given.values() if value != FROM_FILES for parameter in parameters_in(value)}
    if unknown := sorted(read - set(spec.parameters)):
        hint = suggest(unknown[0], [*spec.parameters, FROM_FILES])
        raise SettingError("boundaries", f"{name}: the cases have no parameter '{unknown[0]}'. {hint}")
    changes = bool(read & set(spec.changing_parameters)) or any(_changes(region, case, stored) for case in cases)
    role = region.role if region.role in BOUNDARY_TYPES else "boundary"
    # Whatever its name, a boundary on which the flow is at rest is a wall.
    if role == "boundary" and {given.get(channel) for channel in spec.velocity_fields} == {0}:
        role = "wall"
    patch = Patch(role=role, given=given, changes=changes)
    _refuse_if_contradicted(spec, source, cases[0], name, given)
    surfaces = [_surface(shape, name) for shape in shapes]
    if (first := surfaces[0]) is None or len(first.cells) > _MOST_FACETS_KEPT or not are_alike(surfaces):
        return patch
    return with_facets(patch, first)


def _refuse_if_contradicted(
    spec: DataSpec, source: Source, case: str, name: str, given: Mapping[str, str | float]
) -> None:
    """Refuse formulas that contradict the boundary's values in the last frame, where the files have those."""
    region = source.regions[name]
    formulas = {key: str(value) for key, value in given.items() if value != FROM_FILES and key in region.channels}
    if not formulas:
        return
    try:
        stored = region.frame(case, region.num_frames(case) - 1).double()
    except MissingRegion:
        return
    last = source.num_frames(case) - 1
    values = case_factors(formulas, list(formulas), source.parameters_at(case, last))[0].tolist()
    frame = source.frame(case, last)
    for channel, value in zip(formulas, values, strict=True):
        solved = stored[:, region.channels.index(channel)]
        largest_inside = float(frame[:, source.channels.index(channel)].abs().max())
        if (solved - value).abs().mean() > _CONTRADICTION * largest_inside:
            problem = f"{channel} on {name} is given as {value:.4g}, and {case} has {float(solved.mean()):.4g}"
            remedy = f"Correct it, or use {FROM_FILES}."
            raise SettingError("boundaries", f"{problem} on average in {source.origin}. {remedy}")


def with_facets(patch: Patch, surface: Surface) -> Patch:
    """Return ``patch`` with this ``surface`` per unit of depth. The halves of a face on a plane mesh become one."""
    _, rows, same = np.unique(surface.centres, axis=0, return_index=True, return_inverse=True)
    vectors = sums_by(same.ravel(), surface.vectors) / surface.depth
    return replace(patch, facets=with_tuples(surface.corners[rows].tolist()), vectors=with_tuples(vectors.tolist()))


def are_alike(surfaces: Sequence[Surface | None]) -> bool:
    """Return whether they are one shape in one place, however each is meshed."""
    if (first := surfaces[0]) is None or len(surfaces) < 2:
        return False
    length, area = float(np.median(first.lengths)), first.areas.sum()
    walls = Walls(Facets.of(first), length)
    return all(
        surface is not None
        and abs(surface.areas.sum() / area - 1) < 0.01
        and walls.nearest(torch.from_numpy(surface.centres)).distances.max() < _SAME_PLACE * length
        for surface in surfaces[1:]
    )


def _surface(shape: CaseShape, name: str) -> Surface | None:
    try:
        return shape.surface(name)
    except MissingRegion:
        return None
    except DataError as error:
        raise SettingError("boundaries", str(error)) from error


def _changes(region: Source, case: str, channels: Sequence[str]) -> bool:
    columns = [region.channels.index(channel) for channel in channels]
    frames = (region.frame(case, step)[:, columns] for step in range(region.num_frames(case) if columns else 0))
    first = next(frames, None)
    return first is not None and any(not frame.equal(first) for frame in frames)


def _by_channel(spec: DataSpec, name: str, declared: GivenValues) -> dict[str, str | float]:
    given: dict[str, str | float] = {}
    fields = spec.grouped(spec.fields) | {channel: (channel,) for channel in spec.fields}
    for field, value in declared.items():
        if field not in fields:
            raise SettingError("boundaries", f"{name}: '{field}' is no predicted field. {suggest(field, fields)}")
        count = len(fields[field])
        values = [value] if isinstance(value, str | float | int) else list(value)
        if value in (0, FROM_FILES):
            values *= count
        if len(values) != count:
            raise SettingError("boundaries", f"{name}.{field} has {count} components. Give a list of as many values.")
        given |= zip(fields[field], values, strict=True)
    return given
