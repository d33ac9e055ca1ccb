"""Settling what a force depends on: the shear's sign, the ambient pressure, the fluid's side and the units.

What a run file or the cases' files state comes first. What cannot be established is refused, with the key to give.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Literal

import numpy as np
import torch

from eddyform.batch.natural_units import of_one_case
from eddyform.cases.shapes import regions_of_role
from eddyform.core.errors import SettingError
from eddyform.datasets.forces.solved_walls import SolvedWalls
from eddyform.datasets.forces.symmetry import Symmetry, refuse_flat_revolution
from eddyform.fields.formula import Formula, computed, written_name
from eddyform.fields.units import StatedUnits, conversion
from eddyform.geometry.surfaces.boundaries import cell_centres
from eddyform.geometry.surfaces.surface import LEAKY
from eddyform.quantities.force import OPENFOAM_SHEAR, Force, SettledForce
from eddyform.sources.survey.cases import CaseSummary

# Fluent, CFX, STAR-CCM+ and SU2 write the stress on the wall, and OpenFOAM that on the fluid.
_STRESS_ON_THE_WALL = re.compile(r"wall-shear|SV_WALL_SHEAR|Wall[ _]?Shear([ _]?Stress)?|Skin_Friction_Coefficient")
_COEFFICIENT = re.compile(r"coeff|^c[pf](\b|_|mean)", re.IGNORECASE)
_CLEARLY = 0.6  # the mean cosine between the shear and the flow that shows a sign
_OTHER_UNIT = 500  # by this factor, a reference below the ambient pressure is in kPa, bar or psi
_CLOSED = 1e-4  # the ``Surface.openness`` below which the pressure's level does not count
STRESS, PER_DENSITY = "Pa", "m^2/s^2"


class ForceSettings:
    """Settles forces on ``walls``, which has a few of the ``training`` cases. ``velocity`` names channels."""

    def __init__(self, walls: SolvedWalls, training: Sequence[CaseSummary], velocity: Sequence[str]) -> None:
        self._walls, self._source, self._training, self._velocity = walls, walls.source, training, velocity
        self._case, self._shape = walls.case, walls.shape
        self._symmetry = Symmetry(walls, training, velocity)
        self._has_phases = any(field.name.startswith("alpha.") for field in self._source.fields)
        self._ambients: dict[str, Formula | None] = {}

    def established(self, force: Force) -> Force:
        """Return ``force`` with the keys filled in that it leaves out and that matter. Raises SettingError."""
        refuse_flat_revolution(self._walls)
        incomplete = [case.name for case in self._training if case.constants.get("unread_walls")]
        if incomplete and not isinstance(force.region, str) and self._walls.covers_all_walls(force):
            problem = f"stands for all walls, but {incomplete[0]} has walls of a kind that the reader skips"
            remedy = "Name one wall, or export the walls as families, with the type FamilySpecified."
            raise SettingError("region", f"{problem}. {remedy}")
        self._check_reference(force)
        density = force.density
        is_ambiguous = density is None and force.reference_force is not None and self.is_per_density(force)
        if is_ambiguous and (stated := self.stated_density()) not in (None, 1):
            problem = f"{force.pressure} is per unit of density, and the cases state one of {stated}"
            remedy = f"Give {stated} if reference_force includes it, and else 1."
            raise SettingError("density", f"is needed, since {problem}. {remedy}")
        if density is None and force.shear_factor in (None, 1, -1):
            density = self.stated_density() if _are_mixed(force.pressure, force.shear, self._units(force)) else None
        return replace(
            force,
            fluid=self._fluid(force),
            shear_factor=None if force.shear is None else self._shear_factor(force, force.shear),
            reference_pressure=self._ambient(force) if force.reference_pressure is None else force.reference_pressure,
            density=density,
            whole_body=self._symmetry.whole_body(force) if force.whole_body is None else force.whole_body,
        )

    def settled(self, force: Force) -> SettledForce:
        """Return an ``established`` force as it is computed and saved. Raises SettingError."""
        if force.reference_pressure is None:
            # Any level will do on a closed wall, but one far from its pressure loses the force in rounding.
            level = 0.0 if self._is_gauge(force) else float(np.mean(self._pressures(self._case, force)))
            force = replace(force, reference_pressure=level)
        return _with_units(self._symmetry.recorded_in(SettledForce(**asdict(force))), self._units(force))

    def is_per_density(self, force: Force) -> bool:
        return in_si(self._units(force).fields.get(force.pressure))[0] == PER_DENSITY

    def stated_density(self) -> Formula | None:
        """Return the density that all training cases state, if they have one fluid."""
        return None if self._has_phases else _as_formula(lambda case: case.constants.get("density"), self._training)

    def _units(self, force: Force) -> StatedUnits:
        stated = self._walls.region(self._walls.holder(force.regions[0])).units
        return replace(stated, length=stated.length or self._source.units.length)

    def _fluid(self, force: Force) -> Literal["outside", "inside"] | None:
        if all(map(self._shape.knows_the_medium, force.regions)):
            if force.fluid is not None:
                raise SettingError("fluid", "is for a surface alone, and these cases show the side. Remove it.")
            return None
        if self._has_twin_faces(force):
            problem = "has two faces in one place, as a wall without thickness does, and no cells to tell them apart"
            raise SettingError("region", f"{problem}. Give the cases with their volume.")
        if force.fluid is not None:
            return force.fluid
        for case, shape in self._walls.shapes.items():
            whole = shape.whole_surface or self._walls.surface(case, force.regions)
            if whole.leakiness > LEAKY:
                problem = f"the surface of {case} is open and has no volume beside it, so the flow's side is not known"
                raise SettingError("fluid", f"is needed, since {problem}. Give outside for a body, inside for a pipe.")
        return "outside"

    def _has_twin_faces(self, force: Force) -> bool:
        meshes = [mesh for name in force.regions if (mesh := self._shape.mesh(name)) and len(mesh.axes) == 3]
        centres = np.concatenate([np.zeros((0, 3)), *map(cell_centres, meshes)])
        return len(np.unique(centres.astype(np.float32), axis=0)) < 0.99 * len(centres)

    def _shear_factor(self, force: Force, shear: str) -> Formula:
        if force.shear_factor not in (None, 1, -1):
            return force.shear_factor
        if force.shear_factor is None:
            self._check_alike(force, shear)
        stated = force.shear_factor or _sign_by_name(shear)
        by_flow = self._sign_by_flow(force)
        holder = self._walls.holder(force.regions[0])
        knows_wall_speed = all(self._walls.has(holder, channel) for channel in self._velocity)
        if stated and by_flow and stated != by_flow and knows_wall_speed:
            problem = f"with {stated:g}, {shear} would drag the wall against the flow beside it"
            raise SettingError("shear_factor", f"{problem}. Give {by_flow}.")
        return stated or by_flow or 1

    def require_shear_sign(self, force: Force) -> None:
        """Refuse a shear whose sign nothing tells. Whoever names one in a run file says that it acts on the wall."""
        if force.shear is not None and not (_sign_by_name(force.shear) or self._sign_by_flow(force)):
            problem = f"neither the name of {force.shear} nor a flow beside the wall tells its sign"
            remedy = "Give 1 if it points with the flow, and -1 if against it, as OpenFOAM's does."
            raise SettingError("shear_factor", f"is needed, since {problem}. {remedy}")

    def _sign_by_flow(self, force: Force) -> int | None:
        cosine = self._walls.shear_along_flow(force, self._velocity)
        return int(np.sign(cosine)) if abs(cosine) > _CLEARLY else None

    def _check_alike(self, force: Force, shear: str) -> None:
        """Refuse a pressure and a shear that state no units, where their names say that those differ."""
        units = self._units(force).fields
        remedy = "Give what takes the shear to the stress on the wall in the pressure's unit, with its sign."
        if bool(_COEFFICIENT.search(force.pressure)) != bool(_COEFFICIENT.search(shear)):
            problem = f"only one of {force.pressure} and {shear} is a coefficient"
            raise SettingError("shear_factor", f"is needed, since {problem}. {remedy}")
        if self._has_phases and shear.startswith(OPENFOAM_SHEAR) and not (force.pressure in units and shear in units):
            problem = f"with several phases {shear} may be per unit of density while {force.pressure} is not"
            raise SettingError("shear_factor", f"is needed, since {problem}. {remedy}")

    def _ambient(self, force: Force) -> Formula | None:
        """Return the pressure on the far side of an open wall, or None for a closed wall."""
        if all(self._walls.surface(case, force.regions).openness < _CLOSED for case in self._walls.shapes):
            return None
        if force.pressure not in self._ambients:
            self._ambients[force.pressure] = _as_formula(partial(self._stated_ambient, force.pressure), self._training)
        if (stated := self._ambients[force.pressure]) is not None:
            return stated
        if self._is_gauge(force):
            return 0.0
        problem = f"the wall is open, so its force depends on the ambient {force.pressure}, which the cases do not show"
        raise SettingError("reference_pressure", f"is needed, since {problem}. Give it as a number or a parameter.")

    def _check_reference(self, force: Force) -> None:
        if not force.reference_pressure:
            return
        parameters = of_one_case(self._source.parameters(self._case))
        given = float(computed(force.reference_pressure, parameters, torch.ones(1, dtype=torch.float64)))
        pressures = self._pressures(self._case, force)
        if given > 0 and pressures.min() > _OTHER_UNIT * given and not self._is_gauge(force):
            problem = f"is {given:.6g} in {self._case}, where {force.pressure} is about {pressures.mean():.6g}"
            remedy = "Give it in the same unit, or 0 for the absolute load."
            raise SettingError("reference_pressure", f"{problem}. {remedy}")

    def _stated_ambient(self, pressure: str, case: CaseSummary) -> float | None:
        """Return the reference of the solver's own forces, or else the value at which the outlets are held."""
        name = re.sub(r"Mean\w*$", "", pressure)
        if name == "p" and "reference_pressure" in case.constants:
            return case.constants["reference_pressure"]
        if f"ambient_{name}" in case.constants:
            return case.constants[f"ambient_{name}"]
        held = set()
        for outlet in map(self._walls.region, regions_of_role(self._source, "outlet")):
            if pressure in outlet.channels:
                frame = outlet.frame(case.name, outlet.num_frames(case.name) - 1)
                held |= set(frame[:, outlet.channels.index(pressure)].tolist())
        return held.pop() if len(held) == 1 else None

    def _is_gauge(self, force: Force) -> bool:
        """Return whether the pressure is measured from an ambient one. An absolute pressure never comes near zero."""
        for case in self._walls.shapes:
            pressures = self._pressures(case, force)
            if self._walls.has(None, force.pressure):
                pressures = np.concatenate([pressures, self._walls.values(case, None, force.pressure)])
            if pressures.min() > 0.01 * np.ptp(pressures) or pressures.max() < -np.ptp(pressures):
                return False
        return True

    def _pressures(self, case: str, force: Force) -> np.ndarray:
        holders = dict.fromkeys(map(self._walls.holder, force.regions))
        return np.concatenate([self._walls.values(case, holder, force.pressure) for holder in holders])


