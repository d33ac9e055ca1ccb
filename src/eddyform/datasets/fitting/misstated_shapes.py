"""Solved cases that state another value of a parameter than they were meshed with."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError
from eddyform.core.large import is_large, spaced_indices
from eddyform.datasets.fitting.outlines import (
    centre_and_size,
    drawn_cases,
    have_one_shape,
    means_and_units,
    moments_of,
    outline_of_case,
    places_of,
    ridge_fit,
)
from eddyform.fields.moments import Doubles
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary
from eddyform.sources.survey.odd_cases import varying_values

_FEWEST_FOR_A_MISTAKE, _CASES_FOR_A_MISTAKE, _MOST_MISTAKES = 15, 5, 6
_FAR_OFF, _LEAST_MISTAKE = 8.0, 0.05  # of the largest error of the other cases, and of a parameter's range
_MOST_CHECKED = 300  # Among more cases, a wrong one hardly counts.
_MOST_PLACES = 512


def check_shape_parameters(spec: DataSpec, source: Source, solved: Sequence[CaseSummary]) -> None:
    if faults := misstated_shapes(source, solved, spec):
        raise DataError("\n".join(faults))


def misstated_shapes(source: Source, solved: Sequence[CaseSummary], spec: DataSpec | None = None) -> list[str]:
    """Tell of each case that states another value of a parameter than its shape has, by what the other cases show.

    A shape is that of its points, or of its walls if a ``spec`` has those.
    """
    sound = [case for case in solved if not case.problems]
    cases = drawn_cases(sound) if any(is_large(case.points) for case in sound) else drawn_cases(sound, _MOST_CHECKED)
    if len(cases) < _FEWEST_FOR_A_MISTAKE or len({len(case.lower) for case in cases}) > 1:
        return []
    outline_of, parameters = partial(outline_of_case, spec, source, cases), varying_values(cases)
    if not parameters or have_one_shape(outline_of, cases):
        return []
    centre, size = centre_and_size(outline_of(0))
    moments, places = [], []
    for outline in map(outline_of, range(len(cases))):
        moments.append(moments_of(outline, centre, size))
        rows = places_of(outline)
        places.append((rows[spaced_indices(len(rows), _MOST_PLACES)] - centre).ravel() / size)
    boxes = (np.array([[case.lower, case.upper] for case in cases]) - centre).reshape(len(cases), -1) / size
    mistaken = mistaken_rows(np.stack(moments), parameters) | mistaken_rows(boxes, parameters)
    # The points of a mesh that only moves follow a thickness or a small radius, which its moments hardly show.
    if len({case.points for case in cases}) == len(set(map(len, places))) == 1:
        mistaken |= mistaken_rows(np.stack(places), parameters)
    remedy = "Correct that, or move the case away. If it is sound, give each dataset a list of its cases."
    return [
        f"{source.origin}: {cases[row].name} states {name} = {parameters[name][row]:g}, but its shape is like one with "
        f"{shown:.3g}. {remedy}"
        for row, (name, shown) in mistaken.items()
    ]


def mistaken_rows(measures: Doubles, parameters: Mapping[str, Doubles]) -> dict[int, tuple[str, float]]:
    """Return the rows of ``measures`` [M, K] that contradict one of the ``parameters``, and the value they show."""
    if len(measures) < _FEWEST_FOR_A_MISTAKE:
        return {}
    features = measures / means_and_units(measures)[1]
    mistaken: dict[int, tuple[str, float]] = {}
    for parameter, values in parameters.items():
        rows, dropped = np.arange(len(values)), list[int]()
        for _ in range(min(len(values) // _CASES_FOR_A_MISTAKE, _MOST_MISTAKES) + 1):
            means = features[rows].mean(axis=0)
            slopes, errors = ridge_fit(features[rows] - means, values[rows] - values[rows].mean())
            shown = (features[dropped] - means) @ slopes + values[rows].mean()
            least = max(_FAR_OFF * np.abs(errors).max(), _LEAST_MISTAKE * np.ptp(values))
            # Beyond the other cases, a shape may just not go on as a straight line does.
            both = np.stack([shown, values[dropped]])
            is_inside = ((values[rows].min() < both) & (both < values[rows].max())).any(axis=0)
            if dropped and (is_inside & (np.abs(shown - values[dropped]) > least)).all():
                mistaken |= {row: (parameter, value) for row, value in zip(dropped, shown.tolist(), strict=True)}
                break
            dropped.append(int(rows[np.abs(errors).argmax()]))
            rows = rows[rows != dropped[-1]]
    return mistaken
