"""Holding out the cases that training can best do without: those inside the range that the others span."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from eddyform.datasets.checks.coverage import values_of
from eddyform.datasets.checks.repeats import Group, content_of, grouped
from eddyform.fields.moments import Doubles
from eddyform.sources.case_summary import CaseSummary

_MOST_HULL_DIMENSIONS = 4  # in more, nearly every case is a corner, and the hull takes long


def spare_first(cases: Sequence[CaseSummary], categories: Sequence[int]) -> tuple[list[Group], list[Group]]:
    """The cases that can all be held out together, the best first, and those that span the range without them.

    Cases that are equally good keep their order. Duplicates form one group, and any other case a group of its own.

    Args:
        categories: The channels whose highest value a model must have seen to read it.
    """
    groups = grouped(cases, lambda case: case.name if case.problems else content_of(case))
    if len(groups) < 3:  # too few to be split as wholes
        groups = [[case] for case in cases]
    lows, highs = _ends(groups)
    is_lowest, is_highest = lows == lows.min(axis=0), highs == highs.max(axis=0)
    faces = (is_lowest | is_highest).sum(axis=1)
    is_corner = _corners((lows + highs) / 2)
    tops = np.nan_to_num([[max(case.maximum[at] for case in group) for at in categories] for group in groups])
    extremes = np.column_stack([is_lowest, is_highest, tops == tops.max(axis=0)])

    holders = extremes.sum(axis=0)
    spare, needed = [], []
    for at in sorted(range(len(groups)), key=lambda at: (len(groups[at]) > 1, is_corner[at], faces[at])):
        if (holders[extremes[at]] > 1).all():
            holders -= extremes[at]
            spare.append(groups[at])
        else:
            needed.append(groups[at])
    return spare, needed


def _ends(groups: Sequence[Group]) -> tuple[Doubles, Doubles]:
    """[G, P] the lowest and the highest value in each group, of the parameters that vary."""
    # A case that cannot be read has no say. It stops the run once its split is used.
    readable = [[case for case in group if not case.problems] for group in groups]
    cases = [case for group in readable for case in group]
    shared = set.intersection(*(set(case.parameters) for case in cases)) if cases else set()
    names = [name for name in sorted(shared) if len(values_of(cases, name)) > 1]
    ends = np.empty((2, len(groups), len(names)))
    for column, name in enumerate(names):
        usual = [float(np.median(values_of(cases, name)))]
        for row, group in enumerate(readable):
            own = [value for case in group for value in case.schedules.get(name, (case.parameters[name],))] or usual
            ends[:, row, column] = min(own), max(own)
    return ends[0], ends[1]


def _corners(points: Doubles) -> np.ndarray:
    """[G] whether each of the ``points`` [G, P] is a vertex of their convex hull."""
    distinct, inverse = np.unique(points, axis=0, return_inverse=True)
    is_vertex = np.zeros(len(distinct), dtype=bool)
    if points.shape[1] > 1 and len(distinct) > 2:
        sides = np.ptp(distinct, axis=0)
        scaled = (distinct - distinct.mean(axis=0)) / np.where(sides > 0, sides, 1)
        # Parameters that are multiples of each other span fewer dimensions than there are of them.
        directions, sizes, _ = np.linalg.svd(scaled, full_matrices=False)
        spanned = directions[:, sizes > 1e-6 * sizes[0]]
        if 2 <= spanned.shape[1] <= _MOST_HULL_DIMENSIONS:
            # Points may be too nearly flat to have a hull. The extremes of each parameter are kept all the same.
            with suppress(QhullError):
                is_vertex[ConvexHull(spanned).vertices] = True
    return is_vertex[inverse.ravel()]
