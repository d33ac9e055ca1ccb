"""Transolver (Wu et al. 2024): attention among a few learned slices of the mesh, in place of its points."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from einops import rearrange
from torch import Tensor, nn

from eddyform.batch.batch import INPUTS, Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError
from eddyform.core.schema import Depth, Width, divides
from eddyform.core.transfer import on_device_of
from eddyform.geometry.points import Points
from eddyform.layers.blocks import Block, mlp
from eddyform.layers.channel_names import numbered, reading
from eddyform.models.boundaries import BoundariesAtPoints
from eddyform.models.conditioner import Conditioned, case_embedding
from eddyform.models.contract import Cycles, Offers, parameters_to_read, position_embedding
from eddyform.models.shortcuts import Shortcuts


class SliceBlock(Block):
    """Each head sorts the points softly into slices. Their means attend to each other, and are handed back."""

    def __init__(self, dim: int, heads: int, slices: int) -> None:
        super().__init__()
        self._heads, width = heads, dim // heads
        self.norm1, self.norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.proj = nn.Linear(dim, 2 * dim)
        self.to_slices = nn.Linear(width, slices)
        nn.init.orthogonal_(self.to_slices.weight)  # so that the slices begin distinct
        self.log_sharpness = nn.Parameter(torch.full((heads,), 0.7))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(dim, dim)
        self.mlp = mlp([dim, dim, dim])

    def forward(self, points: Tensor, counts: Tensor) -> Tensor:
        """[B, N, dim] -> [B, N, dim]. The first n points form the slices, where ``counts`` [B, n] is 1."""
        keys, values = rearrange(self.proj(self.norm1(points)), "b n (two h d) -> two b h n d", two=2, h=self._heads)
        weights = self.to_slices(keys * self.log_sharpness.exp()[:, None, None]).softmax(dim=-1)
        given, counts = counts.shape[1], counts[:, None, :, None]
        # The last column sums the weights themselves.
        counted = nn.functional.pad(values[:, :, :given], (0, 1), value=1.0) * counts
        sums = weights[:, :, :given].mT @ counted
        slices = sums[..., :-1] / (sums[..., -1:] + 1e-5)
        slices = nn.functional.scaled_dot_product_attention(*self.qkv(slices).chunk(3, dim=-1))
        points = points + self.out(rearrange(weights @ slices, "b h n d -> b n (h d)"))
        return points + self.mlp(self.norm2(points))


class Transolver(Conditioned):
    """``depth`` blocks of physics attention over ``num_slices`` slices, at a cost linear in the number of points.

    Only the inputs make up the slices, and queries read from them, so a query does not depend on the others. Points
    see their coordinates, with ``position_cycles`` also as waves, and the case's ``parameters``, by default all.
    ``noise_dim`` makes it an ensemble.
    """

    needs = Needs()
    offers = Offers(independent_queries=True)
    rules = (divides("attention_heads", "dim"),)

    def __init__(
        self,
        *,
        spec: DataSpec,
        dim: Width = 128,
        depth: Depth = 8,
        attention_heads: Width = 8,
        num_slices: Width = 64,
        parameters: Sequence[str] | None = None,
        position_cycles: Cycles | None = None,
        residual_output: bool = False,
        noise_dim: Width | None = None,
    ) -> None:
        super().__init__()
        if spec.motion is not None:
            raise SettingError("kind", "is for fields on a fixed mesh. For particles, use gns_model.")
        self.parameter_names = parameters_to_read(spec, parameters)
        self.needs = Needs(parameters=self.parameter_names)
        self._middle, self._extent = [(low + high) / 2 for low, high in spec.bounds], spec.extent
        self.shortcuts = Shortcuts(spec, False, residual_output)
        self.case_embed = case_embedding(spec, dim, self.parameter_names, noise_dim)
        self.boundaries = BoundariesAtPoints(spec, dim, INPUTS) if spec.boundaries else None
        self.pos_embed = None if position_cycles is None else position_embedding(dim, spec, position_cycles)
        columns = (*numbered("place", spec.ndim), *spec.input_names, *numbered("wave", dim if position_cycles else 0))
        self.embed = reading(mlp([len(columns), 2 * dim, dim]), columns)
        self.blocks = nn.ModuleList(SliceBlock(dim, attention_heads, num_slices) for _ in range(depth))
        self.norm = nn.LayerNorm(dim)
        self.pred = self.shortcuts.as_output(nn.Linear(dim, spec.output_dim))

    def forward(self, batch: Batch) -> Tensor:
        """Return the prediction [Q, C]."""
        inputs, queries = batch.inputs, batch.queries
        features = self._embed(inputs)
        if self.boundaries is not None:
            features = inputs.pad(self.boundaries(inputs.unpad(features), batch))
        counts = inputs.pad(features.new_ones(len(inputs.pos)))
        is_same = batch.remembered(self, lambda: batch.asks_at_inputs)
        if queries.pos.requires_grad or not is_same:
            asked = self._embed(queries)
            if self.boundaries is not None:
                asked = queries.pad(self.boundaries(queries.unpad(asked), replace(batch, inputs=queries, memo=None)))
            features = torch.cat([features, asked], dim=1)
        if self.case_embed is not None:
            features = features + self.case_embed(batch.conditions)[:, None]
        for block in self.blocks:
            features = block(features, counts)
        return self.shortcuts.finish(self.pred(self.norm(queries.unpad(features[:, -max(queries.sizes) :]))), queries)

    def _embed(self, points: Points) -> Tensor:
        """Return the features [B, most points, dim]."""
        place = (points.pos - on_device_of(points.pos, self._middle)) * (4 / self._extent)
        known = (place, points.channels, None if self.pos_embed is None else self.pos_embed(points.pos))
        return points.pad(self.embed(torch.cat([rows for rows in known if rows is not None], dim=1)))
