"""One model for the volume and the surfaces of a steady case, in which the points keep their features.

Some points form slices, and any point reads from those (after Transolver-3, arXiv 2602.04940).
"""

from collections.abc import Sequence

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
from eddyform.quantities.declared import Quantities
from eddyform.quantities.in_batches import RESULTS

_POINTS_AT_ONCE = 16_384
_WAVES = 3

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
    input fields, the input points form slices too. It reads the case's ``parameters``, by default all.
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
        self.parameter_names = parameters_to_read(spec, parameters)
        self.needs = Needs(parameters=self.parameter_names)
        self.case_embed = None
        if self.parameter_names:
            self.case_embed = ParameterConditioner(spec=spec, dim=dim, parameters=self.parameter_names)
        self._dim, self._places = dim, _Places(spec)

        specs = {QUERIES: spec, **spec.regions}
        shown = {name: region.input_names for name, region in specs.items()}
        self.forming = _forming_sets(spec)
        if spec.walls is not None:
            shown[ANCHORS] = spec.walls.meaning.channels
        optional_regions = tuple(name for name in spec.regions if name not in self.forming)
        self.offers = Offers(optional_regions=optional_regions, independent_queries=True)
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
        self.heads = nn.ModuleList(standing_for(_head(dim, specs[name].fields), name) for name in self._predicted)
        results = list(Quantities(spec).results)
        self.results_head = writing(mlp([dim, dim, len(results)]), results) if results else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return [N, C] for the queries and each predicted region that the batch has, and [B, R] for the results."""
        case = batch.target.new_zeros(len(batch), self._dim)
        if self.case_embed is not None:
            case = self.case_embed(batch.conditions)
        states, summary, formed = self._states(batch, case)
        predictions = {}
        for name in self._predicted:
            if name in formed and (name != QUERIES or _repeats_its_inputs(batch)):  # only the last layer is left
                predictions[name] = self._finished(name, batch.points(name), formed[name], states, len(states) - 1)
            elif name in batch.point_sets:
                predictions[name] = self._decoded(name, batch, case, states)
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
            return self._finished(name, block.queries, self._embed(name, block.queries, case), states, 0)

        return decode_in_blocks(decode, batch.with_queries(batch.points(name)), _POINTS_AT_ONCE)

    def _finished(self, name: str, points: Points, features: Tensor, states: Sequence[SliceState], done: int) -> Tensor:
        """Return [N, C] from ``features`` [B, most points, dim] that have been through ``done`` layers."""
        for layer in range(done, len(states)):
            features = self.readings[layer](features, *states[layer])
        return self.heads[self._predicted.index(name)](points.unpad(features))

    def _embed(self, name: str, points: Points, case: Tensor) -> Tensor:
        """Return the features [B, most points, dim]."""
        known = [rows for rows in (self._places(points.pos), points.channels) if rows is not None]
        return points.pad(self.embeds[self._embedded.index(name)](torch.cat(known, dim=1))) + case[:, None]


class _Places:
    """Positions [N, D] as a model can use them: in the size of the walls, with the far field drawn in, and as waves."""

    def __init__(self, spec: DataSpec) -> None:
        self.width = spec.ndim * (1 + 2 * _WAVES)
        self._middle, self._size = [(low + high) / 2 for low, high in spec.bounds], spec.extent / 2
        if spec.walls is not None:
            centre = torch.tensor([spec.walls.centre], dtype=torch.float64)
            self._middle = spec.place(centre)[0].tolist()
            self._size = float((spec.place(centre + spec.walls.size) - spec.place(centre)).max())

    def __call__(self, pos: Tensor) -> Tensor:
        near = ((pos - on_device_of(pos, self._middle)) / self._size).asinh()
        phases = (near[:, :, None] * on_device_of(pos, [2.0 * 2**octave for octave in range(_WAVES)])).flatten(1)
        return torch.cat([1.5 * near, phases.sin(), phases.cos()], dim=1)


def _forming_sets(spec: DataSpec) -> list[str]:
    """Return the point sets that form slices."""
    if spec.walls is None:
        return [QUERIES, *spec.regions]
    # A region that only repeats the main one's input fields, as its cells do, adds nothing to the slices.
    regions = [name for name, region in spec.regions.items() if {*region.given_channels} - {*spec.given_channels}]
    return [QUERIES, *regions, ANCHORS] if spec.given_channels else [*regions, ANCHORS]


def _repeats_its_inputs(batch: Batch) -> bool:
    """Return whether the queries are the inputs over again, and no derivative has to tell them apart."""
    given, asked = batch.inputs.tensors, batch.queries.tensors
    if torch.compiler.is_exporting() or any(rows.requires_grad for rows in (batch.queries.pos, *asked.values())):
        return False
    return batch.asks_at_inputs and all(name in asked and known_equal(given[name], asked[name]) for name in given)


def _head(dim: int, fields: Sequence[str]) -> nn.Linear:
    """Return an output layer that begins near the mean. It has no norm before it, which would cap a peak."""
    head = writing(nn.Linear(dim, len(fields)), fields)
    nn.init.normal_(head.weight, std=0.1 / dim**0.5)
    nn.init.zeros_(head.bias)
    return head


def _weights(points: Points, *, keep_total: bool) -> Tensor:
    """Weigh [B, most points] by the size that each point stands for, so that a finer mesh gives the same slices."""
    sizes = points.pad(points.fields.get(SIZES, torch.ones_like(points.pos[:, 0])))
    return sizes if keep_total else sizes / sizes.sum(dim=1, keepdim=True)
