"""The terms of the loss as training weighs them: split by field if asked, with fixed or scheduled weights."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from eddyform.core.clock import Clock
from eddyform.core.errors import SettingError, TrainingError, suggest
from eddyform.optim.schedule import Schedule
from eddyform.tasks.objective import Objective, Output


def term_names(objective: Objective, fields: Sequence[str], *, split: bool) -> dict[str, str]:
    """Each name, with the objective's term that it is, or is a field of."""
    names: dict[str, str] = {}
    for term in objective.weights:
        names |= dict.fromkeys(
            [f"{term}.{field}" for field in fields] if split and term in objective.by_field else [term], term
        )
    return names


class LossTerms:
    """The fields of a term share its count, so they add up to it. Raises SettingError for a key of the trainer."""

    def __init__(
        self, objective: Objective, fields: Sequence[str], factors: Mapping[str, Any], end: Clock, *, split: bool
    ) -> None:
        self._objective, self._split = objective, split
        self.parents = term_names(objective, fields, split=split)
        self.names = list(self.parents)
        self._schedules = {}
        for name, config in factors.items():
            if name not in (known := [*self.names, *objective.weights]):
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
                weight *= self._schedules[key].at(clock.update) if key in self._schedules else 1
            weights.append(weight)
        return weights

    def sums(self, output: Output) -> list[Tensor]:
        """A scalar for each name. They are not stacked, or each one's backward pass would run through all."""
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
        """Per term of the objective."""
        merged = dict.fromkeys(self._objective.weights, 0.0)
        for term, value in zip(self.parents.values(), values, strict=True):
            merged[term] += value
        return merged
