"""Settings that the cases' files state beside the parameters, such as a viscosity, to which a model cannot respond."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.sources.survey.case_summary import CaseSummary

_ROUNDING = 1e-5  # files in text keep six digits
_CONTRADICTION = 1e-3
_FEWEST_FOR_A_TIE = 3


def shared_constants(cases: Sequence[CaseSummary]) -> dict[str, float]:
    """Return the constants that all of the ``cases`` state, and with one value."""
    return {
        name: value
        for name, value in cases[0].constants.items()
        if all(math.isclose(value, case.constants.get(name, math.nan), rel_tol=_ROUNDING) for case in cases)
    }


def tied_constants(cases: Sequence[CaseSummary]) -> dict[str, tuple[str, float]]:
    """Return the parameter and the factor for each constant that varies in proportion to one, as an inflow does."""
    if len(cases) < _FEWEST_FOR_A_TIE:
        return {}
    steady = [name for name in cases[0].parameters if all(name not in case.schedules for case in cases)]
    parameters = {name: np.array([case.parameters.get(name, np.nan) for case in cases]) for name in steady}
    ties = {}
    for name in cases[0].constants.keys() - shared_constants(cases).keys():
        values = np.array([case.constants.get(name, np.nan) for case in cases])
        for parameter, column in parameters.items():
            factor = float(values @ column / (column @ column or 1))
            if len(set(column)) >= _FEWEST_FOR_A_TIE and np.allclose(values, factor * column, rtol=_ROUNDING, atol=0):
                ties[name] = (parameter, factor)
                break
    return dict(sorted(ties.items()))


def other_constants(spec: DataSpec, stated: Mapping[str, float], parameters: Mapping[str, float]) -> list[str]:
    """Return a sentence for each constant that a case has ``stated`` otherwise than the training cases would."""
    sentences = []
    for name, value in spec.constants.items():
        if name in stated and not math.isclose(value, stated[name], rel_tol=_ROUNDING):
            sentences.append(f"its files state {name} = {stated[name]:.6g}, where all training cases had {value:.6g}")
    for name, (parameter, factor) in spec.tied_constants.items():
        if name in stated and parameter in parameters:
            expected = factor * parameters[parameter]
            if not math.isclose(expected, stated[name], rel_tol=_CONTRADICTION):
                meant = f"its parameter {parameter} stands for {expected:.6g}"
                sentences.append(f"its files state {name} = {stated[name]:.6g}, but {meant}")
    return sentences
