"""States read from files."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.cases.conforming import in_units_of, with_names_of
from eddyform.core.errors import DataError
from eddyform.fields.particles import TYPES
from eddyform.fields.types import MESH_DISPLACEMENT, Field
from eddyform.geometry.mesh import Mesh
from eddyform.geometry.surfaces.signed_distance import Surface
from eddyform.inference.inputs.state import SDF, State, read_state
from eddyform.sources.asked_fields import open_with_fields
from eddyform.sources.coordinates import spanned_axes
from eddyform.sources.formats.lagrangebench import Trajectories
from eddyform.sources.layout import Layout
from eddyform.sources.memory import LazyMapping
from eddyform.sources.opening import detect_format, open_source
from eddyform.sources.registry import FORMATS, MAY_BE_FLAT
from eddyform.sources.source import Source, SourceView
from eddyform.sources.survey.fill_values import fill_value_in, fill_value_problem
from eddyform.upt.car_folder import Cars

logger = logging.getLogger(__name__)


class _InAxes(SourceView):
    """A source that was read with three coordinates, in those of them that are ``axes``."""

    def __init__(self, source: Source, axes: tuple[int, ...]) -> None:
        super().__init__(source)
        self._axes = axes

    def positions(self, case: str) -> Tensor:
        positions = self._source.positions(case)
        if len(positions) > 1 and (extra := set(spanned_axes(positions.numpy())) - set(self._axes)):
            own = ", ".join("xyz"[axis] for axis in self._axes)
            raise DataError(f"{self.origin} extends along {'xyz'[min(extra)]}, and the model knows only {own}.")
        return positions[:, list(self._axes)]

    def grid(self, case: str) -> None:
        return None

    def mesh(self, case: str) -> Mesh | None:
        mesh = self._source.mesh(case)
        return mesh and replace(mesh, axes=self._axes)


class _AtRest(SourceView):
    """A source whose mesh has not moved, such as an unsolved case, for a model that knows of meshes that move."""

    def __init__(self, source: Source, channels: tuple[str, ...]) -> None:
        super().__init__(source)
        self.fields += (Field(MESH_DISPLACEMENT, channels, "vector"),)

    def frame(self, case: str, step: int) -> Tensor:
        return torch.nn.functional.pad(self._source.frame(case, step), (0, len(self.fields[-1].channels)))


def _open(path: Path, layout: Layout | None, spec: DataSpec) -> Source:
    source = open_with_fields(path, layout, (*spec.fields, *spec.given_channels), targets_optional=True)
    channels = spec.grouped((*spec.fields, *spec.input_fields)).get(MESH_DISPLACEMENT)
    has_motion = any(each.name == MESH_DISPLACEMENT for each in source.fields)
    return _AtRest(source, channels) if channels and not has_motion else source


def fitting_layout(path: Path, learnt: Layout | None, spec: DataSpec, needed: Sequence[str]) -> Layout | None:
    """The training set's layout, as far as it suits ``path`` and finds the channels that are ``needed``."""
    found = _format(path)
    # Files of a variant, such as MATLAB's, may have been read as the plain format.
    if learnt is None or (found is not None and learnt.format not in (found, FORMATS[found].variant_of)):
        return None
    for files in dict.fromkeys((learnt.files, None)):
        with suppress(DataError):
            own = replace(learnt, files=files)
            if not _missing(_open(path, replace(own, first_frame=None), spec), spec, needed):
                return own
    return learnt if learnt.regions else None  # only a layout finds regions, and opening says what else is missing


def open_inputs(path: Path, spec: DataSpec, layout: Layout | None, optional_regions: Sequence[str] = ()) -> Source:
    """The further regions that are optional are left out unless they are whole."""
    every, spec = spec, without_regions(spec, optional_regions)
    source = _open(path, layout, spec)
    is_flat = (ndim := source.positions(source.cases[0]).shape[1]) < 3 and _format(path) in MAY_BE_FLAT
    if is_flat and (ndim < spec.ndim or _missing(source, spec, needed_channels(spec))):
        # What was dropped for being flat, a coordinate or a component that is zero, may be just what the model needs.
        whole = _open(path, replace(layout or Layout(), keep_flat_axes=True), spec)
        source = whole if spec.ndim == 3 else _InAxes(whole, spanned_axes(whole.positions(whole.cases[0]).numpy()))
    if missing := _missing(source, spec, needed_channels(spec)):
        has = ", ".join(source.channels) or "no fields"
        raise DataError(f"{path} lacks '{missing[0]}', which the model needs. It has {has}. See --layout.")
    lacking = [
        name for name in optional_regions if _missing(source, replace(spec, regions={name: every.regions[name]}), ())
    ]
    found = without_regions(every, lacking)
    converted = in_units_of(with_names_of(source, found), found)
    if not lacking:
        return converted
    view = SourceView(converted)
    view.regions = LazyMapping(
        {name: partial(converted.regions.__getitem__, name) for name in converted.regions if name not in lacking}
    )
    return view


def without_regions(spec: DataSpec, names: Sequence[str]) -> DataSpec:
    return replace(spec, regions={name: own for name, own in spec.regions.items() if name not in names})


