"""The arrays and meshes that are handed over in Python, as the case that a prediction starts from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from eddyform.batch.boundaries import FROM_FILES
from eddyform.batch.spec import DataSpec
from eddyform.cases.case import MAIN, Case, Region
from eddyform.cases.frames import POSITION
from eddyform.cases.reading import shape_of
from eddyform.cases.shapes import CaseShape
from eddyform.cases.start import Schedules, Start
from eddyform.core.errors import DataError, listed, suggest
from eddyform.core.optional import import_pyvista
from eddyform.fields.particles import NUM_TYPES, TYPES
from eddyform.fields.types import Field
from eddyform.geometry.mesh import Mesh, mesh_at
from eddyform.geometry.surfaces.boundaries import cell_centres
from eddyform.geometry.surfaces.surface import is_surface
from eddyform.inference.inputs.reading import check_surface
from eddyform.inference.inputs.starts import as_numbers, as_positions, read_start
from eddyform.sources.coordinates import grid_shape
from eddyform.sources.source import Source

Arrays = Mapping[str, ArrayLike]
Columns = dict[str, list[Tensor]]
"""The frames [N] of each channel."""

CASE = "the case"
SDF = "sdf"
"""The input field of models that read a signed distance on a grid."""
_BARE_WALL = "(wall)"  # what a surface is called where the training cases gave their walls no name


class GivenArrays(Source):
    """One case that is in memory, so that it is read like one in files. A channel keeps its last frame."""

    origin, cases, accepts_fill_values = "the input", (CASE,), True

    def __init__(self, positions: Tensor, mesh: Mesh | None = None, columns: Columns | None = None) -> None:
        self._positions, self._mesh, self._columns = positions, mesh, columns or {}
        self.fields = tuple(Field(name, (name,)) for name in self._columns)

    def num_frames(self, case: str) -> int:
        return max(map(len, self._columns.values()), default=1)

    def positions(self, case: str) -> Tensor:
        return self._positions

    def frame(self, case: str, step: int) -> Tensor:
        return torch.stack([frames[min(step, len(frames) - 1)] for frames in self._columns.values()], dim=1)

    def parameters(self, case: str) -> dict[str, float]:
        return {}

    def grid(self, case: str) -> tuple[int, ...] | None:
        return grid_shape(self._positions.numpy())

    def mesh(self, case: str) -> Mesh | None:
        return self._mesh


def input_names(spec: DataSpec) -> tuple[str, ...]:
    """Return the fields of a region that a model only takes."""
    return (*spec.grouped(spec.given_channels), *([SDF] if spec.grid_channels else []))


def check_names(noun: str, given: Collection[str], known: Collection[str]) -> None:
    """Refuse a field or a parameter that the model does not have."""
    if unknown := [name for name in given if name not in known]:
        raise DataError(f"the model has no {noun} '{unknown[0]}'. {suggest(unknown[0], known)}")


def schedules_from(spec: DataSpec, parameters: Arrays) -> Schedules:
    """Check the ``parameters``, of which those that changed in training may have a value for each frame."""
    check_names("parameter", parameters, spec.parameters)
    schedules = {}
    for name in spec.parameters:
        if name not in parameters:
            raise DataError(f"the model needs the parameter '{name}'.")
        values, may_change = as_numbers(name, parameters[name]), name in spec.changing_parameters
        if values.numel() != 1 and not (may_change and values.ndim == 1 and len(values)):
            raise DataError(
                f"the parameter '{name}' must be one number{', or one for each frame' if may_change else ''}."
            )
        schedules[name] = values.flatten().tolist()
    return schedules


def start_from_arrays(
    spec: DataSpec, positions: ArrayLike, fields: Arrays, dataset: Any, optional_regions: Collection[str]
) -> Start:
    """Return what a prediction starts from, without its parameters. ``dataset`` is the PyVista mesh, if any."""
    pos, walls = as_positions(spec, "positions", positions), _walls_to_give(spec)
    wall = None if dataset is None else _as_wall(spec, dataset)
    meshes = {}
    if wall is not None:
        if len(walls) > 1:
            raise DataError(f"the model has the walls {listed(walls)}. Give each as the field '<region>/mesh'.")
        walls = walls or (_BARE_WALL,)
        meshes[walls[0]] = wall

    main_fields, by_region = dict(fields), {}
    for region in dict.fromkeys((*spec.regions, *walls, *spec.boundaries)):
        keys = [key for key in main_fields if key.startswith(f"{region}/")]
        given = by_region[region] = {key.removeprefix(f"{region}/"): main_fields.pop(key) for key in keys}
        if "positions" in given or "mesh" in given:
            meshes[region] = _region_mesh(spec, region, given.pop("positions", None), given.pop("mesh", None))
        elif region in ("cells", "points") and dataset is not None and wall is None:
            if spec.regions[region].given_channels and not given and region in optional_regions:
                continue
            places = (dataset.cell_centers() if region == "cells" else dataset).points
            meshes[region] = _region_mesh(spec, region, places[:, mesh_at(pos.numpy(), dataset).axes], dataset)
        if region in spec.regions and region not in (*meshes, *optional_regions):
            raise DataError(f"the model needs the field '{region}/positions': the points of that region.")
    has_walls = all(name in meshes for name in walls) if walls else dataset is not None
    if spec.walls and not spec.boundaries and not has_walls:
        what = f"the surface {listed(walls)}" if walls else "the cells of the positions"
        raise DataError(f"the model is shown the walls, so it needs {what} as a PyVista dataset. Give it as mesh.")

    columns, now = _columns_of_region(spec, main_fields, len(pos))
    mesh = None if dataset is None or wall else mesh_at(pos.numpy(), dataset)
    if mesh is not None and spec.walls and spec.walls.is_surface and is_surface(mesh):
        check_surface(mesh, spec.walls, "the mesh")
    source = GivenArrays(pos, mesh, columns)
    source.regions = {name: _further_region(spec, name, *meshes[name], by_region[name], now) for name in meshes}
    shape = shape_of(spec, source, CASE) if spec.boundaries else CaseShape(source, CASE, walls)
    start = read_start(spec, shape, range(now + 1), source.num_frames(CASE))
    if spec.grid and spec.grid_channels:
        if SDF not in fields or np.shape(fields[SDF]) != spec.grid.shape:
            raise DataError(f"the model needs the field '{SDF}': the signed distance on its grid of {spec.grid.shape}.")
        start = replace(start, distances=as_numbers(SDF, fields[SDF]))
    return replace(start, is_bare=spec.walls is not None and not spec.history and mesh is None)


def particle_start(spec: DataSpec, positions: ArrayLike, fields: Arrays) -> Start:
    """Return the case whose frames are the latest ``positions`` [T, N, D], with the particles' types beside them."""
    check_names("field", fields, [TYPES])
    path, needed = as_numbers("positions", positions), spec.history + 1
    if path.ndim != 3 or len(path) < needed or path.shape[2] != spec.ndim:
        wanted = f"({needed} or more frames, particles, {spec.ndim})"
        raise DataError(f"positions has shape {tuple(path.shape)}. The model needs {wanted}.")
    types = as_numbers(TYPES, fields.get(TYPES, np.zeros(path.shape[1]))).trunc()
    if types.shape != path.shape[1:2] or not 0 <= types.min() <= types.max() < NUM_TYPES:
        raise DataError(f"{TYPES} must be {path.shape[1]} numbers from 0 to {NUM_TYPES - 1}.")
    region = Region(
        channels=(*particle_coordinates(spec), TYPES),
        num_frames=len(path),
        positions=lambda: path[-1],
        frame=lambda step: torch.column_stack([path[step], types]),
    )
    source, now = GivenArrays(path[-1]), len(path) - 1
    case = Case(name=CASE, origin=source.origin, regions={MAIN: region}, parameters=lambda step: {})
    return Start(case=case, shape=CaseShape(source, CASE), frame=now, timestep=now)


