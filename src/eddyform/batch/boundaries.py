"""The boundaries of a case that changes in time, as a batch carries them, and the values that they impose."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from eddyform.fields.types import RegionRole
from eddyform.geometry.points import Points

BOUNDARY = "(boundary)"
"""Among ``Batch.regions``: a point for each face of the boundaries, or for each node where the values are on those."""
PATCH, TYPE = "(patch)", "(type)"
"""Among its fields: [P] the place of its patch in ``DataSpec.boundaries``, and of its role in ``BOUNDARY_TYPES``."""
GIVEN, IS_GIVEN = "(given)", "(is given)"
"""Among its fields: [P, C, K] the normalised values at the input frame and after it, and [P, C] which of them count."""
IMPOSED_BY = "(imposed by)"
"""Among the fields of points: [N, C] the boundary point of their own sample that gives each value, or else -1."""

FROM_FILES = "from_files"


@dataclass(frozen=True, kw_only=True)
class Patch:
    """What the training cases have in common on one boundary.

    Attributes:
        given: For each channel that the solver is given there: a formula of the parameters, or ``FROM_FILES``.
        changes: Whether any of those changed in time.
        facets: [F, D, D] its physical corners, if it is small and the same in all cases, so that an input may lack it.
        vectors: [F, D] the area times the normal of each.
    """

    role: RegionRole
    given: Mapping[str, str | float] = field(default_factory=dict)
    changes: bool = False
    facets: tuple[tuple[tuple[float, ...], ...], ...] = ()
    vectors: tuple[tuple[float, ...], ...] = ()

    @property
    def formulas(self) -> list[str | float]:
        return [value for value in self.given.values() if value != FROM_FILES]


def given_next(boundary: Points) -> Tensor:
    """[P, C] the values at the frame that is predicted."""
    given = boundary.fields[GIVEN]
    return given[..., min(1, given.shape[2] - 1)]


def advanced_by(boundary: Points, steps: int) -> Points:
    """``boundary`` some frames later. Where its values end, they stay as they are."""
    given = boundary.fields[GIVEN]
    if given.shape[2] == 1:
        return boundary
    return replace(boundary, fields={**boundary.fields, GIVEN: given[..., min(steps, given.shape[2] - 1) :]})


def imposed(prediction: Tensor, queries: Points, regions: Mapping[str, Points]) -> Tensor:
    """``prediction`` [Q, C] with the given values at those ``queries`` that lie on a boundary."""
    if IMPOSED_BY not in queries.fields:
        return prediction
    boundary, rows = regions[BOUNDARY], queries.fields[IMPOSED_BY]
    given = given_next(boundary).gather(0, rows.clamp(min=0) + boundary.starts()[queries.batch_index, None])
    return torch.where(rows >= 0, given.to(prediction.dtype), prediction)
