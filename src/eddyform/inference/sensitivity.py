"""How a quantity changes when the walls move along their normals, by the model's own derivative.

The corners of the walls are the variables. All that the model is shown follows from them, and so do the areas that a
force is summed over. The points on and near the walls move along, as those of a mesh would that is morphed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eddyform.batch.batch import INPUTS, QUERIES, Batch
from eddyform.batch.wall_units import ANCHORS, GEOMETRY, SIZES, WALL_AREAS, WALL_VECTORS
from eddyform.cases.case import Boundary
from eddyform.cases.reading import geometry_of
from eddyform.cases.walls import WallFeatures
from eddyform.core.errors import DataError, UserError, listed, suggest
from eddyform.datasets.sampling import scored_inputs
from eddyform.geometry.points import Points
from eddyform.geometry.search.nearest import linear_fit_weights, nearest_rows
from eddyform.geometry.surfaces.facets import Facets, area_vectors, directions_of, nonzero, sums_over
from eddyform.geometry.surfaces.surface import is_surface
from eddyform.geometry.surfaces.walls import Walls
from eddyform.inference.case_quantities import CaseQuantities
from eddyform.inference.inputs.parameter_checks import shape_parameters
from eddyform.inference.inputs.state import State
from eddyform.inference.predictor import Predictor
from eddyform.models.contract import predict
from eddyform.models.slice_model import SliceModel
from eddyform.quantities.in_batches import quantities_in
from eddyform.quantities.reductions import Integral, Mean

_REACH = 0.5  # of the walls' size: the distance over which points cease to move with them
_WIDTH = 0.25  # of a patch's side: how far a derivative is smoothed, unless the facets are larger
_AT_AN_EDGE = 0.15  # the share of the facets around a node that must face another way
_SMOOTHED_OVER = {2: 32, 3: 96}  # facets


@dataclass(frozen=True, kw_only=True)
class WallSensitivities:
    """For the C cells of the walls. Moving each by d into the medium changes a column by the sum of value * area * d.

    Attributes:
        facets: Those that the cells are cut into.
        centres: [C, D], and ``normals`` [C, D] into the medium.
        areas: [C] with the depth of a plane mesh that has one, and ``values`` [C] by column.
    """

    facets: Facets
    centres: Tensor
    normals: Tensor
    areas: Tensor
    values: dict[str, Tensor]


def check_sensitivities(predictor: Predictor, columns: Sequence[str]) -> None:
    spec, declared = predictor.spec, predictor.quantities
    is_supported = spec.walls is not None and all(isinstance(model, SliceModel) for model in predictor.models)
    if columns and (not is_supported or predictor.has_own_steps):
        raise UserError("a sensitivity needs a slice_model that was trained with geometry: true, and no own transform.")
    if columns and (told := [name for name in shape_parameters(spec) if name in predictor.parameters]):
        raise UserError(
            f"the model is told the shape by {listed(told)}, which would not follow the walls, so a sensitivity would "
            "miss their effect. Take them out of model.parameters and the scales, and train again."
        )
    for column in columns:
        if column not in declared.columns:
            raise UserError(f"the model has no quantity '{column}'. {suggest(column, declared.columns)}")
        summands = declared.summands.get(declared.columns[column])
        quantity = declared.of_fields[summands[0]] if summands else None
        assert spec.walls is not None
        on_a_wall = quantity is not None and (quantity.region in spec.walls.regions or spec.walls.is_surface)
        if isinstance(quantity, Integral | Mean) and not on_a_wall:
            raise UserError(f"{column} sums over cells whose new sizes are unknown, so it has no sensitivity.")


@torch.enable_grad()
def wall_sensitivities(
    predictor: Predictor, state: State, columns: Sequence[str], *, is_bare: bool
) -> WallSensitivities:
    """Those of an ensemble are the mean of its members'."""
    spec, declared = predictor.spec, predictor.quantities
    assert state.shape is not None and spec.walls is not None
    names = list(dict.fromkeys(declared.columns[column] for column in columns))
    lacking = CaseQuantities(spec, state.shape, is_bare=is_bare).lacking
    for name in (name for name in names if name in lacking):
        raise DataError(f"the quantity {name} has no sensitivity, since {lacking[name]}")
    morph = _Morph(predictor, state)
    batch = morph.moved(predictor.prepared(state, 1, None), names).to(next(predictor.model.parameters()).device)
    found = [quantities_in(declared, batch, predict(model, batch), names) for model in predictor.models]
    facets, depth = morph.at_rest, state.shape.walls.depth
    count = int(facets.cells.max()) + 1
    vectors = sums_over(facets.cells, facets.vectors, count)
    areas, normals = depth * vectors.norm(dim=1), directions_of(vectors)
    values = {}
    for column in columns:
        mean = torch.cat([each[column] for each in found]).mean()
        (pulls,) = torch.autograd.grad(mean, morph.shifts, retain_graph=True)
        on_cells = sums_over(facets.cells, morph.smoothed(pulls), count)
        values[column] = (on_cells * normals).sum(dim=1) / nonzero(areas)
    centres = facets.means(facets.cells, facets.centres)[:count]
    return WallSensitivities(facets=facets, centres=centres, normals=normals, areas=areas, values=values)


