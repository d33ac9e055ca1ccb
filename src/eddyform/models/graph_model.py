"""Message passing on a mesh's own edges (Pfaff et al. 2021), and on coarser graphs made from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from eddyform.batch.batch import INPUTS, Batch
from eddyform.batch.graphs import levels_of
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, SettingError
from eddyform.core.schema import Depth, Width
from eddyform.fields.types import MESH_DISPLACEMENT
from eddyform.geometry.groups import least_of_groups, means_of_groups, sums_of_groups
from eddyform.layers.blocks import Block, mlp
from eddyform.layers.channel_names import numbered, reading
from eddyform.models.boundaries import BoundariesAtPoints
from eddyform.models.conditioner import Conditioned, case_embedding
from eddyform.models.contract import parameters_to_read
from eddyform.models.shortcuts import Shortcuts


class Exchange(Block):
    """One round of messages. Each is gated by its edge's geometry, so that a sum of them can be a derivative."""

    def __init__(self, dim: int, ndim: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.ends, self.geometry = nn.Linear(dim, 2 * dim), nn.Linear(ndim + 1, dim)
        self.update = mlp([2 * dim, 2 * dim, dim])

    def forward(self, nodes: Tensor, receivers: Tensor, senders: Tensor, terms: Tensor, totals: Tensor) -> Tensor:
        """[N, dim] -> [N, dim]

        Args:
            terms: [E, D + 2] the shape of each edge and a 1, times its share of its receiver's messages.
            totals: [N, D + 2] their sums for each receiver.
        """
        normed = self.norm(nodes)
        sent, kept = self.ends(normed).chunk(2, dim=1)
        # A message is (sent + kept) * gate, and the gate is linear in the terms. So what the receiver adds needs only
        # their totals, which spares a third of the work on edges.
        gates = torch.cat([self.geometry.weight.T, self.geometry.bias[None]])
        messages = sent.contiguous().index_select(0, senders) * (terms @ gates)
        received = sums_of_groups(messages.float(), receivers, len(nodes)).addcmul(kept, totals @ gates)
        return nodes + self.update(torch.cat([normed, received], dim=1))


@dataclass(frozen=True, kw_only=True)
class _Level:
    """One graph, where its nodes are now.

    Attributes:
        neighbours: What ``Exchange`` takes besides the nodes.
        groups: [N of the finer level] the node that each finer node belongs to.
        to_groups: [N of the finer level, D + 1] the shape of the edge from each finer node to that node.
    """

    size: int
    neighbours: tuple[Tensor, ...]
    groups: Tensor
    to_groups: Tensor


class GraphModel(Conditioned):
    """For meshes that no grid resolves, and meshes that move. It predicts at the points that it is given.

    Each of ``levels`` graphs has about a sixth of the nodes of the one before, and passes ``depth`` rounds of messages
    on the way down and on the way up. So a step reaches far, whatever the size of the cells. Edges see only their
    direction and length, which follow the field `mesh_displacement`. Points see the case's ``parameters``, by default
    all. ``noise_dim`` makes it an ensemble.
    """

    needs = Needs(edges=("mesh",), coarse_graphs=True)

    def __init__(
        self,
        *,
        spec: DataSpec,
        dim: Width = 32,
        depth: Depth = 2,
        levels: Depth = 3,
        parameters: Sequence[str] | None = None,
        noise_dim: Width | None = None,
    ) -> None:
        super().__init__()
        if spec.motion is not None:
            raise SettingError("kind", "is for fields on a mesh. For particles, use gns_model.")
        self._spec, ndim = spec, spec.ndim
        self.parameter_names = parameters_to_read(spec, parameters)
        self.needs = replace(self.needs, parameters=self.parameter_names)
        self.shortcuts = Shortcuts(spec, False, residual=bool(spec.history))
        self.case_embed = case_embedding(spec, dim, self.parameter_names, noise_dim)
        self.boundaries = BoundariesAtPoints(spec, dim, INPUTS) if spec.boundaries else None
        columns = (*numbered("place", ndim), *spec.input_names)
        self.embed = reading(mlp([len(columns), dim, dim]), columns)
        self.down = nn.ModuleList(nn.ModuleList(Exchange(dim, ndim) for _ in range(depth)) for _ in range(levels))
        self.up = nn.ModuleList(nn.ModuleList(Exchange(dim, ndim) for _ in range(depth)) for _ in range(levels - 1))
        self.spread = nn.ModuleList(mlp([dim + ndim + 1, dim, dim]) for _ in range(levels - 1))
        self.pred = self.shortcuts.as_output(mlp([dim, dim, spec.output_dim]))
        self._moves = MESH_DISPLACEMENT in spec.grouped((*spec.fields, *spec.input_fields))

    def forward(self, batch: Batch) -> Tensor:
        """Return the prediction [N, C]."""
        points = batch.inputs
        if points.sizes != batch.queries.sizes:
            raise DataError("graph_model predicts at the points that it is given. Remove num_query_points.")
        levels = self._levels(batch) if self._moves else batch.remembered(self, lambda: self._levels(batch))
        place = 4 * points.pos / self._spec.extent - 2
        if self._spec.walls is not None:  # where the boundaries are shown, a place would only tell the cases apart
            place = torch.zeros_like(place)
        nodes = self.embed(place if points.channels is None else torch.cat([place, points.channels], dim=1))
        if self.boundaries is not None:
            nodes = self.boundaries(nodes, batch)
        if self.case_embed is not None:
            nodes = nodes + self.case_embed(batch.conditions).index_select(0, points.batch_index)
        return self.shortcuts.finish(self.pred(self._cycle(nodes, levels, 0)), batch.queries)

    def _cycle(self, nodes: Tensor, levels: Sequence[_Level], number: int) -> Tensor:
        for block in self.down[number].children():
            nodes = block(nodes, *levels[number].neighbours)
        if number + 1 == len(levels):
            return nodes
        coarse = levels[number + 1]
        pooled = means_of_groups(nodes.float(), coarse.groups, coarse.size)
        answers = self._cycle(pooled, levels, number + 1).index_select(0, coarse.groups)
        nodes = nodes + self.spread[number](torch.cat([answers, coarse.to_groups], dim=1))
        for block in self.up[number].children():
            nodes = block(nodes, *levels[number].neighbours)
        return nodes

    def _levels(self, batch: Batch) -> list[_Level]:
        pos, levels = self._present_positions(batch), []
        graphs = batch.remembered((self, "graphs"), lambda: levels_of(batch, len(self.down)))
        for (receivers, senders), groups, size in graphs:
            finer, pos = pos, self._centres(pos, groups, size)
            shares = 1 / sums_of_groups(pos.new_ones(len(receivers), 1), receivers, size).clamp(min=1)
            shapes = self._shapes(pos.index_select(0, receivers), pos.index_select(0, senders))
            terms = nn.functional.pad(shapes, (0, 1), value=1.0) * (3 * shares).index_select(0, receivers)
            neighbours = (receivers, senders, terms, sums_of_groups(terms, receivers, size))
            to_groups = self._shapes(finer, pos[groups])
            levels.append(_Level(size=size, neighbours=neighbours, groups=groups, to_groups=to_groups))
        return levels

    def _centres(self, pos: Tensor, groups: Tensor, size: int) -> Tensor:
        """Return the mean [size, D] of each group, which may lie across a periodic side."""
        space = self._spec.space.unstretched
        if space.is_periodic:
            least = least_of_groups(pos, groups, size)[groups]
            pos = least + space.offset(least, pos)
        return means_of_groups(pos, groups, size)

    def _shapes(self, starts: Tensor, ends: Tensor) -> Tensor:
        """Return [n, D + 1]: the direction, and the logarithm of the length, which may spread over decades."""
        offsets = self._spec.space.unstretched.offset(starts, ends)
        lengths = offsets.norm(dim=1, keepdim=True) + 1e-7 * self._spec.extent
        return torch.cat([offsets / lengths, (50 * lengths / self._spec.extent).log().clamp(min=-8) / 2], dim=1)

    def _present_positions(self, batch: Batch) -> Tensor:
        """Return the positions [N, D] plus the input frame's displacement, whether that is predicted or given."""
        spec, points = self._spec, batch.inputs
        if not self._moves:
            return points.pos
        channels = spec.vectors[MESH_DISPLACEMENT][: spec.ndim]
        if channels[0] in spec.fields and spec.history:
            assert points.values is not None
            names, values = spec.fields, spec.normalizer.decode(points.values[:, -len(spec.fields) :])
        elif channels[0] in spec.input_fields:
            assert points.features is not None
            names, values = spec.input_fields, spec.input_normalizer.decode(points.features)
        else:
            return points.pos
        assert spec.position_normalizer.std is not None
        displacement = torch.stack([values[:, names.index(name)] for name in channels], dim=1).detach()
        return points.pos + displacement / spec.position_normalizer.std[0]
