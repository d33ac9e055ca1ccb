"""What a prediction starts from, checked against what the model was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.cases.shapes import CaseShape
from eddyform.core.errors import DataError, suggest
from eddyform.core.large import is_large
from eddyform.fields.particles import NUM_TYPES, TYPES
from eddyform.geometry.mesh import Mesh

SDF = "sdf"
"""The input field of models that read a signed distance on a grid."""


@dataclass(frozen=True, kw_only=True)
class State:
    """In physical units and double precision. A large case keeps fields in single precision that are given so.

    Attributes:
        positions: [N, D]; for particles [history + 1, N, D], oldest first.
        schedules: The parameters that change, now and at the later frames. The others stay as in ``parameters``.
        stated_parameters: Those in the case's own files, in place of which others may have been set.
        doubts: What had to be assumed in reading the case, and may make its answers wrong.
        frames: [N, history, C] the predicted fields, oldest first.
        given: [N, F, T] the input-only fields and the categories, now and at the known later frames.
        distances: [R, R, R] the signed distance on the model's grid.
        types: [N] of particles.
        mesh: Its cells, if the model needs them.
        regions: The state of each further region that the input has.
        shape: Its walls and its cells, for a model that is shown the former or has quantities.
        frame: Which of the frames of that shape's files is the present one.
    """

    positions: Tensor
    timestep: int
    parameters: Mapping[str, float]
    schedules: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    stated_parameters: Mapping[str, float] = field(default_factory=dict)
    doubts: tuple[str, ...] = ()
    frames: Tensor | None = None
    given: Tensor | None = None
    distances: Tensor | None = None
    types: Tensor | None = None
    mesh: Mesh | None = None
    regions: Mapping[str, "State"] = field(default_factory=dict)
    shape: CaseShape | None = None
    frame: int = 0

    def at(self, rows: Tensor | slice) -> "State":
        """This state at some points of its main region, in double precision and without what describes the cells."""
        frames, given = (None if each is None else each[rows].double() for each in (self.frames, self.given))
        return replace(self, positions=self.positions[rows], frames=frames, given=given, mesh=None, shape=None)

    def parameters_at(self, step: int) -> dict[str, float]:
        """``step`` frames from now. A schedule that has ended keeps its last value."""
        later = {name: values[min(step, len(values) - 1)] for name, values in self.schedules.items()}
        return {**self.parameters, **later}


def input_names(spec: DataSpec) -> tuple[str, ...]:
    """The fields that a model of this data only takes, on its main region."""
    names = list(spec.grouped(spec.given_channels))
    if spec.grid_channels:
        names.append(SDF)
    if spec.motion:
        names.append(TYPES)
    return tuple(names)


def as_positions(spec: DataSpec, name: str, positions: ArrayLike) -> Tensor:
    """[N, D]"""
    pos = as_numbers(name, positions)
    pos = pos[:, None] if pos.ndim == spec.ndim == 1 else pos
    if pos.ndim != 2 or pos.shape[1] != spec.ndim or not len(pos):
        raise DataError(f"{name} has shape {tuple(pos.shape)}. The model needs (points, {spec.ndim}).")
    return pos


def read_state(
    spec: DataSpec,
    positions: ArrayLike,
    fields: Mapping[str, ArrayLike],
    parameters: Mapping[str, ArrayLike],
    timestep: int | None,
) -> State:
    """Without a ``timestep``, the frames are taken to be the first of their simulation."""
    known = [*input_names(spec), *spec.input_fields]
    if not spec.motion:
        known += [*spec.grouped(spec.fields), *spec.fields]
    for noun, given, names in (("field", fields, known), ("parameter", parameters, spec.parameters)):
        if unknown := [name for name in given if name not in names]:
            raise DataError(f"the model has no {noun} '{unknown[0]}'. {suggest(unknown[0], names)}")
    if missing := [name for name in spec.parameters if name not in parameters]:
        raise DataError(f"the model needs the parameter '{missing[0]}'.")
    for name in spec.parameters:
        may_change = name in spec.changing_parameters
        if np.size(parameters[name]) != 1 and not (
            may_change and np.ndim(parameters[name]) == 1 and np.size(parameters[name])
        ):
            raise DataError(
                f"the parameter '{name}' must be one number{', or one for each frame' if may_change else ''}."
            )
    series = {name: tuple(as_numbers(name, parameters[name]).flatten().tolist()) for name in spec.parameters}
    if spec.motion is not None:
        return _particles(spec, positions, fields, timestep)
    pos, frames, inputs, count = as_positions(spec, "positions", positions), None, None, 1
    if spec.history:
        frames = stacked(spec, spec.fields, fields, len(pos)).transpose(1, 2)
        count = frames.shape[1]
        if count != spec.history:
            frames = frames[:, [max(step, 0) for step in range(count - spec.history, count)]]
    if spec.given_channels:
        inputs = stacked(spec, spec.given_channels, fields, len(pos), ragged=True)
    return State(
        positions=pos,
        timestep=count - 1 if timestep is None else timestep,
        parameters={name: values[0] for name, values in series.items()},
        schedules={name: values for name, values in series.items() if len(values) > 1},
        frames=frames,
        given=inputs,
        distances=_distances(spec, fields) if spec.grid_channels else None,
    )


def _particles(spec: DataSpec, positions: ArrayLike, fields: Mapping[str, ArrayLike], timestep: int | None) -> State:
    path, needed = as_numbers("positions", positions), spec.history + 1
    if path.ndim != 3 or len(path) < needed or path.shape[2] != spec.ndim:
        wanted = f"({needed} or more frames, particles, {spec.ndim})"
        raise DataError(f"positions has shape {tuple(path.shape)}. The model needs {wanted}.")
    types = as_numbers(TYPES, fields.get(TYPES, np.zeros(path.shape[1]))).long()
    if types.shape != path.shape[1:2] or not 0 <= types.min() <= types.max() < NUM_TYPES:
        raise DataError(f"{TYPES} must be {path.shape[1]} numbers from 0 to {NUM_TYPES - 1}.")
    step = len(path) - 1 if timestep is None else timestep
    return State(positions=path[-needed:], timestep=step, parameters={}, types=types)


def stacked(
    spec: DataSpec, channels: Sequence[str], fields: Mapping[str, ArrayLike], size: int, *, ragged: bool = False
) -> Tensor:
    """[N, len(channels), T]. With ``ragged``, a field with fewer frames than the others keeps its last."""
    columns: dict[str, Tensor] = {}
    for name, own in spec.grouped(channels).items():
        for key, part in ({name: own} if name in fields else {channel: (channel,) for channel in own}).items():
            if key not in fields:
                raise DataError(f"the model needs the field '{name}'.")
            values, shape = _as_field(key, fields[key], size), (size, len(part)) if len(part) > 1 else (size,)
            if shape not in (values.shape, values.shape[1:]) or not values.numel():
                wanted = f"{shape}, or that with a first axis for time"
                raise DataError(f"{key} has shape {tuple(values.shape)}. The model needs {wanted}.")
            columns |= zip(part, values.reshape(-1, size, len(part)).permute(2, 1, 0), strict=True)
    counts = {name: values.shape[1] for name, values in columns.items()}
    if len(set(counts.values())) > 1 and not ragged:
        raise DataError(f"the fields differ in their number of frames: {counts}. Give each the same.")
    dtype = reduce(torch.promote_types, (values.dtype for values in columns.values()))
    table = torch.empty(size, len(channels), max(counts.values()), dtype=dtype)
    for place, name in enumerate(channels):
        table[:, place, : counts[name]] = columns[name]
        table[:, place, counts[name] :] = columns[name][:, -1:]
    return table


def _as_field(name: str, values: ArrayLike, size: int) -> Tensor:
    """As ``as_numbers``, but the floats of a large case of ``size`` points are not copied."""
    if is_large(size) and isinstance(values, Tensor) and values.dtype in (torch.float32, torch.float64):
        return _finite(name, values.detach().cpu())
    return as_numbers(name, values)


def _distances(spec: DataSpec, fields: Mapping[str, ArrayLike]) -> Tensor:
    assert spec.grid is not None
    if SDF not in fields or (distances := as_numbers(SDF, fields[SDF])).shape != spec.grid.shape:
        raise DataError(f"the model needs the field '{SDF}': the signed distance on its grid of {spec.grid.shape}.")
    return distances


def as_numbers(name: str, values: ArrayLike) -> Tensor:
    try:
        numbers = torch.from_numpy(np.asarray(values).astype(np.float64, order="C"))
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} is not an array of numbers: {error}") from error
    return _finite(name, numbers)


def _finite(name: str, numbers: Tensor) -> Tensor:
    if not np.isfinite(numbers.numpy()).all():  # torch's own test makes a copy of the numbers
        raise DataError(f"{name} holds NaN or infinity. Repair it.")
    return numbers
