"""The facet that is nearest to each point, however much the facets differ in size."""

import numpy as np
import torch
from torch import Tensor

from eddyform.geometry.surfaces.facets import area_vectors, directions_of

EXPORTED_FACET_SEARCH = "eddyform::NearestFacet"
"""The operator that stands for the search while a model is exported. The exporter then fills it in."""

_NEVER_NEAREST = 1e100


class FacetTree:
    """Searches the lines or triangles ``corners`` [F, D, D] with libigl's tree of boxes."""

    def __init__(self, corners: Tensor) -> None:
        import igl  # imports SciPy, which takes a quarter of a second

        self._vertices = _in_space(corners.flatten(0, 1))
        self._facets = np.arange(len(self._vertices), dtype=np.int64).reshape(corners.shape[:2])
        self._tree = igl.AABB()
        self._tree.init(self._vertices, self._facets)

    def nearest(self, positions: Tensor) -> Tensor:
        """Return the number [N] of the facet that is nearest to each of ``positions`` [N, D]."""
        return torch.from_numpy(self._tree.squared_distance(self._vertices, self._facets, _in_space(positions))[1])


def _in_space(points: Tensor) -> np.ndarray:
    """Give ``points`` [N, D] three finite coordinates, which is all that the tree takes."""
    return np.pad(points.detach().double().nan_to_num(0, 0, 0).numpy(), ((0, 0), (0, 3 - points.shape[1])))


def exported_nearest_facets(corners: Tensor, positions: Tensor) -> Tensor:
    """Return the nearest facet [N] to each of ``positions`` in an exported graph, which measures every pair.

    The operator is given a point's coordinates in the frame of each facet, as affine functions of its position: the
    height over the facet, and for each side the place along it from its middle and the distance beyond it.
    """
    normals = directions_of(area_vectors(corners))
    if corners.shape[1] == 2:
        starts, ends = corners[:, :1], corners[:, 1:]
        outwards = torch.zeros_like(starts)
    else:
        starts, ends = corners, corners.roll(-1, dims=1)
        outwards = torch.linalg.cross(directions_of(ends - starts), normals[:, None].expand_as(starts))
    heights = _affine(normals[:, None], corners[:, :1])
    has_area = normals.square().sum(dim=1) > 0
    arguments = (
        torch.cat([positions, torch.ones_like(positions[:, :1])], dim=1),
        heights[0],
        _affine(directions_of(ends - starts), (starts + ends) / 2),
        _affine(outwards, starts),
        ((ends - starts).norm(dim=2) / 2).T[:, None],
        (~has_area).double() * normals.new_tensor([_NEVER_NEAREST]),
    )
    shape = (positions.shape[0], 1)
    return torch.onnx.ops.symbolic(EXPORTED_FACET_SEARCH, arguments, dtype=torch.long, shape=shape, version=1)[:, 0]


def _affine(directions: Tensor, origins: Tensor) -> Tensor:
    """Return the coefficients [S, D + 1, F] of the distance along ``directions`` from ``origins``, both [F, S, D]."""
    return torch.cat([directions, -(directions * origins).sum(dim=2, keepdim=True)], dim=2).permute(1, 2, 0)
