"""The graph network simulator (Sanchez-Gonzalez et al. 2020)."""

import torch
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.graphs import edges_of
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError
from eddyform.core.schema import Depth, Width
from eddyform.core.transfer import on_device_of
from eddyform.fields.particles import NUM_TYPES, TYPES
from eddyform.geometry.groups import sums_of_groups
from eddyform.layers.blocks import Block, Stack


def _mlp(before: int, dim: int) -> Stack:
    return Stack(nn.Linear(before, dim), nn.ReLU(), nn.Linear(dim, dim), nn.LayerNorm(dim))


class Interaction(Block):
    def __init__(self, dim: int) -> None:
        super().__init__()
        # One linear layer over [edge, sender, receiver], split so that two thirds of it run per node.
        self.from_nodes = nn.Linear(dim, 2 * dim, bias=False)
        self.edge = _mlp(dim, dim)
        self.node = _mlp(2 * dim, dim)

    def forward(self, nodes: Tensor, edges: Tensor, receivers: Tensor, senders: Tensor) -> tuple[Tensor, Tensor]:
        sent, kept = self.from_nodes(nodes).chunk(2, dim=1)
        messages = self.edge[1:](self.edge[0](edges) + sent.index_select(0, senders) + kept.index_select(0, receivers))
        received = sums_of_groups(messages.float(), receivers, len(nodes))
        return nodes + self.node(torch.cat([nodes, received], dim=1)), edges + messages


class Gns(nn.Module):
    """``depth`` rounds of message passing between neighbouring particles, for a dataset that predicts acceleration.

    A particle sees its velocities, its type, and how far the sides of the box are, up to one radius. An edge sees
    only the offset between its ends, so nothing else depends on where the particles are.
    """

    needs = Needs(edges=("among_inputs",), parameters=())

    def __init__(self, *, spec: DataSpec, dim: Width = 128, depth: Depth = 10, type_dim: Width = 16) -> None:
        super().__init__()
        if spec.motion is None or spec.motion.predicts != "acceleration":
            raise SettingError("kind", "needs a particle_dataset with target: acceleration.")
        self._bounds = spec.bounds
        self._closed = [axis for axis in range(spec.ndim) if not (spec.space.period and spec.space.period[axis])]
        self.type_embed = nn.Embedding(NUM_TYPES, type_dim)
        self.node_encoder = _mlp(spec.input_dim + 2 * len(self._closed) + type_dim, dim)
        self.edge_encoder = _mlp(spec.ndim + 1, dim)
        self.blocks = nn.ModuleList(Interaction(dim) for _ in range(depth))
        self.pred = Stack(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, spec.output_dim))

    def forward(self, batch: Batch) -> Tensor:
        """Return the normalised acceleration [N, D]."""
        points, graph = batch.inputs, edges_of(batch, "among_inputs")
        assert points.channels is not None
        sides = batch.space.stretch(points.pos[:, None] - on_device_of(points.pos, self._bounds).T)
        sides = sides.index_select(2, on_device_of(sides, self._closed, torch.long))
        known = [points.channels, (sides / graph.radius).clamp(-1, 1).flatten(1), self.type_embed(points.fields[TYPES])]
        nodes, offsets = self.node_encoder(torch.cat(known, dim=1)), batch.offsets(graph)
        edges = self.edge_encoder(torch.cat([offsets, offsets.norm(dim=1, keepdim=True)], dim=1))
        for block in self.blocks:
            nodes, edges = block(nodes, edges, graph.receivers, graph.senders)
        return self.pred(nodes).float()
