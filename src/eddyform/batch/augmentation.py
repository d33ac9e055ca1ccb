"""Reflecting, rotating and shifting a sample, together with every quantity that has a direction."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import torch
from torch import Tensor

from eddyform.batch.batch import INPUTS, QUERIES, TARGET, Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, SettingError, suggest
from eddyform.core.schema import Bounds, NonNegativeFloat
from eddyform.core.seeding import Draw
from eddyform.fields.meaning import Meaning
from eddyform.fields.types import Field
from eddyform.geometry.points import Points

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
    invariant: Sequence[str] = ()


class Augment:
    """A step that reflects, then rotates, then shifts. Each tensor of a sample changes as its type says."""

    def __init__(self, settings: Augmentation, spec: DataSpec) -> None:
        self._settings, self._spec = settings, spec
        self._specs = {INPUTS: spec, QUERIES: spec, **spec.regions}
        # A field of several components whose type is not stated is taken for a vector, unless vectors are listed.
        self._untyped = [
            own for each in self._specs.values() for name, own in each.vectors.items() if name not in each.types
        ]
        self._vectors = [tuple(each) for each in (self._untyped if settings.vectors is None else settings.vectors)]
        self._pseudo = {channel for name in settings.pseudo for channel in spec.vectors.get(name, (name,))}
        if problem := next(self._problems(), None):
            raise SettingError("augmentation", problem)
        self._meanings = {name: own.meanings() for name, own in self._specs.items()}
        middle = spec.physical_bounds().mean(dim=1)
        self._centre = middle if settings.centre is None else torch.tensor(settings.centre, dtype=torch.float64)

    def _problems(self) -> Iterator[str]:
        settings, spec = self._settings, self._spec
        groups = [spec.parameters, *(names for own in self._specs.values() for names in (own.fields, own.input_fields))]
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
        listed = self._pseudo.union(*self._vectors)
        for own in self._specs.values():
            for name, type in own.types.items():
                if listed.intersection(own.vectors.get(name, (name,))):
                    yield f"{name} turns as the {type} that layout.types calls it. Remove it from vectors and pseudo."
        for vector in self._vectors if settings.reflect or settings.rotate else ():
            if len(vector) != spec.ndim or not any(set(vector) <= set(group) for group in groups):
                yield (
                    f"[{', '.join(vector)}] is not a vector of {spec.ndim} fields, input fields or parameters. List "
                    "those that are under vectors, or state its type under layout.types."
                )
        if settings.reflect or settings.rotate:
            yield from self._possible_vectors_left_unturned()

    def _possible_vectors_left_unturned(self) -> Iterator[str]:
        """A vector that stayed as it is while its points turn would teach the model a wrong flow."""
        spec = self._spec
        could_hold_a_vector = max(len(spec.fields), len(spec.input_fields)) >= spec.ndim
        if could_hold_a_vector and self._settings.vectors is None and not (self._vectors or spec.types):
            yield (
                f"nothing says whether any of [{', '.join((*spec.fields, *spec.input_fields))}] are the components of "
                "a vector. List those under vectors, or set vectors: [] if all are scalars."
            )
        turning = {channel for vector in self._vectors for channel in vector}
        for channels in self._untyped:
            if turning and len(channels) == spec.ndim and turning.isdisjoint(channels):
                yield (
                    f"does not turn [{', '.join(channels)}]. If it is a vector, add it to vectors. Otherwise call it "
                    "a scalar under layout.types."
                )

    def __call__(self, sample: Batch, draw: Draw) -> Batch:
        spec, (turn, shift) = self._spec, self._draw(draw.generator("augmentation"))
        self._refuse_untyped(sample)

        def moved(pos: Tensor) -> Tensor:
            return spec.space.wrap(spec.place((spec.locate(pos) - self._centre) @ turn.T + self._centre + shift))

        def turned(rows: Tensor, meaning: Meaning) -> Tensor:
            return moved(rows) if meaning.is_position else self._as_declared(meaning).turned(rows, turn)

        def points(name: str, old: Points) -> Points:
            meanings = self._meanings.get(name, {}) | dict(old.meanings)
            if untyped := old.tensors.keys() - meanings.keys():
                raise DataError(
                    f"augmentation cannot turn the {min(untyped)} of '{name}'. Describe it in spec.regions."
                )
            tensors = {key: turned(rows, meanings[key]) for key, rows in old.tensors.items()}
            return old.with_tensors(moved(old.pos), tensors, old.sizes)

        distinct = {name: old for name, old in sample.point_sets.items() if name != QUERIES or old is not sample.inputs}
        sets = {name: points(name, old) for name, old in distinct.items()}
        conditions = dict(sample.conditions)
        if spec.parameters:
            row = torch.stack([conditions[name] for name in spec.parameters], dim=1)
            meaning = Meaning(spec.parameters, units=spec.parameter_normalizer)
            conditions |= zip(spec.parameters, turned(row, meaning).unbind(dim=1), strict=True)
            if sample.schedules:
                # A component that stays the same may start to change once it is turned, so each is looked at.
                columns = [sample.schedules.get(name, sample.conditions[name][:, None]) for name in spec.parameters]
                frames = turned(torch.cat(torch.broadcast_tensors(*columns)).T, meaning)
                schedules = dict(zip(spec.parameters, frames.T[:, None], strict=True))
                sample = replace(sample, conditions=conditions).with_schedules(schedules)
                conditions = sample.conditions
        return sample.rebuilt(
            {QUERIES: sets[INPUTS]} | sets,
            sample.loose_tensors | {TARGET: turned(sample.target, self._meanings[QUERIES][TARGET])},
            conditions=conditions,
            grid=sample.grid and replace(sample.grid, is_mesh=False),  # its points are in another order now
        )

    def _refuse_untyped(self, sample: Batch) -> None:
        for name, rows in sample.extras.items() if self._settings.reflect or self._settings.rotate else ():
            if rows.is_floating_point() and rows.shape[1:2] == (self._spec.ndim,) and self._spec.ndim > 1:
                raise DataError(
                    f"extras['{name}'] may be a vector, but has no type by which augmentation could turn it. Put it "
                    f"on its points instead: points.with_field('{name}', rows, 'vector'), or 'scalar'."
                )

    def _as_declared(self, meaning: Meaning) -> Meaning:
        """``meaning`` with the vectors and the pseudo quantities that the settings give."""
        ndim, present = self._spec.ndim, set(meaning.channels)
        listed = [
            Field("", own, "vector") for own in dict.fromkeys(self._vectors) if len(own) == ndim and set(own) <= present
        ]
        typed = [each for each in meaning.fields if each.channels not in (*self._untyped, *self._vectors)]
        flipping = [Field(name, (name,), "pseudovector") for name in self._pseudo & present]
        return replace(meaning, fields=(*typed, *listed, *flipping))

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
