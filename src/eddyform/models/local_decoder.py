"""From tokens that sit at the supernodes to the fields between them."""

from einops import rearrange
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.graphs import search_of
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import GEOMETRY
from eddyform.core.schema import Width, divides
from eddyform.geometry.search.nearest import nearest
from eddyform.layers.blocks import mlp
from eddyform.layers.channel_names import writing
from eddyform.models.contract import Cycles, position_embedding
from eddyform.models.shortcuts import Shortcuts


class LocalDecoder(nn.Module):
    """Each query attends to its ``num_neighbors`` nearest supernodes, and sees where they lie.

    A decoder that attends to all tokens has to learn which of them are close, which takes much more data. This one
    needs an encoder without ``num_latent_tokens``. A query sees its absolute position only with
    ``position_cycles``.
    """

    needs = Needs(state="supernode_tokens", parameters=())
    rules = (divides("attention_heads", "dim"),)

    def __init__(
        self,
        *,
        spec: DataSpec,
        input_dim: int,
        cond_dim: int | None,
        dim: Width,
        attention_heads: Width = 4,
        num_neighbors: Width = 4,
        position_cycles: Cycles | None = None,
        point_skip: bool = False,
        residual_output: bool = False,
    ) -> None:
        super().__init__()
        self._neighbours, self._dim = num_neighbors, dim
        self.shortcuts = Shortcuts(spec, point_skip, residual_output)
        self.needs = self.shortcuts.added_to(self.needs)
        self.proj = nn.Linear(input_dim, dim)
        self.cond_proj = None if cond_dim is None else nn.Linear(cond_dim, dim)
        self.pos_embed = None if position_cycles is None else position_embedding(dim, spec, position_cycles)
        self.pos_proj = None if position_cycles is None else nn.Linear(dim, dim)
        self.skip_proj = self.shortcuts.skip_projection(dim)
        self.wall_proj = self.shortcuts.wall_projection(dim)
        self.relative_proj = nn.Linear(spec.ndim, dim, bias=False)
        self.score = nn.Linear(dim, attention_heads, bias=False)
        self.mlp = mlp([dim, 2 * dim, dim])
        self.pred = writing(mlp([dim, dim, spec.output_dim]), spec.output_names)
        self.shortcuts.shrink_initial_output(self.pred[-1])

    def forward(self, tokens: Tensor, batch: Batch, condition: Tensor | None) -> Tensor:
        """[B, supernodes, input_dim] -> [Q, C]"""
        queries = batch.queries
        near, offsets, features = batch.remembered(self, lambda: self._geometry(batch))
        tokens = self.proj(tokens)
        if self.cond_proj is not None:
            tokens = tokens + self.cond_proj(condition)[:, None]
        features = self.shortcuts.add_skip(features, self.skip_proj, queries)

        sent = tokens.flatten(0, 1).index_select(0, near.flatten()).unflatten(0, near.shape)
        messages = nn.functional.gelu(sent + self.relative_proj(offsets) + features[:, None])
        # Far supernodes start with little weight, so that the field hardly jumps where the nearest ones change.
        weights = (self.score(messages) - 2 * offsets.square().sum(dim=2, keepdim=True)).softmax(dim=1)
        heads = rearrange(messages, "q k (h d) -> q k h d", h=weights.shape[2])
        features = features + (heads * weights[..., None]).sum(dim=1).flatten(1)
        return self.shortcuts.finish(self.pred(features + self.mlp(features)), queries)

    def _geometry(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return each query's nearest supernodes [Q, k], their offsets [Q, k, D] in radii, and features [Q, dim]."""
        queries, supernodes = batch.queries, batch.points("supernodes")
        near = nearest(supernodes, queries, self._neighbours, batch.space)
        offsets = batch.space.offset(queries.pos[:, None], supernodes.pos[near]) / search_of(batch).radius
        features = offsets.new_zeros(near.shape[0], self._dim)
        if self.pos_embed is not None and self.pos_proj is not None:
            features = self.pos_proj(self.pos_embed(queries.pos))
        if self.wall_proj is not None:
            features = features + self.wall_proj(queries.fields[GEOMETRY])
        return near, offsets, features
