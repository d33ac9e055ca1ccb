"""Each quantity from the model's fields, from a Gaussian process on the parameters, or from both."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, Literal, Self

import torch
from torch import Tensor

from eddyform.batch.natural_units import Parameters, load_directions
from eddyform.core.errors import listed
from eddyform.quantities.declared import Quantities
from eddyform.quantities.gaussian_process import GaussianProcess
from eddyform.quantities.suspects import Suspects

Columns = Mapping[str, Tensor]
"""[B] for each column of the quantities, in physical units."""
Basis = Literal["best", "model", "process"]
"""What has answered: the combination that was best on unseen cases, the model alone, or the Gaussian process alone."""

_TOO_SMALL = "{} is far smaller than in any case of the Gaussian process, which counts it by its logarithm"
_SWAYED = "its {} rests on {}, which the other solved cases contradict. Check that solution"
_OTHER_SIGN = "its {} has another sign than in any solved case"
_TOO_FAR = "its {} is beyond that of any solved case, and too roughly known to go so far. Solve a case near it"
_WIDEST_GAP = 2.0  # times the widest on unseen cases


@dataclass(frozen=True, kw_only=True)
class BestAnswers:
    """What calibration has chosen for the columns of a steady model.

    Attributes:
        shape_axes: [k, K + 1] where no parameter describes the shape: k coordinates that do, as linear functions of
            the walls' moments.
        cases: [M, P + k] the ``parameters`` and those coordinates of the cases that the ``processes`` are fitted to.
        shares: The weight of the process in the answer of each column. The model has the rest.
        gaps: How far apart the two were at most on unseen cases, in natural units, for the columns that are watched.
        able: The columns that the process alone predicts well enough to answer without a mesh.
        suspects: By column, the solved cases that the others contradict.
        loaded_cases: The ``inputs_under_loads`` of the same cases, for the suspects of columns that are superposed.
        signs: Those of the columns that have one sign in all these cases, in natural units.
        reaches: The least and the greatest natural value that is trusted of each column which is only roughly known.
    """

    parameters: Sequence[str]
    shape_axes: Sequence[Sequence[float]]
    cases: Sequence[Sequence[float]] = ()
    processes: Mapping[str, GaussianProcess] = field(default_factory=dict)
    shares: Mapping[str, float] = field(default_factory=dict)
    gaps: Mapping[str, float] = field(default_factory=dict)
    able: Sequence[str] = ()
    suspects: Mapping[str, Suspects] = field(default_factory=dict)
    loaded_cases: Sequence[Sequence[float]] = ()
    signs: Mapping[str, float] = field(default_factory=dict)
    reaches: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        processes = {column: GaussianProcess(**process) for column, process in stored["processes"].items()}
        suspects = {column: Suspects.from_dict(found) for column, found in stored.get("suspects", {}).items()}
        return cls(**{**stored, "processes": processes, "suspects": suspects})

    def inputs(self, parameters: Parameters, moments: Tensor | None) -> Tensor:
        """Return [B, P + k] what the processes read of cases whose walls have the ``moments`` [B, K]."""
        columns = [parameters[name] for name in self.parameters]
        for *weights, constant in self.shape_axes:
            assert moments is not None
            columns.append(moments @ moments.new_tensor(weights) + constant)
        return torch.stack(columns, dim=1)

    def inputs_under_loads(self, declared: Quantities, parameters: Parameters, moments: Tensor | None) -> Tensor:
        """Return the ``inputs`` with the direction of the loads in their place. Their size is in the natural unit."""
        inputs, spec = self.inputs(parameters, moments), declared.spec
        is_kept = [name not in spec.load_parameters for name in self.parameters] + [True] * len(self.shape_axes)
        return torch.cat([inputs[:, is_kept], load_directions(spec, parameters, inputs[:, 0])], dim=1)

    def regressed(self, declared: Quantities, parameters: Parameters, moments: Tensor | None) -> dict[str, Tensor]:
        """Return the answers of the processes alone."""
        new = self.inputs(parameters, moments)
        known, answers = new.new_tensor(self.cases), {}
        for column, process in self.processes.items():
            reference, scale = declared.natural_unit(column, parameters, new[:, 0])
            answers[column] = reference + scale * process(known, new)
        return answers

    def remoteness(
        self, declared: Quantities, parameters: Parameters, moments: Tensor | None
    ) -> list[dict[str, float]]:
        """Return by column how many times its usual error is expected of each case, as in a corner of the ranges."""
        new = self.inputs(parameters, moments).detach().cpu().double()
        table = {column: remoteness(new) for column, remoteness in self._remoteness.items()}
        for formula in declared.formulas:
            if read := [table[column] for column in declared.columns_read_by(formula) if column in table]:
                table[formula] = torch.stack(read).amax(dim=0)
        lists = {column: values.tolist() for column, values in table.items()}
        return [{column: values[row] for column, values in lists.items()} for row in range(len(new))]

    @cached_property
    def _remoteness(self) -> dict[str, Callable[[Tensor], Tensor]]:
        known = torch.tensor(self.cases, dtype=torch.float64)
        return {column: process.remoteness(known) for column, process in self.processes.items()}

    def doubts(
        self,
        declared: Quantities,
        answers: Columns,
        parameters: Parameters,
        moments: Tensor | None,
        regressed: Iterable[str],
    ) -> list[str | None]:
        """Return what speaks against the ``answers`` of each case. The processes share in the columns ``regressed``."""
        new = self.inputs(parameters, moments)
        known, are_beyond = new.new_tensor(self.cases), torch.zeros_like(new, dtype=torch.bool)
        for column in self.processes.keys() & regressed:
            are_beyond |= self.processes[column].are_beyond(known, new)
        too_small = (next(compress(self.parameters, row), None) for row in are_beyond.tolist())
        doubts = [name and _TOO_SMALL.format(name) for name in too_small]

        def doubt(where: Tensor, reason: str) -> None:
            for row in where.nonzero().flatten().tolist():
                doubts[row] = doubts[row] or reason

        for column in (column for column in answers if column in self.processes or column in self.suspects):
            reference, scale = declared.natural_unit(column, parameters, new[:, 0])
            natural = (answers[column] - reference) / scale
            if suspects := self.suspects.get(column):  # The model has learnt from them too.
                places = known, new
                if column not in self.processes:
                    places = new.new_tensor(self.loaded_cases), self.inputs_under_loads(declared, parameters, moments)
                is_swayed = suspects.departures(natural, *places) > _WIDEST_GAP
                doubt(is_swayed, _SWAYED.format(column, listed(suspects.cases)))
            from_where = ", as measured from its reference" if reference.any() else ""
            doubt(natural * self.signs.get(column, 0) < 0, _OTHER_SIGN.format(column) + from_where)
            if reach := self.reaches.get(column):
                doubt((natural < reach[0]) | (natural > reach[1]), _TOO_FAR.format(column))
        return doubts

    def __call__(
        self, declared: Quantities, modelled: Columns, parameters: Parameters, moments: Tensor | None
    ) -> tuple[Columns, Tensor]:
        """Return the answers, and [B] where the model and the process are so far apart that one must be wrong."""
        like = self.inputs(parameters, moments)[:, 0]
        regressed = self.regressed(declared, parameters, moments)
        regressed = {column: rows for column, rows in regressed.items() if column in modelled and self.shares[column]}
        are_apart = torch.zeros_like(like, dtype=torch.bool)
        for column in self.gaps.keys() & regressed.keys():
            widest = _WIDEST_GAP * self.gaps[column] * declared.natural_unit(column, parameters, like)[1].abs()
            are_apart = are_apart | ((regressed[column] - modelled[column]).abs() > widest)
        answers = dict(modelled)
        for column, values in regressed.items():
            answers[column] = modelled[column] + self.shares[column] * (values - modelled[column])
        return declared.with_formulas(answers, parameters), are_apart
