"""The force and the moment of a flow on a wall."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import WALL_AREAS, WALL_VECTORS
from eddyform.core.errors import SettingError
from eddyform.core.schema import only_with
from eddyform.fields.formula import Formula, computed
from eddyform.quantities.quantity import FieldQuantity, RegionValues, require_width

COEFFICIENT = "_coefficient"
PRESSURE = re.compile(r"(static[ _]?)?(p|pressure)(mean)?|sv_p", re.IGNORECASE)
"""What solvers call it."""
_SLANT = 0.01
OPENFOAM_SHEAR = "wallShearStress"
_ValueOf = Callable[[str | float], Tensor]


@dataclass(frozen=True, kw_only=True)
class Force(FieldQuantity):
    """The force of the flow on the wall ``region``, and its moment about ``centre``, by default the origin.

    It is the integral of ``pressure`` less ``reference_pressure``, plus that of ``shear``, times ``density``.
    ``shear_factor`` makes the field the stress on the wall: by default -1 for OpenFOAM's `wallShearStress`, else 1.
    ``flow_direction`` adds the drag and the lift; in space the latter needs ``lift_direction``. ``reference_force``,
    such as `0.5 * 1.2 * speed**2 * 2.2`, adds their coefficients, and with ``reference_length`` the moment's.
    """

    needs_cells = needs_wall = True
    rules = (
        only_with("shear_factor", "shear"),
        only_with("lift_direction", "flow_direction"),
        only_with("reference_length", "reference_force"),
    )

    pressure: str
    shear: str | None = None
    shear_factor: Formula | None = None
    reference_pressure: Formula = 0.0
    density: Formula = 1.0
    centre: Sequence[Formula] | None = None
    flow_direction: Sequence[Formula] | None = None
    lift_direction: Sequence[Formula] | None = None
    reference_force: Formula | None = None
    reference_length: Formula | None = None

    @property
    def fields(self) -> tuple[str, ...]:
        return (self.pressure,) if self.shear is None else (self.pressure, self.shear)

    @property
    def formulas(self) -> Sequence[str | float]:
        single = (self.shear_factor, self.reference_pressure, self.density, self.reference_force, self.reference_length)
        listed = (*(self.centre or ()), *(self.flow_direction or ()), *(self.lift_direction or ()))
        return [each for each in (*single, *listed) if each is not None]

    def parts(self, spec: DataSpec) -> list[str]:
        require_width(spec, "pressure", self.pressure, 1)
        if self.shear is not None:
            require_width(spec, "shear", self.shear, spec.ndim)
        vectors = {"centre": self.centre, "flow_direction": self.flow_direction, "lift_direction": self.lift_direction}
        for key, vector in vectors.items():
            if vector is not None and len(vector) != spec.ndim:
                raise SettingError(key, f"needs {spec.ndim} components, as the data has axes.")
            if vector is not None and key != "centre" and not any(vector):
                raise SettingError(key, "is zero, which has no direction. Correct it.")
        pair = (self.flow_direction or (), self.lift_direction or ())
        if all(pair) and not any(isinstance(each, str) for vector in pair for each in vector):
            flow, lift = torch.nn.functional.normalize(torch.tensor(pair, dtype=torch.float64), dim=1)
            if abs(flow @ lift) > _SLANT:
                raise SettingError("lift_direction", "is not at a right angle to flow_direction. Correct one of them.")
        # The names follow from the arguments alone, so a case of one point gives them.
        zeros = torch.zeros(1, spec.ndim)
        return list(self._named(zeros, zeros, zeros[:, : 3 if spec.ndim == 3 else 1], lambda formula: zeros[:, 0]))

    def __call__(self, values: RegionValues) -> dict[str, Tensor]:
        points, pressure = values.points, values.fields[self.pressure]

        def of_each_case(formula: str | float) -> Tensor:
            return computed(formula, values.parameters, pressure.new_ones(len(points.sizes))).to(pressure.dtype)

        def at_each_point(*formulas: str | float) -> Tensor:
            return torch.stack(list(map(of_each_case, formulas)), dim=1)[points.batch_index]

        density = at_each_point(self.density)
        pushing = -density * (pressure - at_each_point(self.reference_pressure)) * points.fields[WALL_VECTORS]
        rubbing = torch.zeros_like(pushing)
        if self.shear is not None:
            factor = self.shear_factor
            if factor is None:
                factor = -1 if self.shear.startswith(OPENFOAM_SHEAR) else 1
            rubbing = density * at_each_point(factor) * values.fields[self.shear] * points.fields[WALL_AREAS][:, None]
        arms = points.pos if self.centre is None else points.pos - at_each_point(*self.centre)
        moment = points.sum_per_sample(_cross(arms, pushing + rubbing))
        return self._named(points.sum_per_sample(pushing), points.sum_per_sample(rubbing), moment, of_each_case)

    def _named(self, pushing: Tensor, rubbing: Tensor, moment: Tensor, value_of: _ValueOf) -> dict[str, Tensor]:
        """The parts, from the forces [B, D] of the pressure and of the friction, and the moment [B, 1 or 3]."""
        total = pushing + rubbing
        forces = _by_axis("force", total)
        moments = _by_axis("moment", moment)
        shares = {} if self.shear is None else _by_axis("pressure_force", pushing) | _by_axis("friction_force", rubbing)
        along: dict[str, Tensor] = {}
        if self.flow_direction is not None:
            flow = _direction(self.flow_direction, value_of)
            along["drag"] = (total * flow).sum(dim=1)
            if self.lift_direction is not None:
                along["lift"] = (total * _direction(self.lift_direction, value_of)).sum(dim=1)
            elif total.shape[1] == 2:
                along["lift"] = _cross(flow, total)[:, 0]
        coefficients = {}
        if self.reference_force is not None:
            unit = value_of(self.reference_force)
            coefficients = {name + COEFFICIENT: force / unit for name, force in (along or forces).items()}
            if self.reference_length is not None:
                unit = unit * value_of(self.reference_length)
                coefficients |= {name + COEFFICIENT: each / unit for name, each in moments.items()}
        return along | coefficients | forces | moments | shares


def _direction(formulas: Sequence[str | float], value_of: _ValueOf) -> Tensor:
    """[B, D] of length 1."""
    return torch.nn.functional.normalize(torch.stack(list(map(value_of, formulas)), dim=1), dim=1)


def _by_axis(name: str, vectors: Tensor) -> dict[str, Tensor]:
    axes = "z" if vectors.shape[1] == 1 else "xyz"
    return {f"{name}_{axis}": column for axis, column in zip(axes, vectors.unbind(dim=1), strict=False)}


def _cross(first: Tensor, second: Tensor) -> Tensor:
    """[N, 3], or in a plane [N, 1]."""
    if first.shape[1] == 3:
        return torch.linalg.cross(first, second.to(first.dtype)).to(second.dtype)
    return (first[:, :1] * second[:, 1:] - first[:, 1:] * second[:, :1]).to(second.dtype)


def pressure_among(fields: Sequence[str]) -> str | None:
    return next((name for name in fields if PRESSURE.fullmatch(name)), None)


def main_columns(columns: Sequence[str]) -> list[str]:
    """Those worth a line in a summary. Of a force these are its drag and its lift, or else its components."""
    details = r"/(pressure_force|friction_force|moment)_[xyz]|/\w+_coefficient"
    has_drag = {column.removesuffix("/drag") for column in columns if column.endswith("/drag")}
    hidden = {f"{name}/force_{axis}" for name in has_drag for axis in "xyz"}
    return [column for column in columns if column not in hidden and not re.search(f"({details})$", column)]
