"""What a source holds, as plain values. ``inspect --json`` prints them, and ``fact_sheet`` puts them into tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from eddyform.fields.moments import Spread
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, Pooled, SurveyedRegion, figures_of, pool
from eddyform.sources.survey.particles import ParticleSurvey

Facts = dict[str, Any]

_PARTICLE_SCALES = ("dx", "dt", "write_every", "default_connectivity_radius")
_PARTICLE_KEYS = (*_PARTICLE_SCALES, "vel_mean", "vel_std", "acc_mean", "acc_std")


def no_facts() -> Facts:
    """Return every key, with the value that it has where nothing could be read."""
    return {
        "format": None,
        "cases": 0,
        "case_names": [],
        "splits": None,
        "frames": [0, 0],
        "time_step": None,
        "times": None,
        "points": [0, 0],
        "dimensions": 0,
        "grids": {},
        "bounds": [],
        "spacing": None,
        "units": {"length": None, "time": None, "fields": {}, "parameters": {}},
        "fields": {},
        "field_details": {},
        "parameters": {},
        "changing_parameters": [],
        "results": {},
        "regions": [],
        "region_details": {},
        "particles": None,
    }


def source_facts(
    source: Source,
    summaries: Sequence[CaseSummary],
    regions: Mapping[str, SurveyedRegion],
    results: Sequence[Mapping[str, float]],
) -> Facts:
    pooled = pool(summaries)
    fields = _channels(source, pooled)
    details = {name: _region(region.source, region.summaries) for name, region in regions.items()}
    # Carrying values between points and cells averages their extremes away.
    unchanged = details.get("cells", {}).get("fields", {}) | details.get("points", {}).get("fields", {})
    for field in source.fields:
        if field.is_carried:
            fields |= {channel: unchanged[channel] for channel in field.channels if channel in unchanged}
    if source.name is not None and source.name not in details:
        details = {source.name: _region(source, summaries) | {"fields": fields, "is_main": True}} | details
    grids = [" x ".join(map(str, case.grid)) for case in summaries if case.grid]
    return no_facts() | {
        "cases": len(summaries),
        "case_names": list(source.cases),
        "splits": {split: list(cases) for split, cases in source.splits.items()} if source.splits else None,
        "frames": _ends(case.frames for case in summaries if case.frames) or [0, 0],
        "time_step": _ends(case.time_step for case in summaries if case.time_step is not None),
        "times": _ends(time for case in summaries for time in case.time_range or ()),
        "points": _points(summaries),
        "dimensions": len(pooled.lower),
        "grids": {grid: grids.count(grid) for grid in dict.fromkeys(grids)},
        "bounds": [list(ends) for ends in zip(pooled.lower, pooled.upper, strict=True)],
        "spacing": pooled.spacing,
        "units": vars(source.units),
        "fields": fields,
        "field_details": _field_details(source),
        "parameters": {name: _figures(*row) for name, row in pooled.parameters.items()},
        "changing_parameters": list(pooled.changing),
        "results": _results(results),
        "regions": list(details),
        "region_details": details,
    }


def particle_facts(survey: ParticleSurvey) -> Facts:
    trajectories = survey.trajectories
    names = [f"{trajectory.split}_{trajectory.name}" for trajectory in trajectories]
    splits: dict[str, list[str]] = {}
    for name, trajectory in zip(names, trajectories, strict=True):
        splits.setdefault(trajectory.split, []).append(name)
    return no_facts() | {
        "format": "lagrangebench",
        "cases": len(trajectories),
        "case_names": names,
        "splits": splits,
        "frames": _ends(trajectory.frames for trajectory in trajectories) or [0, 0],
        "points": _ends(trajectory.particles for trajectory in trajectories) or [0, 0],
        "dimensions": len(survey.bounds),
        "bounds": survey.bounds.tolist(),
        "particles": {
            "types": sorted({kind for trajectory in trajectories for kind in trajectory.types}),
            "periodic": survey.periodic.tolist(),
            "metadata": {key: survey.metadata[key] for key in _PARTICLE_KEYS if key in survey.metadata},
        },
    }


def _region(source: Source | None, summaries: Sequence[CaseSummary]) -> Facts:
    return {
        "is_main": False,
        "role": source.role if source else None,
        "kind": source.kind if source else None,
        "cases": len(summaries),
        "points": _points(summaries),
        "fields": _channels(source, pool(summaries)) if source and summaries else {},
        "field_details": _field_details(source) if source else {},
    }


def _field_details(source: Source) -> Facts:
    details = {}
    for field in source.fields:
        stated = {key: getattr(field, key) for key in ("type", "is_type_stated", "is_static", "is_carried")}
        details[field.name] = {"channels": list(field.channels), **stated, "unit": source.units.fields.get(field.name)}
    return details


def _channels(source: Source, pooled: Pooled) -> Facts:
    rows = zip(source.channels, pooled.mean, pooled.std, pooled.minimum, pooled.maximum, strict=True)
    return {name: _figures(*numbers) for name, *numbers in rows}


def _results(results: Sequence[Mapping[str, float]]) -> Facts:
    names = list(dict.fromkeys(name for row in results for name in row))
    if not names:
        return {}
    spread = Spread.of(np.array([[row.get(name, np.nan) for name in names] for row in results], dtype=np.float64))
    return {name: _figures(*row) for name, row in zip(names, figures_of(spread), strict=True)}


def _figures(mean: float, scale: float, low: float, high: float) -> dict[str, float]:
    # A constant field has the scale 1, which is not its deviation. No true deviation exceeds half the range.
    return {"min": low, "max": high, "mean": mean, "std": float(np.minimum(scale, (high - low) / 2))}


def _points(summaries: Sequence[CaseSummary]) -> list[float]:
    return _ends(case.points for case in summaries if case.points) or [0, 0]


def _ends(values: Iterable[float]) -> list[float] | None:
    ordered = sorted(values)
    return [ordered[0], ordered[-1]] if ordered else None
