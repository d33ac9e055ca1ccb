"""What the values on a boundary show of it, in files that do not state the types of their patches."""

import re
from typing import Any

import numpy as np

_VELOCITY = re.compile(r"U(Mean\w*)?|[vV]elocity")
_WALL_SHEAR = re.compile(r"wall[ _]?shear.*|skin[ _]?friction.*", re.IGNORECASE)


def is_wall(boundary: Any, volume: Any) -> bool:
    """Tell whether the fluid rubs on a boundary, or sticks to it while it moves in the volume."""
    if has_wall_shear(boundary):
        return True
    velocities = _arrays(boundary, _VELOCITY)
    is_at_rest = bool(velocities) and not any(velocity.any() for velocity in velocities)
    return is_at_rest and any(velocity.any() for velocity in _arrays(volume, _VELOCITY))


def has_wall_shear(surface: Any) -> bool:
    """Tell whether nearly all of a surface has a shear. The rim of an inlet has the shear of the wall beside it."""
    return any(shear.any(axis=1).mean() > 0.9 for shear in _arrays(surface, _WALL_SHEAR))


def uniform_value(boundary: Any, name: str) -> float | None:
    """Return the value of a scalar that is the same all over a boundary."""
    arrays = _arrays(boundary, re.compile(re.escape(name)))
    return float(arrays[0].flat[0]) if arrays and np.ptp(arrays[0]) == 0 else None


def _arrays(dataset: Any, names: re.Pattern[str]) -> list[np.ndarray]:
    """Return the arrays [N, k] of such names. Those on the cells come first, since point data is interpolated."""
    for data in (dataset.cell_data, dataset.point_data):
        if arrays := [np.asarray(data[name]) for name in data if names.fullmatch(name)]:
            return [values.reshape(len(values), -1) for values in arrays]
    return []
