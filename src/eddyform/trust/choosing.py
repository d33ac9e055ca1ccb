"""Choosing between a model and a Gaussian process for each quantity, by their errors on cases that neither has seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.shape_law import NOISE_OF_MOMENTS
from eddyform.cases.frames import Parameters, parameter_columns
from eddyform.fields.moments import Doubles
from eddyform.metrics.quantities import quantity_scores
from eddyform.quantities.best_answers import Basis, BestAnswers
from eddyform.quantities.declared import Quantities
from eddyform.quantities.gaussian_process import GaussianProcess, fit_process
from eddyform.quantities.suspects import Suspects, find_suspects, unlike_their_fields

Table = dict[str, Doubles]
"""[cases] for each column, with NaN where a case lacks it."""

_SHARES = (0.0, 1.0, 0.5, 0.25, 0.75)  # the simplest first
_CLEARLY_BETTER = 0.97
_FEWEST_CASES = 5
_MOST_AXES, _CASES_FOR_AN_AXIS = 8, 5
_FAINT_AXIS = 0.02  # of the spread along the first
_PRECISE = 0.25  # the centred error under which a process may answer alone, and speak against the model
_ROUGH, _REACH = 0.05, 0.1  # the centred error from which a column may leave its range only by this share
_LEAST_GAP = 0.1  # of a column's deviation: two answers that are this close agree, however good both were
_ROUNDING = 1e-5  # of how far a column's fields can move it


@dataclass(frozen=True, kw_only=True)
class Solved:
    """The parameters of a case, the moments [K] of its walls, and the columns that its true fields and results give."""

    name: str = ""
    parameters: Parameters
    moments: Tensor | None
    columns: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The cases that one model was ``trained`` on, others that are ``unseen``, and the model's columns for those."""

    trained: Sequence[Solved]
    unseen: Sequence[Solved]
    modelled: Sequence[Mapping[str, float]]


