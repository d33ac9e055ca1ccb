"""Sending small values to a GPU, and comparing tensors there, without waiting for it."""

from typing import Any

import torch
from torch import Tensor


def on_device_of(tensor: Tensor, values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """``values`` on the device of ``tensor``. Unlike ``new_tensor``, this does not wait for the GPU to fall idle."""
    return torch.tensor(values, dtype=dtype or tensor.dtype).to(tensor.device, non_blocking=True)


def known_equal(one: Tensor, other: Tensor) -> bool:
    """Whether the two are equal, as far as can be told without waiting for a GPU."""
    return one is other or (one.is_cpu and one.equal(other))
