"""Giving a source the channel names and the units that a run or a model has for its data."""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, SettingError, suggest
from eddyform.fields.types import Field
from eddyform.fields.units import UNKNOWN_UNIT, conversion
from eddyform.geometry.mesh import Mesh
from eddyform.sources.memory import LazyMapping
from eddyform.sources.source import Source, SourceView

logger = logging.getLogger(__name__)

_UNCHANGED = (1.0, 0.0)


def spelled_out(source: Source, names: Sequence[str], key: str) -> tuple[str, ...]:
    """Return ``names`` with each vector replaced by its components."""
    for name in names:
        if name not in source.channels and name not in source.vectors:
            hint = suggest(name, [*source.vectors, *source.channels])
            raise SettingError(key, f"{source.origin} has no field '{name}'. {hint}")
    return tuple(dict.fromkeys(channel for name in names for channel in source.vectors.get(name, (name,))))


def as_named(source: Source, names: Collection[str]) -> Source:
    """Return ``source`` with its fields in the form in which ``names`` asks for them.

    A vector falls apart into its stored columns if one of those is asked for. A flag that nothing states to be a
    category is a plain number if it is asked for.
    """
    fields: list[Field] = []
    units = dict(source.units.fields)
    for field in source.fields:
        if any(name in names and name not in source.channels for name in field.stored_as):
            fields += [Field(name, (name,), is_static=field.is_static) for name in field.stored_as]
            units |= dict.fromkeys(field.stored_as, units.pop(field.name)) if field.name in units else {}
        elif field.type == "category" and not field.is_type_stated and field.name in names:
            fields.append(replace(field, type="scalar"))
        else:
            fields.append(field)
    if tuple(fields) == source.fields:
        return source
    view = SourceView(source)
    view.fields, view.units = tuple(fields), replace(source.units, fields=units)
    return view


def conform(
    source: Source, spec: DataSpec, fields: Sequence[str] | None = None, input_fields: Sequence[str] | None = None
) -> Source:
    """Return ``source`` under the names of ``spec``. ``fields`` and ``input_fields`` may only repeat those."""
    renamed = with_names_of(source, spec)
    for key, given, wanted in (("fields", fields, spec.fields), ("input_fields", input_fields, spec.given_channels)):
        if missing := [name for name in wanted if name not in renamed.channels]:
            message = f"{source.origin} lacks '{missing[0]}' of the training data. It has {', '.join(source.channels)}."
            raise SettingError("layout", f"{message} Rename them under fields, or give the training set's layout.")
        if given is not None and set(spelled_out(renamed, given, key)) != set(wanted):
            raise SettingError(key, f"must be those of the training data: {', '.join(wanted) or 'none'}.")
    return renamed


def with_names_of(source: Source, spec: DataSpec) -> Source:
    """Return ``source`` with the channel names of ``spec``. The components of a vector are matched by their order."""
    source = as_named(source, (*spec.fields, *spec.input_fields))
    stored = {name.lower(): channels for name, channels in source.vectors.items()}
    names: dict[str, str] = {}
    for name, wanted in spec.vectors.items():
        channels = stored.get(name.lower(), ())
        if len(channels) == len(wanted) and not set(wanted) & set(source.channels):
            names |= dict(zip(channels, wanted, strict=True))
    regions = _changed_regions(source, spec, with_names_of)
    if not (names or regions):
        return source
    view = SourceView(source, names)
    view.regions = _with_the_rest(source, regions, SourceView)
    return view


def in_units_of(source: Source, spec: DataSpec) -> Source:
    """Convert ``source``, which has the names of ``spec``, wherever both state a unit."""
    regions = _changed_regions(source, spec, in_units_of)
    view = _Converted(source, spec)
    if view.changes_nothing and all(region is source.regions[name] for name, region in regions.items()):
        return source
    view.regions = _with_the_rest(source, regions, partial(_Converted, spec=spec))
    return view


def _changed_regions(source: Source, spec: DataSpec, change: Callable[[Source, DataSpec], Source]) -> dict[str, Source]:
    return {name: change(source.regions[name], spec.regions[name]) for name in spec.regions if name in source.regions}


def _with_the_rest(
    source: Source, regions: Mapping[str, Source], change: Callable[[Source], Source]
) -> LazyMapping[Source]:
    """Return ``regions``, and all other regions after ``change``: a wall need not be predicted to be seen."""
    return LazyMapping({name: partial(_region, source, regions, change, name) for name in source.regions})


def _region(source: Source, regions: Mapping[str, Source], change: Callable[[Source], Source], name: str) -> Source:
    return regions[name] if name in regions else change(source.regions[name])


