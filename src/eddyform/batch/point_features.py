"""The input features that each point gets from the geometry, with ``geometry: true``.

To add a feature, write a function and list it in ``FEATURES``. Every model that is trained from then on is shown it,
in training, ``predict``, sweeps, sensitivities and ONNX alike. A stored model keeps the features that it was trained
with, so never change or remove an entry: add another.

A function takes the ``Surroundings`` of N points, and returns [N] or [N, k] values of about unit size. It must use
torch operations alone, and no ``len`` or ``if`` on a tensor, so that it can be differentiated and exported.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from eddyform.fields.types import FieldType, RegionRole
from eddyform.geometry.surfaces.walls import NearestWall

BOUNDARY_TYPES: tuple[RegionRole, ...] = ("wall", "inlet", "outlet", "symmetry", "boundary")
INTERIOR = -1


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    """What is known at N points, in physical units and float64. The lengths are the same for every case.

    Attributes:
        positions: [N, D]
        wall: The distance, the direction and the curvature of the nearest wall.
        boundary_types: [N] the place in ``BOUNDARY_TYPES`` of the boundary on which a point lies, or ``INTERIOR``.
        centre: [D] the middle of the box around all training cases' walls, and ``size`` half of its longest side.
        nearest: A small distance of a point from the walls, and ``farthest`` the largest.
    """

    positions: Tensor
    wall: NearestWall
    boundary_types: Tensor
    centre: Tensor
    size: float
    nearest: float
    farthest: float


@dataclass(frozen=True)
class Feature:
    """A function of the surroundings.

    Attributes:
        type: How a mirror or a rotation changes it. A ``vector`` has a column for each axis, and a ``scalar`` stays.
        columns: The names of its columns, if it is a ``scalar`` with more than one.
    """

    compute: Callable[[Surroundings], Tensor]
    type: FieldType = "scalar"
    columns: tuple[str, ...] = ()


def _log_distance(at: Surroundings) -> Tensor:
    """Resolve a boundary layer. The value is -1 on the wall, and 2 at the farthest point."""
    return 3 * (at.wall.distances / at.nearest).log1p() / math.log1p(at.farthest / at.nearest) - 1


def _proximity(at: Surroundings) -> Tensor:
    """Resolve the flow around a body, on the scale of that body."""
    return 2 / (1 + 2 * at.wall.distances / at.size) - 1


def _direction(at: Surroundings) -> Tensor:
    return at.wall.directions


def _curvature(at: Surroundings) -> Tensor:
    return (at.wall.curvatures * at.size).float().asinh()


def _boundary_type(at: Surroundings) -> Tensor:
    return at.boundary_types[:, None] == torch.arange(len(BOUNDARY_TYPES), device=at.boundary_types.device)


FEATURES: dict[str, Feature] = {
    "log_distance": Feature(_log_distance),
    "proximity": Feature(_proximity),
    "direction": Feature(_direction, "vector"),
    "curvature": Feature(_curvature),
    "boundary_type": Feature(_boundary_type, columns=BOUNDARY_TYPES),
}
