"""What follows from the coordinates: regular grids, flat axes, longitudes and the names of components."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.sources.formats.tables.column_names import is_flag

_MOST_FLAGS = 64  # more whole numbers than these are rather a picture or a count
_FEWEST_FOR_A_SWITCH = 4  # points
_LONGITUDE = re.compile(r"(?:.*[/_ ])?(?:[rx]?lon|x?long|longitude)(?:_\w+)?", re.IGNORECASE)
_CLEARLY_WIDER = 20  # degrees. A grid around the whole globe stays as it is


def grid_points(axes: Sequence[np.ndarray]) -> np.ndarray:
    """Return the points [N, D] of the grid with these coordinates along each axis, the last axis fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def grid_shape(points: np.ndarray) -> tuple[int, ...] | None:
    """Return the shape of the evenly spaced, ascending grid that points [N, D] form with the last axis fastest."""
    if not len(points):
        return None
    axes, block = [], len(points)
    for column in points.T:
        stride = int((column[:block] != column[0]).argmax())  # the rows until this coordinate first changes
        if not stride or block % stride:
            return None
        axes.append(column[:block:stride])
        block = stride
    if block != 1 or not np.array_equal(grid_points(axes), points):
        return None
    for axis in axes:
        even = np.linspace(float(axis[0]), float(axis[-1]), len(axis))
        # Coordinates are rounded, in text to a few digits, so a hundredth of a cell is tolerated.
        if not np.abs(axis - even).max() < 0.01 * (even[1] - even[0]):
            return None
    return tuple(len(axis) for axis in axes)


def spanned_axes(points: np.ndarray) -> tuple[int, ...]:
    """Return the axes along which points [N, 3] differ by more than rounding, however far from the origin they are."""
    points = np.where(np.isfinite(points), points, 0).astype(np.float64)
    extent, reach = np.ptp(points, axis=0), np.abs(points).max(axis=0)
    noise = np.maximum(1e-6 * extent.max(), 8 * np.spacing(reach))
    # Single precision rounds more coarsely, also if a file has since widened it. That explains only a thin layer.
    with np.errstate(over="ignore", invalid="ignore"):
        is_single = (points.astype(np.float32) == points).all(axis=0)
        single_noise = np.minimum(8 * np.spacing(reach.astype(np.float32)), 1e-3 * extent.max())
    noise = np.where(is_single, np.maximum(noise, single_noise), noise)
    return tuple(axis for axis in range(3) if extent[axis] > noise[axis]) or (0, 1, 2)


def channel_names(field: str, width: int, axes: Sequence[int]) -> tuple[str, ...]:
    """Return ``p`` for a scalar, ``U_x``, ``U_y`` for a vector along ``axes`` or in 3D, and else ``stress_0``, ..."""
    if width == 1:
        return (field,)
    if width not in (3, len(axes)):
        return tuple(f"{field}_{number}" for number in range(width))
    return tuple(f"{field}_{'xyz'[axis]}" for axis in (range(3) if width == 3 else axes))


def looks_like_flags(samples: Iterable[np.ndarray], name: str = "") -> bool:
    """Tell whether an array that is [N, k] in each of these frames labels its points, as a material number does.

    It must stay the same, and have few whole values that many points share. Stored as floats, those must be 0 and 1,
    unless its ``name`` is that of a flag.
    """
    frames = iter(samples)
    first = next(frames)
    if first.shape[1] != 1 or not len(first):
        return False
    if first.dtype.kind == "f":
        ones = np.count_nonzero(first == 1)
        is_binary = 0 < ones < len(first) and ones == np.count_nonzero(first) and len(first) >= _FEWEST_FOR_A_SWITCH
        if not (is_binary or is_flag(name, first)):
            return False
    if not all(np.array_equal(first, frame) for frame in frames):
        return False
    is_exact = np.abs(first.astype(np.float64)).max() < 2**24  # in the single precision that frames may have
    return bool(is_exact and len(np.unique(first)) <= min(_MOST_FLAGS, max(len(first) // 2, 2)))


def as_tensor(columns: Sequence[np.ndarray], num_points: int) -> Tensor:
    """Copy [N, k] arrays side by side, in their widest floating type. Integers and flags count as float32."""
    types = [column.dtype if column.dtype.kind == "f" else np.dtype(np.float32) for column in columns]
    size = min(max((dtype.itemsize for dtype in types), default=4), 8)
    empty = np.empty((num_points, 0), dtype=f"f{size}")
    return torch.from_numpy(np.ascontiguousarray(np.concatenate([empty, *columns], axis=1, dtype=empty.dtype)))


def check_channels_differ(where: object, names: Sequence[str]) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise DataError(f"{where} has two channels called {twice[0]}. Leave one out or rename it in layout.fields.")


def is_longitude(name: str) -> bool:
    return bool(_LONGITUDE.fullmatch(name))


def unwrap_longitudes(degrees: np.ndarray) -> np.ndarray:
    """Return longitudes without a jump within their region: 350 to 10 become -10 to 10, and 170 to -170 170 to 190."""
    ordered = np.unique(degrees)
    if len(ordered) < 2 or not -360 <= ordered[0] < ordered[-1] <= 360 or ordered[-1] - ordered[0] > 360:
        return degrees
    gaps = np.diff(ordered)
    if gaps.max() < 360 - (ordered[-1] - ordered[0]) + _CLEARLY_WIDER:
        return degrees
    is_beyond = degrees > ordered[gaps.argmax()]
    if ordered[0] >= 0:
        return np.where(is_beyond, degrees - 360, degrees)
    return np.where(is_beyond, degrees, degrees + 360)