def particle_types(start: Start) -> Tensor:
    return start.values([TYPES])[:, 0].long()


def particle_coordinates(spec: DataSpec) -> list[str]:
    return [f"{POSITION} {axis}" for axis in range(spec.ndim)]


def _walls_to_give(spec: DataSpec) -> tuple[str, ...]:
    """Return the walls that differ between cases. A model in time knows those that were the same in training."""
    walls = spec.walls.regions if spec.walls else ()
    return tuple(name for name in walls if not (spec.boundaries and spec.boundaries[name].facets)) or walls


def _as_wall(spec: DataSpec, dataset: Any) -> tuple[Tensor, Mesh] | None:
    """Return the positions and the mesh of a PyVista ``dataset``, if it is a surface and the model is for a volume.

    Its values are on its cells, except where a model in time imposes them on nodes.
    """
    if spec.walls is None or spec.walls.is_surface:
        return None
    if not isinstance(dataset, import_pyvista("Using the cells of a mesh").DataSet):
        return None
    mesh = Mesh(dataset=dataset, axes=spec.walls.axes, on_cells=True, holds_the_medium=spec.walls.medium == "inside")
    if not is_surface(mesh):
        return None
    if spec.history and spec.walls.has_points_on_walls:
        return torch.from_numpy(np.array(dataset.points, dtype=np.float64)[:, mesh.axes]), replace(mesh, on_cells=False)
    if not spec.history:
        check_surface(mesh, spec.walls, "the mesh", is_part=len(spec.walls.regions) > 1)
    return torch.from_numpy(cell_centres(mesh)), mesh


