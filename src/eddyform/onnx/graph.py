"""What the graphs of all models share: named inputs become a ``Case``, which is prepared and cut as in training."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.natural_units import by_field, in_physical_units, of_one_case
from eddyform.batch.spec import DataSpec
from eddyform.cases.case import MAIN, Case, Geometry, Region, RegionName
from eddyform.cases.cut import Selection, Window, cut
from eddyform.cases.prepare import prepare
from eddyform.core.errors import UserError
from eddyform.datasets.sampling import scored_inputs
from eddyform.geometry.surfaces.facets import Facets, area_vectors
from eddyform.inference.inputs.parameters import signs_in_scales
from eddyform.inference.predictor import Predictor
from eddyform.onnx.orienting import encloses_the_medium, sides_of
from eddyform.sources.formats.arrays.archives import PARAMETER_PREFIX

POSITIONS, NEXT = "positions", "next/"
WALLS, OUTLINE = "walls", "outline"
"""The boundaries of cases that name none."""

Axes = tuple[str | int, ...]
"""For each axis its size, or a name if the size is free."""
Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Input:
    axes: Axes
    meaning: str
    dtype: torch.dtype = torch.float64


class Graph(nn.Module, ABC):
    """Takes its ``inputs`` in their order. It cannot raise, so where ``predict`` would refuse, all outputs are NaN.

    Attributes:
        sees_walls: Whether the points get features from the walls, if the training data has those.
        fewest_points: The smallest mesh that it takes. It is traced on a larger one.
    """

    sees_walls = True
    fewest_points = 0

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        spec = self.spec = predictor.spec
        self._predictor, self._now = predictor, max(spec.history - 1, 0)
        self._signs = signs_in_scales(spec)
        self._encloses_the_medium = encloses_the_medium(spec)
        self.inputs: dict[str, Input] = {}
        self._regions: dict[RegionName, DataSpec] = {}
        self._facet_keys: dict[str, str] = {}
        self._parameter_keys = {}
        taken = (POSITIONS, *spec.grouped((*spec.fields, *spec.given_channels)), *predictor.quantities.columns)
        for name in predictor.parameters:
            key = self._parameter_keys[name] = PARAMETER_PREFIX + name if name in taken else name
            self.declare(key, Input((), "A parameter of the case"))
            if name in spec.changing_parameters:
                self.declare(NEXT + key, Input((), "That parameter one step later"))

    def declare(self, name: str, described: Input) -> None:
        if self.inputs.setdefault(name, described) != described:
            raise UserError(f"two of the model's inputs would be called '{name}' in ONNX. Rename one, and train again.")

    def declare_fields(self, fields: Mapping[str, Sequence[str]], prefix: str, axes: Axes, meaning: str) -> None:
        for name, channels in fields.items():
            self.declare(prefix + name, Input((*axes, len(channels)) if len(channels) > 1 else axes, meaning))

    def declare_region(self, region: RegionName, axes: Axes) -> None:
        """Ask for the positions of a region, and for all that is known there."""
        spec = self._regions[region] = self.spec if region is MAIN else self.spec.regions[region]
        prefix = prefix_of(region)
        self.declare(prefix + POSITIONS, Input((*axes, self.spec.ndim), "Where the fields are"))
        predicted = spec.grouped(spec.fields)
        if spec.history == 1:
            self.declare_fields(predicted, prefix, axes, "The present frame")
        elif spec.history:
            self.declare_fields(predicted, prefix, (spec.history, *axes), "The last frames, oldest first")
        self.declare_fields(spec.grouped(spec.input_fields), prefix, axes, "An input field")
        for name in spec.categories:
            self.declare(prefix + name, Input(axes, "A flag. One that training never had gives NaN", torch.long))

    def declare_facets(self, name: str) -> None:
        key = self._facet_keys[name] = f"{name}/facets"
        if self.spec.ndim == 2:
            self.declare(key, Input((key, 2, 2), "The ends of lines, with the medium on the right"))
            return
        self.declare(key, Input((key, 3, 3), "Triangles that face the medium"))
        meaning = "The face that each triangle is cut from, counted from 0"
        self.declare(f"{name}/faces", Input((key,), meaning, torch.long))

    def forward(self, *values: Tensor) -> dict[str, Tensor]:
        spec, given = self.spec, dict(zip(self.inputs, values, strict=True))
        knows_the_sides = self._turn_facets(given)
        case = Case(
            name="the input",
            origin="ONNX",
            regions={region: self._region(given, region) for region in self._regions},
            parameters=partial(self._parameters_at, given),
            geometry=partial(self.geometry, given),
            boundary_values=partial(self.boundary_values, given),
        )
        prepared = prepare(spec if self.sees_walls else replace(spec, walls=None), case)
        window = Window(case=prepared, step=self._now, later_steps=[self._now + 1] if spec.history else [])
        rows = scored_inputs(prepared.size(), spec.num_inputs)
        batch = cut([window], Selection(inputs=None if rows is None else [rows]), with_truth=False)
        requirements = [knows_the_sides, *prepared.unchecked, *self.requirements(batch, given)]
        is_sound = torch.stack(requirements).long().amin(dim=0) > 0
        return {name: output.where(is_sound, torch.nan) for name, output in self.outputs(batch, given).items()}

    @abstractmethod
    def outputs(self, batch: Batch, given: Tensors) -> dict[str, Tensor]: ...

    def geometry(self, given: Tensors) -> Geometry:
        return Geometry()

    def boundary_values(self, given: Tensors, name: str) -> Region | None:
        return None

    def requirements(self, batch: Batch, given: Tensors) -> list[Tensor]:
        """Return whether [] each thing holds that ``predict`` insists on."""
        parameters, requirements = self._parameters_at(given, self._now), []
        for name, sign in self._signs.items():
            size = sign * parameters[name][0]
            requirements.append(size > 0 if name in self._predictor.read else size >= 0)
        return requirements

    def physical_fields(self, batch: Batch, point_set: str, rows: Tensor) -> dict[str, Tensor]:
        """Return [N] or [N, k] for each field in the normalised ``rows`` [N, C]."""
        spec = self.spec if point_set == QUERIES else self.spec.regions[point_set]
        fields = by_field(spec, in_physical_units(self.spec, batch, point_set, rows.double()))
        return {name: values[:, 0] if values.shape[1] == 1 else values for name, values in fields.items()}

    def _parameters_at(self, given: Tensors, step: int) -> dict[str, Tensor]:
        prefix = NEXT if step > self._now else ""
        parameters = {name: given.get(prefix + key, given[key])[None] for name, key in self._parameter_keys.items()}
        return of_one_case(self._predictor.completed({})) | parameters

    def _region(self, given: Tensors, region: RegionName) -> Region:
        spec, prefix = self._regions[region], prefix_of(region)
        positions = given[prefix + POSITIONS].flatten(0, -2)
        size, predicted = positions.shape[0], spec.fields if spec.history else ()
        frames = by_channel(spec.grouped(predicted), given, prefix, (spec.history, size))
        static = by_channel(spec.grouped(spec.given_channels), given, prefix, (size,))

        def frame(step: int) -> Tensor:
            columns = [*(values[step] for values in frames.values()), *static.values()]
            return torch.stack(columns, dim=1) if columns else positions

        return Region(channels=(*frames, *static), num_frames=self._now + 1, positions=lambda: positions, frame=frame)

    def _turn_facets(self, given: dict[str, Tensor]) -> Tensor:
        """Wind the facets in ``given`` to face the medium, and return whether [] that side could be told."""
        spec, walls = self.spec, self.spec.walls
        # Of a steady case's outline only the distance counts, and it may repeat the walls.
        keys = [key for name, key in self._facet_keys.items() if spec.history or name != OUTLINE]
        if not keys:
            return torch.tensor(True)
        is_surface = walls.is_surface if walls else spec.role != "volume"
        sides = sides_of(
            torch.cat([given[key] for key in keys]),
            None if is_surface else given[POSITIONS],
            is_mesh=bool(spec.history or spec.given_channels) or walls is None,
            encloses=self._encloses_the_medium,
        )
        first = 0
        for key in keys:
            faces_away = sides[first + torch.arange(given[key].shape[0])] < 0
            given[key] = torch.where(faces_away[:, None, None], given[key].flip(1), given[key])
            first += given[key].shape[0]
        return sides.isnan().long().sum() == 0


def prefix_of(region: RegionName) -> str:
    return "" if region in (MAIN, QUERIES) else f"{region}/"


def by_channel(fields: Mapping[str, Sequence[str]], given: Tensors, prefix: str, shape: Sequence[int]) -> Tensors:
    """Return a tensor of this ``shape`` for each channel of the ``fields``."""
    columns: dict[str, Tensor] = {}
    for name, channels in fields.items():
        columns |= zip(channels, given[prefix + name].double().reshape(*shape, len(channels)).unbind(-1), strict=True)
    return columns


def facets_of(given: Tensors, *names: str) -> Facets:
    parts = []
    for name in names:
        corners = given[f"{name}/facets"]
        cells = given.get(f"{name}/faces", torch.arange(corners.shape[0]))
        parts.append(Facets(corners=corners, vectors=area_vectors(corners), cells=cells))
    return Facets.joined(parts)
