"""Whether ``init`` has to limit the neighbours of a supernode."""

from collections.abc import Sequence

import numpy as np

from eddyform.core.large import thinned_rows
from eddyform.geometry.search.point_tree import PointTree
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary

_CASES_LOOKED_AT = 3


def neighbour_limit(source: Source, cases: Sequence[CaseSummary], inputs: int, supernodes: int) -> int | None:
    """Twice what the default radius is made to hold, if the supernodes would have more than that on average.

    That radius suits the median point. Where a graded mesh is finer than there, it holds a large share of all
    ``inputs``, and each pair costs a pass through the encoder's MLP.
    """
    for case in cases[:_CASES_LOOKED_AT]:
        points = source.positions(case.name)[thinned_rows(case.points, inputs)].double().numpy()
        intended = min(max(round(2 * len(points) / supernodes), 2 * points.shape[1] + 1), len(points))
        centres = points[thinned_rows(len(points), supernodes)]
        radius = np.median(PointTree(points, intended).closest(centres)[0][:, -1])
        within = np.mean([np.count_nonzero(np.linalg.norm(points - centre, axis=1) <= radius) for centre in centres])
        if within > 2 * intended:
            return max(4 * inputs // supernodes, 2 * intended)
    return None
