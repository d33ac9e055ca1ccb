"""The geometry of a line chart. A page has hundreds, which as inline SVG take milliseconds and scale to any screen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 400, 220
LEFT, RIGHT, TOP, BOTTOM = 58, 372, 10, 184
_MOST_POINTS = 400


@dataclass(frozen=True)
class Series:
    label: str
    values: Mapping[int, float]
    colour: int
    dashed: bool = False


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Keep the lowest and the highest point of each stretch, so that no spike is lost."""
    size = math.ceil(2 * len(points) / _MOST_POINTS)
    if len(points) <= _MOST_POINTS:
        return points
    stretches = [points[first : first + size] for first in range(0, len(points), size)]
    extremes = {pick(stretch, key=lambda point: point[1]) for stretch in stretches for pick in (min, max)}
    return sorted(extremes | {points[0], points[-1]})


def _ticks(low: float, high: float, *, whole: bool = False) -> list[float]:
    rough = (high - low) / 5
    magnitude = 10 ** math.floor(math.log10(rough))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= rough)
    if whole:
        step = max(step, 1)
    return [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]


class Chart:
    """A chart in the coordinates of its picture. ``lines`` has each series with its points. A tick is (place, text).

    Its vertical axis is logarithmic if the values are positive and span over a factor of 50.
    """

    def __init__(self, title: str, x_title: str, series: Sequence[Series]) -> None:
        self.title, self.x_title = title, x_title
        finite = [[(x, y) for x, y in sorted(line.values.items()) if abs(y) < 1e300] for line in series]
        xs = [x for points in finite for x, _ in points] or [0]
        ys = [y for points in finite for _, y in points] or [0]
        is_log = min(ys) > 0 and max(ys) > 50 * min(ys)
        scaled = math.log10 if is_log else float
        first, last = (min(xs), max(xs)) if max(xs) > min(xs) else (0, max(xs) or 1)
        low, high = scaled(min(ys)), scaled(max(ys))
        is_flat = high - low <= 1e-5 * abs(high)
        margin = (abs(high) * 0.1 or 1.0) if is_flat else (high - low) * 0.05
        low, high = low - margin, high + margin

        def across(x: float) -> float:
            return round(LEFT + (x - first) / (last - first) * (RIGHT - LEFT), 1)

        def up(y: float) -> float:
            return round(BOTTOM - (y - low) / (high - low) * (BOTTOM - TOP), 1)

        drawn = [[(across(x), up(scaled(y))) for x, y in _thinned(points)] for points in finite]
        self.lines = list(zip(series, drawn, strict=True))
        self.x_ticks = [(across(x), f"{x:,.0f}") for x in _ticks(first, last, whole=True)]
        self.y_ticks = [(up(y), f"{10.0**y if is_log else y:.5g}") for y in _ticks(low, high, whole=is_log)]
        self.left_out = sum(len(line.values) for line in series) - sum(map(len, finite))
