"""One model for the volume and the surfaces of a steady case, in which the points keep their features.

Some points form slices, and any point reads from those (after Transolver-3, arXiv 2602.04940).
"""

from collections.abc import Mapping, Sequence

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import ANCHORS, SIZES
from eddyform.core.schema import Depth, Width, divides
from eddyform.core.transfer import known_equal, on_device_of
from eddyform.geometry.points import Points
from eddyform.layers.blocks import Block, mlp
from eddyform.layers.channel_names import numbered, reading, standing_for, writing
from eddyform.models.conditioner import ParameterConditioner
from eddyform.models.contract import Offers, decode_in_blocks, parameters_to_read, require_steady
from eddyform.models.laws import Superposition, lawful
from eddyform.quantities.declared import Quantities
from eddyform.quantities.in_batches import RESULTS
from eddyform.quantities.reductions import Maximum

_POINTS_AT_ONCE = 16_384
_WAVES = 3
_THINNEST = 0.05  # of the walls' size

SliceState = Sequence[Tensor]
"""All that a point needs of the rest of its sample in one layer: what ``SliceReading`` takes besides the points."""


class SlicePooling(Block):
    """Sorts points softly into slices. Each slice is the mean of its points, and knows how much they weigh."""

    def __init__(self, dim: int, slices: int) -> None:
        super().__init__()
        self.to_slices = nn.Linear(dim, slices)
        nn.init.orthogonal_(self.to_slices.weight)  # so that the slices begin distinct
        self.identity = nn.Parameter(0.5 * torch.randn(slices, dim))
        self.of_mass = nn.Parameter(0.5 * torch.randn(slices, dim))

    def forward(self, points: Tensor, weights: Tensor) -> Tensor:
        """[B, N, dim] and their ``weights`` [B, N], which sum to about 1, -> [B, slices, dim]."""
        normed = functional.layer_norm(points, points.shape[-1:])
        shares = self.to_slices(normed).softmax(dim=-1) * (weights[..., None] * len(self.identity))
        masses = shares.sum(dim=1)[..., None]
        # The constant keeps an empty slice from depending on the few points that graze it.
        return shares.mT @ normed / (masses + 0.1) + self.identity + self.of_mass * (masses + 0.1).log()


