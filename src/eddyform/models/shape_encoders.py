"""From a geometry to tokens: by its points, or by its signed distance on a grid."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from kappamodules.convolution import ConvNext
from kappamodules.transformer import Mlp
from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import Problem, SettingError
from eddyform.core.schema import Depth, Rate, Tokens, Width, divides
from eddyform.layers.blocks import InitScheme, call_block, token_pooling
from eddyform.layers.convolutions import trustworthy_precision
from eddyform.models.contract import Cycles, Offers, grid_of, position_embedding


def _learned_tokens(count: int, dim: int) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(1, count, dim)))


class PointEncoder(nn.Module):
    """``num_output_tokens`` learned queries attend to all points. It needs no supernodes and no graph.

    ``add_type_token`` marks its tokens, for a model that has a second encoder.
    """

    needs = Needs(parameters=())
    offers = Offers(state="tokens")
    rules = (divides("attention_heads", "dim"),)

    def __init__(
        self,
        *,
        spec: DataSpec,
        cond_dim: int | None,
        dim: Width,
        attention_heads: Width,
        num_output_tokens: Tokens,
        add_type_token: bool = False,
        init_weights: InitScheme = "xavier_uniform",
        init_last_proj_zero: bool = False,
        position_cycles: Cycles | None = None,
    ) -> None:
        super().__init__()
        self.output_dim = dim
        self.pos_embed = position_embedding(dim, spec, position_cycles)
        self.input_proj = nn.Linear(spec.input_dim, dim) if spec.input_dim else None
        self.mlp = Mlp(in_dim=dim, hidden_dim=4 * dim, init_weights=init_weights)
        self.block = token_pooling(
            dim=dim,
            heads=attention_heads,
            tokens=num_output_tokens,
            cond_dim=cond_dim,
            init_weights=init_weights,
            init_last_proj_zero=init_last_proj_zero,
        )
        self.type_token = _learned_tokens(1, dim) if add_type_token else None

    def no_weight_decay(self) -> set[str]:
        return {"block.query", "type_token"}

    def forward(self, batch: Batch, condition: Tensor | None) -> Tensor:
        """Return the features [B, num_output_tokens, dim]."""
        points, mask = batch.inputs, None
        features = self.pos_embed(points.pos)
        if self.input_proj is not None:
            features = features + self.input_proj(points.channels)
        if not points.is_uniform:
            mask = points.pad(torch.ones_like(points.batch_index, dtype=torch.bool))[:, None, None]
        tokens = call_block(self.block, [points.pad(self.mlp(features))], condition, mask)
        return tokens if self.type_token is None else tokens + self.type_token


def _stages_agree(arguments: Mapping[str, Any]) -> Problem | None:
    if not arguments["dims"] or len(arguments["dims"]) != len(arguments["depths"]):
        return Problem(("depths",), "needs one entry for each of dims, and at least one.")
    if arguments["kernel_size"] % 2 == 0:
        return Problem(("kernel_size",), "must be odd.")
    return None


class ConvNextEncoder(nn.Module):
    """A ConvNeXt over the values on the dataset's grid, resized to ``upsample_size``. Each cell of its output is a
    token. A stage halves the grid where its width in ``dims`` differs from the one before.
    """

    needs = Needs(grid=True, parameters=())
    offers = Offers(state="tokens")
    rules = (_stages_agree,)

    def __init__(
        self,
        *,
        spec: DataSpec,
        patch_size: Width,
        dims: Sequence[Width],
        depths: Sequence[Depth],
        kernel_size: Width = 7,
        depthwise: bool = True,
        global_response_norm: bool = True,
        drop_path_rate: Rate = 0.0,
        drop_path_decay: bool = False,
        add_pos_tokens: bool = False,
        upsample_size: Width | None = None,
        upsample_mode: Literal["nearest", "trilinear"] = "nearest",
    ) -> None:
        super().__init__()
        grid = grid_of(spec, filled=True)
        size = upsample_size or min(grid.shape)
        stride = patch_size * 2 ** sum(a != b for a, b in pairwise(dims))
        if size % stride:
            raise SettingError("upsample_size", f"the stages shrink the grid {stride} times, so {size} does not do.")
        self.output_dim = dims[-1]
        self._size, self._mode = upsample_size, upsample_mode
        self.model = ConvNext(
            patch_size=patch_size,
            input_dim=spec.grid_channels,
            dims=list(dims),
            depths=list(depths),
            ndim=3,
            kernel_size=kernel_size,
            depthwise=depthwise,
            global_response_norm=global_response_norm,
            drop_path_rate=drop_path_rate,
            drop_path_decay=drop_path_decay,
        )
        self.type_token = _learned_tokens(1, dims[-1])
        self.pos_tokens = _learned_tokens((size // stride) ** 3, dims[-1]) if add_pos_tokens else None

    def no_weight_decay(self) -> set[str]:
        return {"type_token", "pos_tokens"}

    def forward(self, batch: Batch, condition: Tensor | None) -> Tensor:
        """Return the features [B, cells, dims[-1]]."""
        grid = batch.grid_values().movedim(-1, 1)
        if self._size is not None:
            corners = None if self._mode == "nearest" else True
            grid = nn.functional.interpolate(grid, size=self._size, mode=self._mode, align_corners=corners)
        with trustworthy_precision(grid):
            tokens = self.model(grid).flatten(2).transpose(1, 2) + self.type_token
        return tokens if self.pos_tokens is None else tokens + self.pos_tokens
