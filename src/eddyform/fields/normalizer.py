"""Between physical units and the units that models, losses and metrics work in."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from eddyform.core.transfer import on_device_of

ClampMode = Literal["hard", "log"]


def log_compress(values: Tensor, knee: float) -> Tensor:
    """sign(v) * (knee + ln(1 + |v|) - ln(1 + knee)), which meets the identity at |v| = knee."""
    return values.sign() * (values.abs().log1p() + (knee - math.log1p(knee)))


@dataclass(frozen=True)
class Normalizer:
    """Standardises each channel, then clamps. Without ``mean`` and ``std`` it only clamps.

    Attributes:
        clamp: Beyond this size, values are cut off (``hard``) or compressed (``log``).
        half_precision: Round to fp16 after subtracting and after dividing, for models trained on such inputs.
    """

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    clamp: float | None = None
    clamp_mode: ClampMode = "hard"
    half_precision: bool = False

    def encode(self, physical: Tensor) -> Tensor:
        """[..., C] -> [..., C] in fp32."""
        # Small differences on a large mean would not survive fp32, so doubles stay doubles until it is subtracted.
        values = physical if physical.dtype == torch.float64 else physical.float()
        if self.mean and self.std:
            centred = self._rounded(values - on_device_of(values, self.mean))
            values = self._rounded(centred / on_device_of(centred, self.std))
        values = values.float()
        if self.clamp is None:
            return values
        if self.clamp_mode == "hard":
            return values.clamp(-self.clamp, self.clamp)
        if self.clamp == 0:
            return values.abs().log1p_().copysign_(values)
        return torch.where(values.abs() > self.clamp, log_compress(values, self.clamp), values)

    def decode(self, values: Tensor) -> Tensor:
        """The inverse of ``encode``. Only what a hard clamp cut off stays lost."""
        if self.clamp is not None and self.clamp_mode == "log":
            expanded = values.sign() * (values.abs() - (self.clamp - math.log1p(self.clamp))).expm1()
            values = torch.where(values.abs() > self.clamp, expanded, values)
        if self.mean is None or self.std is None:
            return values
        return values * on_device_of(values, self.std) + on_device_of(values, self.mean)

    def _rounded(self, values: Tensor) -> Tensor:
        return values.half().float() if self.half_precision else values