def _region_mesh(spec: DataSpec, name: str, positions: ArrayLike | None, dataset: Any) -> tuple[Tensor, Any]:
    if positions is not None:
        pos = as_positions(spec, "positions", positions)
        return pos, None if dataset is None else mesh_at(pos.numpy(), dataset)
    if (wall := _as_wall(spec, dataset)) is None:
        raise DataError(f"the model needs the field '{name}/positions': the points of that region.")
    return wall


def _further_region(spec: DataSpec, name: str, pos: Tensor, mesh: Mesh | None, fields: Arrays, now: int) -> Source:
    columns: Columns = {}
    if name in spec.boundaries:
        channels = [channel for channel, value in spec.boundaries[name].given.items() if value == FROM_FILES]
        try:
            columns |= _beginning_at(now, _columns(spec, channels, fields, len(pos)))
        except DataError as error:
            raise DataError(f"on '{name}', {error}") from error
    if name in spec.regions:
        columns |= _beginning_at(now, _columns_of_region(spec.regions[name], fields, len(pos))[0])
    return GivenArrays(pos, mesh, columns)


def _columns_of_region(spec: DataSpec, fields: Arrays, size: int) -> tuple[Columns, int]:
    """Return the channels that the model takes, and the number of the present frame: the last one that is solved."""
    check_names("field", fields, [*input_names(spec), *spec.input_fields, *spec.grouped(spec.fields), *spec.fields])
    solved = _columns(spec, spec.fields if spec.history else (), fields, size)
    counts = {name: len(frames) for name, frames in solved.items()}
    if len(set(counts.values())) > 1:
        raise DataError(f"the fields differ in their number of frames: {counts}. Give each the same.")
    now = max(counts.values(), default=1) - 1
    return solved | _beginning_at(now, _columns(spec, spec.given_channels, fields, size)), now


def _columns(spec: DataSpec, channels: Sequence[str], fields: Arrays, size: int) -> Columns:
    """Return the ``channels`` among ``fields``, where a vector may be given whole or by its components."""
    columns = {}
    for name, components in spec.grouped(channels).items():
        parts = {name: components} if name in fields else {channel: (channel,) for channel in components}
        for key, part in parts.items():
            if key not in fields:
                raise DataError(f"the model needs the field '{name}'.")
            values = as_numbers(key, fields[key])
            shape = (size, len(part)) if len(part) > 1 else (size,)
            if shape not in (values.shape, values.shape[1:]) or not values.numel():
                wanted = f"{shape}, or that with a first axis for time"
                raise DataError(f"{key} has shape {tuple(values.shape)}. The model needs {wanted}.")
            for channel, frames in zip(part, values.reshape(-1, size, len(part)).unbind(dim=2), strict=True):
                columns[channel] = list(frames)
    return columns


def _beginning_at(now: int, columns: Columns) -> Columns:
    return {name: frames[:1] * now + frames for name, frames in columns.items()}
