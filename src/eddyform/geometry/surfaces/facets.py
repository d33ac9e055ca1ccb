"""A surface as tensors, so that what follows from it can be differentiated and exported."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from eddyform.geometry.search.nearest import nearest_rows
from eddyform.geometry.surfaces.surface import Surface, sums_by


@dataclass(frozen=True, kw_only=True)
class Facets:
    """F lines in a plane, or triangles in space, in physical units and float64.

    Attributes:
        corners: [F, D, D]
        vectors: [F, D] the area times the normal, which points into the medium. In a plane it is per unit of depth.
        cells: [F] the cell that each is cut from, numbered below F.
    """

    corners: Tensor
    vectors: Tensor
    cells: Tensor

    @classmethod
    def of(cls, surface: Surface) -> Self:
        """Convert a ``surface``. The two halves of a face on a plane mesh are the same line, and become one."""
        corners, vectors, cells = surface.corners, surface.vectors / surface.depth, surface.cells
        if corners.shape[1] == 2:
            keys = np.column_stack([cells, surface.centres])
            _, firsts, same = np.unique(keys, axis=0, return_index=True, return_inverse=True)
            corners, vectors, cells = corners[firsts], sums_by(same.ravel(), vectors), cells[firsts]
        numbers = np.unique(cells, return_inverse=True)[1]
        return cls(corners=torch.tensor(corners), vectors=torch.tensor(vectors), cells=torch.tensor(numbers))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        cells, first = [], 0
        for part in parts:
            cells.append(part.cells + first)
            first += part.cells.shape[0]
        corners = torch.cat([part.corners for part in parts])
        return cls(corners=corners, vectors=torch.cat([part.vectors for part in parts]), cells=torch.cat(cells))

    @property
    def centres(self) -> Tensor:
        return self.corners.mean(dim=1)

    @property
    def areas(self) -> Tensor:
        return self.vectors.norm(dim=1)

    def means(self, groups: Tensor, rows: Tensor) -> Tensor:
        """Return the area-weighted means [F, k] of ``rows`` [F, k] over the ``groups`` [F]. An empty one has zeros."""
        areas = self.areas[:, None]
        return sums_over(groups, rows * areas) / nonzero(sums_over(groups, areas))

    @property
    def cell_centres(self) -> Tensor:
        """The centre [F, D] of each facet's cell."""
        return self.means(self.cells, self.centres)[self.cells]

    def areas_at(self, positions: Tensor, *, on_nodes: bool) -> tuple[Tensor, Tensor]:
        """Return the area [N] and the area vector [N, D] that falls to each of ``positions`` [N, D].

        A cell goes to the position that is nearest to its centre, or a facet in equal shares to those at its corners.
        """
        places = self.corners if on_nodes else self.cell_centres[:, None]
        shares = torch.cat([self.areas[:, None], self.vectors], dim=1) / places.shape[1]
        shares = shares[:, None].expand(-1, places.shape[1], -1).flatten(0, 1)
        sums = sums_over(nearest_rows(positions, places.flatten(0, 1), 1)[:, 0], shares, positions.shape[0])
        return sums[:, 0], sums[:, 1:]


def area_vectors(corners: Tensor) -> Tensor:
    """Return the area vectors [F, D] of ``corners`` [F, D, D]. They point right of a line, and as in an STL."""
    along = corners[:, 1] - corners[:, 0]
    if corners.shape[1] == 2:
        return torch.stack([along[:, 1], -along[:, 0]], dim=1)
    return torch.linalg.cross(along, corners[:, 2] - corners[:, 0]) / 2


def sums_over(groups: Tensor, rows: Tensor, count: int | None = None) -> Tensor:
    """Return the sums [count, k] of ``rows`` [N, k] over the ``groups`` [N]. ``count`` defaults to N."""
    sums = rows.new_zeros(rows.shape[0] if count is None else count, rows.shape[1])
    return sums.scatter_add(0, groups[:, None].expand_as(rows), rows)


def nonzero(sizes: Tensor) -> Tensor:
    """Return ``sizes`` with 1 for 0, to divide by. What has the size zero is zero itself."""
    return torch.where(sizes > 0, sizes, 1)


def directions_of(vectors: Tensor) -> Tensor:
    """Return ``vectors`` [..., D] with length 1, or 0 where they have no direction."""
    return vectors / nonzero(vectors.norm(dim=-1, keepdim=True))
