"""Compiling and activation checkpointing. Both change modules in place, so that the names in checkpoints stay."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from kappamodules import convolution, transformer, unet
from torch import nn
from torch._functorch import config as functorch_config
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from eddyform.core.heap import heap_kept
from eddyform.engine.precision import dtype_of
from eddyform.engine.settings import TrainerSettings
from eddyform.layers.blocks import Stack
from eddyform.layers.convolutions import ResidualBlock
from eddyform.layers.messages import Messages
from eddyform.layers.slices import SliceBlock
from eddyform.layers.spectral import FourierLayer
from eddyform.layers.spots import SpotBlock
from eddyform.models.gns import Interaction

# Their shapes follow from the configuration and the batch size.
_FIXED = (transformer.DitBlock, transformer.PrenormBlock, ResidualBlock, SpotBlock)
_FIXED_NETS = (convolution.ConvNext, unet.UnetGino, unet.UnetPdearena)
# Their shapes follow the number of points.
_VARYING = (
    transformer.DitPerceiverBlock,
    transformer.PerceiverBlock,
    transformer.Mlp,
    Stack,
    Messages,
    Interaction,
    SliceBlock,
)
# Widths, modes and precisions each need their own version of the code that all blocks share.
_MOST_VERSIONS = 64


def _regions(module: nn.Module) -> Iterator[nn.Module]:
    """The largest pieces that are nothing but tensor arithmetic. What lies between them depends on the data."""
    if isinstance(module, (*_FIXED, *_FIXED_NETS, *_VARYING, FourierLayer)):
        yield module
    else:
        for child in module.children():
            yield from _regions(child)


def compile_part(part: nn.Module) -> None:
    """Region by region, so that equal blocks share their code and nothing breaks a graph. A user's part goes whole."""
    if not type(part).__module__.startswith("eddyform."):
        part.compile(dynamic=True)
        return
    for region in _regions(part):
        if not isinstance(region, FourierLayer):  # the compiler has no complex numbers
            region.compile(dynamic=isinstance(region, _VARYING))


def checkpoint_part(part: nn.Module) -> int:
    """Keep only each region's inputs, and compute the rest again for the backward pass. Returns their number."""
    regions = list(_regions(part))
    for region in regions:
        region.forward = _recomputing(region.forward)
    return len(regions)


def _recomputing(forward: Callable[..., Any]) -> Callable[..., Any]:
    def run(*inputs: Any, **options: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*inputs, **options)
        return checkpoint(forward, *inputs, use_reentrant=False, **options)

    return run


@contextmanager
def tuned(settings: TrainerSettings, device: torch.device) -> Iterator[None]:
    """What a run sets for the whole process, and puts back afterwards."""
    on_cpu = device.type == "cpu"
    with ExitStack() as undo:
        undo.enter_context(heap_kept(on_cpu))
        if settings.tf32 and not on_cpu:
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high")
        if settings.use_torch_compile:
            # Dynamo would cut each graph at DDP's buckets. Compiling by region gives that overlap already.
            undo.enter_context(torch._dynamo.config.patch(recompile_limit=_MOST_VERSIONS, optimize_ddp=False))
            # A backward pass that overwrites its saved tensors cannot run once for each term of the loss.
            undo.enter_context(functorch_config.patch(donated_buffer=False))
        if settings.use_torch_compile and on_cpu and dtype_of(settings.precision) == torch.bfloat16:
            # The CPU's fused attention gains nothing from bf16. Two matmuls around a compiled softmax do.
            keep_bf16 = torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp  # despite its place, for all devices
            undo.callback(keep_bf16, torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed())
            keep_bf16(True)
            undo.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield
