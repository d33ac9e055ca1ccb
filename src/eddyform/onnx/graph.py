"""What the graphs of all models have in common: named inputs, and the way from those to a batch and back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from eddyform.batch.natural_units import by_field, scale_factors
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import UserError
from eddyform.fields.meaning import Meaning
from eddyform.geometry.points import Points
from eddyform.geometry.search.nearest import nearest_rows
from eddyform.geometry.surfaces.facets import Facets, area_vectors
from eddyform.inference.inputs.parameter_checks import signs_in_scales
from eddyform.inference.predictor import Predictor
from eddyform.onnx.orienting import sides_of
from eddyform.sources.formats.arrays.archives import PARAMETER_PREFIX

POSITIONS, NEXT = "positions", "next/"
WALLS, OUTLINE = "walls", "outline"
"""The boundaries of cases that name none."""

Axes = tuple[str | int, ...]
"""A size, or the name of one that is free."""
Tensors = Mapping[str, Tensor]

_ON_A_NODE = 1e-3  # of a facet's width
_AROUND_THE_MEDIUM = 0.8  # of the domain's sides: what walls span that enclose it


@dataclass(frozen=True, kw_only=True)
class Input:
    axes: Axes
    meaning: str
    dtype: torch.dtype = torch.float64


class Graph(nn.Module, ABC):
    """Takes its ``inputs`` in their order."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.spec, self.models = predictor.spec, nn.ModuleList(predictor.models)
        self._predictor, self.inputs = predictor, dict[str, Input]()
        self._surfaces, self._signs = dict[str, None](), signs_in_scales(self.spec)
        self._encloses = _encloses_the_medium(self.spec)
        fields = self.spec.grouped((*self.spec.fields, *self.spec.given_channels))
        self._parameters_as = {
            name: PARAMETER_PREFIX + name if name in (POSITIONS, *fields, *predictor.quantities.columns) else name
            for name in predictor.parameters
        }
        for name, key in self._parameters_as.items():
            self.declare(key, Input(axes=(), meaning="A parameter of the case"))
            if name in self.spec.changing_parameters:
                self.declare(NEXT + key, Input(axes=(), meaning="That parameter one step later"))

    @abstractmethod
    def outputs(self, given: Tensors) -> dict[str, Tensor]: ...

    def forward(self, *values: Tensor) -> dict[str, Tensor]:
        given = dict(zip(self.inputs, values, strict=True))
        oriented, is_oriented = self._oriented(given)
        given |= oriented
        is_sound = torch.stack([*is_oriented, *self.requirements(given), torch.tensor(True)]).long().amin(dim=0) > 0
        return {name: values.where(is_sound, torch.nan) for name, values in self.outputs(given).items()}

    def requirements(self, given: Tensors) -> list[Tensor]:
        """Return whether [] each thing holds that ``predict`` insists on. If one does not, all outputs are NaN."""
        parameters, found = self.parameters_in(given), []
        for name, sign in self._signs.items():
            size = sign * parameters[name][0]
            found.append(size > 0 if name in self._predictor.read else size >= 0)
        return found

    def _oriented(self, given: Tensors) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Return the facets of each surface, wound to face the medium, and whether [] that side could be told."""
        spec, walls = self.spec, self.spec.walls
        # Of a steady case's outline only the distance counts, and it may repeat the walls.
        keys = [f"{name}/facets" for name in self._surfaces if name != OUTLINE or spec.history]
        if not keys:
            return {}, []
        is_surface = walls.is_surface if walls else spec.role != "volume"
        sides = sides_of(
            torch.cat([given[key] for key in keys]),
            None if is_surface else given[POSITIONS],
            is_mesh=bool(spec.history or spec.given_channels) or walls is None,
            encloses=self._encloses,
        )
        oriented, first = {}, 0
        for key in keys:
            is_turned = sides[first + torch.arange(given[key].shape[0])] < 0
            oriented[key] = torch.where(is_turned[:, None, None], given[key].flip(1), given[key])
            first += given[key].shape[0]
        return oriented, [sides.isnan().long().sum() == 0]

    def declare(self, name: str, described: Input) -> None:
        if self.inputs.setdefault(name, described) != described:
            raise UserError(f"two of the model's inputs would be called '{name}' in ONNX. Rename one, and train again.")

    def declare_points(self, spec: DataSpec, prefix: str, axes: Axes) -> None:
        """The positions of a region, and what is known there."""
        self.declare(prefix + POSITIONS, Input(axes=(*axes, self.spec.ndim), meaning="Where the fields are"))
        frames = (spec.history,) if spec.history > 1 else ()
        for name, channels in spec.grouped(spec.fields if spec.history else ()).items():
            meaning = "The last frames, oldest first" if frames else "The present frame"
            self.declare(prefix + name, Input(axes=(*frames, *axes, *components(channels)), meaning=meaning))
        for name, channels in spec.grouped(spec.input_fields).items():
            self.declare(prefix + name, Input(axes=(*axes, *components(channels)), meaning="An input field"))
        for name in spec.categories:
            meaning = "A flag. One that training never had gives NaN"
            self.declare(prefix + name, Input(axes=axes, meaning=meaning, dtype=torch.long))

    def declare_facets(self, name: str) -> None:
        ndim, count = self.spec.ndim, f"{name}/facets"
        self._surfaces[name] = None
        meaning = "The ends of lines, with the medium on the right" if ndim == 2 else "Triangles that face the medium"
        self.declare(count, Input(axes=(count, ndim, ndim), meaning=meaning))
        if ndim == 3:
            meaning = "The face that each triangle is cut from, counted from 0"
            self.declare(f"{name}/faces", Input(axes=(count,), meaning=meaning, dtype=torch.long))

    def facets(self, given: Tensors, names: Sequence[str]) -> Facets:
        """Those of the ``names`` as one surface."""
        corners, cells = [given[f"{name}/facets"] for name in names], list[Tensor]()
        for name, own in zip(names, corners, strict=True):
            faces = given.get(f"{name}/faces", torch.arange(own.shape[0]))
            cells.append(faces + sum(each.shape[0] for each in cells))
        return Facets(corners=torch.cat(corners), vectors=area_vectors(torch.cat(corners)), cells=torch.cat(cells))

    def parameters_in(self, given: Tensors, prefix: str = "") -> dict[str, Tensor]:
        """[1] each, physical. With the prefix ``NEXT`` they are those one step later."""
        unread = {
            name: torch.tensor([value], dtype=torch.float64) for name, value in self._predictor.completed({}).items()
        }
        return unread | {name: given.get(prefix + key, given[key])[None] for name, key in self._parameters_as.items()}

    def conditions(self, parameters: Tensors) -> dict[str, Tensor]:
        spec, clock = (
            self.spec,
            {"timestep": torch.tensor([0]), "num_timesteps": torch.tensor([self.spec.num_timesteps])},
        )
        if not spec.parameters:
            return clock
        rows = spec.parameter_normalizer.encode(torch.stack([parameters[name] for name in spec.parameters], dim=1))
        return clock | dict(zip(spec.parameters, rows.unbind(dim=1), strict=True))

    def points(self, spec: DataSpec, prefix: str, given: Tensors) -> Points:
        """What ``declare_points`` has asked for, in the model's units."""
        pos = self.spec.place(given[prefix + POSITIONS].flatten(0, -2))
        values = features = None
        if spec.history:
            frames = side_by_side(spec, spec.fields, given, prefix, (spec.history, pos.shape[0]))
            encoded = spec.normalizer.encode(frames / units_of(spec, self.parameters_in(given)))
            values = torch.cat(encoded.unbind(dim=0), dim=1)
        if spec.input_fields:
            features = spec.input_normalizer.encode(
                side_by_side(spec, spec.input_fields, given, prefix, (pos.shape[0],))
            )
        flags = {}
        for name, count in spec.categories.items():
            matches = given[prefix + name].flatten()[:, None] == torch.tensor(
                spec.category_labels.get(name, range(count))
            )
            flags[name] = matches.long().argmax(dim=1)
            pos = torch.where(matches.long().sum(dim=1, keepdim=True) > 0, pos, torch.nan)
        points = Points(pos, values, (pos.shape[0],), features)
        for name, numbers in flags.items():
            points = points.with_field(name, numbers, Meaning(num_categories=spec.categories[name]))
        return points

    def physical(self, spec: DataSpec, rows: Tensor, given: Tensors) -> dict[str, Tensor]:
        """[N] or [N, k] by field, of the normalised ``rows`` [N, C]."""
        values = spec.normalizer.decode(rows.double()) * units_of(spec, self.parameters_in(given))
        return {name: own[:, 0] if own.shape[1] == 1 else own for name, own in by_field(spec, values).items()}


