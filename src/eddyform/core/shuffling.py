"""The beginning of a random permutation, at a cost that does not grow with the rest.

The numbers are those of ``torch.randperm``, which stored runs continue with. It swaps each place in turn with a later
one, which the next number of a Mersenne twister picks. So the first k places are settled after k numbers.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from eddyform.core.twister import twister_numbers

_WORTH_FROM = 24  # times as many rows as are wanted. Below that, torch shuffles all of them sooner
_WIDE_NUMBERS_FROM = (2**32 - 1) // 20  # rows, from which torch takes two numbers for each swap


def leading_rows(size: int, count: int, seed: int) -> Tensor:
    """``torch.randperm(size)[:count]`` of a generator with this seed."""
    return leading_rows_in_turn(size, [count], seed)[0]


def leading_rows_in_turn(size: int, counts: Sequence[int], seed: int) -> list[Tensor]:
    """The beginnings of the permutations that one generator gives after each other."""
    if not _WORTH_FROM * max(counts) < size < _WIDE_NUMBERS_FROM:
        generator = torch.Generator().manual_seed(seed)
        return [torch.randperm(size, generator=generator)[:count] for count in counts]
    numbers = (twister_numbers(seed, turn * (size - 1), count) for turn, count in enumerate(counts))
    return [torch.from_numpy(_after_swaps(size, each)) for each in numbers]


def _after_swaps(size: int, numbers: np.ndarray) -> np.ndarray:
    """[k] what the first places hold after the swaps that ``numbers`` [k] pick."""
    places = np.arange(count := len(numbers))
    partners = places + numbers % (size - places)
    # Nearly every swap has a partner that no other touches, and simply takes its number. The rest are played through.
    order, is_entangled = partners.argsort(), partners < count
    repeats = np.flatnonzero(np.diff(partners[order]) == 0)
    is_entangled[np.concatenate([partners[is_entangled], order[repeats], order[repeats + 1]])] = True
    entangled, moved = np.flatnonzero(is_entangled), dict[int, int]()
    for place, partner in zip(entangled.tolist(), partners[entangled].tolist(), strict=True):
        partners[place], moved[partner] = moved.get(partner, partner), moved.get(place, place)
    return partners
