"""Linear layers by oneDNN, on the CPUs where that is up to twice as fast as torch's usual MKL."""

from pathlib import Path

import torch
from torch import Tensor, nn

_LEAST_WORK = 2**22  # multiplications; below this, setting up the call costs more than it saves


def _is_amd() -> bool:
    try:
        with Path("/proc/cpuinfo").open() as file:
            return "AuthenticAMD" in file.read(200)
    except OSError:
        return False


def _onednn_is_faster() -> bool:
    """Whether oneDNN beats MKL here: on AMD with AVX-512. With AVX2 alone, its backward pass takes twice as long."""
    has_mkl_and_onednn = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return has_mkl_and_onednn and _is_amd() and torch.backends.cpu.get_cpu_capability() == "AVX512"


# By the make of the CPU and not by timing, so that a resumed run rounds as it did before.
_ONEDNN_IS_FASTER = _onednn_is_faster()


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``functional.linear``. The way to oneDNN in fp32 is a convolution of width 1."""
    if torch.compiler.is_compiling() or not (
        _ONEDNN_IS_FASTER and rows.is_cpu and rows.dtype == weight.dtype == torch.float32
    ):
        return nn.functional.linear(rows, weight, bias)
    if rows.numel() * len(weight) < _LEAST_WORK or torch.is_autocast_enabled("cpu"):
        return nn.functional.linear(rows, weight, bias)
    image = rows.reshape(1, -1, 1, rows.shape[-1]).permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(image, weight[..., None, None], bias, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def use_fastest_linear(model: nn.Module) -> None:
    """In place, because most of these layers are made inside kappamodules."""
    for module in model.modules():
        if _ONEDNN_IS_FASTER and type(module) is nn.Linear and module.weight.is_cpu:
            module.__class__ = Linear
