"""The lengths in which a model sees the walls, and where a batch keeps what is derived from the geometry."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from eddyform.fields.meaning import Meaning
from eddyform.fields.types import Field, RegionRole
from eddyform.geometry.surfaces.walls import NearestWall

ANCHORS = "(walls)"
"""Among ``Batch.regions``: a few hundred patches that stand for all walls, whatever their mesh."""
GEOMETRY = "(geometry)"
"""Among the fields of points: [N, G] what ``WallUnits.features`` gives. It is part of ``Points.channels``."""
WALL_AREAS, WALL_VECTORS = "(wall areas)", "(wall vectors)"
"""Among the fields of points: [N] the physical area of wall that each stands for, and [N, D] that times its normal."""
SIZES = "(sizes)"
"""Among the fields of points: [N] the physical volume, or on a surface the area, that each stands for."""
QUADRATURE = "(quadrature)"
"""Among the fields of points: [N] the weight of each in an integral, over its size. It is 1 on linear cells."""

BOUNDARY_TYPES: tuple[RegionRole, ...] = ("wall", "inlet", "outlet", "symmetry", "boundary")


@dataclass(frozen=True, kw_only=True)
class WallUnits:
    """Taken from the training cases, in their physical units.

    Attributes:
        regions: Those that are the walls. Without any, the main region is the wall or has them as its boundary.
        axes: Which of a mesh's three coordinates the D positions are.
        box: The lowest and the highest coordinate of the walls along each axis.
        spacing: The typical width of a wall's cells, and ``coarsest`` the side of a large one.
        anchor_side: The width of the patches that stand for the walls.
        areas: The least and the most that the walls of a case have; in a plane these are lengths.
        nearest: A small distance of a point from the walls, and ``farthest`` the largest.
        is_surface: Whether the main region is a surface.
        has_points_on_walls: Whether some of its points lie on the walls, as the centres of cells never do.
        openness: The most that the walls of a case have, as ``Surface`` measures it.
        are_closed: Whether the walls of all cases enclose a body, if that is known.
        medium: On which side of the walls the medium is, which a surface alone does not show. It is ``mixed`` for a
            body within a duct, or a wall without thickness.
    """

    regions: tuple[str, ...]
    axes: tuple[int, ...]
    box: tuple[tuple[float, float], ...]
    spacing: float
    coarsest: float
    anchor_side: float
    areas: tuple[float, float]
    nearest: float
    farthest: float
    is_surface: bool
    has_points_on_walls: bool
    openness: float = 1.0
    are_closed: bool | None = None
    medium: Literal["outside", "inside", "mixed"] = "outside"

    @property
    def centre(self) -> tuple[float, ...]:
        return tuple((low + high) / 2 for low, high in self.box)

    @property
    def size(self) -> float:
        """Half of the longest side of the box."""
        return max(high - low for low, high in self.box) / 2

    @property
    def area(self) -> float:
        return sum(self.areas) / 2

    @property
    def meaning(self) -> Meaning:
        """What the columns of ``features`` are."""
        direction = tuple(f"direction_{axis}" for axis in "xyz"[: len(self.centre)])
        channels = ("log_distance", "proximity", *direction, "curvature", *BOUNDARY_TYPES)
        return Meaning(channels, (Field("direction", direction, "vector"),), is_shown=True)

    def moved_by(self, features: Tensor, shifts: Tensor) -> Tensor:
        """``features`` [N, G] as functions of small physical ``shifts`` [N, D] of their points.

        The nearest wall is taken for a ball of its curvature, which stays the same.
        """
        distances = (
            self.nearest * ((features[:, 0].double() + 1) / 3 * math.log1p(self.farthest / self.nearest)).expm1()
        )
        directions, curvatures = (
            features[:, 2 : 2 + shifts.shape[1]].double(),
            features[:, 2 + shifts.shape[1]].double(),
        )
        curvatures = curvatures.sinh() / self.size
        # Near the centre of a hollow the direction turns without limit.
        turning = (curvatures / (1 + curvatures * distances).clamp(min=0.1))[:, None]
        along = (shifts * directions).sum(dim=1, keepdim=True)
        across = shifts - along * directions
        wall = NearestWall(
            distances=distances + (along + turning * across.square().sum(dim=1, keepdim=True) / 2)[:, 0],
            directions=torch.nn.functional.normalize(directions + turning * shifts, dim=1),
            curvatures=curvatures,
        )
        moved = self.features(wall, torch.full_like(distances, -1, dtype=torch.long))
        return features + (moved - moved.detach())

    def features(self, wall: NearestWall, types: Tensor) -> Tensor:
        """[N, G] each of about unit size. ``types`` [N] index ``BOUNDARY_TYPES``, and are -1 in the interior."""
        # A boundary layer needs the logarithm, and the flow around a body the scale of that body.
        log_distance = 3 * (wall.distances / self.nearest).log1p() / math.log1p(self.farthest / self.nearest) - 1
        proximity = 2 / (1 + 2 * wall.distances / self.size) - 1
        curvature = (wall.curvatures * self.size).float().asinh()
        one_hot = types[:, None] == torch.arange(len(BOUNDARY_TYPES), device=types.device)
        columns = (log_distance[:, None], proximity[:, None], wall.directions, curvature[:, None], one_hot)
        return torch.cat([each.float() for each in columns], dim=1)
