"""The graphs of ``surrogate_model``: on the data's own grid, or on a mesh by way of a grid or of supernodes."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from eddyform.batch.batch import Batch
from eddyform.batch.boundaries import BOUNDARY, FROM_FILES, GIVEN, IMPOSED_BY, IS_GIVEN, TYPE
from eddyform.batch.natural_units import scale_factors
from eddyform.batch.preparation import SetSearch
from eddyform.batch.supernodes import PickSupernodes
from eddyform.batch.wall_units import GEOMETRY, SIZES, WALL_VECTORS
from eddyform.cases import bounded_shape
from eddyform.cases.case import Boundary, Geometry
from eddyform.cases.walls import WallFeatures, boundary_type
from eddyform.fields.meaning import LABELS
from eddyform.geometry.grid import Grid
from eddyform.geometry.points import Points
from eddyform.geometry.search.nearest import nearest_rows
from eddyform.geometry.search.neighbours import RadiusSearch
from eddyform.inference.predictor import Predictor
from eddyform.layers.spectral import SpectralConvolution
from eddyform.models.contract import decoded
from eddyform.models.interpolation import InterpolatingDecoder, InterpolatingEncoder
from eddyform.models.surrogate import Surrogate
from eddyform.onnx.drawing import drawn_inputs, drawn_supernodes, edges_within
from eddyform.onnx.graph import (
    NEXT,
    OUTLINE,
    POSITIONS,
    WALLS,
    Graph,
    Input,
    Tensors,
    areas_at,
    components,
    side_by_side,
    units_of,
)
from eddyform.onnx.spectral import RealSpectralConvolution

_STATE = "state"
_FOUND = {bounded_shape.HOLES: WALLS, bounded_shape.OUTLINE: OUTLINE}


class _SurrogateGraph(Graph):
    """Data in time takes one step, and its outputs are the inputs of the next."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        model = copy.deepcopy(predictor.model)
        assert isinstance(model, Surrogate)
        for module in list(model.modules()):
            for name, child in list(module.named_children()):
                if isinstance(child, SpectralConvolution):
                    module.add_module(name, RealSpectralConvolution(child))
        self.model, self.models = model, torch.nn.ModuleList()
        self._is_latent, self._prefix = (
            predictor.rollout_settings(None, None).mode == "latent",
            NEXT if self.spec.history else "",
        )

    def batch(self, points: Points, given: Tensors) -> Batch:
        now, later = (self.conditions(self.parameters_in(given, prefix)) for prefix in ("", NEXT))
        schedules = {name: torch.stack([now[name], later[name]], dim=1) for name in self.spec.changing_parameters}
        return Batch(points, points, points.pos, conditions=now, memo={}).with_schedules(schedules)


