"""The objective and the constraints of a search, as formulas of a model's columns and parameters."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import torch

from eddyform.cases.frames import HIGH, LOW
from eddyform.core.errors import UserError, suggest
from eddyform.fields.formula import computed, formula_problems, parameters_in, written_name

Table = Mapping[str, np.ndarray]
"""[designs] for each column and parameter."""

_MOST_NAMES = 10
_COMPARISON = re.compile(r"(<=?|>=?)(?=(?:[^`]*`[^`]*`)*[^`]*$)")  # outside backticks


@dataclass(frozen=True)
class Goal:
    """An objective, or a constraint whose ``formula`` must not be negative. ``text`` is what the user wrote."""

    text: str
    formula: str

    @classmethod
    def objective(cls, text: str, names: Collection[str]) -> Self:
        if _COMPARISON.search(text):
            raise UserError(f"'{text}' compares, so it is no objective. Give it as a constraint.")
        return cls(text, _formula(text, names))

    @classmethod
    def constraint(cls, text: str, names: Collection[str]) -> Self:
        parts = _COMPARISON.split(text)
        if len(parts) != 3:
            raise UserError(f"the constraint '{text}' needs one >= or <=, as in 'lift >= 500'. Write two for a range.")
        left, right = _formula(parts[0], names), _formula(parts[2], names)
        return cls(text, f"({left}) - ({right})" if parts[1].startswith(">") else f"({right}) - ({left})")

    @property
    def names(self) -> list[str]:
        return parameters_in(self.formula)

    def values(self, table: Table) -> np.ndarray:
        columns = {name: torch.from_numpy(table[name]) for name in self.names}
        return computed(self.formula, columns, torch.from_numpy(next(iter(table.values())))).numpy()

    def least(self, table: Table) -> np.ndarray:
        """Return [designs] the lowest value that it has with each column at either end of its interval."""
        uncertain = [name for name in self.names if name + LOW in table]
        corners = product((LOW, HIGH), repeat=len(uncertain))
        ends = ({name: table[name + end] for name, end in zip(uncertain, corner, strict=True)} for corner in corners)
        return np.asarray(np.min([self.values({**table, **columns}) for columns in ends], axis=0))


def _formula(text: str, names: Collection[str]) -> str:
    """Return ``text`` as a formula. A name with a slash or a space needs no backticks: the longest that fits counts."""
    options = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    formula = re.sub(
        rf"`[^`]*`|(?<![\w.])({options})(?![\w(])",
        lambda match: written_name(match[1]) if match[1] else match[0],
        text.strip(),
    )
    if problem := next(iter(formula_problems(formula)), None):
        raise UserError(f"'{text.strip()}': {problem.message}")
    if unknown := [name for name in parameters_in(formula) if name not in names]:
        word = next(iter(re.findall(rf"[\w/]*\b{re.escape(unknown[0])}\b[\w/]*", text)), unknown[0])
        raise UserError(f"'{text.strip()}': the model has no quantity or parameter '{word}'. {suggest(word, names)}")
    if len(parameters_in(formula)) > _MOST_NAMES:
        raise UserError(f"'{text.strip()}' reads more than {_MOST_NAMES} names. Simplify it.")
    return formula
