"""From a state to the batch of one that a dataset would have made of it."""

from dataclasses import replace

import torch
from einops import rearrange
from torch import Tensor

from eddyform.core.seeding import Draw
from eddyform.data.batch import Batch
from eddyform.data.fitting import mesh_grid
from eddyform.data.formats.geometry import grid_shape
from eddyform.data.grid import Grid
from eddyform.data.nearest import NearestSearch, interpolation
from eddyform.data.neighbours import RadiusSearch
from eddyform.data.particles import TYPES
from eddyform.data.points import Points, concatenate
from eddyform.data.space import Space
from eddyform.data.spec import DataSpec
from eddyform.data.supernodes import PickSupernodes
from eddyform.data.windows import FUTURE_FEATURES
from eddyform.inference.state import State
from eddyform.store.export_file import Regime

_DRAW = Draw(0, "prediction", 0, 0)


def field_batch(spec: DataSpec, state: State, queries: Tensor | None, steps: int, any_resolution: bool) -> Batch:
    """Its queries begin with the inputs, which a rollout feeds back, and end with ``queries`` or the whole mesh.

    With ``any_resolution``, a model that was trained on the data's own grid computes on the state's, if it has one.
    """
    size, values, features = len(state.positions), None, None
    if state.frames is not None:
        values = rearrange(spec.normalizer.encode(state.frames), "n k c -> n (k c)")
    if state.features is not None:  # all frames side by side, so that they are picked and interpolated together
        known = state.features[..., : steps + 1].transpose(1, 2)
        features = rearrange(spec.input_normalizer.encode(known), "n t f -> n (t f)")
    mesh = inputs = wanted = Points(spec.place(state.positions), values, (size,), features)
    if spec.num_inputs is not None and spec.num_inputs < size:
        chosen = torch.randperm(size, generator=_DRAW.generator("points"))[: spec.num_inputs]
        inputs = mesh.map(lambda rows: rows[chosen], (len(chosen),))
    if queries is not None:
        wanted = carried_over(mesh, spec.place(queries))
    asked = inputs if wanted is inputs else concatenate([inputs, wanted])
    asked, extras = replace(asked, sizes=(len(asked.pos),)), {}
    if asked.features is not None:
        series = rearrange(asked.features, "q (t f) -> q f t", f=len(spec.input_fields))
        asked = replace(asked, features=series[..., 0])
        if series.shape[2] > 1:
            extras[FUTURE_FEATURES] = series[..., torch.arange(1, steps + 1).clamp(max=series.shape[2] - 1)]
    grid = _grid(spec, state, any_resolution, whole=inputs is mesh)
    return Batch(asked.leading(inputs.sizes), asked, torch.zeros(len(asked.pos), 0), grid=grid, extras=extras)


def carried_over(mesh: Points, pos: Tensor) -> Points:
    """What is known on ``mesh``, interpolated at ``pos`` [Q, D]."""
    there = Points(pos, None, (len(pos),))
    return replace(mesh.map(interpolation(mesh, there), there.sizes), pos=pos)


def particle_batch(spec: DataSpec, state: State) -> Batch:
    """It has no later frames, so the walls rest."""
    assert state.types is not None and spec.space.period and spec.space.scale
    box = Space(period=tuple(a * b for a, b in zip(spec.space.period, spec.space.scale, strict=True)))
    velocities = spec.normalizer.encode(box.offset(state.positions[:-1], state.positions[1:]))
    pos = spec.space.wrap(spec.place(state.positions[-1]))
    points = Points(pos, rearrange(velocities, "k n d -> n (k d)"), (len(pos),))
    return Batch(points, points, torch.zeros(len(pos), 2 * spec.ndim, 0), extras={TYPES: state.types})


def as_in_training(batch: Batch, spec: DataSpec, regime: Regime, state: State, pools: bool) -> Batch:
    """With its conditions, its way of finding neighbours and, if the model ``pools``, its supernodes."""
    clock = {"timestep": state.timestep, "num_timesteps": spec.num_timesteps}
    clock |= {"timestep": 0, "tick": 0} if regime.constant_timestep else {}
    search: RadiusSearch | NearestSearch | None = None
    if radius := regime.radius or spec.radius:
        search = RadiusSearch(radius, regime.max_neighbours, regime.selection)
        search = NearestSearch(radius, regime.nearest) if regime.nearest else search
    conditions = spec.conditions(state.parameters) | {name: torch.tensor([value]) for name, value in clock.items()}
    size = batch.count("inputs")
    count = min(regime.supernodes or size, size) if pools else None
    pick = PickSupernodes(num_supernodes=count, selection=regime.supernode_selection)
    return pick(replace(batch, conditions=conditions, search=search, space=spec.search_space), _DRAW)


def _grid(spec: DataSpec, state: State, any_resolution: bool, whole: bool) -> Grid | None:
    if (trained := spec.grid) is None:
        return None
    if state.distances is not None:
        return trained.holding(state.distances, with_positions=spec.grid_channels > 1)
    shape = grid_shape(state.positions.numpy()) if trained.is_mesh and whole else None
    if shape is not None and (any_resolution or shape == trained.shape):
        return mesh_grid(spec, shape, state.positions, in_order=True)
    return Grid(trained.shape, trained.bounds)