class Choice:
    """The best answers for a model that is ``trained`` on some cases, and what they would have been on unseen ones.

    Attributes:
        unseen: By basis, the columns of the unseen cases of all ``trials``. Nothing in a row was fitted to its case.
        remoteness: That of each of those cases from the ones that its trial was trained on.
    """

    def __init__(
        self, declared: Quantities, parameters: Sequence[str], trained: Sequence[Solved], trials: Sequence[Trial]
    ) -> None:
        self._declared, self._names = declared, list(parameters)
        law = declared.spec.shape_law
        self._reads_the_shape = declared.spec.walls is not None and not (law and law.weights.keys() & set(parameters))
        self._fitted: dict[bytes, GaussianProcess] = {}  # A drag is often a component of its force too.
        cases = [case for trial in trials for case in trial.unseen]
        self._parameters = parameter_columns([case.parameters for case in cases])
        self._true = _table([case.columns for case in cases])
        modelled = _table([row for trial in trials for row in trial.modelled])
        self._ones = torch.ones(len(cases), dtype=torch.float64)
        has_inputs = self._names or all(self._shape_axes(trial.trained) for trial in trials)
        self._columns = [column for column in modelled if has_inputs and self._may_be_regressed(column, trials)]
        tried = [(self._processes(trial.trained), _described(trial.unseen)) for trial in trials if self._columns]
        by_trial = [answers.regressed(declared, *described) for answers, described in tried]
        regressed = {column: torch.cat([table[column] for table in by_trial]).numpy() for column in self._columns}
        remoteness = [row for answers, described in tried for row in answers.remoteness(declared, *described)]
        self.remoteness = remoteness or [{} for _ in cases]

        # A fold's share comes from the other folds. With a single trial, a case's comes from the other cases.
        groups = np.repeat(np.arange(len(trials)), [len(trial.unseen) for trial in trials])
        groups = groups if len(trials) > 1 else np.arange(len(cases))
        best, shares = dict(modelled), {}
        for column in self._columns:
            errors, changes = modelled[column] - self._true[column], regressed[column] - modelled[column]
            shares[column] = _best_share(errors, changes)
            of_others = {group: _best_share(errors[groups != group], changes[groups != group]) for group in set(groups)}
            best[column] = modelled[column] + np.array([of_others[group] for group in groups]) * changes
        tables: dict[Basis, Table] = {"best": best, "model": modelled, "process": regressed}
        self.unseen = {basis: self._with_formulas(table) for basis, table in tables.items()}

        precise = [column for column in shares if (self._error("process", column) or 0) < _PRECISE]
        gaps = {}
        for column in declared.main_columns:
            if column in precise and shares[column]:
                least = _LEAST_GAP * np.nanstd(self._true[column]) / self._scale(column).mean()
                gaps[column] = max(
                    float((np.abs(regressed[column] - modelled[column]) / self._scale(column)).max()), float(least)
                )
        answers = self._processes(trained)
        if declared.spec.loads and self._names:
            loaded = answers.inputs_under_loads(declared, *_described(trained))
            answers = replace(answers, loaded_cases=loaded.tolist())
        able, suspects = [] if answers.shape_axes else precise, self._suspects(answers, trained)
        signs, reaches = self._signs([*trained, *cases]), self._reaches([*trained, *cases])
        self.answers = replace(
            answers, shares=shares, gaps=gaps, able=able, suspects=suspects, signs=signs, reaches=reaches
        )

    def errors(self) -> dict[str, dict[str, float]]:
        """Return each column's centred error by basis, and the ``share`` of the process unless it is a formula."""
        rows: dict[str, dict[str, float]] = {}
        for basis, table in self.unseen.items():
            for column in table:
                if (error := self._error(basis, column)) is not None:
                    rows.setdefault(column, {})[basis] = error
        for column in rows.keys() - self._declared.formulas.keys():
            rows[column]["share"] = self.answers.shares.get(column, 0.0)
        return rows

    def _error(self, basis: Basis, column: str) -> float | None:
        if not self._varies(column):
            return None
        is_known = np.isfinite(self._true[column])
        return quantity_scores(self.unseen[basis][column][is_known], self._true[column][is_known]).get("centred_error")

    def _may_be_regressed(self, column: str, trials: Sequence[Trial]) -> bool:
        """Under ``loads`` the fields are an exact sum of responses, and a process would spoil that."""
        declared = self._declared
        if column in declared.formulas or (declared.spec.loads and column not in declared.results):
            return False
        is_known = all(sum(column in case.columns for case in trial.trained) >= _FEWEST_CASES for trial in trials)
        return is_known and self._varies(column)

    def _varies(self, column: str) -> bool:
        if column not in self._true or np.isfinite(self._true[column]).sum() < _FEWEST_CASES:
            return False
        rounding = _ROUNDING * self._declared.spec.sensitivities.get(column, 0) * self._scale(column).mean()
        return bool(np.nanmax(self._true[column]) - np.nanmin(self._true[column]) > rounding)

    def _scale(self, column: str) -> Doubles:
        return self._declared.natural_unit(column, self._parameters, self._ones)[1].abs().numpy()

    def _processes(self, cases: Sequence[Solved]) -> BestAnswers:
        answers = BestAnswers(parameters=self._names, shape_axes=self._shape_axes(cases))
        if not (answers.parameters or answers.shape_axes):
            return answers
        inputs, processes = answers.inputs(*_described(cases)).numpy(), {}
        for column in self._columns:
            natural = self._in_natural_units(column, cases)
            key = inputs.tobytes() + natural.tobytes()
            if key not in self._fitted:
                self._fitted[key] = fit_process(inputs, natural)
            processes[column] = self._fitted[key]
        return replace(answers, cases=inputs.tolist(), processes=processes)

    def _suspects(self, answers: BestAnswers, cases: Sequence[Solved]) -> dict[str, Suspects]:
        names, declared, found = [case.name for case in cases], self._declared, {}
        true, results = _table([case.columns for case in cases]), answers.processes.keys() & declared.results
        of_fields = [values for column, values in true.items() if column not in {*declared.formulas, *declared.results}]
        # A row of the results that is wrong in one column is seldom right in the others.
        wrong_rows = {
            row for column in results for row in unlike_their_fields(np.array(answers.cases), of_fields, true[column])
        }
        for column in declared.main_columns:
            inputs, also = answers.cases, wrong_rows if column in results else ()
            if column not in answers.processes:
                is_superposed = column not in {*declared.formulas, *declared.results} and self._varies(column)
                inputs = answers.loaded_cases if is_superposed else ()
            if inputs:
                found[column] = find_suspects(names, np.array(inputs), self._in_natural_units(column, cases), also)
        return {column: suspects for column, suspects in found.items() if suspects}

    def _signs(self, cases: Sequence[Solved]) -> dict[str, float]:
        signs: dict[str, float] = {}
        for column in self._declared.main_columns:
            if column in self._columns:
                natural = self._in_natural_units(column, cases)
                found = np.unique(np.sign(natural[np.isfinite(natural)]))
                if len(found) == 1:
                    signs[column] = float(found[0])
        return signs

    def _reaches(self, cases: Sequence[Solved]) -> dict[str, tuple[float, float]]:
        """A response that steepens, as near a buckling load, errs beyond its solved values by far more than within."""
        reaches = {}
        for column in self._declared.main_columns:
            if column in self._columns and (self._error("best", column) or 0) > _ROUGH:
                natural = self._in_natural_units(column, cases)
                low, high = float(np.nanmin(natural)), float(np.nanmax(natural))
                reaches[column] = low - _REACH * (high - low), high + _REACH * (high - low)
        return reaches

    def _in_natural_units(self, column: str, cases: Sequence[Solved]) -> Doubles:
        true = torch.tensor([case.columns.get(column, np.nan) for case in cases], dtype=torch.float64)
        reference, scale = self._declared.natural_unit(column, _described(cases)[0], torch.ones_like(true))
        return ((true - reference) / scale).numpy()

    def _shape_axes(self, cases: Sequence[Solved]) -> list[list[float]]:
        """Return the principal axes of the moments, if the shapes differ and no parameter says how."""
        moments = _described(cases)[1]
        if moments is None or not self._reads_the_shape or len(cases) < _CASES_FOR_AN_AXIS:
            return []
        means, deviations, noise = moments.mean(dim=0), moments.std(dim=0), NOISE_OF_MOMENTS * moments.abs().max()
        if deviations.max() < noise:
            return []
        units = deviations.hypot(noise)
        _, spreads, axes = torch.linalg.svd((moments - means) / units, full_matrices=False)
        axes = axes[spreads > _FAINT_AXIS * spreads[0]][: min(_MOST_AXES, len(cases) // _CASES_FOR_AN_AXIS)] / units
        return torch.cat([axes, -(axes @ means)[:, None]], dim=1).tolist()

    def _with_formulas(self, table: Table) -> Table:
        columns = {column: torch.from_numpy(values) for column, values in table.items()}
        return {name: rows.numpy() for name, rows in self._declared.with_formulas(columns, self._parameters).items()}


def _described(cases: Sequence[Solved]) -> tuple[dict[str, Tensor], Tensor | None]:
    """Return the parameters [M] and the moments [M, K] of the ``cases``."""
    moments = [case.moments for case in cases if case.moments is not None]
    return parameter_columns([case.parameters for case in cases]), torch.stack(moments) if moments else None


def _table(rows: Sequence[Mapping[str, float]]) -> Table:
    columns = dict.fromkeys(column for row in rows for column in row)
    return {column: np.array([row.get(column, np.nan) for row in rows]) for column in columns}


def _best_share(errors: Doubles, changes: Doubles) -> float:
    """Return the share of the ``changes`` [M] that leaves the least of the ``errors`` [M]."""
    best = _SHARES[0]
    for share in _SHARES:
        if np.nansum(np.abs(errors + share * changes)) < _CLEARLY_BETTER * np.nansum(np.abs(errors + best * changes)):
            best = share
    return best
