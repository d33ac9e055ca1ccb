"""Means over a dataset, in memory that does not grow with it."""

from collections import Counter
from collections.abc import Iterable, Mapping

from torch import Tensor


class Totals:
    """Sums in float64, so that the order of samples matters no more than rounding at the sixteenth digit."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}
        self.counts: Counter[str] = Counter()

    def add(self, rows: Mapping[str, Tensor]) -> None:
        """Add the rows [B, ...] of a batch under each key."""
        for key, values in rows.items():
            self.sums[key] = values.detach().double().sum(dim=0).cpu() + self.sums.get(key, 0)
            self.counts[key] += len(values)

    def means(self) -> dict[str, Tensor]:
        return {key: total / self.counts[key] for key, total in self.sums.items()}

    @classmethod
    def merged(cls, parts: Iterable["Totals"]) -> "Totals":
        whole = cls()
        for part in parts:
            whole.sums |= {key: total + whole.sums.get(key, 0) for key, total in part.sums.items()}
            whole.counts += part.counts
        return whole
