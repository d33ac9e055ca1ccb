"""The sizes, ranges, statistics and faults of a whole source, cached case by case."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from eddyform.core.errors import DataError, listed
from eddyform.core.large import announced
from eddyform.fields.moments import Spread
from eddyform.files.cache_file import digest, read_cache, write_cache
from eddyform.sources.source import MissingRegion, Source
from eddyform.sources.survey.case_content import Content
from eddyform.sources.survey.case_summary import CaseSummary, how_to_equal_steps, summarize

__all__ = ["CaseSummary", "Pooled", "disagreements", "pool", "sound_cases", "survey"]

FORMAT_VERSION = 26
_SECONDS_PER_SAVE = 60.0
_PROBLEMS_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class Pooled:
    """Several cases together, in physical units.

    Attributes:
        lower: [D] the box around all cases, with ``upper``.
        mean: [C] over all points of all frames, as are ``std``, ``minimum`` and ``maximum``.
        std: 1 for a constant channel, so that it can always be divided by.
        parameters: (mean, std, minimum, maximum) over the cases. The std of a constant one is 1 too.
        changing: The parameters that change within a case. Their figures are over all frames of all cases.
        spacing: The median over the cases, as is ``points``.
    """

    lower: tuple[float, ...]
    upper: tuple[float, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    minimum: tuple[float, ...]
    maximum: tuple[float, ...]
    parameters: Mapping[str, tuple[float, float, float, float]]
    changing: tuple[str, ...] = ()
    spacing: float
    points: int


@dataclass(kw_only=True)
class SurveyedRegion:
    """One further region, whose ``source`` is None if it cannot be opened. The cases ``lacking`` it have no summary."""

    source: Source | None
    summaries: list[CaseSummary] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def add(self, case: str) -> None:
        if self.source is None:
            return
        try:
            self.source.positions(case)
        except MissingRegion:
            self.lacking.append(case)
        except DataError as error:
            self.problems.append(f"cannot read the positions of {case}: {error}")
        else:
            self.summaries.append(summarize(self.source, case))
            self.problems += self.summaries[-1].problems


def survey(source: Source, cases: Sequence[str], cache: Path | None) -> list[CaseSummary]:
    """Return a summary of each case. Summaries in the folder ``cache`` serve until the files of their case change."""
    return survey_together([source], cases, cache)[0]


def survey_together(regions: Sequence[Source], cases: Sequence[str], cache: Path | None) -> list[list[CaseSummary]]:
    """Survey several ``regions`` case by case, since a reader keeps the regions of one case only."""
    if not regions:
        return []
    caches = [_SummaryCache(region, cache) for region in regions]
    try:
        surveyed = announced(cases, f"surveying {regions[0].origin}", "cases")
        by_case = [[region_cache.summary(case) for region_cache in caches] for case in surveyed]
    finally:
        for region_cache in caches:
            region_cache.save()
    return [[summaries[number] for summaries in by_case] for number in range(len(regions))]


def survey_with_regions(source: Source) -> tuple[list[CaseSummary], dict[str, SurveyedRegion]]:
    """Return the summaries of the main region, and the further regions by name."""
    summaries, regions = [], {}
    for name in source.regions:
        try:
            regions[name] = SurveyedRegion(source=source.regions[name])
        except DataError as error:
            regions[name] = SurveyedRegion(source=None, problems=[str(error)])
    # Case by case, because a reader keeps the regions of one case only.
    for case in announced(source.cases, f"surveying {source.origin}", "cases"):
        summaries.append(summarize(source, case))
        if summaries[-1].points:  # or else each region would repeat why the case cannot be read
            for region in regions.values():
                region.add(case)
    return summaries, regions


def sound_cases(source: Source, cases: Sequence[str], cache: Path | None) -> list[CaseSummary]:
    """Return the summaries of ``cases``, or raise DataError if something is wrong with any of them."""
    return require_sound(source, survey(source, cases, cache))


def require_sound(source: Source, summaries: list[CaseSummary]) -> list[CaseSummary]:
    """Return the ``summaries`` of ``source``, or raise DataError with what is wrong with them."""
    problems = [problem for summary in summaries for problem in summary.problems] + disagreements(source, summaries)
    if problems:
        if (unshown := len(problems) - _PROBLEMS_SHOWN) > 0:
            problems = [*problems[:_PROBLEMS_SHOWN], f"and {unshown} more, which eddyform inspect lists"]
        raise DataError("\n  ".join(problems))
    return summaries


def pool(summaries: Sequence[CaseSummary]) -> Pooled:
    """Combine the summaries, without what could not be read and without the bounds of cases of another dimension."""
    if not summaries:
        raise DataError("there are no cases to take statistics from. Check the splits.")
    values = Spread.merged([_spread(summary) for summary in summaries])
    placed = [summary for summary in summaries if summary.points] or summaries
    dimension = Counter(len(summary.lower) for summary in placed).most_common(1)[0][0]
    placed = [summary for summary in placed if len(summary.lower) == dimension]
    names = list(dict.fromkeys(name for summary in summaries for name in summary.parameters))
    given = Spread.of(np.array([[summary.parameters.get(name, np.nan) for name in names] for summary in summaries]))
    parameters = dict(zip(names, figures_of(given), strict=True))
    changing = tuple(name for name in names if any(name in summary.schedules for summary in summaries))
    for name in changing:
        series = [case.schedules.get(name) or [case.parameters.get(name, np.nan)] * case.frames for case in summaries]
        (parameters[name],) = figures_of(Spread.of(np.concatenate(series)[:, None]))
    return Pooled(
        lower=tuple(np.fmin.reduce([summary.lower for summary in placed]).tolist()),
        upper=tuple(np.fmax.reduce([summary.upper for summary in placed]).tolist()),
        mean=tuple(values.mean.tolist()),
        std=tuple(values.scale.tolist()),
        minimum=tuple(values.minimum.tolist()),
        maximum=tuple(values.maximum.tolist()),
        parameters=parameters,
        changing=changing,
        spacing=float(np.median([summary.spacing for summary in placed])),
        points=round(float(np.median([summary.points for summary in placed]))),
    )


def disagreements(source: Source, summaries: Sequence[CaseSummary]) -> list[str]:
    """Return why one model cannot learn these cases, though each may be sound. Unreadable parts are ignored."""
    traits: dict[str, Callable[[CaseSummary], str | None]] = {
        "differ in dimension": lambda case: f"{len(case.lower)}D" if case.points else None,
        "differ in their parameters": lambda case: (
            ", ".join(sorted(case.parameters)) or (None if case.problems else "none")
        ),
        "mix steady and transient": lambda case: {0: None, 1: "one frame"}.get(case.frames, "several frames"),
    }
    messages = []
    for difference, trait in traits.items():
        groups = defaultdict(list)
        for summary in summaries:
            if (value := trait(summary)) is not None:
                groups[value].append(summary.name)
        if len(groups) > 1:
            sides = "; ".join(f"{value} in {listed(names, 4)}" for value, names in groups.items())
            messages.append(f"{source.origin}: the cases {difference}: {sides}. Repair the odd ones or move them away.")
    ends = {case.name: case.steady_time for case in summaries if case.steady_time is not None}
    if (unsolved := [name for name, time in ends.items() if time == 0]) and max(ends.values()) > 0:
        problem = f"only the initial state at time 0 is in {listed(unsolved, 4)}, but the other cases have been solved"
        messages.append(f"{source.origin}: {problem}. Solve what is missing, or move it away.")
    return messages + _unequal_steps(source, summaries)


def _unequal_steps(source: Source, summaries: Sequence[CaseSummary]) -> list[str]:
    """Compare the mean steps of the cases, in which the rounding of the times hardly shows."""
    sound = [case for case in summaries if not case.problems]
    steps = sorted((np.ptp(case.time_range) / (case.frames - 1), case.name) for case in sound if case.time_range)
    if not steps or steps[-1][0] <= 1.01 * steps[0][0]:
        return []
    ends = " to ".join(f"{step:g} in {name}" for step, name in (steps[0], steps[-1]))
    remedy = how_to_equal_steps(steps[-1][0], all(float(step).is_integer() for step, _ in steps))
    return [f"{source.origin}: the time step ranges from {ends}. {remedy}"]


def figures_of(spread: Spread) -> list[tuple[float, float, float, float]]:
    """Return the mean, the scale, the minimum and the maximum of each column."""
    return [tuple(row) for row in np.column_stack([spread.mean, spread.scale, spread.minimum, spread.maximum]).tolist()]


def _spread(case: CaseSummary) -> Spread:
    mean, variance, minimum, maximum = np.array([case.mean, case.variance, case.minimum, case.maximum])
    return Spread(np.isfinite(mean) * float(max(case.points, 1) * case.frames), mean, variance, minimum, maximum)


def _with_tuples(stored: Any) -> Any:
    """Restore the tuples that JSON has turned into lists."""
    if isinstance(stored, dict):
        return {key: _with_tuples(value) for key, value in stored.items()}
    return tuple(stored) if isinstance(stored, list) else stored


class _SummaryCache:
    """The summaries of a source in one file, because opening thousands would take longer than all the rest."""

    def __init__(self, source: Source, cache: Path | None) -> None:
        self._source = source
        traits = (source.origin, source.name, source.role, source.channels, source.accepts_fill_values)
        key = digest(repr((type(source).__name__, *traits)))
        self._file = None if cache is None else cache / f"survey_{key}.json"
        self._known = self._read()
        self._new: dict[str, Any] = {}
        self._saved_at = time.monotonic()

    def summary(self, case: str) -> CaseSummary:
        # Taken before the reading, so that a change during it is noticed next time.
        stamp = self._stamp(case)
        with suppress(KeyError, TypeError, AttributeError):  # the entry is absent or damaged
            if stamp is not None and self._known[case]["fingerprint"] == stamp:
                stored = _with_tuples(self._known[case]["summary"])
                return CaseSummary(**stored | {"content": Content(**stored["content"])})
        summary = summarize(self._source, case)
        # A problem may lie outside the files, as a lost mount or a missing permission does.
        if stamp is not None and not summary.problems:
            self._new[case] = {"fingerprint": stamp, "summary": asdict(summary)}
            if time.monotonic() - self._saved_at > _SECONDS_PER_SAVE:
                self.save()
        return summary

    def save(self) -> None:
        if self._file is not None and self._new:
            # Read again, because another run may have added other cases meanwhile.
            write_cache(self._file, FORMAT_VERSION, {"of": self._source.origin, "cases": self._read() | self._new})
            self._new, self._saved_at = {}, time.monotonic()

    def _read(self) -> dict[str, Any]:
        cases = None if self._file is None else read_cache(self._file, FORMAT_VERSION).get("cases")
        return cases if isinstance(cases, dict) else {}

    def _stamp(self, case: str) -> str | None:
        try:
            fingerprint = None if self._file is None else self._source.fingerprint(case)
        except (DataError, OSError):  # reading the case will name the cause
            return None
        return None if fingerprint is None else digest(fingerprint)
