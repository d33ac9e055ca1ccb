"""Cutting the tensors of a sample out of a case, and putting them in the model's units.

Training, evaluation and prediction all come through here, so a model always gets its data in the same way.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from eddyform.batch.batch import AREAS, INPUTS, LATER_FEATURES, LATER_FRAMES, TARGET, Edges
from eddyform.batch.natural_units import case_factors
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, listed
from eddyform.fields.meaning import LABELS, Meaning
from eddyform.fields.normalizer import Normalizer
from eddyform.fields.particles import TYPES
from eddyform.geometry.mesh import grid_edges, mesh_edges
from eddyform.geometry.points import FEATURES, Points
from eddyform.geometry.space import Space
from eddyform.sources.rows import Rows, take
from eddyform.sources.source import Source


class Cutter:
    """One region of one case, as it is at ``timestep``. ``rows`` [n] choose among its N points, and None takes all.

    The predicted fields are in natural units if the case's ``parameters`` are given.
    """

    def __init__(
        self, spec: DataSpec, source: Source, case: str, timestep: int, parameters: Mapping[str, float] | None = None
    ) -> None:
        self._spec, self._source, self._case, self._parameters = spec, source, case, parameters
        self._units = None
        if spec.scales and parameters is not None:
            self._units = case_factors(spec.scales, source.channels, parameters)
        self._positions = source.position_rows(case)
        self.size = len(self._positions)
        # Before the first frame, it repeats.
        self._past = [max(step, 0) for step in range(timestep - spec.history + 1, timestep + 1)] or [timestep]
        self._frames = [self._read(step) for step in self._past]

    def points(self, rows: Tensor | None) -> Points:
        """The points with all that is known at them."""
        spec, frames = self._spec, [take(frame, rows) for frame in self._frames]
        values = features = None
        if spec.history:
            steps = zip(frames, self._past, strict=True)
            values = _side_by_side([self._predicted(frame, step) for frame, step in steps])
        if spec.input_fields:
            features = self._encode(frames[-1], self._past[-1], spec.input_fields, spec.input_normalizer)
        points = Points(spec.place(take(self._positions, rows)), values, (len(frames[0]),), features)
        for name, count in spec.categories.items():
            points = points.with_field(name, self._category(frames[-1], name, count), Meaning(num_categories=count))
        return points

    def present_target(self, rows: Tensor | None) -> Tensor:
        """[n, C] the predicted fields of steady data."""
        return self._predicted(take(self._frames[-1], rows), self._past[-1])

    def later(self, rows: Tensor | None, steps: Sequence[int], *, features: bool) -> tuple[Tensor, Tensor]:
        """[n, C, T] the predicted fields at ``steps``, and [n, F, T] the input-only ones if asked, else [n, 0, T]."""
        spec, count = self._spec, self.size if rows is None else len(rows)
        # Frame by frame, which stays within the cache and needs no memory beyond the result.
        predicted = torch.empty(len(steps), count, len(spec.fields))
        given = torch.empty(len(steps), count, len(spec.input_fields) if features else 0)
        for place, step in enumerate(steps):
            frame = take(self._read(step), rows)
            predicted[place] = self._predicted(frame, step)
            if features:
                given[place] = self._encode(frame, step, spec.input_fields, spec.input_normalizer)
        return predicted.movedim(0, -1), given.movedim(0, -1)

    def with_later_features(self, points: Points, features: Tensor) -> Points:
        return points.with_field(LATER_FEATURES, features, self._spec.meanings()[FEATURES])

    def region(self, name: str) -> "Cutter":
        source = self._source.regions[name]
        timestep = min(self._past[-1], source.num_frames(self._case) - 1)
        return Cutter(self._spec.regions[name], source, self._case, timestep, self._parameters)

    def points_with_target(self, rows: Tensor | None) -> Points:
        """The points of a further region, which carry their own target if anything is predicted there."""
        points = self.points(rows)
        if not self._spec.fields:
            return points
        return points.with_field(TARGET, self.present_target(rows), self._spec.meanings()[TARGET])

    def edges(self) -> Edges:
        """The edges among all points, in units of the neighbour radius."""
        if (mesh := self._source.mesh(self._case)) is not None:
            if self._spec.edges_join not in (None, own := "cells" if mesh.on_cells else "points"):
                raise DataError(
                    f"{self._source.origin}: {self._case} has its values on {own}, but the model follows the edges "
                    f"between {self._spec.edges_join}. Give it values on those, with layout.location for a VTK file."
                )
            receivers, senders = mesh_edges(mesh)
        elif (shape := self._source.grid(self._case)) is not None:
            receivers, senders = grid_edges(shape)
        else:
            remedy = "Use files that have cells, or give their array as layout.cells, or a mesh in Python."
            raise DataError(
                f"{self._source.origin}: the model needs the mesh's edges, but {self._case} has only points. {remedy}"
            )
        return Edges(receivers, senders, self._spec.radius or 1.0, (INPUTS, INPUTS))

    def _read(self, step: int) -> Rows:
        values = self._source.frame_rows(self._case, step)
        if len(values) != self.size:
            raise self._fault(step, f"has {len(values)} points, but its mesh has {self.size}")
        return values

    def _predicted(self, physical: Tensor, step: int) -> Tensor:
        """[n, all channels] -> [n, C], normalised."""
        scaled = physical if self._units is None else physical / self._units
        return self._encode(scaled, step, self._spec.fields, self._spec.normalizer)

    def _encode(self, physical: Tensor, step: int, names: tuple[str, ...], normalizer: Normalizer) -> Tensor:
        """[n, all channels] -> [n, len(names)], normalised."""
        if names != self._source.channels:
            physical = physical[..., [self._source.channels.index(name) for name in names]]
        values = normalizer.encode(physical)
        if not math.isfinite(values.sum()):
            raise self._fault(step, "holds NaN or infinity, as stored or once normalised")
        return values

    def _category(self, frame: Tensor, name: str, count: int) -> Tensor:
        values = frame[:, self._source.channels.index(name)]
        labels = torch.tensor(self._spec.category_labels.get(name, range(count)), dtype=torch.float64)
        numbers = torch.searchsorted(labels, values.double().contiguous()).clamp(max=count - 1)
        if len(odd := values[labels[numbers] != values]):
            known = f"The training cases have whole numbers from 0 to {count - 1}"
            if name in self._spec.category_labels:
                known = f"The training cases have {listed(map(str, self._spec.category_labels[name]))}"
            raise self._fault(self._past[-1], f"has the value {float(odd[0]):g} in the category {name}. {known}")
        return numbers

    def _fault(self, step: int, fault: str) -> DataError:
        return DataError(f"{self._source.origin}: frame {step} of {self._case} {fault}. Repair or remove the case.")


__all__ = ["AREAS", "LATER_FRAMES"]


def particle_moves(spec: DataSpec, path: Tensor) -> Tensor:
    """[T, N, D] physical positions -> [T - 1, N, D] the shortest way from each frame to the next."""
    assert spec.space.period and spec.space.scale
    box = Space(period=tuple(period * unit for period, unit in zip(spec.space.period, spec.space.scale, strict=True)))
    return box.offset(path[:-1], path[1:])


def particle_points(spec: DataSpec, path: Tensor, types: Tensor) -> Points:
    """The particles at the last frame of ``path`` [history + 1, N, D], with the velocities that took them there."""
    velocities = rearrange(spec.normalizer.encode(particle_moves(spec, path)), "k n d -> n (k d)")
    return Points(spec.space.wrap(spec.place(path[-1])), velocities, (len(types),)).with_field(TYPES, types, LABELS)


def _side_by_side(frames: Sequence[Tensor]) -> Tensor:
    """[N, C] each -> [N, K * C]. Each row is copied as one item."""
    items = [frame.contiguous().numpy().view(f"V{frame.shape[1] * frame.itemsize}") for frame in frames]
    return torch.from_numpy(np.concatenate(items, axis=1).view(np.float32))