class _Morph:
    """A case as a function of the ``shifts`` [P, D] of the nodes of its walls, at the place where they are zero."""

    def __init__(self, predictor: Predictor, state: State) -> None:
        assert state.shape is not None and predictor.spec.walls is not None
        self._spec, self._declared, self._units = predictor.spec, predictor.quantities, predictor.spec.walls
        self._shape, self.at_rest = state.shape, Facets.of(state.shape.walls)
        self._walls, corners = Walls(self.at_rest, self._units.spacing), self.at_rest.corners
        self._nodes, numbers = corners.flatten(0, 1).unique(dim=0, return_inverse=True)
        self._numbers = numbers.reshape(corners.shape[:2])
        self.shifts = torch.zeros_like(self._nodes, requires_grad=True)
        # A facet may be wound either way, and in a plane stand for a share of a face.
        wound = area_vectors(corners)
        factors = (self.at_rest.vectors * wound).sum(dim=1, keepdim=True) / wound.square().sum(dim=1, keepdim=True)
        moved = corners + self.shifts[self._numbers]
        self._moved = replace(self.at_rest, corners=moved, vectors=factors * area_vectors(moved))
        geometry = geometry_of(self._spec, self._shape, state.regions)
        moved_walls = {"moved": Boundary(facets=self._moved, is_wall=True)}
        self._inputs = WallFeatures(self._spec, replace(geometry, boundaries=moved_walls))

    def moved(self, batch: Batch, quantities: Sequence[str]) -> Batch:
        """The prepared ``batch``, asked on its main region only if one of the ``quantities`` reads that."""
        declared, size = self._declared, len(self._shape.positions(None))
        summands = [summand for name in quantities for summand in declared.summands.get(name, ())]
        reads_main = any(declared.field_region(declared.of_fields[summand]) is None for summand in summands)
        rows = torch.arange(size if reads_main else 1)
        sets = {QUERIES: self._points(batch.queries.map(lambda own: own[-size:][rows], (len(rows),)), None, rows)}
        sets[INPUTS] = batch.inputs
        if self._spec.given_channels:  # or else no slice is formed of them
            sets[INPUTS] = self._points(batch.inputs, None, scored_inputs(size, self._spec.num_inputs))
        for name, points in batch.regions.items():
            sets[name] = self._inputs.anchors() if name == ANCHORS else self._points(points, name, None)
        return batch.with_points(sets)

    def smoothed(self, pulls: Tensor) -> Tensor:
        """[F, D] the derivatives ``pulls`` [P, D] by the nodes, shared among the facets around each.

        One node alone makes a kink, so they swing from node to node, on a scale that no design can use. So each
        node is taken to move as a linear fit to the facets around it does.
        """
        facets, ndim = self.at_rest, self._spec.ndim
        near = nearest_rows(facets.centres, self._nodes, min(_SMOOTHED_OVER[ndim], len(facets.cells)))
        offsets = facets.centres[near] - self._nodes[:, None]
        squares = offsets.square().sum(dim=2)
        at_nodes = sums_over(self._numbers.flatten(), facets.vectors.repeat_interleave(ndim, dim=0), len(self._nodes))
        # The other side of a thin body is near too, but faces away.
        facing = (1 + (directions_of(facets.vectors)[near] * directions_of(at_nodes)[:, None]).sum(dim=2)) ** 2
        of_the_mesh = squares[:, : 2 * (ndim - 1)].mean(dim=1, keepdim=True)  # to the facets that meet in the node
        variance = (squares[:, -1:] / 9).clamp(max=(_WIDTH * self._units.anchor_side) ** 2).maximum(of_the_mesh)
        weights = facets.areas[near] * facing * (-squares / (2 * variance)).exp()
        shares = linear_fit_weights(
            offsets / variance.sqrt()[..., None], weights / nonzero(weights.sum(dim=1, keepdim=True))
        )
        # At an edge the node must follow each face in full, where a mean would take it halfway with both.
        normals = directions_of(facets.vectors)[near]
        strengths, directions = torch.linalg.eigh(normals.mT @ (shares[..., None] * normals))
        gains = torch.where(strengths > _AT_AN_EDGE, 1 / strengths, 1)
        pulls = ((directions * gains[:, None]) @ directions.mT @ pulls[..., None])[..., 0]
        return sums_over(near.flatten(), (shares[..., None] * pulls[:, None]).flatten(0, 1), len(facets.cells))

    def _points(self, points: Points, region: str | None, rows: Tensor | None) -> Points:
        """``points`` are the ``rows`` of a region, or all."""
        shape, units = self._shape, self._units
        every = torch.from_numpy(shape.positions(region))
        positions = every if rows is None else every[rows]
        on_a_surface = is_surface(mesh := shape.mesh(region))
        is_wall = region in units.regions or (region is None and not units.regions and on_a_surface)
        if is_wall or not on_a_surface or region is None:  # any other surface stays, as a floor does
            positions = positions + self._carried(positions)
        fields = dict(points.fields)
        if mesh is not None and WALL_AREAS in fields and (is_wall or not on_a_surface) and len(positions) == len(every):
            areas, vectors = self._facets_of(region if is_wall else None).areas_at(every, on_nodes=not mesh.on_cells)
            changes = {WALL_AREAS: areas, WALL_VECTORS: vectors} | ({SIZES: areas} if is_wall else {})
            fields |= {
                name: fields[name] + (shape.walls.depth * (own - own.detach())).float() for name, own in changes.items()
            }
        points = replace(points, pos=self._spec.place(positions), fields=fields)
        return points.with_field(GEOMETRY, self._inputs.on_region(region, positions), units.meaning)

    def _facets_of(self, region: str | None) -> Facets:
        """Those of one wall, or all. The walls are joined in the order of their regions."""
        if region is None:
            return self._moved
        counts = [len(Facets.of(self._shape.surface(name)).cells) for name in self._units.regions]
        own = {name: rows.split(counts)[self._units.regions.index(region)] for name, rows in vars(self._moved).items()}
        return Facets(**own | {"cells": own["cells"] - own["cells"].min()})

    def _carried(self, positions: Tensor) -> Tensor:
        """[N, D] the shift of the nearest place on the walls, fading with the distance."""
        facets, places = self._walls.closest_places(positions)
        corners = self.at_rest.corners[facets]
        sides = (corners[:, 1:] - corners[:, :1]).mT
        later = (torch.linalg.pinv(sides) @ (places - corners[:, 0])[..., None])[..., 0]
        weights = torch.cat([1 - later.sum(dim=1, keepdim=True), later], dim=1)
        fading = (-((positions - places).norm(dim=1) / (_REACH * self._units.size)).square()).exp()
        return fading[:, None] * (weights[..., None] * self.shifts[self._numbers[facets]]).sum(dim=1)
