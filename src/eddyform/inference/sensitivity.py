"""How a quantity changes when the walls move along their normals, by the derivative of its answer.

The corners of the walls are the variables. All that the model is shown follows from them, and so do the areas that a
force is summed over and the parameters that describe the shape. The points on and near the walls move along, as those
of a mesh would that is morphed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.natural_units import of_one_case, parameters_of
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import SIZES, WALL_AREAS, WALL_VECTORS
from eddyform.cases.case import MAIN, Region, RegionName
from eddyform.cases.start import Start
from eddyform.core.errors import DataError, UserError, listed, suggest
from eddyform.datasets.sampling import scored_inputs
from eddyform.geometry.search.nearest import linear_fit_weights, nearest_rows
from eddyform.geometry.surfaces.facets import Facets, area_vectors, directions_of, nonzero, sums_over
from eddyform.geometry.surfaces.surface import is_surface
from eddyform.geometry.surfaces.walls import Walls
from eddyform.inference.inputs.parameters import shape_parameters
from eddyform.inference.predictor import Predictor
from eddyform.inference.samples import FieldSamples, Question
from eddyform.models.contract import predict
from eddyform.models.slice_model import SliceModel
from eddyform.quantities.in_batches import moments_in, quantities_in
from eddyform.quantities.reductions import Integral, Mean
from eddyform.sources.rows import take
from eddyform.tasks.rollout import RolloutSettings

_REACH = 0.5  # of the walls' size: the distance over which points cease to move with them
_WIDTH = 0.25  # of a patch's side: how far a derivative is smoothed, unless the facets are larger
_AT_AN_EDGE = 0.15  # the share of the facets around a node that must face another way
_SMOOTHED_OVER = {2: 32, 3: 96}  # facets


def check_sensitivities(predictor: Predictor, columns: Sequence[str]) -> None:
    """Raise unless the model can give the sensitivity of each of the ``columns``."""
    spec, declared = predictor.spec, predictor.quantities
    if not columns:
        return
    if spec.walls is None or predictor.has_own_steps or not all(isinstance(m, SliceModel) for m in predictor.models):
        raise UserError("a sensitivity needs a slice_model that was trained with geometry: true, and no own transform.")
    read = {*predictor.parameters} - {*predictor.legible, *spec.inner_parameters}
    if told := [name for name in shape_parameters(spec) if name in read]:
        raise UserError(
            f"the model is told the shape by {listed(told)}, which cannot be read off the walls, so a sensitivity "
            "would miss their effect. Take them out of model.parameters and the scales, and train again."
        )
    for column in columns:
        if column not in declared.columns:
            raise UserError(f"the model has no quantity '{column}'. {suggest(column, declared.columns)}")
        for name in declared.needed_for([declared.columns[column]]) & declared.summands.keys():
            quantity = declared.of_fields[declared.summands[name][0]]
            is_on_a_surface = declared.spec_for(quantity).role != "volume" or spec.walls.is_surface
            if isinstance(quantity, Integral | Mean) and not (is_on_a_surface or quantity.region in spec.walls.regions):
                raise UserError(f"{column} sums over cells whose new sizes are unknown, so it has no sensitivity.")


@torch.enable_grad()
def wall_sensitivities(
    predictor: Predictor, start: Start, columns: Sequence[str], lacking: Mapping[str, str]
) -> tuple[Facets, dict[str, np.ndarray]]:
    """Return the facets of the walls' cells, and the arrays of ``TrainedModel.sensitivity`` as the members' mean.

    An area includes the depth of a plane mesh. ``lacking`` says why some quantities cannot be computed.
    """
    spec, declared = predictor.spec, predictor.quantities
    names = declared.needed_for(declared.columns[column] for column in columns)
    if missing := [name for name in names if name in lacking]:
        raise DataError(f"the quantity {missing[0]} has no sensitivity, since {lacking[missing[0]]}")
    summed = [declared.of_fields[summand] for name in names for summand in declared.summands.get(name, ())]
    rows = None  # of the main region. Unless a quantity reads it, only those count that form slices of input fields.
    if MAIN not in map(declared.field_region, summed):
        rows = scored_inputs(len(start.positions()), spec.num_inputs) if spec.given_channels else torch.arange(1)
    morph = _Morph(spec, start)
    moved, question = morph.moved(rows), Question(stepper=RolloutSettings())
    samples = FieldSamples(predictor, moved, question, [slice(0, len(moved.positions()))])
    batch = samples.prepared(0).to(predictor.device)
    models = predictor.voices or predictor.models
    by_member = [quantities_in(declared, batch, predict(model, batch), names) for model in models]
    answers = declared.mean_of(by_member, parameters_of(spec, batch))
    if predictor.answers is not None:
        answers = dict(predictor.answers(declared, answers, parameters_of(spec, batch), moments_in(batch))[0])

    facets = morph.at_rest
    numbers, cells = facets.cells.unique(return_inverse=True)
    facets, count = replace(facets, cells=cells), len(numbers)
    vectors = sums_over(cells, facets.vectors, count)
    areas, normals = start.shape.walls.depth * vectors.norm(dim=1), directions_of(vectors)
    arrays = {"pos": facets.means(cells, facets.centres)[:count], "normal": normals, "area": areas}
    for column in columns:
        (pulls,) = torch.autograd.grad(answers[column][0], morph.shifts, retain_graph=True)
        key = f"sensitivity:{column}" if column in ("pos", "normal", "area") else column
        arrays[key] = (sums_over(cells, morph.smoothed(pulls), count) * normals).sum(dim=1) / nonzero(areas)
    return facets, {name: values.numpy() for name, values in arrays.items()}


class _Morph:
    """A case as a function of the ``shifts`` [P, D] of the nodes of its walls, at the place where they are zero."""

    def __init__(self, spec: DataSpec, start: Start) -> None:
        assert spec.walls is not None
        self._ndim, self._units, self._law, self._start = spec.ndim, spec.walls, spec.shape_law, start
        self.at_rest = start.case.geometry().walls
        self._nodes, numbers = self.at_rest.corners.flatten(0, 1).unique(dim=0, return_inverse=True)
        self._node_numbers = numbers.reshape(self.at_rest.corners.shape[:2])
        self._walls = Walls(self.at_rest, self._units.spacing)
        self.shifts = torch.zeros_like(self._nodes, requires_grad=True)

    def moved(self, main_rows: Tensor | None) -> Start:
        """Return the start with its walls and its points moved, and with only ``main_rows`` of its main region."""
        start, geometry = self._start, self._start.case.geometry()
        counts = [len(wall.facets.cells) for wall in geometry.boundaries.values()]
        shifts = self.shifts[self._node_numbers].split(counts)
        boundaries = {
            name: replace(wall, facets=_shifted(wall.facets, shift))
            for (name, wall), shift in zip(geometry.boundaries.items(), shifts, strict=True)
        }
        geometry = replace(geometry, boundaries=boundaries)
        regions, measures = {}, {}
        for name, region in start.case.regions.items():
            rows, on_a_surface = main_rows if name is MAIN else None, is_surface(start.shape.mesh(name))
            is_wall = name in self._units.regions or (name is MAIN and not self._units.regions and on_a_surface)
            positions = take(region.positions(), rows)
            if is_wall or not on_a_surface or name is MAIN:  # Any other surface stays, as a floor does.
                positions = positions + self._carried(positions)
            regions[name] = _region_at(region, positions, rows)
            if geometry.measures.get(name):
                sizes = dict(geometry.measures[name])
                if is_wall or not on_a_surface:
                    facets = boundaries[name].facets if name in boundaries else geometry.walls
                    sizes |= self._moving_areas(name, facets, sizes, is_wall=is_wall)
                measures[name] = {key: take(values, rows) for key, values in sizes.items()}
        case = replace(start.case, regions=regions, geometry=lambda: replace(geometry, measures=measures))
        parameters = of_one_case(start.parameters)
        for name, value in self._law.read_off(geometry.walls).items() if self._law else ():
            if name in parameters:
                parameters[name] = parameters[name] + (value - value.detach())
        return replace(start, case=replace(case, parameters=lambda step: parameters))

    def smoothed(self, pulls: Tensor) -> Tensor:
        """Return [F, D] the derivatives ``pulls`` [P, D] by the nodes, shared among the facets around each.

        One node alone makes a kink, so they swing from node to node, on a scale that no design can use. So each
        node is taken to move as a linear fit to the facets around it does.
        """
        facets, ndim = self.at_rest, self._ndim
        near = nearest_rows(facets.centres, self._nodes, min(_SMOOTHED_OVER[ndim], len(facets.cells)))
        offsets, normals = facets.centres[near] - self._nodes[:, None], directions_of(facets.vectors)[near]
        squares = offsets.square().sum(dim=2)
        corner_vectors = facets.vectors.repeat_interleave(ndim, dim=0)
        node_normals = directions_of(sums_over(self._node_numbers.flatten(), corner_vectors, len(self._nodes)))
        # The other side of a thin body is near too, but faces away.
        facing = (1 + (normals * node_normals[:, None]).sum(dim=2)) ** 2
        of_the_mesh = squares[:, : 2 * (ndim - 1)].mean(dim=1, keepdim=True)  # to the facets that meet in the node
        variance = (squares[:, -1:] / 9).clamp(max=(_WIDTH * self._units.anchor_side) ** 2).maximum(of_the_mesh)
        weights = facets.areas[near] * facing * (-squares / (2 * variance)).exp()
        weights = weights / nonzero(weights.sum(dim=1, keepdim=True))
        shares = linear_fit_weights(offsets / variance.sqrt()[..., None], weights)
        # At an edge the node must follow each face in full, where a mean would take it halfway with both.
        strengths, directions = torch.linalg.eigh(normals.mT @ (shares[..., None] * normals))
        gains = torch.where(strengths > _AT_AN_EDGE, 1 / strengths, 1)
        pulls = ((directions * gains[:, None]) @ directions.mT @ pulls[..., None])[..., 0]
        return sums_over(near.flatten(), (shares[..., None] * pulls[:, None]).flatten(0, 1), len(facets.cells))

    def _moving_areas(
        self, region: RegionName, facets: Facets, measures: Mapping[str, Tensor], *, is_wall: bool
    ) -> dict[str, Tensor]:
        """Return the ``measures`` that depend on the ``facets``, with the same values but with their derivatives."""
        shape = self._start.shape
        mesh = shape.mesh(region)
        assert mesh is not None
        areas, vectors = facets.areas_at(self._start.positions(region), on_nodes=not mesh.on_cells)
        moving = {WALL_AREAS: areas, WALL_VECTORS: vectors} | ({SIZES: areas} if is_wall else {})
        return {
            key: measures[key] + (shape.walls.depth * (rows - rows.detach())).float() for key, rows in moving.items()
        }

    def _carried(self, positions: Tensor) -> Tensor:
        """Return [N, D] the shift of the nearest place on the walls, fading with the distance."""
        facets, places = self._walls.closest_places(positions)
        corners = self.at_rest.corners[facets]
        sides = (corners[:, 1:] - corners[:, :1]).mT
        later = (torch.linalg.pinv(sides) @ (places - corners[:, 0])[..., None])[..., 0]
        weights = torch.cat([1 - later.sum(dim=1, keepdim=True), later], dim=1)
        fading = (-((positions - places).norm(dim=1) / (_REACH * self._units.size)).square()).exp()
        return fading[:, None] * (weights[..., None] * self.shifts[self._node_numbers[facets]]).sum(dim=1)


def _shifted(facets: Facets, shifts: Tensor) -> Facets:
    """Return the ``facets`` with their corners moved by ``shifts`` [F, D, D]."""
    # A facet may be wound either way, and in a plane stand for a share of a face.
    wound = area_vectors(facets.corners)
    factors = (facets.vectors * wound).sum(dim=1, keepdim=True) / wound.square().sum(dim=1, keepdim=True)
    corners = facets.corners + shifts
    return replace(facets, corners=corners, vectors=factors * area_vectors(corners))


def _region_at(region: Region, positions: Tensor, rows: Tensor | None) -> Region:
    return replace(region, positions=lambda: positions, frame=lambda step: take(region.frame(step), rows))
