"""The walls that some parameters stand for, which tells a mesh that has changed in any other way."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from eddyform.fields.moments import Doubles

_FARTHEST = 1.5  # half ranges from the middle. Beyond, a polynomial is no guide


@dataclass(frozen=True, kw_only=True)
class ShapeCourse:
    """The K moments of the walls as polynomials with T terms in the P parameters that describe the shape.

    Attributes:
        ranges: By parameter, the least and the greatest value in training. These count as -1 and 1.
        powers: [T, P] those of the parameters in each term.
        weights: [T, K] of the terms.
        margins: [K] how far each moment of a mesh may be off, besides by the ``noise`` [K] of its own facets.
    """

    ranges: dict[str, tuple[float, float]]
    powers: tuple[tuple[int, ...], ...]
    weights: tuple[tuple[float, ...], ...]
    margins: tuple[float, ...]

    def misfit(self, moments: Doubles, noise: Doubles, values: Mapping[str, float]) -> float:
        """Return how far ``moments`` [K] are from those that the ``values`` stand for. Beyond 1 they are others."""
        return float(np.abs(self._offsets(self._places(values), moments, noise)).max())

    def nearest(
        self, moments: Doubles, noise: Doubles, values: Mapping[str, float], free: Collection[str]
    ) -> dict[str, float]:
        """Return the ``values``, with the ``free`` ones changed to fit the ``moments`` [K] unless they do."""
        from scipy.optimize import least_squares  # takes half a second to import

        places, is_free = self._places(values), np.array([name in free for name in self.ranges])
        if not is_free.any() or self.misfit(moments, noise, values) <= 1:
            return dict(values)

        def offsets(tried: Doubles) -> Doubles:
            places[is_free] = tried
            return self._offsets(places, moments, noise)

        found = least_squares(offsets, places[is_free].clip(-1, 1), bounds=(-_FARTHEST, _FARTHEST)).x
        names = [name for name in self.ranges if name in free]
        lows, highs = np.array([self.ranges[name] for name in names]).T
        return {**values, **dict(zip(names, (lows + (found + 1) / 2 * (highs - lows)).tolist(), strict=True))}

    def _places(self, values: Mapping[str, float]) -> Doubles:
        return np.array([2 * (values[name] - low) / (high - low) - 1 for name, (low, high) in self.ranges.items()])

    def _offsets(self, places: Doubles, moments: Doubles, noise: Doubles) -> Doubles:
        expected = terms_of(places[None], np.array(self.powers))[0] @ np.array(self.weights)
        return np.asarray((moments - expected) / (np.array(self.margins) + noise))


def terms_of(places: Doubles, powers: np.ndarray) -> Doubles:
    """[M, P] and [T, P] -> [M, T]"""
    return np.asarray(np.prod(places[:, None] ** powers, axis=2))
