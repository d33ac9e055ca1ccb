"""How unlike the training cases a case is: its mean distance to the nearest of them, against theirs to each other."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, reduce
from typing import Self

import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.cases.start import Start
from eddyform.core.picking import spaced_indices
from eddyform.trust.descriptions import (
    OUTLINE,
    PARAMETER,
    WALLS,
    Description,
    Probes,
    describe_parameters,
    describe_shape,
    differences,
    tolerance,
)
from eddyform.trust.ranges import contradictions

TRUSTED_NOVELTY = 1.0
"""It is a tenth more than 99% of the training cases have among each other."""

_MOST_NEIGHBOURS, _MOST_COMPARED = 10, 200
_QUANTILE, _MARGIN = 0.99, 1.1
_LEAST_UNIT = 0.1  # of the typical distance between two cases, where they lie ever so densely
_BEYOND_A_RANGE, _BEYOND_A_CONSTANT = 0.1, 0.02  # of the range, and of the value: where a parameter alone is novel
_BEYOND_A_DISTANCE = 0.25  # of its range in training: where the distance from one place alone is novel
_AGREEMENT = "how its shape agrees with its parameters"
_PROBES, _CASES = "probes/", "cases/"


class KnownCases:
    """The training cases, as ``rows`` [n, k] by aspect. Each aspect counts in units of how much they differ in it."""

    def __init__(self, spec: DataSpec, probes: Probes, rows: Mapping[str, Tensor]) -> None:
        self._spec, self._probes, self.rows = spec, probes, dict(rows)
        self.count = len(next(iter(rows.values())))
        self._neighbours = min(_MOST_NEIGHBOURS, max(self.count // 4, 1))
        self._units: dict[frozenset[str], float] = {}

    @classmethod
    def from_tensors(cls, spec: DataSpec, tensors: Mapping[str, Tensor]) -> Self:
        probes, rows = (
            {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
            for prefix in (_PROBES, _CASES)
        )
        return cls(spec, Probes(**probes), rows)

    def as_tensors(self) -> dict[str, Tensor]:
        probes = {_PROBES + name: places for name, places in vars(self._probes).items()}
        return probes | {_CASES + aspect: rows for aspect, rows in self.rows.items()}

    def describe(self, start: Start) -> Description:
        description = describe_shape(self._spec, self._probes, start) | describe_parameters(start.parameters)
        known = [name for name in start.parameters if PARAMETER + name in self.rows]
        if excesses := [excess for _, excess in contradictions(self._spec, start, known).values()]:
            description[_AGREEMENT] = torch.tensor([max(excesses)], dtype=torch.float64)
        return description

    def novelty(self, rows: Mapping[str, Tensor]) -> Tensor:
        """Return the novelty [A] of cases with the ``rows`` [A, k]. An aspect that all share may have one row."""
        novelty = self._mean_of_nearest(self.distances(rows, self.rows)) / self._unit(rows.keys() & self.rows.keys())
        return reduce(torch.maximum, self._beyond_ranges(rows).values(), novelty)

    def strangest_aspect(self, description: Description) -> str:
        rows = stacked_rows([description])
        nearest = self.distances(rows, self.rows)[0].topk(self._neighbours, largest=False).indices
        shared = sorted(rows.keys() & self.rows.keys())
        shares = {aspect: self._scaled(aspect, rows, self.rows)[0, nearest].mean() for aspect in shared}
        for aspect, beyond in self._beyond_ranges(rows).items():
            shares[aspect] = beyond[0].maximum(shares.get(aspect, beyond[0]))
        return max(shares, key=lambda aspect: float(shares[aspect]))

    def has(self, description: Description) -> bool:
        """Return whether a case is one of the known cases, if those can be told apart at all."""
        shared = [aspect for aspect in description if aspect in self.rows]
        gaps = [differences(name, description[name][None], self.rows[name])[0] / self._scales[name] for name in shared]
        return int((torch.stack(gaps).sum(dim=0) < 1e-6).sum()) == 1 < self.count

    def distances(self, first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> Tensor:
        """Return the distances [A, B] over the aspects that both have."""
        squares = torch.zeros(1, 1, dtype=torch.float64)
        for aspect in sorted(first.keys() & second.keys() & self.rows.keys()):
            squares = squares + self._scaled(aspect, first, second).square()
        return squares.sqrt()

    def _beyond_ranges(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return [A] how far each parameter, and the shape at any one place, is outside its range in training.

        Among many aspects and places, one alone would hardly show. A shape within its margins adds nothing.
        """
        excesses = {_AGREEMENT: rows[_AGREEMENT][:, 0]} if _AGREEMENT in rows else {}
        for aspect, (lowest, highest, margins) in self._envelopes.items():
            if aspect in rows:
                excesses[aspect] = ((lowest - rows[aspect]).maximum(rows[aspect] - highest) / margins).amax(dim=1)
        excesses = {aspect: excess.where(excess > TRUSTED_NOVELTY, 0) for aspect, excess in excesses.items()}
        for name, (low, high) in self._spec.ranges.items():
            aspect = PARAMETER + name
            if aspect in rows and aspect in self.rows:
                margin = _BEYOND_A_RANGE * (high - low) or _BEYOND_A_CONSTANT * abs(high) or _BEYOND_A_CONSTANT
                excesses[aspect] = (low - rows[aspect][:, 0]).maximum(rows[aspect][:, 0] - high) / margin
        return excesses

    @cached_property
    def _envelopes(self) -> dict[str, tuple[Tensor, Tensor, Tensor]]:
        """The least and the most distance [k] of the shapes from each place, and the margin that is trusted beyond.

        The margins are wide enough for each training case to be within those of the others.
        """
        envelopes = {}
        for aspect in (WALLS, OUTLINE):
            if aspect not in self.rows or self.count < 3:
                continue
            # A shape that was solved under several loads would always be within the margins of its own twin.
            shapes = self.rows[aspect].unique(dim=0)
            shapes = shapes if len(shapes) >= 3 else self.rows[aspect]
            lowest, second_lowest, second_highest, highest = shapes.sort(dim=0).values[[0, 1, -2, -1]]
            of_a_mesh = tolerance(aspect, self._spec, self._probes)
            below = (second_lowest - lowest) / (of_a_mesh + _BEYOND_A_DISTANCE * (highest - second_lowest))
            above = (highest - second_highest) / (of_a_mesh + _BEYOND_A_DISTANCE * (second_highest - lowest))
            widening = max(_MARGIN * float(below.maximum(above).max()), 1)
            envelopes[aspect] = lowest, highest, widening * (of_a_mesh + _BEYOND_A_DISTANCE * (highest - lowest))
        return envelopes

    def _scaled(self, aspect: str, first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> Tensor:
        beyond = differences(aspect, first[aspect], second[aspect]) - tolerance(aspect, self._spec, self._probes)
        return beyond.clamp(min=0) / self._scales[aspect]

    @cached_property
    def _compared(self) -> dict[str, Tensor]:
        return {aspect: rows[spaced_indices(self.count, _MOST_COMPARED)] for aspect, rows in self.rows.items()}

    @cached_property
    def _scales(self) -> dict[str, float]:
        scales = {}
        for aspect, rows in self._compared.items():
            typical = float(differences(aspect, rows, rows).square().mean().sqrt())
            constant = float(rows.abs().max()) if aspect.startswith(PARAMETER) and not typical else 0.0
            scales[aspect] = max(typical, constant, tolerance(aspect, self._spec, self._probes)) or 1.0
        return scales

    def _unit(self, aspects: Collection[str]) -> float:
        """Return the distance that has the novelty 1, where only these ``aspects`` are compared."""
        key = frozenset(aspects)
        if key not in self._units:
            distances = self.distances({aspect: self._compared[aspect] for aspect in aspects}, self.rows)
            others = distances.sort(dim=1).values[:, 1:]  # the first is the case itself
            usual = float(self._mean_of_nearest(others).quantile(_QUANTILE)) if others.numel() else 0.0
            self._units[key] = max(_MARGIN * usual, _LEAST_UNIT)
        return self._units[key]

    def _mean_of_nearest(self, distances: Tensor) -> Tensor:
        return distances.topk(min(self._neighbours, distances.shape[1]), largest=False).values.mean(dim=1)


def stacked_rows(descriptions: Sequence[Description]) -> dict[str, Tensor]:
    """Return [n, k] for each aspect that all ``descriptions`` have."""
    shared = [aspect for aspect in descriptions[0] if all(aspect in description for description in descriptions)]
    return {aspect: torch.stack([description[aspect] for description in descriptions]) for aspect in shared}
