"""What ``eddyform inspect`` finds in a file or folder: facts, faults and something to draw."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from eddyform.core.errors import DataError, UserError, listed
from eddyform.core.large import thinned_rows
from eddyform.datasets.checks.study import check_study
from eddyform.datasets.fitting.misstated_shapes import misstated_shapes
from eddyform.fields.types import MESH_DISPLACEMENT
from eddyform.geometry.mesh import mesh_to_draw
from eddyform.plots.fields import draw_fields
from eddyform.plots.mesh_views import view_of
from eddyform.plots.particles import ParticleComparison
from eddyform.plots.view import Array
from eddyform.sources.layout import Layout
from eddyform.sources.opening import detect_format, open_source
from eddyform.sources.parameters.result_names import NAMED_LIKE_A_RESULT
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import SurveyedRegion, disagreements, survey_with_regions
from eddyform.sources.survey.odd_cases import diverged_cases
from eddyform.sources.survey.particles import ParticleSurvey
from eddyform.study.facts import Facts, particle_facts, source_facts

_MOST_PANELS, _MOST_BARE_POINTS = 12, 250_000


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What ``inspect`` reports. ``draw`` is None if no case is sound enough to be drawn."""

    facts: Facts
    problems: Sequence[str]
    warnings: Sequence[str] = ()
    draw: Callable[[], Image.Image] | None = None


def examine(path: Path, layout: Layout | None) -> Findings:
    """Read all of the data. Raise only if it cannot be opened, and list every other problem."""
    kind = detect_format(path, layout)
    if kind != "lagrangebench":
        return examine_source(open_source(path, layout), kind, (layout or Layout()).regions or ())
    survey = ParticleSurvey(path)
    draw = partial(_draw_particles, survey) if survey.trajectories and len(survey.bounds) in (2, 3) else None
    return Findings(facts=particle_facts(survey), problems=survey.problems, draw=draw)


def examine_source(source: Source, kind: str, named_regions: Collection[str] = ()) -> Findings:
    """Examine all cases. A fault in a region other than the main one or the ``named_regions`` is only a warning."""
    summaries, regions = survey_with_regions(source)
    results, result_problems = _results(source)
    region_summaries = {name: region.summaries for name, region in regions.items() if region.summaries}
    doubts = check_study(source, summaries, source.splits or {}, regions=region_summaries)
    sound = next((case for case in summaries if not case.problems and 1 <= len(case.lower) <= 3), None)
    diverged = diverged_cases(source, summaries)
    problems = [
        *(problem for case in summaries for problem in case.problems),
        *(problem for name, region in regions.items() if name in named_regions for problem in region.problems),
        *disagreements(source, summaries),
        *diverged.values(),
        *misstated_shapes(source, [case for case in summaries if case.name not in diverged]),
        *result_problems,
        *doubts.leaks,
    ]
    warnings = _lacking_regions(source, regions)
    for name, region in regions.items():
        if region.problems and name not in named_regions:
            fault = region.problems[0] + (f" (and {len(region.problems) - 1} more)" if region.problems[1:] else "")
            warnings.append(f"the region {name} has a fault, which matters only if a model reads it: {fault}")
    for name in doubts.results:
        remedy = "If it is one, move it to results.csv."
        warnings.append(f"{source.origin}: the parameter {name} {NAMED_LIKE_A_RESULT}. {remedy}")
    return Findings(
        facts=source_facts(source, summaries, regions, results) | {"format": kind},
        problems=problems,
        warnings=[*warnings, *doubts.warnings],
        draw=None if sound is None else partial(draw_case, source, sound.name),
    )


def _results(source: Source) -> tuple[list[dict[str, float]], list[str]]:
    """Return the results of each case, and the reasons why some cannot be read."""
    results, problems = [], []
    for case in source.cases:
        try:
            results.append(source.results(case))
        except DataError as error:
            problems.append(str(error))
    return results, list(dict.fromkeys(problems))


def _lacking_regions(source: Source, regions: Mapping[str, SurveyedRegion]) -> list[str]:
    by_cases = defaultdict(list)
    for name, region in regions.items():
        if region.lacking:
            by_cases[tuple(region.lacking)].append(name)
    gaps = "; ".join(f"no {listed(names, 4)} in {listed(cases, 4)}" for cases, names in by_cases.items())
    return [f"{source.origin}: some cases lack a region, so a model cannot read it: {gaps}."] if gaps else []


def _draw_particles(survey: ParticleSurvey) -> Image.Image:
    trajectory = survey.trajectories[0]
    steps = sorted({min(1, trajectory.frames - 1), trajectory.frames // 2, trajectory.frames - 1})
    states = {step: survey.state(trajectory, step) for step in steps}
    top_speed = max(float(speed.max()) for _, speed, _ in states.values())
    panels = {f"frame {step}": (positions, speed) for step, (positions, speed, _) in states.items()}
    caption = f"{trajectory.split} {trajectory.name}: distance moved per frame"
    return ParticleComparison(survey.bounds, 400, top_speed).draw_states(panels, states[steps[0]][2] != 0, caption)


def draw_case(source: Source, case: str) -> Image.Image:
    """Draw a panel for each of the first channels. A bare geometry is coloured by its first coordinate."""
    last = source.num_frames(case) - 1
    mesh = mesh_to_draw(partial(source.mesh, case))
    stored = (source.positions(case), source.frame(case, last))
    # Cells need all of their values. Bare points only have to outnumber the pixels.
    rows = thinned_rows(len(stored[0]), _MOST_BARE_POINTS) if mesh is None else slice(None)
    positions, values = (table[rows].double().numpy() for table in stored)
    units = {channel: source.units.fields.get(field.name) for field in source.fields for channel in field.channels}
    panels = {
        _title(channel, units[channel]): column
        for channel, column in zip(source.channels[:_MOST_PANELS], values.T, strict=False)
    }
    caption = case + (f", frame {last}" if last else "")
    if len(panels) < len(source.channels):
        caption += f", {len(panels)} of {len(source.channels)} fields"
    moves = _displacement(source, values, positions.shape[1])
    view = view_of(positions, mesh, walls=_wall_points(source, case, positions.shape[1]), displacement=moves)
    panels = panels or {_title("x", source.units.length): positions[:, 0]}
    return draw_fields(positions if moves is None else positions + moves, panels, {}, caption, view)


def _title(name: str, unit: str | None) -> str:
    return f"{name} [{unit}]" if unit else name


def _displacement(source: Source, values: Array, ndim: int) -> Array | None:
    """Return how far [N, D] the mesh has moved in the frame ``values`` [N, C]."""
    moves = values[:, [source.channels.index(channel) for channel in source.vectors.get(MESH_DISPLACEMENT, ())]]
    return moves if moves.shape[1] == ndim and moves.any() and np.isfinite(moves).all() else None


def _wall_points(source: Source, case: str, ndim: int) -> Array | None:
    """Return the corners [W, D] of the walls' cells, or their points where they have no cells."""
    walls = []
    for name in source.regions:
        # A region that cannot be read is for the checks to report.
        with suppress(UserError):
            region = source.regions[name]
            if region.role == "wall":
                mesh = mesh_to_draw(partial(region.mesh, case))
                points = region.positions(case) if mesh is None else mesh.dataset.points[:, list(mesh.axes)]
                walls.append(np.asarray(points, dtype=np.float64))
    usable = [points for points in walls if points.shape[1] == ndim and len(points) and np.isfinite(points).all()]
    return np.concatenate(usable) if usable else None
