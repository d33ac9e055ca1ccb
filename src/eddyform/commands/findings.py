"""What ``eddyform inspect`` has to say about a file or folder, in words and in a picture."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from eddyform.core.errors import listed
from eddyform.plots.fields import draw_fields
from eddyform.plots.particles import ParticleComparison
from eddyform.sources.particle_survey import ParticleSurvey
from eddyform.sources.source import Source
from eddyform.sources.survey import CaseSummary, Pooled, disagreements, pool, survey

_MOST_PANELS = 12


@dataclass(frozen=True, kw_only=True)
class Findings:
    """``draw`` is None where nothing is sound enough to be drawn."""

    lines: Sequence[str]
    problems: Sequence[str]
    warnings: Sequence[str] = ()
    draw: Callable[[], Image.Image] | None = None


def examine_source(source: Source, kind: str) -> Findings:
    summaries = survey(source, source.cases, None)
    pooled = pool(summaries)
    lines = _table([("format", kind), *_sizes(source, summaries, pooled)])
    lines += ["", *_fields(source, pooled)] if source.channels else ["", "no fields: only a geometry"]
    lines += ["", *_parameters(pooled)] if pooled.parameters else []
    sound = next((case for case in summaries if not case.problems and 1 <= len(case.lower) <= 3), None)
    of_regions: list[CaseSummary] = []
    for name, region in source.regions.items():
        of_regions += (own := survey(region, source.cases, None))
        lines += ["", f"region {name}: {_span(case.points for case in own if case.points)} points"]
        lines += _fields(region, pool(own)) if region.channels else []
    return Findings(
        lines=lines,
        problems=[
            *(problem for case in (*summaries, *of_regions) for problem in case.problems),
            *disagreements(source, summaries),
        ],
        warnings=[*(warning for case in summaries for warning in case.warnings), *_mixed_steps(source, summaries)],
        draw=None if sound is None else partial(_draw_case, source, sound),
    )


def examine_particles(folder: Path) -> Findings:
    found = ParticleSurvey(folder)
    trajectories, metadata = found.trajectories, found.metadata
    splits = [trajectory.split for trajectory in trajectories]
    rows = [
        ("format", "lagrangebench"),
        ("trajectories", ", ".join(f"{splits.count(split)} {split}" for split in dict.fromkeys(splits)) or "none"),
        ("frames", _span(trajectory.frames for trajectory in trajectories)),
        ("particles", f"{_span(trajectory.particles for trajectory in trajectories)} in {len(found.bounds)}D"),
        ("types", ", ".join(map(str, sorted({kind for trajectory in trajectories for kind in trajectory.types})))),
        ("bounds", _box(*found.bounds.T)),
        ("periodic", ", ".join(axis for axis, wraps in zip("xyz", found.periodic, strict=False) if wraps) or "no"),
    ]
    keys = ("dx", "dt", "write_every", "default_connectivity_radius", "vel_mean", "vel_std", "acc_mean", "acc_std")
    stated = [(key, ", ".join(map(_number, np.ravel(metadata[key])))) for key in keys if key in metadata]
    draw = partial(_draw_particles, found) if trajectories and len(found.bounds) in (2, 3) else None
    return Findings(lines=[*_table(rows), "", *_table(stated)], problems=found.problems, draw=draw)


def _sizes(source: Source, summaries: Sequence[CaseSummary], pooled: Pooled) -> list[tuple[str, str]]:
    rows = [("cases", f"{len(summaries)}: {listed(source.cases, 4)}")]
    if source.splits:
        rows.append(("splits", ", ".join(f"{len(cases)} {split}" for split, cases in source.splits.items())))
    frames = _span(case.frames for case in summaries if case.frames)
    for name, region in source.regions.items():
        rows.append(
            (f"region {name}", f"{region.role}, with {listed(each.name for each in region.fields) or 'no fields'}")
        )
    rows.append(("frames", "1 (steady)" if frames == "1" else frames))
    if steps := [case.time_step for case in summaries if case.time_step is not None]:
        rows.append(("time step", _span(steps)))
    if pooled.points:
        rows.append(("points", f"{_span(case.points for case in summaries if case.points)} in {len(pooled.lower)}D"))
        if grids := [" x ".join(map(str, case.grid)) for case in summaries if case.grid]:
            share = f" (in {len(grids)} of the cases)" if len(grids) < len(summaries) else ""
            rows.append(("grid", listed(dict.fromkeys(grids), 4) + share))
        rows += [("bounds", _box(pooled.lower, pooled.upper)), ("spacing", f"{pooled.spacing:.3g}")]
    return rows


def _fields(source: Source, pooled: Pooled) -> list[str]:
    owners = {channel: field for field in source.fields for channel in field.channels}
    rows = [("field", "minimum", "maximum", "mean", "std", "")]
    for name, *numbers in zip(source.channels, pooled.minimum, pooled.maximum, pooled.mean, pooled.std, strict=True):
        notes = [field.type] if (field := owners[name]).is_type_stated else []
        rows.append((name, *_statistics(*numbers), ", ".join([*notes, "static"] if field.is_static else notes)))
    return _table(rows)


def _parameters(pooled: Pooled) -> list[str]:
    rows = [(name, *_statistics(low, high, mean, std)) for name, (mean, std, low, high) in pooled.parameters.items()]
    return _table([("parameter", "minimum", "maximum", "mean", "std"), *rows])


def _statistics(low: float, high: float, mean: float, std: float) -> tuple[str, str, str, str]:
    if np.isnan(mean):
        return "-", "-", "-", "-"
    # Enough digits to show a small range around a large value.
    digits = 4 + (int(np.log10(max(abs(mean) / (high - low), 1))) if high > low else 2)
    return f"{low:.{digits}g}", f"{high:.{digits}g}", f"{mean:.{digits}g}", f"{std:.4g}" if high > low else "constant"


def _mixed_steps(source: Source, summaries: Sequence[CaseSummary]) -> list[str]:
    steps = sorted((case.time_step, case.name) for case in summaries if case.time_step is not None)
    if not steps or steps[-1][0] <= 1.01 * steps[0][0]:
        return []
    ends = " to ".join(f"{step:g} in {name}" for step, name in (steps[0], steps[-1]))
    return [f"{source.origin}: the time step ranges from {ends}. A model takes all steps as equal."]


def _draw_case(source: Source, case: CaseSummary) -> Image.Image:
    positions, values = source.positions(case.name).double(), source.frame(case.name, case.frames - 1).double()
    panels = dict(zip(source.channels[:_MOST_PANELS], values.numpy().T, strict=False))
    caption = case.name + (f", frame {case.frames - 1}" if case.frames > 1 else "")
    caption += f", {len(panels)} of {len(source.channels)} fields" if len(panels) < len(source.channels) else ""
    return draw_fields(positions.numpy(), panels or {"x": positions[:, 0].numpy()}, {}, caption)


def _draw_particles(found: ParticleSurvey) -> Image.Image:
    trajectory = found.trajectories[0]
    steps = sorted({min(1, trajectory.frames - 1), trajectory.frames // 2, trajectory.frames - 1})
    states = {step: found.state(trajectory, step) for step in steps}
    top = max(float(speed.max()) for _, speed, _ in states.values())
    panels = {f"frame {step}": (positions, speed) for step, (positions, speed, _) in states.items()}
    caption = f"{trajectory.split} {trajectory.name}: distance moved per frame"
    return ParticleComparison(found.bounds, 400, top).draw_states(panels, states[steps[0]][2] != 0, caption)


def _number(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _span(values: Iterable[float]) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(map(_number, ordered[:1] + ordered[-1:]))) or "unknown"


def _box(lower: Iterable[float], upper: Iterable[float]) -> str:
    return " x ".join(f"[{low:.5g}, {high:.5g}]" for low, high in zip(lower, upper, strict=True))


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
