"""How a model of data in time is shown the boundaries at each step, wherever its state lives."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from eddyform.batch.batch import GRID, SUPERNODES, Batch
from eddyform.batch.boundaries import BOUNDARY, IS_GIVEN, TYPE, given_next
from eddyform.batch.graphs import search_of
from eddyform.batch.needs import StateLayout
from eddyform.batch.point_features import BOUNDARY_TYPES
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import SIZES, WALL_VECTORS
from eddyform.core.errors import DataError
from eddyform.geometry.points import Points
from eddyform.geometry.search.nearest import nearest
from eddyform.layers.blocks import mlp
from eddyform.layers.channel_names import numbered, reading

_FACES = {2: 3, 3: 6}  # how many of the nearest faces are measured, by dimension, to see both sides of a thin edge
_EQUALLY_FAR = 1e-4
_REACH = 2.0  # lengths over which a boundary fades


@dataclass(frozen=True, kw_only=True)
class Nearness:
    """How N points lie to the boundaries.

    Attributes:
        rows: [N] the nearest of the boundary's points.
        solid: [N, 1] the share of a cell around the point that is behind the boundary.
        closeness: [N, 1] from 1 on and behind the boundary to 0 far from it.
        normals: [N, D] into the medium, along the axes of the positions.
    """

    rows: Tensor
    solid: Tensor
    closeness: Tensor
    normals: Tensor

    def in_walls(self, batch: Batch) -> Tensor:
        """Return ``solid`` [N, 1] where the boundary is a wall, and 0 elsewhere."""
        return self.solid * (boundary_of(batch).fields[TYPE][self.rows, None] == BOUNDARY_TYPES.index("wall"))

    def features(self, batch: Batch) -> Tensor:
        """Return [N, ``feature_names``], with the values that are given for the frame that is predicted."""
        near = torch.cat([self.normals, _conditions(boundary_of(batch))[self.rows]], dim=1)
        return 2 * torch.cat([self.solid, self.closeness * near], dim=1)


def feature_names(spec: DataSpec) -> list[str]:
    given = [f"{name} ({what})" for what in ("is given", "given") for name in spec.fields]
    return ["(solid)", *numbered("normal", spec.ndim), *numbered("type", len(BOUNDARY_TYPES)), *given]


def boundary_of(batch: Batch) -> Points:
    if BOUNDARY not in batch.regions:
        raise DataError("the model is shown the boundaries, and a dataset lacks them. Give it geometry: true.")
    return batch.regions[BOUNDARY]


def nearness(spec: DataSpec, batch: Batch, point_set: str) -> Nearness:
    """Return how a point set lies to the boundaries. A rollout measures this once."""
    return batch.remembered((BOUNDARY, point_set), lambda: _measured(spec, batch, point_set))


@torch.no_grad()
def _measured(spec: DataSpec, batch: Batch, point_set: str) -> Nearness:
    """Take each face for a disc of its size. A point is behind the boundary if it is behind all faces near it."""
    assert spec.walls is not None and spec.position_normalizer.std is not None
    boundary, points = boundary_of(batch), batch.points(point_set)
    unit = spec.position_normalizer.std[0]
    near = nearest(boundary, points, min(_FACES[spec.ndim], *boundary.sizes))
    offsets, normals = points.pos[:, None] - boundary.pos[near], _normals(spec, boundary)[near]
    heights = (offsets * normals).sum(dim=2)
    radii = boundary.fields[SIZES][near] ** (1 / (spec.ndim - 1)) / (2 * unit)
    beside = ((offsets - heights[..., None] * normals).norm(dim=2) - radii).clamp(min=0)
    to_faces = (heights.square() + beside.square()).sqrt()
    # Beyond a corner two faces are equally far. Rounding must not choose, so the one with the nearer centre counts.
    distances = to_faces.amin(dim=1, keepdim=True)
    best = (to_faces <= distances * (1 + _EQUALLY_FAR)).long().argmax(dim=1, keepdim=True)
    is_behind = heights.amax(dim=1, keepdim=True) < 0
    distances = torch.where(is_behind, -distances, distances) / _length(spec, batch, point_set)
    rows = near.gather(1, best)[:, 0]
    return Nearness(
        rows=rows,
        solid=(0.5 - distances).clamp(0, 1),
        closeness=(-distances.clamp(min=0) / _REACH).exp(),
        normals=_normals(spec, boundary)[rows],
    )


def _length(spec: DataSpec, batch: Batch, point_set: str) -> float:
    """Return the unit of distance: a grid's cell, half the supernodes' neighbour radius, or else a wall's face."""
    assert spec.walls is not None and spec.position_normalizer.std is not None
    if point_set == GRID:
        grid = batch.require_grid()
        return max((high - low) / max(size - 1, 1) for (low, high), size in zip(grid.bounds, grid.shape, strict=True))
    if point_set == SUPERNODES:
        return search_of(batch).radius / (spec.space.scale or (1,))[0] / 2
    return spec.walls.spacing / spec.position_normalizer.std[0]


