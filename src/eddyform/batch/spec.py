"""The shapes and units of a dataset."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from eddyform.batch.batch import TARGET
from eddyform.batch.boundaries import Patch
from eddyform.batch.clamps import Clamp
from eddyform.batch.shape_law import ShapeLaw
from eddyform.batch.start_law import StartLaw
from eddyform.batch.wall_units import WallUnits
from eddyform.core.large import in_blocks
from eddyform.core.transfer import on_device_of
from eddyform.fields.formula import parameters_in
from eddyform.fields.meaning import Meaning
from eddyform.fields.normalizer import Normalizer
from eddyform.fields.types import Field, FieldType, RegionRole, default_type
from eddyform.fields.units import StatedUnits
from eddyform.geometry.grid import Grid
from eddyform.geometry.points import FEATURES, VALUES
from eddyform.geometry.space import FLAT, Space

NORMALIZERS = ("normalizer", "input_normalizer", "parameter_normalizer", "position_normalizer")

CaseDigests = dict[str, tuple[str, ...]]
"""For each channel of some cases, a digest of its points and values in each case."""


@dataclass(frozen=True, kw_only=True)
class Motion:
    """What sets particles apart. Their fields are their velocity: the displacement from one frame to the next.

    Attributes:
        predicts: ``velocities`` are the last two, ``stride`` frames on and where the particles are by then.
        acceleration: The units of a predicted acceleration, which is the change of the velocity in one frame.
        spacing: The typical distance between particles.
        frame_time: The physical time from one frame to the next.
    """

    predicts: Literal["velocities", "acceleration"]
    stride: int
    acceleration: Normalizer
    spacing: float
    frame_time: float


@dataclass(frozen=True, kw_only=True)
class DataSpec:
    """Models are built from the training set's, and checkpoints carry it.

    Attributes:
        fields: The name of each of the C channels that are predicted.
        bounds: (lowest, highest) along each of the D axes, in the units of the positions.
        history: The number of frames in an input; 0 for steady data.
        num_timesteps: The number of steps in a trajectory; a sample's timestep is below it.
        start_frame: The first frame that a sample starts from. A prediction needs that many frames before its own.
        start_levels: The range, in natural units, of each channel that is uniform in all first frames of training,
            and the largest share of the points that had another value, as those on a boundary may.
        start_time: The time of the first frame, if all training cases have the same.
        start_law: What of the first frame follows from the parameters, if anything.
        num_cases: How many cases the ``ranges`` of the parameters are from, or 0 if that is unknown.
        lookahead: How many frames after its input a single step has.
        parameters: The names in ``Batch.conditions`` besides ``timestep``.
        input_fields: The name of each of the F channels in ``Points.features``.
        trajectories: Whether a sample is a whole trajectory, with a target of [Q, C, T].
        queries_are_inputs: Whether both are the same points in the same order.
        axes: The name of each axis. Pictures put the one called ``x`` horizontally, and files have it first.
        velocity_fields: The fields whose norm is the speed.
        vectors: The channels that are the components of one quantity, by its name.
        ranges: (lowest, highest) physical value in the training data, by field or parameter, where known.
        periodic_search: Whether neighbours are found across the periodic sides of ``space``.
        grid: The grid for models that need one, without its values, of which it has ``grid_channels``.
        radius: The neighbour radius for a run that gives none.
        num_inputs: How many of a mesh's points a model is given; None for all.
        time_step: The physical time from one frame to the next, where known.
        types: The type of each field, by its name, where its number of components does not settle that.
        categories: The number of values of each category. It is in ``Points.fields``, and not among the features.
        category_labels: The numbers in the files for the values of a category, where they do not count from 0.
        edges_join: Whether the values, which the mesh's edges join, are on its ``points`` or its ``cells``, if known.
        changing_parameters: The parameters that change in time.
        stated_units: The units that the files state.
        has_cells: Whether the training cases have cells here, and so a size for each point. It is None unless steady
            data ``uses_geometry``, and in models that were stored before this was recorded.
        carried_fields: The fields that the files have on cells and the model on points, or the other way round.
        constants: What the files of all training cases state alike, such as a viscosity. The model knows no other.
        tied_constants: The parameter and the factor, for each that they state in proportion to a parameter.
        constant_ranges: The least and the greatest value of each other constant that varies among them.
        constant_laws: For those of them that the parameters foretell: the formula, and how far off it may be.
        domain_ranges: [D, 3, 2] where their points begin, end and how far they extend: the least and the greatest.
        domain_laws: For those of them that the parameters foretell: the axis, which of the three, the formula, and how
            far off it may be.
        spacing: The typical distance between their points.
        spacings: The least and the greatest of it among them, and ``point_counts`` those of their numbers of points.
        only_mesh: The signature of their points, if they share those and a model in time is shown the geometry.
        only_depth: The depth that their plane meshes share, if a quantity grows with it.
        result_units: The unit of each column of the results, where its table states one.
        shape_law: The parameters that describe the shape, if any do.
        inner_parameters: The further ones that the mesh or the given fields follow, inside the same outline.
        trained_on: The cases that have trained the weights, in this run and in those that it started from. It is
            empty for weights that began before these were recorded, and for other kinds than ``simulation_dataset``.
        regions: The description of each of ``Batch.regions``. Their positions are in this one's units.
        references: The formula of the parameters from which a predicted channel is measured.
        scales: The formula by which it is then divided, before its ``normalizer``.
        result_references: The same for each result among the ``quantities``, with ``result_scales``.
        loads: The formulas in which the fields are linear, each with its typical size.
        has_linear_decks: Whether the solver was told that the problem is linear, so that any load is as good as known.
        definitions: For each channel that follows from another field: the name of its definition, and that field.
        clamps: Where the main region does not move.
        wall_peaks: The extremes of the main region that lay on its walls in training, so that a surface shows them.
        sharp_peaks: The extremes that the training meshes do not resolve, such as the stress at a singularity.
        walls: How the points see the walls, if they do.
        boundaries: The boundaries that a model of data in time is shown at every step, by the name of their region.
        mixed_with: The further datasets that training draws from. ``Batch.conditions`` counts them from 1.
        quantities: The node of each, by its name.
        typical_results: The mean and the deviation of each of the results in training, once scaled.
        sensitivities: For each other column, how far it can move if its fields are off by their deviation, once scaled.
    """

    fields: tuple[str, ...]
    bounds: tuple[tuple[float, float], ...]
    history: int = 1
    num_timesteps: int = 1
    lookahead: int = 1
    parameters: tuple[str, ...] = ()
    input_fields: tuple[str, ...] = ()
    trajectories: bool = False
    queries_are_inputs: bool = False
    normalizer: Normalizer = field(default_factory=Normalizer)
    input_normalizer: Normalizer = field(default_factory=Normalizer)
    parameter_normalizer: Normalizer = field(default_factory=Normalizer)
    position_normalizer: Normalizer = field(default_factory=Normalizer)
    axes: tuple[str, ...] = ()
    velocity_fields: tuple[str, ...] = ()
    vectors: dict[str, tuple[str, ...]] = field(default_factory=dict)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    space: Space = FLAT
    periodic_search: bool = True
    grid: Grid | None = None
    grid_channels: int = 0
    motion: Motion | None = None
    radius: float | None = None
    num_inputs: int | None = None
    time_step: float | None = None
    types: dict[str, FieldType] = field(default_factory=dict)
    categories: dict[str, int] = field(default_factory=dict)
    role: RegionRole = "volume"
    edges_join: Literal["points", "cells"] | None = None
    regions: dict[str, "DataSpec"] = field(default_factory=dict)
    changing_parameters: tuple[str, ...] = ()
    stated_units: StatedUnits = field(default_factory=StatedUnits)
    carried_fields: tuple[str, ...] = ()
    category_labels: dict[str, tuple[int, ...]] = field(default_factory=dict)
    scales: dict[str, str] = field(default_factory=dict)
    result_scales: dict[str, str] = field(default_factory=dict)
    walls: WallUnits | None = None
    quantities: dict[str, dict[str, Any]] = field(default_factory=dict)
    typical_results: dict[str, tuple[float, float]] = field(default_factory=dict)
    sensitivities: dict[str, float] = field(default_factory=dict)
    boundaries: dict[str, Patch] = field(default_factory=dict)
    mixed_with: tuple[str, ...] = ()
    constants: dict[str, float] = field(default_factory=dict)
    tied_constants: dict[str, tuple[str, float]] = field(default_factory=dict)
    constant_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    result_units: dict[str, str] = field(default_factory=dict)
    shape_law: ShapeLaw | None = None
    inner_parameters: tuple[str, ...] = ()
    has_cells: bool | None = None
    trained_on: tuple[CaseDigests, ...] = ()
    domain_ranges: tuple[tuple[tuple[float, ...], ...], ...] = ()
    domain_laws: tuple[tuple[int, int, str, float], ...] = ()
    spacing: float = 0.0
    references: dict[str, str] = field(default_factory=dict)
    result_references: dict[str, str] = field(default_factory=dict)
    loads: dict[str, float] = field(default_factory=dict)
    has_linear_decks: bool = False
    definitions: dict[str, tuple[str, str]] = field(default_factory=dict)
    clamps: tuple[Clamp, ...] = ()
    wall_peaks: tuple[str, ...] = ()
    constant_laws: dict[str, tuple[str, float]] = field(default_factory=dict)
    start_frame: int = 0
    only_mesh: tuple[float, ...] = ()
    only_depth: float | None = None
    start_levels: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    start_time: float | None = None
    start_law: StartLaw | None = None
    num_cases: int = 0
    spacings: tuple[float, float] = (0.0, 0.0)
    point_counts: tuple[int, int] = (0, 0)
    sharp_peaks: tuple[str, ...] = ()

    @property
    def ndim(self) -> int:
        return len(self.bounds)

    @property
    def records_parameter_units(self) -> bool:
        """Whether a parameter without a unit had none in training. The oldest models kept neither units nor a count."""
        return self.num_cases > 0

    @property
    def extent(self) -> float:
        """The longest side of the domain."""
        return max(high - low for low, high in self.bounds)

    @property
    def input_dim(self) -> int:
        """The width of ``Points.channels``."""
        return len(self.input_names)

    @property
    def input_names(self) -> tuple[str, ...]:
        """What each column of ``Points.channels`` is."""
        frames = [f"{name} ({ago} frames ago)" for ago in reversed(range(self.history)) for name in self.fields]
        labels = {name: self.category_labels.get(name, range(count)) for name, count in self.categories.items()}
        flags = [f"{name} (is {label})" for name in labels for label in labels[name]]
        of_walls = [f"({name})" for name in self.walls.meaning.channels] if self.walls else []
        return (*frames, *self.input_fields, *flags, *of_walls)

    @property
    def uses_geometry(self) -> bool:
        """Whether samples carry what follows from the cells: the walls, and for steady data each point's size."""
        return self.walls is not None or (not self.history and bool(self.quantities or self.has_natural_units))

    @property
    def has_natural_units(self) -> bool:
        return bool(self.references or self.scales or self.loads)

    @cached_property
    def scales_with_loads(self) -> dict[str, str]:
        """The formula by which each channel is divided in all: its scale, times the size of the loads."""
        if not self.loads:
            return self.scales
        squares = " + ".join(f"(({load}) / {size!r})**2" for load, size in self.loads.items())
        return {channel: f"sqrt({squares}) * ({self.scales.get(channel, 1)})" for channel in self.fields}

    @property
    def load_parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for load in self.loads for name in parameters_in(load)))

    @property
    def free_loads(self) -> tuple[str, ...]:
        """The parameters that may leave their training range, since all that is predicted is exactly linear in them."""
        return self.load_parameters if self.has_linear_decks and not self.typical_results else ()

    @property
    def given_channels(self) -> tuple[str, ...]:
        """All that a case must have besides the predicted fields."""
        return (*self.input_fields, *self.categories)

    @property
    def output_dim(self) -> int:
        return len(self.output_names)

    @property
    def output_names(self) -> tuple[str, ...]:
        if self.motion is None:
            return self.fields
        if self.motion.predicts == "acceleration":
            return tuple(f"a{axis}" for axis in self.axes)
        return (*(f"{name}_before" for name in self.fields), *self.fields)

    @property
    def single_steps(self) -> str:
        """How a YAML asks for samples of one step, for messages."""
        return "sample_type: single_steps" if self.motion else "a finite input_frames"

    @property
    def search_space(self) -> Space:
        return self.space if self.periodic_search else Space(self.space.scale)

    def samples_in(self, steps: int) -> int:
        """How many samples a case of so many ``steps`` gives."""
        return 1 if self.trajectories else steps - self.start_frame

    def grouped(self, channels: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """The channels of each field: the components of one go together under its name."""
        vector_of = {channel: name for name in self.vectors for channel in self.vectors[name]}
        return {(name := vector_of.get(channel, channel)): self.vectors.get(name, (channel,)) for channel in channels}

    def meaning(self, channels: tuple[str, ...], units: Normalizer) -> Meaning:
        fields = [
            Field(name, components, self.types.get(name) or default_type(len(components), self.ndim))
            for name, components in self.grouped(channels).items()
        ]
        return Meaning(channels, tuple(fields), units)

    @cached_property
    def meanings(self) -> dict[str, Meaning]:
        """What the ``values`` and the ``features`` of its points are, and their target."""
        values = target = self.meaning(self.fields, self.normalizer)
        if self.motion is not None and self.motion.predicts == "acceleration":
            target = self.meaning(self.fields, self.motion.acceleration)
        return {VALUES: values, FEATURES: self.meaning(self.input_fields, self.input_normalizer), TARGET: target}

    def place(self, physical: Tensor) -> Tensor:
        """Return the positions that models see, for ``physical`` ones [N, D] as files have them."""
        return in_blocks(lambda rows: self.position_normalizer.encode(self.along_positions(rows.double())), physical)

    def locate(self, pos: Tensor) -> Tensor:
        """Return the physical positions, in float64, of ``pos`` [N, D] from a batch."""
        return self.along_positions(self.position_normalizer.decode(pos.double()))

    def physical_gradient(self, gradient: Tensor) -> Tensor:
        """[N, D] derivatives by the positions of a batch, as derivatives by the physical ones."""
        units = self.position_normalizer.std
        return self.along_positions(gradient if units is None else gradient / on_device_of(gradient, units))

    def along_positions(self, vectors: Tensor) -> Tensor:
        """Return physical ``vectors`` [N, D] with their components in the order of the positions' axes, or back."""
        return torch.stack([vectors[..., 1], vectors[..., 0]], dim=-1) if self.axes == ("y", "x") else vectors

    def physical_bounds(self) -> Tensor:
        """[D, 2] the ``bounds`` in the data's own units and order of axes."""
        return self.locate(torch.tensor(self.bounds).T).T

    def conditions(self, parameters: Mapping[str, float]) -> dict[str, Tensor]:
        """A case's physical parameters as a model takes them: [1] each."""
        physical = torch.tensor([[parameters[name] for name in self.parameters]], dtype=torch.float64)
        return dict(zip(self.parameters, self.parameter_normalizer.encode(physical).unbind(dim=1), strict=True))

    def units(self) -> dict[str, Any]:
        """What a file of normalised values needs beside them."""
        units = {"fields": list(self.fields), "axes": list(self.axes), "normalizer": asdict(self.normalizer)}
        formulas = {"references": dict(self.references), "scales": dict(self.scales_with_loads)}
        return units | {key: by_channel for key, by_channel in formulas.items() if by_channel}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "DataSpec":
        """The inverse of ``dataclasses.asdict``, also by way of JSON."""
        stored = with_tuples(stored)
        nested: dict[str, Any] = {key: Normalizer(**stored[key]) for key in NORMALIZERS}
        nested["regions"] = {name: cls.from_dict(region) for name, region in stored.get("regions", {}).items()}
        nested |= {"space": Space(**stored["space"]), "grid": stored["grid"] and Grid(**stored["grid"])}
        nested["stated_units"] = StatedUnits(**stored.get("stated_units", {}))
        nested["walls"] = WallUnits(**stored["walls"]) if stored.get("walls") else None
        nested["shape_law"] = ShapeLaw.from_dict(stored["shape_law"]) if stored.get("shape_law") else None
        nested["start_law"] = StartLaw(**stored["start_law"]) if stored.get("start_law") else None
        nested["boundaries"] = {name: Patch(**patch) for name, patch in stored.get("boundaries", {}).items()}
        nested["clamps"] = tuple(Clamp(**clamp) for clamp in stored.get("clamps", ()))
        if motion := stored["motion"]:
            nested["motion"] = Motion(**motion | {"acceleration": Normalizer(**motion["acceleration"])})
        return cls(**{**stored, **nested})


def with_tuples(value: Any) -> Any:
    """Return ``value`` with all lists in it as tuples, which is how a spec holds them."""
    if isinstance(value, Mapping):
        return {key: with_tuples(item) for key, item in value.items()}
    return tuple(map(with_tuples, value)) if isinstance(value, list | tuple) else value


def field_range_key(field: str, parameters: Iterable[str]) -> str:
    """The key of a field in ``DataSpec.ranges``. A parameter of the same name keeps the plain one."""
    return f"field:{field}" if field in parameters else field
