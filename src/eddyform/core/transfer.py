"""Small values on their way to a GPU."""

from typing import Any

import torch
from torch import Tensor


def on_device_of(tensor: Tensor, values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """``values`` on the device of ``tensor``. Unlike ``new_tensor``, this does not wait for the GPU to fall idle."""
    return torch.tensor(values, dtype=dtype or tensor.dtype).to(tensor.device, non_blocking=True)
