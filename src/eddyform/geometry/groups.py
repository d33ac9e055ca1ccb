"""Reducing rows [N, C] by the group [N] that each belongs to, such as messages by their receivers."""

import math

from torch import Tensor


def sums_of_groups(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return [count, C], with 0 for an empty group."""
    return rows.new_zeros(count, rows.shape[1]).scatter_add_(0, groups[:, None].expand_as(rows), rows)


def means_of_groups(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return [count, C], with 0 for an empty group."""
    sizes = sums_of_groups(rows.new_ones(rows.shape[0], 1), groups, count)
    return sums_of_groups(rows, groups, count) / sizes.clamp(min=1)


def least_of_groups(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return [count, C], with infinity for an empty group."""
    least = rows.new_full((count, rows.shape[1]), math.inf)
    return least.scatter_reduce(0, groups[:, None].expand_as(rows), rows, "amin")
