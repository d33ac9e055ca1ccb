"""Reflecting, rotating and shifting a sample, together with every quantity that has a direction."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import torch
from torch import Tensor

from eddyform.core.errors import SettingError, suggest
from eddyform.core.schema import Bounds, NonNegativeFloat
from eddyform.core.seeding import Draw
from eddyform.data.batch import Batch
from eddyform.data.normalizer import Normalizer
from eddyform.data.particles import COASTING, PRESENT
from eddyform.data.points import Points
from eddyform.data.spec import DataSpec
from eddyform.data.windows import FUTURE_FEATURES, LATER_FRAMES

logger = logging.getLogger(__name__)

Axis = Literal["x", "y", "z"]
_AXES: tuple[Axis, ...] = ("x", "y", "z")


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The symmetries of a problem, in the data's own axes and units. docs/datasets.md explains the keys."""

    reflect: Sequence[Axis] = ()
    rotate: Annotated[float, Bounds(at_least=0, at_most=180)] = 0.0
    about: Axis = "z"
    translate: Mapping[Axis, NonNegativeFloat] = field(default_factory=dict)
    centre: Sequence[float] | None = None
    vectors: Sequence[Sequence[str]] | None = None
    pseudo: Sequence[str] = ()


class Augment:
    """A transform of samples. It reflects, then rotates, then shifts."""

    def __init__(self, settings: Augmentation, spec: DataSpec) -> None:
        self._settings, self._spec = settings, spec
        own = [spec.fields] if spec.motion else spec.vectors.values()
        self._vectors = [tuple(each) for each in (own if settings.vectors is None else settings.vectors)]
        self._pseudo = {channel for name in settings.pseudo for channel in spec.vectors.get(name, (name,))}
        if problem := next(self._problems(), None):
            raise SettingError("augmentation", problem)
        if (settings.reflect or settings.rotate) and not self._vectors and settings.vectors is None:
            logger.warning("augmentation treats every field as a scalar. Name any components under vectors, or set []")
        middle = spec.physical_bounds().mean(dim=1)
        self._centre = middle if settings.centre is None else torch.tensor(settings.centre, dtype=torch.float64)

    def _problems(self) -> Iterator[str]:
        settings, spec = self._settings, self._spec
        groups = (spec.fields, spec.input_fields, spec.parameters)
        known = [name for group in groups for name in group]
        for axis in (*settings.reflect, *settings.translate):
            if axis not in _AXES[: spec.ndim]:
                yield f"the data is in {spec.ndim}D, so it has no axis {axis}."
        if settings.rotate and (spec.ndim == 1 or (spec.ndim == 2 and settings.about != "z")):
            yield f"data in {spec.ndim}D cannot rotate about {settings.about}."
        if settings.centre is not None and len(settings.centre) != spec.ndim:
            yield f"centre needs {spec.ndim} coordinates."
        if spec.grid_channels or (spec.motion and spec.trajectories):
            yield "is not available for a signed distance on a grid, or for rollouts of particles. Remove it."
        if spec.grid and (settings.rotate or settings.translate or settings.centre):
            yield "rotate, translate and centre would move points off the dataset's grid. Use reflect alone."
        if settings.rotate and spec.space.is_periodic:
            yield "a periodic box does not fit itself once rotated. Use reflect and translate."
        for name in (*(name for vector in self._vectors for name in vector), *sorted(self._pseudo)):
            if name not in known:
                yield f"the dataset has no field or parameter '{name}'. {suggest(name, known)}"
        for vector in self._vectors if settings.reflect or settings.rotate else ():
            if len(vector) != spec.ndim or not any(set(vector) <= set(group) for group in groups):
                yield (
                    f"[{', '.join(vector)}] is not a vector of {spec.ndim} fields, input fields or parameters. List "
                    "those that are under vectors. All else is left as it is, which is wrong for a tensor."
                )

    def __call__(self, sample: Batch, draw: Draw) -> Batch:
        spec, (turn, shift) = self._spec, self._draw(draw.generator("augmentation"))
        fields, features = (self._matrix(names, turn) for names in (spec.fields, spec.input_fields))
        accelerates = spec.motion is not None and spec.motion.predicts == "acceleration"
        target_units = spec.motion.acceleration if spec.motion and accelerates else spec.normalizer

        def moved(pos: Tensor) -> Tensor:
            return spec.space.wrap(spec.place((spec.locate(pos) - self._centre) @ turn.T + self._centre + shift))

        def points(old: Points) -> Points:
            values = None if old.values is None else _turned(old.values, fields, spec.normalizer)
            given = None if old.features is None else _turned(old.features, features, spec.input_normalizer)
            return Points(moved(old.pos), values, old.sizes, given)

        extras = dict(sample.extras)
        for key, matrix, units in (
            (LATER_FRAMES, fields, target_units),
            (COASTING, fields, target_units),
            (FUTURE_FEATURES, features, spec.input_normalizer),
        ):
            if key in extras:
                extras[key] = _turned(extras[key], matrix, units)
        if PRESENT in extras:
            extras[PRESENT] = moved(extras[PRESENT])
        conditions = dict(sample.conditions)
        if spec.parameters:
            row = torch.stack([conditions[name] for name in spec.parameters], dim=1)
            row = _turned(row, self._matrix(spec.parameters, turn), spec.parameter_normalizer)
            conditions |= zip(spec.parameters, row.unbind(dim=1), strict=True)
        inputs = points(sample.inputs)
        return replace(
            sample,
            inputs=inputs,
            queries=inputs if sample.queries is sample.inputs else points(sample.queries),
            target=_turned(sample.target, fields, target_units),
            conditions=conditions,
            extras=extras,
            grid=sample.grid and replace(sample.grid, is_mesh=False),  # its points are in another order now
        )

    def _draw(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """An orthogonal matrix [D, D] and a shift [D]."""
        settings, axes = self._settings, _AXES[: self._spec.ndim]
        coins, shares, turning = 2 * torch.rand(3, len(axes), generator=generator, dtype=torch.float64) - 1
        signs = torch.where(torch.tensor([axis in settings.reflect for axis in axes]) & (coins < 0), -1.0, 1.0)
        rotation = torch.eye(len(axes), dtype=torch.float64)
        if settings.rotate:
            angle = math.radians(settings.rotate) * float(turning[0])
            a, b = ((_AXES.index(settings.about) + step) % 3 for step in (1, 2))
            rotation[a, a] = rotation[b, b] = math.cos(angle)
            rotation[b, a], rotation[a, b] = math.sin(angle), -math.sin(angle)
        return rotation * signs, shares * torch.tensor([settings.translate.get(axis, 0.0) for axis in axes])

    def _matrix(self, names: Sequence[str], turn: Tensor) -> Tensor:
        """[C, C] what ``turn`` does to the physical values of these channels."""
        matrix = torch.eye(len(names), dtype=torch.float64)
        for vector in self._vectors:
            if len(vector) == len(turn) and set(vector) <= set(names):
                rows = torch.tensor([names.index(name) for name in vector])
                matrix[rows[:, None], rows] = turn
        if self._pseudo and torch.linalg.det(turn) < 0:
            matrix[[name in self._pseudo for name in names]] *= -1
        return matrix


def _turned(values: Tensor, matrix: Tensor, units: Normalizer) -> Tensor:
    """[N, k * C] or [N, C, T]. Components have their own means and deviations, so they turn in physical units."""
    if matrix.equal(torch.eye(len(matrix), dtype=matrix.dtype)):
        return values
    rows = values.movedim(1, -1)
    physical = units.decode(rows.reshape(-1, len(matrix)).double())
    return units.encode(physical @ matrix.T).reshape(rows.shape).movedim(-1, 1)
