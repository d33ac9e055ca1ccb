"""Recognising cases that are a part of a symmetric whole: halves, quarters and wedges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from eddyform.cases.shapes import CaseShape, regions_of_role
from eddyform.core.errors import SettingError
from eddyform.fields.moments import Doubles
from eddyform.geometry.mesh import Mesh
from eddyform.geometry.surfaces.surface import depth_of
from eddyform.sources.source import Source

_ON_A_PLANE = 1e-5  # of the domain's size
_WIDEST_WEDGE = 15.0  # degrees


@dataclass(frozen=True, kw_only=True)
class Wedge:
    """A sector of a body of revolution about the coordinate ``axis``, which is one cell thick."""

    axis: int
    degrees: float


def wedge_of(mesh: Mesh | None) -> Wedge | None:
    """Return the wedge on whose two sides all points of ``mesh`` lie, if there is one.

    As OpenFOAM asks, it straddles a coordinate plane, and its edge runs along a coordinate axis.
    """
    if mesh is None:
        return None
    points = np.asarray(mesh.dataset.points, dtype=np.float64)
    for radial, across in permutations(range(3), 2):
        radii, heights = np.abs(points[:, radial]), np.abs(points[:, across])
        if not (points[:, across].min() < 0 < points[:, across].max() and np.ptp(radii) > 0.01 * radii.max()):
            continue
        slope = heights.max() / radii.max()
        degrees = math.degrees(2 * math.atan(slope))
        if degrees <= _WIDEST_WEDGE and np.abs(heights - slope * radii).max() <= 1e-3 * heights.max():
            return Wedge(axis=3 - radial - across, degrees=float(f"{degrees:.4g}"))
    return None


def refuse_flat_revolution(source: Source, case: str, shape: CaseShape) -> None:
    """Refuse to sum over a flat mesh that its files call axisymmetric, since its areas lack the radius."""
    if (mesh := shape.mesh(None)) is None or len(mesh.axes) != 2 or depth_of(mesh):
        return
    axes = [name for name in regions_of_role(source, "symmetry") if source.regions[name].kind == "axis"]
    axes += [name for name in source.regions if name.lower() == "axis"]
    if axes or "axisymmetric" in source.constants(case):
        about = f" about '{axes[0]}'" if axes else ""
        problem = f"is a flat section of a body of revolution{about}, whose areas are not the body's"
        remedy = "Export the cases revolved or as wedges, in CalculiX with OUTPUT=3D, or put the number in results.csv."
        raise SettingError("region", f"{problem}. {remedy}")


def mirrored_axes(shape: CaseShape, planes: Sequence[str], walls: Sequence[Doubles], bodies: Sequence[str]) -> set[int]:
    """Return the axes along which the regions ``planes`` cut the ``walls`` [N, D] in half.

    Among ``bodies``, a wall that does not reach across the domain counts too, so that a wheel has its mirror image as
    its car does. A wall that runs from one plane to the opposite one has no end, and so no whole.
    """
    domain = _corners(shape.mesh(None))
    lower, upper = domain.min(axis=0), domain.max(axis=0)
    tolerance = _ON_A_PLANE * (upper - lower).max()
    others = [_corners(shape.mesh(name)) for name in bodies]
    others = [points for points in others if (np.ptp(points, axis=0) < upper - lower - tolerance).all()]
    points = np.concatenate([*walls, *others])
    facets = np.concatenate([shape.surface(name).corners for name in planes])

    def is_cut_at(axis: int, side: float) -> bool:
        has_plane = (np.abs(facets[:, :, axis] - side) <= tolerance).all(axis=1).any()
        return bool(has_plane and (np.abs(points[:, axis] - side) <= tolerance).any())

    return {axis for axis in range(len(lower)) if is_cut_at(axis, lower[axis]) != is_cut_at(axis, upper[axis])}


def _corners(mesh: Mesh | None) -> Doubles:
    assert mesh is not None
    return np.asarray(mesh.dataset.points, dtype=np.float64)[:, mesh.axes]
