"""The network of a physics-informed solution: the fields as a smooth function of the position."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.schema import Depth, Width
from eddyform.core.transfer import on_device_of
from eddyform.models.contract import Offers, require_steady


class PointwiseModel(nn.Module):
    """For steady data: ``depth`` layers with tanh, from a point's position and the case's parameters to its fields.

    It reads no other point and no input field.
    """

    needs = Needs()
    offers = Offers(independent_queries=True)

    def __init__(self, *, spec: DataSpec, dim: Width = 50, depth: Depth = 3) -> None:
        super().__init__()
        require_steady(spec)
        self._spec = spec
        widths = [spec.ndim + len(spec.parameters), *[dim] * depth, spec.output_dim]
        self.layers = nn.ModuleList(nn.Linear(before, after) for before, after in pairwise(widths))
        for layer in self.layers.children():
            nn.init.xavier_normal_(layer.get_parameter("weight"))
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, batch: Batch) -> Tensor:
        """Return the prediction [Q, C]."""
        points = batch.queries
        low, high = on_device_of(points.pos, self._spec.bounds).unbind(dim=1)
        parameters = [batch.conditions[name][points.batch_index, None] for name in self._spec.parameters]
        # With a deviation of 1 over the domain, the first layer begins with features that bend within it.
        rows = torch.cat([(points.pos - (low + high) / 2) * 12**0.5 / self._spec.extent, *parameters], dim=1)
        *hidden, last = self.layers
        for layer in hidden:
            rows = layer(rows).tanh()
        return last(rows)
