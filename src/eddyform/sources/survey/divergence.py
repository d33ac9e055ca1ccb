"""Cases whose solver has blown up or stopped early, or whose totals are on another scale, as the other cases show."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.sources.source import Source
from eddyform.sources.survey.case_summary import DEPTH, WEDGE_ANGLE, CaseSummary
from eddyform.sources.survey.odd_cases import odd_settings, out_of_proportion

_FEWEST_SOUND = 3
_GAP = math.log(100)  # between a field's range in a diverged case and in every sound one
_HIGHEST_POWER = 4  # of a setting in a field, as of a beam's length in its deflection
_UNTRIED_SETTING = math.log(10)  # what a setting counts as that has one value in all sound cases, and another here
_MOST_CASES_FITTED = 300
_EARLY = math.log(3)  # between the iterations of a case that stopped early and the lower quartile of all
_FEWEST_ITERATIONS = 30  # smaller numbers may count load steps


def diverged_cases(source: Source, summaries: Sequence[CaseSummary]) -> dict[str, str]:
    """Return a message for each case in which a field is far larger than its settings and the other cases allow.

    So does one that stopped early or is odd in another way. ``summaries`` are of the whole study. No file is read.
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
    outliers = {name: _far_too_large(sizes, np.hstack(settings)) for name, sizes in ranges.items()}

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
    inputs = np.hstack(settings)
    messages = dict([*odd_settings(cases, inputs), *_unlike_the_rest(cases, inputs)]) | messages
    messages |= dict(out_of_proportion(cases))
    remedy = "Solve it again or move it away. A run uses it only if the dataset names it under cases."
    names = [case.name for case in cases if case.name in messages]
    return {name: f"{source.origin}: {name} {messages[name]}, which nothing explains. {remedy}" for name in names}


def _unlike_the_rest(cases: Sequence[CaseSummary], settings: Doubles) -> Iterator[tuple[str, str]]:
    """Yield the name and the fault of each case that has far fewer iterations than most, or another thickness."""
    ends = np.array([case.steady_time or 0 for case in cases])
    if ends.min() > 0 and not (ends % 1).any() and np.median(ends) >= _FEWEST_ITERATIONS:
        levels = _without_power_laws(np.log(ends), settings)
        low, high = np.quantile(levels, [0.25, 0.75])
        for row in np.flatnonzero(levels < low - max(_EARLY, 2 * (high - low))).tolist():
            yield cases[row].name, f"seems to have stopped early, at {ends[row]:g} where {np.median(ends):g} is usual"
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
