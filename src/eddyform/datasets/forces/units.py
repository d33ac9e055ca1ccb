"""Bringing the pressure and the shear of a force to one unit, by those that the files state."""

from dataclasses import replace

from eddyform.core.errors import SettingError
from eddyform.fields.formula import Formula
from eddyform.fields.units import StatedUnits, conversion
from eddyform.quantities.force import SettledForce

STRESS, PER_DENSITY = "Pa", "m^2/s^2"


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


def are_mixed(pressure: str, shear: str | None, units: StatedUnits) -> bool:
    """Return whether one of the two fields is per unit of density, and the other is not."""
    return {in_si(units.fields.get(name or ""))[0] for name in (pressure, shear)} == {STRESS, PER_DENSITY}


def with_units(force: SettledForce, units: StatedUnits) -> SettledForce:
    """Return ``force``, whose ``shear_factor`` and ``density`` are a run file's, with the factors that it applies.

    A ``shear_factor`` that is more than a sign is taken for the whole conversion.
    """
    kind, to_si = in_si(units.fields.get(force.pressure))
    factor, density = force.shear_factor, force.density
    if force.shear is not None and factor in (1, -1):
        factor = _product(factor, _shear_in_units_of_pressure(force, units))
        if kind == STRESS and are_mixed(force.pressure, force.shear, units):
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
