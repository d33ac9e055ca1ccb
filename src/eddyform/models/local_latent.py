"""One step in time, taken on tokens that sit at the supernodes."""

import torch
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.graphs import search_of
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError
from eddyform.core.schema import Depth, Width, divides
from eddyform.core.transfer import on_device_of
from eddyform.geometry.search.nearest import nearest
from eddyform.layers.blocks import mlp
from eddyform.layers.spots import SpotBlock
from eddyform.models.contract import Offers

_AROUND = 8


class LocalTransformer(nn.Module):
    """``depth`` blocks in which a token attends to places near it that it chooses, such as the one upstream.

    A plain transformer has to learn from the data which tokens are close. This one needs an encoder without
    ``num_latent_tokens``, and measures in units of ``neighbor_radius``.
    """

    needs = Needs(state="supernode_tokens", parameters=())
    offers = Offers(state="tokens")
    rules = (divides("attention_heads", "dim"),)

    def __init__(
        self,
        *,
        spec: DataSpec,
        input_dim: int,
        cond_dim: int | None,
        dim: Width,
        depth: Depth,
        attention_heads: Width = 4,
    ) -> None:
        super().__init__()
        if spec.space.is_periodic:
            raise SettingError("kind", "does not see across a periodic side. Use latent.transformer.")
        self.output_dim = dim
        self._middle, self._extent = [(low + high) / 2 for low, high in spec.bounds], spec.extent
        self.input_proj = nn.Identity() if input_dim == dim else nn.Linear(input_dim, dim)
        self.cond_proj = None if cond_dim is None else nn.Linear(cond_dim, dim)
        self.site_embed = mlp([2 * spec.ndim + 1, dim, dim])
        self.blocks = nn.ModuleList(SpotBlock(dim, attention_heads, spec.ndim) for _ in range(depth))
        self.norm = nn.LayerNorm(dim)

    def forward(self, tokens: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, supernodes, input_dim] -> [B, supernodes, dim]"""
        pos, sites = batch.remembered(self, lambda: self._geometry(batch))
        tokens = self.input_proj(tokens) + sites
        if self.cond_proj is not None:
            tokens = tokens + self.cond_proj(condition)[:, None]
        for block in self.blocks:
            tokens = block(tokens, pos)
        return self.norm(tokens)

    def _geometry(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return positions in radii [B, S, D], and features [B, S, dim] that a long rollout would otherwise forget.

        The features are the place, the spacing, and the side on which the neighbours lie, which gives away a wall.
        """
        points, radius = batch.points("supernodes"), search_of(batch).radius
        pos = points.pos - on_device_of(points.pos, self._middle)
        offsets = (pos[nearest(points, points, min(_AROUND, *points.sizes))] - pos[:, None]) / radius
        spacing = offsets.square().sum(dim=2).mean(dim=1, keepdim=True).sqrt().clamp(min=1e-3)
        known = torch.cat([3 * pos / self._extent, spacing.log(), 3 * offsets.mean(dim=1) / spacing], dim=1)
        return points.pad(pos / radius), points.pad(self.site_embed(known))
