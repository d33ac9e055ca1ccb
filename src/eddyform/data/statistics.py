"""Per-channel mean and standard deviation of the training split, computed once."""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.data.source import Source

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_QUARTILE = 0.6745  # of a Gaussian, in standard deviations

Moments = tuple[tuple[float, ...], tuple[float, ...]]


def compute_moments(source: Source, cases: Sequence[str], *, central: bool) -> Moments:
    """(mean, std) in float64, holding one case in memory at a time.

    By default all points of all frames are pooled. ``central`` uses, per case, only the values within the
    quartiles of a Gaussian with that case's moments, and weighs the cases equally.
    """
    counts, means, variances = [], [], []
    for case in cases:
        values = torch.cat([_finite_frame(source, case, step) for step in range(source.num_frames(case))])
        mean, variance = values.mean(dim=0), values.var(dim=0, correction=0)
        if central:
            inside = (values - mean).abs() <= _QUARTILE * variance.sqrt()
            inside |= ~inside.any(dim=0)
            mean = (values * inside).sum(dim=0) / inside.sum(dim=0)
            variance = ((values - mean).square() * inside).sum(dim=0) / inside.sum(dim=0)
        counts.append(1 if central else len(values))
        means.append(mean)
        variances.append(variance)
    shares = torch.tensor(counts, dtype=torch.float64)[:, None] / sum(counts)
    mean = (shares * torch.stack(means)).sum(dim=0)
    between_cases = 0 if central else (torch.stack(means) - mean).square()
    std = (shares * (torch.stack(variances) + between_cases)).sum(dim=0).sqrt()
    # A constant channel is only shifted: dividing by its rounding noise would blow that up.
    return tuple(mean.tolist()), tuple(torch.where(std > 1e-12 * mean.abs(), std, 1.0).tolist())


def cached_moments(source: Source, cases: Sequence[str], cache: Path, *, central: bool) -> Moments:
    """``compute_moments``, remembered in the folder ``cache`` for as long as the files stay as they are."""
    digest = hashlib.sha256(f"{FORMAT_VERSION} {central}".encode())
    for case in cases:
        if (fingerprint := source.fingerprint(case)) is None:
            return compute_moments(source, cases, central=central)
        digest.update(f"{case} {fingerprint}".encode())
    file = cache / f"statistics_{digest.hexdigest()[:24]}.json"
    try:
        stored = json.loads(file.read_text())
        return tuple(stored["mean"]), tuple(stored["std"])
    except (OSError, ValueError, KeyError):
        logger.info(f"computing statistics of the {len(cases)} training cases in {source.origin}")
    mean, std = compute_moments(source, cases, central=central)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(f".{os.getpid()}.tmp")
        draft.write_text(json.dumps({"format_version": FORMAT_VERSION, "of": source.origin, "mean": mean, "std": std}))
        draft.replace(file)
    except OSError as error:
        logger.warning(f"cannot cache the statistics in {cache} ({error.strerror}); they will be computed again")
    return mean, std


def _finite_frame(source: Source, case: str, step: int) -> Tensor:
    values = source.frame(case, step).double()
    if not values.isfinite().all():
        raise DataError(f"{source.origin}: frame {step} of {case} holds NaN or infinity. Repair or remove the case.")
    return values
