"""From the frames of an ensemble's members to their mean, their spread and their quantities."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.batch import QUERIES
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import Frames, Parameters, field_key, parameter_columns
from eddyform.cases.shapes import CaseShape
from eddyform.cases.start import Start
from eddyform.core.errors import UserError
from eddyform.datasets.forces.symmetry import obstacle_in
from eddyform.geometry.points import Points, concatenate
from eddyform.geometry.surfaces.boundaries import is_off
from eddyform.geometry.surfaces.facets import Facets
from eddyform.inference.members import Members
from eddyform.inference.predictor import Predictor
from eddyform.inference.samples import Question
from eddyform.quantities.best_answers import Columns
from eddyform.quantities.declared import Quantities
from eddyform.quantities.force import SettledForce
from eddyform.quantities.in_batches import RESULTS, region_values
from eddyform.quantities.quantity import FieldQuantity
from eddyform.quantities.reductions import PointValue
from eddyform.trust.intervals import Estimate
from eddyform.trust.loads import MOST_AMPLIFICATION, amplifications

_APART = "the model and the Gaussian process are further apart than in any case that they were tried on"
_UNRESOLVED = "the model cannot resolve these loads, which have a far smaller effect or another mix than in training"


class Estimator:
    """Answers a ``question`` about one ``start``. Its sample is cut once, and steady designs are batched."""

    def __init__(self, predictor: Predictor, start: Start, question: Question) -> None:
        self._start, self._question, self._declared = start, question, predictor.quantities
        self._answers = predictor.answers
        self._first_step = 0 if question.with_present else 1
        if predictor.spec.history and self._declared.over_time:  # The start counts among the steps so far.
            self._question = question = replace(question, with_present=True)
        self._moments = moments_of(predictor.spec, start) if self._answers and self._answers.shape_axes else None
        self.quantities = CaseQuantities(predictor.spec, start.shape, is_bare=start.is_bare)
        read = self.quantities.point_sets
        self.members = Members(predictor, start, question, None if question.with_fields else read)
        self._on_own_points, self._has_voices = None, bool(predictor.voices)
        self._needs_only_voices = self._has_voices and not question.with_fields and len(predictor.models) == 1
        # Quantities are never taken from other queries.
        if predictor.voices or (question.queries is not None and QUERIES in read):
            self._on_own_points = Members(predictor, start, replace(question, queries=None), read, predictor.voices)

    def rollout(self) -> Iterator[Estimate]:
        """Yield the estimate of each step under the start's own parameters. A steady case has one."""
        return (estimate for (estimate,) in self._steps([{}]))

    def steady(self, designs: Sequence[Parameters]) -> Iterator[Estimate]:
        size = min(members.designs_at_once for members in (self.members, self._on_own_points) if members)
        for first in range(0, len(designs), size):
            (estimates,) = self._steps(designs[first : first + size])
            yield from estimates

    def _steps(self, designs: Sequence[Parameters]) -> Iterator[list[Estimate]]:
        earlier = None
        steps = self._frames(designs)
        for step, (members, on_own_points) in enumerate(steps, start=0 if self._question.with_present else 1):
            parameters = [{**self._start.parameters_at(step), **design} for design in designs]
            estimates, modelled = self._estimates(members, on_own_points, parameters, earlier)
            earlier = modelled
            if step >= self._first_step:
                yield estimates

    def _frames(self, designs: Sequence[Parameters]) -> Iterator[tuple[list[Frames], list[Frames]]]:
        """Yield at each step the frames of the members, and those that the quantities are taken from."""
        if self._on_own_points is None:
            return ((members, members) for members in self.members.steps(designs))
        if self._needs_only_voices:  # Their committee is the one member, and nobody reads its fields.
            return (([{}], voices) for voices in self._on_own_points.steps(designs))
        return zip(self.members.steps(designs), self._on_own_points.steps(designs), strict=False)

    @np.errstate(invalid="ignore", over="ignore")  # A rollout that has diverged gets its own warning.
    def _estimates(
        self,
        members: Sequence[Frames],
        on_own_points: Sequence[Frames],
        parameters: Sequence[Parameters],
        earlier: Columns | None,
    ) -> tuple[list[Estimate], Columns]:
        """The quantities are those of the mean fields, and their spreads those among each member's own."""
        modelled: Columns
        if self._has_voices:
            by_voice = [self.quantities(frames, parameters) for frames in on_own_points]
            modelled = self._declared.mean_of(by_voice, parameter_columns(parameters))
        else:
            modelled = self.quantities(_mean(on_own_points), parameters, earlier)
        answered, doubts, remoteness = self._best(modelled, parameters)
        amplified = amplifications(self._declared.spec, _mean(on_own_points), parameters)
        columns = {name: column.tolist() for name, column in answered.items()}
        fields = _mean(members) if self._question.with_fields else {}
        column_spreads, field_spreads = {}, {}
        if len(members) > 1:
            by_member = [self.quantities(frames, parameters) for frames in on_own_points]
            column_spreads = {name: torch.stack([row[name] for row in by_member]).std(0).tolist() for name in columns}
            field_spreads = {name: np.std([frames[name] for frames in members], axis=0, ddof=1) for name in fields}
        estimates = [
            Estimate(
                fields={name: field[number] for name, field in fields.items()},
                field_spreads={name: spread[number] for name, spread in field_spreads.items()},
                columns={name: column[number] for name, column in columns.items()},
                column_spreads={name: spread[number] for name, spread in column_spreads.items()},
                parameters=design,
                remoteness=remoteness[number],
                amplification=amplified[number],
                doubt=doubts[number] or (_UNRESOLVED if amplified[number] > MOST_AMPLIFICATION else None),
            )
            for number, design in enumerate(parameters)
        ]
        return estimates, modelled

    def _best(
        self, modelled: Columns, parameters: Sequence[Parameters]
    ) -> tuple[Columns, Sequence[str | None], Sequence[Mapping[str, float]]]:
        """Return the answers, what speaks against those of each design, and its remoteness."""
        if (best := self._answers) is None:
            return modelled, [None] * len(parameters), [{}] * len(parameters)
        moments = None if self._moments is None else self._moments.expand(len(parameters), -1)
        columns = parameter_columns(parameters)
        answered, are_apart = best(self._declared, modelled, columns, moments)
        regressed = [column for column in modelled if best.shares.get(column)]
        doubts = best.doubts(self._declared, answered, columns, moments, regressed)
        pairs = zip(doubts, are_apart.tolist(), strict=True)
        doubts = [doubt or (_APART if is_apart else None) for doubt, is_apart in pairs]
        return answered, doubts, best.remoteness(self._declared, columns, moments)