class SliceMixing(Block):
    """Lets the slices attend to each other, and folds them into what points read."""

    has_fixed_shapes = True

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.among_slices, self.mlp = nn.Linear(dim, 3 * dim), mlp([dim, dim, dim])
        self.to_case, self.modulation = nn.Linear(dim, dim), nn.Linear(dim, 2 * dim)
        self.for_points = nn.Linear(dim, 2 * dim)
        self.query, self.output = nn.Linear(dim, dim, bias=False), nn.Linear(dim, dim, bias=False)
        nn.init.zeros_(self.modulation.weight)

    def forward(self, slices: Tensor, case: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """``slices`` [B, T, dim] and ``case`` [B, dim] -> the new ``case``, and a ``SliceState``."""
        heads, width = self._heads, slices.shape[-1:]
        slices = slices + case[:, None]
        normed = functional.layer_norm(slices, width)
        parts = rearrange(self.among_slices(normed), "b t (p h d) -> p b h t d", p=3, h=heads)
        slices = slices + self.mlp(rearrange(functional.scaled_dot_product_attention(*parts), "b h t d -> b t (h d)"))
        slices = functional.layer_norm(slices, width)
        case = case + self.to_case(slices.mean(dim=1))
        keys, values = rearrange(self.for_points(slices), "b t (p h d) -> p b h t d", p=2, h=heads)
        query = rearrange(self.query.weight, "(h d) c -> h d c", h=heads) * keys.shape[-1] ** -0.5
        output = rearrange(self.output.weight, "c (h d) -> h d c", h=heads)
        scale, shift = self.modulation(functional.silu(case))[:, None].chunk(2, dim=2)
        return case, (keys @ query).flatten(1, 2).mT, (values @ output).flatten(1, 2), 1 + scale, shift


class SliceReading(Block):
    """Each point attends to the slices, and then passes an MLP. No point depends on another."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.mlp = mlp([dim, 2 * dim, dim])

    def forward(self, points: Tensor, keys: Tensor, values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        """[B, N, dim] -> [B, N, dim]

        Args:
            keys: [B, dim, heads * T] for T slices, with the projection of the queries folded in.
            values: [B, heads * T, dim] with the projection of the output folded in.
            scale: [B, 1, dim] multiplies a point's features before their MLP, and then ``shift`` is added.
        """
        scores = functional.layer_norm(points, points.shape[-1:]) @ keys
        points = points.baddbmm(scores.unflatten(2, (self._heads, -1)).softmax(dim=3).flatten(2), values)
        return points + self.mlp(shift.addcmul(functional.layer_norm(points, points.shape[-1:]), scale))


class SliceModel(nn.Module):
    """For steady data. In each of ``depth`` layers the walls form ``num_slices`` slices, from which every point reads.

    It predicts on the main region, on each further one, and the results. No point depends on another that is asked
    for, so any number of them gives the same values. Without the dataset's ``geometry``, or if the main region has
    input fields, the input points form slices too. It reads the case's ``parameters``, by default all. Of the
    dataset's ``loads`` it predicts the response to each.
    """

    needs = Needs()
    rules = (divides("attention_heads", "dim"),)

    def __init__(
        self,
        *,
        spec: DataSpec,
        dim: Width = 64,
        depth: Depth = 4,
        attention_heads: Width = 4,
        num_slices: Width = 16,
        parameters: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        require_steady(spec)
        self.parameter_names = tuple(
            name for name in parameters_to_read(spec, parameters) if name not in spec.load_parameters
        )
        self.needs = Needs(parameters=(*self.parameter_names, *spec.load_parameters))
        self.case_embed = None
        if self.parameter_names:
            self.case_embed = ParameterConditioner(spec=spec, dim=dim, parameters=self.parameter_names)
        self._spec, self._dim, self._places = spec, dim, _Places(spec)

        specs = {QUERIES: spec, **spec.regions}
        shown = {name: region.input_names for name, region in specs.items()}
        self.forming = _forming_sets(spec)
        if spec.walls is not None:
            shown[ANCHORS] = spec.walls.meaning.channels
        optional_regions = tuple(name for name in spec.regions if name not in self.forming)
        self.offers = Offers(
            optional_regions=optional_regions, independent_queries=True, superposition=True, definitions=True
        )
        self._predicted = [name for name, region in specs.items() if region.fields]
        self._embedded = list(dict.fromkeys([*self.forming, *self._predicted]))
        # In lists, since a region's name may be none that a module can have.
        columns = {name: (*numbered("place", self._places.width), *shown[name]) for name in self._embedded}
        self.embeds = nn.ModuleList(
            standing_for(reading(mlp([len(names), dim, dim]), names), region) for region, names in columns.items()
        )
        self.poolings = nn.ModuleList(
            nn.ModuleList(standing_for(SlicePooling(dim, num_slices), name) for name in self.forming)
            for _ in range(depth)
        )
        self.mixings = nn.ModuleList(SliceMixing(dim, attention_heads) for _ in range(depth))
        self.readings = nn.ModuleList(SliceReading(dim, attention_heads) for _ in range(depth))
        self.heads = nn.ModuleList(standing_for(_head(dim, specs[name]), name) for name in self._predicted)
        self.superpositions = nn.ModuleList(
            standing_for(Superposition(spec, specs[name], self.parameter_names), name)
            for name in self._predicted
            if spec.loads
        )
        results = list(Quantities(spec).results)
        self.results_head = writing(mlp([dim, dim, len(results)]), results) if results else None
        self.load_embed = None  # A result need not be linear in the loads, so its head is told them.
        if results and spec.loads:
            self.load_embed = ParameterConditioner(spec=spec, dim=dim, parameters=spec.load_parameters)
        self.committee = nn.ModuleList()  # the models of the folds, which join a finished run's

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return [N, C] for the queries and each predicted region that the batch has, and [B, R] for the results."""
        predictions = self._own_answer(batch)
        if len(self.committee):
            others = [member._own_answer(batch) for member in self.committee if isinstance(member, SliceModel)]
            for name, rows in predictions.items():
                predictions[name] = torch.stack([rows, *(other[name] for other in others)]).mean(dim=0)
        return lawful(self._spec, batch, predictions)

    def _own_answer(self, batch: Batch) -> dict[str, Tensor]:
        case = batch.target.new_zeros(len(batch), self._dim)
        if self.case_embed is not None:
            case = self.case_embed(batch.conditions)
        states, summary, formed = self._states(batch, case)
        asked = [name for name in self._predicted if name in batch.point_sets]
        # Only the last layer is left for the points that have formed the slices.
        formed = {name: formed[name] for name in asked if name in formed and _is_as_it_formed(name, batch)}
        predictions = self._finished(batch, formed, states[-1:])
        others = [name for name in asked if name not in formed]
        if self.training:  # Few points are quicker in one pass, and many need less memory in blocks.
            features = {name: self._embed(name, batch.points(name), case) for name in others}
            predictions |= self._finished(batch, features, states)
        else:
            predictions |= {name: self._decoded(name, batch, case, states) for name in others}
        for name, superposition in zip(self._predicted, self.superpositions, strict=False):
            if name in predictions:
                predictions[name] = superposition(predictions[name], batch, batch.points(name))
        if self.load_embed is not None:
            summary = summary + self.load_embed(batch.conditions)
        return predictions if self.results_head is None else predictions | {RESULTS: self.results_head(summary)}

    def _states(self, batch: Batch, case: Tensor) -> tuple[list[SliceState], Tensor, dict[str, Tensor]]:
        """Return each layer's state, the last one's summary [B, dim] of the case, and the features that formed it."""
        sets = {name: batch.inputs if name == QUERIES else batch.points(name) for name in self.forming}
        features = [self._embed(name, points, case) for name, points in sets.items()]
        weights = [_weights(points, keep_total=name == ANCHORS) for name, points in sets.items()]
        states: list[SliceState] = []
        for layer, poolings in enumerate(self.poolings):
            if states:
                features = [self.readings[layer - 1](rows, *states[-1]) for rows in features]
            slices = [pool(*inputs) for pool, *inputs in zip(poolings.children(), features, weights, strict=True)]
            case, *parts = self.mixings[layer](torch.cat(slices, dim=1), case)
            states.append(parts)
        return states, case, dict(zip(sets, features, strict=True))

    def _decoded(self, name: str, batch: Batch, case: Tensor, states: Sequence[SliceState]) -> Tensor:
        def decode(block: Batch) -> Tensor:
            features = self._read(self._embed(name, block.queries, case), states)
            return self.heads[self._predicted.index(name)](block.queries.unpad(features))

        return decode_in_blocks(decode, batch.with_queries(batch.points(name)), _POINTS_AT_ONCE)

    def _finished(
        self, batch: Batch, features: Mapping[str, Tensor], states: Sequence[SliceState]
    ) -> dict[str, Tensor]:
        """Return [N, C] for each set of points, whose ``features`` [B, most points, dim] the ``states`` still await."""
        if not features:
            return {}
        counts = [rows.shape[1] for rows in features.values()]
        parts = self._read(torch.cat(list(features.values()), dim=1), states).split(counts, dim=1)
        return {
            name: self.heads[self._predicted.index(name)](batch.points(name).unpad(rows))
            for name, rows in zip(features, parts, strict=True)
        }

    def _read(self, features: Tensor, states: Sequence[SliceState]) -> Tensor:
        """Pass ``features`` through the last layers, one for each of the ``states``."""
        for layer, state in enumerate(states, start=len(self.readings) - len(states)):
            features = self.readings[layer](features, *state)
        return features

    def _embed(self, name: str, points: Points, case: Tensor) -> Tensor:
        """Return the features [B, most points, dim]."""
        known = [rows for rows in (self._places(points.pos), points.channels) if rows is not None]
        return points.pad(self.embeds[self._embedded.index(name)](torch.cat(known, dim=1))) + case[:, None]


class _Alone(nn.Module):
    """One network of a committee."""

    def __init__(self, model: SliceModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return lawful(self.model._spec, batch, self.model._own_answer(batch))


def voices_on_extremes(model: nn.Module) -> list[nn.Module]:
    """Return each network of a committee that has an extreme to answer, and else none.

    The peak of their mean field is lower than their peaks, since they disagree on its place.
    """
    if not isinstance(model, SliceModel) or not len(model.committee):
        return []
    if not any(isinstance(quantity, Maximum) for quantity in Quantities(model._spec).of_fields.values()):
        return []
    return [_Alone(member) for member in (model, *model.committee) if isinstance(member, SliceModel)]


class _Places:
    """Positions [N, D] as a model can use them: in the size of the walls, with the far field drawn in, and as waves."""

    def __init__(self, spec: DataSpec) -> None:
        self.width = spec.ndim * (1 + 2 * _WAVES)
        self._middle, self._size = [(low + high) / 2 for low, high in spec.bounds], spec.extent / 2
        if spec.walls is not None:
            centre = torch.tensor([spec.walls.centre], dtype=torch.float64)
            self._middle = spec.place(centre)[0].tolist()
            self._size = float((spec.place(centre + spec.walls.size) - spec.place(centre)).max())
        # In a long duct, what lies across it would hardly show in the size of its length.
        self._shares = []
        if spec.walls is not None and spec.walls.fills_its_box:
            self._shares = [max((high - low) / (2 * spec.walls.size), _THINNEST) for low, high in spec.walls.box]
            self.width += 3 * spec.ndim

    def __call__(self, pos: Tensor) -> Tensor:
        offsets = (pos - on_device_of(pos, self._middle)) / self._size
        near = offsets.asinh()
        phases = (near[:, :, None] * on_device_of(pos, [2.0 * 2**octave for octave in range(_WAVES)])).flatten(1)
        columns = [1.5 * near, phases.sin(), phases.cos()]
        if self._shares:
            in_the_box = (offsets / on_device_of(pos, self._shares)).asinh()
            columns += [1.5 * in_the_box, (3 * in_the_box).sin(), (3 * in_the_box).cos()]
        return torch.cat(columns, dim=1)


def _forming_sets(spec: DataSpec) -> list[str]:
    """Return the point sets that form slices."""
    if spec.walls is None:
        return [QUERIES, *spec.regions]
    # A region that only repeats the main one's input fields, as its cells do, adds nothing to the slices.
    regions = [name for name, region in spec.regions.items() if {*region.given_channels} - {*spec.given_channels}]
    return [QUERIES, *regions, ANCHORS] if spec.given_channels else [*regions, ANCHORS]


def _is_as_it_formed(name: str, batch: Batch) -> bool:
    """A region is. The queries are if they repeat the inputs, and no derivative has to tell the two apart."""
    if name != QUERIES:
        return True
    given, asked = batch.inputs.tensors, batch.queries.tensors
    if torch.compiler.is_exporting() or any(rows.requires_grad for rows in (batch.queries.pos, *asked.values())):
        return False
    return batch.asks_at_inputs and all(name in asked and known_equal(given[name], asked[name]) for name in given)


def _head(dim: int, spec: DataSpec) -> nn.Linear:
    """Return an output layer that begins near the mean. It has no norm before it, which would cap a peak."""
    fields = [f"{channel} under {load}" for load in spec.loads for channel in spec.fields] or spec.fields
    head = writing(nn.Linear(dim, len(fields)), fields)
    nn.init.normal_(head.weight, std=0.1 / dim**0.5)
    nn.init.zeros_(head.bias)
    return head


def _weights(points: Points, *, keep_total: bool) -> Tensor:
    """Weigh [B, most points] by the size that each point stands for, so that a finer mesh gives the same slices."""
    sizes = points.pad(points.fields.get(SIZES, torch.ones_like(points.pos[:, 0])))
    return sizes if keep_total else sizes / sizes.sum(dim=1, keepdim=True)
