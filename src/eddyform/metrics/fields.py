"""How close one predicted frame is to the true one. ``prediction`` and ``truth`` are [N, C] at ``points``.

The scores of particles are those of LagrangeBench, with positions and velocities [N, D].
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from eddyform.batch.spec import Motion
from eddyform.core.transfer import on_device_of
from eddyform.fields.normalizer import Normalizer
from eddyform.geometry.points import Points
from eddyform.geometry.space import Space

ERRORS = ("mse", "mae", "relative_l2", "vrmse")
NONZERO = "nonzero"
CENTRED, VARIES = "centred_l2", "varies"
_SHARE_SCORED = {"relative_l2": NONZERO, CENTRED: VARIES}
_FLOOR = 1e-12
_ROUNDING = 1e-6  # a few times that of fp32
_REGULARISATION, _ITERATIONS, _TOLERANCE = 0.1, 500, 1e-5


def _centred(rows: Tensor, points: Points) -> Tensor:
    """Subtract each sample's mean from ``rows`` [N, C]."""
    return rows - points.mean_per_sample(rows).index_select(0, points.batch_index)


def _pearson(a: Tensor, b: Tensor, mean: Callable[[Tensor], Tensor]) -> Tensor:
    """Return the correlation of two tensors that ``mean`` takes to zero, with population deviations.

    What is constant or not finite correlates with nothing.
    """
    spread = (mean(a.square()) * mean(b.square())).sqrt()
    return (mean(a * b) / spread.clamp(min=_FLOOR)).nan_to_num(0.0, 0.0, 0.0)


def spatial_correlation(prediction: Tensor, truth: Tensor, points: Points) -> Tensor:
    """Return each field's correlation [B, C] over the points."""
    return _pearson(_centred(prediction.double(), points), _centred(truth.double(), points), points.mean_per_sample)


def pooled_correlation(prediction: Tensor, truth: Tensor, points: Points) -> Tensor:
    """Return the correlation [B] over points and fields together, as in pdearena. Offsets between fields inflate it."""

    def mean(rows: Tensor) -> Tensor:
        return points.mean_per_sample(rows).mean(dim=1)

    predicted, true, samples = prediction.double(), truth.double(), points.batch_index
    return _pearson(predicted - mean(predicted)[samples, None], true - mean(true)[samples, None], mean)


def channel_correlation(prediction: Tensor, truth: Tensor, points: Points) -> Tensor:
    """Return the correlation [B] among the fields at a point, averaged over points, as in UPT. It ignores space."""
    predicted, true, mean = prediction.double(), truth.double(), partial(torch.mean, dim=1, keepdim=True)
    return points.mean_per_sample(_pearson(predicted - mean(predicted), true - mean(true), mean))[:, 0]


def overall_correlation(by_field: Tensor, truth: Tensor, points: Points) -> Tensor:
    """Return the mean [B] of ``by_field`` [B, C] over the fields whose truth varies in space, and so can correlate."""
    first_of_sample = truth.index_select(0, points.starts()[points.batch_index])
    varies = points.pad(truth - first_of_sample).abs().amax(dim=1) > 0
    return (by_field * varies).sum(dim=1) / varies.sum(dim=1).clamp(min=1)


def field_errors(
    prediction: Tensor, truth: Tensor, points: Points, epsilon: float = 1e-7, offsets: Sequence[float] | None = None
) -> dict[str, Tensor]:
    """Return [B, C] for each of ``ERRORS`` and ``NONZERO``. VRMSE adds ``epsilon`` to the variance, as in The Well.

    A prediction that is not finite has an infinite error, which unlike NaN compares as the worst. Where the truth is
    zero there is no relative error, and 0 stands for it. A zero that was normalised and restored is off by the
    rounding of the ``offsets`` that were taken from it.
    """
    true, mean = truth.double(), points.mean_per_sample
    error = prediction.double() - true
    mse, mae, size = mean(error.square()), mean(error.abs()), mean(true.square()).sqrt()
    nonzero = size > (0 if offsets is None else _ROUNDING * on_device_of(size, offsets).abs())
    relative = torch.where(nonzero, mse.sqrt() / size, 0)
    freedom = on_device_of(true, [max(count - 1, 1) for count in points.sizes])[:, None]
    variance = points.sum_per_sample(_centred(true, points).square()) / freedom
    vrmse = (mse / (variance + epsilon)).sqrt()
    scores = torch.stack([mse, mae, relative, vrmse, nonzero.double()]).nan_to_num(math.inf, math.inf)
    return dict(zip((*ERRORS, NONZERO), scores, strict=True))


