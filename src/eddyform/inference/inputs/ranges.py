"""Whether an input is like those that a model was trained on."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from eddyform.batch.natural_units import case_factors
from eddyform.batch.spec import DataSpec, field_range_key
from eddyform.batch.wall_units import WallUnits
from eddyform.fields.normalizer import Normalizer
from eddyform.geometry.surfaces.facets import Facets, directions_of
from eddyform.geometry.surfaces.surface import Surface
from eddyform.geometry.surfaces.walls import Walls
from eddyform.inference.inputs.state import State

# As shares of the training range. A field's extremes vary more from case to case than a parameter or the domain.
_FIELD_MARGIN, _MARGIN = 0.5, 0.1
_DEVIATIONS, _PINHOLE = 5, 1e-3


def unfamiliar(spec: DataSpec, state: State, *, has_novelty: bool) -> Iterator[str]:
    """A sentence for each thing that lies far outside the training data, but for the parameters that stay.

    The box of the walls is that of a few training cases, so a model that ``has_novelty`` judges them by that instead.
    """
    pos = state.positions.reshape(-1, spec.ndim)
    lower, upper = spec.physical_bounds().T
    side = float((upper - lower).max())
    for axis, column, low, high in zip("xyz", pos.T, lower.tolist(), upper.tolist(), strict=False):
        yield from _outside(f"the coordinate {axis}", column, low, high, _MARGIN * side)
    if spec.walls is not None and state.shape is not None:
        yield from () if has_novelty else _walls(spec.walls, state.shape.walls)
        yield from _holes(spec.walls, state.shape.walls)
    is_anywhere = spec.walls is not None and not spec.history  # around the walls, which are all that the model reads
    if not is_anywhere and (own := float((pos.amax(dim=0) - pos.amin(dim=0)).max())) < _MARGIN * side:
        yield f"the points span {own:.4g}, and the training data {side:.4g}"
    yield from unfamiliar_parameters(spec, state.schedules)
    frames = None if state.frames is None else state.frames.mT
    for names, stored, normalizer in (
        (spec.fields, frames, spec.normalizer),
        (spec.input_fields, state.given, spec.input_normalizer),
    ):
        for channel, name in enumerate(names if stored is not None else ()):
            assert stored is not None
            unit = case_factors(spec.scales if stored is frames else {}, [name], state.parameters)
            for sentence in _field(spec, name, stored[:, channel], unit, normalizer, channel):
                yield f"in units of {spec.scales[name]}, {sentence}" if name in spec.scales else sentence


def unfamiliar_parameters(spec: DataSpec, parameters: Mapping[str, Sequence[float]]) -> Iterator[str]:
    """Yield a sentence for each of the ``parameters`` that has a value far outside its range in training."""
    for name, values in parameters.items():
        if name in spec.ranges:
            low, high = spec.ranges[name]
            yield from _span_outside(
                name, min(values), max(values), low, high, _MARGIN * (high - low) + 1e-6 * abs(high)
            )


def contradictions(spec: DataSpec, state: State, names: Collection[str]) -> dict[str, tuple[float, float]]:
    """Return for each of ``names`` that describes the shape the value that the shape has, and how far off it is.

    Beyond 1, the shape contradicts the parameter.
    """
    law = spec.shape_law
    if law is None or not law.weights.keys() & set(names) or (spec.walls is not None and state.shape is None):
        return {}
    outline = state.shape.walls if spec.walls is not None and state.shape is not None else state.positions.numpy()
    return {
        name: (value, abs(value - state.parameters[name]) / law.tolerances[name])
        for name, value in law.read_off(outline).items()
        if name in names
    }


def unfamiliar_queries(spec: DataSpec, state: State, queries: Tensor) -> Iterator[str]:
    """The same for the points [Q, D] at which the model is asked."""
    lower, upper = spec.physical_bounds().T
    margin = _MARGIN * float((upper - lower).max())
    for axis, column, low, high in zip("xyz", queries.T, lower.tolist(), upper.tolist(), strict=False):
        yield from _outside(f"the queries' coordinate {axis}", column, low, high, margin)
    if spec.walls is None or state.shape is None or spec.walls.is_surface:
        return
    walls = Walls(Facets.of(state.shape.walls), spec.walls.spacing)
    facets, places = walls.closest_places(queries)
    heights = ((queries - places) * directions_of(walls.facets.vectors)[facets]).sum(dim=1)
    # Beyond a sharp edge a point is about level with the nearest facet, and on either side of it.
    if count := int((-heights > ((queries - places).norm(dim=1) / 2).clamp(min=spec.walls.spacing)).sum()):
        yield f"{count} of the {len(queries)} queries lie behind a wall, where no training case has values"


def _walls(trained: WallUnits, walls: Surface) -> Iterator[str]:
    corners = torch.from_numpy(walls.corners).flatten(0, 1)
    for axis, column, (low, high) in zip("xyz", corners.T, trained.box, strict=False):
        yield from _outside(f"the walls' coordinate {axis}", column, low, high, _MARGIN * 2 * trained.size)
    area, (least, most) = float(walls.areas.sum()) / walls.depth, trained.areas
    if not least / 2 <= area <= 2 * most:
        yield f"the walls measure {area:.4g}, and did {least:.4g} to {most:.4g} in training"


def _holes(trained: WallUnits, walls: Surface) -> Iterator[str]:
    if walls.openness > 2 * trained.openness + _PINHOLE:
        yield f"the walls have holes of {walls.openness:.1%} of their area, and had {trained.openness:.1%} in training"


def _field(
    spec: DataSpec, name: str, values: Tensor, unit: Tensor, normalizer: Normalizer, channel: int
) -> Iterator[str]:
    if (key := field_range_key(name, spec.parameters)) in spec.ranges:
        low, high = spec.ranges[key]
        ends = torch.stack([values.amin(), values.amax()]) / unit
        yield from _outside(name, ends, low, high, _FIELD_MARGIN * (high - low) + 1e-7 * abs(high))
    elif normalizer.mean and normalizer.std:
        mean, std = normalizer.mean[channel], normalizer.std[channel]
        values = values / unit
        if (values - mean).abs().median() > _DEVIATIONS * std:
            yield f"{name} is typically {float(values.median()):.6g}, and was {mean:.6g} +- {std:.4g} in training"


def _outside(name: str, values: Tensor, low: float, high: float, margin: float) -> Iterator[str]:
    least, most = map(float, values.aminmax())
    return _span_outside(name, least, most, low, high, margin)


def _span_outside(name: str, least: float, most: float, low: float, high: float, margin: float) -> Iterator[str]:
    if least < low - margin or most > high + margin:
        span = f"{least:.6g} to {most:.6g}" if most > least else f"{least:.6g}"
        yield f"{name} is {span}, and was {low:.6g} to {high:.6g} in training"