def open_points(path: Path, axes: tuple[int, ...]) -> Source:
    """Any geometry, or a bare array of positions. ``axes`` are those of the three that the model's data spans."""
    layout = Layout(positions="array") if path.suffix == ".npy" else Layout(keep_flat_axes=_format(path) in MAY_BE_FLAT)
    if len((source := open_source(path, layout, targets_optional=True)).cases) > 1:
        raise DataError(f"{path} holds {len(source.cases)} geometries. Give one of them as --queries.")
    return _InAxes(source, axes) if source.positions(source.cases[0]).shape[1] == 3 > len(axes) else source


def needed_channels(spec: DataSpec) -> tuple[str, ...]:
    return (*spec.fields, *spec.given_channels) if spec.history else spec.given_channels


def _missing(source: Source, spec: DataSpec, needed: Sequence[str]) -> list[str]:
    missing = [name for name in needed if name not in with_names_of(source, spec).channels]
    for name, own in spec.regions.items():
        if name not in source.regions:
            missing.append(f"{name}/positions")
        else:
            missing += [f"{name}/{each}" for each in _missing(source.regions[name], own, own.given_channels)]
    return missing


def _format(path: Path) -> str | None:
    try:
        return detect_format(path)
    except DataError:  # a layout may settle it; if not, opening says why
        return None


def field_state(
    spec: DataSpec, source: Source, case: str, frames: range, steps: int, parameters: Mapping[str, float]
) -> State:
    """``frames`` are those of the case up to the present. ``parameters`` are all that the model takes."""

    def channels(names: Sequence[str], wanted: Sequence[int]) -> dict[str, Tensor]:
        values = [source.frame(case, step) for step in wanted] if names else []
        if odd := [len(frame) for frame in values if len(frame) != len(positions)]:
            raise DataError(f"a frame has {odd[0]} points, but the mesh has {len(positions)}. Repair it.")
        columns = {name: torch.stack([frame[:, source.channels.index(name)] for frame in values]) for name in names}
        if not source.accepts_fill_values:
            for name, column in columns.items():
                if (value := fill_value_in(column.flatten().numpy())) is not None:
                    raise DataError(fill_value_problem(name, value))
        return columns

    positions, now = source.positions(case), frames[-1]
    changing = spec.history and set(spec.input_fields) - set(source.static_channels)
    ahead = range(now, source.num_frames(case))[: steps if changing else 1]
    doubts = []
    if changing and 1 < len(ahead) < steps:
        doubts.append(f"it has its input fields for {len(ahead)} steps. After those they stay as they are")
    try:
        fields = channels(spec.fields, frames[-spec.history :]) if spec.history else {}
        fields |= channels(spec.given_channels, ahead)
        if spec.grid_channels:
            fields[SDF], has_holes = _signed_distance(spec, source, case)
            if has_holes:
                doubts.append("its surface has holes, so inside and outside are uncertain")
        state = read_state(spec, positions, fields, parameters, len(frames) - 1)
    except DataError as error:
        raise DataError(f"{source.origin}: {case}: {error}") from error
    regions = {}
    for name, own in ((name, own) for name, own in spec.regions.items() if name in source.regions):
        step = min(now, source.regions[name].num_frames(case) - 1)
        regions[name] = field_state(own, source.regions[name], case, range(step, step + 1), 1, {})
    return replace(state, regions=regions, doubts=tuple(doubts))


def schedules_of(
    source: Source, case: str, names: Sequence[str], now: int, times: Sequence[float]
) -> dict[str, tuple[float, ...]]:
    """The parameters ``names`` at the frame ``now``, and at the ``times`` of the steps from it."""
    if not names:
        return {}
    frames = [source.parameters_at(case, step) for step in range(now, source.num_frames(case))[: len(times) + 1]]
    stored = len(frames)
    with suppress(DataError):  # a table of parameters may go on after the last frame, and then ends too
        for time in times[stored - 1 :]:
            frames.append(source.parameters_after(case, time))
    schedules = {name: tuple(frame[name] for frame in frames) for name in names}
    held = [name for name in names if len(frames) <= len(times) or len(set(schedules[name][stored - 1 :])) == 1]
    if held and stored <= len(times):
        remedy = "To drive the rollout, give its values in a parameters.csv with a column time"
        logger.warning(f"{case}: where its files end, {', '.join(held)} stays as it last was. {remedy}")
    return schedules


def particle_state(spec: DataSpec, data: Trajectories, name: str, now: int) -> State:
    path, types = data.read(name, max(now - spec.history, 0), now + 1)
    try:
        return read_state(spec, path, {TYPES: types}, {}, now)
    except DataError as error:
        raise DataError(f"{data.origin}: {name}: {error}") from error


def _signed_distance(spec: DataSpec, source: Source, case: str) -> tuple[Tensor, bool]:
    """Return the signed distance on the model's grid, and whether the surface has holes."""
    assert spec.grid is not None
    if isinstance(source, Cars):
        return source.distances(case, spec.grid.shape[0]), False
    if (mesh := source.mesh(case)) is None:
        raise DataError("the model needs a signed distance. Give a closed surface as VTK, or a preprocessed car.")
    skin = mesh.dataset.extract_surface(algorithm="dataset_surface").triangulate()
    surface = Surface(skin.points.astype(float), skin.regular_faces)
    domain = spec.locate(torch.tensor(spec.grid.bounds).T).T.tolist()
    return torch.from_numpy(surface.distance_grid(domain, spec.grid.shape[0])), bool(surface.open_edges)
