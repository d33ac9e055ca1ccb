"""Cases that are the same, and cases that a model cannot tell apart though they are not."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from eddyform.sources.parameters.result_names import suggested_by_name
from eddyform.sources.survey.case_summary import CaseSummary

Group = list[CaseSummary]

_ROUNDING = 1e-4  # of a channel's range in the case. A solver that is run again differs by less


def grouped(cases: Iterable[CaseSummary], key: Callable[[CaseSummary], Hashable]) -> list[Group]:
    """Return the cases with equal keys, in their order. A case that has no equal is a group too."""
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return list(groups.values())


def content_of(case: CaseSummary) -> Hashable:
    """Return a key that is equal for cases with the same points and the same values in all frames."""
    return case.content.positions, case.content.all_frames


def settings_of(case: CaseSummary, parameters: Iterable[str]) -> Hashable:
    """Return a key that is equal for cases in which the ``parameters`` are equal at all times."""
    return tuple(case.schedules.get(name, case.parameters.get(name)) for name in parameters)


def given_to_model(case: CaseSummary, given: Sequence[int]) -> Hashable:
    """Return a key that is equal for cases with the same points, ``given`` channels and first frame."""
    start = (case.content.first_frame, case.time_step) if case.frames > 1 else None
    return case.content.positions, tuple(case.content.all_frames[channel] for channel in given), start


def end_alike(first: CaseSummary, second: CaseSummary, channels: Sequence[int]) -> bool:
    """Return whether two cases with the same points differ in these channels by rounding or in length at most."""
    if first.frames != second.frames:
        return first.content.second_frame == second.content.second_frame
    differences = np.abs(_figures(first) - _figures(second))[:, channels]
    allowed = _ROUNDING * np.subtract(first.maximum, first.minimum)[list(channels)]
    return bool((differences <= allowed).all())


def with_their_copies(cases: Sequence[CaseSummary]) -> dict[str, list[str]]:
    """Return, for each of the sound ``cases``, the names of all that are the same case, its own included.

    Those have the same points and values, or were solved again from the same inputs and differ only by rounding.
    """
    contents = {case.name: content_of(case) for case in cases}
    for first, *others in grouped(cases, _set_up_of):
        for case in others:
            if end_alike(first, case, range(len(first.mean))):
                contents[case.name] = contents[first.name]
    copies: dict[str, list[str]] = {}
    for group in grouped(cases, lambda case: contents[case.name]):
        names = [case.name for case in group]
        copies |= dict.fromkeys(names, names)
    return copies


def _set_up_of(case: CaseSummary) -> Hashable:
    parameters = sorted(name for name in case.parameters if suggested_by_name(name) != "result")
    return given_to_model(case, ()), settings_of(case, parameters)


def _figures(case: CaseSummary) -> np.ndarray:
    """Return [K, C] statistics and probed values of each channel."""
    probes = np.reshape(case.content.probes, (-1, len(case.mean)))
    return np.vstack([case.minimum, case.maximum, case.mean, np.sqrt(case.variance), probes])