def _encloses_the_medium(spec: DataSpec) -> bool:
    """Return whether the medium is within the outermost of the walls."""
    if (walls := spec.walls) is None:
        return False
    is_known = walls.medium == "inside" or (walls.medium == "outside" and walls.are_closed is not None)
    if is_known or walls.is_surface:
        return walls.medium == "inside"
    return bool((torch.tensor(walls.box).diff(dim=1) > _AROUND_THE_MEDIUM * spec.physical_bounds().diff(dim=1)).all())


def components(channels: Sequence[str]) -> Axes:
    return (len(channels),) if len(channels) > 1 else ()


def side_by_side(
    spec: DataSpec, channels: Sequence[str], given: Tensors, prefix: str, shape: tuple[int, ...]
) -> Tensor:
    """[*shape, channels] of the fields that they belong to."""
    columns: dict[str, Tensor] = {}
    for name, own in spec.grouped(channels).items():
        columns |= zip(own, given[prefix + name].reshape(*shape, len(own)).unbind(dim=-1), strict=True)
    return torch.stack([columns[name] for name in channels], dim=-1)


def units_of(spec: DataSpec, parameters: Tensors) -> Tensor:
    """[1, C]"""
    return scale_factors(spec.scales, spec.fields, parameters, torch.ones(1, dtype=torch.float64))


def areas_at(facets: Facets, positions: Tensor) -> tuple[Tensor, Tensor]:
    """[N] and [N, D] as ``Facets.areas_at``. The ``positions`` are nodes if each corner is one of them."""
    corners = facets.corners.flatten(0, 1)
    gaps = (positions[nearest_rows(positions, corners, 1)[:, 0]] - corners).norm(dim=1)
    on_nodes = gaps.amax(dim=0) < _ON_A_NODE * (facets.corners[:, 1] - facets.corners[:, 0]).norm(dim=1).mean()
    both = zip(facets.areas_at(positions, on_nodes=True), facets.areas_at(positions, on_nodes=False), strict=True)
    areas, vectors = (torch.where(on_nodes, at_nodes, at_centres) for at_nodes, at_centres in both)
    return areas, vectors
