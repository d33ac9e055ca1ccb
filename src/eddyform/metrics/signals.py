"""Statistics of signals in time, which judge a rollout that has lost its phase."""

import torch
from torch import Tensor

_PADDING = 16  # times as many frequencies are tried as there are steps
_FEWEST_CYCLES = 2


def dominant_frequency(signals: Tensor) -> Tensor:
    """Return the frequency, in cycles a step, at which the ``signals`` [..., T] together have the most power.

    Their drift is taken out, and what has under two cycles in them is passed over. Without any power it is 0.
    """
    steps = signals.shape[-1]
    signals = signals.double().reshape(-1, steps).nan_to_num(0, 0, 0)
    signals = signals - signals.mean(dim=1, keepdim=True)
    ramp = torch.linspace(-1, 1, steps, dtype=signals.dtype, device=signals.device)
    signals = signals - (signals @ ramp)[:, None] * ramp / ramp.square().sum()
    window = torch.hann_window(steps + 2, periodic=False, dtype=signals.dtype, device=signals.device)[1:-1]
    power = torch.fft.rfft(signals * window, n=_PADDING * steps).abs().square().sum(dim=0)
    frequencies = torch.fft.rfftfreq(_PADDING * steps, dtype=signals.dtype, device=signals.device)
    return frequencies[(power * (frequencies >= _FEWEST_CYCLES / steps)).argmax()]


def is_oscillation(frequency: Tensor, steps: int) -> Tensor:
    """Return whether a ``dominant_frequency`` is a peak. A signal that only settles has the lowest that is tried."""
    return frequency * steps > _FEWEST_CYCLES + 1.5 / _PADDING


def relative(error: Tensor, size: Tensor) -> Tensor:
    """Return |error| / size, which is infinite for an error that is not finite, and 0 where ``size`` is 0."""
    return torch.where(size > 0, error.abs() / size, 0).nan_to_num(torch.inf, torch.inf)
