"""Picking a few of many, always the same ones."""

import numpy as np


def spaced_indices(count: int, most: int) -> list[int]:
    """Return at most ``most`` of the numbers below ``count``, spread evenly from the first to the last."""
    return sorted(set(np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()))
