"""Settings that the cases' files state beside the parameters, such as a viscosity, to which a model cannot respond."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np
import torch

from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import parameter_columns
from eddyform.fields.formula import computed, parameters_in
from eddyform.sources.constant_names import (
    AS_SET_UP,
    ENTRY,
    IN_STEP,
    KIND,
    PLACE,
    leeway_of,
    list_of,
    lists_among,
    pooled_in_vain,
    shown,
    shown_value,
)
from eddyform.sources.deck_settings import (
    DECK,
    NO_DECK,
    OTHER_NODES,
    STEP_LOADS,
    comparable,
    has_a_sign,
    is_also_numbered,
)
from eddyform.sources.survey.case_summary import CaseSummary
from eddyform.sources.survey.odd_cases import ROUNDING_OF_A_SUM, completed, stated_values

_ROUNDING = 1e-5  # files in text keep six digits
_CONTRADICTION = 1e-3
_FEWEST_FOR_A_TIE = 3
_PLACES_SHOWN = 3
_SURE: Mapping[str, float] = MappingProxyType({})
_AS_GOOD_AS_ZERO = 1e-6  # of the greatest value, as a load times the cosine of a right angle is


def shared_constants(cases: Sequence[CaseSummary]) -> dict[str, float]:
    return {
        name: float(values[0])
        for name, values in stated_values(cases).items()
        if np.allclose(values, values[0], rtol=_ROUNDING, atol=0)
    }


def tied_constants(cases: Sequence[CaseSummary]) -> dict[str, tuple[str, float]]:
    """Return the parameter and the factor for each constant that varies in proportion to one, as an inflow does."""
    columns = {}
    for parameter in cases[0].parameters:
        if all(parameter not in case.schedules for case in cases):
            columns[parameter] = np.array([case.parameters.get(parameter, np.nan) for case in cases])
    shared = shared_constants(cases)
    ties = {}
    for name, values in sorted(stated_values(cases).items()):
        if name in shared or name.endswith(PLACE):
            continue
        is_stated = np.isfinite(values)  # Only some of the cases state the settings of a step.
        values = values[is_stated]
        # The loads of a step are read from its deck, so a tie to one of them would check nothing.
        for parameter in sorted(columns, key=lambda key: name.startswith(IN_STEP) and key in STEP_LOADS):
            column = columns[parameter][is_stated]
            if len(set(column)) < _FEWEST_FOR_A_TIE:
                continue
            column = column if has_a_sign(name) else np.abs(column)
            factor = float(values @ column / (column @ column))
            # Only a setting that is left out may differ from its parameter by more than its own rounding.
            leeway = np.where(values == 0, _AS_GOOD_AS_ZERO * np.abs(values).max(), 0)
            if np.isclose(values, factor * column, rtol=ROUNDING_OF_A_SUM, atol=leeway).all():
                ties[name] = (parameter, factor)
                break
    return ties


def constant_ranges(cases: Sequence[CaseSummary]) -> dict[str, tuple[float, float]]:
    """Return the least and the greatest value of each constant that is neither shared nor tied."""
    explained = shared_constants(cases).keys() | tied_constants(cases).keys()
    return {
        name: (float(np.nanmin(values)), float(np.nanmax(values)))
        for name, values in stated_values(cases).items()
        if name not in explained
    }


def known_constants(spec: DataSpec) -> list[str]:
    return [*spec.constants, *spec.tied_constants, *spec.constant_ranges]


def parameters_in_deck(spec: DataSpec, stated: Mapping[str, float]) -> dict[str, float]:
    """Return each parameter to which training has found a setting tied that a deck has ``stated``.

    A parameter of the shape is not among them: a load may have grown with a width, but does not tell it.
    """
    known = known_constants(spec)
    stated = completed(comparable(stated, known), known)
    of_shape = spec.shape_law.weights if spec.shape_law else {}
    return {
        parameter: stated[name] / factor + 0.0
        for name, (parameter, factor) in reversed(spec.tied_constants.items())
        if name.startswith(DECK) and name in stated and has_a_sign(name) and parameter not in of_shape
    }


def doubts_of_constants(
    spec: DataSpec, stated: Mapping[str, float], parameters: Mapping[str, float], unsure: Mapping[str, float]
) -> list[str]:
    """Return what speaks against the constants of an input, which may have been edited since it was solved."""

    def doubts_of(constants: Mapping[str, float]) -> list[str]:
        others = other_constants(spec, constants, parameters, unsure)
        return _briefly(others + unusual_constants(spec, constants, parameters, unsure))

    doubts = doubts_of(stated)
    if set_up := {name.removeprefix(AS_SET_UP): value for name, value in stated.items() if name.startswith(AS_SET_UP)}:
        of_the_start = doubts_of(set_up)
        doubts = [doubt if doubt in of_the_start else f"in its results, {doubt}" for doubt in doubts]
        doubts += [f"at the time 0, {doubt}" for doubt in of_the_start if doubt not in doubts]
    if OTHER_NODES in stated:
        doubts.append(f"{OTHER_NODES}, for which it is answered. Give the deck itself, or remove the .frd file")
    return doubts


def _briefly(sentences: Sequence[str]) -> list[str]:
    """One edit may move many places. The first few tell of it, and must not bury the other settings."""
    of_places = [sentence for sentence in sentences if PLACE in sentence]
    others = [sentence for sentence in sentences if PLACE not in sentence]
    if len(of_places) <= _PLACES_SHOWN + 1:
        return others + of_places
    return [*others, *of_places[:_PLACES_SHOWN], f"{len(of_places) - _PLACES_SHOWN} more of its places differ too"]


def _to_compare(stated: Mapping[str, float], known: Sequence[str], wanted: Sequence[str]) -> dict[str, float]:
    """Return what is ``stated`` in the form of the ``known`` settings, with 0 for the ``wanted`` that it lacks."""
    stated = completed(comparable(stated, known), wanted)
    in_vain = pooled_in_vain(known, stated)
    return {name: value for name, value in stated.items() if name not in in_vain}


def other_constants(
    spec: DataSpec, stated: Mapping[str, float], parameters: Mapping[str, float], unsure: Mapping[str, float] = _SURE
) -> list[str]:
    """Return a sentence for each constant that a case has ``stated`` otherwise than the training cases would.

    ``unsure`` says how far some of the ``parameters`` may be off.
    """
    known = known_constants(spec)
    stated = _to_compare(stated, known, known)
    lists = lists_among(known)
    added = [name for name in stated if name not in known and list_of(name.replace(ENTRY, KIND)) in lists]
    in_training = dict.fromkeys(sorted(added, key=lambda name: KIND not in name), 0.0) | spec.constants
    fixed = {name: low for name, (low, high) in spec.ranges.items() if low == high and name in parameters}
    if any(not math.isclose(parameters[name], value, rel_tol=_ROUNDING) for name, value in fixed.items()):
        in_training = {}  # Any of them may follow a parameter that had only one value in training.
    sentences = []
    for name, value in in_training.items():
        leeway = leeway_of(name)
        if name in stated and not math.isclose(value, stated[name], rel_tol=ROUNDING_OF_A_SUM, abs_tol=leeway):
            sentences.append(_difference(name, stated[name], value))
    for name, (parameter, factor) in spec.tied_constants.items():
        if name in stated and parameter in parameters:
            expected = factor * parameters[parameter]
            expected = expected if has_a_sign(name) else abs(expected)
            greatest = 0 if stated[name] else abs(factor) * max(map(abs, spec.ranges.get(parameter, (0,))))
            leeway = _AS_GOOD_AS_ZERO * greatest + abs(factor) * unsure.get(parameter, 0)
            if not math.isclose(expected, stated[name], rel_tol=_CONTRADICTION, abs_tol=leeway):
                meant = f"its parameter {parameter} stands for {shown_value(name, expected)}"
                sentences.append(f"its files state {shown(name, stated[name])}, but {meant}")
    return sentences


def _difference(name: str, stated: float, shared: float) -> str:
    """A setting such as "step 1 is NLGEOM" is 1 or 0 only to say whether it holds, so its number is not shown."""
    if " is " in name and not name.endswith(PLACE) and {stated, shared} == {0, 1}:
        return f"its files state {name}, as no training case did" if stated else f"only the training cases state {name}"
    return f"its files state {shown(name, stated)}, where all training cases had {shown_value(name, shared)}"


def expected_by(formula: str, parameters: Mapping[str, float], unsure: Mapping[str, float]) -> tuple[float, float]:
    """Return the value of ``formula``, and how far the errors of the ``unsure`` parameters can move it."""
    rows = [parameters, *({**parameters, name: parameters[name] + error} for name, error in unsure.items())]
    expected, *shifted = computed(formula, parameter_columns(rows), torch.ones(len(rows), dtype=torch.float64)).tolist()
    return expected, sum(abs(value - expected) for value in shifted)


def unusual_constants(
    spec: DataSpec, stated: Mapping[str, float], parameters: Mapping[str, float], unsure: Mapping[str, float] = _SURE
) -> list[str]:
    """Return a sentence for each constant that varied in training, and is ``stated`` against its law or its range.

    It may follow the parameters by an unknown law, so its range says nothing where one of them is outside its own.
    """
    known = known_constants(spec)
    if NO_DECK in stated and any(name.startswith(DECK) for name in known):
        return [f"{NO_DECK}, so its settings are unknown. Put job.inp beside job.frd"]
    stated = _to_compare(stated, known, list(spec.constant_ranges))
    if any(name.startswith(IN_STEP) for name in stated.keys() & known):
        stated = {name: value for name, value in stated.items() if not is_also_numbered(name, known)}
    sentences, unexplained = [], dict(spec.constant_ranges)
    for name, (formula, tolerance) in spec.constant_laws.items():
        if name in stated and set(parameters_in(formula)) <= set(parameters):
            expected, leeway = expected_by(formula, parameters, unsure)
            tolerance += leeway
            del unexplained[name]
            if abs(stated[name] - expected) > max(tolerance, _CONTRADICTION * abs(expected)):
                meant = f"its parameters stand for {shown_value(name, expected)}"
                sentences.append(f"its files state {shown(name, stated[name])}, but {meant}")
    for name, value in parameters.items():
        low, high = spec.ranges.get(name, (value, value))
        if not low <= value <= high and name not in spec.free_loads:
            return sentences
    for name, (low, high) in unexplained.items():
        margin = max((high - low) / 2, leeway_of(name) or _CONTRADICTION * abs(high))
        if name in stated and not low - margin <= stated[name] <= high + margin:
            had = f"the training cases had {shown_value(name, low)} to {shown_value(name, high)}"
            sentences.append(f"its files state {shown(name, stated[name])}, where {had}")
    return sentences
