"""Statistics of parameters, gradients and activations. They stay on the device until ``to_host``."""

from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor

STATISTICS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "norm": torch.linalg.vector_norm,
    "avgnorm": lambda values: torch.linalg.vector_norm(values, dim=-1).mean(),
    "absmax": lambda values: values.abs().max(),
    "absmin": lambda values: values.abs().min(),
    "absmean": lambda values: values.abs().mean(),
    "mean": torch.mean,
    "rms": lambda values: values.square().mean().sqrt(),
    "std": lambda values: values.std(correction=min(values.numel() - 1, 1)),
    "var": lambda values: values.var(correction=min(values.numel() - 1, 1)),
}


def measure(prefix: str, values: Tensor, names: Iterable[str]) -> dict[str, Tensor]:
    """Return a scalar under ``<prefix>/<name>`` for each name. An empty tensor has none."""
    values = values.detach().float()
    return {f"{prefix}/{name}": STATISTICS[name](values) for name in names} if values.numel() else {}


def to_host(scalars: Mapping[str, Tensor], device: torch.device) -> dict[str, float]:
    """Read all scalars in one transfer."""
    if not scalars:
        return {}
    return dict(zip(scalars, torch.stack([value.to(device) for value in scalars.values()]).tolist(), strict=True))
