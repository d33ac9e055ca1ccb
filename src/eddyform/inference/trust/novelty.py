"""How unlike the training cases a case is: its mean distance to the nearest of them, against theirs to each other."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, reduce
from typing import Self

import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.datasets.declaring import evenly
from eddyform.inference.state import State
from eddyform.inference.trust.descriptions import (
    PARAMETER,
    Description,
    Probes,
    describe_parameters,
    describe_shape,
    differences,
    tolerance,
)

TRUSTED_NOVELTY = 1.0
"""It is a tenth more than 99% of the training cases have among each other."""

_MOST_NEIGHBOURS, _MOST_COMPARED = 10, 200
_QUANTILE, _MARGIN = 0.99, 1.1
_LEAST_UNIT = 0.1  # of the typical distance between two cases, where they lie ever so densely
_BEYOND_A_RANGE, _BEYOND_A_CONSTANT = 0.1, 0.02  # of the range, and of the value: where a parameter alone is novel
_PROBES, _CASES = "probes/", "cases/"


class KnownCases:
    """``rows`` has [n, k] for each aspect. Each counts alike, in units of how much the cases differ in it."""

    def __init__(self, spec: DataSpec, probes: Probes, rows: Mapping[str, Tensor]) -> None:
        self._spec, self._probes, self.rows = spec, probes, dict(rows)
        self.count = len(next(iter(rows.values())))
        self._neighbours = min(_MOST_NEIGHBOURS, max(self.count // 4, 1))
        self._units: dict[frozenset[str], float] = {}

    @classmethod
    def from_tensors(cls, spec: DataSpec, tensors: Mapping[str, Tensor]) -> Self:
        probes, rows = (
            {name.removeprefix(prefix): own for name, own in tensors.items() if name.startswith(prefix)}
            for prefix in (_PROBES, _CASES)
        )
        return cls(spec, Probes(**probes), rows)

    def as_tensors(self) -> dict[str, Tensor]:
        probes = {_PROBES + name: own for name, own in vars(self._probes).items()}
        return probes | {_CASES + aspect: own for aspect, own in self.rows.items()}

    def describe(self, state: State) -> Description:
        return describe_shape(self._spec, self._probes, state) | describe_parameters(state.parameters)

    def novelty(self, rows: Mapping[str, Tensor]) -> Tensor:
        """[A] of the cases with the ``rows`` [A, k]. An aspect that they all share may have one row."""
        novelty = self._mean_of_nearest(self.distances(rows, self.rows)) / self._unit(rows.keys() & self.rows.keys())
        return reduce(torch.maximum, self._beyond_ranges(rows).values(), novelty)

    def strangest_aspect(self, description: Description) -> str:
        rows = stacked_rows([description])
        nearest = self.distances(rows, self.rows)[0].topk(self._neighbours, largest=False).indices
        shared = sorted(rows.keys() & self.rows.keys())
        shares = {aspect: self._scaled(aspect, rows, self.rows)[0, nearest].mean() for aspect in shared}
        shares |= {aspect: own[0].maximum(shares[aspect]) for aspect, own in self._beyond_ranges(rows).items()}
        return max(shares, key=lambda aspect: float(shares[aspect]))

    def has(self, description: Description) -> bool:
        """Whether it is one of the known cases, if those can be told apart at all."""
        rows = stacked_rows([description])
        gaps = [
            differences(name, own, self.rows[name])[0] / self._scales[name]
            for name, own in rows.items()
            if name in self.rows
        ]
        return int((torch.stack(gaps).sum(dim=0) < 1e-6).sum()) == 1 < self.count

    def distances(self, first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> Tensor:
        """[A, B] over the aspects that both have."""
        squares = torch.zeros(1, 1, dtype=torch.float64)
        for aspect in sorted(first.keys() & second.keys() & self.rows.keys()):
            squares = squares + self._scaled(aspect, first, second).square()
        return squares.sqrt()

    def _beyond_ranges(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """[A] for each parameter, how far it is outside its range. Among many aspects, one would hardly show."""
        found = {}
        for name, (low, high) in self._spec.ranges.items():
            if (aspect := PARAMETER + name) in rows and aspect in self.rows:
                margin = _BEYOND_A_RANGE * (high - low) or _BEYOND_A_CONSTANT * abs(high) or _BEYOND_A_CONSTANT
                found[aspect] = (low - rows[aspect][:, 0]).maximum(rows[aspect][:, 0] - high) / margin
        return found

    def _scaled(self, aspect: str, first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> Tensor:
        beyond = differences(aspect, first[aspect], second[aspect]) - tolerance(aspect, self._spec, self._probes)
        return beyond.clamp(min=0) / self._scales[aspect]

    @cached_property
    def _some(self) -> dict[str, Tensor]:
        return {aspect: own[evenly(self.count, _MOST_COMPARED)] for aspect, own in self.rows.items()}

    @cached_property
    def _scales(self) -> dict[str, float]:
        scales = {}
        for aspect, own in self._some.items():
            typical = float(differences(aspect, own, own).square().mean().sqrt())
            constant = float(own.abs().max()) if aspect.startswith(PARAMETER) and not typical else 0.0
            scales[aspect] = max(typical, constant, tolerance(aspect, self._spec, self._probes)) or 1.0
        return scales

    def _unit(self, aspects: Collection[str]) -> float:
        if (key := frozenset(aspects)) not in self._units:
            distances = self.distances({aspect: self._some[aspect] for aspect in aspects}, self.rows)
            others = distances.sort(dim=1).values[:, 1:]  # the first is the case itself
            own = float(self._mean_of_nearest(others).quantile(_QUANTILE)) if others.numel() else 0.0
            self._units[key] = max(_MARGIN * own, _LEAST_UNIT)
        return self._units[key]

    def _mean_of_nearest(self, distances: Tensor) -> Tensor:
        return distances.topk(min(self._neighbours, distances.shape[1]), largest=False).values.mean(dim=1)


def stacked_rows(descriptions: Sequence[Description]) -> dict[str, Tensor]:
    """[n, k] for each aspect that all of them have."""
    shared = [aspect for aspect in descriptions[0] if all(aspect in each for each in descriptions)]
    return {aspect: torch.stack([each[aspect] for each in descriptions]) for aspect in shared}