def _as_formula(value_of: Callable[[CaseSummary], float | None], cases: Sequence[CaseSummary]) -> Formula | None:
    """Return the number that all ``cases`` have, or the parameter that equals it, or else None.

    This is stricter than ``tied_constants``, since a small error in an absolute pressure is a large one in the force.
    """
    values = []
    for case in cases:
        if (value := value_of(case)) is None:
            return None
        values.append(value)
    if np.allclose(values, values[0], rtol=1e-9, atol=0):
        return values[0]
    for name in cases[0].parameters:
        column = np.array([case.parameters[name] for case in cases])
        for factor in (1, 1e3, 1e5, 1e6):  # the parameter may be in kPa, bar or MPa
            if np.allclose(values, factor * column, rtol=1e-6, atol=0):
                return written_name(name) if factor == 1 else f"{factor:.0f} * {written_name(name)}"
    return None


def _sign_by_name(shear: str) -> int | None:
    if shear.startswith(OPENFOAM_SHEAR):
        return -1
    return 1 if _STRESS_ON_THE_WALL.fullmatch(shear) else None


def in_si(unit: str | None) -> tuple[str | None, float]:
    """Return ``STRESS`` or ``PER_DENSITY`` with the factor that takes ``unit`` there, or None if it is neither."""
    if unit in (None, STRESS, PER_DENSITY):
        return unit, 1.0
    for wanted in (STRESS, PER_DENSITY):
        try:
            return wanted, conversion(unit, wanted)[0]
        except ValueError:
            continue
    return None, 1.0


