"""LagrangeBench's scores of one frame. Positions and velocities are [N, D] at ``points``."""

import math
import warnings

import torch
from torch import Tensor

from eddyform.batch.spec import Motion
from eddyform.geometry.points import Points
from eddyform.geometry.space import Space

_REGULARISATION, _ITERATIONS, _TOLERANCE = 0.1, 500, 1e-5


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
