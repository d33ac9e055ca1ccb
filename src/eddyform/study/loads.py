"""Finding the loads in which a problem is linear, so that a model can learn the response to each."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from eddyform.batch.natural_units import load_directions
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import parameter_columns
from eddyform.datasets.fitting.natural_units import are_independent_loads
from eddyform.datasets.fitting.shape_parameters import with_shape_law
from eddyform.fields.formula import parameters_in, written_name
from eddyform.fields.laws import exact_law
from eddyform.fields.least_squares import fit_leaving_out
from eddyform.fields.moments import Doubles
from eddyform.layers.regression import ModalRegression
from eddyform.sources.constant_names import IN_STEP, ON_A_SET, PLACE, SPREAD
from eddyform.sources.deck_settings import DECK, STEP, is_linear, is_load, job_of
from eddyform.sources.survey.odd_cases import stated_values
from eddyform.study.power_laws import is_component
from eddyform.study.references import TEMPERATURE
from eddyform.study.study import Study

_ALWAYS = "1"  # the load that all cases share, such as gravity
_BY_TEMPERATURE = re.compile(r"\*(TEMPERATURE|FILM|BOUNDARY 11)")
# Among several loads, these places follow the ratio of their sizes.
_AMONG_SEVERAL_LOADS = re.compile(r" is (eccentric|spread) along | at its (greatest|least) | where it moves ")
_UNMOVED = 0.01  # of the model's extent
_CASES_FOR_A_LOAD = 5
_CLEARLY_BETTER = 0.7
_ROUNDING, _MOST_ERROR = 1e-4, 0.25  # of the fields' means, for a case that is left out


def find_loads(study: Study, spec: DataSpec, references: Mapping[str, Doubles]) -> list[str]:
    """Return the formulas for the key ``loads``, or none. ``spec`` has the regions and their definitions.

    A deck says whether the problem is linear. Without one, the fields must show it, for a load with several components.
    """
    parameters = list(study.parameter_values)
    if study.spec.velocity_fields or STEP in parameters or not _may_be_linear(spec):
        return []
    by_decks = {is_linear(case.constants) for case in study.training}
    if by_decks == {None}:
        loads = [written_name(name) for name in parameters if is_component(name, parameters)]
        if not loads:
            return []
        alone, with_a_constant = (_linear_error(study, listed, references) for listed in (loads, [*loads, _ALWAYS]))
        if with_a_constant < _CLEARLY_BETTER * alone:
            return [*loads, _ALWAYS]
        return loads if math.isfinite(alone) else []
    terms = {name: [written_name(tie[0])] for name, tie in study.spec.tied_constants.items() if is_load(name)}
    for name, values in stated_values(study.training).items():
        if is_load(name) and name in study.spec.constant_laws and (law := exact_law(values, study.parameter_values)):
            terms[name] = list(law.terms)
    formulas = {term for listed in terms.values() for term in listed}
    loads = [term for name in parameters for term in sorted(formulas) if parameters_in(term)[:1] == [name]]
    others = {name for case in study.training for name, value in case.constants.items() if value and name not in terms}
    others = {name for name in others if ON_A_SET not in name}
    if _ALWAYS in formulas or any(is_load(name) or _BY_TEMPERATURE.search(name) for name in others):
        loads += [_ALWAYS] if loads else []
    if by_decks != {True} or not loads or not are_independent_loads(_with_loads(study, loads), study.training):
        return []
    # A parameter that also sets something else, such as a width that its load grows with, is no mere factor.
    shapes = with_shape_law(study.spec, study.source, study.training).shape_law
    of_others = {
        parameter
        for name, (parameter, _) in study.spec.tied_constants.items()
        if name.startswith(DECK) and name not in terms
    }
    of_loads = {name for load in loads for name in parameters_in(load)}
    if {*(shapes.weights if shapes else ()), *of_others} & of_loads or _change_more_than_sizes(study, of_loads, terms):
        return []
    return loads


def _change_more_than_sizes(study: Study, of_loads: Collection[str], explained: Collection[str]) -> bool:
    """Return whether the parameters ``of_loads`` move a load or change its profile, as the level of water does."""
    parameters = {name: (column - column.mean()) / column.std() for name, column in study.parameter_values.items()}
    ones = np.ones(len(study.training))
    others = np.column_stack([ones, *(column for name, column in parameters.items() if name not in of_loads)])
    every = np.column_stack([ones, *parameters.values()])
    for name, values in stated_values(study.training).items():
        # The greatest of several loads and their spread are no sums of them, and follow from the mean's being one.
        is_explained = name in explained or f"{name.removesuffix(SPREAD)}, its mean" in explained
        if not name.startswith(DECK) or is_explained or _AMONG_SEVERAL_LOADS.search(name):
            continue
        rows = np.isfinite(values)
        if np.ptp(values[rows]) > (_UNMOVED if name.endswith(PLACE) else _ROUNDING * np.abs(values[rows]).max()):
            errors = (fit_leaving_out(terms[rows], values[rows, None], _ROUNDING)[1] for terms in (every, others))
            with_loads, without = map(np.linalg.norm, errors)
            if with_loads < _CLEARLY_BETTER * without:
                return True
    return False


def directions_and_sizes(study: Study, loads: Sequence[str]) -> tuple[Doubles, Doubles]:
    """Return the direction [M, L] and the size [M] of the ``loads`` in each training case."""
    spec = _with_loads(study, loads)
    parameters = parameter_columns([case.parameters for case in study.training])
    directions = load_directions(spec, parameters, torch.ones(len(study.training), dtype=torch.float64)).numpy()
    return directions, np.linalg.norm(_values(study, loads) / list(spec.loads.values()), axis=1)


def differ_only_in_their_loads(study: Study) -> bool:
    """Return whether the steps of each job hold and load the same places, so that their number tells nothing."""
    by_job: dict[str, list[set[tuple[str, float]]]] = {}
    for case in study.training:
        numbered = {
            name.partition(": ")[2]: value for name, value in case.constants.items() if name.startswith(IN_STEP)
        }
        settings = {(re.sub(r"CLOAD \d", "CLOAD", name), round(value, 3)) for name, value in numbered.items()}
        by_job.setdefault(job_of(case.name), []).append(settings)
    return all(settings and settings == steps[0] for steps in by_job.values() for settings in steps)


def _may_be_linear(spec: DataSpec) -> bool:
    """A scalar such as an equivalent stress is no sum of responses, unless it follows from a field that is."""
    regions = (spec, *spec.regions.values())
    defined = {name for region in regions for name in region.definitions}
    scalars = {name for region in regions for name in region.grouped(region.fields) if name not in region.vectors}
    return all(map(TEMPERATURE.fullmatch, scalars - defined))


def _values(study: Study, loads: Sequence[str]) -> Doubles:
    return np.column_stack([study.values_of(load) for load in loads])


def _with_loads(study: Study, loads: Sequence[str]) -> DataSpec:
    sizes = np.sqrt(np.square(_values(study, loads)).mean(axis=0))
    return replace(study.spec, loads=dict(zip(loads, sizes.tolist(), strict=True)))


def _linear_error(study: Study, loads: Sequence[str], references: Mapping[str, Doubles]) -> float:
    """Return how far a regression that is linear in the ``loads`` misses the fields' means, as a share of their size.

    It is infinite unless that is little, and less than a free regression does.
    """
    spec = _with_loads(study, loads)
    if len(study.training) < _CASES_FOR_A_LOAD * len(loads) or not are_independent_loads(spec, study.training):
        return math.inf
    directions, sizes = directions_and_sizes(study, loads)
    if not sizes.all():
        return math.inf
    main, means = study.main, []
    for field in main.fields:
        if len(main.columns(field)) > 1 or TEMPERATURE.fullmatch(field):
            rows = np.array([case.mean for case in main.cases])[:, main.columns(field)].T - references.get(field, 0)
            means.append(rows / sizes / np.sqrt(np.square(rows / sizes).sum(axis=0).mean()))
    values = torch.from_numpy(np.concatenate(means).T)
    standardised = {name: (column - column.mean()) / column.std() for name, column in study.parameter_values.items()}
    others = [column for name, column in standardised.items() if name not in spec.load_parameters]
    linear, free = ModalRegression(len(loads)), ModalRegression()
    linear.fit(torch.from_numpy(np.column_stack([*others, directions])), values)
    free.fit(torch.from_numpy(np.column_stack(list(standardised.values()))), values)
    error = float(linear.error / linear.spread)
    return max(error, _ROUNDING) if linear.error < free.error and error < _MOST_ERROR else math.inf
