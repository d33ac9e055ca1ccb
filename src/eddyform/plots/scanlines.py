"""Which triangle or line each pixel shows. The cost follows the pixels covered, so tiny or long cells are cheap."""

from collections.abc import Iterator

import numpy as np

from eddyform.plots.view import Array, Indices, Window

_LINE_WIDTH = 5  # pixels
_SLACK = 1e-7  # of a pixel, so that a centre on the edge between two triangles is not left to neither
_MOST_AT_ONCE = 1_000_000  # pixels, which bounds the memory however many faces lie behind each other

Cover = tuple[Indices, Indices, Array]
"""The pixels [P], counted row by row, the facet [P] that each shows, and the weights [P, K] of its K corners."""


def cover(window: Window, points: Array, corners: Indices, depths: Array | None = None) -> Cover:
    """Draw ``corners`` [T, 3] as triangles, or [T, 2] as thick lines, between ``points`` [N, 2].

    Where they overlap, the one with the highest ``depths`` [N] is seen.
    """
    places = window.pixels(points)
    depths = np.zeros(len(points)) if depths is None else depths
    if corners.shape[1] == 3:
        return _cover_triangles(window.shape, places, corners, depths)
    ribbons = _ribbons(places[corners])
    # Each ribbon is two triangles. Its first two corners are at the line's start, and the others at its end.
    halves = (4 * np.arange(len(corners))[:, None, None] + np.array([[0, 1, 2], [1, 3, 2]])).reshape(-1, 3)
    pixels, drawn, weights = _cover_triangles(window.shape, ribbons.reshape(-1, 2), halves, depths[corners].repeat(2))
    along = (weights * (halves[drawn] % 4 >= 2)).sum(axis=1)
    return pixels, drawn // 2, np.column_stack([1 - along, along])


def _ribbons(ends: Array) -> Array:
    """Widen lines [L, 2, 2] to rectangles [L, 4, 2]. These are a pixel longer, which closes the gap at a bend."""
    step = ends[:, 1] - ends[:, 0]
    along = step / np.maximum(np.linalg.norm(step, axis=1, keepdims=True), 1e-300)
    across = along[:, ::-1] * [-1, 1] * _LINE_WIDTH / 2
    start, end = ends[:, 0] - along / 2, ends[:, 1] + along / 2
    return np.stack([start - across, start + across, end - across, end + across], axis=1)


def _cover_triangles(shape: tuple[int, int], places: Array, corners: Indices, depths: Array) -> Cover:
    size = shape[0] * shape[1]
    nearest, facets, weights = np.full(size, -np.inf), np.full(size, -1), np.zeros((size, 3))
    x, y = places[:, 0][corners.T], places[:, 1][corners.T]
    _, columns = _whole_numbers(x.min(axis=0), x.max(axis=0), shape[1])
    first_row, rows = _whole_numbers(y.min(axis=0), y.max(axis=0), shape[0])
    for triangle, step in _enumerated(np.where(columns > 0, rows, 0)):
        row = first_row[triangle] + step
        first_column, columns = _whole_numbers(*_crossings(places[corners[triangle]], row), shape[1])
        for span, step in _enumerated(columns):
            drawn = triangle[span]
            centres = np.column_stack([first_column[span] + step, row[span]])
            shares = _barycentric(places[corners[drawn]], centres)
            depth = np.nan_to_num((shares * depths[corners[drawn]]).sum(axis=1), nan=-np.inf, neginf=-np.inf)
            pixel = centres[:, 1] * shape[1] + centres[:, 0]
            np.maximum.at(nearest, pixel, depth)
            seen = (depth == nearest[pixel]) & np.isfinite(depth)
            facets[pixel[seen]], weights[pixel[seen]] = drawn[seen], shares[seen]
    pixels = np.flatnonzero(facets >= 0)
    return pixels, facets[pixels], weights[pixels]


def _whole_numbers(low: Array, high: Array, size: int) -> tuple[Indices, Indices]:
    """Return the first integer from ``low`` to ``high`` that is in range(size), and how many there are."""
    first = np.ceil(low - _SLACK).clip(0, size).astype(np.int64)
    last = np.floor(high + _SLACK).clip(-1, size - 1).astype(np.int64)
    return first, (last - first + 1).clip(min=0)


def _enumerated(counts: Indices) -> Iterator[tuple[Indices, Indices]]:
    """Yield the pairs (i, j) for each j in range(counts[i]), in portions."""
    owners = np.flatnonzero(counts)
    portions = np.cumsum(counts[owners]) // _MOST_AT_ONCE
    for portion in np.split(owners, np.flatnonzero(np.diff(portions)) + 1):
        sizes = counts[portion]
        yield portion.repeat(sizes), np.arange(sizes.sum()) - (np.cumsum(sizes) - sizes).repeat(sizes)


def _crossings(triangles: Array, row: Indices) -> tuple[Array, Array]:
    """Return the columns [S] at which each ``row`` [S] enters and leaves its triangle [S, 3, 2]."""
    x, y = triangles[..., 0], triangles[..., 1] - row[:, None]
    y = np.where(np.abs(y) <= 2 * _SLACK, 0.0, y)
    next_x, next_y = np.roll(x, -1, axis=1), np.roll(y, -1, axis=1)
    crosses = (y * next_y <= 0) & (y != next_y)
    column = x + (next_x - x) * y / np.where(crosses, y - next_y, 1.0)
    return np.where(crosses, column, np.inf).min(axis=1), np.where(crosses, column, -np.inf).max(axis=1)


def _barycentric(triangles: Array, centres: Indices) -> Array:
    """Return the weights [P, 3] of the corners [P, 3, 2] at ``centres`` [P, 2]. A triangle without area gives NaN."""
    arms = triangles - centres[:, None]
    second, third = np.roll(arms, -1, axis=1), np.roll(arms, -2, axis=1)
    areas = second[..., 0] * third[..., 1] - second[..., 1] * third[..., 0]
    with np.errstate(all="ignore"):
        shares = (areas / areas.sum(axis=1, keepdims=True)).clip(0, 1)
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))
