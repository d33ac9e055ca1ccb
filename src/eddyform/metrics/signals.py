"""Statistics of signals in time, which judge a rollout that has lost its phase."""

import torch
from torch import Tensor

_PADDING = 16  # times as many frequencies are tried as there are steps


def dominant_frequency(signals: Tensor) -> Tensor:
    """The frequency, in cycles a step, at which the ``signals`` [..., T] together have the most power.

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
    return frequencies[(power * (frequencies >= 2 / steps)).argmax()]


def relative(error: Tensor, size: Tensor) -> Tensor:
    """|error| / size. It is infinite for an error that is not finite, and 0 where the truth has no size to judge by."""
    return torch.where(size > 0, error.abs() / size, 0 * error).nan_to_num(torch.inf, torch.inf)
