"""From the frames of an ensemble's members to their mean, their spread and their quantities."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np
import torch

from eddyform.batch.batch import QUERIES
from eddyform.cases.frames import Frames, Parameters, parameter_columns
from eddyform.cases.start import Start
from eddyform.inference.case_quantities import CaseQuantities
from eddyform.inference.members import Members
from eddyform.inference.predictor import Predictor
from eddyform.inference.samples import Question
from eddyform.trust.intervals import Estimate


class Estimator:
    """Answers a ``question`` about one ``start``. Its sample is cut once, and steady designs are batched."""

    def __init__(self, predictor: Predictor, start: Start, question: Question) -> None:
        self._start, self._question = start, question
        self.quantities = CaseQuantities(predictor.spec, start.shape, is_bare=start.is_bare)
        read = self.quantities.point_sets
        self._members = Members(predictor, start, question, None if question.with_fields else read)
        self._on_own_points = None
        if question.queries is not None and QUERIES in read:  # Quantities are never taken from other queries.
            self._on_own_points = Members(predictor, start, replace(question, queries=None), read)

    def rollout(self) -> Iterator[Estimate]:
        """Yield the estimate of each step under the start's own parameters. A steady case has one."""
        return (estimate for (estimate,) in self._steps([{}]))

    def steady(self, designs: Sequence[Parameters]) -> Iterator[Estimate]:
        """Yield the estimate of each design of a steady case."""
        size = min(members.designs_at_once for members in (self._members, self._on_own_points) if members)
        for first in range(0, len(designs), size):
            (estimates,) = self._steps(designs[first : first + size])
            yield from estimates

    def _steps(self, designs: Sequence[Parameters]) -> Iterator[list[Estimate]]:
        """Yield the estimates of all ``designs`` at each step."""
        on_own_points: Iterable[list[Frames]] = (
            self._on_own_points.steps(designs) if self._on_own_points else repeat([])
        )
        steps = zip(self._members.steps(designs), on_own_points, strict=False)
        for step, (members, for_quantities) in enumerate(steps, start=0 if self._question.with_present else 1):
            of_the_case = self._start.parameters_at(step)
            yield self._estimates(members, for_quantities or members, [{**of_the_case, **design} for design in designs])

    def _estimates(
        self, members: Sequence[Frames], on_own_points: Sequence[Frames], parameters: Sequence[Parameters]
    ) -> list[Estimate]:
        """The quantities are those of the mean fields, and their spreads those among each member's own."""
        values = parameter_columns(parameters)
        columns = {name: column.tolist() for name, column in self.quantities(_mean(on_own_points), values).items()}
        column_spreads, fields, field_spreads = {}, {}, {}
        if len(members) > 1:
            by_member = [self.quantities(frames, values) for frames in on_own_points]
            column_spreads = {name: torch.stack([row[name] for row in by_member]).std(0).tolist() for name in columns}
        if self._question.with_fields:
            fields, field_spreads = _mean(members), _spread(members)
        return [
            Estimate(
                fields={name: field[number] for name, field in fields.items()},
                field_spreads={name: spread[number] for name, spread in field_spreads.items()},
                columns={name: column[number] for name, column in columns.items()},
                column_spreads={name: spread[number] for name, spread in column_spreads.items()},
                parameters=design,
            )
            for number, design in enumerate(parameters)
        ]


@np.errstate(invalid="ignore", over="ignore")  # A rollout that has diverged gets its own warning.
def _mean(members: Sequence[Frames]) -> Frames:
    if len(members) == 1:
        return members[0]
    return {name: np.mean([frames[name] for frames in members], axis=0) for name in members[0]}


@np.errstate(invalid="ignore", over="ignore")
def _spread(members: Sequence[Frames]) -> Frames:
    if len(members) == 1:
        return {}
    return {name: np.std([frames[name] for frames in members], axis=0, ddof=1) for name in members[0]}
