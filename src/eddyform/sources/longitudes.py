"""Longitudes, which jump by a whole turn somewhere, as between 359 and 0 degrees."""

import re

import numpy as np

_NAME = re.compile(r"(?:.*[/_ ])?(?:[rx]?lon|x?long|longitude)(?:_\w+)?", re.IGNORECASE)
_CLEARLY_WIDER = 20  # degrees. A grid around the whole globe stays as it is


def is_longitude(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def unwrapped(degrees: np.ndarray) -> np.ndarray:
    """Return longitudes without a jump within their region: 350 to 10 become -10 to 10, and 170 to -170 170 to 190."""
    ordered = np.unique(degrees)
    if len(ordered) < 2 or not -360 <= ordered[0] < ordered[-1] <= 360 or ordered[-1] - ordered[0] > 360:
        return degrees
    gaps = np.diff(ordered)
    if gaps.max() < 360 - (ordered[-1] - ordered[0]) + _CLEARLY_WIDER:
        return degrees
    is_beyond = degrees > ordered[gaps.argmax()]
    return (
        np.where(is_beyond, degrees - 360, degrees) if ordered[0] >= 0 else np.where(is_beyond, degrees, degrees + 360)
    )
