"""Gaussian noise that follows from whole numbers alone, so it is the same on any device and after a resume."""

import torch
from torch import Tensor

_MASK, _MIXERS = 2**32 - 1, (0x21F0AAAD, 0x735A2D97)  # both are under 2**31, so no product leaves 63 bits


def noise_of(seeds: Tensor, steps: Tensor, size: int) -> Tensor:
    """Return noise [B, size] that is independent for each pair of ``seeds`` [B] and ``steps`` [B]."""
    stream = _scrambled(_scrambled(_scrambled(seeds) + (seeds >> 32)) + steps)
    bits = _scrambled(stream[:, None] + _scrambled(torch.arange(1, size + 1, device=seeds.device)))
    return torch.special.ndtri(((bits >> 9) + 0.5) / 2**23)


def _scrambled(numbers: Tensor) -> Tensor:
    """Hash the lowest 32 bits of each number."""
    numbers = numbers & _MASK
    for mixer in _MIXERS:
        numbers = ((numbers ^ (numbers >> 15)) * mixer) & _MASK
    return numbers ^ (numbers >> 15)
