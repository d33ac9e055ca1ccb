"""Per-channel mean and standard deviation of the training split, computed once."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from eddyform.core.errors import DataError
from eddyform.fields.moments import Doubles, Spread, safe_std
from eddyform.files.cache_file import digest, read_cache, write_cache
from eddyform.sources.source import Source

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_QUARTILE = 0.6745  # of a Gaussian, in standard deviations

MeanAndStd = tuple[tuple[float, ...], tuple[float, ...]]


def compute_moments(source: Source, cases: Sequence[str], *, central: bool) -> MeanAndStd:
    """(mean, std) in float64, holding at most one case in memory.

    By default all points of all frames are pooled. ``central`` uses, per case, only the values within the
    quartiles of a Gaussian with that case's moments, and weighs the cases equally.
    """
    if central:
        parts = [_central_spread(np.concatenate(list(_finite_frames(source, case)))) for case in cases]
        mean = np.mean([part.mean for part in parts], axis=0)
        std = safe_std(mean, np.mean([part.variance for part in parts], axis=0))
    else:
        whole = Spread.merged([Spread.merged(list(map(Spread.of, _finite_frames(source, case)))) for case in cases])
        mean, std = whole.mean, whole.scale
    return tuple(mean.tolist()), tuple(std.tolist())


def cached_moments(source: Source, cases: Sequence[str], cache: Path, *, central: bool) -> MeanAndStd:
    """``compute_moments``, remembered in the folder ``cache`` for as long as the files stay as they are."""
    key = [f"{FORMAT_VERSION} {central}"]
    for case in cases:
        if (fingerprint := source.fingerprint(case)) is None:
            return compute_moments(source, cases, central=central)
        key.append(digest(f"{case} {fingerprint}"))
    file = cache / f"statistics_{digest(' '.join(key))}.json"
    if {"mean", "std"} <= (stored := read_cache(file, FORMAT_VERSION)).keys():
        return tuple(stored["mean"]), tuple(stored["std"])
    logger.info(f"computing statistics of the {len(cases)} training cases in {source.origin}")
    mean, std = compute_moments(source, cases, central=central)
    write_cache(file, FORMAT_VERSION, {"of": source.origin, "mean": mean, "std": std})
    return mean, std


def _central_spread(values: Doubles) -> Spread:
    whole = Spread.of(values)
    inside = np.abs(values - whole.mean) <= _QUARTILE * np.sqrt(whole.variance)
    inside |= ~inside.any(axis=0)
    return Spread.of(np.where(inside, values, np.nan))


def _finite_frames(source: Source, case: str) -> Iterator[Doubles]:
    for step in range(source.num_frames(case)):
        values = source.frame(case, step).detach().double().numpy()
        if not np.isfinite(values).all():
            raise DataError(
                f"{source.origin}: frame {step} of {case} holds NaN or infinity. Repair or remove the case."
            )
        yield values
