"""What one case holds and what is wrong with it, from one pass over its frames."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.core.large import announced
from eddyform.fields.moments import Floats, Spread
from eddyform.geometry.search.point_tree import median_spacing
from eddyform.geometry.surfaces.surface import depth_of
from eddyform.sources.memory import LruCache
from eddyform.sources.source import Source
from eddyform.sources.survey.case_content import Content, digest_of
from eddyform.sources.survey.fill_values import SMALLEST_FILL_VALUE, fill_value_in, fill_value_problem

T = TypeVar("T")

DEPTH, WEDGE_ANGLE = "the mesh's depth", "the wedge's angle"
_TOTALS = ("FlowRate", "is absolute")
_UNEVEN = 0.05  # of the time step; times are often written with few digits
_spacings: LruCache[float] = LruCache(4)


@dataclass(frozen=True, kw_only=True)
class CaseSummary:
    """One case in physical units. A case with problems has NaN or nothing for what could not be read.

    Attributes:
        lower: [D] the least coordinate along each axis, and ``upper`` the greatest.
        mean: [C] over all points and frames, as are ``variance``, ``minimum`` and ``maximum``.
        parameters: Their values at the first frame.
        constants: The settings that its files state, such as a density.
        schedules: The value at each frame, of the parameters that change within the case.
        time_step: The median time between frames, if the case is transient and its files have times.
        time_range: The times of the first and the last frame, where there is a ``time_step``.
        steady_time: The time or iteration of a case's only frame, if its files have one.
        spacing: The median distance from a point to its nearest neighbour. 0 if all points coincide.
        problems: Why the case cannot be used.
    """

    name: str
    points: int
    frames: int
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    mean: tuple[float, ...]
    variance: tuple[float, ...]
    minimum: tuple[float, ...]
    maximum: tuple[float, ...]
    parameters: Mapping[str, float]
    constants: Mapping[str, float] = field(default_factory=dict)
    schedules: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    grid: tuple[int, ...] | None
    time_step: float | None
    time_range: tuple[float, float] | None = None
    steady_time: float | None = None
    spacing: float
    content: Content = field(default_factory=Content)
    problems: tuple[str, ...] = ()


def summarize(source: Source, case: str) -> CaseSummary:
    """Summarize a case, holding one frame at a time. Bad data does not raise, but is listed in ``problems``."""
    reader = _CaseReader(source, case)
    frames = reader.attempt("the frames", source.num_frames)
    positions = reader.positions()
    box = Spread.of(positions)
    values = reader.values(frames, len(positions))
    parameters = reader.parameters()
    time_step = reader.time_step(frames or 0)
    grid = reader.attempt("the grid", source.grid)
    only_times = reader.attempt("the times", source.times) if frames == 1 else None
    # Cases on one mesh share its spacing, which takes longer to find than all the rest.
    mesh_key = positions.shape, reader.content.positions
    return CaseSummary(
        name=case,
        points=len(positions),
        frames=frames or 0,
        lower=tuple(box.minimum.tolist()),
        upper=tuple(box.maximum.tolist()),
        mean=tuple(values.mean.tolist()),
        variance=tuple(values.variance.tolist()),
        minimum=tuple(values.minimum.tolist()),
        maximum=tuple(values.maximum.tolist()),
        parameters=parameters,
        constants=reader.attempt("the settings", partial(settings_of_case, source)) or {},
        schedules=reader.schedules(parameters),
        grid=None if grid is None else tuple(map(int, grid)),
        time_step=time_step,
        time_range=reader.time_range,
        steady_time=float(only_times[0]) if only_times else None,
        content=reader.content,
        spacing=_spacings.get(mesh_key, lambda: median_spacing(_finite_rows(positions))),
        problems=tuple(reader.problems),
    )


class _CaseReader:
    """Reads the parts of a case, and goes on after a fault so that all faults are found at once."""

    def __init__(self, source: Source, case: str) -> None:
        self._source, self._case = source, case
        self._raised: set[str] = set()
        self._parameters_by_frame: dict[int, Mapping[str, float]] = {}
        self.content = Content()
        self.time_range: tuple[float, float] | None = None
        self.problems: list[str] = []

    def attempt(self, what: str, read: Callable[..., T], *arguments: int) -> T | None:
        try:
            return read(self._case, *arguments)
        except DataError as error:
            if str(error) not in self._raised:  # one damaged file fails every read
                self._raised.add(str(error))
                self.problems.append(f"cannot read {what} of {self._case}: {error}")
            return None

    def positions(self) -> Floats:
        """Return the positions [N, D], or [0, 0] if they cannot be read."""
        if (stored := self.attempt("the positions", self._source.positions)) is None:
            return np.empty((0, 0))
        positions = _as_floats(stored)
        self.content = Content(positions=digest_of(positions))
        if not len(positions):
            self._report(f"{self._case} has no points")
        if bad := len(positions) - len(_finite_rows(positions)):
            self._report(f"the positions of {self._case} hold NaN or infinity at {bad} of {len(positions)} points")
        return positions

    def values(self, frames: int | None, points: int) -> Spread:
        channels = self._source.channels
        whole = Spread.of(np.empty((0, len(channels))))
        faults: dict[str, list[int]] = defaultdict(list)
        not_finite: dict[str, Counter[str]] = defaultdict(Counter)
        fill_values: dict[str, float] = {}
        labels = [field.channels[0] for field in self._source.fields if field.type == "category"]
        accepted = channels if self._source.accepts_fill_values else labels
        if frames == 0:
            self._report(f"{self._case} has no frames")
        for step in announced(range(frames or 0), f"surveying {self._case}", "frames"):
            if (stored := self.attempt(f"frame {step}", self._source.frame, step)) is None:
                continue
            if (given := self.attempt("the parameters", self._source.parameters_at, step)) is not None:
                self._parameters_by_frame[step] = dict(given)
            values = _as_floats(stored)
            if values.shape[1:] != (len(channels),):
                faults[f"has the shape {values.shape}, but the fields are {', '.join(channels)}"].append(step)
                continue
            if points and len(values) != points:
                faults[f"has {len(values)} points, but the mesh has {points}"].append(step)
            spread = Spread.of(values)
            self.content = self.content.with_frame(values)
            lacking = zip(channels, len(values) - spread.count, strict=True)
            if bad := {name: int(count) for name, count in lacking if count}:
                fault = f"holds NaN or infinity in {', '.join(bad)}"
                faults[fault].append(step)
                not_finite[fault].update(bad)
            for column in np.flatnonzero(np.maximum(-spread.minimum, spread.maximum) >= SMALLEST_FILL_VALUE):
                if channels[column] not in (*accepted, *fill_values) and (value := fill_value_in(values[:, column])):
                    fill_values[channels[column]] = value
            whole = Spread.merged([whole, spread]) if step else spread
        for fault, steps in faults.items():
            where = f"{'each of the frames' if steps[1:] else 'frame'} {_as_ranges(steps)} of {self._case}"
            self._report(f"{where} {fault}{_how_many(not_finite[fault])}")
        for name, value in fill_values.items():
            self.problems.append(f"{self._source.origin}: {fill_value_problem(f'{name} of {self._case}', value)}")
        return whole

    def parameters(self) -> dict[str, float]:
        stored = self._parameters_by_frame.get(0)
        if stored is None:
            stored = self.attempt("the parameters", self._source.parameters) or {}
        for name, value in stored.items():
            if not math.isfinite(value):
                self._report(f"the parameter {name} of {self._case} is {value}")
        return {name: float(value) for name, value in stored.items()}

    def schedules(self, first: Mapping[str, float]) -> dict[str, tuple[float, ...]]:
        """Return the parameters that change, with their value at each frame. Call it after ``values``."""
        schedules = {}
        for name, start in first.items():
            if not math.isfinite(start):  # which has been reported already
                continue
            values = {step: float(given.get(name, math.nan)) for step, given in self._parameters_by_frame.items()}
            if bad := [step for step, value in values.items() if not math.isfinite(value)]:
                fault = f"is missing or not finite at frame {_as_ranges(bad)}"
                self._report(f"the parameter {name} of {self._case} {fault}")
            if any(value != start for value in values.values()):
                schedules[name] = tuple(values.values())
        return schedules

    def time_step(self, frames: int) -> float | None:
        if frames < 2 or (times := self.attempt("the times", self._source.times)) is None:
            return None
        if len(times) != frames:
            self._report(f"{self._case} has {len(times)} times for {frames} frames")
            return None
        steps = np.diff(np.asarray(times, dtype=np.float64))
        if (wrong := np.flatnonzero(~(np.isfinite(steps) & (steps > 0)))).size:
            at = int(wrong[0])
            self._report(f"frame {at + 1} of {self._case} has the time {times[at + 1]:g}, not later than {times[at]:g}")
            return None
        self.time_range = float(times[0]), float(times[-1])
        usual = float(np.median(steps))
        if not _are_even(steps):
            at = int(np.abs(steps - usual).argmax())
            problem = f"the time steps of {self._case} are unequal: {steps[at]:g} from frame {at} to {at + 1}"
            remedy = how_to_equal_steps(usual, all(float(time).is_integer() for time in times))
            if len(steps) > 2 and _are_even(steps[1:]):
                remedy = f"Leave out the first frame with layout.first_frame. {remedy}"
            self.problems.append(f"{self._source.origin}: {problem}, but {usual:g} in the median. {remedy}")
        return usual

    def _report(self, fault: str) -> None:
        self.problems.append(f"{self._source.origin}: {fault}. Repair or remove the case.")


def settings_of_case(source: Source, case: str, *, has_totals: bool | None = None) -> dict[str, float]:
    """Return the constants of a case, and its thickness if it ``has_totals``: by default, results or a total source.

    A model does not see the thickness of a plane mesh or a wedge, but a total such as a flow rate grows with it.
    """
    constants = source.constants(case)
    if has_totals is None:
        has_totals = bool(source.results(case)) or any(name.endswith(_TOTALS) for name in constants)
    if not has_totals or source.positions(case).shape[1] > 2 or not (mesh := source.mesh(case)) or not depth_of(mesh):
        return constants
    points = np.array(mesh.dataset.points, dtype=np.float64)
    across = np.delete(points, list(mesh.axes), axis=1)
    from_middle = np.abs(across - (across.min(axis=0) + across.max(axis=0)) / 2)
    if np.ptp(from_middle, axis=0).max() < 0.01 * from_middle.max():
        return constants | {DEPTH: float(f"{np.ptp(across, axis=0).prod():.4g}")}
    slopes = np.linalg.lstsq((points - points.mean(axis=0))[:, list(mesh.axes)], from_middle, rcond=None)[0]
    return constants | {WEDGE_ANGLE: float(f"{2 * np.degrees(np.arctan(np.linalg.norm(slopes))):.4g}")}


def how_to_equal_steps(step: float, are_times_whole: bool) -> str:
    """Return the remedy for unequal time steps."""
    remedy = f"A model learns one step. To interpolate the frames to it, write layout: {{time_step: {step:g}}}."
    if are_times_whole:
        remedy += " If these are the iterations of a steady solver, write layout: {first_frame: -1}."
    return remedy


def _are_even(steps: Floats) -> bool:
    """Tell whether all steps and times are as close to an even series as rounding explains."""
    offsets = steps - steps.mean()
    return bool(max(np.abs(offsets).max(), np.abs(offsets.cumsum()).max()) <= _UNEVEN * steps.mean())


def _how_many(counts: Mapping[str, int]) -> str:
    """Turn {"p": 3, "T": 1} into `` (3 and 1 values)``."""
    if not counts:
        return ""
    *first, last = counts.values()
    if first:
        return f" ({', '.join(map(str, first))} and {last} values)"
    return f" ({last} value{'s' if last > 1 else ''})"


def _as_ranges(steps: Sequence[int]) -> str:
    """Turn [1, 2, 3, 7] into ``1-3, 7``."""
    runs = [[step for _, step in run] for _, run in groupby(enumerate(steps), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _finite_rows(positions: Floats) -> Floats:
    return positions if np.isfinite(positions).all() else positions[np.isfinite(positions).all(axis=1)]


def _as_floats(stored: Tensor) -> Floats:
    """Keep single precision, since a copy of a large case in double precision would take gigabytes."""
    return (stored if stored.dtype == torch.float32 else stored.double()).detach().numpy()
