"""The types of particles, numbered as in LagrangeBench."""

from torch import Tensor

TYPES = "types"
"""The field that holds the type of each particle."""
NUM_TYPES = 9
_WALL_AT_REST, _MOVING_WALL = 1, 2


def is_wall(types: Tensor) -> Tensor:
    return (types == _WALL_AT_REST) | (types == _MOVING_WALL)
