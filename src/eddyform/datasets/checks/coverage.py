"""Whether the training cases cover the values of the parameters that a model will be asked about."""

from collections.abc import Sequence

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.sources.survey.case_summary import CaseSummary

_MARGIN = 0.02  # of the training range. Of many random cases, some held-out ones lie that far outside by chance
_FEWEST_FOR_A_THIRD_VALUE = 5


def values_of(cases: Sequence[CaseSummary], parameter: str) -> Doubles:
    """Return the distinct values that the ``parameter`` has in any case at any time, ascending."""
    by_case = [case.schedules.get(parameter) or (case.parameters[parameter],) for case in cases]
    return np.unique(np.concatenate(by_case))


def cases_outside(training: Sequence[CaseSummary], held_out: Sequence[CaseSummary], parameter: str) -> list[str]:
    """Return the ``held_out`` cases in which the parameter clearly leaves its range in the ``training`` cases."""
    seen = values_of(training, parameter)
    low, high, middle = seen[0], seen[-1], np.median(seen)
    lowest, highest = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    # In a sweep over decades, a whole decade at the low end is a sliver of the range.
    if low > 0 and abs(middle - np.sqrt(low * high)) < abs(middle - (low + high) / 2):
        lowest = max(lowest, low * (low / high) ** _MARGIN)
    ends = {case.name: values_of([case], parameter)[[0, -1]] for case in held_out}
    return [name for name, (least, most) in ends.items() if least < lowest or most > highest]


def has_only_two_values(cases: Sequence[CaseSummary], parameter: str) -> bool:
    """Return whether it has two values, though there are cases enough for more. A switch of 0 and 1 is fine."""
    values = values_of(cases, parameter).tolist()
    return len(cases) >= _FEWEST_FOR_A_THIRD_VALUE and len(values) == 2 and values != [0, 1]