def _normals(spec: DataSpec, boundary: Points) -> Tensor:
    return spec.along_positions(nn.functional.normalize(boundary.fields[WALL_VECTORS], dim=1, eps=1e-30))


def _conditions(boundary: Points) -> Tensor:
    """Return [P, types + 2 C]: the type of each point, which of its values are given, and those."""
    types = boundary.fields[TYPE][:, None] == torch.arange(len(BOUNDARY_TYPES), device=boundary.pos.device)
    is_given = boundary.fields[IS_GIVEN]
    return torch.cat([types, is_given, given_next(boundary) * is_given], dim=1)


def boundary_input(spec: DataSpec, dim: int, layout: StateLayout | None) -> nn.Module:
    """Return a module that adds the boundaries of the next step to a latent state of this ``layout``."""
    if layout == "grid":
        return BoundariesAtPoints(spec, dim, GRID)
    return BoundariesAtPoints(spec, dim, SUPERNODES) if layout == "supernode_tokens" else BoundariesForTokens(spec, dim)


class BoundariesAtPoints(nn.Module):
    """For a state with a row at each point of ``point_set``. Inside a wall, nothing is left of what the state held."""

    def __init__(self, spec: DataSpec, dim: int, point_set: str) -> None:
        super().__init__()
        self._spec, self._point_set = spec, point_set
        self._changes = any(patch.changes for patch in spec.boundaries.values())
        self.proj = reading(nn.Linear(len(feature_names(spec)), dim), feature_names(spec))

    def forward(self, state: Tensor, batch: Batch) -> Tensor:
        """[..., dim] -> [..., dim]"""
        kept, added = self._parts(batch) if self._changes else batch.remembered(self, lambda: self._parts(batch))
        return torch.addcmul(added.reshape(state.shape), state, kept.reshape(*state.shape[:-1], 1))

    def _parts(self, batch: Batch) -> tuple[Tensor, Tensor]:
        near = nearness(self._spec, batch, self._point_set)
        kept = 1 - near.in_walls(batch) * (self._point_set == GRID)  # other points are all in the medium
        return kept, self.proj(near.features(batch))


class BoundariesForTokens(nn.Module):
    """For tokens that have no place. They attend to the boundary's points, each of which counts by its size."""

    def __init__(self, spec: DataSpec, dim: int) -> None:
        super().__init__()
        self._spec = spec
        columns = [*numbered("place", spec.ndim), *feature_names(spec)[1:]]
        self.embed = reading(mlp([len(columns), dim, 2 * dim]), columns)
        self.norm, self.query = nn.LayerNorm(dim), nn.Linear(dim, dim)

    def forward(self, state: Tensor, batch: Batch) -> Tensor:
        """[B, ..., dim] -> [B, ..., dim]"""
        spec, boundary = self._spec, boundary_of(batch)
        known = [4 * boundary.pos / spec.extent - 2, _normals(spec, boundary), _conditions(boundary)]
        keys, values = boundary.pad(self.embed(torch.cat(known, dim=1))).chunk(2, dim=2)
        weights = boundary.pad(boundary.fields[SIZES]).log()[:, None].to(keys.dtype)  # padding has the size 0
        queries = self.query(self.norm(state.flatten(1, -2)))
        return state + nn.functional.scaled_dot_product_attention(queries, keys, values, weights).reshape(state.shape)
