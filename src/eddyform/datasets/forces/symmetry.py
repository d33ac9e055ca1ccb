"""Recognising cases that are a part of a symmetric whole: halves, quarters and wedges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np

from eddyform.batch.wall_units import WALL_AREAS, WALL_VECTORS
from eddyform.cases.shapes import CaseShape, regions_of_role
from eddyform.core.errors import DataError, SettingError, listed
from eddyform.datasets.forces.solved_walls import SolvedWalls
from eddyform.fields.moments import Doubles
from eddyform.geometry.mesh import Mesh
from eddyform.geometry.surfaces.surface import LEAKY, Surface, depth_of, is_surface
from eddyform.quantities.force import Force, SettledForce
from eddyform.sources.survey.cases import CaseSummary

_ON_A_PLANE = 1e-5  # of the domain's size
_WIDEST_WEDGE = 15.0  # degrees
_SAME_ANGLE = 2e-3
_CUT = 0.02  # of their area: the least opening that a plane of symmetry leaves in walls


@dataclass(frozen=True, kw_only=True)
class Wedge:
    """A sector of a body of revolution about the coordinate ``axis``, which is one cell thick."""

    axis: int
    degrees: float

    def has_angle(self, degrees: float) -> bool:
        return abs(self.degrees / degrees - 1) <= _SAME_ANGLE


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


def refuse_flat_revolution(walls: SolvedWalls) -> None:
    """Refuse to sum over a flat mesh that its files call axisymmetric, since its areas lack the radius."""
    source, mesh = walls.source, walls.shape.mesh(None)
    if mesh is None or len(mesh.axes) != 2 or depth_of(mesh):
        return
    axes = [name for name in regions_of_role(source, "symmetry") if source.regions[name].kind == "axis"]
    axes += [name for name in source.regions if name.lower() == "axis"]
    if axes or "axisymmetric" in source.constants(walls.case):
        about = f" about '{axes[0]}'" if axes else ""
        problem = f"is a flat section of a body of revolution{about}, whose areas are not the body's"
        remedy = "Export the cases revolved or as wedges, in CalculiX with OUTPUT=3D, or put the number in results.csv."
        raise SettingError("region", f"{problem}. {remedy}")


class Symmetry:
    """Finds which part of a whole the ``training`` cases are. ``velocity`` names channels of the main region."""

    def __init__(self, walls: SolvedWalls, training: Sequence[CaseSummary], velocity: Sequence[str]) -> None:
        self._walls, self._training, self._velocity = walls, training, velocity
        self._source, self._shape = walls.source, walls.shape

    def whole_body(self, force: Force) -> list[float] | None:
        """Return the factor for each axis that gives the force on the whole body, or None if the mesh is whole."""
        if (mesh := self._shape.mesh(None)) is None:
            return None
        if self._wedge is not None:
            factors = [360 / self._wedge.degrees if axis == self._wedge.axis else 0 for axis in mesh.axes]
            part = f"a wedge of {self._wedge.degrees:g} degrees"
        else:
            planes = regions_of_role(self._source, "symmetry")
            factors = self._mirrored_by(planes, force, mesh)
            part = "cut by a plane of symmetry"
            is_for_the_whole = force.flow_direction is not None or force.reference_force is not None
            slips = self._slip_boundaries(len(mesh.axes)) if is_for_the_whole else []
            if slips and (perhaps := self._mirrored_by([*planes, *slips], force, mesh)) != factors:
                problem = f"the flow slides along {listed(slips)}, as along a plane of symmetry or a floor"
                remedy = f"Give {perhaps} if the body is mirrored where it is cut, and else {factors}."
                raise SettingError("whole_body", f"is needed, since {problem}. {remedy}")
            if set(factors) == {1}:
                return None
        if force.reference_force is not None:
            remedy = f"Give {factors} if reference_force is the whole body's, and {[1] * len(factors)} if the part's."
            raise SettingError("whole_body", f"is needed, since the cases are {part}. {remedy}")
        return factors

    def recorded_in(self, force: SettledForce) -> SettledForce:
        """Return ``force`` with the wedge's angle or the cut axes, to which ``obstacle_in`` holds a new case."""
        if self._wedge is not None:
            return replace(force, sector=self._wedge.degrees)
        if force.whole_body is None or all(force.whole_body):
            return force
        gaps = zip(_gaps_in(self._shape.walls), force.whole_body, strict=False)
        return replace(force, cut_axes=[axis for axis, (gap, factor) in enumerate(gaps) if gap > _CUT and not factor])

    @cached_property
    def _wedge(self) -> Wedge | None:
        first = wedge_of(self._shape.mesh(None))
        if first is None:
            return None
        for case in self._training:  # a wedge is one cell thick, so this is quick
            wedge = wedge_of(self._source.mesh(case.name))
            if wedge is None or not wedge.has_angle(first.degrees):
                problem = f"{self._walls.case} is a wedge of {first.degrees:g} degrees, and {case.name} is not"
                raise DataError(f"{self._source.origin}: {problem}. Mesh all cases with one angle, or leave some out.")
        return first

    def _mirrored_by(self, planes: Sequence[str], force: Force, mesh: Mesh) -> list[float]:
        """Return the factors for the whole body, if the regions ``planes`` are mirrors.

        Any wall that does not reach across the domain counts, so that a wheel has its mirror image as its car does.
        A wall that runs from one plane to the opposite one has no end, and so no whole.
        """
        ndim = len(mesh.axes)
        if not planes or is_surface(mesh):
            return [1] * ndim
        domain = _corners(mesh)
        lower, upper = domain.min(axis=0), domain.max(axis=0)
        tolerance = _ON_A_PLANE * (upper - lower).max()
        walls = [_corners(self._shape.mesh(name)) for name in regions_of_role(self._source, "wall")]
        bodies = [points for points in walls if (np.ptp(points, axis=0) < upper - lower - tolerance).all()]
        points = np.vstack([self._walls.surface(self._walls.case, force.regions).corners.reshape(-1, ndim), *bodies])
        facets = np.concatenate([self._shape.surface(name).corners for name in planes])

        def is_cut_at(axis: int, side: float) -> bool:
            has_plane = (np.abs(facets[:, :, axis] - side) <= tolerance).all(axis=1).any()
            return bool(has_plane and (np.abs(points[:, axis] - side) <= tolerance).any())

        is_mirrored = [is_cut_at(axis, lower[axis]) != is_cut_at(axis, upper[axis]) for axis in range(ndim)]
        return [0 if mirrored else 2 ** sum(is_mirrored) for mirrored in is_mirrored]

    def _slip_boundaries(self, ndim: int) -> list[str]:
        """Return the boundaries of no stated type along which the fluid moves, and through which none flows."""
        velocity = self._velocity[:ndim]
        if len(velocity) < ndim:
            return []
        slips = []
        for name in regions_of_role(self._source, "boundary"):
            is_unknown = self._source.regions[name].kind is None and is_surface(self._shape.mesh(name))
            if is_unknown and self._walls.has(name, velocity[0]) and (measures := self._shape.measures(name)):
                flow = self._walls.values(self._walls.case, name, *velocity)
                through = np.abs((flow * measures[WALL_VECTORS].numpy()).sum(axis=1)).sum()
                if through < 1e-4 * np.linalg.norm(flow, axis=1) @ measures[WALL_AREAS].numpy():
                    slips.append(name)
        return slips


