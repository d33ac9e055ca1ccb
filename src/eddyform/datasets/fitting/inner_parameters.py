"""Finding the parameters that move something inside the outline, such as a buried cable or the border of a material."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from eddyform.batch.spec import DataSpec
from eddyform.core.large import thinned_rows
from eddyform.datasets.fitting.outlines import FEWEST_CASES, drawn_cases
from eddyform.datasets.fitting.shape_parameters import effects
from eddyform.fields.moments import Doubles
from eddyform.sources.constant_names import PLACE
from eddyform.sources.deck_settings import SECTION
from eddyform.sources.rows import take
from eddyform.sources.source import Source
from eddyform.sources.survey.case_summary import CaseSummary
from eddyform.sources.survey.odd_cases import stated_values, varying_values

_MOST_POINTS = 20_000
_LEAST_CHANGE = 2e-3  # of the model's extent, or of a field's range


def with_inner_parameters(spec: DataSpec, source: Source, training: Sequence[CaseSummary]) -> DataSpec:
    """Return ``spec`` with the parameters that a steady case's mesh or given fields follow, apart from its shape.

    A mesh that only gets finer with a speed stays good for another, so a section or a load must move with it too.
    """
    if spec.history or len(training) < FEWEST_CASES:
        return spec
    cases = drawn_cases(training)
    parameters = varying_values(cases)
    candidates = [name for name in parameters if not (spec.shape_law and name in spec.shape_law.weights)]
    places = {name: values for name, values in stated_values(cases).items() if name.endswith(PLACE)}
    move_places = _followed_by(list(places.values()), candidates, parameters)
    # The walls need not show the size of the domain: those of a beam with holes are the holes.
    extents = np.array([np.subtract(case.upper, case.lower) for case in cases])
    cell = 2 * max(case.spacing for case in cases)  # Centres of cells keep off the boundary by more or less.
    found = _followed_by([sizes / sizes.max() for sizes in extents.T if np.ptp(sizes) > cell], candidates, parameters)
    if move_places or (candidates and spec.given_channels):
        of_points, of_fields = zip(*(_moments(spec, source, case) for case in cases), strict=True)
        found += _followed_by(list(np.transpose(of_points)), move_places, parameters)
        if np.ptp(of_points, axis=0).any():  # A mesh of its own for each case follows its sections.
            of_sections = [places[name] for name in places if name.startswith(SECTION)]
            found += _followed_by(of_sections, move_places, parameters)
        found += _followed_by(list(np.transpose(of_fields)), candidates, parameters)
    return replace(spec, inner_parameters=tuple(name for name in candidates if name in found))


def _followed_by(measures: Sequence[Doubles], names: Sequence[str], parameters: Mapping[str, Doubles]) -> list[str]:
    """Return those of the ``names`` that one of the ``measures`` [M] follows, beside the other parameters."""
    known = [values for values in measures if np.isfinite(values).all() and np.ptp(values) > _LEAST_CHANGE]
    followed = []
    for name in names if known else ():
        others = [column for other, column in parameters.items() if other != name]
        changes, are_significant = effects(parameters[name], others, np.column_stack(known))
        if (are_significant & (changes > _LEAST_CHANGE)).any():
            followed.append(name)
    return followed


def _moments(spec: DataSpec, source: Source, case: CaseSummary) -> tuple[Doubles, Doubles]:
    """Return the moments of a case's points in its box, up to the second, and those of each given channel."""
    rows, extent = torch.from_numpy(thinned_rows(case.points, _MOST_POINTS)), np.subtract(case.upper, case.lower)
    positions = take(source.position_rows(case.name), rows).double().numpy()
    places = (positions - case.lower) / np.where(extent > 0, extent, 1)
    terms = np.column_stack([np.ones(len(places)), places, (2 * places - 1) ** 2])
    columns = [source.channels.index(name) for name in spec.given_channels]
    given = take(source.frame_rows(case.name, 0), rows).double().numpy()[:, columns]
    ranges = [np.ptp(spec.ranges.get(name, (0, 1))) or 1 for name in spec.given_channels]
    return terms.mean(axis=0), ((given / ranges).T @ terms).ravel() / len(terms)
