"""Sending small values to a GPU, and comparing tensors there, without waiting for it."""

from typing import Any

import torch
from torch import Tensor


def on_device_of(tensor: Tensor, values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """Return ``values`` on the device of ``tensor``. Unlike ``new_tensor``, this does not wait for the GPU."""
    return torch.tensor(values, dtype=dtype or tensor.dtype).to(tensor.device, non_blocking=True)


def known_equal(first: Tensor, second: Tensor) -> bool:
    """Say whether two tensors are equal, as far as can be told without waiting for a GPU."""
    return first is second or (first.is_cpu and first.equal(second))