def obstacle_in(shape: CaseShape, force: SettledForce, has_closed_walls: bool | None) -> str | None:
    """Return why ``force`` has no meaning on a new case. ``has_closed_walls`` is how the training cases were."""
    if force.sector is not None and shape.mesh(force.regions[0]) is not None:
        wedge = wedge_of(shape.mesh(None)) or wedge_of(shape.mesh(force.regions[0]))
        if wedge is None or not wedge.has_angle(force.sector):
            instead = f"one of {wedge.degrees:g}" if wedge else "none"
            return f"the force is for wedges of {force.sector:g} degrees, and this is {instead}. Mesh all cases alike."
    if has_closed_walls and shape.walls.leakiness > LEAKY:
        return "the walls have holes, unlike those of the training cases. Close the surface."
    if force.cut_axes and _gaps_in(shape.walls)[list(force.cut_axes)].min() < _CUT / 10:
        return "this is a whole body, and the training cases were parts of one. Cut it as they were."
    return None


def _gaps_in(walls: Surface) -> np.ndarray:
    """Return [D] the area that would close the ``walls``, seen along each axis, as a share of their own."""
    return np.asarray(np.abs(walls.vectors.sum(axis=0)) / walls.areas.sum())


def _corners(mesh: Mesh | None) -> Doubles:
    assert mesh is not None
    return np.asarray(mesh.dataset.points, dtype=np.float64)[:, mesh.axes]
