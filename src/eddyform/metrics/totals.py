"""Means over a dataset, in memory that does not grow with it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class Totals:
    """Sums in float64, so that the order of samples matters no more than rounding at the sixteenth digit."""

    sums: dict[str, Tensor] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    def add(self, rows: Mapping[str, Tensor]) -> None:
        """Add the rows [B, ...] of a batch under each key."""
        for key, values in rows.items():
            self._add(key, values.detach().double().sum(dim=0).cpu(), len(values))

    def means(self) -> dict[str, Tensor]:
        return {key: total / self.counts[key] for key, total in self.sums.items()}

    @classmethod
    def merged(cls, parts: Iterable["Totals"]) -> "Totals":
        whole = cls()
        for part in parts:
            for key, total in part.sums.items():
                whole._add(key, total, part.counts[key])
        return whole

    def _add(self, key: str, total: Tensor, count: int) -> None:
        self.sums[key] = self.sums[key] + total if key in self.sums else total
        self.counts[key] = self.counts.get(key, 0) + count
