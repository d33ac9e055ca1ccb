"""The ways around the latent state that every decoder offers, and its output clamp."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, SettingError
from eddyform.fields.normalizer import log_compress
from eddyform.geometry.points import Points
from eddyform.layers.blocks import InitScheme, mlp
from eddyform.layers.channel_names import Module, linear_layers, reading, writing


class Shortcuts:
    """``point_skip`` shows a query the inputs at its place. ``residual`` predicts the change from its newest frame."""

    def __init__(self, spec: DataSpec, point_skip: bool, residual: bool, clamp: float | None = None) -> None:
        if point_skip and not spec.input_dim:
            raise SettingError("point_skip", "the dataset has no inputs at its points besides their positions.")
        if residual and (not spec.history or (spec.motion and spec.motion.predicts == "acceleration")):
            raise SettingError("residual_output", "the dataset's target is not a later value of its input. Remove it.")
        self._reads_frame = bool(spec.history) and (point_skip or residual)
        self._spec, self._skip, self._residual, self._clamp = spec, point_skip, residual, clamp

    def added_to(self, needs: Needs) -> Needs:
        return replace(needs, frame_at_queries=self._reads_frame)

    def skip_projection(self, dim: int, init_weights: InitScheme = "xavier_uniform") -> nn.Module | None:
        names = self._spec.input_names
        return reading(mlp([len(names), dim, dim], init_weights), names) if self._skip else None

    def wall_projection(self, dim: int) -> nn.Module | None:
        """Return a layer for a query's wall features in time, unless ``point_skip`` shows them among its inputs."""
        walls = self._spec.walls
        if self._skip or walls is None or not self._spec.boundaries:
            return None
        return nn.Linear(len(walls.meaning.channels), dim, bias=False)

    def as_output(self, layers: Module) -> Module:
        """Return ``layers`` with their output named. A residual starts small, as at zero the clamp has no gradient."""
        if self._residual:
            with torch.no_grad():
                linear_layers(layers)[-1].weight.mul_(0.05)
        return writing(layers, self._spec.output_names)

    def add_skip(self, features: Tensor, projection: nn.Module | None, queries: Points) -> Tensor:
        return features if projection is None else features + projection(_known(queries.channels))

    def finish(self, fields: Tensor, queries: Points) -> Tensor:
        fields = fields.float() if self._clamp is None else log_compress(fields.float(), self._clamp)
        if not self._residual:
            return fields
        newest = _known(queries.values)[:, -len(self._spec.fields) :]
        return fields + newest.repeat(1, fields.shape[1] // newest.shape[1])


def _known(rows: Tensor | None) -> Tensor:
    if rows is None:
        raise DataError("point_skip and residual_output need the inputs at the query points.")
    return rows
