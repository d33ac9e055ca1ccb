"""What is told of one case: its fields and quantities, and of a calibrated model their intervals and its novelty."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from eddyform.cases.bounded_shape import BoundedShape
from eddyform.inference.case_quantities import CaseQuantities
from eddyform.inference.frames import DOUBTFUL, HIGH, LOW, NOVELTY, SPREAD, Frame, Parameters, mean_and_spread
from eddyform.inference.inputs.ranges import contradictions, unfamiliar, unfamiliar_parameters, unfamiliar_queries
from eddyform.inference.inputs.state import State
from eddyform.inference.predictor import Predictor
from eddyform.models.pod import PodModel
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.intervals import Estimate, Intervals
from eddyform.trust.novelty import TRUSTED_NOVELTY, stacked_rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    """One step. ``columns`` are those of ``quantities.csv`` that the input allows."""

    fields: Frame
    columns: dict[str, float]


def table_columns(predictor: Predictor) -> list[str]:
    """All that an answer may have, in their order."""
    if predictor.intervals is None:
        return [*predictor.quantities.columns, DOUBTFUL] if predictor.quantities.columns else []
    return [*(name + ending for name in predictor.quantities.columns for ending in ("", LOW, HIGH)), NOVELTY, DOUBTFUL]


class CaseAnswers:
    """``name`` is what warnings call the case. ``is_bare`` says that it is a surface without its volume."""

    def __init__(self, predictor: Predictor, state: State, name: str, *, is_bare: bool) -> None:
        self._predictor, self._state, self._name, self._is_bare = predictor, state, name, is_bare
        self._is_asked_doubtfully = False

    @cached_property
    def quantities(self) -> CaseQuantities | None:
        spec, shape = self._predictor.spec, self._state.shape
        return CaseQuantities(spec, shape, is_bare=self._is_bare) if spec.quantities and shape is not None else None

    def answers(
        self, steps: int, queries: Tensor | None, stepper: RolloutSettings, *, with_present: bool = False
    ) -> Iterator[Answer]:
        """Mistakes raise at once, not at the first step. ``with_present`` begins a rollout with its given state."""
        self._predictor.check(steps, queries, stepper)
        self._predictor.check_scales(self._state.parameters, self._name)
        self._predictor.check_designs(self._state, [self._state.parameters], self._name)
        self.warn_of_the_input([self._state.parameters])
        for sentence in () if queries is None else unfamiliar_queries(self._predictor.spec, self._state, queries):
            self._doubt_the_question(sentence)
        novelty, intervals = self._novelty(), self.intervals_for(steps, stepper)
        estimates = self.estimates(steps, queries, stepper, with_present=with_present)
        return (
            self.answer(estimate, step, intervals, novelty)
            for step, estimate in enumerate(estimates, start=0 if with_present else 1)
        )

    def estimates(
        self, steps: int, queries: Tensor | None, stepper: RolloutSettings, *, with_present: bool = False
    ) -> Iterator[Estimate]:
        predictor, state = self._predictor, self._state

        def members_at(points: Tensor | None) -> Iterator[list[Frame]]:
            later = predictor.members(state, steps, points, stepper, self._name)
            count = min(len(predictor.models) * (stepper.members or 1), 2)  # two that agree have the spread 0
            if with_present:
                yield from (alone * count for alone in predictor.present(state, points, self._name))
            yield from later

        # Quantities are never taken from other queries.
        is_elsewhere = queries is not None and self.quantities is not None and self.quantities.reads_main_region
        on_own_points = members_at(None) if is_elsewhere else None
        for step, members in enumerate(members_at(queries), start=0 if with_present else 1):
            yield self.estimate(members, state.parameters_at(step), next(on_own_points) if on_own_points else None)

    def estimate(
        self, members: Sequence[Frame], parameters: Parameters, on_own_points: Sequence[Frame] | None = None
    ) -> Estimate:
        fields, spreads = mean_and_spread(members)
        columns, column_spreads = {}, {}
        if self.quantities is not None:
            columns = self.quantities(mean_and_spread(on_own_points)[0] if on_own_points else fields, parameters)
            if spreads:
                rows = [self.quantities(member, parameters) for member in on_own_points or members]
                column_spreads = {name: float(np.std([row[name] for row in rows], ddof=1)) for name in columns}
        return Estimate(
            fields=fields, columns=columns, parameters=parameters, field_spreads=spreads, column_spreads=column_spreads
        )

    def answer(
        self,
        estimate: Estimate,
        step: int,
        intervals: Intervals | None,
        novelty: float | None,
        *,
        with_fields: bool = True,
    ) -> Answer:
        # Beyond the trusted novelty nothing is promised, but a narrow interval would suggest that it is.
        fields, columns, widening = {}, dict(estimate.columns), max((novelty or 0) / TRUSTED_NOVELTY, 1)
        if with_fields:
            fields = estimate.fields | {name + SPREAD: own for name, own in estimate.field_spreads.items()}
            fields |= intervals.of_fields(self._predictor.spec, estimate, step, widening) if intervals else {}
        columns |= intervals.of_columns(self._predictor.quantities, estimate, step, widening) if intervals else {}
        if novelty is not None:
            columns[NOVELTY] = novelty
        is_doubtful = widening > 1 or self.is_doubtful(estimate.parameters)
        if is_doubtful or self._predictor.quantities.columns or novelty is not None:
            columns[DOUBTFUL] = float(is_doubtful)
        return Answer(fields, columns)

    def intervals_for(self, steps: int, stepper: RolloutSettings) -> Intervals | None:
        """Return the model's, unless they were fitted to another kind of rollout. One that drifts is marked here."""
        if self._predictor.drifts(stepper):
            self._doubt_the_question("the model was not trained for latent rollouts, so this one will drift")
        if (intervals := self._predictor.intervals) is None:
            return None
        if stepper.members != intervals.members or (steps > 1 and (stepper.mode == "latent") != intervals.latent):
            how = f"{'' if intervals.latent else 'no '}latent rollouts and {intervals.members or 'no'} members"
            logger.warning(f"the model was calibrated with {how}, so this prediction has no intervals")
            return None
        if self._state.timestep:
            logger.warning("the model was calibrated on rollouts from the first frame, so this one has no intervals")
            return None
        if steps > intervals.steps:
            logger.warning(f"the intervals were calibrated for {intervals.steps} steps, and are empty after those")
        return intervals

    def warn_of_the_input(self, designs: Sequence[Parameters]) -> None:
        """Say why answers are marked as doubtful, once for all ``designs``."""
        values = {name: [value] for name, value in self._state.parameters.items()}
        values |= {name: [design[name] for design in designs] for name in designs[0]}
        constant = {name: column for name, column in values.items() if name not in self._state.schedules}
        for sentence in unfamiliar_parameters(self._predictor.spec, constant):
            self._warn(f"{sentence}. Check the units")
        for sentence in self._doubts_of_the_case():
            self._warn(sentence)

    def _warn(self, doubt: str) -> None:
        logger.warning(f"{self._name}: {doubt}. What this bears on is marked as {DOUBTFUL}")

    def _doubt_the_question(self, doubt: str) -> None:
        self._is_asked_doubtfully = True
        self._warn(doubt)

    def is_doubtful(self, parameters: Parameters) -> bool:
        """Return whether something besides the novelty speaks against an answer under these ``parameters``."""
        if self._is_asked_doubtfully or self._predictor.doubts or self._doubts_of_the_case():
            return True
        return any(unfamiliar_parameters(self._predictor.spec, {name: [value] for name, value in parameters.items()}))

    def _doubts_of_the_case(self) -> list[str]:
        shape = self._state.shape
        return [*self._unfamiliar, *self._state.doubts, *(shape.doubts if isinstance(shape, BoundedShape) else ())]

    @cached_property
    def _unfamiliar(self) -> list[str]:
        predictor, state = self._predictor, self._state
        found = unfamiliar(predictor.spec, state, has_novelty=predictor.known is not None)
        sentences = [f"{sentence}. Check the units" for sentence in found]
        if isinstance(predictor.model, PodModel):  # it has checked every point
            return sentences
        for name, (value, excess) in contradictions(predictor.spec, state, predictor.parameters).items():
            if excess > 1:
                sentences.append(f"{name} is {state.parameters[name]:g}, but its shape is like one with {value:.2g}")
        return sentences

    def _novelty(self) -> float | None:
        if (known := self._predictor.known) is None:
            return None
        description = known.describe(self._state)
        if (novelty := float(known.novelty(stacked_rows([description])))) > TRUSTED_NOVELTY:
            logger.warning(
                f"{self._name}: its novelty is {novelty:.3g}, and the model can be trusted up to {TRUSTED_NOVELTY:g}. "
                f"It is unlike the training cases in {known.strangest_aspect(description)}"
            )
        return novelty
