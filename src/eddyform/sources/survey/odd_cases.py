"""The few cases of a study whose settings, size, place or parameters the other cases show to be mistakes."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.sources.source import ENTRY, PLACE, list_of
from eddyform.sources.survey.case_summary import CaseSummary

ROUNDING_OF_A_SUM = 2e-4  # a total of nodal loads may have fewer than six digits
MOVED = 0.1  # of the model's extent. Another mesh moves a support or a load by less
_ROUNDING_OF_A_TABLE = 5e-3  # which may have three digits
_CASES_PER_MISTAKE = 6
_FEWEST_FOR_A_GROUP = 8


def completed(stated: Mapping[str, float], names: Collection[str]) -> dict[str, float]:
    """Return ``stated`` with 0 for each of the ``names`` that its files would list if the case had that setting."""
    lists = set(map(list_of, stated)) - {None}
    return {name: 0.0 for name in names if list_of(name) in lists} | dict(stated)


def stated_values(cases: Sequence[CaseSummary]) -> dict[str, np.ndarray]:
    """Return [N] the values of each constant in the ``cases``, with NaN where a case does not tell."""
    names = list(dict.fromkeys(name for case in cases for name in case.constants))
    rows = [completed(case.constants, names) for case in cases]
    return {name: np.array([constants.get(name, np.nan) for constants in rows]) for name in names}


def odd_settings(cases: Sequence[CaseSummary], inputs: Doubles) -> Iterator[tuple[str, str]]:
    """Yield the name and the fault of each case that breaks a constant or a tie which nearly all cases keep.

    ``inputs`` [cases, K] is what a model sees. An input that sets just those cases apart explains their setting.
    """
    has_schedules = any(case.schedules for case in cases)  # whose tables in the files may have any numbers
    for name, values in stated_values(cases).items():
        if np.isnan(values).any() or (has_schedules and ENTRY in name):
            continue
        is_place, fits = name.endswith(PLACE), []
        for column in [np.ones(len(cases)), *(() if is_place else inputs.T[inputs.any(axis=0)])]:
            expected = column * np.median(values[column != 0] / column[column != 0])
            scale = MOVED / _ROUNDING_OF_A_TABLE if is_place else np.abs(expected) + 1e-12
            errors = np.abs(values - expected) / scale
            fits.append((np.count_nonzero(errors > ROUNDING_OF_A_SUM), errors > _ROUNDING_OF_A_TABLE, expected))
        misfits, is_odd, expected = min(fits, key=lambda fit: fit[0])
        if misfits <= len(cases) // _CASES_PER_MISTAKE and not any(_sets_apart(seen, is_odd) for seen in inputs.T):
            for row in np.flatnonzero(is_odd).tolist():
                yield cases[row].name, f"states {name} = {values[row]:g} where the other cases imply {expected[row]:g}"


def _sets_apart(column: Doubles, is_odd: np.ndarray) -> bool:
    """Return whether the odd cases alone have their values in ``column``, which are 0 or among a few choices."""
    usual = column[~is_odd]
    is_choice = len(set(usual)) <= len(usual) / 2 or not column[is_odd].any()
    return is_choice and not np.isin(column[is_odd], usual).any()


def out_of_proportion(cases: Sequence[CaseSummary]) -> Iterator[tuple[str, str]]:
    """Yield the name and the fault of each case whose size, place or parameter is a decade from a tight group."""
    if len(cases) < _FEWEST_FOR_A_GROUP or len({len(case.lower) for case in cases}) > 1:
        return
    sizes = np.array([math.dist(case.lower, case.upper) for case in cases])
    centres = np.array([np.add(case.lower, case.upper) / 2 for case in cases])
    reaches = np.linalg.norm(centres - np.median(centres, axis=0), axis=1) + np.median(sizes) / 2
    measures = {"a distance from the study's centre of": reaches, "a size of": sizes}
    for name in cases[0].parameters:
        if not any(name in case.schedules for case in cases):
            measures[f"{name} ="] = np.array([case.parameters.get(name, 0) for case in cases])
    for label, values in measures.items():
        rows = np.flatnonzero(values)
        # No value is too small in a range that reaches zero.
        for side in (1, -1) if values.min() * values.max() > 0 else (1,):
            levels = side * np.log(np.abs(values[rows]))
            order, levels = rows[np.argsort(levels)], np.sort(levels)
            for first in range(max(len(rows) - len(rows) // _CASES_PER_MISTAKE, _FEWEST_FOR_A_GROUP - 1), len(rows)):
                if levels[first] - levels[first - 1] >= max(math.log(10), 4 * (levels[first - 1] - levels[first // 4])):
                    usual = f"{values[order[:first]].min():.3g} to {values[order[:first]].max():.3g}"
                    for row in order[first:].tolist():
                        yield cases[row].name, f"has {label} {values[row]:.3g} where the other cases have {usual}"
                    break