class OwnGridGraph(_SurrogateGraph):
    """An FNO on the input's own grid, of any size."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        self.declare_points(self.spec, "", tuple(f"points along {axis}" for axis in "xyz"[: self.spec.ndim]))

    def outputs(self, given: Tensors) -> dict[str, Tensor]:
        spec, model, shape = self.spec, self.model, given[POSITIONS].shape[:-1]
        encoder, decoder = model.get_submodule("encoder"), model.decoder
        assert isinstance(encoder, InterpolatingEncoder) and isinstance(decoder, InterpolatingDecoder)
        batch = self.batch(points := self.points(spec, "", given), given)
        condition = model.condition(batch)
        state = model.process(encoder.embedded(points.channels, points.pos).reshape(1, *shape, -1), batch, condition)
        fields = self.physical(spec, decoder.fields_from(state.flatten(0, -2), batch), given)
        return {self._prefix + name: own.reshape(*shape, *own.shape[1:]) for name, own in fields.items()}


class MeshGraph(_SurrogateGraph):
    """Any points, and the boundaries. A model that was trained on latent rollouts also hands on its state."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        spec, walls = self.spec, self.spec.walls
        self._grid = Grid(spec.grid.shape, spec.grid.bounds) if spec.grid and predictor.needs.grid else None
        self._on_nodes = bool(walls and walls.has_points_on_walls)
        self._patches = {_FOUND.get(name, name): patch for name, patch in spec.boundaries.items()}
        self._walls = [_FOUND.get(name, name) for name in walls.regions] if walls else []
        self._supernodes, self._search = (last_step(predictor, kind) for kind in (PickSupernodes, SetSearch))
        self.declare_points(spec, "", ("points",))
        for name, patch in self._patches.items():
            self.declare_facets(name)
            stored, count = [channel for channel, value in patch.given.items() if value == FROM_FILES], f"{name}/points"
            if stored or self._on_nodes or spec.ndim == 3:
                meaning = "Its nodes" if self._on_nodes else "The centres of its faces"
                self.declare(f"{name}/{POSITIONS}", Input(axes=(count, spec.ndim), meaning=meaning))
            for field, channels in spec.grouped(stored).items():
                for prefix, meaning in (("", "What is given there now"), (NEXT, "What is given there one step later")):
                    self.declare(f"{prefix}{name}/{field}", Input(axes=(count, *components(channels)), meaning=meaning))
        if self._is_latent:
            meaning, width = "next/state of the step before. Zeros begin a rollout", self.model.latent.output_dim
            assert isinstance(width, int)
            self.declare(
                _STATE,
                Input(
                    axes=(*(self._grid.shape if self._grid else [self._supernodes.num_supernodes]), width),
                    meaning=meaning,
                    dtype=torch.float32,
                ),
            )

    def outputs(self, given: Tensors) -> dict[str, Tensor]:
        spec, model, points = self.spec, self.model, self.points(self.spec, "", given)
        regions = {}
        if spec.boundaries:
            points, regions[BOUNDARY] = self._with_boundaries(points, given)
        batch = self._prepared(replace(self.batch(points, given), grid=self._grid, regions=regions))
        condition = model.condition(batch)
        state = model.encode(batch, condition)
        if self._is_latent:
            state = torch.where(given[_STATE].abs().flatten().amax(dim=0) == 0, state, given[_STATE][None])
        state = model.process(state, batch, condition)
        outputs = self.physical(spec, decoded(model, state, batch, condition), given)
        return {
            self._prefix + name: own
            for name, own in (outputs | ({_STATE: state[0]} if self._is_latent else {})).items()
        }

    def _prepared(self, batch: Batch) -> Batch:
        if self.spec.num_inputs is not None:
            batch = replace(batch, inputs=drawn_inputs(batch.inputs, self.spec.num_inputs))
        if self._grid is not None:
            return batch
        search, supernodes = RadiusSearch(self._search.radius), drawn_supernodes(batch.inputs.pos, self._supernodes)
        batch = replace(batch, supernodes=supernodes, search=search, space=self.spec.search_space)
        return replace(batch, edges={"supernodes": edges_within(batch, search.radius, self._search.max_neighbors)})

    def _with_boundaries(self, points: Points, given: Tensors) -> tuple[Points, Points]:
        """``points`` with what they know of the walls, and the points of the boundaries."""
        spec, units, positions = self.spec, self.spec.walls, given[POSITIONS]
        assert units is not None
        others = [name for name in self._patches if name not in self._walls and self._on_nodes]
        walls = WallFeatures(
            spec,
            Geometry(
                boundaries={WALLS: Boundary(facets=self.facets(given, self._walls), is_wall=True)},
                outlines=[self.facets(given, others)] if others else [],
            ),
        )
        points, patches = (
            points.with_field(GEOMETRY, walls.anywhere(positions), units.meaning),
            {name: self._patch(name, given) for name in self._patches},
        )
        places, tensors = zip(*patches.values(), strict=True)
        boundary = Points(spec.place(torch.cat(places)), None, (sum(each.shape[0] for each in places),))
        for name in tensors[0]:
            boundary = boundary.with_field(name, torch.cat([each[name] for each in tensors]), LABELS)
        if not self._on_nodes:
            return points, boundary
        imposing = torch.full((positions.shape[0], len(spec.fields)), -1)
        starts = {name: sum(each.shape[0] for each in places[:number]) for number, name in enumerate(patches)}
        for name in sorted(patches, key=lambda name: self._patches[name].role == "wall"):  # a wall has the last word
            own, rows = patches[name][0], nearest_rows(patches[name][0], positions, 1)
            is_on_it = (own[rows[:, 0]] - positions).norm(dim=1, keepdim=True) <= 1e-3 * units.spacing
            imposing = torch.where(is_on_it & patches[name][1][IS_GIVEN][:1], rows + starts[name], imposing)
        return points.with_field(IMPOSED_BY, imposing, LABELS), boundary

    def _patch(self, name: str, given: Tensors) -> tuple[Tensor, dict[str, Tensor]]:
        """Its physical places [n, D], and the fields of the boundary's points there."""
        spec, patch, facets = self.spec, self._patches[name], self.facets(given, [name])
        places, vectors = facets.centres, facets.vectors
        if f"{name}/{POSITIONS}" in given:
            places = given[f"{name}/{POSITIONS}"]
            vectors = areas_at(facets, places)[1]
        count, frames = places.shape[0], []
        formulas = {channel: str(value) for channel, value in patch.given.items() if value != FROM_FILES}
        stored = [channel for channel in patch.given if channel not in formulas]
        for prefix in ("", NEXT):
            computed = scale_factors(formulas, spec.fields, self.parameters_in(given, prefix), places.new_ones(1))
            columns = dict(zip(spec.fields, computed.expand(count, -1).unbind(dim=1), strict=True))
            if stored:
                columns |= zip(
                    stored, side_by_side(spec, stored, given, f"{prefix}{name}/", (count,)).unbind(dim=1), strict=True
                )
            physical = torch.stack(list(columns.values()), dim=1)
            frames.append(spec.normalizer.encode(physical / units_of(spec, self.parameters_in(given))))
        return places, {
            WALL_VECTORS: vectors.float(),
            SIZES: vectors.float().norm(dim=1),
            TYPE: torch.full((count,), boundary_type(patch.role)),
            IS_GIVEN: torch.tensor([[channel in patch.given for channel in spec.fields]]).expand(count, -1),
            GIVEN: torch.stack(frames, dim=2),
        }


def last_step(predictor: Predictor, kind: type) -> Any:
    """The one of this kind that counts in the preparation, or None."""
    return next((step for step in reversed(predictor.steps) if isinstance(step, kind)), None)
