"""Quantities of one field: its integral, mean, extremes and flux, and its value at a point."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import QUADRATURE, SIZES, WALL_VECTORS
from eddyform.core.errors import SettingError
from eddyform.core.schema import only_with
from eddyform.core.transfer import on_device_of
from eddyform.fields.formula import Formula, computed, parameters_in
from eddyform.geometry.points import PRESENT, Points
from eddyform.geometry.search.nearest import linear_fit_weights, nearest
from eddyform.quantities.quantity import FieldQuantity, RegionValues, channels_of_field, require_width

_FITTED_POINTS = 48  # so many that among stretched cells they do not all lie in one plane
_REFITS = 4


@dataclass(frozen=True, kw_only=True)
class _OfOneField(FieldQuantity):
    field: str

    @property
    def fields(self) -> tuple[str, ...]:
        return (self.field,)

    def parts(self, spec: DataSpec) -> list[str]:
        channels = channels_of_field(spec, "field", self.field)
        return list(channels) if len(channels) > 1 else [""]

    def unit(self, part: str, spec: DataSpec) -> str | None:
        channel = channels_of_field(spec, "field", self.field)[0]
        return spec.stated_units.fields.get(next(iter(spec.grouped([channel]))))

    def _by_channel(self, rows: Tensor) -> dict[str, Tensor]:
        """Return the columns of ``rows`` [B, k] as its parts. Only their order matters."""
        return {str(number): column for number, column in enumerate(rows.unbind(dim=1))}


@dataclass(frozen=True, kw_only=True)
class Integral(_OfOneField):
    """The integral of each component of ``field`` over the volume or the area of ``region``."""

    needs_cells = True

    def unit(self, part: str, spec: DataSpec) -> str | None:
        of_field = super().unit(part, spec)
        return of_field and f"{of_field} times volume or area"

    def __call__(self, values: RegionValues) -> dict[str, Tensor]:
        rows = values.fields[self.field]
        return self._by_channel(values.points.sum_per_sample(rows * _weights(values.points, rows)))


@dataclass(frozen=True, kw_only=True)
class Mean(_OfOneField):
    """The mean of each component of ``field`` over the volume or the area of ``region``, or else over its points.

    With ``flow``, a velocity, it is weighted by what flows through the surface, as an outlet's temperature is. Where
    the ``density`` varies, give it as a formula of the region's fields, such as `rho`, or `p / T` for an ideal gas.
    """

    keeps_the_reference = True
    rules = (only_with("density", "flow"),)

    flow: str | None = None
    density: Formula | None = None

    @property
    def needs_wall(self) -> bool:
        return self.flow is not None

    def parts(self, spec: DataSpec) -> list[str]:
        if self.flow is not None:
            require_width(spec, "flow", self.flow, spec.ndim)
        for name in parameters_in(self.density or 1):
            require_width(spec, "density", name, 1)
        return super().parts(spec)

    def __call__(self, values: RegionValues) -> dict[str, Tensor]:
        points, rows = values.points, values.fields[self.field]
        if self.flow is not None:
            scalars = {name: values.fields[name][:, 0] for name in parameters_in(self.density or 1)}
            flows = (values.fields[self.flow] * points.fields[WALL_VECTORS]).sum(dim=1)
            weights = (flows * computed(self.density or 1, scalars, flows))[:, None]
        else:
            weights = _weights(points, rows) if SIZES in points.fields else torch.ones_like(rows[:, :1])
        return self._by_channel(points.sum_per_sample(rows * weights) / points.sum_per_sample(weights))


def _weights(points: Points, rows: Tensor) -> Tensor:
    """Return [N, 1] the weight of each point in an integral, in the precision of its values ``rows``."""
    return (points.fields[SIZES] * points.fields[QUADRATURE]).to(rows.dtype)[:, None]


@dataclass(frozen=True, kw_only=True)
class Maximum(_OfOneField):
    """The highest value of ``field`` on ``region``, or on a list of regions. Of a vector it is the greatest length.

    In a list, `none` is the main region. With ``over_time`` it is the highest in a rollout so far, with its start.
    """

    keeps_the_reference = True

    # `Quantities` takes it on each region of a list, so what computes one sees a single region.
    region: str | Sequence[str | None] | None = None  # type: ignore[assignment]
    over_time: bool = False

    def combined(self, first: Tensor, second: Tensor) -> Tensor:
        return self._extreme(torch.stack([first, second]))

    def parts(self, spec: DataSpec) -> list[str]:
        if len(channels := channels_of_field(spec, "field", self.field)) not in (1, spec.ndim):
            raise SettingError("field", f"'{self.field}' is no scalar or vector. Choose one of {', '.join(channels)}.")
        return [""]

    def __call__(self, values: RegionValues) -> dict[str, Tensor]:
        by_case, mask = values.points.pad(self.sizes(values)), values.points.mask
        return {"": self._extreme((by_case if mask is None else by_case.where(mask, by_case[:, :1])).T)}

    def sizes(self, values: RegionValues) -> Tensor:
        """Return [N] what the extreme is taken of."""
        rows = values.fields[self.field]
        return rows[:, 0] if rows.shape[1] == 1 else rows.norm(dim=1)

    def _extreme(self, values: Tensor) -> Tensor:
        return values.amax(dim=0)


@dataclass(frozen=True, kw_only=True)
class Minimum(Maximum):
    """The lowest value of ``field`` on ``region``, with the keys of `maximum`. Of a vector it is the least length."""

    def _extreme(self, values: Tensor) -> Tensor:
        return values.amin(dim=0)


@dataclass(frozen=True, kw_only=True)
class Flux(_OfOneField):
    """What the vector ``field`` carries through the surface ``region``. It is positive out of the simulated volume."""

    needs_wall = True

    def unit(self, part: str, spec: DataSpec) -> str | None:
        of_field = super().unit(part, spec)
        length = spec.stated_units.length
        if of_field is None or length is None:
            return None
        unit = f"{length}^3/s" if of_field == f"{length}/s" else f"({of_field})*{length}^2"
        return unit if spec.ndim == 3 else f"{unit} on the mesh's thickness, or on 1 {length} if it has none"

    def parts(self, spec: DataSpec) -> list[str]:
        require_width(spec, "field", self.field, spec.ndim)
        return [""]

    def __call__(self, values: RegionValues) -> dict[str, Tensor]:
        inwards = (values.fields[self.field] * values.points.fields[WALL_VECTORS]).sum(dim=1)
        return {"": -values.points.sum_per_sample(inwards)}


@dataclass(frozen=True, kw_only=True)
class PointValue(_OfOneField):
    """Each component of ``field`` at ``position``, interpolated linearly between the points of ``region`` around it."""

    keeps_the_reference = True

    position: Sequence[float]

    def parts(self, spec: DataSpec) -> list[str]:
        if len(self.position) != spec.ndim:
            raise SettingError("position", f"needs {spec.ndim} coordinates, as the data has.")
        lower, upper = spec.physical_bounds().T
        margin, place = 0.01 * (upper - lower).max(), torch.tensor(self.position, dtype=torch.float64)
        if ((place < lower - margin) | (place > upper + margin)).any():
            box = " and ".join(f"{low:.4g} to {high:.4g}" for low, high in zip(lower, upper, strict=True))
            raise SettingError("position", f"lies outside the data, which spans {box}. Check its units.")
        return super().parts(spec)

    def __call__(self, values: RegionValues) -> dict[str, Tensor]:
        points, rows = values.points, values.fields[self.field]
        places = on_device_of(points.pos, self.position).expand(len(points.sizes), -1)
        near = nearest(points, Points(places, None, (1,) * len(places)), min(_FITTED_POINTS, *points.sizes))
        offsets = (points.pos[near] - places[:, None]).double()
        offsets = offsets / offsets.norm(dim=2).amax(dim=1).clamp(min=1e-300)[:, None, None]
        closeness = 1 / (offsets.square().sum(dim=2) + 1e-5)
        if PRESENT in points.fields:
            closeness = closeness * points.fields[PRESENT][near]
        weights = linear_fit_weights(offsets, closeness**2)
        # In flat cells the nearest points lie across the cell, and a fit to them all would smooth the field. Fitting
        # again with the points that mattered lessens the sum of |weight| * distance², which bounds the error.
        for _ in range(_REFITS):
            weights = linear_fit_weights(offsets, (_FITTED_POINTS * weights.abs()) ** 1.5 * closeness)
        return self._by_channel((weights.to(rows.dtype)[..., None] * rows[near]).sum(dim=1))