def other_step(spec: DataSpec, time_step: float | None) -> str | None:
    """Return how ``time_step`` differs from the model's, as a sentence without its subject, or None."""
    if spec.time_step and time_step and not math.isclose(spec.time_step, time_step, rel_tol=0.01):
        return f"has a frame every {time_step:g}, but the model's step is {spec.time_step:g}"
    return None


def warn_of_another_step(spec: DataSpec, origin: str, time_step: float | None) -> None:
    if difference := other_step(spec, time_step):
        logger.warning(f"{origin} {difference}")


def _result_units(source: Source, wanted: Collection[str]) -> dict[str, str]:
    """Return the units of the results, from as many cases as it takes to find those that are ``wanted``."""
    units: dict[str, str] = {}
    for case in source.cases:
        if units.keys() >= set(wanted):
            break
        units |= source.result_units(case)
    return units


def _changed(values: Mapping[str, float], changes: Mapping[str, tuple[float, float]]) -> dict[str, float]:
    """Return each of the ``values`` times its factor and plus its offset."""
    changed = {}
    for name, value in values.items():
        factor, offset = changes.get(name, _UNCHANGED)
        changed[name] = value * factor + offset
    return changed


class _Converted(SourceView):
    def __init__(self, source: Source, spec: DataSpec) -> None:
        super().__init__(source)
        stated, wanted = source.units, spec.stated_units
        grouped = spec.grouped((*spec.fields, *spec.input_fields))
        by_channel = {channel: wanted.fields.get(name) for name in grouped for channel in grouped[name]}
        changes, units = [], dict(stated.fields)
        for field in source.fields:
            unit = by_channel.get(field.channels[0])
            changes += [self._change(field.name, stated.fields.get(field.name), unit)] * len(field.channels)
            units |= {field.name: unit} if unit else {}
        self._length = self._change("the position", stated.length, wanted.length)
        self._time = self._change("the time", stated.time, wanted.time)
        for name, unit in stated.parameters.items():
            if spec.records_parameter_units and name in spec.parameters and name not in wanted.parameters:
                raise DataError(f"{self.origin}: {UNKNOWN_UNIT.format(name, unit)}")
        self._parameters = {
            name: self._change(name, unit, wanted.parameters.get(name)) for name, unit in stated.parameters.items()
        }
        self._results = {
            name: self._change(name, unit, spec.result_units.get(name))
            for name, unit in _result_units(source, spec.result_units).items()
        }
        of_cases = (*self._parameters.values(), *self._results.values())
        self.changes_nothing = {*changes, self._length, self._time, *of_cases} == {_UNCHANGED}
        self._factors, self._offsets = torch.tensor(changes, dtype=torch.float64).reshape(-1, 2).T
        self.units = replace(wanted, fields=units)

    def positions(self, case: str) -> Tensor:
        return self._source.positions(case).double() * self._length[0]

    def frame(self, case: str, step: int) -> Tensor:
        return self._source.frame(case, step).double() * self._factors + self._offsets

    def parameters(self, case: str) -> dict[str, float]:
        return _changed(self._source.parameters(case), self._parameters)

    def parameters_at(self, case: str, step: int) -> dict[str, float]:
        return _changed(self._source.parameters_at(case, step), self._parameters)

    def parameters_after(self, case: str, time: float) -> dict[str, float]:
        factor, offset = self._time
        return _changed(self._source.parameters_after(case, (time - offset) / factor), self._parameters)

    def results(self, case: str) -> dict[str, float]:
        return _changed(self._source.results(case), self._results)

    def times(self, case: str) -> Sequence[float] | None:
        times = self._source.times(case)
        return None if times is None else list(np.array(times) * self._time[0] + self._time[1])

    def fingerprint(self, case: str) -> str | None:
        stored = self._source.fingerprint(case)
        return None if stored is None else f"{stored} {self.units}"

    def mesh(self, case: str) -> Mesh | None:
        mesh = self._source.mesh(case)
        return mesh and replace(mesh, dataset=mesh.dataset.scale(self._length[0], inplace=False))

    def _change(self, what: str, stated: str | None, wanted: str | None) -> tuple[float, float]:
        if stated is None or wanted is None:
            return _UNCHANGED
        try:
            change = conversion(stated, wanted)
        except ValueError:
            problem = f"{what} is in {stated}, which cannot be converted to the {wanted} of the training data"
            raise DataError(f"{self.origin}: {problem}. Export it in the same units.") from None
        if change != _UNCHANGED:
            logger.warning(f"{self.origin}: {what} is in {stated}, and is converted to the model's {wanted}")
        return change
