"""Cases that the others show to be mistakes: diverged, stopped early, or odd in their settings, size or place."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from eddyform.fields.laws import EXACT, law_of_nearly_all
from eddyform.fields.moments import Doubles
from eddyform.sources.constant_names import (
    ENTRY,
    IN_STEP,
    LOG,
    MOVED,
    ON_A_SET,
    PLACE,
    SPREAD,
    leeway_of,
    list_of,
    lists_among,
    pooled_in_vain,
    shown,
    shown_value,
)
from eddyform.sources.deck_settings import comparable, job_of
from eddyform.sources.source import Source
from eddyform.sources.survey.case_summary import DEPTH, WEDGE_ANGLE, CaseSummary

ROUNDING_OF_A_SUM = 2e-4  # a total of nodal loads may have fewer than six digits
_ROUNDING_OF_A_TABLE = 5e-3  # which may have three digits
_CASES_PER_MISTAKE, _MOST_MISTAKES_OF_A_LAW = 6, 6
_FEWEST_FOR_A_GROUP = 8
_FEWEST_SOUND = 3
_GAP = math.log(100)  # between a field's range in a diverged case and in every sound one
_HIGHEST_POWER = 4  # of a setting in a field, as of a beam's length in its deflection
_UNTRIED_SETTING = math.log(10)  # what a setting counts as that has one value in all sound cases, and another here
_MOST_CASES_FITTED = 300
_EARLY = math.log(3)  # between the iterations of a case that stopped early and the lower quartile of all
_LATE = math.log(10)  # between those of a case that has not converged and the median
_ROUND = 50
_FEWEST_ITERATIONS = 30  # smaller numbers may count load steps


def completed(stated: Mapping[str, float], names: Collection[str]) -> dict[str, float]:
    """Return ``stated`` with 0 for each of the ``names`` that its files would list if the case had that setting."""
    lists = lists_among(stated)
    return {name: 0.0 for name in names if list_of(name) in lists} | dict(stated)


def stated_values(cases: Sequence[CaseSummary]) -> dict[str, np.ndarray]:
    """Return [N] the values of each constant in the ``cases``, with NaN where a case does not tell."""
    stated = [comparable(case.constants) for case in cases]
    names = list(dict.fromkeys(name for constants in stated for name in constants))
    names = [name for name in names if ON_A_SET not in name or all(name in constants for constants in stated)]
    rows = [completed(constants, names) for constants in stated]
    return {name: np.array([constants.get(name, np.nan) for constants in rows]) for name in names}


def varying_values(cases: Sequence[CaseSummary]) -> dict[str, Doubles]:
    """Return the value [M] of each parameter that differs between the cases, and within none of them."""
    columns = {name: np.array([case.parameters.get(name, np.nan) for case in cases]) for name in cases[0].parameters}
    changing = {name for case in cases for name in case.schedules}
    return {name: column for name, column in columns.items() if np.ptp(column) > 0 and name not in changing}


def _odd_settings(cases: Sequence[CaseSummary], inputs: Doubles) -> Iterator[tuple[str, str]]:
    """Yield the name and the fault of each case that breaks a constant or a tie which nearly all cases keep.

    ``inputs`` [cases, K] is what a model sees. An input that sets just those cases apart explains their setting.
    """
    has_schedules = any(case.schedules for case in cases)  # whose tables in the files may have any numbers
    jobs = np.array([job_of(case.name) for case in cases])
    settings, parameters = stated_values(cases), varying_values(cases)
    in_vain = set.intersection(*(pooled_in_vain(settings, completed(case.constants, settings)) for case in cases))
    for name, stated in settings.items():
        rows = np.flatnonzero(np.isfinite(stated))
        is_partial = len(rows) < len(cases) and not name.startswith(IN_STEP)
        if is_partial or name in in_vain or (has_schedules and ENTRY in name):
            continue
        values, seen = stated[rows], inputs[rows].T
        is_place, fits = name.endswith(PLACE), []
        leeway = leeway_of(name) if name.endswith(LOG) else MOVED
        for column in [np.ones(len(rows)), *(() if is_place else seen[seen.any(axis=1)])]:
            expected = column * np.median(values[column != 0] / column[column != 0])
            scale = leeway / _ROUNDING_OF_A_TABLE if is_place else np.abs(expected) + 1e-12
            errors = np.abs(values - expected) / scale
            fits.append((np.count_nonzero(errors > ROUNDING_OF_A_SUM), errors > _ROUNDING_OF_A_TABLE, expected))
        misfits, is_odd, expected = min(fits, key=lambda fit: fit[0])
        are_few = int(misfits) <= len(rows) // _CASES_PER_MISTAKE
        # Of several loads, now one is the greatest and now another, so only their mean follows one law.
        is_pooled = name.removesuffix(SPREAD) + SPREAD in settings
        if not (are_few or is_place or is_pooled):
            columns = {key: column[rows].astype(float) for key, column in parameters.items()}
            if broken := _broken_law(values, columns):
                are_few, (is_odd, expected) = True, broken
        if are_few and not any(_sets_apart(column, is_odd, jobs[rows]) for column in seen):
            for row in np.flatnonzero(is_odd).tolist():
                implied = shown_value(name, expected[row])
                yield cases[rows[row]].name, f"states {shown(name, values[row])} where the other cases imply {implied}"


def _broken_law(values: Doubles, parameters: Mapping[str, Doubles]) -> tuple[np.ndarray, Doubles] | None:
    """Return the cases that are far off a law which the others keep, such as a spin's square, and what it gives."""
    law = law_of_nearly_all(values, parameters, min(len(values) // _CASES_PER_MISTAKE, _MOST_MISTAKES_OF_A_LAW))
    if law is None:
        return None
    expected = law.at(parameters)
    errors = np.abs(values - expected) / (EXACT * np.ptp(expected))
    # A curve that the law only comes close to leaves it gradually.
    return None if ((errors > 2) & (errors < 10)).any() else (errors >= 10, expected)


def _sets_apart(column: Doubles, is_odd: np.ndarray, jobs: np.ndarray) -> bool:
    """Return whether the odd cases alone have their values in ``column``, which are 0 or among a few choices."""
    usual = column[~is_odd]
    uses = set(zip(jobs[~is_odd], usual, strict=True))  # The steps of one job repeat its parameters.
    is_choice = len(set(usual)) <= len(uses) / 2 or not column[is_odd].any()
    return is_choice and not np.isin(column[is_odd], usual).any()


def _out_of_proportion(cases: Sequence[CaseSummary]) -> Iterator[tuple[str, str]]:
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


def diverged_cases(source: Source, summaries: Sequence[CaseSummary]) -> dict[str, str]:
    """Return a message for each case in which a field is far larger than its settings and the other cases allow.

    A case that stopped early or is odd in another way gets one too. ``summaries`` cover the study. No file is read.
    """
    cases = [case for case in summaries if not case.problems]
    if len(cases) <= _FEWEST_SOUND:
        return {}
    lowest, highest = np.array([case.minimum for case in cases]), np.array([case.maximum for case in cases])
    settings = [_parameter_table(cases), np.array([[math.dist(case.lower, case.upper)] for case in cases])]
    ranges: dict[str, Doubles] = {}
    for field in source.fields:
        columns = [source.channels.index(channel) for channel in field.channels]
        if field.is_static or field.type in ("category", "mask"):
            settings.append(np.maximum(-lowest, highest)[:, columns])
        else:
            ranges[field.name] = (highest - lowest)[:, columns].max(axis=1)
    # A field that is uniform in most cases, as a plastic strain is, has no usual size.
    ranges = {name: sizes for name, sizes in ranges.items() if np.median(sizes) > 0}
    inputs = np.hstack(settings)
    outliers = {name: _far_too_large(sizes, inputs) for name, sizes in ranges.items()}

    messages: dict[str, str] = {}
    for name, rows in outliers.items():
        usual = np.delete(ranges[name], rows).max()
        for row in rows:
            # A fraction or a strain may rise from rounding noise to a true value, while the other fields stay calm.
            if ranges[name][row] <= 1 and not all(row in outlier_rows for outlier_rows in outliers.values()):
                continue
            messages.setdefault(
                cases[row].name,
                f"seems to have diverged: {name} spans {ranges[name][row]:.2g} in it and at most {usual:.2g} in the "
                "other cases",
            )
    messages = dict([*_odd_settings(cases, inputs), *_unlike_the_rest(cases, inputs)]) | messages
    messages |= dict(_out_of_proportion(cases))
    remedy = "Solve it again or move it away. If it is sound, give each dataset a list of its cases, and no split."
    names = [case.name for case in cases if case.name in messages]
    return {name: f"{source.origin}: {name} {messages[name]}, which nothing explains. {remedy}" for name in names}


def _unlike_the_rest(cases: Sequence[CaseSummary], settings: Doubles) -> Iterator[tuple[str, str]]:
    """Yield the name and the fault of each case with far fewer or more iterations, or another thickness."""
    ends = np.array([case.steady_time or 0 for case in cases])
    if ends.min() > 0 and not (ends % 1).any() and np.median(ends) >= _FEWEST_ITERATIONS:
        levels = _without_power_laws(np.log(ends), settings)
        low, high = np.quantile(levels, [0.25, 0.75])
        for row in np.flatnonzero(levels < low - max(_EARLY, 2 * (high - low))).tolist():
            yield cases[row].name, f"seems to have stopped early, at {ends[row]:g} where {np.median(ends):g} is usual"
        # The others stopped by their residuals, wherever that was. A round number is the limit of the iterations.
        are_at_a_limit = (ends % _ROUND == 0) & (levels > np.median(levels) + max(_LATE, 3 * (high - low)))
        for row in np.flatnonzero(are_at_a_limit).tolist() if np.mean(ends % _ROUND == 0) < 0.5 else ():
            usual = np.median(ends)
            yield cases[row].name, f"seems not to have converged: it ran up to {ends[row]:g} where {usual:g} is usual"
    for name in (DEPTH, WEDGE_ANGLE):
        values = np.array([case.constants.get(name, np.nan) for case in cases])
        is_odd = ~np.isclose(values, usual := np.median(values), rtol=0.01, atol=0)
        ratios = [values / column for column in settings.T if column.all()]
        if is_odd.mean() < 0.5 and not any(np.allclose(ratio, ratio[0], rtol=0.01, atol=0) for ratio in ratios):
            for row in np.flatnonzero(is_odd).tolist():
                yield cases[row].name, f"has {name} = {values[row]:g} where {usual:g} is usual"


def _parameter_table(cases: Sequence[CaseSummary]) -> Doubles:
    """Return [cases, parameters], with the value farthest from 0 of a parameter that changes in time."""
    shared = [name for name in cases[0].parameters if all(name in case.parameters for case in cases)]
    rows = [[max(case.schedules.get(name, [case.parameters[name]]), key=abs) for name in shared] for case in cases]
    return np.array(rows, dtype=np.float64)


def _far_too_large(sizes: Doubles, settings: Doubles) -> list[int]:
    """Return the rows of a minority whose ``sizes`` [cases] lie beyond a gap that their ``settings`` do not bridge."""
    rows = np.flatnonzero(sizes > 0)
    levels = _without_power_laws(np.log(sizes[rows]), settings[rows])
    order = np.argsort(levels)
    rows, levels = rows[order], levels[order]
    for first in range(max(len(rows) // 2 + 1, _FEWEST_SOUND), len(rows)):
        # Sizes that scatter over decades leave wide gaps among themselves.
        allowed = max(_GAP, 2 * (levels[first - 1] - levels[first // 4]))
        if levels[first] - levels[first - 1] <= allowed:
            continue
        sound = settings[rows[:first]]
        return [
            int(row)
            for row, level in zip(rows[first:], levels[first:], strict=True)
            if level - levels[first - 1] > allowed + _HIGHEST_POWER * _beyond(settings[row], sound)
        ]
    return []


def _without_power_laws(levels: Doubles, settings: Doubles) -> Doubles:
    """Take from the logarithms ``levels`` [cases] what clearly is a power of a setting that spans a decade or more."""
    for values in np.abs(settings).T:
        if values.min() > 0 and values.max() >= 10 * values.min():
            from scipy.stats import siegelslopes  # slow to import, and few studies need it

            logs = np.log(values)
            fitted = np.argsort(logs)[np.linspace(0, len(logs) - 1, min(len(logs), _MOST_CASES_FITTED)).astype(int)]
            rest = levels - siegelslopes(levels[fitted], logs[fitted]).slope * logs
            if _scatter(rest) < _scatter(levels) / 3:
                levels = rest
    return levels


def _scatter(values: Doubles) -> float:
    return float(np.median(np.abs(values - np.median(values))))


def _beyond(settings: Doubles, sound: Doubles) -> float:
    """Return the logarithm of the largest factor by which one of the ``settings`` leaves its range in ``sound``."""
    factors = [0.0]
    for value, sound_values in zip(settings, sound.T, strict=True):
        least, most = np.abs(sound_values).min(), np.abs(sound_values).max()
        if np.ptp(sound_values) == 0 and not math.isclose(value, sound_values[0], rel_tol=1e-3):
            factors.append(_UNTRIED_SETTING)
        if value != 0 and most > 0:
            factors.append(math.log(max(abs(value) / most, least / abs(value))))
    return max(factors)
