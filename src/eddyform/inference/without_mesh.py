"""The quantities of designs that no mesh shows, from the Gaussian processes on their parameters."""

import logging
from collections.abc import Collection, Iterator, Sequence

from eddyform.cases.frames import DOUBTFUL, NOVELTY, Parameters, parameter_columns
from eddyform.core.errors import UserError, listed
from eddyform.inference.inputs.parameters import check_values
from eddyform.inference.predictor import Predictor
from eddyform.trust.intervals import Estimate
from eddyform.trust.novelty import TRUSTED_NOVELTY, describe_parameters
from eddyform.trust.ranges import unfamiliar_parameters

logger = logging.getLogger(__name__)

_AT_ONCE = 256
_NOT_DESCRIBED = "the parameters alone do not predict it well. Give a case that is meshed for each shape."
_SUPERPOSED = "a model with loads needs a mesh. Give one for each shape, or remove loads from the run file and train."


class ProcessSweep:
    """Answers designs like a ``CaseSweep``, but without fields. What they do not give is as in ``parameters``.

    Attributes:
        lacking: Why each of the other quantities is not answered, by its name.
    """

    def __init__(
        self, predictor: Predictor, parameters: Parameters, name: str = "the design", doubts: Sequence[str] = ()
    ) -> None:
        """The designs may be variants of the case ``name``. The ``doubts`` about that speak against them too."""
        assert predictor.answers is not None
        self._predictor, self._answers = predictor, predictor.answers
        constant = {key: low for key, (low, high) in predictor.spec.ranges.items() if low == high}
        constant = {key: value for key, value in constant.items() if key in predictor.parameters}
        self._name, self._parameters, self._doubts = name, {**constant, **parameters}, doubts
        declared = predictor.quantities
        answered = {declared.columns[column] for column in self._answers.able}
        for formula in declared.formulas:
            if all(declared.columns[column] in answered for column in declared.columns_read_by(formula)):
                answered.add(formula)
        reason = _SUPERPOSED if predictor.spec.loads else _NOT_DESCRIBED
        self.lacking = {name: reason for name in predictor.spec.quantities if name not in answered}

    def answers(self, designs: Sequence[Parameters], *, warns: bool = True) -> Iterator[list[Estimate]]:
        predictor = self._predictor
        complete = [{**self._parameters, **design} for design in designs]
        if missing := [name for name in predictor.parameters if name not in complete[0]]:
            raise UserError(f"{self._name} lacks {listed(missing)}. Give each a value with --set.")
        check_values(predictor, complete, self._name)
        if warns:
            self.warn_of(designs)
        parts = (complete[first : first + _AT_ONCE] for first in range(0, len(complete), _AT_ONCE))
        return ([answer] for part in parts for answer in self._answered(part, warns=warns))

    def warn_of(self, designs: Sequence[Parameters]) -> None:
        logger.info(f"{self._name}: no mesh has these shapes, so the Gaussian process answers from the parameters")
        values = {name: [design[name] for design in designs] for name in designs[0]}
        for doubt in (*unfamiliar_parameters(self._predictor.spec, values), *self._doubts):
            logger.warning(f"{self._name}: {doubt}. What this bears on is marked as {DOUBTFUL}")

    def warn_of_lacking(self, explained: Collection[str] = ()) -> None:
        for name in self.lacking.keys() - set(explained):
            logger.warning(f"{self._name}: the quantity {name} is left empty, since {self.lacking[name].rstrip('.')}")

    def _answered(self, designs: Sequence[Parameters], *, warns: bool) -> Iterator[Estimate]:
        predictor, declared, parameters = self._predictor, self._predictor.quantities, parameter_columns(designs)
        assert predictor.known is not None and predictor.intervals is not None
        regressed = self._answers.regressed(declared, parameters, None)
        table = declared.with_formulas({column: regressed[column] for column in self._answers.able}, parameters)
        novelties = predictor.known.novelty(describe_parameters(designs)).tolist()
        doubts = self._answers.doubts(declared, table, parameters, None, self._answers.able)
        for doubt in set(filter(None, doubts)) if warns else ():
            logger.warning(f"{self._name}: {doubt}. What this bears on is marked as {DOUBTFUL}")
        remoteness = self._answers.remoteness(declared, parameters, None)
        for row, (design, novelty) in enumerate(zip(designs, novelties, strict=True)):
            columns = {column: float(values[row]) for column, values in table.items()}
            estimate = Estimate(
                fields={}, columns=columns, parameters=design, remoteness=remoteness[row], basis="process"
            )
            widening = max(novelty / TRUSTED_NOVELTY, 1)
            columns |= predictor.intervals.of_columns(declared, estimate, 1, widening)
            outside = any(unfamiliar_parameters(predictor.spec, {name: [value] for name, value in design.items()}))
            columns |= {NOVELTY: novelty, DOUBTFUL: float(widening > 1 or outside or bool(self._doubts or doubts[row]))}
            yield estimate
