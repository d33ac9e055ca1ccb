"""States read from files."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.data.fitting import with_names_of
from eddyform.data.formats.car_folder import Cars
from eddyform.data.formats.detect import open_source
from eddyform.data.formats.lagrangebench import Trajectories
from eddyform.data.formats.layout import Layout
from eddyform.data.signed_distance import Surface
from eddyform.data.source import Source
from eddyform.data.spec import DataSpec
from eddyform.inference.state import SDF, TYPES, State, read_state

logger = logging.getLogger(__name__)


def open_inputs(path: Path, spec: DataSpec, layouts: Sequence[Layout | None]) -> Source:
    """With the first of ``layouts`` that finds what the model needs. If none does, the first says why."""
    errors = []
    for layout in layouts:
        try:
            source = with_names_of(open_source(path, layout, targets_optional=True), spec)
        except DataError as error:
            errors.append(error)
            continue
        if not (missing := [name for name in _needed(spec) if name not in source.fields]):
            return source
        has = ", ".join(source.fields) or "no fields"
        errors.append(DataError(f"{path} lacks '{missing[0]}', which the model needs. It has {has}. See --layout."))
    raise errors[0]


def open_points(path: Path) -> Source:
    """Any geometry, or a bare array of positions."""
    layout = Layout(positions="array") if path.suffix == ".npy" else None
    if len((source := open_source(path, layout, targets_optional=True)).cases) > 1:
        raise DataError(f"{path} holds {len(source.cases)} geometries. Give one of them as --queries.")
    return source


def without_cuts(layout: Layout) -> Layout:
    """A training set's layout, less what picked its files and frames."""
    return replace(layout, files=None, first_frame=None)


def field_state(
    spec: DataSpec, source: Source, case: str, frames: range, steps: int, parameters: Mapping[str, float]
) -> State:
    """``frames`` are those of the case up to the present. ``parameters`` replace the case's own."""

    def channels(names: Sequence[str], wanted: Sequence[int]) -> dict[str, Tensor]:
        values = [source.frame(case, step) for step in wanted] if names else []
        if odd := [len(frame) for frame in values if len(frame) != len(positions)]:
            raise DataError(f"a frame has {odd[0]} points, but the mesh has {len(positions)}. Repair it.")
        return {name: torch.stack([frame[:, source.fields.index(name)] for frame in values]) for name in names}

    positions, now = source.positions(case), frames[-1]
    changing = spec.history and set(spec.input_fields) - set(source.static_fields)
    ahead = range(now, source.num_frames(case))[: steps if changing else 1]
    if changing and 1 < len(ahead) < steps:
        logger.warning(f"{case} has its input fields for {len(ahead)} steps. After those they stay as they are")
    own = {name: value for name, value in source.parameters(case).items() if name in spec.parameters} | dict(parameters)
    if missing := [name for name in spec.parameters if name not in own]:
        raise DataError(f"{source.origin}: {case} lacks the parameter '{missing[0]}'. Add --set {missing[0]}=VALUE.")
    try:
        fields = channels(spec.fields * bool(spec.history), frames[-spec.history :])
        fields |= channels(spec.input_fields, ahead)
        if spec.grid_channels:
            fields[SDF] = _signed_distance(spec, source, case)
        return read_state(spec, positions, fields, own, len(frames) - 1)
    except DataError as error:
        raise DataError(f"{source.origin}: {case}: {error}") from error


def particle_state(spec: DataSpec, data: Trajectories, name: str, now: int) -> State:
    path, types = data.read(name, max(now - spec.history, 0), now + 1)
    try:
        return read_state(spec, path, {TYPES: types}, {}, now)
    except DataError as error:
        raise DataError(f"{data.origin}: {name}: {error}") from error


def _needed(spec: DataSpec) -> tuple[str, ...]:
    return (*spec.fields * bool(spec.history), *spec.input_fields)


def _signed_distance(spec: DataSpec, source: Source, case: str) -> Tensor:
    assert spec.grid is not None
    if isinstance(source, Cars):
        return source.distances(case, spec.grid.shape[0])
    if (mesh := source.mesh(case)) is None:
        raise DataError("the model needs a signed distance. Give a closed surface as VTK, or a preprocessed car.")
    skin = mesh.dataset.extract_surface(algorithm="dataset_surface").triangulate()
    surface = Surface(skin.points.astype(float), skin.regular_faces)
    if surface.open_edges:
        logger.warning(f"the surface of {case} has holes, so inside and outside are uncertain")
    domain = spec.locate(torch.tensor(spec.grid.bounds).T).T.tolist()
    return torch.from_numpy(surface.distance_grid(domain, spec.grid.shape[0]))
