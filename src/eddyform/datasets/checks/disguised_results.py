"""Parameters that look like results. A model that is given one scores well, and is of no use for a new case."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from eddyform.core.errors import DataError, listed
from eddyform.datasets.checks.repeats import grouped, settings_of
from eddyform.fields.moments import Doubles
from eddyform.sources.case_summary import CaseSummary
from eddyform.sources.result_names import suggested_by_name
from eddyform.sources.source import Source

_FEWEST_CASES, _MOST_CASES, _MOST_PARAMETERS, _MOST_TERMS = 8, 500, 20, 100
_UNEXPLAINED = 0.02  # of a parameter's deviation, in cases that the fit has not seen
_SAME_NUMBER = 1e-3  # of a parameter's range; tables are written with few digits
_TYPED_DIGITS = 3  # people choose numbers that have no more


def clear_results(parameters: Sequence[str]) -> list[str]:
    """Those whose names leave little doubt."""
    return [name for name in parameters if suggested_by_name(name) == "result"]


def suspected_results(source: Source, cases: Sequence[CaseSummary], parameters: Sequence[str]) -> dict[str, str]:
    """Why each of some ``parameters`` may be a result. They all vary, and none is among the ``clear_results``."""
    fixed = [name for name in parameters if not any(name in case.schedules for case in cases)]
    columns = {name: np.array([case.parameters[name] for case in cases]) for name in fixed}
    known_results = _result_names(source, cases[0].name)
    reasons: dict[str, str] = {}
    # Of parameters that determine each other, the one with the most digits is blamed, and then the last.
    for name in sorted(fixed, key=lambda name: (_digits(columns[name]), fixed.index(name)), reverse=True):
        others = [other for other in parameters if other != name and other not in reasons]
        if suggested_by_name(name) == "setting" or _tells_cases_apart(cases, name, others):
            continue
        explaining = {other: columns[other] for other in others if other in columns}
        if name in known_results:
            reasons[name] = "it is among the results too"
        elif suggested_by_name(name) == "perhaps a result":
            reasons[name] = "its name says so"
        elif len(np.unique(columns[name])) < _FEWEST_CASES:
            continue
        elif figure := _equal_figure(source, cases, columns[name]):
            reasons[name] = f"in every case it is the {figure}"
        elif _is_function_of(columns[name], explaining):
            reasons[name] = f"it is almost exactly a function of {listed(explaining)}"
    return reasons


def _result_names(source: Source, case: str) -> set[str]:
    try:
        return set(source.results(case))
    except DataError:  # no model needs them, and inspect reports the fault
        return set()


def _tells_cases_apart(cases: Sequence[CaseSummary], name: str, others: Sequence[str]) -> bool:
    """Whether some cases differ in this parameter, but neither in another nor in their points. Then it was set."""
    groups = grouped(cases, lambda case: (case.content.positions, settings_of(case, others)))
    return any(len({case.parameters[name] for case in group}) > 1 for group in groups)


def _digits(values: Doubles) -> float:
    """How many significant digits the values usually have. More than six count as six, to hide binary rounding."""
    return float(np.median([len(f"{abs(value):.5e}"[:7].replace(".", "").rstrip("0")) for value in values]))


def _equal_figure(source: Source, cases: Sequence[CaseSummary], values: Doubles) -> str | None:
    """The extreme or mean of a field that ``values`` [cases] repeat.

    Only equality counts, since fields follow their true parameters closely too, as a pressure does a speed squared.
    In a transient case, an extreme is often that of the initial state, which was set.
    """
    if cases[0].frames > 1 or _digits(values) <= _TYPED_DIGITS:
        return None
    figures = {kind: np.array([getattr(case, kind) for case in cases]) for kind in ("maximum", "minimum", "mean")}
    is_uniform = (figures["maximum"] == figures["minimum"]).all(axis=0)
    for kind, table in figures.items():
        is_equal = (np.abs(table - values[:, None]) <= _SAME_NUMBER * np.ptp(values)).all(axis=0)
        for channel in np.flatnonzero(is_equal & ~is_uniform):
            return f"{kind} of {source.channels[channel]}"
    return None


def _is_function_of(values: Doubles, others: Mapping[str, Doubles]) -> bool:
    """Whether a polynomial in the ``others``, or in the logarithms, predicts ``values`` [cases]."""
    if not 0 < len(others) <= _MOST_PARAMETERS:
        return False
    # A case that is repeated would predict itself.
    table = np.unique(np.column_stack([values, *others.values()]), axis=0)
    table = np.random.default_rng(0).permutation(table)[:_MOST_CASES]
    tables = [table, np.log(table)] if (table > 0).all() else [table]
    return any(error < _UNEXPLAINED for each in tables for error in _errors_of_fits(each))


def _errors_of_fits(table: Doubles) -> Iterator[float]:
    """For each degree that the rows suffice for, the leave-one-out error of the first column, over its deviation."""
    deviations = table.std(axis=0)
    if not deviations[0]:
        return
    scaled = (table - table.mean(axis=0)) / np.where(deviations > 0, deviations, 1)
    target, count = scaled[:, 0], table.shape[1] - 1
    factors = np.column_stack([np.ones(len(table)), scaled[:, 1:]])
    for degree in (1, 2, 3):
        if comb(count + degree, degree) > min(len(table) - _FEWEST_CASES // 2, _MOST_TERMS):
            return
        terms = [factors[:, term].prod(axis=1) for term in combinations_with_replacement(range(count + 1), degree)]
        basis, sizes, _ = np.linalg.svd(np.column_stack(terms), full_matrices=False)
        basis = basis[:, sizes > 1e-9 * sizes[0]]
        leverage = np.square(basis).sum(axis=1)
        if leverage.max() < 1 - 1e-9:  # or else some case is fitted by a term of its own
            errors = (target - basis @ (basis.T @ target)) / (1 - leverage)
            yield float(np.sqrt(np.square(errors).mean()))
