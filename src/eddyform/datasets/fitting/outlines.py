"""The outlines of a study's cases, their moments, and a regression of a parameter on those."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from eddyform.batch.shape_law import NOISE_OF_MOMENTS, shape_moments
from eddyform.batch.spec import DataSpec
from eddyform.cases.reading import shape_of
from eddyform.fields.moments import Doubles
from eddyform.geometry.surfaces.facets import Facets
from eddyform.geometry.surfaces.surface import Surface
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary

Outline = Surface | Doubles
"""The walls of a case, or its points [N, D] if the model is not shown its walls."""

FEWEST_CASES, _MOST_CASES = 4, 64
_RIDGES = (1e-1, 1e-3, 1e-5)


def drawn_cases(training: Sequence[CaseSummary], most: int = _MOST_CASES) -> list[CaseSummary]:
    return [training[row] for row in np.random.default_rng(0).permutation(len(training))[:most]]


def outline_of_case(spec: DataSpec | None, source: Source, cases: Sequence[CaseSummary], number: int) -> Outline:
    case = cases[number].name
    return shape_of(spec, source, case).walls if spec and spec.walls else source.positions(case).double().numpy()


def places_of(outline: Outline) -> Doubles:
    """Return the corners [F, D, D] of a surface, or the points [N, D]."""
    return outline.corners if isinstance(outline, Surface) else outline


def have_one_shape(outline_of: Callable[[int], Outline], cases: Sequence[CaseSummary]) -> bool:
    if len({(case.points, case.lower, case.upper, case.spacing) for case in cases}) > 1:
        return False
    first, *others = (places_of(outline_of(number)) for number in range(FEWEST_CASES))
    return all(np.array_equal(first, other) for other in others)


def centre_and_size(outline: Outline) -> tuple[tuple[float, ...], float]:
    places = places_of(outline).reshape(-1, places_of(outline).shape[-1])
    centre = (places.min(axis=0) + places.max(axis=0)) / 2
    return tuple(centre.tolist()), float(np.ptp(places, axis=0).max()) / 2 or 1.0


def moments_of(outline: Outline, centre: Sequence[float], size: float) -> Doubles:
    as_tensors = Facets.of(outline) if isinstance(outline, Surface) else torch.from_numpy(outline)
    return shape_moments(as_tensors, centre, size).numpy()


def means_and_units(moments: Doubles) -> tuple[Doubles, Doubles]:
    return moments.mean(axis=0), np.hypot(moments.std(axis=0), NOISE_OF_MOMENTS * np.abs(moments).max())


def ridge_fit(features: Doubles, values: Doubles) -> tuple[Doubles, Doubles]:
    """Return the slopes [K] for centred ``features`` [M, K] and ``values`` [M], and each case's error if left out."""
    fits = []
    for ridge in _RIDGES:
        regression = np.linalg.solve(features @ features.T + ridge * features.shape[1] * np.eye(len(values)), features)
        leverages = 1 / len(values) + (regression * features).sum(axis=1)
        slopes = values @ regression
        fits.append((slopes, (values - features @ slopes) / (1 - leverages)))
    return min(fits, key=lambda fit: float(fit[1] @ fit[1]))
