"""Cases that are the same, and cases that a model cannot tell apart though they are not."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

from eddyform.sources.constant_names import is_listed
from eddyform.sources.parameters.result_names import suggested_by_name
from eddyform.sources.survey.case_summary import CaseSummary
from eddyform.sources.survey.odd_cases import stated_values

Group = list[CaseSummary]

_ROUNDING = 1e-4  # of a channel's range in the case. A solver that is run again differs by less
# Unlike a total load or the axis of a rotor, these do not follow from a shape.
_PROPERTY = re.compile(r"kinematic_viscosity|DT|the deck: section \d+ \*.*|thermophysicalProperties: mixture\..*")
_VARIES = 1e-3
_SPARE_CASES = 4  # beyond the coefficients of a fit, for its failure to mean something
_UNEXPLAINED = 0.5  # of a property's variance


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


def hidden_settings(
    cases: Sequence[CaseSummary], parameters: Sequence[str], alike_to_model: Sequence[Group], *, has_given_fields: bool
) -> Iterator[str]:
    """Yield a message for each such setting. The groups ``alike_to_model`` have equal inputs and different results."""
    with_equal_parameters = grouped(cases, lambda case: settings_of(case, parameters))
    for name, values in stated_values(cases).items():
        is_property = bool(_PROPERTY.fullmatch(name))
        if not (is_property or is_listed(name)) or np.isnan(values).any() or not _varies(values):
            continue
        value_in = {case.name: value for case, value in zip(cases, values, strict=True)}
        needs_parameter = is_property and not has_given_fields
        groups = with_equal_parameters if needs_parameter else alike_to_model
        witnesses = next((group for group in groups if _varies([value_in[case.name] for case in group])), None)
        if witnesses is None and needs_parameter and _is_unexplained(values, cases, parameters):
            witnesses = list(cases)
        if witnesses is not None:
            names = sorted((case.name for case in witnesses), key=value_in.__getitem__)
            ends = " and ".join(f"{value_in[case]:.6g} in {case}" for case in (names[0], names[-1]))
            yield (
                f"the files state {name} = {ends}, and no parameter tells a model so. Add it to parameters.csv, or "
                "leave out the cases that differ."
            )


def _varies(values: Sequence[float] | np.ndarray) -> bool:
    return bool(np.ptp(values) > _VARIES * np.abs(values).max())


def _is_unexplained(values: np.ndarray, cases: Sequence[CaseSummary], parameters: Sequence[str]) -> bool:
    """Return whether ``values`` follow neither from a numbered choice, nor from a parabola or a power law."""
    columns = np.array([[case.parameters[name] for case in cases] for name in parameters]).reshape(-1, len(cases))
    for column in columns:
        choices = set(column)
        if len(choices) < len(cases) and not any(_varies(values[column == choice]) for choice in choices):
            return False
    standard = (columns - columns.mean(axis=1, keepdims=True)) / (columns.std(axis=1, keepdims=True) + 1e-300)
    fits = [(np.vstack([standard, standard**2]), values)]
    if (values > 0).all():
        fits.append((np.vstack([np.log(columns[(columns > 0).all(axis=1)]), standard]), np.log(values)))
    for inputs, target in fits:
        design = np.vstack([np.ones(len(cases)), inputs]).T
        residual = target - design @ np.linalg.lstsq(design, target, rcond=None)[0]
        if len(cases) < design.shape[1] + _SPARE_CASES or residual.var() < _UNEXPLAINED * target.var():
            return False
    return True
