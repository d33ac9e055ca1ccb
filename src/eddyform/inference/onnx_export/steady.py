"""The graphs of ``slice_model`` and ``pod_model``, with the quantities that need no cells of the volume."""

import logging
from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.wall_units import ANCHORS, SIZES, WALL_AREAS, WALL_VECTORS
from eddyform.core.errors import listed
from eddyform.datasets.wall_inputs import WallInputs
from eddyform.fields.meaning import LABELS
from eddyform.geometry.nearest import interpolation
from eddyform.geometry.points import Points
from eddyform.inference.onnx_export.drawing import drawn_inputs
from eddyform.inference.onnx_export.graph import OUTLINE, POSITIONS, WALLS, Graph, Input, Tensors, areas_at
from eddyform.inference.predictor import Predictor
from eddyform.models.contract import predict
from eddyform.models.pod import PodModel, parameter_rows
from eddyform.models.slice_model import SliceModel
from eddyform.quantities.in_batches import RESULTS, quantities_in
from eddyform.quantities.reductions import Maximum

logger = logging.getLogger(__name__)


class SteadyGraph(Graph):
    """An ensemble gives the mean of its members."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        spec, self._declared = self.spec, predictor.quantities
        self._specs = {QUERIES: spec, **spec.regions}
        self._walls = list(spec.walls.regions if spec.walls else ()) or [WALLS]
        for name, own in self._specs.items():
            self.declare_points(own, _prefix(name), (_prefix(name) + "points",))
        of_fields = self._declared.of_fields
        self._on_walls = {name: own for name, own in of_fields.items() if own.needs_wall}
        for quantity in self._on_walls.values():
            for name in [quantity.region] if quantity.region else self._walls:
                self.declare_facets(name)
        left_out = [name for name, own in of_fields.items() if not (own.needs_wall or isinstance(own, Maximum))]
        if left_out:
            logger.warning(f"the file will lack {listed(left_out)}: it has forces, fluxes, extremes and results alone")
        self._quantities = [name for name in spec.quantities if name not in left_out]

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
            for column, value in quantities_in(
                self._declared, self._measured(batch, name, given), rows, [name]
            ).items():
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
        return batch.rebuilt(batch.point_sets | {region: points}, batch.loose_tensors)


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
            walls = WallInputs(self.spec, self.facets(given, self._walls), lambda: others)
            for name, points in sets.items():
                region, positions = None if name == QUERIES else name, given[_prefix(name) + POSITIONS]
                sets[name] = walls.of_region(points, positions, region, is_surface=self._specs[name].role != "volume")
            sets[ANCHORS] = walls.anchors()
        batch = super().batch(sets, given)
        return (
            batch
            if self.spec.num_inputs is None
            else replace(batch, inputs=drawn_inputs(batch.inputs, self.spec.num_inputs))
        )


class PodGraph(SteadyGraph):
    """On the mesh that it was fitted on it gives the values as they are, and elsewhere it interpolates them."""

    def predicted(self, model: torch.nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(model, PodModel)
        parameters, predictions = parameter_rows(batch, model.parameter_names), {}
        for name, modes in model.by_region.items():
            wanted, places, values = batch.points(name), modes.places_at(parameters[0]), modes.values_at(parameters[0])
            rows = torch.arange(wanted.pos.shape[0])
            own = rows.clamp(max=len(places) - 1)
            is_familiar = (rows.amax(dim=0) == len(places) - 1) & (
                (places[own] - wanted.pos).square().mean().sqrt() <= modes.tolerance
            )
            interpolated = interpolation(Points(places, None, (len(places),)), wanted)(values)
            predictions[name] = torch.where(is_familiar, values[own], interpolated)
        if model.results:
            predictions[RESULTS] = torch.cat([regression(parameters) for regression in model.results], dim=1).float()
        return predictions


def _prefix(region: str) -> str:
    return "" if region == QUERIES else f"{region}/"
