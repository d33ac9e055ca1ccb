"""PhysicsNeMo's Transolver and MeshGraphNet as kinds of a run file, so that they get the very data and loss of ours."""

import torch
from physicsnemo.models.meshgraphnet import MeshGraphNet
from physicsnemo.models.transolver import Transolver
from torch import Tensor, nn
from torch_geometric.data import Data

from eddyform import Batch, DataSpec, Needs


def _shown(batch: Batch, spec: DataSpec) -> tuple[Tensor, Tensor]:
    """[N, D] positions of about unit size, and [N, C] all that our models are shown besides."""
    points = batch.inputs
    assert points.channels is not None
    return 4 * points.pos / spec.extent - 2, points.channels


class TheirTransolver(nn.Module):
    """It needs equally many points in each sample, and predicts at those."""

    needs = Needs(parameters=())

    def __init__(self, *, spec: DataSpec, dim: int, depth: int, attention_heads: int, num_slices: int) -> None:
        super().__init__()
        self._spec = spec
        sizes = {"n_hidden": dim, "n_layers": depth, "n_head": attention_heads, "slice_num": num_slices}
        self.network = Transolver(spec.input_dim, spec.output_dim, spec.ndim, mlp_ratio=2, use_te=False, **sizes)

    def forward(self, batch: Batch) -> Tensor:
        place, channels = map(batch.inputs.pad, _shown(batch, self._spec))
        return batch.inputs.unpad(self.network(channels, place))


class TheirMeshGraphNet(nn.Module):
    """With the cheaper of its two ways to compute an edge, and on edges of about unit length."""

    needs = Needs(edges=("mesh",), parameters=())

    def __init__(self, *, spec: DataSpec, dim: int, depth: int) -> None:
        super().__init__()
        self._spec = spec
        parts = ("processor", "node_encoder", "edge_encoder", "node_decoder")
        widths = {f"hidden_dim_{part}": dim for part in parts}
        self.network = MeshGraphNet(
            spec.input_dim + spec.ndim, spec.ndim + 1, spec.output_dim, depth, do_concat_trick=True, **widths
        )

    def forward(self, batch: Batch) -> Tensor:
        edges, nodes = batch.edges["mesh"], torch.cat(_shown(batch, self._spec), dim=1)
        offsets = 10 * (nodes[edges.senders, : self._spec.ndim] - nodes[edges.receivers, : self._spec.ndim])
        graph = Data(edge_index=torch.stack([edges.senders, edges.receivers]), num_nodes=len(nodes))
        return self.network(nodes, torch.cat([offsets, offsets.norm(dim=1, keepdim=True)], dim=1), graph)
