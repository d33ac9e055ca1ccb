"""Searching a steady model's parameters with SciPy's differential evolution, where the model can be trusted."""

import itertools
import logging
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import torch

from eddyform.cases.frames import HIGH, LOW, NOVELTY
from eddyform.core.errors import UserError, listed, suggest
from eddyform.datasets.fitting.constants import known_constants
from eddyform.designs.table import OBJECTIVE
from eddyform.fields.formula import computed, formula_problems, parameters_in, with_backticks
from eddyform.inference.answers import CaseSweep
from eddyform.inference.inputs.arrays import check_names
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.inputs.parameters import free_shape_parameters, shape_parameters
from eddyform.inference.outputs.quantity_table import CASE, Row
from eddyform.inference.predictor import Predictor
from eddyform.inference.samples import Question
from eddyform.inference.without_mesh import ProcessSweep
from eddyform.models.pod import PodModel
from eddyform.sources.constant_names import IN_STEP
from eddyform.sources.deck_settings import STEP
from eddyform.trust.novelty import TRUSTED_NOVELTY

logger = logging.getLogger(__name__)

Table = Mapping[str, np.ndarray]
"""[designs] for each column and parameter."""

_MOST_NAMES = 10
_NO_CASE = "the design"
_COMPARISON = re.compile(r"(<=?|>=?)(?=(?:[^`]*`[^`]*`)*[^`]*$)")  # outside backticks

Bounds = Mapping[str, tuple[float, float]]

_GENERATIONS, _GENERATIONS_IN_VAIN = 2000, 100
_FIRST_LOOK, _TOLERANCE = 32, 1e-4  # designs, and the share of their costs' spread to which a search converges
_ROUNDING, _ON_THE_EDGE = 1e-12, 1e-3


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
    """Return ``text`` as a formula. A name with a slash or a space needs no backticks."""
    formula = with_backticks(text, names)
    if problem := next(iter(formula_problems(formula)), None):
        raise UserError(f"'{text.strip()}': {problem.message}")
    if unknown := [name for name in parameters_in(formula) if name not in names]:
        word = next(iter(re.findall(rf"[\w/]*\b{re.escape(unknown[0])}\b[\w/]*", text)), unknown[0])
        raise UserError(f"'{text.strip()}': the model has no quantity or parameter '{word}'. {suggest(word, names)}")
    if len(parameters_in(formula)) > _MOST_NAMES:
        raise UserError(f"'{text.strip()}' reads more than {_MOST_NAMES} names. Simplify it.")
    return formula


