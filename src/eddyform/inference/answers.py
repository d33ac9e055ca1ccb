"""The answers for the designs of one case: fields and quantities, with their intervals, novelty and doubts.

``predict``, ``eddyform.load``, sweeps, searches, suggestions and calibration all come through ``CaseSweep``.
"""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from eddyform.cases.frames import DOUBTFUL, NOVELTY, SPREAD, Parameters
from eddyform.cases.start import Start
from eddyform.inference.doubts import CaseDoubts
from eddyform.inference.estimates import CaseQuantities, Estimator
from eddyform.inference.inputs.parameters import (
    can_be_moved,
    changes,
    check_designs,
    free_shape_parameters,
    keeps_its_mesh,
    moved,
    stated_shape,
)
from eddyform.inference.members import Members
from eddyform.inference.predictor import Predictor
from eddyform.inference.samples import Question
from eddyform.models.pod import PodModel
from eddyform.trust.intervals import Estimate, Intervals
from eddyform.trust.novelty import OUTLINE, TRUSTED_NOVELTY, WALLS, Description, describe_parameters, joined
from eddyform.trust.shapes import MeshedShape

logger = logging.getLogger(__name__)

AS_IT_IS: Sequence[Parameters] = ({},)
"""The designs of a plain prediction: one, which changes no parameter."""
_NOVELTIES_AT_ONCE = 1024


