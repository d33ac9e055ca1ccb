"""The values of parameters that a model must not be asked about, since its answer would be wrong."""

import math
from collections.abc import Collection, Sequence

from eddyform.batch.natural_units import case_factors
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, UserError
from eddyform.fields.formula import parameters_in
from eddyform.inference.frames import Parameters
from eddyform.inference.inputs.state import State

_ROUNDING = 1e-6


def shape_parameters(spec: DataSpec) -> list[str]:
    """Return the parameters that describe the shape."""
    return [name for name in spec.parameters if spec.shape_law and name in spec.shape_law.weights]


def signs_in_scales(spec: DataSpec) -> dict[str, int]:
    """Return the sign of each parameter that is a factor of a scale and had only that sign in training.

    Data of one sign does not tell what the other does: a displacement turns round with its load, its length stays,
    and a contact opens.
    """
    formulas = {scale for region in (spec, *spec.regions.values()) for scale in region.scales.values()}
    typical, signs = {name: spec.ranges.get(name, (1.0,))[0] for name in spec.parameters}, {}
    for formula in sorted(formulas | set(spec.result_scales.values())):
        for name in parameters_in(formula):
            low, high = spec.ranges.get(name, (0, 0))
            at_zero = float(case_factors({"": formula}, [""], typical | {name: 0.0}))
            if low * high > 0 and (at_zero == 0 or not math.isfinite(at_zero)):
                signs[name] = 1 if low > 0 else -1
    return signs


def check_signs(spec: DataSpec, read: Collection[str], designs: Sequence[Parameters], case: str) -> None:
    """Refuse the other sign in a scale. Zero is right only for a load that the model does not ``read``."""
    for name, sign in signs_in_scales(spec).items():
        for value in (design[name] for design in designs if name in design):
            if value * sign < 0 or (value == 0 and name in read):
                side = "positive" if sign > 0 else "negative"
                raise DataError(
                    f"{case}: {name} is {value:g}, but the model is scaled by it, and has seen it only {side}. "
                    f"Keep it {side}, or train on cases like this one too."
                )


def check_unchanged(state: State, names: Collection[str], designs: Sequence[Parameters], case: str, why: str) -> None:
    """Refuse designs that give one of ``names`` another value than the case states, or several if it states none."""
    for name in names:
        values = [design[name] for design in designs if name in design]
        if not values:
            continue
        fixed = state.stated_parameters.get(name, values[0])
        for value in values:
            if not math.isclose(value, fixed, rel_tol=_ROUNDING):
                raise UserError(f"{case}: {name} cannot be {value:g} in place of {fixed:g}, since {why}")