def _are_mixed(pressure: str, shear: str | None, units: StatedUnits) -> bool:
    """Return whether one of the two fields is per unit of density, and the other is not."""
    return {in_si(units.fields.get(name or ""))[0] for name in (pressure, shear)} == {STRESS, PER_DENSITY}


def _with_units(force: SettledForce, units: StatedUnits) -> SettledForce:
    """Return ``force``, whose ``shear_factor`` and ``density`` are a run file's, with the factors that it applies.

    A ``shear_factor`` that is more than a sign is taken for the whole conversion.
    """
    kind, to_si = in_si(units.fields.get(force.pressure))
    factor, density = force.shear_factor, force.density
    if force.shear is not None and factor in (1, -1):
        factor = _product(factor, _shear_in_units_of_pressure(force, units))
        if kind == STRESS and _are_mixed(force.pressure, force.shear, units):
            density = None  # it has gone into the shear
    if kind == STRESS and density not in (None, 1):
        stated = f"{force.pressure} is in {units.fields[force.pressure]}"
        raise SettingError("density", f"is for fields per unit of density, and {stated}. Remove it.")
    force = replace(force, shear_factor=factor, density=density)
    if kind is None or units.length is None:
        return force
    try:
        metres = conversion(units.length, "m")[0]
    except ValueError:
        return force
    force_unit = "N" if kind == STRESS or density is not None else "m^4/s^2"
    return replace(force, density=_product(density or 1, to_si * metres**2), force_unit=force_unit, arm_factor=metres)


def _shear_in_units_of_pressure(force: SettledForce, units: StatedUnits) -> Formula:
    assert force.shear is not None
    of_pressure, of_shear = (units.fields.get(name) for name in (force.pressure, force.shear))
    if of_pressure is None or of_shear is None or of_pressure == of_shear:
        return 1
    (pressure_kind, pressure_to_si), (shear_kind, shear_to_si) = in_si(of_pressure), in_si(of_shear)
    stated = f"{force.pressure} is in {of_pressure} and {force.shear} in {of_shear}"
    if pressure_kind is None or shear_kind is None:
        raise SettingError("shear_factor", f"is needed, since {stated}. Give what takes the shear to the former.")
    if pressure_kind == shear_kind:
        return shear_to_si / pressure_to_si
    if force.density is None:
        raise SettingError("density", f"is needed, since {stated}. Give that of the fluid at the wall, in kg/m^3.")
    density = force.density if pressure_kind == STRESS else f"1 / ({force.density})"
    return _product(density, shear_to_si / pressure_to_si)


def _product(first: Formula, second: Formula) -> Formula:
    if isinstance(first, str) or isinstance(second, str):
        return f"({first}) * ({second})"
    return first * second
