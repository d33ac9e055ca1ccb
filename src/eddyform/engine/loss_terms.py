"""The terms of the loss as training weighs them: split by field if asked, with fixed or scheduled weights."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from eddyform.core.clock import Clock
from eddyform.core.errors import SettingError, TrainingError, suggest
from eddyform.optim.schedule import Schedule
from eddyform.tasks.objective import Objective, Output


class LossTerms:
    """The terms that training weighs. The fields of a split term share its count, so they add up to that term.

    Attributes:
        parents: For each name, the objective's term that it is, or that it is a field of.
    """

    def __init__(
        self, objective: Objective, fields: Sequence[str], factors: Mapping[str, Any], end: Clock, *, split: bool
    ) -> None:
        self._objective, self._split = objective, split
        self.parents: dict[str, str] = {}
        for term in objective.weights:
            names = [f"{term}.{field}" for field in fields] if split and term in objective.by_field else [term]
            self.parents |= dict.fromkeys(names, term)
        self.names = list(self.parents)
        self._schedules = {}
        known = [*self.names, *objective.weights]
        for name, config in factors.items():
            if name not in known:
                raise SettingError("loss_weights", f"there is no term '{name}'. {suggest(name, known)}")
            try:
                self._schedules[name] = Schedule(config, end, peak=1.0)
            except ValueError as error:
                raise SettingError("loss_weights", f"for '{name}', {error}") from error

    def weights(self, clock: Clock) -> list[float]:
        weights = []
        for name, term in self.parents.items():
            weight = self._objective.weights[term]
            for key in dict.fromkeys((term, name)):
                if key in self._schedules:
                    weight *= self._schedules[key].at(clock.update)
            weights.append(weight)
        return weights

    def sums(self, output: Output) -> list[Tensor]:
        """Return a scalar for each name. They are not stacked, or each one's backward pass would run through all."""
        objective = self._objective
        if output.sums.keys() != objective.weights.keys():
            name = type(objective).__name__
            raise TrainingError(f"{name} has weights for {list(objective.weights)} but returns {list(output.sums)}.")
        sums: list[Tensor] = []
        for term in objective.weights:
            values = output.sums[term].float()
            sums += values.sum(dim=0).unbind() if self._split and term in objective.by_field else [values.sum()]
        return sums

    def merged(self, values: Sequence[float]) -> dict[str, float]:
        """Add up a value for each name to a value for each term of the objective."""
        merged = dict.fromkeys(self._objective.weights, 0.0)
        for term, value in zip(self.parents.values(), values, strict=True):
            merged[term] += value
        return merged