def centred_errors(prediction: Tensor, truth: Tensor, points: Points, normalizer: Normalizer) -> dict[str, Tensor]:
    """Return [B, C] as ``CENTRED``: the norm of the error over that of the truth less its mean in the sample.

    The values are normalised. They are not restored, since neither a field's zero nor its unit changes this score.
    ``VARIES`` is 0, and so is the score, where the truth is uniform up to rounding.
    """
    only_clamp, mean = replace(normalizer, mean=None, std=None), points.mean_per_sample
    predicted, true = only_clamp.decode(prediction.double()), only_clamp.decode(truth.double())
    error, size, deviation = (mean(rows.square()).sqrt() for rows in (predicted - true, true, _centred(true, points)))
    deviation_in_training = 0 if normalizer.std is None else 1
    varies = deviation > _ROUNDING * (size + deviation_in_training)
    return {CENTRED: torch.where(varies, error / deviation, 0).nan_to_num(math.inf, math.inf), VARIES: varies.double()}


def spread_over_error(variance: float, squared_error: float, members: int) -> float:
    """Return an ensemble's spread over its mean's error, scaled to be 1 if the truth is like one more member."""
    return math.sqrt((members + 1) / members * variance / squared_error) if squared_error else math.inf


def key_of(field: str) -> str:
    """Return a field's name in a metric key. ``overall`` is taken by the mean over all fields."""
    return f"field:{field}" if field == "overall" else field


def named_errors(means: Mapping[str, Tensor], fields: Sequence[str]) -> dict[str, float]:
    """Name the means [C] of ``field_errors`` and ``centred_errors`` as `<error>/<field or overall>`."""
    named: dict[str, float] = {}
    for error in (*ERRORS, CENTRED):
        if error in means:
            shares = means[_SHARE_SCORED[error]] if error in _SHARE_SCORED else torch.ones(len(fields))
            named |= named_by_field(error, means[error], shares, fields)
    return named


def named_by_field(score: str, means: Tensor, shares: Tensor, fields: Sequence[str]) -> dict[str, float]:
    """Name ``means`` [C] as `<score>/<field or overall>`, over the ``shares`` of samples that have the score."""
    values = zip(fields, means.tolist(), shares.tolist(), strict=True)
    by_field = {f"{score}/{key_of(field)}": value / share for field, value, share in values if share > 0}
    if not by_field:
        return {}
    return {f"{score}/overall": sum(by_field.values()) / len(by_field)} | by_field


def steps_above(curves: Tensor, threshold: float) -> Tensor:
    """Count [B, ...] the steps of ``curves`` [B, T, ...] before the first that is below ``threshold``."""
    return (curves >= threshold).cumprod(dim=1).sum(dim=1)


def position_error(predicted: Tensor, true: Tensor, points: Points, space: Space) -> Tensor:
    """Return the mean [B] over particles and axes of the squared shortest offset. Walls count, with no error."""
    errors = space.offset(true.double(), predicted.double()).square().mean(dim=1)
    return points.mean_per_sample(errors).nan_to_num(math.inf, math.inf)


def kinetic_energy(velocities: Tensor, points: Points, motion: Motion) -> Tensor:
    """Return [B] spacing^D times the sum of squared speeds, with no 1/2. ``velocities`` are physical, per frame."""
    squares = (velocities.double() / motion.frame_time).square().sum(dim=1)
    return (points.sum_per_sample(squares) * motion.spacing ** velocities.shape[1]).nan_to_num(math.inf, math.inf)


def sinkhorn_divergence(predicted: Tensor, true: Tensor, points: Points, space: Space) -> Tensor:
    """Return [B] how far apart the two clouds are, whichever particle is which.

    The settings are those of LagrangeBench's POT backend. It takes N x N memory for one sample at a time.
    """
    import ot  # takes a second to import

    def transport(a: Tensor, b: Tensor) -> float:
        cost = torch.cat([space.offset(rows[:, None], b).square().sum(dim=2) for rows in a.split(1024)])
        mass = cost.new_full((len(a),), 1 / len(a))
        # The plain iteration is much faster, but underflows where every partner is far away.
        method = "sinkhorn" if cost.max() < 600 * _REGULARISATION else "sinkhorn_log"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sinkhorn did not converge")  # the limit is part of the definition
            total = ot.sinkhorn2(mass, mass, cost, _REGULARISATION, method, numItermax=_ITERATIONS, stopThr=_TOLERANCE)
        return float(total)

    divergences = []
    for a, b in zip(predicted.double().split(list(points.sizes)), true.double().split(list(points.sizes)), strict=True):
        finite = bool(a.isfinite().all())
        divergences.append(max(transport(a, b) - (transport(a, a) + transport(b, b)) / 2, 0) if finite else math.inf)
    return torch.tensor(divergences, dtype=torch.float64)
