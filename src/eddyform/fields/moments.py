"""Means and variances that are gathered in pieces, without the cancellation that sums of squares suffer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from eddyform.core.large import is_large

Doubles = NDArray[np.float64]
Floats = NDArray[np.floating]


@dataclass(frozen=True)
class Spread:
    """[C] each, of the finite values of C channels. A channel without any has the count 0, and NaN elsewhere."""

    count: Doubles
    mean: Doubles
    variance: Doubles
    minimum: Doubles
    maximum: Doubles

    @classmethod
    def of(cls, values: Floats) -> "Spread":
        """Of ``values`` [N, C], computed in double precision."""
        if values.size and not is_large(len(values)) and np.isfinite(values).all():
            # NumPy sums pairwise only along the contiguous axis.
            return cls(*_describe(np.ascontiguousarray(values.T, dtype=np.float64)))
        # One channel at a time gives the same sums, without a copy of all.
        table = np.full((5, values.shape[1]), np.nan)
        table[0] = 0
        for channel, column in enumerate(values.T):
            row = column.astype(np.float64)
            if (finite := row if (is_finite := np.isfinite(row)).all() else row[is_finite]).size:
                table[:, channel] = np.concatenate(_describe(finite[None]))
        return cls(*table)

    @classmethod
    def merged(cls, parts: Sequence["Spread"]) -> "Spread":
        """Of the values of all ``parts`` together."""
        if len(parts) == 1:
            return parts[0]
        table = np.array([(part.count, part.mean, part.variance, part.minimum, part.maximum) for part in parts])
        counts, means, variances, minima, maxima = table.transpose(1, 0, 2)
        count, minimum, maximum = counts.sum(axis=0), np.fmin.reduce(minima), np.fmax.reduce(maxima)
        shares = counts / np.maximum(count, 1)
        mean = np.nansum(shares * means, axis=0).clip(minimum, maximum)
        variance = np.nansum(shares * (variances + np.square(means - mean)), axis=0)
        return cls(count, mean, np.where(count > 0, variance, np.nan), minimum, maximum)

    @property
    def scale(self) -> Doubles:
        return safe_std(self.mean, self.variance)


def safe_std(mean: Doubles, variance: Doubles) -> Doubles:
    """The standard deviation, but 1 for a constant channel: dividing by its rounding noise would blow that up."""
    std = np.sqrt(variance)
    return np.where(std > 1e-12 * np.abs(mean), std, 1.0)


def _describe(rows: Doubles) -> tuple[Doubles, Doubles, Doubles, Doubles, Doubles]:
    minimum, maximum = rows.min(axis=1), rows.max(axis=1)
    mean = rows.mean(axis=1).clip(minimum, maximum)  # exact for a constant channel
    deviations = rows - mean[:, None]
    variance = np.square(deviations, out=deviations).mean(axis=1)
    return np.full(len(rows), float(rows.shape[1])), mean, variance, minimum, maximum
