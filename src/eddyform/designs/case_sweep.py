"""One case with many sets of parameters. Its geometry is derived once, and steady designs are predicted in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import torch

from eddyform.batch.batch import Batch
from eddyform.designs.moved_meshes import moved, moves_with_parameters
from eddyform.designs.steady_table import SteadyTable, design_batches
from eddyform.inference.answers import CaseAnswers
from eddyform.inference.frames import Parameters
from eddyform.inference.inputs.cases import Start
from eddyform.inference.predictor import Predictor
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.descriptions import PARAMETER, Description
from eddyform.trust.intervals import Estimate
from eddyform.trust.novelty import stacked_rows

_NOVELTIES_AT_ONCE = 1024


class CaseSweep:
    """Each design gives some parameters, and has the others from the ``start``.

    Attributes:
        with_fields: Without them, a steady estimate has none, and a model may leave out the points that no
            quantity reads.
    """

    def __init__(
        self, predictor: Predictor, start: Start, steps: int, stepper: RolloutSettings, *, with_fields: bool
    ) -> None:
        predictor.check(steps, None, stepper)
        self._predictor, self._start, self._steps, self._stepper = predictor, start, steps, stepper
        self.with_fields, self._moves = with_fields, moves_with_parameters(predictor, start)
        self.answers = self.answers_of(start)

    def start_of(self, design: Parameters) -> Start:
        state = self._start.state
        if self._moves:
            return moved(self._predictor, self._start, {**state.parameters, **design})
        schedules = {name: own for name, own in state.schedules.items() if name not in design}
        return replace(
            self._start, state=replace(state, parameters={**state.parameters, **design}, schedules=schedules)
        )

    def estimates(self, designs: Sequence[Parameters]) -> Iterator[list[Estimate]]:
        """For each design, one for each step. A rollout begins with its given state."""
        predictor = self._predictor
        self.check(designs)
        if predictor.spec.history or predictor.has_own_steps or self._moves:
            for start in map(self.start_of, designs):
                predictor.check_scales(start.state.parameters, self._start.case)
                answers = self.answers_of(start)
                yield list(
                    answers.estimates(self._steps, None, self._stepper, with_present=bool(predictor.spec.history))
                )
            return
        parameters = [{**self._start.state.parameters, **design} for design in designs]
        if not self.with_fields and self.answers.quantities is not None:
            yield from ([estimate] for estimate in self._table.estimates(parameters))
            return
        wanted = min(len(self._start.state.positions), len(self._sample.queries.pos))
        for part, batch in design_batches(predictor.spec, self._sample, parameters):
            for own in parameters[part]:
                predictor.check_scales(own, self._start.case)
            frames = predictor.steady_members(batch, parameters[part], wanted)
            for members, own in zip(frames, parameters[part], strict=True):
                yield [self.answers.estimate(members, own)]

    def rows(self, designs: Sequence[Parameters]) -> dict[str, torch.Tensor]:
        """What the designs are like, as ``KnownCases`` takes it. An aspect that they share has one row."""
        known = self._predictor.known
        assert known is not None
        self.check(designs)
        if self._moves:
            return stacked_rows([known.describe(self.start_of(design).state) for design in designs])
        return stacked_rows([self._description]) | parameter_rows(designs)

    def novelties(self, designs: Sequence[Parameters]) -> list[float | None]:
        if (known := self._predictor.known) is None:
            return [None] * len(designs)
        parts = (designs[first : first + _NOVELTIES_AT_ONCE] for first in range(0, len(designs), _NOVELTIES_AT_ONCE))
        return [value for part in parts for value in known.novelty(self.rows(part)).expand(len(part)).tolist()]

    def check(self, designs: Sequence[Parameters]) -> None:
        """Raise if one of the ``designs`` would get a wrong answer."""
        self._predictor.check_designs(self._start.state, designs, self._start.case, moves=self._moves)

    def warn_of(self, designs: Sequence[Parameters]) -> None:
        """Warn once for all ``designs``, unless they are refused."""
        self.check(designs)
        self.answers.warn_of_the_input(designs)

    @cached_property
    def _description(self) -> Description:
        assert self._predictor.known is not None
        return self._predictor.known.describe(self._start.state)

    @cached_property
    def _table(self) -> SteadyTable:
        return SteadyTable(self._predictor, self._start, self._sample)

    @cached_property
    def _sample(self) -> Batch:
        sample, quantities = self._predictor.prepared(self._start.state, 1, None), self.answers.quantities
        needs_fields = self.with_fields or (quantities is not None and quantities.reads_main_region)
        if needs_fields or not self._predictor.has_independent_queries:
            return sample
        return replace(sample.with_queries(sample.queries.leading((1,))), target=sample.target[:1])

    def answers_of(self, start: Start) -> CaseAnswers:
        return CaseAnswers(self._predictor, start.state, self._start.case, is_bare=start.is_bare)


def parameter_rows(designs: Sequence[Parameters]) -> dict[str, torch.Tensor]:
    return {
        PARAMETER + name: torch.tensor([[each[name]] for each in designs], dtype=torch.float64) for name in designs[0]
    }