@dataclass(frozen=True, kw_only=True)
class Search:
    """Searches each of the cases, and takes the best design of all.

    Attributes:
        inputs: Without any cases, a Gaussian process answers from the parameters, and the shape's may vary too.
        fixed: The values of the parameters that are set.
        bounds: The limits of the parameters that may vary. Without any, all vary that did in training and are not set.
            The parameters that describe a case's shape then stay, unless the model moves the mesh with them.
        integers: The parameters that are whole numbers.
    """

    predictor: Predictor
    inputs: InputCases | None
    fixed: Mapping[str, float]
    objective: str
    is_maximum: bool
    bounds: Bounds
    constraints: Sequence[str]
    integers: Sequence[str]

    def run(self) -> Row:
        """Return the best case, its parameters, the objective, and all columns there."""
        predictor = self.predictor
        if predictor.spec.history or not predictor.quantities.columns:
            raise UserError("optimize needs a steady model with quantities. Declare them in the run file.")
        if predictor.known is None:
            logger.warning(
                "the model is not calibrated, so only the training range of each parameter keeps it in check"
            )
        elif predictor.intervals is None and self.constraints:
            logger.warning("the model is not calibrated, so the constraints have no margin for its error")
        check_names("parameter", self.fixed, predictor.spec.parameters)
        for name in self.integers:
            if name not in self._bounds or math.ceil(self._bounds[name][0]) > self._bounds[name][1]:
                hint = suggest(name, self._bounds.keys() - {name})
                raise UserError(f"'{name}' is to be whole, but does not vary over a whole number. {hint}")
        optima = [self._search(case, sweep) for case, sweep in self._sweeps()]
        unmet, _, best = min(optima, key=lambda optimum: (len(optimum[0]), optimum[1]))
        if unmet:
            shown = dict.fromkeys([*self._bounds, *(name for goal in unmet for name in goal.names)])
            nearest = ", ".join(f"{name} = {best[name]:.6g}" for name in shown)
            problem = f"no design within the bounds and the model's trust meets {listed(goal.text for goal in unmet)}"
            raise UserError(f"{problem}. The nearest has {nearest}. Loosen that, or train on cases that reach further.")
        for name, (low, high) in self._bounds.items():
            ends = predictor.spec.ranges[name]
            is_on_the_edge = min(abs(float(best[name]) - end) for end in ends) < _ON_THE_EDGE * (high - low)
            if is_on_the_edge and name not in self._numbers_of_steps:
                logger.warning(f"{name} is at the edge of the training range, so a better design may lie beyond")
        return best

    def _sweeps(self) -> Iterator[tuple[str, CaseSweep | ProcessSweep]]:
        """Yield the name of each case with what answers its designs."""
        predictor = self.predictor
        if self.inputs is None:
            yield _NO_CASE, ProcessSweep(predictor, self.fixed)
            return
        replace(self.inputs, parameters=self.fixed).warn_of_flags()
        lowest = {name: low for name, (low, _) in self._bounds.items()}  # so that a case need not have them
        inputs = replace(self.inputs, parameters={**self.fixed, **lowest})
        question = Question(stepper=predictor.rollout_settings(None, None), with_fields=False)
        for case in inputs.names:
            start = inputs.start(case)
            sweep = CaseSweep(predictor, start, question, may_move=True)
            if sweep.lacks_the_mesh_of([lowest, {name: high for name, (_, high) in self._bounds.items()}]):
                yield case, ProcessSweep(predictor, start.parameters, case, sweep.doubts_of_its_mesh())
            else:
                yield case, sweep

    @property
    def _numbers_of_steps(self) -> list[str]:
        """Return the parameter that counts the load steps of a job, if the model has one."""
        return [STEP] if any(name.startswith(IN_STEP) for name in known_constants(self.predictor.spec)) else []

    @cached_property
    def _goals(self) -> tuple[Goal, list[Goal]]:
        predictor = self.predictor
        names = [*predictor.quantities.columns, *predictor.parameters]
        constraints = [Goal.constraint(text, names) for text in self.constraints]
        if predictor.known is not None:
            constraints.append(Goal(f"{NOVELTY} <= {TRUSTED_NOVELTY:g}", f"{TRUSTED_NOVELTY} - {NOVELTY}"))
        return Goal.objective(self.objective, names), constraints

    @cached_property
    def _bounds(self) -> dict[str, tuple[float, float]]:
        predictor, fixed = self.predictor, self.fixed
        ranges = {name: predictor.spec.ranges[name] for name in predictor.parameters if name in predictor.spec.ranges}
        varying = {name: (low, high) for name, (low, high) in ranges.items() if low < high}
        moves = isinstance(predictor.model, PodModel) and predictor.model.has_moving_points
        of_the_shape = [name for name in shape_parameters(predictor.spec) if name in varying]
        of_the_shape = [] if moves or self.inputs is None else of_the_shape
        bounds = {}
        for name, (low, high) in self.bounds.items():
            if name in of_the_shape and name not in free_shape_parameters(predictor):
                raise UserError(
                    f"'{name}' describes the shape, and the mesh would stay as it is. To compare shapes, give a folder "
                    "of cases that are meshed for them."
                )
            if name not in varying or name in fixed:
                problem = "is also set" if name in fixed else "is no parameter that the model reads and has seen vary"
                raise UserError(f"'{name}' has bounds, but {problem}. {suggest(name, varying.keys() - fixed.keys())}")
            least, most = varying[name]
            bounds[name] = max(low, least), min(high, most)
            if not bounds[name][0] < bounds[name][1]:
                raise UserError(
                    f"{name} from {low:g} to {high:g} leaves nothing of the {least:g} to {most:g} in training."
                )
            if bounds[name] != (low, high):
                logger.warning(f"{name} is kept within {least:g} to {most:g}, as in training")
        if not bounds:
            bounds = {name: ends for name, ends in varying.items() if name not in (*fixed, *of_the_shape)}
            if of_the_shape:
                logger.info(f"each case keeps its own {listed(of_the_shape)}, which describe its shape")
        if not bounds:
            raise UserError("the model has no parameter left to vary. To compare shapes, predict a folder of them.")
        return bounds

    def _search(self, case: str, sweep: CaseSweep | ProcessSweep) -> tuple[list[Goal], float, Row]:
        """Return the constraints that the best design of one case does not meet, its cost, and its row."""
        from scipy.optimize import NonlinearConstraint, differential_evolution  # takes half a second to import

        objective, constraints = self._goals
        sign = -1 if self.is_maximum else 1
        designs = _Designs(sweep, list(self._bounds), self.predictor.parameters)
        for name in (name for goal in (objective, *constraints) for name in goal.names):
            if reason := sweep.lacking.get(self.predictor.quantities.columns.get(name, "")):
                raise UserError(f"{case}: {name} cannot be computed, since {reason}")

        def cost(places: np.ndarray) -> np.ndarray:
            if not places.size:
                return np.zeros(0)
            return np.nan_to_num(sign * objective.values(designs.at(places)), nan=math.inf)

        def margins(places: np.ndarray) -> np.ndarray:
            return np.nan_to_num([goal.least(designs.at(places)) for goal in constraints], nan=-1e300)

        generations = itertools.count(1)

        def is_hopeless(best: np.ndarray, convergence: float) -> bool:
            return next(generations) >= _GENERATIONS_IN_VAIN and not is_allowed(best)

        def is_allowed(place: np.ndarray) -> bool:
            return bool((margins(place) >= 0).all() and np.isfinite(cost(place)).all())

        # SciPy's relative tolerance is a share of the cost itself, which ends too soon for a temperature in kelvin.
        lows, highs = np.array(list(self._bounds.values())).T
        costs = cost(np.random.default_rng(0).uniform(lows, highs, (_FIRST_LOOK, len(lows))).T)
        costs = costs[np.isfinite(costs)]
        if not len(costs):
            raise UserError(f"{case}: {objective.text} is no finite number within the bounds. Correct it.")
        result = differential_evolution(
            cost,
            list(self._bounds.values()),
            constraints=[NonlinearConstraint(margins, 0, math.inf)] if constraints else (),
            maxiter=_GENERATIONS,
            tol=_ROUNDING,
            atol=_TOLERANCE * float(np.ptp(np.quantile(costs, [0.25, 0.75]))),
            callback=is_hopeless,
            seed=0,
            integrality=[name in (*self.integers, *self._numbers_of_steps) for name in self._bounds],
            polish=False,
            vectorized=True,
            updating="deferred",
        )
        best = result.x
        table = designs.at(best)
        unmet = [goal for goal in constraints if not goal.least(table)[0] >= 0]
        if not (unmet or result.success):
            raise UserError(
                f"{case}: the search has not converged after {result.nit:,} generations. Let fewer parameters vary, "
                "or narrow their bounds."
            )
        for answers in sweep.answers([dict(zip(self._bounds, best, strict=True))]):
            list(answers)  # which say why they are doubtful
        row: dict[str, str | float] = {} if self.inputs is None else {CASE: case}
        row |= {name: float(values[0]) for name, values in table.items()}
        return unmet, float(cost(best)[0]), {**row, OBJECTIVE: float(objective.values(table)[0])}


class _Designs:
    """One case as a function of the parameters ``names``. SciPy asks for a design's constraints and its cost apart."""

    def __init__(self, sweep: CaseSweep | ProcessSweep, names: Sequence[str], shown: Sequence[str]) -> None:
        self._sweep, self._names, self._shown = sweep, names, shown
        self._rows: dict[tuple[float, ...], dict[str, float]] = {}

    def at(self, places: np.ndarray) -> Table:
        """Return the parameters and the columns at ``places``, which is [names] or [names, designs]."""
        keys = list(map(tuple, places.reshape(len(self._names), -1).T.tolist()))
        if new := [key for key in dict.fromkeys(keys) if key not in self._rows]:
            designs = [dict(zip(self._names, key, strict=True)) for key in new]
            for key, (answer,) in zip(new, self._sweep.answers(designs, warns=False), strict=True):
                parameters = {name: answer.parameters[name] for name in self._shown}
                self._rows[key] = parameters | answer.columns
        return {name: np.array([self._rows[key][name] for key in keys]) for name in self._rows[keys[0]]}