class CaseSweep:
    """One ``question`` about one case. Each design gives some parameters, and has the others from the ``start``.

    With ``may_move``, the mesh follows the parameters where the model has learnt how.
    """

    def __init__(self, predictor: Predictor, start: Start, question: Question, *, may_move: bool = False) -> None:
        predictor.check(question.steps, question.queries, question.stepper)
        self._predictor, self._start, self._question = predictor, start, question
        self._moves = may_move and can_be_moved(predictor, start)
        self._doubts = CaseDoubts(predictor, start, question, moves=self._moves)

    @property
    def quantities(self) -> CaseQuantities:
        return self._estimator.quantities

    @property
    def members(self) -> Members:
        """What runs the models on the case as it is."""
        return self._estimator.members

    @property
    def lacking(self) -> Mapping[str, str]:
        return self.quantities.lacking

    def start_of(self, design: Parameters) -> Start:
        if self._moves and not keeps_its_mesh(self._predictor, self._start.under(design)):
            return moved(self._predictor, self._start, design)
        return self._start.under({**design, **self._doubts.corrected})

    def lacks_the_mesh_of(self, designs: Sequence[Parameters]) -> bool:
        """Return whether the ``designs`` have other shapes than the case, for which a Gaussian process can answer."""
        complete = [{**self._start.parameters, **design} for design in designs]
        if not any(changes(self._start, free_shape_parameters(self._predictor), complete)):
            return False
        if not self._moves:  # A mesh that ``pod_model`` cannot move is none of its shapes, and ``check`` refuses it.
            return not isinstance(self._predictor.model, PodModel)
        shape = moved(self._predictor, self._start, designs[0]).shape  # whose cells may have lost their areas
        return bool(CaseQuantities(self._predictor.spec, shape, is_bare=False).lacking)

    def doubts_of_its_mesh(self) -> list[str]:
        """Return what speaks against the case with its own shape, and so against other shapes of its kind."""
        predictor, spec, start = self._predictor, self._predictor.spec, self._start
        read_off = MeshedShape(spec, start).unstated(start.stated_parameters)
        own = CaseSweep(predictor, start.under(read_off | stated_shape(spec, start)), self._question, may_move=True)
        doubts = list(own._doubts.of_all_designs)
        if predictor.known is not None:
            shape = {aspect: rows for aspect, rows in own._description.items() if aspect in (WALLS, OUTLINE)}
            if shape and float(predictor.known.novelty(shape)) > TRUSTED_NOVELTY:
                doubts.append("its shape is unlike those of the training cases")
        return doubts

    def check(self, designs: Sequence[Parameters]) -> None:
        """Raise if one of the ``designs`` would get a wrong answer."""
        complete = [{**self._start.parameters, **design} for design in designs]
        check_designs(self._predictor, self._start, complete, moves=self._moves)

    def answers(self, designs: Sequence[Parameters], *, warns: bool = True) -> Iterator[Iterator[Estimate]]:
        """Return each design's answers by step. Mistakes raise at once, and not at the first step.

        Their fields include spreads and intervals. Their columns are those of ``quantities.csv`` that the input allows.
        """
        self.check(designs)
        novelties = self._novelties(designs)
        if warns:
            self.warn_of(designs)
            self._warn_of_novelty(designs, novelties)
        return map(partial(self._answers_of_design, warns=warns), self.estimates(designs), novelties)

    def estimates(self, designs: Sequence[Parameters]) -> Iterator[Iterable[Estimate]]:
        """Yield the estimates of each design, by step. The designs are not checked."""
        designs = [{name: design[name] for name in design if name not in self._doubts.corrected} for design in designs]
        if self._predictor.spec.history or self._predictor.has_own_steps or self._moves:
            for design in designs:  # Each has a sample of its own.
                yield (self._estimator_of(design) if design else self._estimator).rollout()
        else:
            yield from ([estimate] for estimate in self._estimator.steady(designs))

    def describe(self, designs: Sequence[Parameters]) -> Description:
        """Return what the designs are like, if the model knows its cases. An aspect that they share has one row."""
        assert self._predictor.known is not None
        if self._moves:
            return joined([self._predictor.known.describe(self.start_of(design)) for design in designs])
        return self._description | describe_parameters(designs)

    def warn_of(self, designs: Sequence[Parameters]) -> None:
        """Say why answers are marked as doubtful, once for all ``designs``."""
        for doubt in self._doubts.of_designs(designs):
            logger.warning(f"{self._start.name}: {doubt}. What this bears on is marked as {DOUBTFUL}")

    def warn_of_lacking(self, explained: Collection[str] = ()) -> None:
        for name, reason in self.quantities.lacking.items():
            if name not in explained:
                logger.warning(f"{self._start.name}: the quantity {name} is left empty, since {reason.rstrip('.')}")

    def is_doubtful(self, parameters: Parameters) -> bool:
        """Return whether something besides the novelty speaks against an answer under these ``parameters``."""
        return self._doubts.apply_under(parameters)

    @cached_property
    def _description(self) -> dict[str, Tensor]:
        assert self._predictor.known is not None
        return self._predictor.known.describe(self._start)

    @cached_property
    def _estimator(self) -> Estimator:
        return self._estimator_of({})

    def _estimator_of(self, design: Parameters) -> Estimator:
        return Estimator(self._predictor, self.start_of(design), self._question)

    def _answers_of_design(
        self, estimates: Iterable[Estimate], novelty: float | None, *, warns: bool
    ) -> Iterator[Estimate]:
        spec, quantities, intervals = self._predictor.spec, self._predictor.quantities, self._intervals
        # Beyond the trusted novelty nothing is promised, but a narrow interval would suggest that it is.
        widening = max((novelty or 0) / TRUSTED_NOVELTY, 1)
        for step, estimate in enumerate(estimates, start=0 if self._question.with_present else 1):
            fields = estimate.fields | {name + SPREAD: spread for name, spread in estimate.field_spreads.items()}
            columns = dict(estimate.columns)
            if intervals is not None:
                fields |= intervals.of_fields(spec, estimate, step, widening) if fields else {}
                columns |= intervals.of_columns(quantities, estimate, step, widening)
            if novelty is not None:
                columns[NOVELTY] = novelty
            has_diverged = not all(np.isfinite(values).all() for values in estimate.fields.values())
            if estimate.doubt and warns:
                logger.warning(f"{self._start.name}: {estimate.doubt}. The answer is marked as {DOUBTFUL}")
            if step == self._last_known_step + 1 and warns:
                late = f"no case that the model knows went on beyond step {step - 1}"
                logger.warning(f"{self._start.name}: {late}. The later steps are marked as {DOUBTFUL}")
            is_doubtful = widening > 1 or has_diverged or bool(estimate.doubt) or self.is_doubtful(estimate.parameters)
            is_doubtful |= step > self._last_known_step
            if is_doubtful or quantities.columns or novelty is not None:
                columns[DOUBTFUL] = float(is_doubtful)
            yield replace(estimate, fields=fields, columns=columns)

    @cached_property
    def _last_known_step(self) -> float:
        """The step at which the longest case of the training or the calibration has ended."""
        spec, intervals = self._predictor.spec, self._predictor.intervals
        if not spec.history:
            return math.inf
        calibrated = 0 if intervals is None else spec.start_frame + intervals.steps
        return max(max(spec.num_timesteps, calibrated) - self._start.timestep, 0)

    @cached_property
    def _intervals(self) -> Intervals | None:
        """The model's intervals, unless they were fitted to another kind of rollout."""
        intervals, steps, stepper = self._predictor.intervals, self._question.steps, self._question.stepper
        if intervals is None:
            return None
        if stepper.members != intervals.members or (steps > 1 and (stepper.mode == "latent") != intervals.latent):
            how = f"{'' if intervals.latent else 'no '}latent rollouts and {intervals.members or 'no'} members"
            logger.warning(f"the model was calibrated with {how}, so this prediction has no intervals")
            return None
        if self._start.timestep != (first := self._predictor.spec.start_frame):
            start = f"frame {first}" if first else "the first frame"
            logger.warning(f"the model was calibrated on rollouts from {start}, so this one has no intervals")
            return None
        if steps > intervals.steps:
            logger.warning(f"the intervals were calibrated for {intervals.steps} steps, and are empty after those")
        return intervals

    def _novelties(self, designs: Sequence[Parameters]) -> list[float | None]:
        if (known := self._predictor.known) is None:
            return [None] * len(designs)
        parts = (designs[first : first + _NOVELTIES_AT_ONCE] for first in range(0, len(designs), _NOVELTIES_AT_ONCE))
        return [novelty for part in parts for novelty in known.novelty(self.describe(part)).expand(len(part)).tolist()]

    def _warn_of_novelty(self, designs: Sequence[Parameters], novelties: Sequence[float | None]) -> None:
        beyond = [novelty for novelty in novelties if novelty is not None and novelty > TRUSTED_NOVELTY]
        if not beyond or self._predictor.known is None:
            return
        name, limit = self._start.name, f"{max(beyond):.3g}, and the model can be trusted up to {TRUSTED_NOVELTY:g}"
        if designs[0]:
            count = f"{len(beyond)} of {len(designs)} designs"
            logger.warning(f"{name}: {count} have a novelty of up to {limit}. Their intervals may not hold")
        else:
            aspect = self._predictor.known.strangest_aspect(self._description)
            logger.warning(f"{name}: its novelty is {limit}. It is unlike the training cases in {aspect}")
