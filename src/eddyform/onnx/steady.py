"""The graphs of ``slice_model`` and ``pod_model``, with the quantities that need no cells of the volume."""

import logging
from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.wall_units import ANCHORS, GEOMETRY, SIZES, WALL_AREAS, WALL_VECTORS
from eddyform.cases.case import Boundary, Geometry
from eddyform.cases.walls import WallFeatures
from eddyform.core.errors import listed
from eddyform.fields.meaning import LABELS
from eddyform.geometry.points import Points
from eddyform.geometry.search.nearest import interpolation, nearest_rows
from eddyform.inference.predictor import Predictor
from eddyform.models.contract import predict
from eddyform.models.pod import PodModel, parameter_rows
from eddyform.models.slice_model import SliceModel
from eddyform.onnx.drawing import drawn_inputs
from eddyform.onnx.graph import OUTLINE, POSITIONS, WALLS, Graph, Input, Tensors, areas_at
from eddyform.quantities.force import SettledForce
from eddyform.quantities.in_batches import RESULTS, quantities_in
from eddyform.quantities.quantity import FieldQuantity
from eddyform.quantities.reductions import Maximum

logger = logging.getLogger(__name__)

_PINHOLE = 1e-3  # of the walls' area


class SteadyGraph(Graph):
    """An ensemble gives the mean of its members."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        spec, self._declared = self.spec, predictor.quantities
        self._specs = {QUERIES: spec, **spec.regions}
        self._walls = list(spec.walls.regions if spec.walls else ()) or [WALLS]
        for name, own in self._specs.items():
            self.declare_points(own, _prefix(name), (_prefix(name) + "points",))
        of_fields, summands = self._declared.of_fields, self._declared.summands
        left_out = [name for name in summands if not all(self._can_compute(of_fields[part]) for part in summands[name])]
        if left_out:
            logger.warning(f"the file will lack {listed(left_out)}, which take more of the mesh than its facets")
        self._quantities = [name for name in spec.quantities if name not in left_out]
        kept = [summand for name in self._quantities for summand in summands.get(name, ())]
        self._on_walls = {name: of_fields[name] for name in kept if of_fields[name].needs_wall}
        for quantity in self._on_walls.values():
            for name in [quantity.region] if quantity.region else self._walls:
                self.declare_facets(name)

    def _can_compute(self, quantity: FieldQuantity) -> bool:
        """Plane facets lack the radius of a wedge, and do not show which points are before a thin wall."""
        if not quantity.needs_wall:
            return isinstance(quantity, Maximum)
        walls = self.spec.walls
        is_beside = self._declared.field_region(quantity) is None and walls is not None and not walls.is_surface
        is_two_sided = is_beside and walls is not None and walls.medium == "mixed"
        return not (is_two_sided or (isinstance(quantity, SettledForce) and quantity.sector))

    def requirements(self, given: Tensors) -> list[Tensor]:
        """A force on a body that was closed in training is wrong if it has a hole."""
        found = super().requirements(given)
        has_all_walls = all(f"{name}/facets" in given for name in self._walls)
        if self._on_walls and has_all_walls and self.spec.walls is not None and self.spec.walls.are_closed:
            facets = self.facets(given, self._walls)
            openness = facets.vectors.sum(dim=0).norm() / facets.areas.sum()
            found.append(openness <= 2 * self.spec.walls.openness + _PINHOLE)
        return found

    @abstractmethod
    def predicted(self, model: torch.nn.Module, batch: Batch) -> dict[str, Tensor]: ...

    def batch(self, sets: dict[str, Points], given: Tensors) -> Batch:
        main, conditions = sets.pop(QUERIES), self.conditions(self.parameters_in(given))
        return Batch(main, main, main.pos, conditions=conditions, regions=sets)

    def outputs(self, given: Tensors) -> dict[str, Tensor]:
        batch = self.batch({name: self.points(own, _prefix(name), given) for name, own in self._specs.items()}, given)
        members = [self.predicted(model, batch) for model in self.models]
        rows = {name: torch.stack([each[name] for each in members]).double().mean(dim=0) for name in members[0]}
        outputs = {
            _prefix(region) + name: values
            for region in rows.keys() - {RESULTS}
            for name, values in self.physical(self._specs[region], rows[region], given).items()
        }
        outputs = dict(sorted(outputs.items()))
        for name in self._quantities:
            measured = batch
            for summand in self._declared.summands.get(name, ()):
                measured = self._measured(measured, summand, given)
            for column, value in quantities_in(self._declared, measured, rows, [name]).items():
                outputs[f"quantity:{column}" if column in (*outputs, *self.inputs) else column] = value[0]
        return outputs

    def _measured(self, batch: Batch, name: str, given: Tensors) -> Batch:
        """With the areas that the quantity ``name`` is summed over."""
        if (quantity := self._on_walls.get(name)) is None:
            return batch
        region = self._declared.field_region(quantity) or QUERIES
        facets = self.facets(given, [quantity.region] if quantity.region else self._walls)
        areas, vectors = areas_at(facets, given[_prefix(region) + POSITIONS])
        points = batch.points(region).with_field(WALL_AREAS, areas, LABELS).with_field(WALL_VECTORS, vectors, "vector")
        return batch.with_points(batch.point_sets | {region: points})


class SliceGraph(SteadyGraph):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        assert isinstance(predictor.model, SliceModel)
        walls = self.spec.walls
        self._has_outline = walls is not None and walls.has_points_on_walls and not walls.is_surface
        for name in (*self._walls, *([OUTLINE] if self._has_outline else [])) if walls else ():
            self.declare_facets(name)
        # Without walls, a case's cells count only if a quantity has needed them.
        has_cells = walls is not None or any(own.needs_cells for own in self._declared.of_fields.values())
        self._weighed = [name for name in predictor.model.forming if name != ANCHORS and has_cells]
        for prefix in map(_prefix, self._weighed):
            meaning = "The volume that each point stands for, or its area, in any unit"
            self.declare(f"{prefix}sizes", Input(axes=(f"{prefix}points",), meaning=meaning))

    def predicted(self, model: torch.nn.Module, batch: Batch) -> dict[str, Tensor]:
        return predict(model, batch)

    def batch(self, sets: dict[str, Points], given: Tensors) -> Batch:
        for name in self._weighed:
            sets[name] = sets[name].with_field(SIZES, given[f"{_prefix(name)}sizes"].float(), LABELS)
        if self.spec.walls is not None:
            others = [self.facets(given, [OUTLINE])] if self._has_outline else []
            surfaces = frozenset(name for name, spec in self.spec.regions.items() if spec.role != "volume")
            boundaries = {WALLS: Boundary(facets=self.facets(given, self._walls), is_wall=True)}
            walls = WallFeatures(self.spec, Geometry(boundaries=boundaries, outlines=others, surfaces=surfaces))
            for name, points in sets.items():
                region, positions = None if name == QUERIES else name, given[_prefix(name) + POSITIONS]
                sets[name] = points.with_field(GEOMETRY, walls.on_region(region, positions), self.spec.walls.meaning)
            sets[ANCHORS] = walls.anchors()
        batch = super().batch(sets, given)
        return (
            batch
            if self.spec.num_inputs is None
            else replace(batch, inputs=drawn_inputs(batch.inputs, self.spec.num_inputs))
        )


class PodGraph(SteadyGraph):
    """It takes the mesh that it was fitted on, in any order, and gives NaN on another."""

    def requirements(self, given: Tensors) -> list[Tensor]:
        model, found = self.models[0], super().requirements(given)
        assert isinstance(model, PodModel)
        conditions = self.conditions(self.parameters_in(given))
        parameters = torch.cat([conditions[name] for name in model.parameter_names])
        for name, modes in model.by_region.items():
            places, pos = modes.places_at(parameters), self.spec.place(given[_prefix(name) + POSITIONS])
            renumbered = places[nearest_rows(places.double(), pos.double(), 1)[:, 0]]
            is_renumbered = (renumbered - pos).square().mean().sqrt() <= modes.rounding
            has_all = torch.arange(pos.shape[0]).amax(dim=0) == len(places) - 1
            found.append(has_all & (is_renumbered | _are_in_order(places, pos, modes.tolerance)))
        return found

    def predicted(self, model: torch.nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(model, PodModel)
        parameters, predictions = parameter_rows(batch, model.parameter_names), {}
        for name, modes in model.by_region.items():
            wanted, places, values = batch.points(name), modes.places_at(parameters[0]), modes.values_at(parameters[0])
            rows = torch.arange(wanted.pos.shape[0]).clamp(max=len(places) - 1)
            renumbered = interpolation(Points(places, None, (len(places),)), wanted)(values)
            is_in_order = _are_in_order(places, wanted.pos, modes.tolerance)
            predictions[name] = torch.where(is_in_order, values[rows], renumbered)
        if model.results:
            predictions[RESULTS] = torch.cat([regression(parameters) for regression in model.results], dim=1).float()
        return predictions


def _are_in_order(places: Tensor, pos: Tensor, tolerance: Tensor) -> Tensor:
    """Return whether [] each of the points ``pos`` is near the one of ``places`` that has its number."""
    rows = torch.arange(pos.shape[0]).clamp(max=len(places) - 1)
    return (places[rows] - pos).square().mean().sqrt() <= tolerance


def _prefix(region: str) -> str:
    return "" if region == QUERIES else f"{region}/"