def moments_of(spec: DataSpec, start: Start) -> Tensor | None:
    """Return [K] the moments of a case's walls, if the model sees walls."""
    return None if spec.walls is None else spec.walls.moments(Facets.of(start.shape.walls))


def _mean(members: Sequence[Frames]) -> Frames:
    if len(members) == 1:
        return members[0]
    return {name: np.mean([frames[name] for frames in members], axis=0) for name in members[0]}


class CaseQuantities:
    """The quantities that a case's ``shape`` allows. ``is_bare`` says that it is a surface without its volume.

    Attributes:
        lacking: Why each of the others cannot be computed, by its name.
        point_sets: The sets of points whose fields they read.
    """

    def __init__(self, spec: DataSpec, shape: CaseShape, *, is_bare: bool) -> None:
        self._declared = declared = Quantities(spec)
        self._points: dict[str, Points] = {}
        self.lacking: dict[str, str] = {}
        for name, quantity in declared.of_fields.items():
            try:
                is_off_the_walls = is_bare and name not in spec.wall_peaks
                self._points[name] = self._measured_points(quantity, shape, is_bare=is_off_the_walls)
            except UserError as error:  # The fields are worth having without it.
                self.lacking[name] = str(error)
        for name, summands in declared.summands.items():
            if reasons := [self.lacking.pop(summand) for summand in summands if summand in self.lacking]:
                self.lacking[name] = reasons[0]
        for name in declared.formulas:
            if missing := [read for read in declared.needed_for([name]) if read in self.lacking]:
                self.lacking[name] = self.lacking[missing[0]]
        self.point_sets = {declared.field_region(declared.of_fields[name]) or QUERIES for name in self._points}

    def __call__(self, frames: Frames, designs: Sequence[Parameters], earlier: Columns | None = None) -> Columns:
        """Return the columns from the ``frames`` of B designs at the case's own points, and the ``earlier`` step's."""
        declared, summands, parameters = self._declared, {}, parameter_columns(designs)
        for name, points in self._points.items():
            spec, region = declared.spec_for(declared.of_fields[name]), declared.field_region(declared.of_fields[name])
            fields = {field: torch.from_numpy(frames[field_key(region, field)]) for field in spec.grouped(spec.fields)}
            count = len(next(iter(fields.values())))
            rows = {field: values.reshape(count * len(points.pos), -1) for field, values in fields.items()}
            summands[name] = region_values(spec, concatenate([points] * count), rows, parameters)
        keys = {name: field_key(RESULTS, name) for name in declared.results}
        results = {name: torch.from_numpy(frames[key][:, 0]) for name, key in keys.items() if key in frames}
        return declared.with_formulas(declared.so_far(earlier or {}, results | declared.summed(summands)), parameters)

    def _measured_points(self, quantity: FieldQuantity, shape: CaseShape, *, is_bare: bool) -> Points:
        """Return the physical points of a quantity with what each stands for, or raise why it cannot be computed."""
        region, walls = self._declared.field_region(quantity), self._declared.spec.walls
        if quantity.region is not None and not shape.has(quantity.region):
            raise UserError(f"the input has no region '{quantity.region}'.")
        if region is None and is_bare and not quantity.needs_wall:
            raise UserError("the input is a surface alone.")
        points = shape.points(region, shape.measures(region, beside=quantity.region if region is None else None))
        if isinstance(quantity, PointValue) and is_off(shape.mesh(region), quantity.position):
            raise UserError("its position is not on this case's mesh.")
        were_closed = walls.are_closed if walls else None
        misfit = obstacle_in(shape, quantity, were_closed) if isinstance(quantity, SettledForce) else None
        if obstacle := misfit or quantity.obstacle(points):
            raise UserError(obstacle)
        return points
