"""The boundaries of flows in UPT's layout: a channel that is the same for all, and obstacles that a picture marks."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch import Tensor

from eddyform.batch.boundaries import Patch
from eddyform.batch.wall_units import WallUnits
from eddyform.datasets.fitting.boundaries import with_facets
from eddyform.fields.moments import Doubles
from eddyform.fields.types import RegionRole
from eddyform.geometry.surfaces.outlines import surface_along

logger = logging.getLogger(__name__)

_LEFT, _RIGHT, _BOTTOM, _TOP = -0.5, 1.0, -0.5, 0.5
_FACETS_ON_A_SIDE, _FACET_ON_AN_OBSTACLE = 30, 0.012
_DEEP_INSIDE = 0.99  # of a blurred mask, which is more than two pixels from its edge

CHANNEL_WALLS = WallUnits(
    regions=("obstacles", "sides"),
    axes=(0, 1),
    box=((_LEFT, _RIGHT), (_BOTTOM, _TOP)),
    spacing=0.015,
    coarsest=0.05,
    anchor_side=0.06,
    areas=(3.0, 6.0),
    nearest=0.005,
    farthest=0.5,
    is_surface=False,
    has_points_on_walls=False,
)


def channel_boundaries() -> dict[str, Patch]:
    """Return the boundaries, named as ``eddyform generate`` names them, so that a model also takes its cases."""
    corners = np.array([(_LEFT, _BOTTOM), (_LEFT, _TOP), (_RIGHT, _TOP), (_RIGHT, _BOTTOM), (_LEFT, _BOTTOM)])
    left, top, right, bottom = np.linspace(corners[:-1], corners[1:], _FACETS_ON_A_SIDE + 1, axis=1)
    at_rest = {"ux": 0.0, "uy": 0.0}

    def along(lines: list[Doubles], role: RegionRole, given: Mapping[str, str | float]) -> Patch:
        return with_facets(Patch(role=role, given=given), surface_along(lines))

    return {
        "obstacles": Patch(role="wall", given=at_rest),
        "sides": along([top, bottom], "wall", at_rest),
        "inlet": along([left], "inlet", {"ux": "velocity", "uy": 0.0}),
        "outlet": along([right], "outlet", {"p": 0.0}),
    }


def outlines_in_mask(mask: Tensor, positions: Tensor, file: Path) -> list[Doubles] | None:
    """Return the outlines of the obstacles that are 1 in ``mask`` [H, W], whose first row is the top.

    UPT never reads the file, so many are placeholders. A mask that is uniform, or covers ``positions``, gives None.
    """
    from contourpy import contour_generator
    from scipy.ndimage import gaussian_filter  # takes half a second to import

    if mask.ndim != 2 or min(mask.shape) < 2 or mask.all() or not mask.any():
        return None
    solid = gaussian_filter((mask.numpy()[::-1] != 0).astype(float), sigma=1.0)  # takes out the steps of the pixels
    x, y = np.linspace(_LEFT, _RIGHT, solid.shape[1]), np.linspace(_BOTTOM, _TOP, solid.shape[0])
    points = positions.double().numpy()
    columns = np.interp(points[:, 0], x, np.arange(len(x))).round().astype(int)
    rows = np.interp(points[:, 1], y, np.arange(len(y))).round().astype(int)
    if count := int((solid[rows, columns] > _DEEP_INSIDE).sum()):
        rule = "It must be 1 in the obstacles, with the top as its first row"
        logger.warning(f"passing over {file}, which has {count} of the case's points inside its obstacles. {rule}")
        return None
    lines = contour_generator(x, y, solid).lines(0.5)  # each has the higher values on its left
    return [_resampled(np.asarray(line)) for line in lines]


def _resampled(line: Doubles) -> Doubles:
    """Return points [n, 2] at equal distances along ``line``."""
    travelled = np.concatenate([[0], np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()])
    places = np.linspace(0, travelled[-1], max(round(travelled[-1] / _FACET_ON_AN_OBSTACLE), 8) + 1)
    return np.stack([np.interp(places, travelled, column) for column in line.T], axis=1)
