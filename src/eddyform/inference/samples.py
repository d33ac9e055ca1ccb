"""From a state to a sample, by the same cutting that a dataset uses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from eddyform.batch.batch import INPUTS, QUERIES, TARGET, Batch
from eddyform.batch.natural_units import of_one_case
from eddyform.batch.needs import Demand, Needs
from eddyform.batch.preparation import Step, UserTransform, are_rearranged
from eddyform.batch.spec import DataSpec
from eddyform.cases.case import MAIN, Case, Geometry, Region, RegionName
from eddyform.cases.cut import Selection, Window, cut
from eddyform.cases.particles import particle_points
from eddyform.cases.prepare import columns_anywhere, prepare
from eddyform.cases.reading import boundary_values, geometry_of, read_edges
from eddyform.core.seeding import Draw
from eddyform.datasets.dataset import Dataset
from eddyform.datasets.fitting.spec import mesh_grid
from eddyform.datasets.sampling import scored_inputs
from eddyform.fields.types import Field
from eddyform.geometry.grid import Grid
from eddyform.geometry.mesh import Mesh
from eddyform.geometry.points import Points, concatenate
from eddyform.geometry.search.nearest import interpolation, nearest
from eddyform.inference.inputs.given_meshes import CASE
from eddyform.inference.inputs.state import State
from eddyform.sources.coordinates import grid_shape
from eddyform.sources.source import Source


class OneSample(Dataset):
    """The sample that a prediction starts from, for the saved preparation to work on. Its target is all ones."""

    def __init__(self, spec: DataSpec, sample: Batch, state: State) -> None:
        clock = {"timestep": torch.tensor([state.timestep]), "num_timesteps": torch.tensor([spec.num_timesteps])}
        sample = replace(sample, conditions=spec.conditions(state.parameters) | clock)
        frames = [
            spec.conditions(state.parameters_at(step))
            for step in range(max(map(len, state.schedules.values()), default=1))
        ]
        schedules = {name: torch.stack([frame[name] for frame in frames], dim=1) for name in spec.changing_parameters}
        self.spec, self._sample = spec, sample.with_schedules(schedules)

    def __len__(self) -> int:
        return 1

    def sample(self, index: int, draw: Draw) -> Batch:
        return self._sample


def keeping_rows(step: Step, doubt: Callable[[str], None], *, is_rollout: bool) -> Step:
    """``step``, as far as it leaves a prediction one row for each point that was asked for, in their order."""
    if not isinstance(step, UserTransform):
        return step

    def run(sample: Batch, draws: Sequence[Draw]) -> Batch:
        result = step(replace(sample, edges={}), draws)
        changed = {name for name, old in sample.point_sets.items() if are_rearranged(old, result.points(name))}
        # A rollout feeds the first rows of the queries back as the inputs.
        if INPUTS in changed and (QUERIES in changed or is_rollout or sample.edges):
            doubt(f"{step.kind} drops or reorders points, so the prediction is made without it")
            return sample
        if QUERIES in changed:
            result = replace(result, queries=sample.queries, target=sample.target)
        regions = result.regions | {
            name: old for name, old in sample.regions.items() if name in changed and TARGET in old.fields
        }
        return replace(result, regions=regions, edges=sample.edges | result.edges)

    return run


def case_of(spec: DataSpec, state: State, needs: Needs) -> Case:
    """Return the case whose frame ``state.frame`` is the newest of ``state``."""
    source, shape = _Given(spec, state), state.shape
    regions: dict[RegionName, Region] = {MAIN: _region_of(spec, state, state.frame)}
    regions |= {name: _region_of(spec.regions[name], part, 0) for name, part in state.regions.items()}
    return Case(
        name=CASE,
        origin=source.origin,
        regions=regions,
        parameters=lambda step: of_one_case(state.parameters_at(max(step - state.frame, 0))),
        geometry=lambda: Geometry() if shape is None else geometry_of(spec, shape, state.regions),
        boundary_values=lambda name: shape and boundary_values(spec, shape.source, shape.case, name),
        edges=partial(read_edges, spec, source, CASE),
    )


def _region_of(spec: DataSpec, state: State, now: int) -> Region:
    known = 1 if state.given is None else state.given.shape[2]

    def frame(step: int) -> Tensor:
        parts = [state.positions[:, :0].float()]
        if state.frames is not None:
            parts.append(state.frames[:, min(spec.history - 1 + step - now, spec.history - 1)].double())
        if state.given is not None:
            parts.append(state.given[..., max(step - now, 0)])
        return torch.cat(parts, dim=1)

    channels = (*(spec.fields if state.frames is not None else ()), *spec.given_channels)
    static = channels if known == 1 else ()
    return Region(
        channels=channels,
        static_channels=static,
        num_frames=now + known,
        positions=lambda: state.positions,
        frame=frame,
    )


def field_sample(spec: DataSpec, state: State, queries: Tensor | None, steps: int, needs: Needs) -> Batch:
    """Its queries begin with the inputs, which a rollout feeds back, and end with ``queries`` or the whole mesh."""
    first = max(spec.history - 1 - state.frame, 0)
    case = case_of(spec, state, needs)
    case = replace(
        case,
        regions=case.regions | {MAIN: _region_of(spec, state, state.frame + first)},
        boundary_values=lambda name, read=case.boundary_values: _delayed(read(name), first),
        parameters=lambda step, read=case.parameters: read(step - first),
    )
    prepared, now = prepare(spec, case, Demand(mesh_edges="mesh" in needs.edges)), state.frame + first
    window = Window(case=prepared, step=now, later_steps=range(now + 1, now + steps + 1) if spec.history else ())
    whole = cut([window], with_truth=False)
    mesh = inputs = whole.queries
    if spec.num_inputs is not None and spec.num_inputs < prepared.size():
        rows = [scored_inputs(prepared.size(), spec.num_inputs)]
        inputs = cut([window], Selection(inputs=rows, queries=rows), with_truth=False).inputs
    wanted = mesh
    if queries is not None:
        wanted = carried_over(mesh, spec.place(queries))
        for name, column in columns_anywhere(spec, case.geometry(), queries).items():
            wanted = wanted.with_field(name, column.values, column.meaning)
    asked = inputs if wanted is inputs else concatenate([inputs, wanted])
    asked = asked if asked is inputs else replace(asked, sizes=(len(asked.pos),))
    return Batch(
        inputs,
        asked,
        torch.ones(len(asked.pos), len(spec.fields)),
        grid=_grid(spec, state, any_resolution=not needs.training_resolution, whole=inputs is mesh),
        edges=whole.edges,
        regions=whole.regions,
    )


def _delayed(region: Region, steps: int) -> Region:
    return replace(region, num_frames=region.num_frames + steps, frame=lambda step: region.frame(max(step - steps, 0)))


def particle_sample(spec: DataSpec, state: State) -> Batch:
    """It has no later frames, so the walls rest."""
    assert state.types is not None
    points = particle_points(spec, state.positions, state.types)
    return Batch(points, points, torch.zeros(len(points.pos), 2 * spec.ndim, 0))


def carried_over(mesh: Points, pos: Tensor) -> Points:
    """What is known on ``mesh``, at ``pos`` [Q, D]: numbers interpolated, and categories from the nearest point."""
    there = Points(pos, None, (len(pos),))
    interpolated = interpolation(mesh, there)

    def carried(rows: Tensor) -> Tensor:
        if not rows.is_floating_point():
            return rows[nearest(mesh, there, 1)[:, 0]]
        return interpolated(rows.reshape(len(rows), -1)).reshape(len(pos), *rows.shape[1:])

    return mesh.with_tensors(pos, {name: carried(rows) for name, rows in mesh.tensors.items()}, there.sizes)


class _Given(Source):
    """A state as the one case of a source. What it does not know yet is the training mean, or stays as it last was."""

    origin, cases = "the input", (CASE,)

    def __init__(self, spec: DataSpec, state: State) -> None:
        self._spec, self._state = spec, state
        self.fields = tuple(Field(name, (name,)) for name in (*spec.fields, *spec.given_channels))
        self.regions = {name: _Given(spec.regions[name], own) for name, own in state.regions.items()}

    def num_frames(self, case: str) -> int:
        return max(self._spec.history, 1)

    def positions(self, case: str) -> Tensor:
        return self._state.positions

    def frame(self, case: str, step: int) -> Tensor:
        spec, state, now = self._spec, self._state, self.num_frames(case) - 1
        if state.frames is not None:
            predicted = state.frames[:, min(step, now)].double()
        else:
            predicted = spec.normalizer.decode(state.positions.new_zeros(1, len(spec.fields))).expand(
                len(state.positions), -1
            )
        if state.given is None:
            return predicted
        return torch.cat([predicted, state.given[..., min(max(step - now, 0), state.given.shape[2] - 1)]], dim=1)

    def parameters(self, case: str) -> dict[str, float]:
        return dict(self._state.parameters)

    def grid(self, case: str) -> tuple[int, ...] | None:
        return grid_shape(self._state.positions.numpy())

    def mesh(self, case: str) -> Mesh | None:
        return self._state.mesh


def _grid(spec: DataSpec, state: State, *, any_resolution: bool, whole: bool) -> Grid | None:
    """With ``any_resolution``, a model that was trained on the data's own grid computes on the state's own."""
    if (trained := spec.grid) is None:
        return None
    if state.distances is not None:
        return trained.holding(state.distances, with_positions=spec.grid_channels > 1)
    shape = grid_shape(state.positions.numpy()) if trained.is_mesh and whole else None
    if shape is not None and (any_resolution or shape == trained.shape):
        return mesh_grid(spec, shape, state.positions, in_order=True)
    return Grid(trained.shape, trained.bounds)
