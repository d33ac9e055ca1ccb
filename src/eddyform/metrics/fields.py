"""How close one predicted frame is to the true one. ``prediction`` and ``truth`` are [N, C] at ``points``."""

import math

import torch
from torch import Tensor

from eddyform.data.points import Points

ERRORS = ("mse", "mae", "relative_l2", "vrmse")
_FLOOR = 1e-12


def _pearson(a: Tensor, b: Tensor, dim: int) -> Tensor:
    """With population deviations. What is constant or not finite correlates with nothing."""
    a, b = a - a.mean(dim, keepdim=True), b - b.mean(dim, keepdim=True)
    spread = (a.square().mean(dim) * b.square().mean(dim)).sqrt()
    return ((a * b).mean(dim) / spread.clamp(min=_FLOOR)).nan_to_num(0.0, 0.0, 0.0)


def _per_sample(prediction: Tensor, truth: Tensor, points: Points) -> list[tuple[Tensor, Tensor]]:
    sizes = list(points.sizes)
    return list(zip(prediction.double().split(sizes), truth.double().split(sizes), strict=True))


def spatial_correlation(prediction: Tensor, truth: Tensor, points: Points) -> Tensor:
    """[B, C] over the points, for each field on its own."""
    return torch.stack([_pearson(p, y, 0) for p, y in _per_sample(prediction, truth, points)])


def pooled_correlation(prediction: Tensor, truth: Tensor, points: Points) -> Tensor:
    """[B] over points and fields together, as in pdearena. Offsets between the fields inflate it."""
    return torch.stack([_pearson(p.flatten(), y.flatten(), 0) for p, y in _per_sample(prediction, truth, points)])


def channel_correlation(prediction: Tensor, truth: Tensor, points: Points) -> Tensor:
    """[B] over the fields at each point, then averaged over points, as in UPT. It is blind to spatial structure."""
    return points.mean_per_sample(_pearson(prediction.double(), truth.double(), 1))


def field_errors(prediction: Tensor, truth: Tensor, points: Points, epsilon: float = 1e-7) -> dict[str, Tensor]:
    """[B, C] for each of ``ERRORS``. ``epsilon`` is added to the variance in VRMSE, as in The Well.

    A prediction that is not finite has an infinite error, which unlike NaN compares as the worst.
    """
    rows = []
    for p, y in _per_sample(prediction, truth, points):
        mse = (p - y).square().mean(dim=0)
        relative = (mse / y.square().mean(dim=0).clamp(min=1e-300)).sqrt()
        variance = y.var(dim=0, correction=min(len(y) - 1, 1))
        rows.append(torch.stack([mse, (p - y).abs().mean(dim=0), relative, (mse / (variance + epsilon)).sqrt()]))
    return dict(zip(ERRORS, torch.stack(rows, dim=1).nan_to_num(math.inf, math.inf), strict=True))


def steps_above(curves: Tensor, threshold: float) -> Tensor:
    """[B, T, ...] -> [B, ...] the number of steps before the first that is below ``threshold``."""
    return (curves >= threshold).cumprod(dim=1).sum(dim=1)
