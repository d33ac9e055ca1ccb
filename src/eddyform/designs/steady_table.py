"""The quantities of many steady designs of one case, computed for all at once and without a frame for any."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.collating import collate
from eddyform.batch.natural_units import scale_factors
from eddyform.batch.needs import stated_needs
from eddyform.batch.spec import DataSpec
from eddyform.geometry.points import concatenate
from eddyform.inference.case_quantities import CaseQuantities
from eddyform.inference.frames import Parameters
from eddyform.inference.inputs.cases import Start
from eddyform.inference.predictor import Predictor
from eddyform.models.contract import predict
from eddyform.quantities.in_batches import RESULTS, region_values, results_in_physical_units
from eddyform.trust.intervals import Estimate

_POINTS_IN_A_MODEL, _POINTS_IN_A_TABLE = 2**14, 2**18

Columns = dict[str, Tensor]
"""[B] each, in float64."""


def design_batches(spec: DataSpec, sample: Batch, designs: Sequence[Parameters]) -> Iterator[tuple[slice, Batch]]:
    """Batches of the ``sample`` under the parameters of some of the ``designs``, each with which those are."""
    for own in _parts(len(designs), sample, _POINTS_IN_A_MODEL):
        conditions = (sample.conditions | spec.conditions(design) for design in designs[own])
        yield own, collate([replace(sample, conditions=each) for each in conditions])


def _parts(count: int, sample: Batch, most_points: int) -> list[slice]:
    size = max(most_points // sum(len(points.pos) for points in (sample.queries, *sample.regions.values())), 1)
    return [slice(first, first + size) for first in range(0, count, size)]


class _QuantitiesOfDesigns(CaseQuantities):
    """The quantities of one case under the parameters of B designs."""

    @property
    def regions(self) -> set[str]:
        """The sets of points whose fields they read."""
        return {self._region_of(name) for name in self._points}

    def columns(self, fields: Mapping[str, Tensor], parameters: Columns) -> Columns:
        """Those that follow from the physical ``fields`` [B, N, C] of the ``regions``."""
        declared, summands = self._declared, {}
        for name, points in self._points.items():
            values, spec = fields[self._region_of(name)], declared.spec_for(declared.of_fields[name])
            repeated = concatenate([points] * len(values))
            summands[name] = region_values(spec, repeated, values.flatten(0, 1), parameters)
        return declared.summed(summands)

    def _region_of(self, name: str) -> str:
        return self._declared.field_region(self._declared.of_fields[name]) or QUERIES


class SteadyTable:
    """Estimates with columns and without fields. ``sample`` is what the model is given for the case ``start``.

    A model runs only for designs that differ in a parameter that it reads. So a linear problem, whose load enters
    through the scales alone, is predicted once for many loads.
    """

    def __init__(self, predictor: Predictor, start: Start, sample: Batch) -> None:
        assert start.state.shape is not None
        self._predictor, self._spec, self._start, self._sample = predictor, predictor.spec, start, sample
        self._quantities = _QuantitiesOfDesigns(predictor.spec, start.state.shape, is_bare=start.is_bare)

    def estimates(self, designs: Sequence[Parameters]) -> Iterator[Estimate]:
        """One for each of the ``designs``, which have all parameters."""
        for own in _parts(len(designs), self._sample, _POINTS_IN_A_TABLE):
            columns, spreads = (_by_design(each, len(designs[own])) for each in self._columns(designs[own]))
            for design, row, spread in zip(designs[own], columns, spreads, strict=True):
                yield Estimate(fields={}, columns=row, parameters=design, column_spreads=spread)

    def _columns(self, designs: Sequence[Parameters]) -> tuple[Columns, Columns]:
        """Those of the mean of the members' fields, and the spread of each member's own. One member has none."""
        parameters = {name: torch.tensor([each[name] for each in designs], dtype=torch.float64) for name in designs[0]}
        self._check_scales(designs, parameters)
        members = [self._physical(self._predicted(model, designs), parameters) for model in self._predictor.models]
        columns = [self._of_member(member, parameters) for member in members]
        if len(members) == 1:
            return columns[0], {}
        mean = {name: torch.stack([each[name] for each in members]).mean(dim=0) for name in members[0]}
        spreads = {name: torch.stack([each[name] for each in columns]).std(dim=0) for name in columns[0]}
        return self._of_member(mean, parameters), spreads

    def _check_scales(self, designs: Sequence[Parameters], parameters: Columns) -> None:
        ones = torch.ones(len(designs), dtype=torch.float64)
        for spec in (each for each in (self._spec, *self._spec.regions.values()) if each.scales):
            are_finite = scale_factors(spec.scales, list(spec.scales), parameters, ones).isfinite().all(dim=1)
            for number in (~are_finite).nonzero().flatten().tolist():
                self._predictor.check_scales(designs[number], self._start.case)

    @torch.no_grad()
    def _predicted(self, model: nn.Module, designs: Sequence[Parameters]) -> dict[str, Tensor]:
        """[B, N, C] normalised, on each set of points that a quantity reads. The results are one such point."""
        read = self._spec.parameters if (stated := stated_needs(model).parameters) is None else stated
        readings = [tuple(design[name] for name in read) for design in designs]
        distinct = dict(zip(readings, designs, strict=True))
        numbers = {reading: number for number, reading in enumerate(distinct)}
        device = next(chain(model.parameters(), model.buffers(), [self._sample.target])).device
        parts: dict[str, list[Tensor]] = {}
        for _, batch in design_batches(self._spec, self._sample, list(distinct.values())):
            for name, rows in predict(model, batch.to(device)).items():
                if name == RESULTS or name in self._quantities.regions:
                    parts.setdefault(name, []).append(rows.cpu().double().unflatten(0, (len(batch), -1)))
        return {name: torch.cat(own)[[numbers[reading] for reading in readings]] for name, own in parts.items()}

    def _physical(self, predicted: Mapping[str, Tensor], parameters: Columns) -> dict[str, Tensor]:
        """[B, N, C] on each set of points, of the queries only at the case's own."""
        physical = {}
        for name, rows in predicted.items():
            if name == RESULTS:
                results = results_in_physical_units(self._predictor.quantities, rows[:, 0], parameters)
                physical[name] = torch.stack(list(results.values()), dim=1)[:, None]
                continue
            spec = self._spec if name == QUERIES else self._spec.regions[name]
            rows = rows[:, -len(self._start.state.positions) :] if name == QUERIES else rows
            factors = scale_factors(spec.scales, spec.fields, parameters, rows[:, 0, 0])
            physical[name] = spec.normalizer.decode(rows) * factors[:, None]
        return physical

    def _of_member(self, physical: Mapping[str, Tensor], parameters: Columns) -> Columns:
        columns = self._quantities.columns(physical, parameters)
        if RESULTS not in physical:
            return columns
        return dict(zip(self._predictor.quantities.results, physical[RESULTS][:, 0].T, strict=True)) | columns


def _by_design(columns: Columns, count: int) -> list[dict[str, float]]:
    listed = {name: values.tolist() for name, values in columns.items()}
    return [{name: values[number] for name, values in listed.items()} for number in range(count)]
